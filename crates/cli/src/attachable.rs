//! `latchprof attachable`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};
use latchprof_record::{Signals, become_attachable};

use crate::output;
use crate::record::status_of_failed_start;

const CONSENT: &[u8] = include_bytes!(env!("CONSENT_LIBRARY"));

#[derive(clap::Args)]
#[command(override_usage = "latchprof attachable -- <COMMAND>...")]
#[command(
    after_help = "The program takes latchprof's place, and nothing is recorded until you attach.

Example:
  srun latchprof attachable -- python train.py"
)]
pub struct Arguments {
    /// The program to start, and its arguments
    #[arg(trailing_var_arg = true, required = true)]
    command: Vec<OsString>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let (program, rest) = arguments.command.split_first().context("no program was given")?;
    let error = become_attachable(program, rest, CONSENT, &Signals::take_over()?, output::warning);
    let status = status_of_failed_start(&error.cause);
    output::error(&error.into());
    Ok(status.into())
}
