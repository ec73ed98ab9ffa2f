//! How threads, places and states are named.

use std::collections::BTreeSet;

use latchprof_analysis::stacks::{Place, ThreadId};
use latchprof_run::snapshot::Frame;
use latchprof_text::file_name;

use crate::names::shorten;
use crate::units::count;

/// A list names this many numbers or ranges, and counts the rest.
const MAX_LISTED: usize = 8;
/// More processes than this are only counted.
const MAX_PIDS: usize = 3;
pub const PROCESSES: [&str; 2] = ["process", "processes"];
const NAME_WIDTH: usize = 60;

/// Like `a`, `a and b` or `a, b and c`.
pub fn joined(mut words: Vec<String>) -> String {
    let last = words.pop().unwrap_or_default();
    if words.is_empty() { last } else { format!("{} and {last}", words.join(", ")) }
}

/// Like `rank 2`, or `ranks 0, 1 and 3-63`. `more` are counted beside those that do not fit.
pub fn numbered(
    [one, many]: [&str; 2],
    numbers: impl IntoIterator<Item = i64>,
    mut more: u64,
) -> String {
    let numbers = Vec::from_iter(BTreeSet::from_iter(numbers));
    let mut words = Vec::new();
    for run in numbers.chunk_by(|one, next| one + 1 == *next) {
        match run {
            _ if words.len() >= MAX_LISTED => more += run.len() as u64,
            [first, _, _, .., last] => words.push(format!("{first}-{last}")),
            _ => words.extend(run.iter().map(i64::to_string)),
        }
    }
    words.extend((more > 0).then(|| format!("{} more", count(more))));
    format!("{} {}", if numbers.len() == 1 && more == 0 { one } else { many }, joined(words))
}

/// Like `1 thread` or `1,024 threads`.
pub fn counted(number: usize, [one, many]: [&str; 2]) -> String {
    format!("{} {}", count(number as u64), if number == 1 { one } else { many })
}

/// The ranks of `threads` or, if some have none, their processes.
pub fn processes(threads: &[ThreadId]) -> String {
    let ranks = threads.iter().map(|thread| thread.rank.map(i64::from));
    match ranks.collect::<Option<Vec<_>>>() {
        Some(ranks) => numbered(["rank", "ranks"], ranks, 0),
        None => match BTreeSet::from_iter(threads.iter().map(|thread| i64::from(thread.pid))) {
            pids if pids.len() > MAX_PIDS => counted(pids.len(), PROCESSES),
            pids => numbered(PROCESSES, pids, 0),
        },
    }
}

/// Like `thread 4243 of rank 2`. The process is left out of a job that has only one.
pub fn threads(threads: &[ThreadId], is_one_process: bool) -> String {
    let is_spread = threads.iter().any(|thread| thread.pid != threads[0].pid);
    let which = if is_spread && threads.iter().all(ThreadId::is_main) {
        "the main threads".into()
    } else if is_spread {
        counted(threads.len(), ["thread", "threads"])
    } else {
        numbered(["thread", "threads"], threads.iter().map(|thread| thread.tid.into()), 0)
    };
    if is_one_process { which } else { format!("{which} of {}", processes(threads)) }
}

/// The form of a verb for so many subjects.
pub fn verb(subjects: usize, [one, many]: [&'static str; 2]) -> &'static str {
    if subjects == 1 { one } else { many }
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// A function or kernel, short enough for a sentence.
pub fn function(name: &str) -> String {
    let bare = latchprof_analysis::without_parameters(name);
    // The brackets of `operator()` are its name.
    shorten(if bare.ends_with("operator") { name } else { bare }, NAME_WIDTH)
}

/// Like `solver.c:12`.
pub fn source(frame: &Frame) -> Option<String> {
    let file = file_name(frame.file.as_deref()?);
    Some(frame.line.map_or(file.into(), |line| format!("{file}:{line}")))
}

/// Like `in solve at solver.c:12`, or `in MPI_Barrier (from solve at solver.c:12)`.
pub fn place(place: &Place) -> String {
    let frame = place.frame.as_deref().map(|frame| match source(frame) {
        Some(source) if frame.line.is_some() => {
            format!("{} at {source}", function(&frame.function))
        }
        _ => function(&frame.function),
    });
    match (place.call.as_deref().map(function), frame) {
        (Some(call), Some(frame)) => format!("in {call} (from {frame})"),
        (Some(only), None) | (None, Some(only)) => format!("in {only}"),
        (None, None) => "at a place that is not known".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_lists_of_ranks_stay_short() {
        let ranks = |numbers: Vec<i64>| numbered(["rank", "ranks"], numbers, 0);
        assert_eq!(ranks(vec![2, 2]), "rank 2");
        assert_eq!(ranks(vec![3, 0, 1]), "ranks 0, 1 and 3");
        assert_eq!(ranks((0..64).filter(|&rank| rank != 5).collect()), "ranks 0-4 and 6-63");
        assert_eq!(
            ranks((0..40).step_by(2).collect()),
            "ranks 0, 2, 4, 6, 8, 10, 12, 14 and 12 more"
        );
    }
}
