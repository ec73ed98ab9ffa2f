//! Hearing when a runtime loads or unloads code, and when the process ends.

use core::ffi::c_char;
use core::mem::transmute;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::time::Duration;

use latchprof_loaded_elf::ProcessAddress;
use latchprof_wire::{Arena, Lease, Notification, futex};

use super::hsa::{Hsa, Status};
use super::state::STATE;
use crate::hook::Hook;
use crate::lock::Lock;
use crate::stalls::RecorderWait;
use crate::{calls, hip, imports, libraries, recording, threads};
use crate::{signals, watcher};

type Freeze = unsafe extern "C" fn(u64, *const c_char) -> Status;
type Destroy = unsafe extern "C" fn(u64) -> Status;

/// Even a recorder that is working is not awaited for longer.
const LONGEST_WAIT_NS: u64 = 20_000_000_000;
const STEP: Duration = Duration::from_millis(2);

static REAL_FREEZE: AtomicUsize = AtomicUsize::new(0);
static REAL_DESTROY: AtomicUsize = AtomicUsize::new(0);
/// The mailbox has room for one notification.
pub static NOTIFYING: Lock<()> = Lock::new(());

/// Waits for the recorder to deal with notification `number`, for as long as it is working on that.
fn await_recorder(arena: Arena, number: u32) {
    let mailbox = arena.mailbox();
    let deadline_ns = threads::boot_time_ns() + LONGEST_WAIT_NS;
    let mut wait = RecorderWait::begin();
    let mut worked_before_ns = mailbox.worked_ns.load(Relaxed);
    loop {
        let handled = mailbox.handled.load(Acquire);
        let worked_ns = mailbox.worked_ns.load(Relaxed);
        let may_go_on = wait.may_go_on(worked_ns.wrapping_sub(worked_before_ns));
        worked_before_ns = worked_ns;
        let is_awaited = mailbox.is_wanted.load(Acquire) == 1
            && Lease::of(arena.header().lease.load(Acquire)) != Lease::Ended;
        if handled == number || !is_awaited {
            return;
        }
        if !may_go_on || threads::boot_time_ns() > deadline_ns {
            return mailbox.has_timed_out.store(1, Release);
        }
        futex::wait(&mailbox.handled, handled, STEP);
    }
}

/// Tells the recorder, and waits while it deals with that.
fn notify(notification: Notification) {
    let _one_at_a_time = NOTIFYING.lock();
    if let Some(recording) = recording::current()
        && let arena = recording.arena()
        && arena.mailbox().is_wanted.load(Acquire) == 1
    {
        let number = arena.mailbox().raise(notification);
        futex::wake(&arena.mailbox().raised);
        await_recorder(arena, number);
    }
}

pub fn around_freeze(freeze: impl FnOnce() -> Status) -> Status {
    let status = freeze();
    threads::keeping_errno(|| notify(Notification::Loaded));
    status
}

pub fn around_destroy(executable: u64, destroy: impl FnOnce() -> Status) -> Status {
    threads::keeping_errno(|| notify(Notification::Unloading(executable)));
    // With the state held, nothing can begin to write to the executable as it goes.
    let mut state = STATE.lock();
    state.forget(executable);
    destroy()
}

unsafe extern "C" fn on_freeze(executable: u64, options: *const c_char) -> Status {
    // SAFETY: the real one was stored before this was bound, and gets the caller's arguments.
    around_freeze(|| unsafe {
        transmute::<usize, Freeze>(REAL_FREEZE.load(Relaxed))(executable, options)
    })
}

unsafe extern "C" fn on_destroy(executable: u64) -> Status {
    // SAFETY: the real function was stored before this was bound, and gets the caller's argument.
    around_destroy(executable, || unsafe {
        transmute::<usize, Destroy>(REAL_DESTROY.load(Relaxed))(executable)
    })
}

/// Lets the recorder read the last counts. It is registered once the runtime has started, and so
/// runs before the runtime's own handlers.
pub extern "C" fn at_exit() {
    notify(Notification::Exit);
    let mut state = STATE.lock();
    // ROCr's thread for samples must not outlive the runtime.
    state.sampling.stop();
    state.is_exiting = true;
}

/// These run no handler. Python's workers end so.
pub const IMMEDIATE_EXITS: &[Hook] = &[
    Hook::observe(c"_exit", before_immediate_exit),
    Hook::observe(c"_Exit", before_immediate_exit),
];

fn before_immediate_exit(_: [u64; 4]) {
    // The child of a `vfork` has no thread of the agent's, and a handler may have interrupted a hook.
    if watcher::exists() && !signals::is_in_handler() {
        crate::hsa::counters::await_last_values();
        if super::IS_HOOKED.load(Relaxed) {
            notify(Notification::Exit);
        }
    }
}

/// Puts both hooks in or takes them out, and returns whether it could. A slot that another tool has
/// taken is left alone.
pub fn set(hsa: &Hsa, are_on: bool) -> bool {
    let (freeze, destroy) = (hsa.api.freeze as usize, hsa.api.destroy as usize);
    REAL_FREEZE.store(freeze, Relaxed);
    REAL_DESTROY.store(destroy, Relaxed);
    let hooks = [
        (c"hsa_executable_freeze", freeze as u64, on_freeze as Freeze as usize as u64),
        (c"hsa_executable_destroy", destroy as u64, on_destroy as Destroy as usize as u64),
    ];
    let mut done = 0;
    libraries::named(hip::LIBRARY, |image| {
        for (name, real, hook) in hooks {
            let (old, new) = if are_on { (real, hook) } else { (hook, real) };
            let mut is_done = false;
            for import in image.imports().filter(|import| libraries::name_of(import) == name) {
                // SAFETY: the loader's tables name the slot, and the library is held.
                is_done |= unsafe {
                    let value = calls::unwrapped(imports::read(import.slot));
                    // Until its first call, a slot may lead to the library's own stub.
                    let is_stub = image.has_code_at(ProcessAddress(value));
                    let is_expected = value == old || are_on && is_stub;
                    value == new || is_expected && imports::write(image, import.slot, new)
                }
            }
            done += usize::from(is_done);
        }
    });
    done >= hooks.len()
}
