//! The AQL packets that the agent writes.

pub type Words = [u64; 8];

const TYPE_BARRIER_AND: u64 = 3;
const TYPE_BARRIER_OR: u64 = 5;
/// The packet starts only once all those before it in its queue have ended.
const BARRIER_BIT: u64 = 1 << 8;
/// What the GPU has written is visible to the host once the packet has ended.
const RELEASE_TO_SYSTEM: u64 = 2 << 11;
const HEADER: u64 = 0xffff;

/// A packet that does nothing, for a slot that turns out not to be needed.
pub const BLANK: Words = [TYPE_BARRIER_AND, 0, 0, 0, 0, 0, 0, 0];

/// A packet that waits for those before it, and then lowers the signal `completion` unless that is 0.
pub fn barrier(completion: u64) -> Words {
    [TYPE_BARRIER_AND | BARRIER_BIT, 0, 0, 0, 0, 0, 0, completion]
}

/// A [`barrier`] that also waits until either of two `signals` is 0.
///
/// The host must not open a barrier by zeroing a signal that the GPU is going to lower: the barrier
/// could then miss the moment at which it is 0. So one of the two is a signal that only the host writes.
pub fn until_either([one, other]: [u64; 2], completion: u64) -> Words {
    [TYPE_BARRIER_OR | BARRIER_BIT, one, other, 0, 0, 0, 0, completion]
}

/// One of aqlprofile's packets, which come without a header or a `completion` signal.
pub fn vendor([first, a, b, c, d, e, f, _]: Words, completion: u64) -> Words {
    let release = if completion == 0 { 0 } else { RELEASE_TO_SYSTEM };
    [first & !HEADER | BARRIER_BIT | release, a, b, c, d, e, f, completion]
}
