//! A process's stacks with the time in each, for flame graphs.

use latchprof_run::{Error, Part, Table};
use latchprof_symbols::WaitReason;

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

impl CallTree {
    /// The stacks of `part`, whose tree this is. They are Python's where that is known.
    pub fn timed_stacks(&self, part: &Part, clock: Clock) -> Result<Vec<TimedStack<'_>>, Error> {
        let period_ns = part.info.sample_period_ns.unwrap_or(0).max(1) as u64;
        let timed = |stack_id: Option<i64>, reason: Option<WaitReason>, ns| {
            let stack = stack_id.into_iter().flat_map(|stack_id| self.stack(stack_id));
            let waiting = reason.map(|reason| format!("[waiting: {}]", reason.awaited()).into());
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
        for (&id, thread) in &rows.threads {
            let waits = rows.waits(thread, self, period_ns);
            let life_ns =
                thread.span_ns.map_or(0, |(first_ns, last_ns)| last_ns.abs_diff(first_ns));
            let has_source = waits.keys().any(|it| it.code.is_own && it.code.source.is_some());
            let is_main = part.info.pid.map(i64::from) == Some(id);
            if is_main || has_source || !is_idle(thread, &waits, life_ns, period_ns) {
                stacks.extend(thread.blocked_ns.iter().map(|(&key, &ns)| {
                    let (_, native, python) = key;
                    timed(python.or(native), Some(rows.place(key, self).reason), ns)
                }));
            }
        }
        Ok(stacks)
    }
}
