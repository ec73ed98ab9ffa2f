//! The time that a recording covers, which all its processes on one host share.

use std::collections::BTreeMap;

use latchprof_run::{MemoryPart, PartInfo};

/// Events may reach beyond the span that their file states by this part of it, as a tracer starts
/// and stops. If they reach further, that span is on another clock.
const OVERHANG: i64 = 20;

/// A start and an end.
pub type Span = (i64, i64);

fn union(a: Span, b: Span) -> Span {
    (a.0.min(b.0), a.1.max(b.1))
}

fn holds((start_ns, end_ns): Span, events: Span) -> bool {
    let slack_ns = (end_ns - start_ns) / OVERHANG;
    start_ns - slack_ns <= events.0 && events.1 <= end_ns.saturating_add(slack_ns)
}

/// Gives each of `parts` the span of all those on its host, and that which the file `stated`.
pub fn share(parts: &mut [MemoryPart], stated: Option<Span>) {
    let infos = parts.iter_mut().map(|part| &mut part.writer.info);
    let has_times = |info: &&mut PartInfo| (info.start_ns, info.end_ns) != (0, 0);
    let timed = Vec::from_iter(infos.filter(has_times));
    let mut by_host = BTreeMap::new();
    for info in &timed {
        let own = (info.start_ns, info.end_ns);
        by_host.entry(info.host.clone()).and_modify(|all| *all = union(*all, own)).or_insert(own);
    }
    for info in timed {
        let events = by_host[&info.host];
        let stated = stated.filter(|&stated| holds(stated, events));
        (info.start_ns, info.end_ns) = union(events, stated.unwrap_or(events));
    }
}
