//! Noticing another client of CUPTI before it has changed anything.

use crate::hook::Hook;
use crate::threads;

/// A client begins with one of these.
pub const HOOKS: &[Hook] = &[
    Hook::observe(c"cuptiSubscribe", give_up_subscription),
    Hook::observe(c"cuptiSubscribe_v2", give_up_subscription),
    Hook::observe(c"cuptiActivityEnable", step_aside),
    Hook::observe(c"cuptiActivityRegisterCallbacks", step_aside),
    Hook::observe(c"cuptiActivityRegisterTimestampCallback", step_aside),
    Hook::observe(c"cuptiSetThreadIdType", step_aside),
    Hook::observe(c"cuptiFinalize", step_aside),
];

fn give_up_subscription(_: [u64; 4]) {
    threads::keeping_errno(super::give_up_subscription);
}

fn step_aside(_: [u64; 4]) {
    threads::keeping_errno(super::step_aside);
}
