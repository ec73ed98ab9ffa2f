//! Working something out once for each name, and not once for each row.

use latchprof_run::{Name, Names};

/// A value for each of the names of one [`Names`].
pub struct PerName<T>(Vec<Option<T>>);

impl<T> Default for PerName<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy> PerName<T> {
    /// Calls `find` with the name's text the first time that it is asked for.
    #[inline]
    pub fn get(&mut self, name: Name, names: &Names, find: impl FnOnce(&str) -> T) -> T {
        if self.0.len() <= name.index() {
            self.0.resize(name.index() + 1, None);
        }
        *self.0[name.index()].get_or_insert_with(|| find(&names[name]))
    }
}
