//! The marks on figures that cannot be relied on.

use latchprof_analysis::{Doubt, MIN_RANKED_SAMPLES, Summary};

use crate::units::count;

/// Its value in JSON.
pub fn key(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::FewSamples => "few_samples",
        Doubt::LostEvents => "lost_events",
        Doubt::Probes => "probes",
        Doubt::UnmatchedWaits => "unmatched_waits",
    }
}

/// A clause that follows "because".
pub fn reason(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::FewSamples => "there are too few samples",
        Doubt::LostEvents => "events were lost",
        Doubt::Probes => "probes slowed kernels",
        Doubt::UnmatchedWaits => "the ranks' waits do not pair up",
    }
}

/// What follows a title, if there is a doubt.
pub fn mark(doubt: Option<Doubt>) -> String {
    doubt.map_or(String::new(), |doubt| format!(" (unsure: {})", reason(doubt)))
}

/// The mark for a table of counts and totals.
pub fn of_totals(summary: &Summary) -> String {
    mark(summary.has_losses.then_some(Doubt::LostEvents))
}

/// Why Python's or the native functions cannot be ranked, if they cannot.
pub fn too_few_to_rank(summary: &Summary, of_python: bool) -> Option<String> {
    match (of_python, summary.python_readings, summary.samples) {
        (true, readings @ ..MIN_RANKED_SAMPLES, _) => {
            Some(format!("too few readings ({readings}) to rank them"))
        }
        (false, _, 1) => Some("1 sample, too few to rank them".into()),
        (_, _, samples @ ..MIN_RANKED_SAMPLES) => {
            Some(format!("{} samples, too few to rank them", count(samples)))
        }
        _ => None,
    }
}
