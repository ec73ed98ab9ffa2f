//! Which thread writes which ring, and the one way into a ring.
//!
//! A thread keeps its [`Writer`] until it exits, across recordings. [`Writer::with_output`] keeps
//! the arena mapped and signal handlers out, and only the [`Output`] that it lends can send events.

use core::arch::asm;
use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use latchprof_wire::{Arena, Clock, Correlation, Event, Limit, RING_COUNT, Ring, name_key};

use crate::hazard::Hazard;
use crate::{recording, threads};

const NO_KEY: u32 = u32::MAX;

/// The `pthread_key_t` under which each thread finds its writer.
static KEY: AtomicU32 = AtomicU32::new(NO_KEY);
// SAFETY: it is atomic integers and flags, for which zeros are valid.
static WRITERS: [Writer; RING_COUNT] = unsafe { core::mem::zeroed() };

/// A thread's right to one ring. Only that thread changes it, once it has claimed it.
#[repr(align(64))]
pub struct Writer {
    /// The thread's id, or 0 while the writer is vacant.
    tid: AtomicU32,
    /// The id of the thread that last gave it back as it exited.
    exited_tid: AtomicU32,
    ring: AtomicU32,
    /// The number of the ring's last call.
    sequence: AtomicU64,
    /// Whether the agent itself is calling the traced library.
    pub is_muted: AtomicBool,
    /// The arena that one of the thread's hooks is using.
    pub hazard: Hazard,
    /// How many ranges the thread has pushed and not popped.
    pub depth: AtomicU32,
    /// A bit for each depth, which says whether the recorder was told of that range.
    pub sent_ranges: AtomicU64,
}

/// Makes threads give their rings back when they exit, and returns whether it could. It runs under
/// the agent's lock.
pub fn prepare() -> bool {
    unsafe extern "C" fn on_exit(writer: *mut c_void) {
        // SAFETY: the key's only values are addresses of static writers.
        let writer = unsafe { &*writer.cast::<Writer>() };
        writer.exited_tid.store(writer.tid(), Relaxed);
        writer.vacate();
    }
    let mut key = KEY.load(Relaxed);
    // SAFETY: `on_exit` is in a library that is never unloaded.
    if key == NO_KEY && unsafe { libc::pthread_key_create(&raw mut key, Some(on_exit)) } != 0 {
        return false;
    }
    KEY.store(key, Release);
    true
}

/// Vacates every writer in a forked child, where the one thread left has a new id.
pub fn forget_all() {
    if KEY.load(Relaxed) != NO_KEY {
        WRITERS.iter().filter(|writer| writer.tid() != 0).for_each(Writer::vacate);
        // SAFETY: the key exists.
        unsafe { libc::pthread_setspecific(KEY.load(Relaxed), ptr::null()) };
    }
}

/// Gives each busy ring the pages that it is about to need, so that its thread takes no faults.
pub fn map_ahead(arena: Arena) {
    const PAGE: usize = 4096;
    const POPULATE_WRITE: i32 = 23;
    let in_use = arena.header().rings_in_use.load(Relaxed) as usize;
    for words in (0..in_use).map_while(|ring| Some(arena.ring(ring)?.next_unwritten())) {
        let start = words.as_ptr().map_addr(|address| address & !(PAGE - 1));
        if size_of_val(words) >= 4 * PAGE {
            // SAFETY: the pages are the ring's, and their content stays as it is. Linux before 5.14 refuses.
            unsafe { libc::madvise(start.cast_mut().cast(), size_of_val(words), POPULATE_WRITE) };
        }
    }
}

/// Empties the rings of an arena that has no recorder.
pub fn discard_events(arena: Arena) {
    let in_use = arena.header().rings_in_use.load(Acquire) as usize;
    (0..in_use).map_while(|ring| arena.ring(ring)).for_each(|ring| ring.discard());
}

/// Whether a thread that has no writer is in the middle of claiming one, or has given its own back.
pub fn is_claiming_or_gone() -> bool {
    let tid = threads::tid();
    WRITERS.iter().any(|writer| writer.tid() == tid || writer.exited_tid.load(Relaxed) == tid)
}

/// The hazard pointers of all threads.
pub fn hazards() -> impl Iterator<Item = &'static Hazard> + Clone {
    WRITERS.iter().map(|writer| &writer.hazard)
}

impl Writer {
    /// This thread's writer, during a recording. If all are taken, the caller's event counts as lost.
    #[inline]
    pub fn current() -> Option<&'static Self> {
        Self::claimed().or_else(Self::claim)
    }

    /// This thread's writer, if it has one already.
    #[inline]
    pub fn claimed() -> Option<&'static Self> {
        // SAFETY: the key's values are static writers, and glibc gives null for one that does not exist.
        unsafe { libc::pthread_getspecific(KEY.load(Relaxed)).cast::<Self>().as_ref() }
    }

    /// This thread's writer, if it has one, found so that the compiler need not save `xmm6` to `xmm15`.
    #[inline(always)]
    pub fn claimed_keeping_vectors() -> Option<&'static Self> {
        let writer: *const Self;
        // SAFETY: the key's values are null or static writers. glibc's function only follows
        // pointers, so it has no use for those vector registers.
        unsafe {
            asm!(
                "call rax",
                inlateout("rax") libc::pthread_getspecific as *const () => writer,
                inlateout("rdi") KEY.load(Relaxed) => _,
                lateout("rsi") _, lateout("rdx") _, lateout("rcx") _,
                lateout("r8") _, lateout("r9") _, lateout("r10") _, lateout("r11") _,
                lateout("xmm0") _, lateout("xmm1") _, lateout("xmm2") _,
                lateout("xmm3") _, lateout("xmm4") _, lateout("xmm5") _,
            );
            writer.as_ref()
        }
    }

    #[cold]
    fn claim() -> Option<&'static Self> {
        for (writer, ring) in WRITERS.iter().zip(0..).filter(|(writer, _)| writer.tid() == 0) {
            if writer.tid.compare_exchange(0, threads::tid(), Acquire, Relaxed).is_ok() {
                writer.ring.store(ring, Relaxed);
                writer.depth.store(0, Relaxed);
                // SAFETY: the key exists, and the value is a static writer.
                threads::keeping_errno(|| unsafe {
                    libc::pthread_setspecific(KEY.load(Relaxed), ptr::from_ref(writer).cast())
                });
                return Some(writer);
            }
        }
        recording::count_over(Limit::Threads, 1);
        None
    }

    fn vacate(&self) {
        self.hazard.clear();
        self.tid.store(0, Release);
    }

    /// The number of the thread's ring, which is below [`RING_COUNT`] and no other living thread's.
    #[inline]
    pub fn ring(&self) -> usize {
        self.ring.load(Relaxed) as usize
    }

    /// The thread's id, as the process numbers its threads.
    #[inline]
    pub fn tid(&self) -> u32 {
        self.tid.load(Relaxed)
    }

    /// Numbers this thread's next call.
    #[inline]
    pub fn next_correlation(&self) -> Correlation {
        let sequence = self.sequence.load(Relaxed).wrapping_add(1);
        self.sequence.store(sequence, Relaxed);
        Correlation::new(self.ring(), sequence)
    }

    /// The id of the call that this thread began last.
    pub fn last_correlation(&self) -> Correlation {
        Correlation::new(self.ring(), self.sequence.load(Relaxed))
    }

    /// Runs `work`, unless the recording has ended or this is a signal handler inside a hook.
    #[inline(always)]
    pub fn with_output<T>(&self, work: impl FnOnce(Output) -> T) -> Option<T> {
        recording::with_hazard(
            &self.hazard,
            &self.is_muted,
            #[inline(always)]
            |arena| work(Output { arena, writer: self }),
        )
    }

    /// Runs `work` with the thread's ring, if that needs no call of any function: the ring is free
    /// and announced, and the clock is [`threads::ticks`].
    #[inline(always)]
    pub fn with_ready_ring(&self, work: impl FnOnce(Arena, Ring) -> Option<()>) -> Option<()> {
        recording::with_free_hazard(
            &self.hazard,
            #[inline(always)]
            |arena| {
                let ring = Output { arena, writer: self }.announced_ring()?;
                matches!(arena.header().clock(), Clock::Tsc).then_some(())?;
                work(arena, ring)
            },
        )?
    }
}

/// One thread's way into its ring, for as long as nothing else can write there.
#[derive(Clone, Copy)]
pub struct Output<'a> {
    /// The recording's arena.
    pub arena: Arena<'a>,
    writer: &'a Writer,
}

impl<'a> Output<'a> {
    /// The time on the clock that the recorder chose.
    #[inline]
    pub fn now(self) -> u64 {
        match self.arena.header().clock() {
            Clock::Tsc => threads::ticks(),
            Clock::Boottime => threads::boot_time_ns(),
        }
    }

    #[inline(always)]
    fn announced_ring(self) -> Option<Ring<'a>> {
        let ring = self.arena.ring(self.writer.ring())?;
        (ring.announced_thread().load(Relaxed) == self.writer.tid()).then_some(ring)
    }

    /// Whether the recorder knows already which thread writes this ring.
    #[inline(always)]
    pub fn is_announced(self) -> bool {
        self.announced_ring().is_some()
    }

    /// Tells the recorder, if it does not know, that the ring's next calls are this thread's.
    #[inline(always)]
    pub fn announce(self) {
        self.ring();
    }

    #[inline(always)]
    fn ring(self) -> Option<Ring<'a>> {
        let ring = self.arena.ring(self.writer.ring())?;
        let is_announced = ring.announced_thread().load(Relaxed) == self.writer.tid();
        (is_announced || announce(self.arena, self.writer)).then_some(ring)
    }

    /// The thread's ring, for an event that can be left out when the recorder is behind.
    #[inline(always)]
    pub fn ring_if_half_empty(self) -> Option<Ring<'a>> {
        self.ring().filter(Ring::is_half_empty)
    }

    /// Sends `event`, or drops and counts it. Returns whether it was sent.
    #[inline(always)]
    pub fn send(self, event: Event) -> bool {
        let is_sent = match self.ring() {
            Some(ring) => ring.push_event(event),
            None => false,
        };
        if !is_sent {
            count_lost(self.arena, self.writer);
        }
        is_sent
    }

    /// Does what [`Self::send`] does without calling any function, or returns false if it cannot.
    #[inline(always)]
    pub fn send_if_announced(self, event: impl FnOnce() -> Event<'static>) -> bool {
        let Some(ring) = self.announced_ring() else { return false };
        if !ring.push_event(event()) {
            ring.count_lost();
        }
        true
    }

    /// Sends the event that `event` makes from `name`'s key, or drops and counts it.
    pub fn send_named(self, name: &[u8], event: impl FnOnce(u64) -> Event<'static>) -> bool {
        let key = name_key(name);
        let is_sent = self.try_send(Some((key, name)), event(key));
        if !is_sent {
            count_lost(self.arena, self.writer);
        }
        is_sent
    }

    /// Sends the `name` with this key if it is new to the ring, and returns whether the recorder has it.
    pub fn try_send_name(self, key: u64, name: &[u8]) -> bool {
        self.ring().is_some_and(|ring| ring.push_name_once(key, name))
    }

    /// Counts an event that is dropped before it could be sent.
    pub fn count_lost(self) {
        count_lost(self.arena, self.writer);
    }

    /// Sends `event` if there is room, after the `name` with this key if that is new to the ring.
    #[inline]
    pub fn try_send(self, name: Option<(u64, &[u8])>, event: Event) -> bool {
        self.ring().is_some_and(|ring| {
            name.is_none_or(|(key, name)| ring.push_name_once(key, name)) && ring.push_event(event)
        })
    }
}

#[cold]
fn announce(arena: Arena, writer: &Writer) -> bool {
    let Some(ring) = arena.ring(writer.ring()) else { return false };
    arena.header().rings_in_use.fetch_max(writer.ring() as u32 + 1, Release);
    let sequence = writer.sequence.load(Relaxed).wrapping_add(1);
    let is_sent = ring.push_event(Event::Thread { tid: writer.tid(), sequence });
    if is_sent {
        ring.announced_thread().store(writer.tid(), Relaxed);
    }
    is_sent
}

#[cold]
fn count_lost(arena: Arena, writer: &Writer) {
    match arena.ring(writer.ring()) {
        Some(ring) => ring.count_lost(),
        // A small arena has no ring for this thread.
        None => _ = arena.header().over_limit(Limit::Threads).fetch_add(1, Relaxed),
    }
}
