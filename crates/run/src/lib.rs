//! The data model and its files. `docs/run-format.md` describes the files for users.
//!
//! A [`Run`] is a list of [`Part`]s, one per process. A part is a [`PartInfo`] and the rows of each
//! [`Table`], which come in [`Chunk`]s that can be read one at a time and in parallel.

mod chunk;
pub mod counter_matrix;
mod creation;
mod cut;
mod directory;
mod error;
mod info;
mod joined;
mod journal;
mod kinds;
mod memory;
mod names;
mod parquet_file;
mod reader;
mod region_rows;
mod revision;
mod rolling;
mod row;
mod save;
mod selection;
pub mod snapshot;
mod spilled_names;
mod start;
pub mod tables;
mod writer;

pub use chunk::Chunk;
pub use creation::Rank;
pub use cut::Window;
pub use directory::{PartFiles, RunDirectory, Segment};
pub use error::Error;
pub use info::{Cpu, Event, Excerpt, Gpu, Origin, PartInfo, StrippedFile};
pub use journal::SEGMENT_BYTES;
pub use kinds::{Bytes, EventKind, KindDescription, PerKind};
pub use memory::MemoryPart;
pub use names::{Name, Names};
pub use reader::{Part, Run};
pub use region_rows::RegionRows;
pub use revision::Reviser;
pub use row::{Cell, Column, ColumnType, Row};
pub use selection::Selection;
pub use start::run_starts;
pub use tables::Table;
pub use writer::{PartWriter, Span};
