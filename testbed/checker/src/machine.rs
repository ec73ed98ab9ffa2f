//! Executing inserted code on symbols.

use crate::gpu::Gpu;
use crate::listing::Instruction;
use crate::manifest::{CAPACITY, CURSOR, Manifest, Probed};
use crate::operation::{
    EXEC, Operand, Operation, Pipe, SCC, Scalars, Vectors, scalar_name, scalars,
};
use crate::usage::Usage;
use crate::{Checked, ensure};

/// What a register or a lane holds. The first number of an address is its half: 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    /// What a scalar register, or a lane of a vector register, held at the start.
    Scalar(u32),
    Lane(u32, u32),
    /// The complement of the first.
    Inverse(u32),
    Number(u32),
    /// Equal only to itself.
    Opaque(u32),
    /// 1 or 0, as SCC was at the start.
    SavedScc,
    /// So far into the code object.
    Image(u8, u32),
    /// Of the trace buffer, as the header gives them.
    Buffer(u8),
    Capacity,
    /// In SCC: whether an opaque value is below the capacity.
    IsBelowCapacity(u32),
    /// The offset and the address of the record with that opaque number.
    RecordOffset(u8, u32),
    Record(u8, u32),
    /// In SCC: the carry from adding to the low half of an address, and what that gave.
    ImageCarry(u32, u32),
    RecordCarry(u32),
}

/// What all of a kernel's probes run within.
pub struct Kernel<'a> {
    pub gpu: Gpu,
    pub wave: u32,
    /// The first register of the arguments' address at the launch, and their size.
    pub arguments: Option<(u32, u32)>,
    pub usage: &'a Usage,
    pub manifest: &'a Manifest,
    pub probed: &'a Probed,
}

pub struct Machine<'a> {
    kernel: &'a Kernel<'a>,
    scalars: [Value; 128],
    /// Whether nothing of the kernel has run yet.
    pub is_from_launch: bool,
    /// Those that were written.
    pub written: Scalars,
    pub vectors: Vec<(u32, Vec<Value>)>,
    /// What loads may yet write: the kernel's, and the probe's own.
    awaited: Scalars,
    awaited_vectors: Vectors,
    loading: Scalars,
    loading_vectors: Vectors,
    /// The opaque value that is known to be below the capacity.
    claimed: Option<u32>,
    opaque: u32,
}

impl<'a> Machine<'a> {
    pub fn new(kernel: &'a Kernel, awaited: Scalars, awaited_vectors: Vectors) -> Self {
        Self {
            kernel,
            scalars: std::array::from_fn(|number| Value::Scalar(number as u32)),
            is_from_launch: false,
            written: 0,
            vectors: Vec::new(),
            awaited,
            awaited_vectors,
            loading: 0,
            loading_vectors: Vectors::default(),
            claimed: None,
            opaque: 0,
        }
    }

    pub fn is_restored(&self, number: u32) -> bool {
        self.scalars[number as usize] == Value::Scalar(number)
    }

    pub fn is_loading(&self) -> bool {
        self.loading != 0 || !self.loading_vectors.span().is_empty()
    }

    fn fresh(&mut self) -> Value {
        self.opaque += 1;
        Value::Opaque(self.opaque)
    }

    /// One word of an operand that is the same in all lanes.
    fn word(&mut self, operand: Operand, half: u32) -> Value {
        match operand {
            Operand::Scalar(first, _) if self.awaited >> (first + half) & 1 == 0 => {
                self.scalars[(first + half) as usize]
            }
            Operand::Number(value) if half == 0 => Value::Number(value),
            // The small constants extend their sign.
            Operand::Number(value) if (-16..=64).contains(&(value as i32)) => {
                Value::Number((value as i32 >> 31) as u32)
            }
            _ => self.fresh(),
        }
    }

    fn lane(&mut self, operand: Operand, lane: u32) -> Value {
        let Operand::Vector(register, _) = operand else { return self.word(operand, 0) };
        match self.vectors.iter().find(|own| own.0 == register) {
            _ if self.awaited_vectors.has(register) => self.fresh(),
            Some((_, lanes)) => lanes[lane as usize],
            None => Value::Lane(register, lane),
        }
    }

    fn set(&mut self, number: u32, value: Value) {
        self.scalars[number as usize] = value;
        self.written |= 1 << number;
    }

    fn lanes_of(&mut self, register: u32) -> &mut [Value] {
        let place = self.vectors.iter().position(|own| own.0 == register).unwrap_or_else(|| {
            let lanes = (0..self.kernel.wave).map(|lane| Value::Lane(register, lane));
            self.vectors.push((register, lanes.collect()));
            self.vectors.len() - 1
        });
        &mut self.vectors[place].1
    }

    /// `None` if that is not known.
    fn is_active(&self, lane: u32) -> Option<bool> {
        match self.scalars[(EXEC + lane / 32) as usize] {
            Value::Number(mask) => Some(mask >> (lane % 32) & 1 == 1),
            _ => None,
        }
    }

    fn compute(
        &mut self,
        register: u32,
        sources: &[Operand],
        value: impl Fn(u32, &[u32]) -> Option<u32>,
    ) {
        for lane in 0..self.kernel.wave {
            let (is_active, mut numbers, mut known) = (self.is_active(lane), [0; 2], 0);
            if is_active == Some(false) {
                continue;
            }
            for (number, &source) in numbers.iter_mut().zip(sources) {
                if let Value::Number(own) = self.lane(source, lane) {
                    (*number, known) = (own, known + 1);
                }
            }
            let result =
                (is_active.is_some() && known == sources.len()).then(|| value(lane, &numbers));
            self.lanes_of(register)[lane as usize] =
                result.flatten().map_or_else(|| self.fresh(), Value::Number);
        }
    }

    fn vector(&mut self, own: &Operation) -> Option<()> {
        if let Some((register, lane)) = own.single_lane() {
            (lane < self.kernel.wave).then_some(())?;
            let value = self.lane(own.operands[1], lane);
            match own.operands[0] {
                Operand::Scalar(number, 1) => self.set(number, value),
                Operand::Vector(..) => self.lanes_of(register)[lane as usize] = value,
                _ => return None,
            }
            return Some(());
        }
        let &[Operand::Vector(to, 1), ref sources @ ..] = &own.operands[..] else { return None };
        let below = |mask: u32, lanes: u32| (mask & !u32::MAX.unbounded_shl(lanes)).count_ones();
        // Modifiers would change the result.
        (own.text.split(' ').count() == own.operands.len() + 1).then_some(())?;
        match own.mnemonic.as_str() {
            "v_mov_b32" => self.compute(to, sources, |_, own| Some(own[0])),
            "v_add_u32" | "v_add_nc_u32" => {
                self.compute(to, sources, |_, own| Some(own[0].wrapping_add(own[1])))
            }
            "v_lshlrev_b32" => {
                self.compute(to, sources, |_, own| Some(own[1].wrapping_shl(own[0])))
            }
            "v_bcnt_u32_b32" => {
                self.compute(to, sources, |_, own| own[1].checked_add(own[0].count_ones()))
            }
            "v_mbcnt_lo_u32_b32" => {
                self.compute(to, sources, |lane, own| own[1].checked_add(below(own[0], lane)))
            }
            "v_mbcnt_hi_u32_b32" => self.compute(to, sources, |lane, own| {
                own[1].checked_add(below(own[0], lane.saturating_sub(32)))
            }),
            _ => return None,
        }
        Some(())
    }

    fn compare(&mut self, mnemonic: &str, sources: [Value; 2]) {
        let result = match (mnemonic, sources) {
            ("s_cmp_lg_u32", [Value::SavedScc, Value::Number(0)]) => Value::Scalar(SCC),
            ("s_cmp_lt_u32", [Value::Opaque(own), Value::Capacity]) => Value::IsBelowCapacity(own),
            _ => self.fresh(),
        };
        self.set(SCC, result);
    }

    /// One word of the result, and SCC where that is known. `None` if the mnemonic is not.
    fn scalar_word(
        &mut self,
        mnemonic: &str,
        half: u32,
        sources: [Value; 2],
    ) -> Option<[Option<Value>; 2]> {
        use Value::*;
        let (scc, record_bytes) = (self.scalars[SCC as usize], self.kernel.manifest.record_bytes());
        let only = |value| Some([value, None]);
        match mnemonic {
            "s_mov_b32" | "s_mov_b64" => only(Some(sources[0])),
            "s_not_b32" | "s_not_b64" => only(match sources[0] {
                Scalar(number) => Some(Inverse(number)),
                Inverse(number) => Some(Scalar(number)),
                Number(value) => Some(Number(!value)),
                _ => None,
            }),
            "s_bfm_b32" | "s_bfm_b64" => {
                let ([Number(count), Number(first)], last) =
                    (sources, if mnemonic == "s_bfm_b32" { 31 } else { 63 })
                else {
                    return only(None);
                };
                only(Some(Number(
                    (((1_u64 << (count & last)) - 1) << (first & last) >> (32 * half)) as u32,
                )))
            }
            "s_cselect_b32" => {
                only((scc == Scalar(SCC) && sources == [Number(1), Number(0)]).then_some(SavedScc))
            }
            // The counter has 48 bits, so this makes it an address.
            "s_sext_i32_i16" => only(Some(sources[0]).filter(|own| matches!(own, Image(1, _)))),
            "s_mul_i32" | "s_mul_hi_u32" => only(match sources {
                [Opaque(own), Number(size)] if Some(size) == record_bytes => {
                    Some(RecordOffset(u8::from(mnemonic == "s_mul_hi_u32"), own))
                }
                _ => None,
            }),
            "s_add_u32" | "s_add_co_u32" => Some(match sources {
                [Image(0, from), Number(distance)] => {
                    let to = from.checked_add(distance);
                    [to.map(|to| Image(0, to)), to.map(|to| ImageCarry(from, to))]
                }
                [Buffer(0), RecordOffset(0, own)] => [Some(Record(0, own)), Some(RecordCarry(own))],
                _ => [None; 2],
            }),
            "s_addc_u32" | "s_add_co_ci_u32" => only(match (sources, scc) {
                ([Image(1, own), Number(0)], ImageCarry(from, to)) if own == from => {
                    Some(Image(1, to))
                }
                ([Buffer(1), RecordOffset(1, own)], RecordCarry(same)) if own == same => {
                    Some(Record(1, own))
                }
                _ => None,
            }),
            "s_getreg_b32" => only(None),
            _ => None,
        }
    }

    fn scalar(&mut self, instruction: &Instruction, is_taken: bool) -> Option<()> {
        let own = &instruction.operation;
        let mnemonic = own.mnemonic.as_str();
        match (mnemonic, &own.operands[..]) {
            ("s_nop" | "s_branch" | "s_wait_alu" | "s_waitcnt_depctr", _) => {}
            ("s_waitcnt" | "s_wait_kmcnt" | "s_wait_idle", _) => {
                if own.waits_for_scalar_loads {
                    (self.awaited, self.loading) = (0, 0);
                }
                if mnemonic == "s_wait_idle"
                    || own.waits_for_scalar_loads && own.text.contains("vmcnt(0)")
                {
                    (self.awaited_vectors, self.loading_vectors) = Default::default();
                }
            }
            ("s_cbranch_scc0", _) => {
                if let (Value::IsBelowCapacity(own), false) = (self.scalars[SCC as usize], is_taken)
                {
                    self.claimed = Some(own);
                }
            }
            ("s_cmp_eq_u32" | "s_cmp_lg_u32" | "s_cmp_lt_u32", &[one, other]) => {
                let sources = [one, other].map(|source| self.word(source, 0));
                self.compare(mnemonic, sources);
            }
            ("s_getpc_b64", &[Operand::Scalar(pair, 2)]) => {
                let address = u32::try_from(instruction.end()).ok()?;
                (0..2).for_each(|half| self.set(pair + half, Value::Image(half as u8, address)));
            }
            (_, &[Operand::Scalar(first, count @ 1..=2), ref sources @ ..]) => {
                let mut results = [[None; 2]; 2];
                for half in 0..count {
                    let part = if mnemonic.starts_with("s_bfm") { 0 } else { half };
                    let sources = [0, 1].map(|place| {
                        self.word(*sources.get(place).unwrap_or(&Operand::Other), part)
                    });
                    results[half as usize] = self.scalar_word(mnemonic, half, sources)?;
                }
                let words = (first..first + count).zip(results.map(|[word, _]| word));
                for (number, value) in
                    words.chain((own.writes >> SCC & 1 == 1).then_some((SCC, results[0][1])))
                {
                    let value = value.unwrap_or_else(|| self.fresh());
                    self.set(number, value);
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn pair(&mut self, operand: Operand) -> [Value; 2] {
        [0, 1].map(|half| self.word(operand, half))
    }

    /// As a wave begins, a probe may read a word that holds some of the kernel's arguments.
    fn load_argument(&mut self, own: &Operation, base: Operand, offset: u32) -> Option<()> {
        let (pair, bytes) = self.kernel.arguments.filter(|_| self.is_from_launch)?;
        let &Operand::Scalar(register, 1) = own.operands.first()? else { return None };
        let is_within = offset < bytes && offset.is_multiple_of(4);
        let is_of_arguments = self.pair(base) == [pair, pair + 1].map(Value::Scalar);
        if !(own.mnemonic.starts_with("s_load_") && is_of_arguments && is_within) {
            return None;
        }
        let value = self.fresh();
        self.set(register, value);
        self.loading |= scalars(register..register + 1);
        Some(())
    }

    fn scalar_load(&mut self, own: &Operation) -> Option<()> {
        let header = self.kernel.manifest.data.start;
        let values = match (own.mnemonic.as_str(), &own.operands[..]) {
            ("s_memrealtime", _) => [self.fresh(), self.fresh()],
            ("s_sendmsg_rtn_b64", _) if own.text.contains("MSG_RTN_GET_REALTIME") => {
                [self.fresh(), self.fresh()]
            }
            (mnemonic, &[_, base, offset]) if own.offset() == 0 => {
                let offset = match offset {
                    Operand::Number(offset) => offset,
                    _ => own.text.ends_with(", null").then_some(0)?,
                };
                let [Value::Image(0, low), Value::Image(1, high)] = self.pair(base) else {
                    return self.load_argument(own, base, offset);
                };
                match (mnemonic, (u64::from(low) + u64::from(offset)).checked_sub(header)?) {
                    _ if low != high => return None,
                    ("s_load_dwordx2" | "s_load_b64", 0) => [0, 1].map(Value::Buffer),
                    ("s_load_dword" | "s_load_b32", CAPACITY) => [Value::Capacity; 2],
                    _ => return None,
                }
            }
            _ => return None,
        };
        let &Operand::Scalar(first, count) = own.operands.first()? else { return None };
        (first..first + count).zip(values).for_each(|(number, value)| self.set(number, value));
        self.loading |= scalars(first..first + count);
        Some(())
    }

    /// Whether so many bytes there belong to the kernel's probes.
    fn is_own(&self, base: [Value; 2], offset: i64, bytes: u64) -> bool {
        let Kernel { manifest, probed, .. } = self.kernel;
        match base {
            [Value::Image(0, low), Value::Image(1, high)] if low == high => {
                let start = u64::from(low).wrapping_add_signed(offset);
                let is_counter = probed.counters.contains(&start)
                    && (start - probed.counters.start).is_multiple_of(8);
                bytes == 8 && (is_counter || start == manifest.data.start + CURSOR)
            }
            [Value::Record(0, low), Value::Record(1, high)]
                if low == high && self.claimed == Some(low) =>
            {
                offset >= 0 && offset as u64 + bytes <= manifest.record_bytes().unwrap_or(0).into()
            }
            _ => false,
        }
    }

    /// Returns whether it stays within the probes' memory.
    fn store(&mut self, own: &Operation) -> Option<bool> {
        let bytes = match own.mnemonic.as_str() {
            "global_store_dword" | "global_store_b32" => 4,
            "global_atomic_add_x2" | "global_atomic_add_u64" => 8,
            _ => return None,
        };
        let &[ref result @ .., address @ Operand::Vector(_, 1), _, base @ Operand::Scalar(_, 2)] =
            &own.operands[..]
        else {
            return Some(false);
        };
        let (base, offset) = (self.pair(base), own.offset());
        let is_own = (0..self.kernel.wave).all(|lane| {
            self.is_active(lane) == Some(false)
                || matches!(self.lane(address, lane), Value::Number(own) if self.is_own(base, offset + i64::from(own), bytes))
        });
        match *result {
            [] => {}
            [Operand::Vector(first, count)] => {
                (first..first + count)
                    .for_each(|register| self.compute(register, &[], |_, _| None));
                self.loading_vectors.add(Vectors::of(first..first + count));
            }
            _ => return None,
        }
        Some(is_own)
    }

    /// `is_taken` says whether a branch may have been taken.
    pub fn step(&mut self, instruction: &Instruction, is_taken: bool) -> Checked {
        let own = &instruction.operation;
        let early = (own.reads | own.writes) & self.loading | own.writes & self.awaited;
        ensure(early == 0, || {
            format!(
                "{instruction} uses {}, which may await a load",
                scalar_name(early.trailing_zeros())
            )
        })?;
        let mut written = own.computed_vectors;
        if let [Operand::Vector(first, count), _, _, _] = own.operands[..] {
            written.add(Vectors::of(first..first + count));
        }
        let is_early =
            own.vectors.meets(self.loading_vectors) || written.meets(self.awaited_vectors);
        ensure(!is_early, || {
            format!("{instruction} uses a vector register that may await a load")
        })?;
        let done = match own.pipe {
            Pipe::Scalar => self.scalar(instruction, is_taken),
            Pipe::ScalarMemory => self.scalar_load(own),
            Pipe::Vector => self.vector(own),
            Pipe::VectorMemory => match self.store(own) {
                Some(false) => {
                    return Err(format!("{instruction} may write outside the probes' memory"));
                }
                known => known.map(drop),
            },
            Pipe::Lds => (own.text == "ds_nop").then_some(()),
            Pipe::Matrix => None,
        };
        done.ok_or_else(|| format!("{instruction} is not understood in a probe"))
    }
}
