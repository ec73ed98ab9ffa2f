//! Numbering HIP's streams: the default one is 0, and the others count from 1 as they are first used.

use latchprof_wire::{GpuId, StreamKey};
use rustc_hash::FxHashMap;

/// A limit on what a target, which is not trusted, can make the recorder hold.
const MAX_STREAMS: usize = 1 << 20;

/// The streams of one program. A call names one by its handle, and a report by HIP's own queue.
#[derive(Default)]
pub struct Streams {
    by_key: FxHashMap<StreamKey, i64>,
    /// A number is negative until a call has named that stream.
    by_queue: FxHashMap<(GpuId, u64), i64>,
    last: i64,
}

impl Streams {
    /// The number of the stream with this `key`, whose work was reported on this `queue` of a GPU.
    pub fn number(&mut self, key: StreamKey, queue: Option<(GpuId, u64)>) -> Option<i64> {
        let of_queue = queue.and_then(|queue| self.by_queue.get(&queue).copied());
        let of_key = match key {
            StreamKey::DEFAULT => Some(0),
            StreamKey::UNKNOWN => queue.map(|_| of_queue)?,
            _ => self.by_key.get(&key).copied(),
        };
        if self.by_key.len().max(self.by_queue.len()) >= MAX_STREAMS {
            return of_key;
        }
        let number = of_key.unwrap_or_else(|| {
            // Calls such as hipMemsetAsync may have used the stream before any named it.
            let unnamed = of_queue.filter(|number| *number < 0).map(i64::abs);
            let number = unnamed.unwrap_or(self.last + 1);
            self.last = self.last.max(number);
            if key == StreamKey::UNKNOWN {
                return -number;
            }
            self.by_key.insert(key, number);
            number
        });
        if let Some(queue) = queue.filter(|_| of_queue != Some(number)) {
            self.by_queue.insert(queue, number);
        }
        Some(number.abs())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_whose_call_names_no_stream_has_that_of_its_queue() {
        let mut streams = Streams::default();
        let (first, second, unknown) = (StreamKey(64), StreamKey(128), StreamKey::UNKNOWN);
        // The second stream gets the queue of the first, which has been destroyed.
        let uses = [(unknown, 5), (StreamKey::DEFAULT, 6), (first, 5), (unknown, 6), (second, 5)];
        let numbers =
            uses.map(|(key, queue)| streams.number(key, Some((GpuId::KfdNode(1), queue))));
        assert_eq!(numbers, [1, 0, 1, 0, 2].map(Some));
        assert_eq!((streams.number(first, None), streams.number(unknown, None)), (Some(1), None));
    }
}
