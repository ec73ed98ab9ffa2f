//! Finding the callers that lie beyond a sample's copy of the stack.
//!
//! The outermost frame in such a copy is its *anchor*. The anchor's callers cannot change until it
//! returns, so they can be taken from another moment of the same call: from a neighbouring sample
//! that reaches further, or from the thread's live stack, which is read just after a sample. But
//! nothing tells one call from the next that has its frame in the same place. So a sample waits for
//! its neighbours, and gets only the callers on which they agree.

use std::collections::VecDeque;
use std::ops::Range;

use latchprof_loaded_elf::ProcessAddress;

use crate::code::StackFrame;

/// Stands in a stack for callers that are not known.
pub const CUT: ProcessAddress = ProcessAddress(u64::MAX);

/// How many samples on each side of a cut one are asked for its callers.
const NEIGHBOURS: usize = 32;
/// A sample waits no longer for them, since it is lost if the recorder is killed meanwhile.
const LONGEST_WAIT_NS: i64 = 100_000_000;
/// A thread's samples are kept as witnesses until it has had none for this long.
const KEPT_NS: i64 = 5_000_000_000;
/// Fewer witnesses than this could agree by chance.
const MIN_WITNESSES: usize = 4;
/// Among this many witnesses, callers that change quickly would be seen to.
const MANY_WITNESSES: usize = 16;
/// Callers that fewer witnesses in a row have seen are changing quickly.
const MIN_RUN: usize = 3;

/// The extent of the function around an address.
pub type FunctionAt<'a> = &'a dyn Fn(ProcessAddress) -> Option<Range<ProcessAddress>>;

/// How much of a sample's stack is known.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    /// Its frames go out to the thread's first function.
    Whole,
    /// They end at the anchor.
    Cut,
    /// The anchor's callers were read at this time. They count once a later sample shows that the
    /// thread had not left the anchor.
    ReadAt(i64),
}

#[derive(Clone)]
struct Anchor {
    function: Range<ProcessAddress>,
    stack_pointer: ProcessAddress,
}

/// A sample, and what is known of its callers.
pub struct Walked {
    time_ns: i64,
    /// Innermost first.
    frames: Vec<StackFrame>,
    /// How many of those are from the sample's own copy.
    copied: usize,
    is_copy_whole: bool,
    extent: Extent,
    /// Only a function with unwind information can be one.
    anchor: Option<Anchor>,
}

/// What a sample says about another's anchor.
enum Testimony<'a> {
    /// The anchor is on its stack, and has these callers.
    Callers(&'a [StackFrame]),
    /// The anchor is or may be on its stack, but its callers are not known.
    Silent,
    Returned,
}

impl Walked {
    pub fn whole(time_ns: i64, frames: Vec<StackFrame>) -> Self {
        let copied = frames.len();
        Self { time_ns, frames, copied, is_copy_whole: true, extent: Extent::Whole, anchor: None }
    }

    /// `function` is the extent of the last frame's function, if its callers are worth looking for.
    pub fn cut(
        time_ns: i64,
        frames: Vec<StackFrame>,
        function: Option<Range<ProcessAddress>>,
    ) -> Self {
        let anchor = function.zip(frames.last());
        let anchor =
            anchor.map(|(function, last)| Anchor { function, stack_pointer: last.stack_pointer });
        Self { is_copy_whole: false, extent: Extent::Cut, anchor, ..Self::whole(time_ns, frames) }
    }

    fn testimony(&self, anchor: &Anchor) -> Testimony<'_> {
        let is_whole = self.extent == Extent::Whole;
        let frames = if is_whole { &self.frames } else { &self.frames[..self.copied] };
        let place = frames.partition_point(|frame| frame.stack_pointer < anchor.stack_pointer);
        let is_anchor = |frame: &StackFrame| {
            frame.stack_pointer == anchor.stack_pointer && anchor.function.contains(&frame.address)
        };
        match (frames.get(place).map(is_anchor), is_whole) {
            (Some(true), true) => Testimony::Callers(&frames[place + 1..]),
            (Some(true) | None, false) => Testimony::Silent,
            (Some(false), _) | (None, true) => Testimony::Returned,
        }
    }
}

/// One thread's latest samples.
#[derive(Default)]
pub struct Stitcher {
    samples: VecDeque<Walked>,
    /// How many of them have been given out, and are kept as witnesses.
    given: usize,
}

impl Stitcher {
    pub fn add(&mut self, new: Walked) {
        for old in &mut self.samples {
            let (Extent::ReadAt(read_ns), Some(anchor)) = (old.extent, &old.anchor) else {
                continue;
            };
            if matches!(new.testimony(anchor), Testimony::Returned) {
                old.frames.truncate(old.copied);
                old.extent = Extent::Cut;
            } else if new.time_ns > read_ns {
                old.extent = Extent::Whole;
            }
        }
        self.samples.push_back(new);
    }

    /// Adds the `callers` that the latest sample's anchor had on the live stack at `read_ns`.
    pub fn add_reading(&mut self, callers: &[StackFrame], read_ns: i64) {
        if let Some(latest) = self.samples.back_mut().filter(|latest| latest.extent == Extent::Cut)
        {
            latest.frames.extend_from_slice(callers);
            latest.extent = Extent::ReadAt(read_ns);
        }
    }

    /// Whether it holds any sample, be it only as a witness.
    pub fn is_in_use(&self) -> bool {
        !self.samples.is_empty()
    }

    /// The time and the stack of the oldest sample, if it has waited long enough by `now_ns`.
    /// The stack is innermost first, and has [`CUT`] where callers are missing.
    pub fn next(
        &mut self,
        now_ns: i64,
        function_at: FunctionAt,
    ) -> Option<(i64, Vec<ProcessAddress>)> {
        let has_waited = |sample: &Walked| sample.time_ns < now_ns.saturating_sub(LONGEST_WAIT_NS);
        let Some(sample) = self.samples.get(self.given) else {
            let has_anchor = self.samples.iter().any(|sample| sample.anchor.is_some());
            let is_old = |sample: &Walked| sample.time_ns < now_ns.saturating_sub(KEPT_NS);
            if !has_anchor || self.samples.back().is_some_and(is_old) {
                *self = Self::default();
            }
            return None;
        };
        let has_neighbours = self.samples.len() > self.given + NEIGHBOURS;
        if sample.anchor.is_some() && !has_neighbours && !has_waited(sample) {
            return None;
        }
        let copied = &sample.frames[..sample.copied];
        let mut stack: Vec<_> = copied.iter().map(|frame| frame.address).collect();
        match &sample.anchor {
            Some(anchor) => stack.extend(self.callers(anchor, function_at)),
            None if sample.is_copy_whole => {}
            None => stack.push(CUT),
        }
        let time_ns = sample.time_ns;
        if self.given == NEIGHBOURS {
            self.samples.pop_front();
        } else {
            self.given += 1;
        }
        Some((time_ns, stack))
    }

    /// The samples within the same call of `anchor` that know its callers, each with its place.
    fn witnesses(&self, anchor: &Anchor) -> Vec<(usize, &[StackFrame])> {
        let ask = |place: usize| match self.samples.get(place)?.testimony(anchor) {
            Testimony::Callers(callers) => Some(Some((place, callers))),
            Testimony::Silent => Some(None),
            Testimony::Returned => None,
        };
        let mut all: Vec<_> = (0..self.given).rev().map_while(ask).flatten().collect();
        all.reverse();
        all.extend((self.given..=self.given + NEIGHBOURS).map_while(ask).flatten());
        all
    }

    /// The callers of `anchor`, which is that of the next sample to be given out.
    fn callers(&self, anchor: &Anchor, function_at: FunctionAt) -> Vec<ProcessAddress> {
        let (own, all) = (self.given, self.witnesses(anchor));
        if all.len() < MIN_WITNESSES {
            return vec![CUT];
        }
        // Witnesses on one side only vouch for about as long as they have watched.
        let (first, last) = (all[0].0, all[all.len() - 1].0);
        if own.abs_diff(own.clamp(first, last)) > 2 * (last - first) {
            return vec![CUT];
        }
        let runs: Vec<_> = all.chunk_by(|a, b| a.1 == b.1).map(<[_]>::len).collect();
        let is_steady = runs.iter().skip(1).rev().skip(1).all(|&run| run >= MIN_RUN);
        let after = all.partition_point(|&(place, _)| place < own);
        if is_steady && all.len() >= MANY_WITNESSES && (1..all.len()).contains(&after) {
            agreed(&all[after - 1..=after], function_at)
        } else {
            agreed(&all, function_at)
        }
    }
}

/// The outer callers that all `witnesses` have seen, after a [`CUT`] for those on which they differ.
fn agreed(witnesses: &[(usize, &[StackFrame])], function_at: FunctionAt) -> Vec<ProcessAddress> {
    let model = witnesses[0].1;
    let stacks = || witnesses.iter().map(|&(_, callers)| callers);
    let shared_with = |other: &[StackFrame]| {
        model.iter().rev().zip(other.iter().rev()).take_while(|(a, b)| a == b).count()
    };
    let shared = stacks().map(shared_with).min().unwrap_or(0);
    let mut callers: Vec<_> = model.iter().rev().take(shared).map(|frame| frame.address).collect();

    // The next frame may be one function at several of its calls. Its start then stands for it.
    let next = |stack: &[StackFrame]| stack.iter().rev().nth(shared).map(|frame| frame.address);
    let function = next(model).and_then(function_at).filter(|function| {
        stacks().all(|stack| next(stack).is_some_and(|address| function.contains(&address)))
    });
    callers.extend(function.map(|function| function.start));
    if stacks().any(|stack| stack.len() > callers.len()) {
        callers.push(CUT);
    }
    callers.reverse();
    callers
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each function is a letter, and takes 256 addresses. The digit after it is a place within it.
    fn frames(text: &str, outermost_depth: u64) -> Vec<StackFrame> {
        let frame = |(word, depth): (&str, u64)| StackFrame {
            address: ProcessAddress(u16::from_be_bytes(word.as_bytes().try_into().unwrap()).into()),
            stack_pointer: ProcessAddress(1000 - depth),
        };
        let mut frames: Vec<_> = text.split(' ').zip(outermost_depth..).map(frame).collect();
        frames.reverse();
        frames
    }

    fn function_at(address: ProcessAddress) -> Option<Range<ProcessAddress>> {
        Some(ProcessAddress(address.0 & !0xff)..ProcessAddress((address.0 | 0xff) + 1))
    }

    /// Samples that reach only `k` and `x`, each followed by a reading of these two callers of `k`.
    fn stitched(readings: impl Iterator<Item = &'static str>) -> Vec<String> {
        let mut stitcher = Stitcher::default();
        for (reading, time_ns) in readings.zip((0..).step_by(10)) {
            let copied = frames("k1 x1", 2);
            let function = function_at(copied[1].address);
            stitcher.add(Walked::cut(time_ns, copied, function));
            stitcher.add_reading(&frames(reading, 0), time_ns + 1);
        }
        let letter = |&address: &ProcessAddress| match address {
            CUT => '?',
            _ => char::from((address.0 >> 8) as u8),
        };
        let stacks = std::iter::from_fn(|| stitcher.next(i64::MAX, &function_at));
        stacks.map(|(_, stack)| stack.iter().rev().map(letter).collect()).collect()
    }

    #[test]
    fn callers_that_last_are_given_and_a_change_costs_one_sample() {
        let readings = ["m1 a1", "m2 b1"].into_iter().flat_map(|callers| [callers; 50]);
        let expected = [vec!["makx"; 50], vec!["m?kx"], vec!["mbkx"; 49]].concat();
        assert_eq!(stitched(readings), expected);
    }

    #[test]
    fn callers_that_change_quickly_are_never_given() {
        let readings = ["m1 a1", "m1 a1", "m1 a1", "m2 b1"].into_iter().cycle().take(100);
        assert_eq!(stitched(readings), ["m?kx"; 100]);
    }

    #[test]
    fn a_few_readings_are_not_believed() {
        assert_eq!(stitched(["m1 a1"; 3].into_iter()), ["?kx"; 3]);
    }
}
