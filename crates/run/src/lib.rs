//! The data model and its files. `docs/run-format.md` describes the files for users.
//!
//! A [`Run`] is a list of [`Part`]s, one per process. A part is a [`PartInfo`] and the rows of each
//! [`Table`], which come in [`Chunk`]s that can be read one at a time and in parallel.

mod creation;
mod csv_text;
mod demangle;
mod directory;
mod error;
mod guard;
mod info;
mod journal;
mod library;
mod memory;
mod names;
mod parquet_file;
mod reader;
mod region_rows;
mod row;
mod save;
pub mod sheet;
mod spilled_names;
pub mod tables;
mod writer;

pub use creation::Rank;
pub use csv_text::{CsvText, FORMULA_STARTS};
pub use demangle::demangle;
pub use directory::{PartFiles, RunDirectory, Segment};
pub use error::Error;
pub use guard::{guarded, silence_caught_panics};
pub use info::{Cpu, Event, Gpu, Origin, PartInfo};
pub use journal::SEGMENT_BYTES;
pub use library::{Library, MpiCall, is_collective, is_fortran_mpi};
pub use memory::MemoryPart;
pub use names::{Name, Names};
pub use reader::{Chunk, Part, Run};
pub use region_rows::RegionRows;
pub use row::{Cell, Column, Kind, Row};
pub use tables::Table;
pub use writer::PartWriter;
