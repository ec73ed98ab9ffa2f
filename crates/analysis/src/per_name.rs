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
        *slot(&mut self.0, name).get_or_insert_with(|| find(&names[name]))
    }
}

/// The place of `name` in a list that its index indexes, which grows to have one.
#[inline(always)]
pub fn slot<T: Default>(by_name: &mut Vec<T>, name: Name) -> &mut T {
    if name.index() >= by_name.len() {
        std::hint::cold_path();
        by_name.resize_with(name.index() + 1, T::default);
    }
    &mut by_name[name.index()]
}
