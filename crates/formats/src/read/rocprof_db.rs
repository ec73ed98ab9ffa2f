//! rocprof v1's `results.db`.

use latchprof_run::{EventKind, Table};

use super::error::Result;
use super::layout::Rows;
use super::sink::{Sink, Subject};
use super::sqlite::{Database, quoted};

pub fn recognises(database: &Database) -> bool {
    ["KERN", "OPS", "HIP", "HSA"].iter().any(|table| database.has(table))
}

pub fn read(mut database: Database, sink: &mut Sink) -> Result<()> {
    // With counters or `--hsa-trace`, KERN has the kernels and more about them than OPS does.
    if database.has("KERN") {
        let mut columns =
            database.connection.prepare("SELECT name FROM pragma_table_info('KERN')")?;
        let unquoted = |name: String| match &*name {
            "KernelName" => "trim(KernelName, '\"') AS KernelName".into(),
            _ => quoted(&name),
        };
        let list = columns
            .query_map([], |row| row.get(0).map(unquoted))?
            .collect::<Result<Vec<_>, _>>()?
            .join(", ");
        drop(columns);
        database.add(
            Rows::KERNELS,
            &format!("SELECT {list} FROM KERN"),
            [],
            |heading| heading,
            sink,
        )?;
    }
    let tables = [
        ("HIP", Rows::CALLS),
        ("HSA", Rows::CALLS),
        ("rocTX", Rows::Markers),
        ("OPS", Rows::KERNELS),
        ("COPY", Rows::Events(EventKind::Copy)),
    ];
    for (table, rows) in tables {
        if database.has(table)
            && !(rows == Rows::KERNELS && sink.has(Subject::Table(Table::Kernels)))
        {
            let numbered = if rows == Rows::KERNELS { ", rowid AS Dispatch_Id" } else { "" };
            let rename: fn(&str) -> &str =
                |heading| if heading == "Index" { "Correlation_Id" } else { heading };
            database.add(
                rows,
                &format!("SELECT *{numbered} FROM \"{table}\""),
                [],
                rename,
                sink,
            )?;
        }
    }
    let is_known = |table: &str| {
        let mut known = tables.iter().map(|&(name, _)| name).chain(["KERN"]);
        known.any(|name| name.eq_ignore_ascii_case(table))
    };
    database.leave_out_tables(is_known, sink);
    database.finish()
}
