//! What is wrong with a probe, and where.

use std::fmt;

/// A fault at one column. It displays as the sentence, the probe, and a mark under the column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotationError {
    text: String,
    /// In letters, from 1.
    pub column: usize,
    /// What is wrong, and what to write.
    pub sentence: String,
}

impl NotationError {
    /// A fault that begins at `part`, which is a slice of `text`.
    pub(crate) fn at(text: &str, part: &str, sentence: impl Into<String>) -> Self {
        let before = &text[..part.as_ptr().addr() - text.as_ptr().addr()];
        Self { text: text.into(), column: before.chars().count() + 1, sentence: sentence.into() }
    }
}

impl fmt::Display for NotationError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { text, column, sentence } = self;
        let text = text.replace(char::is_control, " ");
        write!(formatter, "column {column}: {sentence}\n  {text}\n  {:>column$}", '^')
    }
}

impl std::error::Error for NotationError {}

/// The one of `names` that `wrong` is most likely a slip for, if any is near enough.
pub fn nearest<T: AsRef<str>>(wrong: &str, names: impl IntoIterator<Item = T>) -> Option<T> {
    let wrong = wrong.to_lowercase();
    let most = (wrong.len() / 3).max(1);
    let distance = |name: &str| {
        let name = name.to_lowercase();
        // A name without its scopes is the commonest slip, and counts as one letter.
        if name.strip_suffix(&wrong).is_some_and(|scopes| scopes.ends_with("::")) {
            return Some(1);
        }
        (name.len().abs_diff(wrong.len()) <= most).then(|| strsim::osa_distance(&wrong, &name))
    };
    let near = names.into_iter().filter_map(|name| Some((distance(name.as_ref())?, name)));
    near.filter(|(distance, _)| *distance <= most).min_by_key(|(it, _)| *it).map(|(_, name)| name)
}
