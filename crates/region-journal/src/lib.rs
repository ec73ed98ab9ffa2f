//! The file in which a program keeps its regions as they end.
//!
//! ```text
//! | header page | description | block | block | tail | block | note | ... |
//! ```
//!
//! Each thread writes records to a *tail*, a few pages of the file that it has mapped, so a record
//! outlives any end of the process once it is made. A full tail is appended as a *block*, and used
//! again under the next sequence number. A reader takes the blocks and then the tails, and can do
//! so while the program runs: that is how a recorder follows it. `layout.rs` has the details.

mod clock;
mod description;
mod faults;
mod layout;
pub mod papi_json;
mod rank;
mod reader;
mod records;
mod stream;
pub mod varint;
mod writer;

use std::ffi::CStr;

pub use clock::Clock;
pub use description::{Cpu, Description, Event};
pub use rank::rank_in;
pub use reader::{Piece, Reader, is_journal};
pub use records::{Mark, Measurement};
pub use stream::{Name, Stream};
pub use writer::{JournalWriter, file_size_limit};

/// Stands for a value that could not be read.
pub const MISSING: i64 = i64::MIN;

/// Ends the name of a journal on disk.
pub const EXTENSION: &str = "journal";

/// What a journal in memory is called among a process's descriptors.
pub const MEMORY_NAME: &CStr = c"latchprof-regions";

/// Names the abstract socket to which a launched program sends its journals' descriptors.
pub const RECORDER_VARIABLE: &str = "LATCHPROF_REGIONS_V1";
