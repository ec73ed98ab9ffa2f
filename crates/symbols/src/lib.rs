//! What the name of a function or kernel says: how its programmer wrote it, which library it belongs
//! to, and whether it waits for other ranks.

mod demangle;
mod library;

pub use demangle::{demangle, demangle_for_rocprof, demangle_type};
pub use library::{Library, MpiCall, is_collective, is_fortran_mpi};
