//! CUDA calls, kernels and copies, through CUPTI's activity records. See `docs/cuda.md`.
//!
//! CUPTI loads libraries and waits for the program's threads, so it is never called with the
//! agent's lock held. This source has a lock of its own, which comes first.

mod buffers;
mod client;
mod cupti;
mod driver;
mod records;
mod rivals;
mod search;
mod stage;
mod waits;

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use latchprof_wire::{Arena, DRIVER_TOOL_VARIABLE, NO_NVIDIA_DRIVER};

use self::client::Cause;
use self::driver::Driver;
use self::stage::{IS_IN_DRIVER, LOCK_TIMEOUT, STAGE, Stage};
use crate::environment::variable;
use crate::hook::Hook;
use crate::libraries::{self, Cursor};
use crate::source::Source;
use crate::{session, threads};

const SIGNS_OF_CUDA: [&[u8]; 3] = [driver::LIBRARY, b"libcudart", cupti::LIBRARY];
const LATE: &str = "The program began to use CUDA during the recording, and what it did in the \
    first moments may be missing.";

static SEARCHED: Cursor = Cursor::new();
static IS_PRESENT: AtomicBool = AtomicBool::new(false);
/// Whether this recording has found the program not yet using CUDA.
static HAS_WAITED: AtomicBool = AtomicBool::new(false);
static HAS_EXIT_HANDLER: AtomicBool = AtomicBool::new(false);
/// How many more polls the driver has to call [`on_initialise`], once it is in use.
static POLLS_BEFORE_STARTING: AtomicU32 = AtomicU32::new(20);

/// The source of CUDA's calls, kernels and copies.
pub struct Cuda;

impl Source for Cuda {
    fn is_present(&self) -> bool {
        SEARCHED.advance(|file, _| {
            IS_PRESENT.fetch_or(SIGNS_OF_CUDA.iter().any(|sign| file.starts_with(sign)), Relaxed);
        });
        IS_PRESENT.load(Relaxed)
    }

    fn hooks(&self) -> &'static [Hook] {
        rivals::HOOKS
    }

    /// Starts tracing once the program uses CUDA, and passes on what has been recorded.
    fn poll(&self, arena: Arena) {
        let Some(driver) = Driver::loaded() else { return HAS_WAITED.store(true, Relaxed) };
        let Some(mut stage) = STAGE.lock_within(LOCK_TIMEOUT) else { return };
        match &mut *stage {
            Stage::Tracing(client) => return client.collect(),
            Stage::Declined | Stage::Closed => return,
            Stage::Off => {}
        }
        if !HAS_EXIT_HANDLER.swap(true, Relaxed) {
            stage::register_exit();
        }
        IS_IN_DRIVER.store(true, SeqCst);
        // The driver may wait for a thread that is on its way to `on_initialise`, which takes the lock.
        drop(stage);
        let is_in_use = driver.gpu_count().is_some();
        IS_IN_DRIVER.store(false, SeqCst);
        if !is_in_use || is_injection_due() {
            return HAS_WAITED.store(true, Relaxed);
        }
        if let Some(mut stage) = STAGE.lock_within(LOCK_TIMEOUT)
            && matches!(*stage, Stage::Off)
        {
            stage.begin(driver, arena);
            if HAS_WAITED.load(Relaxed) && matches!(*stage, Stage::Tracing(_)) {
                arena.warn(LATE);
            }
        }
    }

    fn start(&self, arena: Arena) {
        if self.is_present() && !driver::is_installed() && !libraries::has(driver::LIBRARY) {
            arena.warn(NO_NVIDIA_DRIVER);
        }
    }

    fn finish(&self) {
        STAGE.lock().stop(Cause::Detach);
    }

    /// CUPTI's threads are gone, and CUDA does not work in the child of a process that has used it.
    fn in_forked_child(&self) {
        // SAFETY: the child has one thread, and CUPTI does not fork.
        unsafe {
            STAGE.force_unlock();
            driver::DRIVER.force_unlock();
            cupti::CUPTI.force_unlock();
        }
        let stage = if cupti::CUPTI.lock().is_some() { Stage::Closed } else { Stage::Off };
        // Dropping the parent's client would call CUPTI.
        core::mem::forget(core::mem::replace(&mut *STAGE.lock(), stage));
    }

    fn reset(&self) {
        HAS_WAITED.store(false, Relaxed);
        IS_IN_DRIVER.store(false, Relaxed);
    }
}

/// Whether the driver, which is in use, should still be left to call [`on_initialise`].
fn is_injection_due() -> bool {
    let spend = |polls: u32| polls.checked_sub(1);
    POLLS_BEFORE_STARTING.fetch_update(Relaxed, Relaxed, spend).is_ok()
        && libraries::is_agent(variable(DRIVER_TOOL_VARIABLE))
}

/// The driver calls this as the program initialises it, if `CUDA_INJECTION64_PATH` names the agent.
#[unsafe(export_name = "InitializeInjection")]
extern "C" fn on_initialise() -> c_int {
    POLLS_BEFORE_STARTING.store(0, Relaxed);
    threads::keeping_errno(|| {
        if let Some((recording, driver)) = session::join().zip(Driver::loaded()) {
            stage::with_stage(|stage| stage.begin(driver, recording.arena()));
        }
    });
    1
}
