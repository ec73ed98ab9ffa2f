//! Which processes a timeline shows, and where on it they go.

use std::collections::BTreeMap;
use std::ops::Range;

use latchprof_run::{Error, Part, Run};

const MAX_PROCESSES: usize = 16;

/// A process that a page shows.
pub struct Process {
    pub part: Part,
    /// What its clock read at the start of the run.
    pub run_start_ns: i64,
}

/// The straggler's processes, then those of the first repeat and the lowest ranks; and how many are
/// left out.
pub fn choose_processes(run: &Run, straggler: Option<u32>) -> Result<(Vec<Process>, usize), Error> {
    let infos = run.infos()?;
    let starts = run.starts(&infos);
    let order = |&place: &usize| {
        let info = &infos[place];
        (info.repeat, info.rank, info.start_ns, info.pid)
    };
    let is_straggler = |place: usize| straggler.is_some() && infos[place].rank == straggler;
    let mut places = Vec::from_iter(0..infos.len());
    places.sort_by_key(|place| (!is_straggler(*place), order(place)));
    places.truncate(MAX_PROCESSES);
    places.sort_by_key(order);
    let open = |&place: &usize| {
        Some(run.part(place)?.map(|part| Process { part, run_start_ns: starts[place] }))
    };
    let chosen = places.iter().filter_map(open).collect::<Result<Vec<_>, _>>()?;
    let left_out = infos.len() - chosen.len();
    Ok((chosen, left_out))
}

/// Where each process goes on the timeline.
pub(super) struct Placing {
    /// For each process, how much of the run's time is cut out before it.
    pub cuts_ns: BTreeMap<usize, i64>,
    /// From the first event to the end of the last.
    pub span_ns: Range<i64>,
}

impl Placing {
    /// `spans` count from the start of the run. A gap that is longer than all the processes together
    /// would leave nothing to see, and is cut out.
    pub fn of(mut spans: Vec<(usize, Range<i64>)>) -> Self {
        spans.sort_by_key(|(_, span)| span.start);
        let lengths = spans.iter().map(|(_, span)| span.end.saturating_sub(span.start));
        let all_ns = lengths.fold(0, i64::saturating_add);
        let start_ns = spans.first().map_or(0, |(_, first)| first.start);
        let (mut cuts_ns, mut cut_ns, mut reached_ns) = (BTreeMap::new(), 0_i64, start_ns);
        for (process, span) in spans {
            let gap_ns = span.start.saturating_sub(reached_ns);
            if gap_ns > all_ns {
                cut_ns = cut_ns.saturating_add(gap_ns - all_ns / 20);
            }
            cuts_ns.insert(process, cut_ns);
            reached_ns = reached_ns.max(span.end);
        }
        Self { cuts_ns, span_ns: start_ns..reached_ns.saturating_sub(cut_ns) }
    }
}
