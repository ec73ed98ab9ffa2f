//! The user's probes in CPU functions: finding the functions, having them patched, and adding up their hits.

mod dwarf;
mod finder;
mod foresight;
mod hits;
mod keys;
mod names;
mod placer;
mod plan;
mod reporter;
mod shared;
mod signature;
mod symbols;

pub use finder::Finder;
pub use foresight::{check_before_attach, check_before_launch};
pub use hits::{ENTERED_LATE, Hits};
pub use names::parameters;
pub use placer::Placers;
