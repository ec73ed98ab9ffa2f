//! Noticing another client of CUPTI before it has changed anything.

use super::client::Cause;
use super::stage::{Stage, with_stage};
use crate::hook::Hook;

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

/// Lets another client subscribe, on the thread that is about to.
fn give_up_subscription(_: [u64; 4]) {
    with_stage(|stage| {
        if let Stage::Tracing(client) = stage {
            client.give_up_subscription();
        }
    });
}

/// Lets another client have CUPTI, on the thread that is about to use it.
fn step_aside(_: [u64; 4]) {
    with_stage(|stage| {
        if let Stage::Tracing(_) = stage {
            stage.stop(Cause::Rival);
        }
    });
}
