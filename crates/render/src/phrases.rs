//! Lists and counts, as they stand in a sentence.

use std::collections::BTreeSet;

use crate::units::count;

/// A list names this many numbers or ranges, and counts the rest.
const MAX_LISTED: usize = 8;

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

/// The same for ranks.
pub fn ranks(numbers: &[u32]) -> String {
    numbered(["rank", "ranks"], numbers.iter().map(|&number| number.into()), 0)
}

/// Like `1 thread` or `1,024 threads`.
pub fn counted(number: usize, [one, many]: [&str; 2]) -> String {
    format!("{} {}", count(number as u64), if number == 1 { one } else { many })
}

pub fn verb(subjects: usize, [one, many]: [&'static str; 2]) -> &'static str {
    if subjects == 1 { one } else { many }
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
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
