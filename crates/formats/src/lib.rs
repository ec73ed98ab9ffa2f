//! Other tools' formats, to and from a [`Run`](latchprof_run::Run). `docs/formats.md` lists them.

mod read;
mod vocabulary;
mod write;

pub use read::{ReadError, open};
pub use write::{Format, Workload, WriteError, export, rocprofv3};
