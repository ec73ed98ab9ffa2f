//! Calls of PyTorch's operators and `record_function` labels.
//!
//! A call is one event, sent as it ends, so a lost event cannot pair one call's beginning with
//! another's end. Its inputs and its line of Python recur, so they are sent once and have keys.

use crate::RING_COUNT;
use crate::gpu::{halves, pair};

const OPERATOR: u32 = 0;
const LABEL: u32 = 1;
const INPUTS: u32 = 2;
const LINE: u32 = 3;

/// The first rings, which the busiest threads usually have, remember more keys than the others.
const LARGE_RINGS: usize = 32;
const LARGE_CELLS: usize = 1 << 14;
const SMALL_CELLS: usize = 1 << 8;

/// How many keys the agent can remember having sent, over all rings.
pub const OPERATOR_KEY_CELLS: usize =
    LARGE_RINGS * LARGE_CELLS + (RING_COUNT - LARGE_RINGS) * SMALL_CELLS;

/// Where the agent remembers that `ring` has carried `key`. It forgets the key that had the cell, so
/// the recorder need keep only the last key of each.
#[inline]
pub fn operator_key_cell(ring: usize, key: u64) -> usize {
    match ring.checked_sub(LARGE_RINGS) {
        None => ring * LARGE_CELLS + key as usize % LARGE_CELLS,
        Some(rest) => LARGE_RINGS * LARGE_CELLS + rest * SMALL_CELLS + key as usize % SMALL_CELLS,
    }
}

/// Adds `word` to a hash that is going to be a key.
#[inline]
pub fn mix_key(key: u64, word: u64) -> u64 {
    let product = u128::from(key ^ word) * 0xd6e8_feb8_6659_fd93;
    (product as u64 ^ (product >> 64) as u64).wrapping_add(1)
}

/// The content of an [`Event::Operator`](crate::Event::Operator).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum OperatorEvent<'a> {
    /// A call has ended.
    Call(OperatorCall),
    /// Gives `key` a meaning: an [`Input`] for each argument, and the words that follow each.
    Inputs { key: u64, words: &'a [u64] },
    /// Gives `key` a meaning: a line of Python. Earlier events gave the two names.
    Line { key: u64, file_key: u64, function_key: u64, line: u32 },
}

/// One call of an operator, or one pass through a label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OperatorCall {
    /// Whether the program named this range itself, with `record_function`.
    pub is_label: bool,
    /// The thread that began the call, if that is not the ring's, or 0.
    pub other_tid: u32,
    /// The key of the operator's name.
    pub name_key: u64,
    /// The key of an earlier [`OperatorEvent::Inputs`], or 0.
    pub inputs_key: u64,
    /// The key of an earlier [`OperatorEvent::Line`], or 0.
    pub line_key: u64,
    /// When the call began, on the arena's [`Clock`](crate::Clock).
    pub begin: u64,
    /// When it ended.
    pub end: u64,
}

impl<'a> OperatorEvent<'a> {
    /// The most words that describe one call's inputs.
    pub const MAX_INPUT_WORDS: usize = 1024;

    /// Gives `write` a number of 40 bits and the event's other words, in two parts.
    #[inline(always)]
    pub(crate) fn encode<T>(self, write: impl FnOnce(u64, &[u64], &[u64]) -> T) -> T {
        match self {
            Self::Call(call) => {
                let kind = if call.is_label { LABEL } else { OPERATOR };
                let words = [call.name_key, call.inputs_key, call.line_key, call.begin, call.end];
                write(pair(call.other_tid, kind), &words, &[])
            }
            Self::Inputs { key, words } => write(pair(0, INPUTS), &[key], words),
            Self::Line { key, file_key, function_key, line } => {
                write(pair(line, LINE), &[key, file_key, function_key], &[])
            }
        }
    }

    #[inline]
    pub(crate) fn decode(number: u64, words: &'a [u64]) -> Option<Self> {
        let (low, kind) = halves(number);
        Some(match (kind, words) {
            (OPERATOR | LABEL, &[name_key, inputs_key, line_key, begin, end]) => {
                Self::Call(OperatorCall {
                    is_label: kind == LABEL,
                    other_tid: low,
                    name_key,
                    inputs_key,
                    line_key,
                    begin,
                    end,
                })
            }
            (INPUTS, &[key, ref words @ ..]) => Self::Inputs { key, words },
            (LINE, &[key, file_key, function_key]) => {
                Self::Line { key, file_key, function_key, line: low }
            }
            _ => return None,
        })
    }
}

/// The first word of an argument, which says what follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// `None`, an undefined tensor, a string or anything else that is not described.
    Other,
    /// A tensor. The size of each dimension follows.
    Tensor {
        /// PyTorch's `ScalarType` of its elements.
        scalar_type: u16,
        /// How many dimensions it has.
        rank: u16,
    },
    /// So many tensors follow, each of which may be `Other`.
    TensorList(u16),
    /// So many scalars follow.
    ScalarList(u16),
    /// A signed integer follows.
    Int,
    /// The bits of a `double` follow.
    Double,
    /// 0 or 1 follows.
    Bool,
    /// A scalar that is complex, symbolic or too large, whose value is not read.
    OpaqueScalar,
}

impl Input {
    /// The word that stands for this.
    #[inline]
    pub fn word(self) -> u64 {
        let (kind, count, scalar_type) = match self {
            Self::Other => (0, 0, 0),
            Self::Tensor { scalar_type, rank } => (1, rank, scalar_type),
            Self::TensorList(count) => (2, count, 0),
            Self::ScalarList(count) => (3, count, 0),
            Self::Int => (4, 0, 0),
            Self::Double => (5, 0, 0),
            Self::Bool => (6, 0, 0),
            Self::OpaqueScalar => (7, 0, 0),
        };
        kind | u64::from(count) << 16 | u64::from(scalar_type) << 32
    }

    /// What `word` stands for, if anything.
    pub fn of(word: u64) -> Option<Self> {
        let (count, scalar_type) = ((word >> 16) as u16, (word >> 32) as u16);
        Some(match word as u16 {
            0 => Self::Other,
            1 => Self::Tensor { scalar_type, rank: count },
            2 => Self::TensorList(count),
            3 => Self::ScalarList(count),
            4 => Self::Int,
            5 => Self::Double,
            6 => Self::Bool,
            7 => Self::OpaqueScalar,
            _ => return None,
        })
    }
}
