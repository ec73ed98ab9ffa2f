//! Analysis results as text, JSON, CSV, Markdown and HTML. Nothing here computes a figure.

mod compare;
mod doctor;
mod event_list;
mod grid;
mod html;
mod inspect;
mod instrument;
mod metrics;
mod names;
mod report;
pub mod rocprof_compute;
mod sdk;
mod table;
mod units;

pub use compare::data::{compare_csv, compare_json};
pub use compare::findings::why_undecided;
pub use compare::markdown::compare_markdown;
pub use compare::text::compare_text;
pub use doctor::{Finding, doctor_json, doctor_text};
pub use event_list::{event_list_json, event_list_text};
pub use html::{Pictures, TIMELINE_STRETCHES, compare_html, report_html};
pub use inspect::{inspect_json, inspect_text};
pub use instrument::Outcomes;
pub use metrics::data::metrics_csv;
pub use metrics::list::{metric_list_json, metric_list_text};
pub use names::{printable, shell_word};
pub use report::grids::{report_csv, report_markdown};
pub use report::json::report_json;
pub use report::processes::processes_text;
pub use report::text::{overview_text, report_text};
pub use sdk::{sdk_json, sdk_text};
pub use table::paragraph;
pub use units::{count, duration};

/// Text output fits a terminal this wide.
const WIDTH: usize = 80;
/// In a table for people to read, unless they ask for more.
const DEFAULT_ROWS: usize = 10;
