//! Keeping work that the program has waited for, even if it is killed the next moment.
//!
//! HIP lets a synchronising call return once the GPU is done, and reports the work a moment later,
//! from a thread of its own. So such a call waits for that report too. A stream's work is reported
//! in order, so it is enough to know the last call that queued any on each.
//!
//! A wait for an event is of no use here: HIP 6.3 reports nothing until the stream is waited for.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use latchprof_wire::RING_COUNT;

use crate::shared;
use crate::threads::{self, Writer, boot_time_ns, ticks};

/// The report usually comes sooner than a sleeping thread would wake.
const SPIN_NS: u64 = 30_000;
/// A report that takes longer is held up, or is never going to come. Such waits may take a hundredth
/// of the program's time, and [`MAX_SAVED_NS`] of it at once.
const USUAL_WAIT_NS: u64 = 1_000_000;
const TIME_PER_LONG_WAIT: u64 = 100;
const MAX_SAVED_NS: u64 = 50_000_000;
/// The handles up to this one stand for a default stream, which depends on the thread and its GPU.
const LAST_DEFAULT_STREAM: u64 = 2;
const NO_GPU: u32 = u32::MAX;

/// What a call has to do with streams. Offsets are those of a stream among its arguments.
#[derive(Clone, Copy)]
pub enum Role {
    Queues {
        offset: usize,
    },
    /// The first argument points to a launch's configuration, which has the stream.
    QueuesByConfiguration,
    /// It waits for its own copy if that goes to the host. With no offset it uses the default stream.
    Copies {
        offset: Option<usize>,
    },
    WaitsForStream,
    WaitsForGpu,
}

pub const ROLES: [(&[&[u8]], Role); 9] = [
    (
        &[b"hipLaunchKernel", b"hipExtLaunchKernel", b"hipLaunchCooperativeKernel"],
        Role::Queues { offset: 56 },
    ),
    (
        &[
            b"hipModuleLaunchKernel",
            b"hipModuleLaunchCooperativeKernel",
            b"hipExtModuleLaunchKernel",
            b"hipHccModuleLaunchKernel",
        ],
        Role::Queues { offset: 40 },
    ),
    (&[b"hipMemcpyAsync"], Role::Queues { offset: 32 }),
    (&[b"hipGraphLaunch"], Role::Queues { offset: 8 }),
    (&[b"hipLaunchKernelExC", b"hipDrvLaunchKernelEx"], Role::QueuesByConfiguration),
    (&[b"hipMemcpy"], Role::Copies { offset: None }),
    (&[b"hipMemcpyWithStream"], Role::Copies { offset: Some(32) }),
    (&[b"hipStreamSynchronize"], Role::WaitsForStream),
    (&[b"hipDeviceSynchronize"], Role::WaitsForGpu),
];

/// The last work on a stream. Threads that race for an entry at worst wait too little or in vain.
struct Last {
    stream: AtomicU64,
    /// The correlation id of the call that queued it, or 0 once it has been reported.
    call: AtomicU64,
    /// When that call returned, in ticks. A wait that began earlier does not cover the work.
    returned: AtomicU64,
}

/// The call that a thread is in. Only that thread uses it.
struct Current {
    /// Its correlation id until it has queued something, and else 0.
    queuing: AtomicU64,
    /// Its stream.
    stream: AtomicU64,
    began: AtomicU64,
    is_copy_to_host: AtomicBool,
}

// SAFETY: both are atomic integers and flags, for which zeros are valid.
static STREAMS: [Last; 16] = unsafe { core::mem::zeroed() };
// SAFETY: as for the streams.
static CURRENT: [Current; RING_COUNT] = unsafe { core::mem::zeroed() };
static FIRST_GPU: AtomicU32 = AtomicU32::new(NO_GPU);
static HAS_SEVERAL_GPUS: AtomicBool = AtomicBool::new(false);
/// A futex, which is 1 while a thread may be asleep until the next report.
static HAS_SLEEPER: AtomicU32 = AtomicU32::new(0);
/// The moment up to which the time for long waits has been used.
static SPENT_UNTIL_NS: AtomicU64 = AtomicU64::new(0);

/// Work of an earlier recording, or of a parent process, is not going to be reported.
pub fn forget() {
    STREAMS.iter().for_each(|last| last.call.store(0, Relaxed));
}

/// Tells one thread's default stream from another's, by an odd number, which no handle is.
fn stream_key(stream: u64, writer: &Writer) -> u64 {
    if stream <= LAST_DEFAULT_STREAM { 2 * writer.ring() as u64 + 1 } else { stream }
}

fn entry_of(stream: u64) -> Option<&'static Last> {
    STREAMS.iter().find(|last| last.stream.load(Relaxed) == stream)
}

impl Role {
    /// # Safety
    /// `arguments` is the filled-in union of a call with this role.
    pub unsafe fn enter(self, writer: &Writer, call: u64, arguments: *const u8) {
        const DEVICE_TO_HOST: u32 = 2;
        let Some(current) = CURRENT.get(writer.ring()) else { return };
        // SAFETY: each offset is that of an argument of this call, or of a configuration's stream.
        let word = |start: *const u8, offset| unsafe { start.add(offset).cast::<u64>().read() };
        let stream = |start, offset| stream_key(word(start, offset), writer);
        let (handle, queuing) = match self {
            Self::Queues { offset } => (stream(arguments, offset), call),
            Self::QueuesByConfiguration => match word(arguments, 0) as usize {
                0 => (0, 0),
                address => (stream(core::ptr::with_exposed_provenance(address), 32), call),
            },
            Self::Copies { offset } => {
                current
                    .is_copy_to_host
                    .store(word(arguments, 24) as u32 == DEVICE_TO_HOST, Relaxed);
                (offset.map_or(stream_key(0, writer), |offset| stream(arguments, offset)), call)
            }
            Self::WaitsForStream => (stream(arguments, 0), 0),
            Self::WaitsForGpu => (0, 0),
        };
        current.stream.store(handle, Relaxed);
        current.queuing.store(queuing, Relaxed);
        if queuing == 0 {
            current.began.store(ticks(), Relaxed);
        }
    }

    pub fn leave(self, writer: &Writer, call: u64) {
        let Some(current) = CURRENT.get(writer.ring()) else { return };
        current.queuing.store(0, Relaxed);
        let handle = current.stream.load(Relaxed);
        // Nothing says which GPU a wait or a default stream is of, and another's may still be busy.
        let has_one_gpu = !HAS_SEVERAL_GPUS.load(Relaxed);
        let is_certain = |stream: u64| has_one_gpu || stream.is_multiple_of(2);
        let await_earlier = |is_covered: &dyn Fn(&Last) -> bool| {
            for last in &STREAMS {
                let awaited = last.call.load(Acquire);
                if awaited != 0
                    && last.returned.load(Relaxed) < current.began.load(Relaxed)
                    && is_certain(last.stream.load(Relaxed))
                    && is_covered(last)
                {
                    await_report(last, awaited);
                }
            }
        };
        match self {
            Self::Queues { .. } | Self::QueuesByConfiguration | Self::Copies { .. } => {
                let Some(last) = entry_of(handle).filter(|last| last.call.load(Relaxed) == call)
                else {
                    return;
                };
                last.returned.store(ticks(), Relaxed);
                if matches!(self, Self::Copies { .. }) && current.is_copy_to_host.load(Relaxed) {
                    await_report(last, call);
                }
            }
            Self::WaitsForStream => await_earlier(&|last| last.stream.load(Relaxed) == handle),
            Self::WaitsForGpu => await_earlier(&|_| has_one_gpu),
        }
    }
}

/// The runtime is making a command on this thread, which a call that fails or is captured does not.
pub fn note_queued() {
    let Some(current) = Writer::claimed().and_then(|writer| CURRENT.get(writer.ring())) else {
        return;
    };
    let call = current.queuing.load(Relaxed);
    if call == 0 {
        return;
    }
    current.queuing.store(0, Relaxed);
    let stream = current.stream.load(Relaxed);
    let vacant = || STREAMS.iter().find(|last| last.call.load(Relaxed) == 0);
    let oldest = || STREAMS.iter().min_by_key(|last| last.returned.load(Relaxed));
    if let Some(last) = entry_of(stream).or_else(vacant).or_else(oldest) {
        last.stream.store(stream, Relaxed);
        last.returned.store(u64::MAX, Relaxed);
        last.call.store(call, Release);
    }
}

/// Work of `call` is in a ring now.
pub fn note_reported(call: u64, gpu: u32) {
    match FIRST_GPU.load(Relaxed) {
        NO_GPU => FIRST_GPU.store(gpu, Relaxed),
        first if first != gpu => HAS_SEVERAL_GPUS.store(true, Relaxed),
        _ => {}
    }
    for last in STREAMS.iter().filter(|last| call != 0 && last.call.load(Relaxed) == call) {
        let _ = last.call.compare_exchange(call, 0, SeqCst, Relaxed);
        if HAS_SLEEPER.swap(0, SeqCst) == 1 {
            threads::keeping_errno(|| shared::wake(&HAS_SLEEPER));
        }
    }
}

#[cold]
fn await_report(last: &Last, call: u64) {
    let began_ns = boot_time_ns();
    let earliest_ns = began_ns.saturating_sub(MAX_SAVED_NS * TIME_PER_LONG_WAIT);
    let spent_until_ns = SPENT_UNTIL_NS.load(Relaxed).max(earliest_ns);
    let saved_ns = began_ns.saturating_sub(spent_until_ns) / TIME_PER_LONG_WAIT;
    if saved_ns < USUAL_WAIT_NS {
        return;
    }
    let mut waited_ns = 0;
    while last.call.load(SeqCst) == call && waited_ns < saved_ns && shared::is_active() {
        if waited_ns < SPIN_NS {
            core::hint::spin_loop();
        } else if HAS_SLEEPER.swap(1, SeqCst) == 1 {
            // The flag was set before the last look at `call`, so no report goes unnoticed.
            threads::keeping_errno(|| shared::wait(&HAS_SLEEPER, 1, 1));
        }
        waited_ns = boot_time_ns().saturating_sub(began_ns);
    }
    let _ = last.call.compare_exchange(call, 0, Relaxed, Relaxed);
    if waited_ns >= USUAL_WAIT_NS {
        SPENT_UNTIL_NS.store(spent_until_ns + waited_ns * TIME_PER_LONG_WAIT, Relaxed);
    }
}
