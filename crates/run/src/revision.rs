//! A view of a run in which some tables are written anew as they are read. Its files stay as they are.

use std::sync::{Arc, OnceLock};

use crate::journal::Journal;
use crate::reader::Stored;
use crate::{Error, Part, PartInfo, PartWriter, Run, Table};

/// Gives a part other rows for some of its tables.
pub trait Reviser: Send + Sync {
    /// The tables whose rows are replaced.
    fn tables(&self) -> &[Table];

    /// Adds to `writer` all the rows that those tables of `part` are to have.
    fn revise(&self, part: &Part, writer: &mut PartWriter) -> Result<(), Error>;
}

/// One part's new rows, which are made when they are first needed.
pub(crate) struct Revision {
    stored: Part,
    reviser: Arc<dyn Reviser>,
    rows: OnceLock<Option<Journal>>,
}

impl Revision {
    pub(crate) fn new(stored: Part, reviser: Arc<dyn Reviser>) -> Self {
        Self { stored, reviser, rows: OnceLock::new() }
    }

    /// The journal with the new rows of `table`, if it has been revised. If the stored rows cannot
    /// be read this is `None`, which leaves their reader to meet the error.
    pub(crate) fn rows_of(&self, table: Table) -> Option<&Journal> {
        if !self.reviser.tables().contains(&table) {
            return None;
        }
        let revise = || {
            let mut writer = PartWriter::new(PartInfo::default());
            self.reviser.revise(&self.stored, &mut writer).ok()?;
            Some(Journal::new(writer.take_and_end_journal()))
        };
        self.rows.get_or_init(revise).as_ref()
    }
}

impl Run {
    /// The run with each part revised by what `choose` gives for its description, if anything.
    pub fn revised(
        mut self,
        mut choose: impl FnMut(&PartInfo) -> Option<Arc<dyn Reviser>>,
    ) -> Result<Self, Error> {
        let revise = |stored: Stored| {
            Ok(match choose(&Self::open_part(&stored)?.info) {
                Some(reviser) => Stored::Revised { stored: stored.into(), reviser },
                None => stored,
            })
        };
        self.parts = self.parts.into_iter().map(revise).collect::<Result<_, Error>>()?;
        Ok(self)
    }
}
