//! A part that is built in memory, in the same compact form as on disk.

use std::sync::Arc;

use crate::counter_matrix::CounterMatrix;
use crate::journal::{Batch, Journal, Translation};
use crate::reader::Stored;
use crate::tables::TableRow;
use crate::{Column, Names, PartWriter, Row, Table};

/// Small segments let all cores share the reading, and bound what each holds meanwhile.
const SEGMENT_ROWS: usize = 1 << 16;
/// Few enough for the widest table's batch to stay in a core's cache until it is encoded.
const BATCH_ROWS: usize = 1 << 10;

/// Rows for [`Run::in_memory`](crate::Run::in_memory).
pub struct MemoryPart {
    /// Holds the part's description and its names.
    pub writer: PartWriter,
    /// The part's hardware counters, if they are not among its rows.
    pub matrix: Option<CounterMatrix>,
    journals: Vec<Arc<Journal>>,
    rows: usize,
}

impl From<PartWriter> for MemoryPart {
    fn from(mut writer: PartWriter) -> Self {
        writer.batch_rows = BATCH_ROWS;
        Self { writer, matrix: None, journals: Vec::new(), rows: 0 }
    }
}

/// Replaces `columns` with the `wanted` ones of `batch`, whose texts are all in `names` already.
fn decode(
    journal: &Journal,
    wanted: &[Column],
    batch: &Batch,
    names: &mut Names,
    columns: &mut Vec<Vec<i64>>,
) {
    let mut translation = Translation::new(names);
    columns.resize(wanted.len(), Vec::new());
    for (column, cells) in wanted.iter().zip(columns) {
        let read = journal.read(batch, column, &mut translation, cells);
        read.expect("the writer defined every name that it used");
    }
}

impl MemoryPart {
    /// Adds a row.
    #[inline]
    pub fn push(&mut self, row: impl TableRow) {
        self.writer.push(row);
        self.rows += 1;
        if self.rows.is_multiple_of(SEGMENT_ROWS) {
            self.end_segment();
        }
    }

    /// Whether no row has been added.
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// Gives `each` the rows of one table so far, in the order that they were added.
    pub fn scan<R: TableRow>(&mut self, each: impl FnMut(R)) {
        self.scan_columns(R::TABLE, each);
    }

    /// Like [`Self::scan`], for a row that has only some of the columns of `table`.
    pub fn scan_columns<R: Row>(&mut self, table: Table, mut each: impl FnMut(R)) {
        self.end_segment();
        let mut columns = Vec::new();
        for journal in &self.journals {
            for batch in journal.batches(table) {
                decode(journal, R::COLUMNS, batch, &mut self.writer.names, &mut columns);
                (0..batch.rows).for_each(|index| each(R::at(&columns, index)));
            }
        }
    }

    /// Lets `keep` change each row of one table, in order, and removes those that it refuses.
    pub fn retain<R: TableRow>(&mut self, mut keep: impl FnMut(&mut R) -> bool) {
        self.end_segment();
        let mut columns = Vec::new();
        for journal in std::mem::take(&mut self.journals) {
            if journal.batches(R::TABLE).next().is_none() {
                self.journals.push(journal);
                continue;
            }
            for &table in Table::ALL {
                for batch in journal.batches(table) {
                    decode(&journal, table.columns(), batch, &mut self.writer.names, &mut columns);
                    if table != R::TABLE {
                        self.writer.push_columns(table, &mut columns);
                        continue;
                    }
                    for mut row in (0..batch.rows).map(|index| R::at(&columns, index)) {
                        if keep(&mut row) {
                            self.writer.push(row);
                        }
                    }
                }
            }
            self.end_segment();
        }
    }

    fn end_segment(&mut self) {
        let mut bytes = self.writer.take_and_end_journal();
        bytes.shrink_to_fit();
        self.journals.push(Arc::new(Journal::new(bytes)));
    }

    pub(crate) fn finish(mut self) -> Stored {
        self.end_segment();
        let (info, matrix) = (self.writer.info.into(), self.matrix.map(Arc::new));
        Stored::Memory { info, journals: self.journals, matrix }
    }
}
