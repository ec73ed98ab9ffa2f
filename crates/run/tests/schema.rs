//! The schema agrees with the manual, and with the descriptions of the kinds of event.

use std::{env, fs};

use latchprof_run::{Column, ColumnType, EventKind, Table};

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/run-format.md");
const HEADING: &str = "| table | columns |\n|---|---|\n";

fn marked(column: &Column) -> String {
    let type_mark = match column.column_type {
        ColumnType::Integer => "",
        ColumnType::Real => "†",
        ColumnType::Text => "*",
    };
    format!("`{}`{type_mark}{}", column.name, if column.optional { "?" } else { "" })
}

#[test]
fn the_manual_lists_every_column() {
    let mut rows = String::new();
    for table in Table::ALL {
        let columns: Vec<_> = table.columns().iter().map(marked).collect();
        rows += &format!("| `{}` | {} |\n", table.name(), columns.join(", "));
    }
    let manual = fs::read_to_string(MANUAL).unwrap();
    let (before, rest) = manual.split_once(HEADING).expect("the manual has a table of columns");
    let (_, after) = rest.split_once("\n\n").expect("an empty line ends the table");
    let generated = format!("{before}{HEADING}{rows}\n{after}");
    if env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(MANUAL, generated).unwrap();
    }
    assert!(
        manual == generated,
        "The table of columns in docs/run-format.md is stale. To regenerate it, run\n\
         UPDATE_DOCS=1 cargo test -p latchprof-run --test schema"
    );
}

#[test]
fn each_kind_of_event_has_the_columns_that_its_description_promises() {
    for kind in EventKind::ALL {
        let description = kind.description();
        let has = |column| description.table.has_column(column);
        assert!(has("name") && has("start_ns") && has("duration_ns"), "{kind:?}");
        assert_eq!(has("bytes"), description.bytes.is_some(), "{kind:?}");
        assert!(has("gpu") || !description.is_gpu_work, "{kind:?}");
    }
}
