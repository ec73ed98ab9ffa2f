//! The catalogue of GPU metrics: what to count, and what follows from the counts.
//!
//! The metrics are data, in `catalogue/`, and `docs/metrics.md` describes their notation.

mod arch;
mod catalogue;
pub mod events;
mod formula;
pub mod groups;
pub mod models;
mod normalisation;
mod notation;
pub mod passes;
pub mod pmc;
mod program;
mod resolve;
mod selection;
mod tables;

pub use arch::Arch;
pub use catalogue::{Better, Catalogue, Entry, Listing, Metric};
pub use formula::{Channel, Counter, Formula, Input, LAUNCH_VALUES, MACHINE_VALUES};
pub use normalisation::Normalisation;
pub use notation::NotationError;
pub use program::{Program, Source, Stack};
pub use selection::{Listed, Selection, UnknownBlock};
pub use tables::{Place, Shown, Table};
