//! Sentences from the agent to the user. They need no ring and no lock, so any hook can post one.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU64};

use crate::name_key;

#[repr(C)]
struct Slot {
    /// The hash of the text that has claimed the slot, or 0.
    key: AtomicU64,
    /// The text's length from when it is complete until the recorder takes it, and else 0.
    length: AtomicU64,
    text: [AtomicU8; 1024],
}

/// Room for `N` distinct texts. What does not fit is left out.
#[repr(C)]
pub struct Messages<const N: usize>([Slot; N]);

impl<const N: usize> Messages<N> {
    /// Leaves `text` for the recorder, unless it has been posted before.
    pub fn post(&self, text: impl AsRef<[u8]>) {
        let text = text.as_ref();
        let key = name_key(text);
        for slot in &self.0 {
            match slot.key.compare_exchange(0, key, Relaxed, Relaxed) {
                Ok(_) => {
                    slot.text.iter().zip(text).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
                    return slot.length.store(text.len() as u64, Release);
                }
                Err(earlier) if earlier == key => return,
                Err(_) => {}
            }
        }
    }

    /// The bytes of each text that has been posted since the last call, oldest first.
    pub fn take(&self) -> impl Iterator<Item = impl Iterator<Item = u8>> {
        self.0.iter().filter(|slot| slot.length.load(Relaxed) != 0).map(|slot| {
            let length = slot.length.swap(0, Acquire) as usize;
            slot.text.iter().take(length).map(|cell| cell.load(Relaxed))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_text_is_taken_once_however_often_it_is_posted() {
        // SAFETY: it is atomic integers, for which zeros are valid.
        let messages: Messages<2> = unsafe { core::mem::zeroed() };
        let take = || Vec::from_iter(messages.take().map(Vec::from_iter));
        ["one", "one"].into_iter().for_each(|text| messages.post(text));
        assert_eq!(take(), [b"one"]);
        ["one", "two", "no room"].into_iter().for_each(|text| messages.post(text));
        assert_eq!(take(), [b"two"]);
    }
}
