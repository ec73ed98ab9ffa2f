//! Finding which of several things has most of some time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A sum for each `K`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Weights<K: Ord>(BTreeMap<K, u64>);

impl<K: Ord> Default for Weights<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone> Weights<K> {
    pub fn add(&mut self, key: &K, weight: u64) {
        match self.0.get_mut(key) {
            Some(sum) => *sum = sum.saturating_add(weight),
            None => _ = self.0.insert(key.clone(), weight),
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.iter().for_each(|(key, &weight)| self.add(key, weight));
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn heaviest(&self) -> Option<&K> {
        self.0.iter().max_by_key(|&(_, weight)| weight).map(|(key, _)| key)
    }
}
