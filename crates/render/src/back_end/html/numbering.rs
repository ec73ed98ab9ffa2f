//! The names and texts in a figure's data, each stored once and within a budget.

use std::collections::HashMap;

use latchprof_symbols::demangle;
use serde_json::{Value, json};

use super::whole_name;
use crate::namesakes::shorten_apart;

const MAX_NAMES: usize = 5_000;
const NAME_WIDTH: usize = 100;
/// A figure has this many bytes for its whole names, and as many for its other texts.
const BUDGET_BYTES: usize = 700_000;

/// Numbers distinct texts in the order in which they come.
#[derive(Default)]
pub struct Texts {
    numbers: HashMap<String, usize>,
    pub all: Vec<String>,
    bytes: usize,
}

impl Texts {
    fn number(&mut self, text: &str) -> usize {
        self.numbers.get(text).copied().unwrap_or_else(|| {
            self.numbers.insert(text.into(), self.all.len());
            self.all.push(text.into());
            self.bytes += text.len();
            self.all.len() - 1
        })
    }

    pub fn of(&mut self, text: &str) -> usize {
        let is_kept = self.bytes < BUDGET_BYTES || self.numbers.contains_key(text);
        self.number(if is_kept { text } else { "(left out, to keep the page small)" })
    }
}

/// Numbers the names that are used. Those that demangle alike share a number, as they share a row.
#[derive(Default)]
pub struct Numbering<'a> {
    numbers: HashMap<&'a str, usize>,
    demangled: Texts,
}

impl<'a> Numbering<'a> {
    pub fn of(&mut self, name: &'a str) -> usize {
        *self.numbers.entry(name).or_insert_with(|| {
            let (name, known) = (demangle(name), &mut self.demangled);
            let is_kept = known.all.len() < MAX_NAMES || known.numbers.contains_key(&*name);
            known.number(if is_kept { &name } else { "(one of very many names)" })
        })
    }

    /// Each name's short form, followed by the whole if that differs and there is room.
    pub fn into_json(self) -> Value {
        let names = &self.demangled.all;
        let bare =
            Vec::from_iter(names.iter().map(|name| name.strip_prefix("void ").unwrap_or(name)));
        let mut bytes = 0;
        let both = names.iter().zip(shorten_apart(&bare, NAME_WIDTH)).map(|(name, short)| {
            let whole = whole_name(name);
            bytes += if whole == short { 0 } else { whole.len() };
            if whole == short || bytes > BUDGET_BYTES {
                json!([short])
            } else {
                json!([short, whole])
            }
        });
        both.collect()
    }
}
