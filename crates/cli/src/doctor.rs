//! `latchprof doctor`.

use anyhow::Result;
use clap::value_parser;
use latchprof_render::{Finding, doctor_json, doctor_text};

use crate::list::Format;
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// The process to examine. It is not attached to
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pid: Option<u32>,
    /// How to write the results
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let findings: Vec<_> = latchprof_record::examine(arguments.pid, crate::AGENT)?
        .into_iter()
        .map(|(name, outcome)| Finding { name, outcome })
        .collect();
    let write = if arguments.format == Format::Json { doctor_json } else { doctor_text };
    output::deliver(&write(&findings), None)
}
