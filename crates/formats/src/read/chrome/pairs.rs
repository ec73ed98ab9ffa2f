//! Matching the beginnings and ends of one track's slices, which a trace may list in any order.

use std::cmp::Reverse;

use latchprof_run::Name;

/// What an [`Edge`] does to the slices that are open on its track.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Begin,
    /// Ends the innermost slice, since those of a thread nest.
    EndInnermost,
    /// Ends the latest slice with its name, or else the latest of any name.
    EndNamedOrLatest,
    /// Ends the latest slice with its name, and no other.
    EndNamed,
}

/// The beginning or the end of a slice.
#[derive(Clone, Copy)]
pub struct Edge {
    pub action: Action,
    pub name: Name,
    pub time_ns: i64,
    pub process: i64,
}

pub struct Pair {
    pub begin: Edge,
    /// `None` if the slice never ended.
    pub end_ns: Option<i64>,
}

pub struct Matched {
    /// In the order that they began, with a slice before those inside it.
    pub pairs: Vec<Pair>,
    /// How many ends have no beginning.
    pub lone_ends: usize,
}

/// The place among the `open` slices of the one that `end` belongs to.
fn ended_by(end: &Edge, open: &[Edge]) -> Option<usize> {
    let latest = open.len().checked_sub(1);
    let named = || open.iter().rposition(|begin| begin.name == end.name);
    match end.action {
        Action::EndNamed => named(),
        Action::EndNamedOrLatest => named().or(latest),
        // A slice that begins just as another ends may be listed before that end.
        _ => {
            let earlier = open.partition_point(|begin| begin.time_ns < end.time_ns);
            let from = earlier.saturating_sub(1);
            let named = open[from..].iter().rposition(|begin| begin.name == end.name);
            named.map(|place| from + place).or(latest)
        }
    }
}

/// Matches `edges` in order of time.
pub fn matched(mut edges: Vec<Edge>) -> Matched {
    edges.sort_by_key(|edge| edge.time_ns);
    let (mut pairs, mut open, mut lone_ends_ns) = (Vec::new(), Vec::new(), Vec::new());
    for edge in edges {
        if edge.action == Action::Begin {
            open.push(edge);
        } else if let Some(place) = ended_by(&edge, &open) {
            pairs.push(Pair { begin: open.remove(place), end_ns: Some(edge.time_ns) });
        } else {
            lone_ends_ns.push(edge.time_ns);
        }
    }
    for begin in open {
        // A slice of no length may have its end listed first.
        let place = lone_ends_ns.binary_search(&begin.time_ns).ok();
        let end_ns = place.map(|place| lone_ends_ns.remove(place));
        pairs.push(Pair { begin, end_ns });
    }
    // Of two slices with the same times, the one that was ended later is the outer.
    pairs.reverse();
    pairs.sort_by_key(|pair| (pair.begin.time_ns, Reverse(pair.end_ns.unwrap_or(i64::MAX))));
    Matched { pairs, lone_ends: lone_ends_ns.len() }
}
