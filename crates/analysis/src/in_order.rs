//! Reading a part's rows in order of time, without holding them all.

use latchprof_run::{Chunk, Error, Names, Part, Table};

use crate::innermost::{Interval, Pass};

/// A row with a place in time.
#[derive(Clone, Copy)]
pub struct Event {
    pub interval: Interval,
    pub table: Table,
    pub thread: Option<i64>,
}

/// Gives `each` the rows of `tables` that `keep` takes, in [`Interval::order`].
pub fn scan(
    part: &Part,
    tables: &[Table],
    names: &mut Names,
    mut keep: impl FnMut(&Event, &Names) -> bool,
    each: impl FnMut(Event, &Names),
) -> Result<(), Error> {
    let read = |table, chunk: &Chunk, names: &mut Names, held: &mut Vec<Event>| {
        chunk.scan(names, |pass: Pass, names| {
            let event = Event { interval: pass.interval(), table, thread: pass.thread };
            if pass.has_times() && keep(&event, names) {
                held.push(event);
            }
        })
    };
    merge(part, tables, names, read, |event| event.interval.order(), each)
}

/// Gives `each` the items that `read` makes of the chunks of `tables`, sorted by `order`, which
/// begins with an item's start. An item is held only until no unread chunk can have an earlier one.
pub fn merge<T, K: Ord>(
    part: &Part,
    tables: &[Table],
    names: &mut Names,
    mut read: impl FnMut(Table, &Chunk, &mut Names, &mut Vec<T>) -> Result<(), Error>,
    order: impl Fn(&T) -> (i64, K),
    mut each: impl FnMut(T, &Names),
) -> Result<(), Error> {
    let mut chunks = Vec::new();
    for &table in tables {
        let of_table = part.chunks(table).into_iter();
        chunks.extend(of_table.map(|chunk| (chunk.lower_bound("start_ns"), table, chunk)));
    }
    chunks.sort_by_key(|&(earliest_ns, ..)| earliest_ns);
    let mut held = Vec::new();
    for (place, (_, table, chunk)) in chunks.iter().enumerate() {
        read(*table, chunk, names, &mut held)?;
        let horizon_ns = chunks.get(place + 1).map(|&(earliest_ns, ..)| earliest_ns);
        let is_due = |item: &T| horizon_ns.is_none_or(|ns| order(item).0 < ns);
        if held.iter().any(is_due) {
            held.sort_by_key(&order);
            held.drain(..held.partition_point(is_due)).for_each(|item| each(item, names));
        }
    }
    Ok(())
}
