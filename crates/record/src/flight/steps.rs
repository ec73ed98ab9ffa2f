//! Noticing a slow step in one process's regions as they come, by the rules that the report has.

use std::collections::VecDeque;

use latchprof_run::{Name, PartWriter, Span};
use rustc_hash::FxHashMap;

use super::{StepLimit, StepNaming};

/// A step is set against the median of this many before it, and of no fewer than that.
const RECENT_STEPS: usize = 64;
const LEAST_STEPS: usize = 5;
/// A region with any name is the step if its passes cover this much of their time, and of the process's.
const BACK_TO_BACK: f64 = 0.95;
const MUCH_OF_PROCESS: f64 = 0.5;
/// Passes that cover less than this only mark where the steps begin.
const MIN_COVERAGE: f64 = 0.5;
const MAX_KEPT: usize = 1 << 14;

/// One thread's passes through regions of one name.
#[derive(Default)]
struct Series {
    is_named: bool,
    passes: u64,
    total_ns: i64,
    first_ns: i64,
    last_start_ns: i64,
    last_end_ns: i64,
    /// Each pass's length, and the time from the start of the one before.
    recent: VecDeque<(i64, i64)>,
}

impl Series {
    fn coverage(&self) -> f64 {
        self.total_ns as f64 / (self.last_end_ns - self.first_ns).max(1) as f64
    }

    /// How good a step it makes, if any, in a process whose regions began `elapsed_ns` ago.
    fn fitness(&self, elapsed_ns: i64) -> Option<(u8, i64)> {
        let fills_run = self.recent.len() >= LEAST_STEPS
            && self.coverage() >= BACK_TO_BACK
            && self.total_ns as f64 >= MUCH_OF_PROCESS * elapsed_ns as f64;
        let rank = match self.is_named && self.passes >= 2 {
            true if self.coverage() >= MIN_COVERAGE => 3,
            _ if fills_run => 2,
            true => 1,
            false => return None,
        };
        Some((rank, self.total_ns))
    }

    fn step_ns(&self, (length_ns, period_ns): (i64, i64)) -> i64 {
        if self.coverage() >= MIN_COVERAGE { length_ns } else { period_ns }
    }

    fn limit_ns(&self, limit: StepLimit) -> Option<i64> {
        match limit {
            StepLimit::Nanoseconds(ns) => Some(ns),
            StepLimit::Times(_) if self.recent.len() < LEAST_STEPS => None,
            StepLimit::Times(times) => {
                let mut steps = Vec::from_iter(self.recent.iter().map(|&pass| self.step_ns(pass)));
                let middle = steps.len() / 2;
                Some((*steps.select_nth_unstable(middle).1 as f64 * times) as i64)
            }
        }
    }
}

#[derive(Default)]
pub struct Steps {
    /// The number of each name's title, and of each title.
    names: FxHashMap<Name, (usize, bool)>,
    titles: FxHashMap<String, usize>,
    series: FxHashMap<(usize, Option<i64>), Series>,
    first_ns: Option<i64>,
    /// The series that is the step, and its limit, as of the last call of [`Self::choose`].
    chosen: Option<((usize, Option<i64>), i64)>,
    has_fired: bool,
}

impl Steps {
    pub fn add(&mut self, pass: &Span, writer: &PartWriter, naming: StepNaming) {
        if self.names.len() == MAX_KEPT {
            self.names.clear();
        }
        let &mut (title, is_named) = self.names.entry(pass.name).or_insert_with(|| {
            let text = writer.text(pass.name);
            let ((title, is_named), next) = (naming(&text), self.titles.len());
            if next < MAX_KEPT {
                self.titles.entry(title.into()).or_insert(next);
            }
            (self.titles.get(title).copied().unwrap_or(usize::MAX), is_named)
        });
        let key = (title, pass.thread);
        if title == usize::MAX || self.series.len() == MAX_KEPT && !self.series.contains_key(&key) {
            return;
        }
        self.first_ns.get_or_insert(pass.start_ns);
        let new = || Series { is_named, first_ns: pass.start_ns, ..Series::default() };
        let series = self.series.entry(key).or_insert_with(new);
        let times = (pass.duration_ns, pass.start_ns.saturating_sub(series.last_start_ns));
        if let Some((_, limit_ns)) = self.chosen.filter(|&(chosen, _)| chosen == key) {
            self.has_fired |= series.step_ns(times) > limit_ns;
        }
        // The first pass has no pass before it, and is often slow for good reason.
        if series.passes > 0 {
            series.recent.drain(..(series.recent.len() + 1).saturating_sub(RECENT_STEPS));
            series.recent.push_back(times);
        }
        series.passes += 1;
        series.total_ns = series.total_ns.saturating_add(pass.duration_ns);
        series.last_start_ns = pass.start_ns;
        series.last_end_ns = pass.start_ns.saturating_add(pass.duration_ns);
    }

    /// Chooses the step from the passes so far. Call this after each batch of them.
    pub fn choose(&mut self, now_ns: i64, limit: StepLimit) {
        let elapsed_ns = now_ns - self.first_ns.unwrap_or(now_ns);
        let fit =
            self.series.iter().filter_map(|(key, it)| Some((it.fitness(elapsed_ns)?, key, it)));
        let best = fit.max_by_key(|&(fitness, key, _)| (fitness, key));
        let chosen = best.and_then(|(_, &key, series)| Some((key, series.limit_ns(limit)?)));
        self.chosen = chosen.or(self.chosen);
    }

    pub fn is_armed(&self) -> bool {
        self.chosen.is_some()
    }

    /// Words for a step that was over its limit, or that has not ended in that time and `patience_ns`.
    pub fn fired(&self, now_ns: i64, patience_ns: i64) -> Option<String> {
        if self.has_fired {
            return Some("a slow step".into());
        }
        let (key, limit_ns) = self.chosen?;
        let open_ns = now_ns - self.series[&key].last_end_ns;
        let seconds = open_ns as f64 / 1e9;
        (open_ns > limit_ns.max(patience_ns))
            .then(|| format!("a step that had not ended after {seconds:.1} s"))
    }
}
