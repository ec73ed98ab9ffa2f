//! The target's code: which file an address is in, who called it, and what it is named.

mod address_space;
mod binary;
mod call_sites;
pub mod debug_file;
mod frame_pointer;
mod libraries;
mod linked;
mod live_stack;
mod mapped_files;
mod symbols;
mod tail_calls;
mod unwinding;
mod variables;

pub use address_space::AddressSpace;
pub use binary::{Binary, FileAddress};
pub use call_sites::Callee;
pub use libraries::{is_gpu_runtime, is_python};
pub use linked::linked_binaries;
pub use live_stack::LiveStack;
pub use mapped_files::Binaries;
pub use symbols::{SourceFrame, Symbols, is_too_large_to_unpack};
pub use unwinding::{Cursor, StackCopy, StackFrame, UnwindCache, WalkEnd};
