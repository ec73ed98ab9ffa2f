//! Where and how a jump goes into an x86-64 function that threads may be running: bytes in, bytes out.
//!
//! Only the bytes of one instruction ever change, so no thread can be in the middle of the jump, and
//! none has to be stopped. `docs/probes.md` gives the method.

mod prologue;
mod room;
mod trampoline;

pub use prologue::{Function, Refusal, Site};
pub use room::Room;
pub use trampoline::Jump;
