//! A view of a run in which some tables are written anew as they are read. Its files stay as they are.

use std::sync::{Arc, OnceLock};

use crate::journal::Journal;
use crate::reader::Stored;
use crate::{Part, PartWriter, Run, Table};

/// Gives parts other rows for some of their tables.
pub trait Reviser: Send + Sync {
    /// The tables whose rows may be replaced.
    fn tables(&self) -> &[Table];

    /// All the rows that those tables of `part` are to have, or `None` to keep the stored ones.
    fn revise(&self, part: &Part) -> Option<PartWriter>;
}

/// One part's new rows, which are made when they are first needed.
pub(crate) struct Revision {
    reviser: Arc<dyn Reviser>,
    rows: OnceLock<Option<Journal>>,
}

impl Revision {
    pub(crate) fn new(reviser: Arc<dyn Reviser>) -> Self {
        Self { reviser, rows: OnceLock::new() }
    }

    /// The journal with the new rows of `table`, if it has any. `stored` gives the part as it is stored.
    pub(crate) fn rows_of(&self, table: Table, stored: impl FnOnce() -> Part) -> Option<&Journal> {
        if !self.reviser.tables().contains(&table) {
            return None;
        }
        let revise = || Some(Journal::new(self.reviser.revise(&stored())?.take_and_end_journal()));
        self.rows.get_or_init(revise).as_ref()
    }
}

impl Run {
    /// The run as `reviser` shows it.
    pub fn revised(mut self, reviser: &Arc<dyn Reviser>) -> Self {
        let revise =
            |stored: Stored| Stored::Revised { stored: stored.into(), reviser: reviser.clone() };
        self.parts = self.parts.into_iter().map(revise).collect();
        self
    }
}
