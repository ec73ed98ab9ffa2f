//! The registers that an instruction names. In doubt, it is taken to name more.

use std::ops::{BitOrAssign, Range};

use super::instruction::{LONG_SOURCES, SDWA, SHORT_SOURCE, bits_of, is_extended};
use super::tables::{Bits, Form};
use super::{Instruction, Role};
use crate::Family;

/// Values of an operand's field.
pub const EXEC: u32 = 126;
const SCC: u32 = 253;
pub const LITERAL: u32 = 255;
pub const VECTOR: u32 = 256;

/// Some of the numbers below 256.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegisterSet([u128; 2]);

impl RegisterSet {
    pub const ALL: Self = Self([u128::MAX; 2]);

    #[inline]
    pub fn add(&mut self, numbers: Range<u32>) {
        for (half, first) in self.0.iter_mut().zip([0, 128]) {
            let [start, end] = [numbers.start, numbers.end]
                .map(|at| !u128::MAX.unbounded_shl(at.saturating_sub(first)));
            *half |= end & !start;
        }
    }

    #[inline]
    pub fn has(&self, number: u32) -> bool {
        self.0.get(number as usize / 128).is_some_and(|half| half >> (number % 128) & 1 == 1)
    }

    pub fn without(self, other: Self) -> Self {
        Self([self.0[0] & !other.0[0], self.0[1] & !other.0[1]])
    }

    /// One more than its highest below `limit`.
    pub fn end_below(&self, limit: u32) -> u32 {
        (0..limit).rfind(|&number| self.has(number)).map_or(0, |highest| highest + 1)
    }
}

impl BitOrAssign for RegisterSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 = [self.0[0] | other.0[0], self.0[1] | other.0[1]];
    }
}

/// Scalar ones go by their fields' values, so include EXEC and constants.
#[derive(Clone, Copy, Debug, Default)]
pub struct Named {
    pub read_scalars: RegisterSet,
    pub written_scalars: RegisterSet,
    /// Those of the written ones that are left alone in a wave of 32.
    pub upper_masks: RegisterSet,
    pub vectors: RegisterSet,
    pub accumulators: RegisterSet,
}

impl Named {
    pub fn scalars(&self) -> RegisterSet {
        let mut all = self.read_scalars;
        all |= self.written_scalars;
        all
    }

    /// A field of nine bits.
    fn add_source(&mut self, value: u32, count: u32) {
        match value.checked_sub(VECTOR) {
            Some(number) => self.vectors.add(number..number + count),
            None => self.read_scalars.add(value..value + if value < 128 { count } else { 1 }),
        }
    }
}

impl BitOrAssign for Named {
    fn bitor_assign(&mut self, other: Self) {
        self.read_scalars |= other.read_scalars;
        self.written_scalars |= other.written_scalars;
        self.vectors |= other.vectors;
        self.accumulators |= other.accumulators;
    }
}

impl Instruction<'_> {
    /// SDWA and DPP keep the first source in the last word, and SDWA can make operands scalar.
    fn add_extension(&self, bits: u128, named: &mut Named) {
        let source = match self.opcode.encoding.form {
            Form::Short => SHORT_SOURCE.of(bits),
            Form::Long => LONG_SOURCES[0].of(bits),
            _ => return,
        };
        if is_extended(source, self.opcode.family) && self.words.len() > self.opcode.encoding.words
        {
            let word = bits >> (32 * self.opcode.encoding.words);
            let number = word as u32 & 0xff;
            let is_set = |bit: u32| source == SDWA && word >> bit & 1 == 1;
            let is_wide = self.mnemonic().contains("64");
            named.add_source(number + if is_set(23) { 0 } else { VECTOR }, 1 + u32::from(is_wide));
            named
                .vectors
                .add(number & 127..(number & 127) + u32::from(self.opcode.family >= Family::Gfx11));
            if is_set(31) {
                named.add_source(Bits::new(16, 9).of(bits), 1);
            }
            if is_set(15) && self.opcode.encoding.name == "vopc" {
                let first = Bits::new(14, 8).of(word);
                named.read_scalars.add(first..first + 2);
                named.written_scalars.add(first..first + 2);
            }
        }
    }

    pub(crate) fn named(&self) -> Named {
        let (opcode, bits, mut named) = (self.opcode, self.bits(), Named::default());
        let (form, family) = (opcode.encoding.form, opcode.family);
        let addressing = self.addressing();
        for (field, &(kind, mut count)) in opcode.encoding.fields.iter().zip(&opcode.operands) {
            let value = field.bits.of(bits) * field.scale;
            if count == 0 || addressing.is_some() && matches!(field.name, "address" | "base") {
                continue;
            }
            // A buffer load may return a status too.
            count += u32::from(form == Form::Buffer && field.is_destination && kind == b'v');
            let has_acc_bit = field.acc_bit.is_some_and(|bit| bits >> bit & 1 == 1);
            let (is_acc, number) = (kind == b'a' || kind == b'm' && has_acc_bit, value % VECTOR);
            // A few accesses take accumulators in only some of their forms.
            if has_acc_bit && form != Form::Long {
                named.accumulators.add(number..number + count);
            }
            match kind {
                b's' if field.is_destination => {
                    named.written_scalars.add(value..value + count);
                    named.read_scalars.add(
                        value..value + if opcode.meaning.replaces_destination { 0 } else { count },
                    );
                    named
                        .upper_masks
                        .add(value + 1..value + if form == Form::Long { count } else { 0 });
                }
                _ if field.bits.width == 9 && value < VECTOR || kind == b's' => {
                    named.add_source(value, count)
                }
                _ if is_acc => named.accumulators.add(number..number + count),
                _ => named.vectors.add(number..number + count),
            }
            if family >= Family::Gfx11 && opcode.meaning.may_use_halves {
                named.vectors.add(number & 127..(number & 127) + 1);
            }
        }
        self.add_extension(bits, &mut named);
        if let Some((vectors, scalars)) = addressing {
            named.vectors.add(vectors);
            named.read_scalars.add(scalars);
        }
        if let (scales @ [_, ..], _) = self.parts() {
            LONG_SOURCES[..2]
                .iter()
                .for_each(|source| named.add_source(source.of(bits_of(scales)), 1));
        }
        match form {
            Form::Smem if family == Family::Gfx9 && bits >> 14 & 1 == 1 => {
                named.add_source(Bits::new(63, 57).of(bits), 1)
            }
            Form::Smem if family == Family::Gfx9 && bits >> 17 & 1 == 0 => {
                named.add_source(Bits::new(38, 32).of(bits), 1)
            }
            Form::Image => {
                named.read_scalars.add(0..EXEC);
                named.vectors = RegisterSet::ALL;
                named.accumulators = RegisterSet::ALL;
            }
            _ => {}
        }
        named
    }

    /// Whether it is taken to name all of these registers. `file` is `s`, `v` or `a`.
    pub fn names(&self, file: char, mut numbers: Range<u32>) -> bool {
        let named = self.named();
        let set = match file {
            's' => named.scalars(),
            'v' => named.vectors,
            _ => named.accumulators,
        };
        numbers.all(|number| set.has(number))
    }

    /// `named` are its own.
    pub(crate) fn writes_exec(&self, named: &Named) -> bool {
        self.opcode.meaning.writes_exec
            || named.written_scalars.has(EXEC)
            || named.written_scalars.has(EXEC + 1)
    }

    /// Whether the instruction may read SCC. A call or a return is taken to.
    pub(crate) fn reads_scc(&self, named: &Named) -> bool {
        let leaves = matches!(self.role(), Role::Call | Role::SwapPc | Role::SetPc);
        self.opcode.meaning.reads_scc || leaves || named.read_scalars.has(SCC)
    }
}
