//! The data model and its files. `docs/run-format.md` describes the files for users.
//!
//! A [`Run`] is a list of [`Part`]s, one per process. A part is a [`PartInfo`] and the rows of each
//! [`Table`], which come in [`Chunk`]s that can be read one at a time and in parallel.

pub mod counter_matrix;
mod creation;
mod directory;
mod error;
mod info;
mod journal;
mod kinds;
mod memory;
mod names;
mod parquet_file;
mod reader;
mod region_rows;
mod row;
mod save;
pub mod snapshot;
mod spilled_names;
pub mod tables;
mod writer;

pub use creation::Rank;
pub use directory::{PartFiles, RunDirectory, Segment};
pub use error::Error;
pub use info::{Cpu, Event, Gpu, Origin, PartInfo};
pub use journal::SEGMENT_BYTES;
pub use kinds::{Bytes, EventKind, KindDescription, PerKind};
pub use memory::MemoryPart;
pub use names::{Name, Names};
pub use reader::{Chunk, Part, Run};
pub use region_rows::RegionRows;
pub use row::{Cell, Column, ColumnType, Row};
pub use tables::Table;
pub use writer::PartWriter;
