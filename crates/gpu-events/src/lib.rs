//! A GPU's hardware counters, summed over the kernels that a region or an event set launches: PAPI's
//! `rocm:::` and `rocp_sdk:::` events. `docs/events.md` says what is counted.
//!
//! This runs inside users' jobs. The agent puts its packets around each launch, as it does for a
//! recorder, and this crate answers it and adds the values up.

mod agent;
mod deferred;
mod event;
pub mod layout;
mod ledger;
mod listener;
mod program;
mod set;
mod topology;

pub use event::Event;
pub use program::{ADMITTED, set_program};
pub use set::Set;
