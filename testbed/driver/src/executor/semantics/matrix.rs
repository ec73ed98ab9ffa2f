//! What a matrix instruction multiplies, and which lane holds each element.
//!
//! The layouts are those of AMD's matrix instruction calculator. An instruction computes
//! D = A B + C for one or more blocks, where A is `size` by `depth` and B is `depth` by `size`.

use super::half::{Bf16, F16, Narrow};
use super::{Kind, Value};
use crate::executor::Isa;

#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    I8,
    U8,
    F16,
    Bf16,
    I32,
    F32,
    F64,
}

impl Element {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "i8" => Self::I8,
            "iu8" => Self::U8,
            "f16" => Self::F16,
            "bf16" | "bf16_1k" => Self::Bf16,
            "i32" => Self::I32,
            "f32" => Self::F32,
            "f64" => Self::F64,
            _ => return None,
        })
    }

    pub fn bits(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 8,
            Self::F16 | Self::Bf16 => 16,
            Self::I32 | Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    /// How a constant is read that stands for a whole matrix.
    pub fn kind(self) -> Kind {
        match self {
            Self::I32 => Kind::Bits32,
            Self::F32 => Kind::Float32,
            Self::F64 => Kind::Float64,
            _ => Kind::Packed,
        }
    }

    /// A double holds every element exactly, and any sum that an integer instruction can make.
    pub fn value(self, bits: u64) -> f64 {
        match self {
            Self::I8 => (bits as i8).into(),
            Self::U8 => (bits as u8).into(),
            Self::F16 => F16::unpack(bits).widen(),
            Self::Bf16 => Narrow::<7>(bits as u16).widen(),
            Self::I32 => (bits as i32).into(),
            Self::F32 => f32::unpack(bits).into(),
            Self::F64 => f64::unpack(bits),
        }
    }

    /// The element for `value`. Integers wrap around.
    pub fn encode(self, value: f64) -> u64 {
        match self {
            Self::I8 | Self::U8 | Self::I32 => value as i64 as u64 % (1 << self.bits()),
            Self::F16 => F16::nearest(value).pack(),
            Self::Bf16 => Bf16::nearest(value).0.into(),
            Self::F32 => (value as f32).pack(),
            Self::F64 => value.pack(),
        }
    }
}

/// Where an element is. `bit` counts through the lane's part of all the operand's registers.
#[derive(Clone, Copy)]
pub struct Place {
    pub lane: usize,
    pub bit: usize,
}

pub struct Shape {
    isa: Isa,
    lanes: usize,
    pub blocks: usize,
    pub size: usize,
    pub depth: usize,
    /// Of A and of B.
    pub inputs: [Element; 2],
    pub output: Element,
    /// On gfx1100 a 16-bit output takes half of each register. This is the first bit of that half.
    pub output_bit: usize,
}

impl Shape {
    /// From a name such as `v_mfma_f32_32x32x4_2b_f16`, which before gfx942 is `v_mfma_f32_32x32x4f16`.
    pub fn named(name: &str, isa: Isa, lanes: usize) -> Option<Self> {
        let rest = name.strip_prefix("v_mfma_").or(name.strip_prefix("v_wmma_"))?;
        let (output, rest) = rest.split_once('_')?;
        let (sizes, rest) = rest.split_at(rest.find(|it: char| it != 'x' && !it.is_numeric())?);
        let sizes: Vec<usize> =
            sizes.split('x').map(|it| it.parse().ok()).collect::<Option<_>>()?;
        let [size, _, depth] = sizes[..] else { return None };
        let (blocks, input) = match rest.strip_prefix('_') {
            Some(rest) => match rest.split_once("b_") {
                Some((blocks, input)) => (blocks.parse().ok()?, input),
                None => (1, rest),
            },
            // An older name leaves out the blocks, of which there are enough to fill the lanes.
            None => {
                let per_lane = match rest {
                    "f32" | "f64" => 1,
                    "bf16" => 2,
                    _ => 4,
                };
                (lanes * per_lane / (size * depth), rest)
            }
        };
        let (inputs, output) = ([Element::named(input)?; 2], Element::named(output)?);
        Some(Self { isa, lanes, blocks, size, depth, inputs, output, output_bit: 0 })
    }

    /// Whether each group of 16 lanes has to hold its own copy of A and B.
    pub fn repeats_inputs(&self) -> bool {
        self.isa == Isa::Gfx1100
    }

    pub fn input_words(&self) -> u32 {
        (self.inputs_per_lane() * self.inputs[0].bits() / 32) as u32
    }

    pub fn output_words(&self) -> u32 {
        (self.blocks * self.size * self.size / self.lanes * self.output_stride() / 32) as u32
    }

    /// The place of `A[line][k]`, which is also that of `B[k][line]`.
    ///
    /// gfx1201 orders `k` in another way for 16 bits, but does so in both, which gives the same sums.
    pub fn input_place(&self, block: usize, line: usize, k: usize) -> Place {
        let per_lane = self.inputs_per_lane();
        let lane = (k / per_lane * self.blocks + block) * self.size + line;
        Place { lane, bit: k % per_lane * self.inputs[0].bits() }
    }

    /// The place of an element of C and D.
    pub fn output_place(&self, block: usize, row: usize, column: usize) -> Place {
        // A lane holds a run of rows of one column. The next run is in the next group of `size`
        // lanes, and after the last group in the next registers.
        let run = match (self.isa, self.output) {
            (Isa::Gfx1100, _) | (_, Element::F64) => 1,
            (Isa::Gfx1201, _) => 8,
            _ => 4,
        };
        let groups = self.lanes / self.size;
        let runs_before = match (self.output, self.size) {
            (Element::F64, 4) => row * self.blocks + block,
            _ => (block * self.size + row) / run,
        };
        let index = runs_before / groups * run + row % run;
        let lane = runs_before % groups * self.size + column;
        Place { lane, bit: index * self.output_stride() + self.output_bit }
    }

    fn inputs_per_lane(&self) -> usize {
        let copies = if self.repeats_inputs() { self.lanes / self.size } else { 1 };
        copies * self.blocks * self.size * self.depth / self.lanes
    }

    fn output_stride(&self) -> usize {
        if self.isa == Isa::Gfx1100 { 32 } else { self.output.bits() }
    }
}
