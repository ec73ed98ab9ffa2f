//! A process's stacks with the time in each, for flame graphs.

use latchprof_run::tables::Wait;
use latchprof_run::{Error, Part, Table};
use latchprof_symbols::WaitReason;
use rustc_hash::{FxHashMap, FxHashSet};

use super::WaitPlace;
use super::threads::{ProcessRows, is_idle};
use crate::CallTree;

/// Which time a stack is weighed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// The time on a processor.
    Cpu,
    /// The time that threads ran or waited, without threads that only idle in a library.
    Wall,
}

/// Some time in one stack.
pub struct TimedStack<'a> {
    /// The functions on it, outermost first. A wait ends with a frame that says what it was for.
    pub functions: Vec<std::borrow::Cow<'a, str>>,
    /// The time.
    pub ns: u64,
}

/// The name of the frame that ends the stack of a wait.
pub(crate) fn waiting_frame(reason: WaitReason) -> String {
    format!("[waiting: {}]", reason.awaited())
}

impl CallTree {
    /// The stacks of `part`, whose tree this is. They are Python's where that is known.
    pub fn timed_stacks(&self, part: &Part, clock: Clock) -> Result<Vec<TimedStack<'_>>, Error> {
        let period_ns = part.info.sample_period_ns.unwrap_or(0).max(1) as u64;
        let timed = |stack_id: Option<i64>, reason: Option<WaitReason>, ns| {
            let stack = stack_id.into_iter().flat_map(|stack_id| self.stack(stack_id));
            let waiting = reason.map(|reason| waiting_frame(reason).into());
            let functions = stack.map(|entry| self.names[entry.function].into());
            let mut functions = Vec::from_iter(waiting.into_iter().chain(functions));
            functions.reverse();
            TimedStack { functions, ns }
        };
        let sampled = Self::samples_by_stack(part)?.into_iter();
        let sampled =
            sampled.map(|(id, samples)| timed(Some(id), None, samples.saturating_mul(period_ns)));
        let mut stacks = Vec::from_iter(sampled);
        if clock == Clock::Cpu || !part.has(Table::Waits) {
            return Ok(stacks);
        }
        let rows = ProcessRows::read(part, self)?;
        let telling = self.telling_threads(part, &rows);
        for (_, thread) in rows.threads.iter().filter(|(id, _)| telling.contains(id)) {
            stacks.extend(thread.blocked_ns.iter().map(|(&key, &ns)| {
                let (_, native, python) = key;
                timed(python.or(native), Some(rows.place(key, self).reason), ns)
            }));
        }
        Ok(stacks)
    }

    /// Shows `each` the waits that count in [`Clock::Wall`], each with its place.
    pub(crate) fn scan_waits(
        &self,
        part: &Part,
        mut each: impl FnMut(Wait, &WaitPlace),
    ) -> Result<(), Error> {
        if !part.has(Table::Waits) {
            return Ok(());
        }
        let rows = ProcessRows::read(part, self)?;
        let (telling, mut places) = (self.telling_threads(part, &rows), FxHashMap::default());
        part.scan(Table::Waits, &mut rows.calls.clone(), |wait: Wait, names| {
            if telling.contains(&wait.thread) {
                let key = (wait.call, wait.stack_id, wait.python_stack_id);
                let place =
                    || self.wait_place(&names[wait.call], wait.stack_id, wait.python_stack_id);
                each(wait, places.entry(key).or_insert_with(place));
            }
        })
    }

    /// The threads that do more than idle in a library.
    fn telling_threads(&self, part: &Part, rows: &ProcessRows) -> FxHashSet<i64> {
        let period_ns = part.info.sample_period_ns.unwrap_or(0).max(1) as u64;
        let telling = rows.threads.iter().filter(|&(&id, thread)| {
            let waits = rows.waits(thread, self, period_ns);
            let life_ns =
                thread.span_ns.map_or(0, |(first_ns, last_ns)| last_ns.abs_diff(first_ns));
            let has_source = waits.keys().any(|it| it.code.is_own && it.code.source.is_some());
            let is_main = part.info.pid.map(i64::from) == Some(id);
            is_main || has_source || !is_idle(thread, &waits, life_ns, period_ns)
        });
        telling.map(|(&id, _)| id).collect()
    }
}
