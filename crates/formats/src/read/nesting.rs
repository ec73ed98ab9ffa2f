//! Finding the time that a call spent in other traced calls, as a HIP call does in HSA's.

use latchprof_run::MemoryPart;
use latchprof_run::tables::ApiCall;
use rustc_hash::FxHashMap;

#[derive(Default)]
struct Latest {
    end_ns: i64,
    may_nest: bool,
}

struct Interval {
    start_ns: i64,
    end_ns: i64,
    /// Its place among all the process's calls.
    row: usize,
}

/// For each of one thread's calls that has others directly within it: its row, and their time.
fn nested_times(mut calls: Vec<Interval>, found: &mut Vec<(usize, i64)>) {
    calls.sort_unstable_by_key(|call| (call.start_ns, std::cmp::Reverse(call.end_ns), call.row));
    let mut open = Vec::<(Interval, i64)>::new();
    let mut close = |(call, nested_ns): (Interval, i64)| {
        if nested_ns > 0 {
            found.push((call.row, nested_ns.min(call.end_ns - call.start_ns)));
        }
    };
    for call in calls {
        while let Some(ended) = open.pop_if(|(outer, _)| outer.end_ns < call.end_ns) {
            close(ended);
        }
        if let Some((_, nested_ns)) = open.last_mut() {
            *nested_ns = nested_ns.saturating_add(call.end_ns - call.start_ns);
        }
        open.push((call, 0));
    }
    open.into_iter().for_each(close);
}

/// Watches one process's calls as they are added, so that only threads whose calls overlap or come
/// out of order are read a second time.
#[derive(Default)]
pub struct Threads(FxHashMap<i64, Latest>);

impl Threads {
    #[inline]
    pub fn note(&mut self, thread: i64, start_ns: i64, duration_ns: i64) {
        let latest = self.0.entry(thread).or_default();
        latest.may_nest |= start_ns < latest.end_ns;
        latest.end_ns = start_ns + duration_ns;
    }

    /// Fills in the `nested_ns` of the calls in `part`.
    pub fn fill_nested(self, part: &mut MemoryPart) {
        let threads = self.0.into_iter().filter(|(_, latest)| latest.may_nest);
        let mut threads: FxHashMap<_, _> = threads.map(|(id, _)| (Some(id), Vec::new())).collect();
        if threads.is_empty() {
            return;
        }
        let mut row = 0;
        part.scan(|ApiCall { thread, start_ns, duration_ns, .. }| {
            if let Some(calls) = threads.get_mut(&thread) {
                calls.push(Interval { start_ns, end_ns: start_ns + duration_ns, row });
            }
            row += 1;
        });
        let mut found = Vec::new();
        threads.into_values().for_each(|calls| nested_times(calls, &mut found));
        if found.is_empty() {
            return;
        }
        found.sort_unstable();
        let (mut found, mut row) = (found.into_iter().peekable(), 0);
        part.retain(|call: &mut ApiCall| {
            call.nested_ns = found.next_if(|&(outer, _)| outer == row).map(|(_, ns)| ns);
            row += 1;
            true
        });
    }
}
