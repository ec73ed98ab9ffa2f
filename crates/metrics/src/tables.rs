//! The numbers and labels that rocprof-compute 3.3 gives to our metrics.

use std::sync::Arc;

use crate::arch::{Arch, Archs};

const TABLES: &str = include_str!("../catalogue/rocprof-compute.tables");

/// What a table shows of each metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shown {
    /// Its average, minimum and maximum.
    Range,
    /// Its average alone.
    Average,
    /// Its average and its peak.
    Peak,
    /// Its average, as a whole number.
    Rounded,
}

/// One of its tables.
#[derive(Debug, PartialEq, Eq)]
pub struct Table {
    /// Like `2.1`.
    pub number: &'static str,
    /// Its own.
    pub title: &'static str,
    /// That of its block.
    pub block_title: &'static str,
    /// Its columns.
    pub shown: Shown,
}

/// Where it shows a metric.
#[derive(Clone, Debug)]
pub struct Place {
    /// The table.
    pub table: Arc<Table>,
    /// From 0. In a table of L2 channels it is the channel.
    pub row: usize,
    /// From 0. Only tables of channels have several metrics in a row.
    pub column: usize,
    /// What it is called there.
    pub label: &'static str,
}

impl Place {
    /// Like `2.1.14`.
    pub fn number(&self) -> String {
        format!("{}.{}", self.table.number, self.row)
    }
}

/// Each place on this architecture, in order, with the id of its metric.
pub(crate) fn places(arch: Arch) -> Vec<(&'static str, Place)> {
    let (mut places, mut block_title, mut table, mut row) = (Vec::new(), "", None, 0);
    for line in TABLES.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#')) {
        let (key, text) = line.split_once('=').expect("each line has a label");
        let (key, archs) = Archs::split_from(key).expect("its GPUs are known");
        let text = text.trim();
        match key.split_whitespace().collect::<Vec<_>>()[..] {
            ["block", _] => block_title = text,
            ["table", number, ref rest @ ..] => {
                let shown = match rest {
                    ["average"] => Shown::Average,
                    ["peak"] => Shown::Peak,
                    ["rounded"] => Shown::Rounded,
                    _ => Shown::Range,
                };
                let new = || Arc::new(Table { number, title: text, block_title, shown });
                (table, row) = (archs.has(arch).then(new), 0);
            }
            ref ids => {
                let Some(table) = table.as_ref().filter(|_| archs.has(arch)) else { continue };
                let labels = text.split(" | ").chain(std::iter::repeat(text));
                for (column, (&id, label)) in ids.iter().zip(labels).enumerate() {
                    places.push((id, Place { table: table.clone(), row, column, label }));
                }
                row += 1;
            }
        }
    }
    places
}
