//! Querying a database that may be cut short, without leaving a trace beside it.

use std::borrow::Cow;
use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rusqlite::types::{FromSql, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row};
use tempfile::NamedTempFile;

use super::error::{CellValue, Problem, Result, RowError};
use super::layout::{Layout, Rows};
use super::numbers;
use super::omissions::Reason;
use super::sink::Sink;
use super::table::{Cells, TableReader};
use super::text::Progress;

pub const MAGIC: &[u8] = b"SQLite format 3\0";
const PROGRESS_EVERY_ROWS: u64 = 1 << 14;
/// Roughly, with its share of the tables that are joined to it.
const BYTES_PER_ROW: u64 = 250;

impl From<rusqlite::Error> for Problem {
    fn from(error: rusqlite::Error) -> Self {
        let message = match error {
            _ if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => {
                return Self::CutShort;
            }
            rusqlite::Error::SqlInputError { msg, .. } => msg,
            _ if error.to_string().starts_with("no such ") => error.to_string(),
            _ => return Self::new(format!("cannot read the database: {error}")),
        };
        Self::new(format!(
            "its tables are not as its profiler writes them ({message}). Use the original file"
        ))
    }
}

pub struct Database<'a> {
    pub connection: Connection,
    /// Views are left alone, since they can run any query.
    pub tables: Vec<String>,
    progress: Progress<'a>,
    bytes: u64,
    rows_read: Cell<u64>,
    is_cut_short: bool,
}

pub fn quoted(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

/// SQLite would fill the rest of a page that was cut with zeros, and so make up a row. For such a
/// file, this is a temporary copy of its whole pages.
fn without_cut_page(path: &Path, page_bytes: u64, bytes: u64) -> Result<Option<NamedTempFile>> {
    if page_bytes == 0 || bytes.is_multiple_of(page_bytes) {
        return Ok(None);
    }
    let copy = || {
        let mut copy = NamedTempFile::new()?;
        io::copy(&mut File::open(path)?.take(bytes - bytes % page_bytes), copy.as_file_mut())?;
        io::Result::Ok(Some(copy))
    };
    copy().map_err(|error| {
        Problem::new(format!(
            "it is truncated, and a copy of what is whole failed ({error}); \
            set TMPDIR to a directory with room for it"
        ))
    })
}

impl<'a> Database<'a> {
    pub fn open(path: &Path, progress: Progress<'a>) -> Result<Self> {
        let (bytes, mut header) = (path.metadata()?.len(), [0; 32]);
        File::open(path)?.read_exact(&mut header).map_err(|_| Problem::CutShort)?;
        // The size of a page is big-endian, with 1 for 65536.
        let page_bytes = u64::from(header[16]) << 8 | u64::from(header[17]) << 16;
        let [.., a, b, c, d] = header;
        let is_cut_short = u64::from(u32::from_be_bytes([a, b, c, d])) * page_bytes > bytes;
        // The connection keeps it open after it is removed.
        let copy = without_cut_page(path, page_bytes, bytes)?;
        let path = copy.as_ref().map_or(path, NamedTempFile::path);
        let escaped: String =
            path.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
        let mut log = path.as_os_str().to_owned();
        log.push("-wal");
        let mode = if Path::new(&log).exists() { "mode=ro" } else { "immutable=1" };
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
            | OpenFlags::SQLITE_OPEN_URI
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(format!("file:{escaped}?{mode}"), flags)?;
        // The first setting lets SQLite open a file that is shorter than its header says.
        connection.execute_batch("PRAGMA writable_schema = ON; PRAGMA trusted_schema = OFF")?;
        let mut names = connection
            .prepare("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")?;
        let tables = names.query_map([], |row| row.get(0))?.map_while(Result::ok).collect();
        drop(names);
        Ok(Self { connection, tables, progress, bytes, rows_read: Cell::new(0), is_cut_short })
    }

    pub fn has(&self, table: &str) -> bool {
        self.tables.iter().any(|name| name.eq_ignore_ascii_case(table))
    }

    /// Adds the result of `query`, as far as the file is whole. `rename` gives the columns'
    /// headings, if they are not those of rocprof's CSV already.
    pub fn add(
        &mut self,
        rows: Rows,
        query: &str,
        parameters: impl Params,
        rename: fn(&str) -> &str,
        sink: &mut Sink,
    ) -> Result<()> {
        let add = || {
            let mut statement = self.connection.prepare(query)?;
            let headings = statement.column_names().map(|name| rename(name).into()).collect();
            let mut table = TableReader::new(Layout::new(headings), rows);
            let mut results = statement.query(parameters)?;
            while let Some(row) = results.next()? {
                table.add(row, false, sink).map_err(|error| {
                    Problem::new(format!("in a row of {}, {error}", rows.title()))
                })?;
                self.count_row();
            }
            Ok(())
        };
        let result = { add }();
        self.unless_cut_short(result)
    }

    /// Gives `each` the result of `query`, as far as the file is whole, unless `table` is absent.
    /// An error names the row by the query's first column, which has to be `table`'s `rowid`.
    pub fn scan(
        &mut self,
        table: &str,
        query: &str,
        mut each: impl FnMut(Record) -> Result<(), RowError>,
    ) -> Result<()> {
        if !self.has(table) {
            return Ok(());
        }
        let mut scan = || {
            let mut statement = self.connection.prepare(query)?;
            let mut results = statement.query([])?;
            while let Some(row) = results.next()? {
                each(Record(row)).map_err(|error| {
                    let id = row.get::<_, i64>(0).unwrap_or_default();
                    Problem::new(format!("in row {id} of table {table}, {error}"))
                })?;
                self.count_row();
            }
            Ok(())
        };
        let result = scan();
        self.unless_cut_short(result)
    }

    fn count_row(&self) {
        let rows = self.rows_read.get() + 1;
        self.rows_read.set(rows);
        if rows.is_multiple_of(PROGRESS_EVERY_ROWS) {
            (self.progress)(((rows * BYTES_PER_ROW) as f64 / self.bytes as f64).min(0.99));
        }
    }

    /// A file that is cut short can fail in any way, which [`Self::finish`] reports once.
    fn unless_cut_short(&mut self, result: Result<()>) -> Result<()> {
        self.is_cut_short |= matches!(result, Err(Problem::CutShort));
        if self.is_cut_short { Ok(()) } else { result }
    }

    /// The one value that `query` gives, or `None` if it gives none or fails.
    pub fn value<T: FromSql>(&self, query: &str) -> Option<T> {
        self.connection.query_row(query, [], |row| row.get(0)).ok()
    }

    /// A query's list of `columns`, with `NULL` for each that this version of `table` lacks.
    pub fn columns_or_null(&self, table: &str, columns: &str) -> String {
        let or_null = |column| {
            let query =
                format!("SELECT 1 FROM pragma_table_info('{table}') WHERE name = '{column}'");
            if self.value::<i64>(&query).is_some() { column } else { "NULL" }
        };
        Vec::from_iter(columns.split(',').map(str::trim).map(or_null)).join(", ")
    }

    /// Notes the rows that `from`, the rest of a query, selects as left out. A query that fails has
    /// met a table that is absent or cut short, which is told in other ways.
    pub fn leave_out(&self, what: &str, from: &str, sink: &mut Sink) {
        let query = format!("SELECT count(*) FROM {from}");
        let count = self.connection.query_row(&query, [], |row| row.get::<_, i64>(0));
        sink.omissions.add(Reason::UnreadRecord, what, count.unwrap_or(0).unsigned_abs());
    }

    /// Notes the rows of every table that is not `is_known` as left out.
    pub fn leave_out_tables(&self, is_known: impl Fn(&str) -> bool, sink: &mut Sink) {
        for table in &self.tables {
            if !table.starts_with("sqlite_") && !is_known(table) {
                self.leave_out(&format!("rows of table {table}"), &quoted(table), sink);
            }
        }
    }

    pub fn finish(self) -> Result<()> {
        if self.is_cut_short { Err(Problem::CutShort) } else { Ok(()) }
    }
}

/// A row that [`Database::scan`] gives, whose cells are taken by their place in the query.
pub struct Record<'a>(&'a Row<'a>);

impl Record<'_> {
    pub fn text(&self, place: usize) -> Cow<'_, str> {
        self.0.text(place)
    }

    /// The `N` columns from `first` on, each of which is a whole number or empty.
    pub fn integers<const N: usize>(&self, first: usize) -> Result<[Option<i64>; N], RowError> {
        let mut numbers = [None; N];
        for (number, place) in numbers.iter_mut().zip(first..) {
            *number = self.0.integer(place).map_err(|error| {
                let heading = self.0.as_ref().column_name(place).unwrap_or_default();
                RowError::Cell(Box::new((heading.into(), error)))
            })?;
        }
        Ok(numbers)
    }
}

impl Cells for Row<'_> {
    fn text(&self, place: usize) -> Cow<'_, str> {
        self.get_ref(place)
            .ok()
            .and_then(|value| value.as_bytes().ok())
            .map_or("".into(), String::from_utf8_lossy)
    }

    #[inline]
    fn integer(&self, place: usize) -> CellValue<i64> {
        match self.get_ref(place) {
            Ok(ValueRef::Integer(number)) => Ok(Some(number)),
            Ok(ValueRef::Real(number)) => Ok(Some(number as i64)),
            Ok(ValueRef::Text(text)) => numbers::integer(text),
            _ => Ok(None),
        }
    }

    fn real(&self, place: usize) -> CellValue<f64> {
        match self.get_ref(place) {
            Ok(ValueRef::Integer(number)) => Ok(Some(number as f64)),
            Ok(ValueRef::Real(number)) => Ok(Some(number)),
            Ok(ValueRef::Text(text)) => numbers::real(text, b','),
            _ => Ok(None),
        }
    }
}
