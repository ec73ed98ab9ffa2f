//! Reading each packet of a queue once, whichever threads write it and ring its doorbell.
//!
//! A thread reads the packets that it has reserved when it rings. By then the GPU may have run them,
//! as another thread has rung. But a slot is written again only by a producer that has seen the read
//! index pass it, so whoever asks for that index first reads what is left below it.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use latchprof_wire::{Correlation, RING_COUNT};

use super::abi::Queue;
use super::{api, dispatches};
use crate::lock::Lock;
use crate::pages::Pages;
use crate::writer::Writer;
use crate::{recording, session, threads};

/// More than the driver gives one process on eight GPUs, beside HIP's, which need no entry.
const QUEUES: usize = 1024;
/// ROCr's largest queue.
const MAX_SLOTS: usize = 1 << 17;

/// The slots that a thread has reserved and not yet rung for. Only that thread writes it.
#[repr(align(32))]
struct Reservation {
    queue: AtomicUsize,
    next: AtomicU64,
    end: AtomicU64,
}

/// How far a queue has been read.
struct Progress {
    /// The queue's address, or 0.
    queue: AtomicUsize,
    /// The first index that was watched, and the lowest that may not have been read.
    first: AtomicU64,
    unread: AtomicU64,
    /// For each slot, one more than the index of its last packet that has been read.
    claims: Pages<[AtomicU64; MAX_SLOTS]>,
}

// SAFETY: it is atomic integers, for which zeros are valid.
static RESERVATIONS: [Reservation; RING_COUNT] = unsafe { core::mem::zeroed() };
// SAFETY: it is atomic integers and pointers, for which zeros are valid, and so are its pages.
static PROGRESS: [Progress; QUEUES] = unsafe { core::mem::zeroed() };
/// No entry of [`PROGRESS`] from this one on is in use.
static USED: AtomicUsize = AtomicUsize::new(0);
/// Held while a queue gets or loses its entry, and by a thread that reads one that it is not using.
pub static CHANGING: Lock<()> = Lock::new(());

fn address(queue: &Queue) -> usize {
    ptr::from_ref(queue).expose_provenance()
}

#[inline]
fn in_use() -> impl Iterator<Item = &'static Progress> {
    PROGRESS.iter().take(USED.load(Acquire))
}

#[inline]
fn progress_of(queue: &Queue) -> Option<&'static Progress> {
    in_use().find(|progress| progress.queue.load(Acquire) == address(queue))
}

/// This thread has reserved `count` slots of `queue`, from the index `first` on.
#[inline]
pub fn note_reserved(queue: &Queue, first: u64, count: u64) {
    let Some(own) = session::writer().and_then(|writer| RESERVATIONS.get(writer.ring())) else {
        return;
    };
    queue.prefetch(first);
    let next = own.next.load(Relaxed);
    // One doorbell may serve several reservations. Others' packets between them are claimed only once.
    let adds_to_last = own.queue.load(Relaxed) == address(queue)
        && next < own.end.load(Relaxed)
        && first.wrapping_sub(next) < queue.size();
    own.queue.store(address(queue), Relaxed);
    own.next.store(if adds_to_last { next } else { first }, Relaxed);
    own.end.store(first.wrapping_add(count), Relaxed);
}

/// The first of this thread's slots that a doorbell for the index `last` announces.
#[inline]
fn take_reserved(writer: &Writer, queue: &Queue, last: u64) -> Option<u64> {
    let own = RESERVATIONS.get(writer.ring())?;
    let (next, end) = (own.next.load(Relaxed), own.end.load(Relaxed));
    // Some producers ring with the index after their last packet.
    let is_own = own.queue.load(Relaxed) == address(queue) && (next..=end).contains(&last);
    is_own.then(|| {
        own.next.store(last.wrapping_add(1), Relaxed);
        next
    })
}

/// HIP is about to ring `queue` for the packet with the index `last`. Each of its threads rings for
/// its own packets, so they need no claims.
#[inline]
pub fn before_hip_rings(queue: &Queue, last: u64) {
    if progress_of(queue).is_some() {
        // Another tool had HIP's hook until now.
        remove(queue);
    }
    let Some(writer) = Writer::claimed() else { return };
    let Some(first) = take_reserved(writer, queue, last) else { return };
    for index in first..=last {
        let packet = queue.packet(index);
        let is_lapped = queue.write_index().wrapping_sub(index) > queue.size();
        if is_lapped && queue.read_index() > index {
            recording::count_lost(1);
        } else {
            dispatches::of_hip(writer, queue, index, &packet);
        }
    }
}

/// Any other producer is about to ring `queue` for the packet with the index `last`.
pub fn before_ring(writer: &Writer, queue: &Queue, last: u64, cause: Correlation) {
    let own = take_reserved(writer, queue, last);
    let Some(progress) = progress_of(queue).or_else(|| add(queue, own.unwrap_or(last))) else {
        return recording::count_lost(1);
    };
    let first = own.unwrap_or_else(|| progress.unread.load(Acquire));
    progress.read(writer, queue, first..last.wrapping_add(1), Some(cause));
}

/// A producer is about to learn that the slots of `queue` below `read_index` are free.
#[inline]
pub fn before_reuse(queue: &Queue, read_index: u64) {
    if let Some(progress) = progress_of(queue) {
        progress.read_up_to(queue, read_index);
    }
}

/// Reads the packets that the GPU has taken with no doorbell of their own.
pub fn read_the_rest() {
    let Some(_locked) = CHANGING.lock_unless_held_here() else { return };
    for progress in in_use() {
        let queue = ptr::with_exposed_provenance::<Queue>(progress.queue.load(Acquire));
        // SAFETY: a queue loses its entry, under the lock, before it is destroyed.
        if let Some(queue) = unsafe { queue.as_ref() } {
            progress.read_up_to(queue, queue.read_index());
        }
    }
}

impl Progress {
    #[inline(never)]
    fn read_up_to(&self, queue: &Queue, end: u64) {
        let first = self.unread.load(Acquire);
        if first < end
            && let Some(writer) = session::writer()
        {
            self.read(writer, queue, first..end, None);
        }
    }

    /// Reads those packets with these `indices` that have been written, and that nobody has read.
    /// They have a `cause` if their doorbell is about to be rung.
    fn read(
        &self,
        writer: &Writer,
        queue: &Queue,
        indices: core::ops::Range<u64>,
        cause: Option<Correlation>,
    ) {
        let (Some(claims), size) = (self.claims.get(), queue.size()) else { return };
        let claim_of = |index: u64| claims.get((index & size.wrapping_sub(1)) as usize);
        for index in indices.start.max(indices.end.saturating_sub(size))..indices.end {
            let Some(claim) = claim_of(index) else { return };
            let (claimed, read_index) = (claim.load(Acquire), queue.read_index());
            // The copy is sound if the claim then succeeds, since no producer could have reused the slot.
            let packet = queue.packet(index);
            // Nobody reads on behalf of a packet from before the watch, so its slot may be another's.
            if index < self.first.load(Relaxed) && queue.write_index().wrapping_sub(index) > size {
                recording::count_lost(1);
                continue;
            }
            let is_written =
                index < read_index || !packet.is_invalid() && index - read_index < size;
            if claimed > index
                || !is_written
                || claim.compare_exchange(claimed, index + 1, SeqCst, Relaxed).is_err()
            {
                continue;
            }
            // Only a producer that reads the queue's memory for its read index can write over a packet.
            let since = claimed.max(self.first.load(Relaxed));
            if let laps @ 1.. = index.saturating_sub(since).checked_div(size).unwrap_or(0) {
                recording::count_lost(laps);
            }
            dispatches::of_others(writer, queue, index, &packet, cause);
        }
        let mut unread = self.unread.load(Acquire);
        while claim_of(unread).is_some_and(|claim| claim.load(SeqCst) > unread) {
            unread += 1;
        }
        self.unread.fetch_max(unread, Release);
    }
}

/// The lowest index that a thread has reserved in `queue` and has yet to ring for.
fn first_reserved(queue: &Queue) -> Option<u64> {
    let of_queue = RESERVATIONS.iter().filter(|other| other.queue.load(Relaxed) == address(queue));
    let slots = of_queue.map(|other| other.next.load(Relaxed)..other.end.load(Relaxed));
    slots.filter(|slots| !slots.is_empty()).map(|slots| slots.start).min()
}

/// Begins to watch `queue` no later than at the index `first`, and has the GPU time its packets.
#[cold]
fn add(queue: &Queue, first: u64) -> Option<&'static Progress> {
    threads::keeping_errno(|| {
        let _locked = CHANGING.lock_unless_held_here()?;
        if let Some(progress) = progress_of(queue) {
            return Some(progress);
        }
        let is_vacant = |(_, progress): &(usize, &Progress)| progress.queue.load(Relaxed) == 0;
        let (place, progress) = PROGRESS.iter().enumerate().find(is_vacant)?;
        progress.claims.clear();
        progress.claims.get_or_map().filter(|claims| queue.size() <= claims.len() as u64)?;
        if !queue.is_profiled() {
            // SAFETY: this thread is ringing the queue, so it is alive.
            unsafe { (api::get()?.functions.profile_queue)(queue, 1) };
        }
        // The first thread to ring need not be the first that reserved a slot.
        let is_queued = |index: &u64| *index >= queue.read_index();
        let first = first_reserved(queue).filter(is_queued).map_or(first, |other| other.min(first));
        progress.first.store(first, Relaxed);
        progress.unread.store(first, Relaxed);
        progress.queue.store(address(queue), Release);
        USED.fetch_max(place + 1, Release);
        Some(progress)
    })
}

/// Stops watching a `queue` that is about to be destroyed.
#[cold]
pub fn remove(queue: &Queue) {
    let _locked = threads::keeping_errno(|| CHANGING.lock_unless_held_here());
    if let Some(progress) = progress_of(queue) {
        progress.queue.store(0, Release);
    }
}

/// Forgets all queues, which may have been destroyed while nobody was watching.
pub fn forget() {
    in_use().for_each(|progress| progress.queue.store(0, Release));
    USED.store(0, Release);
    let made = RESERVATIONS.iter().filter(|own| own.queue.load(Relaxed) != 0);
    made.for_each(|own| own.queue.store(0, Relaxed));
}
