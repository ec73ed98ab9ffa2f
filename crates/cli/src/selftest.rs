//! `latchprof selftest`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use latchprof_render::{SelftestRow, SelftestTable, selftest_json};
use latchprof_selftest::{Check, TIME_LIMIT, check_all, machine};

use crate::list::Format;
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// Test as this process's user, with its libraries and environment. It is not attached to
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pid: Option<u32>,
    /// Fail a check whose test program runs for longer than this [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = crate::record::parse_duration)]
    time_limit: Option<Duration>,
    /// How to write the results
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
}

pub fn run(Arguments { pid, time_limit, format }: Arguments) -> Result<ExitCode> {
    let (mut rows, mut table, mut written) = (Vec::new(), SelftestTable::new(machine()), Ok(()));
    check_all(pid, time_limit.unwrap_or(TIME_LIMIT), |Check { name, gpu, outcome }| {
        let row = SelftestRow { name, gpu, outcome };
        // Each row is shown at once, in case the next one takes the machine down.
        if format == Format::Text && written.is_ok() {
            written = output::deliver(&table.lines_of(&row), None);
        }
        rows.push(row);
    })?;
    written?;
    if format == Format::Json {
        output::deliver(&selftest_json(&machine(), &rows), None)?;
    }
    let works = rows.iter().all(|row| row.outcome.is_ok());
    Ok(if works { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
