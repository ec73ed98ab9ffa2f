//! What the keys of operators' inputs stand for, in bounded memory.
//!
//! Shapes recur, but scalars need not: `x[i]` has a new index at each call. So each operator stores
//! only so many different lists of values, and keys that the agent has forgotten are dropped.

use latchprof_run::{Name, PartWriter};
use latchprof_wire::operator_key_cell;
use rustc_hash::{FxHashMap, FxHashSet};

use super::inputs::{Texts, texts};

const MAX_KEYS: usize = 100_000;
const MAX_VALUES_PER_OPERATOR: usize = 2000;

/// A region's columns for its inputs.
#[derive(Clone, Copy, Default)]
pub struct Columns {
    pub dims: Option<Name>,
    pub types: Option<Name>,
    pub values: Option<Name>,
}

enum Meaning {
    /// No call with these inputs has ended yet, so their operator is not known.
    Sent(Box<Texts>),
    Stored(Columns),
}

#[derive(Default)]
pub struct KnownInputs {
    by_key: FxHashMap<u64, Meaning>,
    /// How many keys were kept when the others were last dropped.
    kept: usize,
    /// The key that the agent remembers having sent, by its cell.
    remembered: FxHashMap<usize, u64>,
    /// The lists of values that each operator has stored.
    values: FxHashMap<Name, FxHashMap<Box<str>, Name>>,
}

impl KnownInputs {
    /// Learns what `key` stands for, and returns `None` if the `words` make no sense.
    pub fn define(&mut self, ring: usize, key: u64, words: &[u64]) -> Option<()> {
        if self.by_key.len() >= self.kept + MAX_KEYS {
            let wanted = FxHashSet::from_iter(self.remembered.values());
            self.by_key.retain(|key, _| wanted.contains(key));
            self.kept = self.by_key.len();
        }
        self.remembered.insert(operator_key_cell(ring, key), key);
        if let std::collections::hash_map::Entry::Vacant(entry) = self.by_key.entry(key) {
            entry.insert(Meaning::Sent(Box::new(texts(words)?)));
        }
        Some(())
    }

    /// The columns for a call of `operator` whose inputs have this `key`.
    #[inline]
    pub fn columns(&mut self, key: u64, operator: Name, writer: &mut PartWriter) -> Columns {
        let Some(meaning) = self.by_key.get_mut(&key) else { return Columns::default() };
        let texts = match meaning {
            Meaning::Stored(columns) => return *columns,
            Meaning::Sent(texts) => texts,
        };
        let stored = self.values.entry(operator).or_default();
        if stored.len() < MAX_VALUES_PER_OPERATOR && !stored.contains_key(&*texts.values) {
            stored.insert(texts.values.as_str().into(), writer.name(&texts.values));
        }
        let columns = Columns {
            dims: Some(writer.name(&texts.dims)),
            types: Some(writer.name(&texts.types)),
            values: stored.get(&*texts.values).copied(),
        };
        *meaning = Meaning::Stored(columns);
        columns
    }
}

#[cfg(test)]
mod tests {
    use latchprof_run::PartInfo;
    use latchprof_wire::Input;

    use super::*;

    #[test]
    fn endless_scalars_are_dropped_and_a_key_that_the_agent_remembers_is_kept() {
        let (mut known, writer) =
            (KnownInputs::default(), &mut PartWriter::new(PartInfo::default()));
        let (select, other) = (writer.name("aten::select"), writer.name("aten::add"));
        known.define(1, 1, &[Input::Int.word(), 0]).unwrap();
        let mut with_values = 0;
        for key in 2..3 * MAX_KEYS as u64 {
            known.define(0, key, &[Input::Int.word(), key]).unwrap();
            let columns = known.columns(key, select, writer);
            assert!(columns.dims.is_some());
            with_values += usize::from(columns.values.is_some());
        }
        assert_eq!(with_values, MAX_VALUES_PER_OPERATOR);
        assert!(known.by_key.len() < 2 * MAX_KEYS);
        let values = known.columns(1, other, writer).values.unwrap();
        assert_eq!(writer.text(values), r#"["0"]"#);
    }
}
