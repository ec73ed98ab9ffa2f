//! The target's code: which file an address is in, who called it, and what it is named.

mod address_space;
mod binary;
mod debug_file;
mod libraries;
mod mapped_files;
mod symbols;
mod unwinding;

pub use address_space::AddressSpace;
pub use binary::{Binary, FileAddress};
pub use libraries::{is_gpu_runtime, is_python};
pub use mapped_files::Binaries;
pub use symbols::{SourceFrame, Symbols};
pub use unwinding::{Cursor, StackCopy, StackFrame, UnwindCache, WalkEnd};
