//! Places in a code object, and the code there.

use std::fmt;

use crate::Target;
use crate::isa::Instruction;

/// An address as a code object states it, before it is loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeAddress(pub u64);

impl CodeAddress {
    /// The address that is `bytes` further on.
    pub fn plus(self, bytes: i64) -> Self {
        Self(self.0.wrapping_add_signed(bytes))
    }

    /// The bytes from `earlier` to it.
    pub fn since(self, earlier: Self) -> i64 {
        self.0.wrapping_sub(earlier.0) as i64
    }
}

impl fmt::Display for CodeAddress {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:#x}", self.0)
    }
}

/// A stretch of code.
#[derive(Clone, Copy, Debug)]
pub struct Code<'a> {
    /// Where it begins.
    pub start: CodeAddress,
    /// All of it.
    pub words: &'a [[u8; 4]],
}

impl<'a> Code<'a> {
    /// Where it ends.
    pub fn end(self) -> CodeAddress {
        self.start.plus(4 * self.words.len() as i64)
    }

    /// The rest of it, if `start` is within it or at its end.
    pub fn from(self, start: CodeAddress) -> Option<Self> {
        let bytes = usize::try_from(start.since(self.start))
            .ok()
            .filter(|bytes| bytes.is_multiple_of(4))?;
        Some(Self { start, words: self.words.get(bytes / 4..)? })
    }

    /// As much of it as is before `end`.
    pub fn until(self, end: CodeAddress) -> Self {
        let words = (end.since(self.start).max(0) as usize / 4).min(self.words.len());
        Self { words: &self.words[..words], ..self }
    }

    /// Each instruction in turn, or the address of a word that begins none.
    pub fn sweep(
        mut self,
        target: &Target,
    ) -> impl Iterator<Item = Result<Instruction<'a>, CodeAddress>> {
        std::iter::from_fn(move || {
            let found = Instruction::decode(target, self.start, self.words).ok_or(self.start);
            self = self.from(found.map_or(self.start.plus(4), |decoded| decoded.end()))?;
            Some(found)
        })
    }
}
