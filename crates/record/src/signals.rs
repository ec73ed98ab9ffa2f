//! The signals that end or steer a recording, taken as input instead of by handlers, so that a
//! launched program inherits the dispositions that the user gave.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal::{
    self, SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ,
};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

const TICK: Duration = Duration::from_millis(50);

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust ignores `SIGPIPE` before `main` begins, so only a constructor sees what the user gave.
#[used]
// SAFETY: the section holds pointers to functions that need no argument.
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        SIGPIPE_WAS_IGNORED.store(set_ignored(SIGPIPE, true) == Ok(true), Relaxed);
    }
    note
};

/// Returns whether it was ignored before.
fn set_ignored(which: Signal, ignored: bool) -> nix::Result<bool> {
    let action = if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: no handler is installed.
    Ok(matches!(unsafe { signal(which, action) }?, SigHandler::SigIgn))
}

/// What the user gave, for a launched program to have too.
#[derive(Clone, Copy)]
pub(crate) struct Inherited {
    mask: SigSet,
    sigchld_ignored: bool,
}

impl Inherited {
    /// Safe between fork and exec.
    pub fn restore(self) -> nix::Result<()> {
        set_ignored(SIGPIPE, SIGPIPE_WAS_IGNORED.load(Relaxed))?;
        set_ignored(SIGCHLD, self.sigchld_ignored)?;
        self.mask.thread_set_mask()
    }
}

const TAKEN: [Signal; 7] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGCHLD];

/// Create this before any thread, which then all leave these signals to it.
pub struct Signals {
    queue: SignalFd,
    pub(crate) inherited: Inherited,
}

pub(crate) struct Received {
    pub signal: Signal,
    /// The terminal sends its signals to the whole foreground job.
    pub from_terminal: bool,
}

impl Signals {
    /// Does `work` that comes before [`Self::take_over`], and that Ctrl-C should simply end. Threads
    /// that it leaves behind, such as a pool's, block the signals, or one would later kill the recorder.
    pub fn before_taking_over<T: Send>(work: impl FnOnce() -> T + Send) -> T {
        let shielded = || {
            (SigSet::from_iter(TAKEN) | SIGXFSZ).thread_block().expect("the set is valid");
            work()
        };
        std::thread::scope(|scope| scope.spawn(shielded).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Blocks the signals in this thread.
    pub fn take_over() -> nix::Result<Self> {
        let taken = SigSet::from_iter(TAKEN);
        // With SIGXFSZ blocked, a file-size limit is a failed write like a full disk.
        let mask = (taken | SIGXFSZ).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // While it is ignored, the kernel discards a child's exit status.
        let sigchld_ignored = set_ignored(SIGCHLD, false)?;
        Ok(Self {
            queue: SignalFd::with_flags(&taken, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
            inherited: Inherited { mask, sigchld_ignored },
        })
    }

    /// Waits a moment, at most `limit`, for a signal or `input`. Returns whether `input` is ready.
    pub(crate) fn wait(&self, input: Option<BorrowedFd>, limit: Duration) -> bool {
        let sources = [self.queue.as_fd()].into_iter().chain(input);
        let mut sources: Vec<_> =
            sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
        poll(&mut sources, limit.min(TICK).as_millis() as u8 + 1).is_ok()
            && sources.get(1).and_then(PollFd::any) == Some(true)
    }

    /// The signals that have arrived, but for news of children.
    pub(crate) fn received(&self) -> impl Iterator<Item = Received> {
        std::iter::from_fn(|| self.queue.read_signal().ok()?).filter_map(|info| {
            let signal =
                Signal::try_from(info.ssi_signo as i32).ok().filter(|&signal| signal != SIGCHLD)?;
            Some(Received {
                signal,
                from_terminal: info.ssi_code == libc::SI_KERNEL && signal != SIGHUP,
            })
        })
    }
}
