//! Hearing when HIP loads or unloads code, and when the process ends.

use core::ffi::c_char;
use core::mem::transmute;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};
use core::time::Duration;

use latchprof_wire::{Arena, Happening, Lease, ProcessAddress};

use super::hsa::{DESTROY, Destroy, FREEZE, Freeze, Hsa, Status};
use super::with_state;
use crate::patience::Wait;
use crate::{calls, hip, imports, libraries, shared, threads};

/// Even a recorder that is working is not awaited for longer.
const LONGEST_WAIT_NS: u64 = 20_000_000_000;
const STEP: Duration = Duration::from_millis(2);

static REAL_FREEZE: AtomicUsize = AtomicUsize::new(0);
static REAL_DESTROY: AtomicUsize = AtomicUsize::new(0);
static IS_TELLING: AtomicBool = AtomicBool::new(false);

/// Waits for the recorder to deal with happening `number`, for as long as it is working on that.
fn await_recorder(arena: Arena, number: u32) {
    let mailbox = arena.mailbox();
    let deadline_ns = threads::boot_time_ns() + LONGEST_WAIT_NS;
    let mut wait = Wait::begin();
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
            return mailbox.has_gone_on.store(1, Release);
        }
        shared::wait(&mailbox.handled, handled, STEP);
    }
}

fn tell(happening: Happening) {
    while IS_TELLING.swap(true, Acquire) {
        // SAFETY: no preconditions.
        unsafe { libc::usleep(100) };
    }
    if let Some(active) = shared::active()
        && let arena = active.arena()
        && arena.mailbox().is_wanted.load(Acquire) == 1
    {
        let number = arena.mailbox().raise(happening);
        shared::wake(&arena.mailbox().raised);
        await_recorder(arena, number);
    }
    IS_TELLING.store(false, Release);
}

unsafe extern "C" fn on_freeze(executable: u64, options: *const c_char) -> Status {
    // SAFETY: the real one was stored before this was bound, and gets the caller's arguments.
    let status =
        unsafe { transmute::<usize, Freeze>(REAL_FREEZE.load(Relaxed))(executable, options) };
    threads::keeping_errno(|| tell(Happening::Loaded));
    status
}

unsafe extern "C" fn on_destroy(executable: u64) -> Status {
    threads::keeping_errno(|| tell(Happening::Unloading(executable)));
    // With the state held, nothing can begin to write to the executable as it goes.
    with_state(|state| {
        state.forget(executable);
        // SAFETY: as above.
        unsafe { transmute::<usize, Destroy>(REAL_DESTROY.load(Relaxed))(executable) }
    })
}

/// It is registered once the runtime has started, so runs before the runtime's own handlers.
pub extern "C" fn at_exit() {
    tell(Happening::Exit);
    with_state(|state| state.is_exiting = true);
}

/// Returns whether both are as wanted. A slot that another tool has taken is left alone.
pub fn set(hsa: &Hsa, are_on: bool) -> bool {
    REAL_FREEZE.store(hsa.freeze as usize, Relaxed);
    REAL_DESTROY.store(hsa.destroy as usize, Relaxed);
    let hooks = [
        (FREEZE, hsa.freeze as usize, on_freeze as Freeze as usize),
        (DESTROY, hsa.destroy as usize, on_destroy as Destroy as usize),
    ];
    let mut done = 0;
    libraries::named(hip::LIBRARY, |image| {
        // Until its first call, a slot may lead to the library's own stub.
        let is_stub = |value| image.has_code_at(ProcessAddress(value));
        for (name, real, own) in hooks {
            let (old, new) =
                if are_on { (real as u64, own as u64) } else { (own as u64, real as u64) };
            let mut is_done = false;
            image.each_import(|import| {
                if libraries::name_of(&import) != name {
                    return;
                }
                // SAFETY: the loader's tables name the slot, and the library is held.
                is_done |= unsafe {
                    let value = calls::unwrapped(imports::read(import.slot));
                    let is_expected = value == old || are_on && is_stub(value);
                    value == new || is_expected && imports::write(image, import.slot, new)
                }
            });
            done += usize::from(is_done);
        }
    });
    done >= hooks.len()
}

/// A thread that held the flag does not exist here.
pub fn in_forked_child() {
    IS_TELLING.store(false, Relaxed);
}
