//! The hooks by which the agent hears that GPU code is loaded or unloaded.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::entries::{real, with_return_address};
use super::{api, kernels, queues};
use crate::{calls, libraries, probes, threads};

static HAS_NEW_CODE: AtomicBool = AtomicBool::new(false);

with_return_address!(
    /// For `hsa_executable_freeze`.
    freeze, freeze_for
);
with_return_address!(
    /// For `hsa_executable_destroy`.
    destroy_executable, destroy_for
);

/// Whether code has been loaded since this was last asked.
pub fn take_new_code() -> bool {
    HAS_NEW_CODE.swap(false, Relaxed)
}

/// Whether the probes have yet to hear of a call. Their own, and those of HIP's that they have
/// wrapped, come from the agent's code.
fn is_news_to_probes(return_address: u64) -> bool {
    api::is_open() && !libraries::is_in_agent(calls::caller(return_address))
}

unsafe extern "C" fn freeze_for<const PLACE: usize>(
    executable: u64,
    options: u64,
    _: u64,
    _: u64,
    return_address: u64,
) -> u32 {
    // SAFETY: the runtime's function gets the program's arguments.
    let freeze =
        || unsafe { real::<PLACE, unsafe extern "C" fn(u64, u64) -> u32>()(executable, options) };
    if !is_news_to_probes(return_address) {
        return freeze();
    }
    HAS_NEW_CODE.store(true, Relaxed);
    probes::around_freeze(freeze)
}

unsafe extern "C" fn destroy_for<const PLACE: usize>(
    executable: u64,
    _: u64,
    _: u64,
    _: u64,
    return_address: u64,
) -> u32 {
    if api::is_open() {
        threads::keeping_errno(|| {
            queues::read_the_rest();
            kernels::forget_executable(executable);
        });
    }
    // SAFETY: the runtime's function gets the program's argument.
    let destroy = || unsafe { real::<PLACE, unsafe extern "C" fn(u64) -> u32>()(executable) };
    if is_news_to_probes(return_address) {
        probes::around_destroy(executable, destroy)
    } else {
        destroy()
    }
}
