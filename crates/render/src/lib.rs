//! Results in words and tables for people, and as JSON and CSV for programs.
//!
//! [`report()`] and [`comparison`] turn figures into a [`Document`], which becomes text, Markdown or HTML.

mod back_end;
mod compare;
mod doctor;
mod document;
mod event_list;
mod inspect;
mod instrument;
mod metrics;
mod names;
mod namesakes;
mod phrases;
mod report;
pub mod rocprof_compute;
mod sdk;
mod selection;
mod selftest;
mod stacks;
mod streamed;
mod units;

pub use back_end::text::paragraph;
pub use compare::comparison;
pub use compare::data::{compare_csv, compare_json};
pub use compare::gate::why_undecided;
pub use doctor::{Finding, doctor_json, doctor_text};
pub use document::{Document, Length, Pictures};
pub use event_list::{event_list_json, event_list_text};
pub use inspect::{inspect_json, inspect_text};
pub use instrument::Outcomes;
pub use metrics::data::metrics_csv;
pub use metrics::list::{metric_list_json, metric_list_text};
pub use names::{printable, shell_word};
pub use report::csv::report_csv;
pub use report::json::report_json;
pub use report::{overview, report};
pub use sdk::{sdk_json, sdk_text};
pub use selftest::{SelftestRow, SelftestTable, selftest_json};
pub use stacks::{stacks, stacks_json};
pub use units::{count, duration};

/// Text output fits a terminal this wide.
const WIDTH: usize = 80;
