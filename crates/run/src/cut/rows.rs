//! Dropping and shortening a batch's rows.

use super::{Cut, Placing, Window};
use crate::parquet_file::Batches;
use crate::row::NULL;
use crate::{Column, ColumnType, Error, Table};

/// The columns that a cut reads after those that were asked for: time, duration, thread, and the
/// owner's id or the number of passes in a sum. One that a table lacks reads as missing.
fn own_columns(placing: Placing) -> [Column; 4] {
    let (time, other) = match placing {
        Placing::Moment(column) => (column, "instances"),
        Placing::Owner(_, column) => ("start_ns", column),
        _ => ("start_ns", "instances"),
    };
    [time, "duration_ns", "thread", other].map(Column::integer)
}

impl Column {
    pub(crate) fn integer(name: &'static str) -> Self {
        Self { name, column_type: ColumnType::Integer, optional: true }
    }
}

/// What becomes of a row.
enum Fate {
    Dropped,
    Kept,
    /// It is kept with another start and length.
    Shortened(i64, i64),
}

impl Cut {
    /// Gives `each` what is left of the `wanted` columns of the batches of `table` that `read` gives.
    pub fn scan(
        &self,
        table: Table,
        wanted: &[Column],
        read: impl FnOnce(&[Column], &mut Batches) -> Result<(), Error>,
        each: &mut Batches,
    ) -> Result<(), Error> {
        let placing = Placing::of(table);
        let place_of = |name: &str| wanted.iter().position(|column| column.name == name);
        let [start, duration, nested] = ["start_ns", "duration_ns", "nested_ns"].map(place_of);
        let mut left = vec![Vec::new(); wanted.len()];
        read(&[wanted, &own_columns(placing)].concat(), &mut |columns, names| {
            let (asked, own) = columns.split_at(wanted.len());
            let [times, durations, threads, others] = own else { unreachable!("four were read") };
            left.iter_mut().for_each(Vec::clear);
            for row in 0..times.len() {
                let (time_ns, duration_ns, thread) = (times[row], durations[row], threads[row]);
                let fate = self.fate(table, placing, [time_ns, duration_ns, thread, others[row]]);
                if matches!(fate, Fate::Dropped) {
                    continue;
                }
                left.iter_mut().zip(asked).for_each(|(cells, all)| cells.push(all[row]));
                let Fate::Shortened(start_ns, length_ns) = fate else { continue };
                let nested_ns = self.nested.get(thread, time_ns, duration_ns).unwrap_or(NULL);
                for (place, cell) in [(start, start_ns), (duration, length_ns), (nested, nested_ns)]
                {
                    if let Some(last) = place.and_then(|place| left[place].last_mut()) {
                        *last = cell;
                    }
                }
            }
            if left.iter().all(Vec::is_empty) { Ok(()) } else { each(&left, names) }
        })
    }

    /// Whether it surely changes nothing in rows of `table` that lie between these two moments.
    pub fn keeps_whole(&self, table: Table, (first_ns, last_ns): (i64, i64)) -> bool {
        let has_start = |column: &Column| column.name == "start_ns" && !column.optional;
        self.threads.is_empty()
            && table.columns().iter().any(has_start)
            && self.window.from_ns <= first_ns
            && last_ns < self.window.to_ns
    }

    #[inline]
    fn fate(&self, table: Table, placing: Placing, cells: [i64; 4]) -> Fate {
        let [time_ns, duration_ns, thread, other] = cells;
        let kept_if = |is_kept| if is_kept { Fate::Kept } else { Fate::Dropped };
        let is_on_thread = self.threads.is_empty() || self.threads.contains(&thread);
        let window = self.window;
        match placing {
            Placing::Owner(..) => {
                kept_if(self.owners.iter().any(|(owned, ids)| *owned == table && ids.has(other)))
            }
            Placing::Description => kept_if(is_on_thread || thread == NULL),
            Placing::Sum => Fate::Dropped,
            _ if !is_on_thread || window == Window::ALWAYS => kept_if(is_on_thread),
            // A row with no time, or a sum of passes, has no one place in the window.
            _ if time_ns == NULL || other != NULL => Fate::Dropped,
            Placing::Moment(_) if !window.overlaps(time_ns, time_ns) => Fate::Dropped,
            // A reading stands for the time before it.
            Placing::Moment(_) => match time_ns.saturating_sub(window.from_ns) {
                room_ns if room_ns < duration_ns => Fate::Shortened(time_ns, room_ns),
                _ => Fate::Kept,
            },
            Placing::Interval => {
                let end_ns = time_ns.saturating_add(duration_ns.max(0));
                if !window.overlaps(time_ns, end_ns) {
                    Fate::Dropped
                } else if self.drops_crossing || window.holds(time_ns, end_ns) {
                    kept_if(window.holds(time_ns, end_ns))
                } else {
                    let (start_ns, length_ns) = window.clip(time_ns, end_ns);
                    Fate::Shortened(start_ns, length_ns)
                }
            }
        }
    }
}
