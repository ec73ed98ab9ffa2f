//! CUDA calls, kernels and copies, through CUPTI's activity records. See `docs/cuda.md`.
//!
//! CUPTI loads libraries and waits for the program's threads, so it is never called with the
//! agent's lock held. This source has a lock of its own, which comes first.

mod buffers;
mod client;
mod cupti;
mod driver;
mod library;
mod records;
mod rivals;
mod search;
mod stage;
mod waits;

use core::ffi::{c_int, c_void};
use core::mem::replace;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use latchprof_wire::{Arena, DRIVER_TOOL_VARIABLE, Header, NO_NVIDIA_DRIVER};

use self::client::{Cause, Client};
use self::driver::Driver;
pub use self::rivals::HOOKS;
pub use self::stage::in_forked_child;
use self::stage::{Patience, Stage};
use crate::environment::variable;
use crate::libraries::Cursor;
use crate::sender::Sender;
use crate::text::Text;
use crate::{Source, libraries, patience, session, shared, threads};

const SIGNS_OF_CUDA: [&[u8]; 3] = [driver::LIBRARY, b"libcudart", cupti::LIBRARY];
const LATE: &str = "The program began to use CUDA during the recording, and what it did in the \
    first moments may be missing.";

static SEARCHED: Cursor = Cursor::new();
static IS_PRESENT: AtomicBool = AtomicBool::new(false);
static AGENT_THREAD: AtomicU32 = AtomicU32::new(0);
static HAS_MISSED_DRIVER: AtomicBool = AtomicBool::new(false);
static HAS_WAITED: AtomicBool = AtomicBool::new(false);
/// The agent's thread is in the driver, without the lock.
static IS_ASKING: AtomicBool = AtomicBool::new(false);
static LOOKS_BEFORE_STARTING: AtomicU32 = AtomicU32::new(20);

unsafe extern "C" {
    fn __cxa_atexit(run: extern "C" fn(*mut c_void), _: *mut c_void, _: *mut c_void) -> c_int;
}

pub struct Cuda;

impl Source for Cuda {
    fn is_present(&self) -> bool {
        SEARCHED.advance(|file, _| {
            IS_PRESENT.fetch_or(SIGNS_OF_CUDA.iter().any(|sign| file.starts_with(sign)), Relaxed);
        });
        IS_PRESENT.load(Relaxed)
    }

    fn start(&self, arena: Arena) {
        if !HAS_MISSED_DRIVER.load(Relaxed)
            && self.is_present()
            && !driver::is_installed()
            && !libraries::has(driver::LIBRARY)
        {
            HAS_MISSED_DRIVER.store(true, Relaxed);
            Sender::new(arena).warn(NO_NVIDIA_DRIVER);
        }
    }

    fn stop(&self, _: &Header) {}

    fn forget_session(&self) {
        HAS_MISSED_DRIVER.store(false, Relaxed);
        HAS_WAITED.store(false, Relaxed);
        IS_ASKING.store(false, Relaxed);
    }
}

/// Whose calls are no part of the program.
fn agent_thread() -> u32 {
    AGENT_THREAD.load(Relaxed)
}

/// Starts tracing once the program uses CUDA, and passes on what has been recorded.
pub fn serve(arena: Arena) {
    let Some(driver) = Driver::loaded() else {
        return HAS_WAITED.store(true, Relaxed);
    };
    AGENT_THREAD.store(threads::own_id(), Relaxed);
    stage::with(Patience::Long, |stage| match stage {
        Stage::Tracing(client) => client.collect(&mut Sender::new(arena)),
        Stage::Declined | Stage::Closed => {}
        Stage::Off => {
            guard_exit();
            IS_ASKING.store(true, SeqCst);
        }
    });
    if !IS_ASKING.load(Relaxed) {
        return;
    }
    // Not with the lock held: this may wait for a thread that is on its way to `on_initialise`.
    let is_in_use = driver.gpu_count().is_some();
    IS_ASKING.store(false, SeqCst);
    if !is_in_use || is_injection_due() {
        return HAS_WAITED.store(true, Relaxed);
    }
    stage::with(Patience::Long, |stage| {
        if let Stage::Off = stage {
            begin(stage, driver, arena);
            if HAS_WAITED.load(Relaxed) && matches!(stage, Stage::Tracing(_)) {
                Sender::new(arena).warn(LATE);
            }
        }
    });
}

/// Whether the driver, which is in use, should still be left to call [`on_initialise`].
fn is_injection_due() -> bool {
    let spend = |looks: u32| looks.checked_sub(1);
    LOOKS_BEFORE_STARTING.fetch_update(Relaxed, Relaxed, spend).is_ok()
        && libraries::is_agent(variable(DRIVER_TOOL_VARIABLE))
}

/// The driver calls this as the program initialises it, if `CUDA_INJECTION64_PATH` names the agent.
#[unsafe(export_name = "InitializeInjection")]
extern "C" fn on_initialise() -> c_int {
    LOOKS_BEFORE_STARTING.store(0, Relaxed);
    threads::keeping_errno(|| {
        if let Some((active, driver)) = session::join().zip(Driver::loaded()) {
            with_stage_for_program(|stage| {
                if let Stage::Off = stage {
                    begin(stage, driver, active.arena());
                }
            });
        }
    });
    1
}

fn begin(stage: &mut Stage, driver: &'static Driver, arena: Arena) {
    let mut why = Text::new("No GPU data: ");
    *stage = Stage::Declined;
    let client = Client::new(driver, &mut why);
    let mut sender = Sender::new(arena);
    if let Some(mut client) = client
        && client.start(&mut sender, &mut why)
    {
        *stage = Stage::Tracing(client);
        return register_exit();
    }
    sender.warn(why.bytes());
}

fn guard_exit() {
    static IS_GUARDED: AtomicBool = AtomicBool::new(false);
    if !IS_GUARDED.swap(true, Relaxed) {
        register_exit();
    }
}

/// Handlers run latest first, so this one runs while what has been set up so far is still there.
fn register_exit() {
    extern "C" fn on_exit(_: *mut c_void) {
        with_stage_for_program(|stage| stop(stage, Cause::Exit));
        for _ in (0..1000).take_while(|_| IS_ASKING.load(SeqCst)) {
            // SAFETY: no preconditions.
            unsafe { libc::usleep(1000) };
        }
    }
    // SAFETY: the handler is in a library that is never unloaded.
    unsafe { __cxa_atexit(on_exit, ptr::null_mut(), ptr::null_mut()) };
}

/// The end of a recording.
pub fn end() {
    stage::with(Patience::Endless, |stage| stop(stage, Cause::Detach));
}

/// Lets another client subscribe, on the thread that is about to.
fn give_up_subscription() {
    with_stage_for_program(|stage| {
        if let Stage::Tracing(client) = stage {
            client.give_up_subscription();
        }
    });
}

/// Lets another client have CUPTI, on the thread that is about to use it.
fn step_aside() {
    with_stage_for_program(|stage| {
        if let Stage::Tracing(_) = stage {
            stop(stage, Cause::Rival);
        }
    });
}

/// For a thread of the program's, which neither `work` nor the agent's thread may keep waiting for
/// the recorder.
fn with_stage_for_program(work: impl FnOnce(&mut Stage)) {
    patience::holding_program(|| stage::with(Patience::Long, work));
}

fn stop(stage: &mut Stage, cause: Cause) {
    match (replace(stage, Stage::Closed), shared::active()) {
        (Stage::Closed, _) => return,
        (Stage::Tracing(client), Some(active)) => {
            client.stop(cause, &mut Sender::new(active.arena()));
        }
        _ => {}
    }
    *stage = match cause {
        Cause::Exit => Stage::Closed,
        Cause::Rival => Stage::Declined,
        Cause::Detach => Stage::Off,
    };
}
