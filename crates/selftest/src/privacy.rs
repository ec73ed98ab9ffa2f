//! Making what a runtime or a loader has said fit for a public bug report.

use std::cmp::Reverse;

use latchprof_inject::Process;

use crate::job::environment_of;

/// A shorter value is no secret, and would match ordinary words and numbers.
const SHORTEST_HIDDEN: usize = 8;
const MOST_LETTERS: usize = 600;
/// Paths under these are the same on every machine.
const PUBLIC_PATHS: [&str; 3] = ["/dev/kfd", "/dev/dri", "/dev/nvidia"];

pub struct Privacy {
    /// The values of the environment, longest first.
    values: Vec<String>,
}

/// A word with a path in it, reduced to the file's name.
fn without_directories(word: &str) -> String {
    let is_public = PUBLIC_PATHS.iter().any(|path| word.contains(path));
    match word.rsplit_once('/') {
        Some((_, file)) if !is_public => {
            let quotes = word.chars().take_while(|letter| "'\"`([".contains(*letter));
            quotes.chain(file.chars()).collect()
        }
        _ => word.into(),
    }
}

impl Privacy {
    /// It hides the values of our own environment, and of the job's.
    pub fn new(job: Option<Process>) -> Self {
        let of_job = job.and_then(|job| environment_of(job.living()).ok()).unwrap_or_default();
        let values =
            std::env::vars_os().chain(of_job).map(|(_, value)| value.display().to_string());
        Self::hiding(values)
    }

    fn hiding(values: impl Iterator<Item = String>) -> Self {
        let mut values: Vec<_> = values.filter(|value| value.len() >= SHORTEST_HIDDEN).collect();
        values.sort_by_key(|value| Reverse(value.len()));
        Self { values }
    }

    /// An error with its causes, and with no directory and no value of the environment.
    pub fn describe(&self, error: &anyhow::Error) -> String {
        let text =
            self.values.iter().fold(format!("{error:#}"), |text, value| text.replace(value, "…"));
        let words: Vec<_> = text.split_whitespace().map(without_directories).collect();
        words.join(" ").trim_end_matches('.').chars().take(MOST_LETTERS).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directories_and_values_are_hidden_and_the_cause_is_kept() {
        let values = ["hf_abcdefgh", "/home/ada", "1"].map(String::from);
        let error =
            anyhow::anyhow!("'/home/ada/x/libz.so.1': token hf_abcdefgh; /srv/ada/a and /dev/kfd");
        assert_eq!(
            Privacy::hiding(values.into_iter()).describe(&error.context("step 1")),
            "step 1: 'libz.so.1': token …; a and /dev/kfd"
        );
    }
}
