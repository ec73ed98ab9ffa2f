//! The probes that users write, as `WHERE [if CONDITION] : ACTION, ... [by KEY, ...]`.
//! `docs/probes.md` describes them.

mod error;
mod parse;
mod probe;
mod tally;
mod words;

pub use error::{NotationError, nearest};
pub use probe::{Action, Comparison, KernelSite, Operator, Place, Type, UserProbe, Value};
pub use tally::{Key, MAX_KEYS, MOST_ROWS, OTHER_KEYS, Tally, Total};
