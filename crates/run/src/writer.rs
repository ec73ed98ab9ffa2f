//! Turning rows into journal bytes. Nothing here touches a file, so nothing here waits.

use crate::journal::{self, MAX_BATCH_ROWS};
use crate::row::NULL;
use crate::tables::TableRow;
use crate::{Kind, Name, Names, PartInfo, Table};

/// A target can word some warnings, and all of them are written with every flush.
const MAX_WARNINGS: usize = 100;
const MAX_WARNING_BYTES: usize = 4096;

/// Collects one part's rows.
pub struct PartWriter {
    /// Written along with the rows.
    pub info: PartInfo,
    pub(crate) names: Names,
    /// Per name, whether the current journal has its text.
    defined: Vec<bool>,
    batches: Vec<Vec<Vec<i64>>>,
    /// How many rows of a table are encoded together.
    pub(crate) batch_rows: usize,
    encoded: Vec<u8>,
}

impl PartWriter {
    /// A part with no rows.
    pub fn new(info: PartInfo) -> Self {
        let batches =
            Table::ALL.iter().map(|table| vec![Vec::new(); table.columns().len()]).collect();
        let (names, defined, encoded) = Default::default();
        Self { info, names, defined, batches, batch_rows: MAX_BATCH_ROWS, encoded }
    }

    /// The name by which this part's rows refer to `text`.
    pub fn name(&mut self, text: &str) -> Name {
        self.names.intern(text)
    }

    /// What `name` stands for.
    pub fn text(&self, name: Name) -> &str {
        &self.names[name]
    }

    /// Adds a row.
    #[inline]
    pub fn push<R: TableRow>(&mut self, row: R) {
        let columns = &mut self.batches[R::TABLE as usize];
        row.append(columns);
        if columns[0].len() >= self.batch_rows {
            self.encode(R::TABLE);
        }
    }

    /// Adds a batch of rows whose texts are in `names`.
    pub(crate) fn push_batch(&mut self, table: Table, columns: &[Vec<i64>], names: &Names) {
        self.encode(table);
        let mut known = rustc_hash::FxHashMap::default();
        for ((column, cells), own) in
            table.columns().iter().zip(columns).zip(&mut self.batches[table as usize])
        {
            own.extend(cells.iter().map(|&cell| {
                match column.kind {
                    Kind::Text if cell != NULL => *known
                        .entry(cell)
                        .or_insert_with(|| self.names.intern(&names[Name(cell as u32)]).0.into()),
                    _ => cell,
                }
            }));
        }
        self.encode(table);
    }

    /// Adds a batch of rows whose texts are this part's, and empties `columns`.
    pub(crate) fn push_columns(&mut self, table: Table, columns: &mut [Vec<i64>]) {
        self.encode(table);
        self.batches[table as usize].swap_with_slice(columns);
        self.encode(table);
    }

    /// Adds a warning, unless the part has it already.
    pub fn warn(&mut self, warning: impl Into<String>) {
        let mut warning = warning.into();
        warning.truncate(warning.floor_char_boundary(MAX_WARNING_BYTES));
        if self.info.warnings.len() >= MAX_WARNINGS {
            warning = "There were more warnings, which are left out.".into();
        }
        if !self.info.warnings.contains(&warning) {
            self.info.warnings.push(warning);
        }
    }

    fn encode(&mut self, table: Table) {
        let columns = &mut self.batches[table as usize];
        if columns[0].is_empty() {
            return;
        }
        let texts =
            table.columns().iter().zip(&*columns).filter(|(column, _)| column.kind == Kind::Text);
        for &cell in texts.flat_map(|(_, cells)| cells).filter(|&&cell| cell != NULL) {
            let name = Name(cell as u32);
            if self.defined.get(name.index()) != Some(&true) {
                self.defined.resize(self.defined.len().max(name.index() + 1), false);
                self.defined[name.index()] = true;
                journal::put_name(&mut self.encoded, name, &self.names[name]);
            }
        }
        journal::put_rows(&mut self.encoded, table, columns);
        columns.iter_mut().for_each(Vec::clear);
    }

    /// Roughly how much [`Self::take`] would return.
    pub fn pending_bytes(&self) -> usize {
        self.encoded.len()
    }

    /// The journal entries for all that was added since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        // Rows that others refer to go first, so that a cut leaves no sample without its stack.
        Table::ALL.iter().rev().for_each(|&table| self.encode(table));
        journal::put_info(&mut self.encoded, &self.info);
        std::mem::take(&mut self.encoded)
    }

    /// Like [`Self::take`], and what comes after starts a journal that stands on its own.
    pub fn take_and_end_journal(&mut self) -> Vec<u8> {
        let bytes = self.take();
        self.defined.clear();
        bytes
    }
}
