//! Which thread writes which ring. A thread keeps its ring until it exits, across recordings.

use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use latchprof_wire::{Arena, Clock, Correlation, Event, Hazard, Limit, RING_COUNT, Ring, name_key};

use crate::shared;

const NO_KEY: u32 = u32::MAX;

static KEY: AtomicU32 = AtomicU32::new(NO_KEY);
static WRITERS: [Writer; RING_COUNT] = [const { Writer::vacant() }; RING_COUNT];

/// A thread's right to one ring. Only that thread changes it, once it has claimed it.
#[repr(align(64))]
pub struct Writer {
    /// 0 when vacant.
    tid: AtomicU32,
    ring: AtomicU32,
    sequence: AtomicU64,
    /// Set while the agent itself calls the traced library.
    pub muted: AtomicBool,
    /// The arena that one of the thread's hooks is using.
    hazard: Hazard,
    /// How many ranges the thread has pushed and not popped.
    pub depth: AtomicU32,
    /// By depth, whether the recorder was told of each.
    pub told_ranges: AtomicU64,
}

/// Makes threads give their rings back when they exit. Called with the agent's lock held.
pub fn prepare() -> Option<()> {
    unsafe extern "C" fn vacate(writer: *mut c_void) {
        // SAFETY: the key's only values are addresses of static writers.
        let writer = unsafe { &*writer.cast::<Writer>() };
        writer.hazard.clear();
        writer.tid.store(0, Release);
    }
    if KEY.load(Relaxed) == NO_KEY {
        let mut key = 0;
        // SAFETY: `vacate` is in a library that is never unloaded.
        (unsafe { libc::pthread_key_create(&raw mut key, Some(vacate)) } == 0).then_some(())?;
        KEY.store(key, Release);
    }
    Some(())
}

/// For a forked child, where the one thread left has a new id.
pub fn forget_all() {
    if KEY.load(Relaxed) != NO_KEY {
        WRITERS.iter().filter(|writer| writer.tid.load(Relaxed) != 0).for_each(|writer| {
            writer.hazard.clear();
            writer.tid.store(0, Relaxed);
        });
        // SAFETY: the key exists.
        unsafe { libc::pthread_setspecific(KEY.load(Relaxed), ptr::null()) };
    }
}

pub fn hazards() -> impl Iterator<Item = &'static Hazard> + Clone {
    WRITERS.iter().map(|writer| &writer.hazard)
}

pub fn own_hazard() -> Option<&'static Hazard> {
    Writer::claimed().map(|writer| &writer.hazard)
}

/// Runs `work` on one of the program's threads without the program seeing `errno` change.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the address is valid for the life of this thread.
    unsafe {
        let errno = libc::__errno_location();
        let before = *errno;
        let result = work();
        *errno = before;
        result
    }
}

/// The time on the clock that the recorder chose.
#[inline]
pub fn now(arena: Arena) -> u64 {
    match arena.header().clock() {
        Clock::Tsc => ticks(),
        Clock::Boottime => boot_time_ns(),
    }
}

#[inline]
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
}

pub fn boot_time_ns() -> u64 {
    time_ns(libc::CLOCK_BOOTTIME)
}

pub fn unix_time_ns() -> u64 {
    time_ns(libc::CLOCK_REALTIME)
}

/// This thread's, which is the same in the child that it forks.
#[inline]
pub fn handle() -> u64 {
    // SAFETY: no preconditions.
    unsafe { libc::pthread_self() }
}

/// How many threads the process has, if /proc is there to say.
pub fn count() -> Option<u64> {
    /// A directory is linked from its parent, from itself and from each directory in it.
    const OTHER_LINKS: u64 = 2;
    let mut status = core::mem::MaybeUninit::<libc::stat>::uninit();
    // SAFETY: the path ends in a zero, and a call that succeeds has filled in `status`.
    unsafe {
        let error = libc::syscall(libc::SYS_stat, c"/proc/self/task".as_ptr(), status.as_mut_ptr());
        (error == 0).then(|| status.assume_init().st_nlink.saturating_sub(OTHER_LINKS))
    }
}

/// Whether all the program's threads have ended, so that only this one keeps it from exiting.
pub fn is_the_last() -> bool {
    let mut byte = 0;
    // SAFETY: the path ends in a zero, and there is room for the one byte.
    unsafe {
        // The first thread stays listed when it has ended, but no longer has a program.
        count() == Some(2)
            && libc::readlink(c"/proc/self/exe".as_ptr(), &raw mut byte, 1) < 0
            && *libc::__errno_location() == libc::ENOENT
    }
}

pub fn own_id() -> u32 {
    // SAFETY: no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

#[inline(never)]
fn time_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}

impl Writer {
    const fn vacant() -> Self {
        Self {
            tid: AtomicU32::new(0),
            ring: AtomicU32::new(0),
            sequence: AtomicU64::new(0),
            muted: AtomicBool::new(false),
            hazard: Hazard::new(),
            depth: AtomicU32::new(0),
            told_ranges: AtomicU64::new(0),
        }
    }

    /// This thread's writer. Only during a recording. If every ring is taken, counts the caller's event as lost.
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

    #[cold]
    fn claim() -> Option<&'static Self> {
        let mut vacant =
            WRITERS.iter().zip(0..).filter(|(writer, _)| writer.tid.load(Relaxed) == 0);
        let claimed = vacant
            .find(|(writer, _)| writer.tid.compare_exchange(0, own_id(), Acquire, Relaxed).is_ok());
        let Some((writer, ring)) = claimed else {
            shared::count_over(Limit::Threads, 1);
            return None;
        };
        writer.ring.store(ring, Relaxed);
        writer.depth.store(0, Relaxed);
        // SAFETY: the key exists, and the value is a static writer.
        keeping_errno(|| unsafe {
            libc::pthread_setspecific(KEY.load(Relaxed), ptr::from_ref(writer).cast())
        });
        Some(writer)
    }

    /// Below [`RING_COUNT`], and no other living thread's.
    pub fn ring(&self) -> usize {
        self.ring.load(Relaxed) as usize
    }

    /// As the process numbers its threads.
    #[inline]
    pub fn tid(&self) -> u32 {
        self.tid.load(Relaxed)
    }

    /// Runs `work` with the recording's arena, in which only it may use this thread's ring.
    #[inline(always)]
    pub fn with_arena<T>(&self, work: impl FnOnce(Arena) -> T) -> Option<T> {
        shared::with_hazard(&self.hazard, work)
    }

    /// Numbers this thread's next call.
    #[inline]
    pub fn next_correlation(&self) -> Correlation {
        let sequence = self.sequence.load(Relaxed).wrapping_add(1);
        self.sequence.store(sequence, Relaxed);
        Correlation::new(self.ring.load(Relaxed) as usize, sequence)
    }

    /// The ring, if the recorder knows already who writes it.
    #[inline]
    pub fn announced<'a>(&self, arena: Arena<'a>) -> Option<Ring<'a>> {
        let ring = arena.ring(self.ring.load(Relaxed) as usize)?;
        (ring.announced_thread().load(Relaxed) == self.tid.load(Relaxed)).then_some(ring)
    }

    /// The ring, and whether the recorder knows or could now be told who writes it.
    #[inline]
    pub fn announced_ring<'a>(&self, arena: Arena<'a>) -> Option<(Ring<'a>, bool)> {
        let ring = arena.ring(self.ring.load(Relaxed) as usize)?;
        let known = ring.announced_thread().load(Relaxed) == self.tid.load(Relaxed);
        Some((ring, known || self.announce(arena, ring)))
    }

    #[cold]
    fn announce(&self, arena: Arena, ring: Ring) -> bool {
        arena.header().rings_in_use.fetch_max(self.ring.load(Relaxed) + 1, Release);
        let (tid, sequence) = (self.tid.load(Relaxed), self.sequence.load(Relaxed).wrapping_add(1));
        let sent = ring.push_event(Event::Thread { tid, sequence });
        if sent {
            ring.announced_thread().store(tid, Relaxed);
        }
        sent
    }

    /// Lets `write` append one event, and counts it as lost if that returns false.
    #[inline(always)]
    fn write(&self, arena: Arena, write: impl FnOnce(Ring) -> bool) -> bool {
        let Some((ring, announced)) = self.announced_ring(arena) else {
            // A small arena has no ring for this thread.
            arena.header().over_limit(Limit::Threads).fetch_add(1, Relaxed);
            return false;
        };
        let is_written = announced && write(ring);
        if !is_written {
            ring.count_lost();
        }
        is_written
    }

    /// Sends `event`, or drops and counts it.
    #[inline(always)]
    pub fn send(&self, arena: Arena, event: Event) {
        self.try_send(arena, event);
    }

    /// The same, and says which.
    #[inline(always)]
    pub fn try_send(&self, arena: Arena, event: Event) -> bool {
        self.write(
            arena,
            #[inline(always)]
            |ring| ring.push_event(event),
        )
    }

    /// Sends the event that `event` makes from `name`'s key, after the name if that is new.
    pub fn send_named(
        &self,
        arena: Arena,
        name: &[u8],
        event: impl FnOnce(u64) -> Event<'static>,
    ) -> bool {
        let key = name_key(name);
        self.write(arena, |ring| ring.push_name_once(key, name) && ring.push_event(event(key)))
    }
}
