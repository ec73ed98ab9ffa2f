//! The time that a call spent in other calls, for a call that crosses an edge of a window.

use std::collections::BTreeMap;

use super::Window;
use crate::{Cell, Error, Names, Part, Table, row};

row! {
    struct Call {
        start_ns: i64,
        duration_ns: i64,
        thread: Option<i64>,
        nested_ns: Option<i64>,
    }
}

impl Call {
    fn end_ns(&self) -> i64 {
        self.start_ns.saturating_add(self.duration_ns)
    }

    fn holds(&self, other: &Self) -> bool {
        self.thread == other.thread
            && self.start_ns <= other.start_ns
            && other.end_ns() <= self.end_ns()
    }
}

/// By a call's thread, start and duration: its `nested_ns` within the window.
#[derive(Clone, Default)]
pub struct NestedTimes(BTreeMap<[i64; 3], i64>);

impl NestedTimes {
    /// A call's nested time is the sum of the own times of all the calls inside it.
    pub fn of(part: &Part, window: Window) -> Result<Self, Error> {
        let edges = [window.from_ns, window.to_ns].map(|ns| Window { from_ns: ns, to_ns: ns });
        let mut crossing = Vec::new();
        part.chunks_during(&edges).scan(
            Table::ApiCalls,
            &mut Names::default(),
            |call: Call, _| {
                let (start_ns, end_ns) = (call.start_ns, call.end_ns());
                if window.overlaps(start_ns, end_ns) && !window.holds(start_ns, end_ns) {
                    crossing.push((call, 0_i64));
                }
            },
        )?;
        if crossing.iter().all(|(call, _)| call.nested_ns.is_none()) {
            return Ok(Self::default());
        }
        crossing.sort_by_key(|(call, _)| (call.thread, call.duration_ns));
        // The calls in `crossing` are in order of thread.
        let add = |crossing: &mut [(Call, i64)], inner: &Call, own_ns: i64| {
            let first = crossing.partition_point(|(call, _)| call.thread < inner.thread);
            let on_thread =
                crossing[first..].iter_mut().take_while(|(call, _)| call.thread == inner.thread);
            for (_, nested_ns) in on_thread.filter(|(outer, _)| outer.holds(inner)) {
                *nested_ns = nested_ns.saturating_add(own_ns.max(0));
            }
        };
        let spans = crossing
            .iter()
            .map(|(call, _)| Window { from_ns: call.start_ns, to_ns: call.end_ns() });
        part.chunks_during(&Vec::from_iter(spans)).scan(
            Table::ApiCalls,
            &mut Names::default(),
            |call: Call, _| {
                if window.holds(call.start_ns, call.end_ns()) {
                    let own_ns = call.duration_ns.saturating_sub(call.nested_ns.unwrap_or(0));
                    add(&mut crossing, &call, own_ns);
                }
            },
        )?;
        let mut times = BTreeMap::new();
        for place in 0..crossing.len() {
            let (call, nested_ns) = crossing[place];
            let (_, length_ns) = window.clip(call.start_ns, call.end_ns());
            let nested_ns = call.nested_ns.map_or(0, |whole_ns| whole_ns.min(nested_ns));
            add(&mut crossing[place + 1..], &call, length_ns.saturating_sub(nested_ns));
            if nested_ns > 0 {
                let key = [call.thread.to_cell(), call.start_ns, call.duration_ns];
                times.insert(key, nested_ns.min(length_ns));
            }
        }
        Ok(Self(times))
    }

    pub fn get(&self, thread: i64, start_ns: i64, duration_ns: i64) -> Option<i64> {
        self.0.get(&[thread, start_ns, duration_ns]).copied()
    }
}
