//! How far this process is with CUPTI, and the steps from one stage to the next.

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use latchprof_wire::Arena;

use super::client::{Cause, Client};
use super::driver::Driver;
use crate::lock::Lock;
use crate::text::Text;
use crate::{recording, stalls, threads};

/// A thread of the program's may hold a lock that the holder of [`STAGE`] is waiting for.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// How far this process is with CUPTI.
#[expect(clippy::large_enum_variant, reason = "there is only one, and no allocator")]
pub enum Stage {
    /// Tracing has yet to begin.
    Off,
    /// The agent is CUPTI's client.
    Tracing(Client),
    /// This recording goes without CUPTI, and has been told why.
    Declined,
    /// The process is exiting, or was forked with CUPTI in it.
    Closed,
}

/// This lock is taken before the agent's lock, and never after it.
pub static STAGE: Lock<Stage> = Lock::new(Stage::Off);
/// Whether the agent's thread is in the driver without the lock, so that an exit has to wait for it.
pub static IS_IN_DRIVER: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn __cxa_atexit(run: extern "C" fn(*mut c_void), _: *mut c_void, _: *mut c_void) -> c_int;
}

impl Stage {
    /// Begins to trace if that has not been tried, or else warns of what is in the way.
    pub fn begin(&mut self, driver: Driver, arena: Arena) {
        if !matches!(self, Self::Off) {
            return;
        }
        *self = Self::Declined;
        let mut why = Text::new("No GPU data: ");
        if let Some(mut client) = Client::new(driver, &mut why)
            && client.start(arena, &mut why)
        {
            *self = Self::Tracing(client);
            register_exit();
        } else {
            arena.warn(why.bytes());
        }
    }

    /// Sends all that CUPTI holds, and stops tracing.
    pub fn stop(&mut self, cause: Cause) {
        match (core::mem::replace(self, Self::Closed), recording::current()) {
            (Self::Closed, _) => return,
            (Self::Tracing(client), Some(recording)) => client.stop(cause, recording.arena()),
            _ => {}
        }
        *self = match cause {
            Cause::Exit => Self::Closed,
            Cause::Rival => Self::Declined,
            Cause::Detach => Self::Off,
        };
    }
}

/// Runs `work` on a thread of the program's, which must not be kept waiting for the recorder. It does
/// nothing if the agent's own call of CUPTI has led here.
pub fn with_stage(work: impl FnOnce(&mut Stage)) {
    threads::keeping_errno(|| {
        stalls::holding_program(|| {
            if let Some(mut stage) = STAGE.lock_within(LOCK_TIMEOUT) {
                work(&mut stage);
            }
        })
    });
}

/// Has tracing stop at the exit. Handlers run latest first, so all that is set up now is still there.
pub fn register_exit() {
    extern "C" fn on_exit(_: *mut c_void) {
        with_stage(|stage| stage.stop(Cause::Exit));
        let has_left = || !IS_IN_DRIVER.load(SeqCst);
        threads::poll_until(Duration::from_secs(1), Duration::from_millis(1), has_left);
    }
    // SAFETY: the handler is in a library that is never unloaded.
    unsafe { __cxa_atexit(on_exit, ptr::null_mut(), ptr::null_mut()) };
}
