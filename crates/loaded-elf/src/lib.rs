//! Finding symbols in the ELF images that a process has loaded, by name or by a shell's pattern.
//! The agent uses it on its own process, so it never allocates or panics.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(not(test), deny(clippy::indexing_slicing, clippy::unwrap_used))]

mod glob;
mod image;

pub use glob::{glob_matches, glob_matches_any};
pub use image::{Image, Import, Memory, ProcessAddress, Segment};
