//! A decoded instruction, in a form that is the same for all GPUs.

use std::ops::Range;

use super::Isa;
use super::mix::Kinds;
use super::registers::{RegisterSet, Span};
use super::semantics::matrix::Shape;
use super::semantics::memory::{Atomic, Transfer};
use super::semantics::{scalar, vector};
use super::waits::Queue;

pub struct Instruction {
    /// In words.
    pub length: usize,
    pub operation: Operation,
    pub reads: RegisterSet,
    /// The registers that it reads or writes.
    pub named: RegisterSet,
    pub names_vectors: bool,
    pub uses_floats: bool,
    pub kinds: Kinds,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    /// Reads as zero, and discards what is written.
    Null,
    Constant(u64),
    Scalar {
        first: u32,
        count: u32,
    },
    Vector {
        first: u32,
        count: u32,
    },
}

impl Operand {
    pub fn span(self) -> Span {
        match self {
            Self::Null | Self::Constant(_) => Span::default(),
            Self::Scalar { first, count } => Span::scalar(first, count),
            Self::Vector { first, count } => Span::vector(first, count),
        }
    }

    /// The numbers of its vector registers.
    pub fn vectors(self) -> Range<usize> {
        match self {
            Self::Vector { first, count } => first as usize..(first + count) as usize,
            _ => 0..0,
        }
    }
}

pub enum Operation {
    /// Hints, and the control of caches that are not simulated.
    Nothing,
    End,
    Barrier,
    Trap,
    ReleaseVgprs,
    /// How many vector and LDS operations may stay in flight, and whether all scalar ones arrive.
    Wait {
        vector: usize,
        lds: usize,
        scalar: bool,
    },
    Branch {
        condition: Condition,
        bytes: i64,
    },
    /// Saves the address of the next instruction, then goes to `target` if there is one.
    Jump {
        link: Operand,
        target: Option<Operand>,
    },
    Call {
        link: Operand,
        bytes: i64,
    },
    Scalar {
        meaning: scalar::Meaning,
        sources: [Operand; 2],
        result: Operand,
    },
    /// `meaning` combines `source` with `exec`, whose old value goes to `saved`.
    SaveExec {
        meaning: scalar::Meaning,
        source: Operand,
        exec: Operand,
        saved: Operand,
    },
    /// Takes `bits` from `first_bit` of a hardware register.
    Place {
        register: PlaceRegister,
        first_bit: u32,
        bits: u32,
        result: Operand,
    },
    RealTime {
        result: Operand,
    },
    ScalarLoad {
        base: Operand,
        index: Operand,
        offset: i64,
        /// For a load of less than a word.
        narrow: Option<Transfer>,
        result: Operand,
    },
    Vector(Box<Vector>),
    /// Both read their sources before either writes.
    VectorPair(Box<[Vector; 2]>),
    /// Two moves between lanes, which exchange parts of two registers. All lanes have to be active.
    Swap(Box<[Vector; 2]>),
    /// A move between lanes whose result arrives as one from LDS does.
    Swizzle(Box<Vector>),
    Matrix(Box<Matrix>),
    /// With no `lane`, the first active one.
    ReadLane {
        source: Operand,
        lane: Option<Operand>,
        result: Operand,
    },
    WriteLane {
        source: Operand,
        lane: Operand,
        result: Operand,
    },
    /// Each lane takes `source` from the lane that its address names.
    Gather {
        address: Operand,
        offset: u32,
        source: Operand,
        result: Operand,
    },
    Memory(Box<Access>),
}

impl Operation {
    /// The queue, if there is just one, in whose order the result arrives.
    pub fn ordered_queue(&self) -> Option<Queue> {
        match self {
            Self::Gather { .. } | Self::Swizzle(_) => Some(Queue::Lds),
            Self::Memory(access) => match access.space {
                Space::Global | Space::Scratch | Space::Buffer(_) => Some(Queue::Vector),
                Space::Lds => Some(Queue::Lds),
                Space::Flat => None,
            },
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Condition {
    Always,
    Scc(bool),
    AnyVcc(bool),
    AnyExec(bool),
}

#[derive(Clone, Copy)]
pub enum PlaceRegister {
    HwId,
    XccId,
    HwId1,
}

pub struct Vector {
    pub meaning: vector::Meaning,
    pub sources: [Source; 3],
    /// A bit for each lane: a carry, or what to select.
    pub mask_in: Operand,
    pub masks_out: [Operand; 2],
    pub result: Operand,
    /// Where in its register the result goes.
    pub part: Option<Part>,
    pub keeps_rest: bool,
    pub clamps: bool,
    pub shuffle: Option<Shuffle>,
}

/// How lanes take their first source from other lanes.
#[derive(Clone, Copy)]
pub struct Shuffle {
    pub pattern: Pattern,
    /// The lanes that may be written.
    pub enabled: u64,
    pub reads_inactive: bool,
    /// Whether a lane that has nothing to read takes zero. Otherwise it is not written.
    pub fills_with_zero: bool,
}

#[derive(Clone, Copy)]
pub enum Pattern {
    Fixed([Origin; 64]),
    /// Four bits of `selectors` choose each lane's origin in its row of 16, or in the row beside it.
    Selected {
        selectors: [Operand; 2],
        crosses_rows: bool,
    },
}

#[derive(Clone, Copy)]
pub enum Origin {
    Lane(u8),
    /// Beyond the end of the row or the wave.
    Outside,
    /// The lanes below a broadcast, for which AMD's own descriptions differ. They read poison.
    Undefined,
}

pub struct Matrix {
    pub shape: Shape,
    pub factors: [Operand; 2],
    pub addend: Operand,
    pub result: Operand,
}

#[derive(Clone, Copy)]
pub struct Source {
    pub operand: Operand,
    pub part: Option<Part>,
    /// The sign bit if the absolute value is taken, or else zero.
    pub cleared: u64,
    /// The sign bit if the value is negated, or else zero.
    pub flipped: u64,
}

/// A byte or a half of a register.
#[derive(Clone, Copy)]
pub struct Part {
    pub first_bit: u32,
    pub bits: u32,
    pub is_signed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Global,
    Scratch,
    Lds,
    /// Any of those above, by the address.
    Flat,
    /// A range of global memory. A load from outside it gives zero, and a store does nothing.
    Buffer(Resource),
}

/// The four SGPRs that describe a buffer.
#[derive(Clone, Copy, PartialEq)]
pub struct Resource {
    pub first_sgpr: u32,
    pub isa: Isa,
}

/// A lane's address is the sum of `base`, `index` and an offset.
pub struct Access {
    pub space: Space,
    pub base: Operand,
    pub index: Operand,
    /// Some LDS instructions reach two places.
    pub offsets: Vec<i64>,
    pub action: Action,
    pub result: Operand,
    /// RDNA has a counter of its own for what returns nothing, which guards no register.
    pub is_counted: bool,
}

pub enum Action {
    Load(Transfer),
    /// Each group of 16 lanes loads a matrix of 4 by 16 halves by rows, and is given its columns.
    LoadTransposed(Transfer),
    /// The lanes' data go one after another to LDS, at M0 plus the offset.
    LoadToLds(Transfer),
    /// With a source for each offset.
    Store(Transfer, [Operand; 2]),
    Atomic {
        atomic: Atomic,
        data: Operand,
        expected: Operand,
    },
}

impl Action {
    /// How many bytes a lane reaches at each address.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Load(transfer)
            | Self::LoadTransposed(transfer)
            | Self::LoadToLds(transfer)
            | Self::Store(transfer, _) => transfer.bytes,
            Self::Atomic { atomic, .. } => 4 * atomic.words as usize,
        }
    }
}
