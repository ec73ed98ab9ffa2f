//! A map for keys that come in long runs, as the threads and GPUs of a table's rows do.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Finds the key that it was last asked for without hashing it.
pub struct RecentMap<K, V> {
    entries: Vec<(K, V)>,
    places: FxHashMap<K, usize>,
    recent: usize,
}

impl<K, V> Default for RecentMap<K, V> {
    fn default() -> Self {
        Self { entries: Vec::new(), places: FxHashMap::default(), recent: 0 }
    }
}

impl<K: Copy + Eq + Hash, V: Default> RecentMap<K, V> {
    /// The value for `key`, which begins as the default.
    #[inline(always)]
    pub fn entry(&mut self, key: K) -> &mut V {
        if self.entries.get(self.recent).is_none_or(|(recent, _)| *recent != key) {
            self.turn_to(key);
        }
        &mut self.entries[self.recent].1
    }

    #[inline(never)]
    fn turn_to(&mut self, key: K) {
        self.recent = *self.places.entry(key).or_insert(self.entries.len());
        if self.recent == self.entries.len() {
            self.entries.push((key, V::default()));
        }
    }

    pub fn get(&self, key: K) -> Option<&V> {
        Some(&self.entries[*self.places.get(&key)?].1)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.entries.iter_mut().map(|(_, value)| value)
    }

    /// In the order in which the keys first came.
    pub fn into_entries(self) -> Vec<(K, V)> {
        self.entries
    }
}
