//! The layout of the memory that one agent shares with one recorder.
//!
//! ```text
//! | Header | CallTable | Mailbox | CounterBoard | FunctionBoard | window | a control for each ring | ring 0 | ring 1 | ... |
//! ```
//!
//! It starts as zeros, and only the pages that get written take memory.

use core::marker::PhantomData;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use crate::calls::CallTable;
use crate::counting::CounterBoard;
use crate::functions::FunctionBoard;
use crate::messages::Messages;
use crate::probing::{Mailbox, WINDOW_BYTES};
use crate::ring::{Control, Ring};

/// How many threads can trace at one time.
pub const RING_COUNT: usize = ArenaSize::Full.rings();

const CALL_NAME_BYTES: usize = 96;
const CALLS_OFFSET: usize = size_of::<Header>().next_multiple_of(128);
const MAILBOX_OFFSET: usize = (CALLS_OFFSET + size_of::<CallTable>()).next_multiple_of(128);
const COUNTERS_OFFSET: usize = (MAILBOX_OFFSET + size_of::<Mailbox>()).next_multiple_of(128);
const FUNCTIONS_OFFSET: usize = (COUNTERS_OFFSET + size_of::<CounterBoard>()).next_multiple_of(128);
const WINDOW_OFFSET: usize = (FUNCTIONS_OFFSET + size_of::<FunctionBoard>()).next_multiple_of(4096);
const CONTROLS_OFFSET: usize = WINDOW_OFFSET + WINDOW_BYTES;

/// Which of two layouts an arena has. The length of its file says which.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArenaSize {
    /// The usual layout.
    Full,
    /// The layout for a process that is near a limit. It has fewer rings, and they fill sooner.
    Small,
}

impl ArenaSize {
    /// The number of rings of each size, and their bytes. Most programs call the GPU from one or two
    /// threads, so the first rings are large enough to ride out a 70 ms stall of the recorder at
    /// 5 million events a second.
    const fn tiers(self) -> [(usize, usize); 3] {
        match self {
            Self::Full => [(3, 8 << 20), (61, 512 << 10), (960, 128 << 10)],
            Self::Small => [(3, 512 << 10), (5, 128 << 10), (56, 32 << 10)],
        }
    }

    /// How many threads can trace at one time.
    pub const fn rings(self) -> usize {
        let [first, second, third] = self.tiers();
        first.0 + second.0 + third.0
    }

    const fn rings_offset(self) -> usize {
        (CONTROLS_OFFSET + self.rings() * size_of::<Control>()).next_multiple_of(4096)
    }

    /// The length of the mapping.
    pub const fn bytes(self) -> usize {
        let [first, second, third] = self.tiers();
        self.rings_offset() + first.0 * first.1 + second.0 * second.1 + third.0 * third.1
    }

    /// The layout of a file with this length.
    pub fn of(bytes: u64) -> Option<Self> {
        [Self::Full, Self::Small].into_iter().find(|size| size.bytes() as u64 == bytes)
    }
}

/// How far the agent has got. Only the agent moves it, and only forwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// The agent has not seen this arena.
    Unseen,
    /// The agent's thread runs, and waits for the recorder to take the lease.
    Loaded,
    /// Hooks are in place.
    Tracing,
    /// Hooks are gone.
    Finished,
    /// The agent serves another recorder.
    Busy,
}

/// A limit at which the agent drops events, however quick the recorder is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// Every ring belongs to another thread.
    Threads,
    /// Every return stub belongs to another calling place.
    CallSites,
    /// A signal handler made a traced call while its thread was writing an event.
    SignalHandler,
}

impl Limit {
    /// Every limit, in the order of their numbers.
    pub const ALL: [Self; 3] = [Self::Threads, Self::CallSites, Self::SignalHandler];
}

/// What the time stamps of calls count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// Nanoseconds of `CLOCK_BOOTTIME`.
    Boottime,
    /// Ticks of the processor's time-stamp counter.
    Tsc,
}

/// The meaning of [`Header::lease`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lease {
    /// No recorder has come yet.
    Vacant,
    /// A recorder is alive.
    Held,
    /// The recorder detached or died.
    Ended,
}

impl Lease {
    const OWNER_DIED: u32 = 1 << 30;
    const WAITERS: u32 = 1 << 31;

    /// The word that ends a lease which nobody took.
    pub const ABANDONED: u32 = Self::OWNER_DIED;

    /// The word that says thread `tid` holds the lease, and has the kernel wake the agent.
    pub fn word(tid: u32) -> u32 {
        tid | Self::WAITERS
    }

    /// What the futex's value `word` means.
    pub fn of(word: u32) -> Self {
        match word {
            0 => Self::Vacant,
            _ if word & Self::OWNER_DIED == 0 => Self::Held,
            _ => Self::Ended,
        }
    }
}

/// The start of an arena.
#[repr(C)]
pub struct Header {
    /// A robust futex that a thread of the recorder holds. The kernel marks it and wakes the agent
    /// when that thread ends, so detaching and being killed are the same event.
    pub lease: AtomicU32,
    /// One more than the highest ring written.
    pub rings_in_use: AtomicU32,
    /// What `hipRuntimeGetVersion` answered, or 0.
    pub hip_version: AtomicU32,
    /// 1 once ROCr has started and the agent is in its table.
    pub is_hsa_watched: AtomicU32,
    /// 1 if PyTorch is left alone. Whoever makes the arena writes it, before tracing begins.
    pub omits_operators: AtomicU32,
    phase: AtomicU32,
    tsc: AtomicU32,
    /// Events that never reached a ring, other than those counted by [`Self::over_limit`].
    pub lost: AtomicU64,
    over_limits: [AtomicU64; Limit::ALL.len()],
    /// The name of the GPU runtime, such as `HIP 6.3.42134`. A later one is more exact.
    pub gpu_runtime: Messages<4>,
    /// What the user has to know about this process's recording.
    pub warnings: Messages<24>,
    call_names: [[AtomicU8; CALL_NAME_BYTES]; Self::OPERATIONS],
}

impl Header {
    /// The operations of short [`Call`](crate::Event::Call) events are numbered below this.
    pub const OPERATIONS: usize = 1024;
    /// Operations below this are HIP's own numbers, and the rest are for HSA's doorbells.
    pub const HIP_OPERATIONS: usize = Self::OPERATIONS - 2;

    /// How many events were dropped at `limit`.
    pub fn over_limit(&self, limit: Limit) -> &AtomicU64 {
        let [threads, call_sites, signal_handler] = &self.over_limits;
        match limit {
            Limit::Threads => threads,
            Limit::CallSites => call_sites,
            Limit::SignalHandler => signal_handler,
        }
    }

    /// How far the agent has got.
    pub fn phase(&self) -> Phase {
        match self.phase.load(Acquire) {
            0 => Phase::Unseen,
            1 => Phase::Loaded,
            2 => Phase::Tracing,
            4 => Phase::Busy,
            _ => Phase::Finished,
        }
    }

    /// Publishes the agent's progress.
    pub fn set_phase(&self, phase: Phase) {
        self.phase.store(phase as u32, Release);
    }

    /// The clock that the recorder chose.
    #[inline]
    pub fn clock(&self) -> Clock {
        if self.tsc.load(Relaxed) == 0 { Clock::Boottime } else { Clock::Tsc }
    }

    /// Chooses the clock. Whoever makes the arena does so, before tracing begins.
    pub fn set_clock(&self, clock: Clock) {
        self.tsc.store(u32::from(clock == Clock::Tsc), Relaxed);
    }

    /// The name of call number `operation`.
    pub fn call_name(&self, operation: u16) -> impl Iterator<Item = u8> {
        let bytes = self.call_names.get(usize::from(operation)).into_iter().flatten();
        bytes.map(|byte| byte.load(Relaxed)).take_while(|&byte| byte != 0)
    }

    /// Names a call, before any event refers to it.
    pub fn set_call_name(&self, operation: u16, name: &[u8]) {
        let cells = self.call_names.get(usize::from(operation)).into_iter().flatten();
        for (cell, &byte) in cells.zip(name) {
            cell.store(byte, Relaxed);
        }
    }
}

/// A view of the shared memory. It is two words, so that hooks keep it in registers.
#[derive(Clone, Copy)]
pub struct Arena<'a> {
    base: NonNull<u8>,
    size: ArenaSize,
    memory: PhantomData<&'a Header>,
}

impl<'a> Arena<'a> {
    /// # Safety
    /// `base` is page-aligned, and the bytes of `size` from it stay readable and writable for `'a`.
    #[inline]
    pub unsafe fn at(base: NonNull<u8>, size: ArenaSize) -> Self {
        Self { base, size, memory: PhantomData }
    }

    /// Which layout the arena has.
    pub fn size(self) -> ArenaSize {
        self.size
    }

    /// Has the recorder show the user `sentence`, once.
    pub fn warn(self, sentence: impl AsRef<[u8]>) {
        self.header().warnings.post(sentence);
    }

    /// The state of the recording as a whole.
    #[inline]
    pub fn header(self) -> &'a Header {
        // SAFETY: it is the start of the arena, and holds only atomics.
        unsafe { self.base.cast().as_ref() }
    }

    /// Which library calls are wanted, and the names of those that are traced.
    #[inline]
    pub fn calls(self) -> &'a CallTable {
        // SAFETY: it is aligned, lies inside the arena, and holds only atomics.
        unsafe { self.base.add(CALLS_OFFSET).cast().as_ref() }
    }

    /// The requests and answers by which kernels are probed.
    pub fn mailbox(self) -> &'a Mailbox {
        // SAFETY: it is aligned, lies inside the arena, and holds only atomics.
        unsafe { self.base.add(MAILBOX_OFFSET).cast().as_ref() }
    }

    /// The plans and verdicts by which hardware counters are collected.
    #[inline]
    pub fn counters(self) -> &'a CounterBoard {
        // SAFETY: it is aligned, lies inside the arena, and holds only atomics.
        unsafe { self.base.add(COUNTERS_OFFSET).cast().as_ref() }
    }

    /// The orders and counts of probes in CPU functions.
    #[inline]
    pub fn functions(self) -> &'a FunctionBoard {
        // SAFETY: it is aligned, lies inside the arena, and holds only atomics.
        unsafe { self.base.add(FUNCTIONS_OFFSET).cast().as_ref() }
    }

    /// The [`WINDOW_BYTES`] for the bulk of a request or an answer, on a page's boundary.
    pub fn window(self) -> *mut u8 {
        self.base.as_ptr().wrapping_add(WINDOW_OFFSET)
    }

    /// Ring number `index`, if the arena has that many.
    #[inline(always)]
    pub fn ring(self, index: usize) -> Option<Ring<'a>> {
        // Each arm is compiled with its own constants, which keeps the hooks quick.
        match self.size {
            ArenaSize::Full => self.ring_in(ArenaSize::Full, index),
            ArenaSize::Small => self.ring_in(ArenaSize::Small, index),
        }
    }

    #[inline(always)]
    fn ring_in(self, size: ArenaSize, index: usize) -> Option<Ring<'a>> {
        let (mut offset, mut rest) = (size.rings_offset(), index);
        for (count, bytes) in size.tiers() {
            if rest < count {
                // SAFETY: both ranges are aligned, lie inside the arena, and hold only atomics.
                return Some(unsafe {
                    let control = self.base.add(CONTROLS_OFFSET).cast::<Control>().add(index);
                    let words = self.base.add(offset + rest * bytes).cast::<AtomicU64>();
                    Ring::new(
                        control.as_ref(),
                        NonNull::slice_from_raw_parts(words, bytes / 8).as_ref(),
                    )
                });
            }
            offset += count * bytes;
            rest -= count;
        }
        None
    }
}
