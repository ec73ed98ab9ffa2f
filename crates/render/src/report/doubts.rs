//! The marks on figures that cannot be relied on.

use latchprof_analysis::{Doubt, Summary};

use crate::document::Section;

/// Its value in JSON.
pub fn key(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::Counters => "counters",
        Doubt::FewSamples => "few_samples",
        Doubt::LostEvents => "lost_events",
        Doubt::OtherWork => "other_work",
        Doubt::Pauses => "pauses",
        Doubt::Probes => "probes",
        Doubt::UntimedKernels => "untimed_kernels",
        Doubt::UnmatchedWaits => "unmatched_waits",
    }
}

/// A clause that follows "because".
pub fn reason(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::Counters => "counters held launches back",
        Doubt::FewSamples => "there are too few samples",
        Doubt::LostEvents => "events were lost",
        Doubt::OtherWork => "the selection leaves out some of its work",
        Doubt::Pauses => "recording was paused",
        Doubt::Probes => "probes slowed kernels",
        Doubt::UntimedKernels => "kernels have no time",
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

/// Lost events may have been of any kind, so every table's title says so, and none is a highlight.
pub fn marked_for_losses<'a>(summary: &Summary, mut section: Section<'a>) -> Section<'a> {
    if let Some(title) = section.title.as_mut().filter(|_| summary.has_losses) {
        *title += &of_totals(summary);
        section.highlight = None;
    }
    section
}
