//! What the names of regions say about steps.

use std::sync::LazyLock;

use regex::Regex;

/// PyTorch's profiler marks each step with this name and the step's number.
pub const PROFILER_STEP: &str = "ProfilerStep";

/// A name and a final number, like `ProfilerStep#12`, `iteration 3`, `step_7` or `Step[4]`.
static NUMBERED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?<stem>.*?[^\s\d_:#=\-\[(])[\s_:#=\-\[(]*\d+[\])]?$"));
/// Also SGLang's `step[decode bs=8]`.
static STEP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:(?i:(?:^|[^a-z])(?:time)?(?:step|iter|iteration))|Step|Iter|Iteration)$|^step\[")
});
static OTHER_CYCLE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(?:^|[^a-z])(?:epoch|batch|cycle|frame)$"));

pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// `name` without the number that ends it, if one does.
pub fn stem(name: &str) -> Option<&str> {
    // Most names end in a letter, and there may be a million of them.
    if !name.ends_with(|last: char| last.is_ascii_digit() || last == ']' || last == ')') {
        return None;
    }
    Some(NUMBERED.captures(name)?.name("stem")?.as_str())
}

/// Whether programs call one pass of their main loop by such a name.
pub fn is_step(name: &str) -> bool {
    STEP.is_match(name)
}

/// Whether a number after such a name counts the passes of a loop.
pub fn is_counted(stem: &str) -> bool {
    // The number in `step[decode bs=8]` is a size.
    !stem.contains('[') && (is_step(stem) || OTHER_CYCLE.is_match(stem))
}

/// `ProfilerStep` for `ProfilerStep#12` and its like, and any other name as it is.
pub fn without_step_number(name: &str) -> &str {
    stem(name).filter(|stem| is_counted(stem)).unwrap_or(name)
}

/// What all the passes of the region `name` are called, and whether that is a step's name.
pub fn step_naming(name: &str) -> (&str, bool) {
    let title = if name.starts_with("step[") { "step" } else { without_step_number(name) };
    (title, title == PROFILER_STEP || is_step(title))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_that_counts_steps_is_dropped() {
        for (name, expected) in [
            ("ProfilerStep#12", "ProfilerStep"),
            ("train_step 7", "train_step"),
            ("Iteration: 3", "Iteration"),
            ("timestep[40]", "timestep"),
            ("epoch-2", "epoch"),
            ("layer_12", "layer_12"),
            ("filter3", "filter3"),
            ("step[decode bs=8]", "step[decode bs=8]"),
            ("12", "12"),
        ] {
            assert_eq!(without_step_number(name), expected);
        }
    }
}
