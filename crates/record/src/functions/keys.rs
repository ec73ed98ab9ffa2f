//! What the words of a probe's keys stand for.

use std::sync::Arc;

use latchprof_loaded_elf::ProcessAddress;
use latchprof_notation::{MAX_KEYS, MOST_ROWS, Type};
use rustc_hash::FxHashMap;

use super::shared::Space;
use crate::code::{Binary, FileAddress};

/// A place in the code, unless it is in no file.
pub type Frame = Option<(Arc<Binary>, FileAddress)>;

/// The value of one key.
#[derive(Clone)]
pub enum Piece {
    Text(String),
    Caller(Frame),
    /// Innermost first.
    Stack(Arc<[Frame]>),
}

/// The pieces that one process's probes have had.
#[derive(Default)]
pub struct Pieces {
    all: Vec<Piece>,
    by_value: FxHashMap<(Option<Type>, u64), u64>,
    by_addresses: FxHashMap<(bool, u32, Vec<ProcessAddress>), u64>,
}

/// The word for any piece past the limit.
const OTHER: u64 = u64::MAX;

fn word_for<K: std::hash::Hash + Eq>(
    known: &mut FxHashMap<K, u64>,
    all: &mut Vec<Piece>,
    key: K,
    make: impl FnOnce(&K) -> Piece,
) -> u64 {
    if all.len() >= MAX_KEYS * MOST_ROWS {
        return known.get(&key).copied().unwrap_or(OTHER);
    }
    *known.entry(key).or_insert_with_key(|key| {
        all.push(make(key));
        all.len() as u64 - 1
    })
}

impl Pieces {
    pub fn get(&self, word: u64) -> Option<&Piece> {
        self.all.get(word as usize)
    }

    /// The word for a value of this `kind` that is in a register's `bits`.
    pub fn of_number(&mut self, kind: Type, bits: u64) -> u64 {
        word_for(&mut self.by_value, &mut self.all, (Some(kind), kind.extended(bits)), |_| {
            Piece::Text(kind.text(bits))
        })
    }

    /// The word for the `function` with this number and `name`.
    pub fn of_function(&mut self, function: u32, name: &str) -> u64 {
        word_for(&mut self.by_value, &mut self.all, (None, function.into()), |_| {
            Piece::Text(name.into())
        })
    }

    /// The word for the callers at these `addresses`, or for the first alone unless it `is_stack`.
    pub fn of_callers(
        &mut self,
        addresses: Vec<ProcessAddress>,
        is_stack: bool,
        space: &Space,
    ) -> u64 {
        word_for(
            &mut self.by_addresses,
            &mut self.all,
            (is_stack, space.unloads, addresses),
            |(.., addresses)| {
                let frame = |&address| {
                    space
                        .code
                        .place(address)?
                        .in_file
                        .map(|(binary, address)| (binary.clone(), address))
                };
                match is_stack {
                    true => Piece::Stack(addresses.iter().map(frame).collect()),
                    false => Piece::Caller(addresses.first().and_then(frame)),
                }
            },
        )
    }
}
