//! When each step of a process began, and how long it took.

use latchprof_run::{Error, Part, Window};
use regex::Regex;
use rustc_hash::FxHashMap;

use crate::innermost::Pass;

/// One process's steps.
pub struct History {
    /// What the steps are called, as in [`super::Steps::name`].
    pub name: String,
    /// In order of time.
    pub steps: Vec<Window>,
}

/// For each region of `part` with its step's number in its name, the name without.
pub fn unnumbered(part: &Part, asked: Option<&Regex>) -> Result<FxHashMap<String, String>, Error> {
    Ok(super::choose(part, asked)?.unnumbered)
}

/// The steps that [`super::find`] sums up, if `part` has any.
pub fn history(part: &Part, asked: Option<&Regex>) -> Result<Option<History>, Error> {
    let super::Chosen { mut survey, choice, .. } = super::choose(part, asked)?;
    let Some(choice) = choice else { return Ok(None) };
    let mut steps = Vec::new();
    part.without_cut_rows().scan(survey.table, &mut survey.names, |pass: Pass, _| {
        if pass.thread == choice.thread && choice.names.contains(&pass.name) && pass.has_times() {
            let interval = pass.interval();
            steps.push(Window { from_ns: interval.start_ns, to_ns: interval.end_ns });
        }
    })?;
    steps.sort_unstable_by_key(|step| step.from_ns);
    if choice.is_marker {
        let between = |pair: &[Window]| Window { from_ns: pair[0].from_ns, to_ns: pair[1].from_ns };
        steps = steps.windows(2).map(between).collect();
    }
    Ok(Some(History { name: choice.title, steps }))
}
