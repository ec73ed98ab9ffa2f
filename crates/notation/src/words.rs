//! Reading a part of a probe word by word.

use crate::error::{NotationError, nearest};

const SIGNS: [&str; 12] = ["<=", ">=", "==", "!=", "&&", "||", "<", ">", "=", "(", ")", ","];

/// What is left of one part of a probe's `text`.
#[derive(Clone, Copy)]
pub struct Words<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Words<'a> {
    /// `part` is a slice of `text`.
    pub fn of(text: &'a str, part: &'a str) -> Self {
        Self { text, rest: part }
    }

    pub fn text(&self) -> &'a str {
        self.text
    }

    pub fn rest(&self) -> &'a str {
        self.rest
    }

    /// The next word or sign, which is empty at the end.
    pub fn next(&mut self) -> &'a str {
        let rest = self.rest.trim_start();
        let is_end = |letter: char| letter.is_whitespace() || "<>=!&|(),".contains(letter);
        let length = match SIGNS.iter().find(|sign| rest.starts_with(**sign)) {
            Some(sign) => sign.len(),
            None => rest.find(is_end).unwrap_or(rest.len()).max(rest.ceil_char_boundary(1)),
        };
        let (word, rest) = rest.split_at(length);
        self.rest = rest;
        word
    }

    /// Passes over the next word if it is one of `words`, and returns whether it was.
    pub fn take(&mut self, words: &[&str]) -> bool {
        let mut ahead = *self;
        let is_one = words.contains(&&*ahead.next().to_lowercase());
        if is_one {
            *self = ahead;
        }
        is_one
    }

    /// A fault at `word`.
    pub fn fault(&self, word: &str, sentence: impl Into<String>) -> NotationError {
        NotationError::at(self.text, word, sentence)
    }

    /// The fault of a `word` that should have been one of the `known`.
    pub fn expected(&self, word: &str, what: &str, known: &[&str]) -> NotationError {
        let list = known.join(", ");
        self.fault(
            word,
            match nearest(word, known).filter(|_| !word.is_empty()) {
                Some(near) => format!("`{word}` is not {what}; did you mean `{near}`?"),
                None if word.is_empty() => format!("expected {what}: {list}"),
                None => format!("`{word}` is not {what}; there are: {list}"),
            },
        )
    }

    /// Passes over the `sign`, which has to come next.
    pub fn expect(&mut self, sign: &str) -> Result<(), NotationError> {
        match self.next() {
            word if word == sign => Ok(()),
            word => Err(self.fault(word, format!("expected `{sign}`"))),
        }
    }

    /// Fails if anything is left, where one of the `known` could have come.
    pub fn finish(mut self, known: &[&str]) -> Result<(), NotationError> {
        match self.next() {
            "" => Ok(()),
            word => {
                Err(self.fault(word, format!("expected the end, or `{}`", known.join("` or `"))))
            }
        }
    }
}
