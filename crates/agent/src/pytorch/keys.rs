//! Keys for names, inputs and lines, and remembering which of them each ring has carried.
//!
//! A ring's own cells for names would not do. A model has thousands of different inputs, and each
//! that is forgotten has to be described again.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use latchprof_wire::{
    Event, OPERATOR_KEY_CELLS, OperatorEvent, mix_key, name_key, operator_key_cell,
};

use crate::mapping;
use crate::writer::{Output, Writer};

/// Each cell has a key, plus the number of the recording in which it was sent.
static CELLS: AtomicPtr<[AtomicU64; OPERATOR_KEY_CELLS]> = AtomicPtr::new(ptr::null_mut());

/// Maps the cells for good, and returns whether they are there. It runs under the agent's lock.
pub fn prepare() -> bool {
    if CELLS.load(Relaxed).is_null() {
        CELLS.store(mapping::zeros(), Release);
    }
    !CELLS.load(Relaxed).is_null()
}

/// A key for `bytes`, never 0. Unlike [`name_key`], its steps do not wait for each other.
#[inline]
pub fn key_of(bytes: &[u8]) -> u64 {
    let (Some(&first), Some(&last)) = (bytes.first_chunk(), bytes.last_chunk()) else {
        return name_key(bytes);
    };
    let mut salt = 0x9e37_79b9_7f4a_7c15_u64;
    let mut mix = |one: [u8; 8], other: [u8; 8]| {
        salt = salt.wrapping_add(0xd6e8_feb8_6659_fd93);
        let [one, other] =
            [u64::from_le_bytes(one) ^ salt, u64::from_le_bytes(other) ^ salt.rotate_left(29)];
        let product = u128::from(one) * u128::from(other);
        product as u64 ^ (product >> 64) as u64
    };
    let (words, _) = bytes.as_chunks::<8>();
    let (pairs, odd) = words.as_chunks::<2>();
    let sum = pairs.iter().fold(0_u64, |sum, &[one, other]| sum.wrapping_add(mix(one, other)));
    mix_key(sum.wrapping_add(mix(*odd.first().unwrap_or(&first), last)), bytes.len() as u64).max(1)
}

/// A thread's way into its ring, for what is sent once in a recording.
#[derive(Clone, Copy)]
pub struct Describer<'a> {
    pub out: Output<'a>,
    ring: usize,
    recording: u32,
}

impl<'a> Describer<'a> {
    #[inline]
    pub fn new(out: Output<'a>, writer: &Writer, recording: u32) -> Self {
        Self { out, ring: writer.ring(), recording }
    }

    /// Has `describe` send what `key` stands for, unless the ring has carried that. `describe` says
    /// whether it could, and the key is returned if the recorder has it.
    #[inline]
    pub fn once(self, key: u64, describe: impl FnOnce() -> bool) -> Option<u64> {
        // SAFETY: the pages are never unmapped.
        let cell =
            unsafe { CELLS.load(Acquire).as_ref() }?.get(operator_key_cell(self.ring, key))?;
        let stamped = key.wrapping_add(self.recording.into());
        if cell.load(Relaxed) != stamped && describe() {
            cell.store(stamped, Relaxed);
        }
        (cell.load(Relaxed) == stamped).then_some(key)
    }

    /// The key of `name`, if the recorder has it or can be sent it.
    #[inline]
    pub fn name(self, name: &[u8]) -> Option<u64> {
        let key = key_of(name);
        self.once(key, || self.out.try_send_name(key, name))
    }

    /// Sends `event` if there is room.
    pub fn try_send(self, event: OperatorEvent) -> bool {
        self.out.try_send(None, Event::Operator(event))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_byte_and_the_length_change_a_key() {
        let mut keys = HashSet::new();
        for length in 0..70 {
            assert!(keys.insert(key_of(&vec![0; length])));
            for (place, byte) in (0..length).flat_map(|place| [(place, 1), (place, 0x80)]) {
                let bytes =
                    Vec::from_iter((0..length).map(|at| if at == place { byte } else { 0 }));
                assert!(keys.insert(key_of(&bytes)), "{length} {place}");
            }
        }
    }
}
