//! The hardware's side: a thread for each queue, of AQL packets or of copy commands.

mod doorbell;
mod kernel;
mod pacer;
mod packet;
mod pm4;
mod processor;
mod ring;
mod scratch;
mod sdma;
mod signal;
mod symbol;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::{io, mem, ptr};

pub use doorbell::{DOORBELLS, Doorbell, DoorbellPage};
pub use packet::Dispatch;
pub use processor::Processor;
pub use ring::Ring;
pub use sdma::CopyEngine;
pub use signal::Signal;

use crate::counters::Counters;
use crate::pc_sampling::PcSampler;
use crate::settings::Settings;
use pacer::Pacer;

/// What the queues of one GPU share.
pub struct Gpu {
    counters: Mutex<Counters>,
    pub pc_sampler: PcSampler,
}

impl Gpu {
    pub fn new(settings: &'static Settings) -> Self {
        let counters = Counters::new(settings.target, &settings.counter_values);
        Self { counters: Mutex::new(counters), pc_sampler: PcSampler::default() }
    }

    fn counters(&self) -> MutexGuard<'_, Counters> {
        self.counters.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A running queue.
pub struct Queue {
    thread: JoinHandle<()>,
    stop: Arc<AtomicBool>,
}

impl Queue {
    /// Starts a thread that does `work` until its pacer reports that the queue was stopped.
    pub fn start(name: String, work: impl FnOnce(Pacer) + Send + 'static) -> io::Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let pacer = Pacer::new(stop.clone());
        let builder = thread::Builder::new().name(name);
        let thread = with_signals_blocked(|| builder.spawn(|| work(pacer)))?;
        Ok(Self { thread, stop })
    }

    /// Abandons what is left in the queue. Afterwards nothing touches its memory.
    pub fn stop(self) {
        self.stop.store(true, Ordering::Release);
        self.thread.thread().unpark();
        // The thread cannot have panicked, since a panic aborts.
        _ = self.thread.join();
    }
}

/// A thread that is started in `action` inherits the mask, and never takes a signal that was
/// meant for the program: hardware would not.
fn with_signals_blocked<T>(action: impl FnOnce() -> T) -> T {
    // SAFETY: a signal set is plain integers, and both sets outlive the calls.
    let before = unsafe {
        let (mut all, mut before) = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        before
    };
    let result = action();
    // SAFETY: `before` is the set that the first call filled in.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    result
}
