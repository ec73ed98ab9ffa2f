//! The few instructions that probes are made of, with the waits that each GPU needs around them.

use crate::flow::SIGNS;
use crate::isa::tables::Tables;
use crate::isa::{EXEC, LITERAL, VECTOR};
use crate::{CodeAddress, Family, Target};

const GFX12_DEVICE_SCOPE: u128 = 2 << 50;

/// A source operand.
#[derive(Clone, Copy)]
pub enum Value {
    /// Also EXEC, or a field of the kernel's own.
    Scalar(u32),
    Vector(u32),
    Number(i32),
}

/// What a PC-relative address leads to.
#[derive(Clone, Copy)]
pub enum Destination {
    /// An offset in bytes into the kernel's counters.
    Counter(u32),
    TraceHeader,
    Original(CodeAddress),
    /// A piece of the moved code.
    Piece(usize),
}

/// The words that hold the distance to it. Places count words.
#[derive(Clone, Copy)]
pub struct Link {
    /// What the program counter is read as.
    pub from: usize,
    /// The constant with the low half.
    pub low: usize,
    /// The instruction that adds the high half, if one does.
    pub high: Option<usize>,
    pub to: Destination,
}

/// Code that can go anywhere.
#[derive(Clone, Default)]
pub struct Snippet {
    pub words: Vec<u32>,
    pub links: Vec<Link>,
}

pub struct Assembler {
    pub target: &'static Target,
    pub wave_size: u32,
    tables: &'static Tables,
    /// Whether a vector instruction may just have written EXEC.
    follows_vector_exec_write: bool,
    /// Its register, and the place after it. CDNA3 cannot read that back at once.
    last_written_lane: Option<(u32, usize)>,
    snippet: Snippet,
}

impl Assembler {
    pub fn new(target: &'static Target, wave_size: u32, has_vector_exec_writer: bool) -> Self {
        let (tables, snippet) = (Tables::of(target), Snippet::default());
        Self {
            target,
            wave_size,
            tables,
            follows_vector_exec_write: has_vector_exec_writer,
            last_written_lane: None,
            snippet,
        }
    }

    pub fn finish(self) -> Snippet {
        self.snippet
    }

    /// Where the next instruction goes, in bytes from the first.
    pub fn offset(&self) -> i64 {
        4 * self.snippet.words.len() as i64
    }

    pub fn family(&self) -> Family {
        self.target.family
    }

    /// `more` has the bits that are not registers.
    pub fn emit(&mut self, spellings: &str, fields: &[(&str, Value)], more: u128) {
        let opcode = self.tables.named(spellings);
        let encoding = opcode.encoding;
        let mut bits = more | u128::from(encoding.leading | opcode.number << encoding.opcode.low);
        let mut literal = None;
        for &(name, value) in fields {
            let field = encoding.field(name).expect("the encoding has it");
            let number = match value {
                Value::Scalar(number) => number / field.scale,
                Value::Vector(number) => number + if field.bits.width == 9 { VECTOR } else { 0 },
                Value::Number(small @ 0..=64) => SIGNS[0] + small as u32,
                Value::Number(-1) => SIGNS[1],
                Value::Number(number) => {
                    literal = Some(number as u32);
                    LITERAL
                }
            };
            bits |= u128::from(number) << field.bits.low;
        }
        let words = (0..encoding.words).map(|word| (bits >> (32 * word)) as u32);
        self.snippet.words.extend(words.chain(literal));
    }

    pub fn with_immediate(&mut self, spellings: &str, immediate: u16) {
        self.emit(spellings, &[], immediate.into());
    }

    /// RDNA4, and RDNA3 in waves of 64, do not order all uses of a scalar register by themselves.
    fn settle_scalars(&mut self) {
        if self.family() == Family::Gfx12 || self.family() == Family::Gfx11 && self.wave_size == 64
        {
            self.with_immediate("s_wait_alu s_waitcnt_depctr", 0);
        }
    }

    /// For a register that no vector instruction reads soon.
    pub fn quiet_scalar(&mut self, spellings: &str, to: u32, sources: &[Value]) {
        let sources = ["src0", "src1"].into_iter().zip(sources.iter().copied());
        self.emit(spellings, &sources.chain([("dst", Value::Scalar(to))]).collect::<Vec<_>>(), 0);
    }

    pub fn scalar(&mut self, spellings: &str, to: u32, sources: &[Value]) {
        self.quiet_scalar(spellings, to, sources);
        self.settle_scalars();
    }

    pub fn compare(&mut self, mnemonic: &str, register: u32, with: Value) {
        self.emit(mnemonic, &[("src0", Value::Scalar(register)), ("src1", with)], 0);
    }

    /// An instruction such as `s_mov` or `s_bfm`, as wide as the wave.
    pub fn mask(&mut self, stem: &str, to: u32, sources: &[Value]) {
        self.scalar(&format!("{stem}_b{}", self.wave_size), to, sources);
    }

    pub fn enable_lanes(&mut self, first: u32, count: u32) {
        match count == self.wave_size {
            true => self.mask("s_mov", EXEC, &[Value::Number(-1)]),
            false => {
                self.mask("s_bfm", EXEC, &[count, first].map(|number| Value::Number(number as i32)))
            }
        }
    }

    pub fn vector(&mut self, spellings: &str, to: u32, sources: &[Value]) {
        let sources = ["src0", "src1"].into_iter().zip(sources.iter().copied());
        self.emit(spellings, &sources.chain([("dst", Value::Vector(to))]).collect::<Vec<_>>(), 0);
    }

    pub fn add_to_vector(&mut self, register: u32, number: i32) {
        self.vector(
            "v_add_u32 v_add_nc_u32",
            register,
            &[Value::Number(number), Value::Vector(register)],
        );
    }

    /// Gives each of the first `lanes` its number, times two to the power of `shift`.
    pub fn lane_offsets(&mut self, to: u32, lanes: u32, shift: i32) {
        self.vector("v_mbcnt_lo_u32_b32", to, &[Value::Number(-1), Value::Number(0)]);
        if lanes > 32 {
            self.vector("v_mbcnt_hi_u32_b32", to, &[Value::Number(-1), Value::Vector(to)]);
        }
        self.vector("v_lshlrev_b32", to, &[Value::Number(shift), Value::Vector(to)]);
    }

    /// CDNA needs up to five instructions between a vector instruction's write of a scalar register
    /// and some uses of it.
    pub fn after_vector_wrote_scalar(&mut self) {
        match self.family() {
            Family::Gfx9 => self.with_immediate("s_nop", 4),
            _ => self.settle_scalars(),
        }
        self.follows_vector_exec_write = false;
    }

    /// Once a vector instruction has read a pair of scalar registers, RDNA4 needs a wait after each
    /// write to it, which the kernel lacks if only a probe read it. This makes it forget all pairs.
    pub fn forget_vector_reads(&mut self) {
        if self.family() == Family::Gfx12 {
            (0..self.wave_size / 8).for_each(|_| self.emit("ds_nop", &[], 0));
        }
    }

    pub fn write_lane(&mut self, register: u32, lane: u32, value: Value) {
        if self.follows_vector_exec_write && self.family() == Family::Gfx9 {
            self.after_vector_wrote_scalar();
        }
        self.vector("v_writelane_b32", register, &[value, Value::Number(lane as i32)]);
        self.last_written_lane = Some((register, self.snippet.words.len()));
    }

    /// [`Self::after_vector_wrote_scalar`] has to follow.
    pub fn read_lane(&mut self, to: u32, register: u32, lane: u32) {
        if self.target.has_chiplets()
            && self.last_written_lane == Some((register, self.snippet.words.len()))
        {
            self.with_immediate("s_nop", 0);
        }
        let fields = [
            ("dst", Value::Scalar(to)),
            ("src0", Value::Vector(register)),
            ("src1", Value::Number(lane as i32)),
        ];
        self.emit("v_readlane_b32", &fields, 0);
    }

    /// Returns the place that it reads as.
    pub fn program_counter(&mut self, pair: u32) -> usize {
        self.quiet_scalar("s_getpc_b64", pair, &[]);
        let place = self.snippet.words.len();
        self.settle_scalars();
        if self.family() == Family::Gfx12 {
            self.scalar("s_sext_i32_i16", pair + 1, &[Value::Scalar(pair + 1)]);
        }
        place
    }

    /// A constant that [`Self::link`] will fill in.
    pub const DISTANCE: Value = Value::Number(i32::MAX);

    /// The last instruction's constant becomes the distance from `from`, which is never negative.
    pub fn link(&mut self, from: usize, to: Destination) {
        let low = self
            .snippet
            .words
            .iter()
            .rposition(|&word| word == i32::MAX as u32)
            .expect("it has a distance");
        self.snippet.links.push(Link { from, low, high: None, to });
    }

    /// Skips what `body` emits, unless SCC is set.
    pub fn if_scc(&mut self, body: impl FnOnce(&mut Self)) {
        let place = self.snippet.words.len();
        self.with_immediate("s_cbranch_scc0", 0);
        body(self);
        self.snippet.words[place] |= (self.snippet.words.len() - place - 1) as u32;
    }

    pub fn wait_for_scalars(&mut self) {
        match self.family() {
            Family::Gfx9 | Family::Gfx10 => self.with_immediate("s_waitcnt", 0xc07f),
            Family::Gfx11 => self.with_immediate("s_waitcnt", 0xfc07),
            Family::Gfx12 => self.with_immediate("s_wait_kmcnt", 0),
        }
    }

    pub fn wait_for_all(&mut self) {
        self.with_immediate(
            if self.family() == Family::Gfx12 { "s_wait_idle" } else { "s_waitcnt" },
            0,
        );
    }

    /// A matrix instruction writes its result up to 20 instructions later.
    pub fn wait_for_matrix_units(&mut self) {
        (0..3).for_each(|_| self.with_immediate("s_nop", 7));
    }

    fn global(
        &mut self,
        spellings: &str,
        [address, data]: [u32; 2],
        base: u32,
        offset: u32,
        more: u128,
    ) {
        let fields = [
            ("address", Value::Vector(address)),
            ("src0", Value::Vector(data)),
            ("base", Value::Scalar(base)),
        ];
        let offset = u128::from(offset) << if self.family() == Family::Gfx12 { 72 } else { 0 };
        self.emit(spellings, &fields, more | offset);
    }

    pub fn store(&mut self, address_and_data: [u32; 2], base: u32, offset: u32) {
        self.global("global_store_dword global_store_b32", address_and_data, base, offset, 0);
    }

    /// Adds 64 bits, for the whole device to see. With `returns`, the old value replaces the data.
    pub fn atomic_add(&mut self, [address, data]: [u32; 2], base: u32, offset: u32, returns: bool) {
        let (scope, returning, result) = match self.family() {
            Family::Gfx9 | Family::Gfx10 => (0, 1 << 16, 56),
            Family::Gfx11 => (0, 1 << 14, 56),
            Family::Gfx12 => (GFX12_DEVICE_SCOPE, 1 << 52, 32),
        };
        let more = scope | if returns { returning | u128::from(data) << result } else { 0 };
        self.global(
            "global_atomic_add_x2 global_atomic_add_u64",
            [address, data],
            base,
            offset,
            more,
        );
    }

    /// Adds 32 bits, for the whole device to see.
    pub fn atomic_add_word(&mut self, address_and_data: [u32; 2], base: u32) {
        let scope = if self.family() == Family::Gfx12 { GFX12_DEVICE_SCOPE } else { 0 };
        self.global("global_atomic_add global_atomic_add_u32", address_and_data, base, 0, scope);
    }

    /// Adds 1 to a counter, and the lanes of any `mask` to the next. This changes EXEC.
    pub fn add_in_first_lane(
        &mut self,
        [offset, data]: [u32; 2],
        base: u32,
        counter: u32,
        mask: Option<[u32; 2]>,
    ) {
        self.enable_lanes(0, 1);
        let from = self.program_counter(base);
        self.vector("v_mov_b32", offset, &[Self::DISTANCE]);
        self.link(from, Destination::Counter(8 * counter));
        self.vector("v_mov_b32", data, &[Value::Number(1)]);
        self.vector("v_mov_b32", data + 1, &[Value::Number(0)]);
        self.atomic_add([offset, data], base, 0, false);
        if let Some([low, high]) = mask {
            self.vector("v_bcnt_u32_b32", data, &[Value::Scalar(low), Value::Number(0)]);
            if self.wave_size == 64 {
                self.vector("v_bcnt_u32_b32", data, &[Value::Scalar(high), Value::Vector(data)]);
            }
            self.atomic_add([offset, data], base, 8, false);
        }
    }

    /// Follows [`Self::add_in_first_lane`], which has left a number of lanes in `data`. The lane with
    /// that number adds 1 to its own counter, where the first lane stands in for a full wave.
    pub fn add_to_histogram(&mut self, [offset, data]: [u32; 2], base: u32, first_counter: u32) {
        self.read_lane(base, data, 0);
        self.after_vector_wrote_scalar();
        self.enable_lanes(0, self.wave_size);
        self.lane_offsets(offset, self.wave_size, 3);
        self.vector("v_add_u32 v_add_nc_u32", offset, &[Self::DISTANCE, Value::Vector(offset)]);
        self.vector("v_mov_b32", data, &[Value::Number(1)]);
        self.vector("v_mov_b32", data + 1, &[Value::Number(0)]);
        self.mask("s_bfm", EXEC, &[Value::Number(1), Value::Scalar(base)]);
        let from = self.program_counter(base);
        self.link(from, Destination::Counter(8 * first_counter));
        self.atomic_add([offset, data], base, 0, false);
    }

    pub fn scalar_load(&mut self, spellings: &str, to: u32, base: u32, offset: u32) {
        let without_register = match self.family() {
            Family::Gfx9 => 1 << 17,
            Family::Gfx10 => 125 << 57,
            _ => 124 << 57,
        };
        let fields = [("dst", Value::Scalar(to)), ("base", Value::Scalar(base))];
        self.emit(spellings, &fields, without_register | u128::from(offset) << 32);
    }

    /// At 100 MHz. It arrives as a scalar load does.
    pub fn real_time(&mut self, pair: u32) {
        const GET_REAL_TIME: u32 = 131;
        match self.family() {
            Family::Gfx9 | Family::Gfx10 => {
                self.emit("s_memrealtime", &[("dst", Value::Scalar(pair))], 0)
            }
            _ => self.quiet_scalar("s_sendmsg_rtn_b64", pair, &[Value::Scalar(GET_REAL_TIME)]),
        }
    }

    /// All 32 bits of it.
    pub fn hardware_register(&mut self, to: u32, number: u16) {
        self.emit("s_getreg_b32", &[("dst", Value::Scalar(to))], u128::from(31 << 11 | number));
        self.settle_scalars();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words that `emit` assembles for `gpu`. The tests expect what `llvm-mc` gives.
    fn words(gpu: &str, emit: impl FnOnce(&mut Assembler)) -> Vec<u32> {
        let wave_size = if gpu == "gfx942" { 64 } else { 32 };
        let mut code = Assembler::new(Target::named(gpu).unwrap(), wave_size, false);
        emit(&mut code);
        code.finish().words
    }

    #[test]
    fn each_family_gets_its_own_encoding() {
        assert_eq!(words("gfx942", |code| code.add_to_vector(2, 1000)), [0x6804_04ff, 1000]);
        assert_eq!(words("gfx1100", |code| code.add_to_vector(2, 1000)), [0x4a04_04ff, 1000]);
        assert_eq!(words("gfx942", |code| code.enable_lanes(0, 64)), [0xbefe_01c1]);
        assert_eq!(words("gfx1100", |code| code.enable_lanes(0, 32)), [0xbefe_00c1]);
        assert_eq!(words("gfx942", Assembler::wait_for_scalars), [0xbf8c_c07f]);
        assert_eq!(words("gfx1100", Assembler::wait_for_scalars), [0xbf89_fc07]);
        assert_eq!(words("gfx1201", Assembler::wait_for_scalars), [0xbfc7_0000]);
    }

    #[test]
    fn cdna3_waits_before_it_reads_a_lane_that_it_has_just_written() {
        let found = words("gfx942", |code| {
            code.write_lane(3, 2, Value::Scalar(7));
            code.read_lane(9, 3, 2);
        });
        // v_writelane_b32 v3, s7, 2; s_nop 0; v_readlane_b32 s9, v3, 2.
        assert_eq!(found, [0xd28a_0003, 0x0001_0407, 0xbf80_0000, 0xd289_0009, 0x0001_0503]);
    }

    #[test]
    fn rdna4_extends_the_sign_of_the_program_counter() {
        assert_eq!(words("gfx942", |code| _ = code.program_counter(4)), [0xbe84_1c00]);
        // s_getpc_b64 s[4:5]; s_wait_alu 0; s_sext_i32_i16 s5, s5; s_wait_alu 0.
        let found = words("gfx1201", |code| _ = code.program_counter(4));
        assert_eq!(found, [0xbe84_4700, 0xbf88_0000, 0xbe85_0f05, 0xbf88_0000]);
    }
}
