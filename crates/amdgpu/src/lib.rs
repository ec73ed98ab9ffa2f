//! AMDGPU code objects: bytes in, bytes out. `docs/instrument.md` gives the method.
//!
//! From the bottom up: [`Target`] and [`Descriptor`], the instructions of [`isa`], a [`Function`]'s
//! control flow, a [`CodeObject`], and [`instrument`], which leaves a [`manifest`] in its result.

pub mod container;
mod descriptor;
mod error;
mod flow;
mod instrument;
pub mod isa;
pub mod manifest;
mod object;
mod occupancy;
mod plan;
mod records;
mod reference;
mod rewrite;
mod stand_in;
mod survey;
mod target;

pub use descriptor::Descriptor;
pub use error::{Error, Refusal};
pub use flow::{Block, Ending, Function};
pub use instrument::{Instrumented, Outcome, Success, instrument};
pub use object::image::{file_of_image, loaded_bytes};
pub use object::metadata::Argument;
pub use object::{Code, CodeAddress, CodeObject, Kernel};
pub use occupancy::{Limit, Occupancy};
pub use plan::{Insertion, Need, Plan, Planner, Timer};
pub use records::{Cost, Record, Wave};
pub use reference::Reference;
pub use stand_in::{Copied, Redirection, StandIn, stand_in};
pub use survey::{Survey, SurveyedBlock};
pub use target::{Family, Generation, Target};
