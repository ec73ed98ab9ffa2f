//! Reading a part's rows in order of time, without holding them all.

use latchprof_run::{Error, Names, Part, Table};

use crate::innermost::{Interval, Pass};

/// A row with a place in time.
#[derive(Clone, Copy)]
pub struct Event {
    pub interval: Interval,
    pub table: Table,
    pub thread: Option<i64>,
}

/// Gives `each` the rows of `tables` that `keep` takes, in [`Interval::order`]. A row is held only
/// until no unread chunk can have an earlier one.
pub fn scan(
    part: &Part,
    tables: &[Table],
    names: &mut Names,
    mut keep: impl FnMut(&Event, &Names) -> bool,
    mut each: impl FnMut(Event, &Names),
) -> Result<(), Error> {
    let mut chunks = Vec::new();
    for &table in tables {
        let of_table = part.chunks(table).into_iter();
        chunks.extend(of_table.map(|chunk| (chunk.lower_bound("start_ns"), table, chunk)));
    }
    chunks.sort_by_key(|&(earliest_ns, ..)| earliest_ns);
    let mut held = Vec::new();
    for (place, (_, table, chunk)) in chunks.iter().enumerate() {
        chunk.scan(names, |pass: Pass, names| {
            let event = Event { interval: pass.interval(), table: *table, thread: pass.thread };
            if pass.has_times() && keep(&event, names) {
                held.push(event);
            }
        })?;
        let horizon_ns = chunks.get(place + 1).map(|&(earliest_ns, ..)| earliest_ns);
        let is_due = |event: &Event| horizon_ns.is_none_or(|ns| event.interval.start_ns < ns);
        if held.iter().any(is_due) {
            held.sort_by_key(|event| event.interval.order());
            held.drain(..held.partition_point(is_due)).for_each(|event| each(event, names));
        }
    }
    Ok(())
}
