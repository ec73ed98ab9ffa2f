//! `latchprof internal`: what the Python package and the tests ask of the program. It is no public interface.

use std::io::{BufRead, BufWriter, Write, stdin, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use latchprof_analysis::metrics::{Request, explain};
use latchprof_analysis::{Filter, Share, Totals};
use latchprof_render::report_json;

use crate::input;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Subcommand)]
pub enum Step {
    /// Write the library that marks regions
    RegionLibrary,
    /// Write the code object that `selftest` runs on an AMD GPU
    SelftestCode { architecture: String },
    /// Write a line for each share of a run
    Plan { run: PathBuf },
    /// Turn one of those lines into its totals
    Read { run: PathBuf },
    /// Turn several totals into one
    Merge { run: PathBuf },
    /// Turn all totals into the report
    Finish { run: PathBuf },
}

fn merged() -> Result<Totals> {
    let (mut input, mut totals) = (stdin().lock(), Totals::default());
    while !input.fill_buf()?.is_empty() {
        let version: String = rmp_serde::from_read(&mut input)?;
        ensure!(
            version == VERSION,
            "one worker has latchprof {version} and another {VERSION}; install the same on all"
        );
        totals.merge(rmp_serde::from_read(&mut input)?);
    }
    Ok(totals)
}

fn write(totals: &Totals, output: &mut impl Write) -> Result<()> {
    rmp_serde::encode::write(output, VERSION)?;
    Ok(rmp_serde::encode::write_named(output, totals)?)
}

pub fn run(step: Step) -> Result<()> {
    let (mut output, filter) = (BufWriter::new(stdout().lock()), Filter::default());
    match step {
        Step::RegionLibrary => output.write_all(crate::REGION_LIBRARY)?,
        Step::SelftestCode { architecture } => {
            let code = latchprof_selftest::code_object(&architecture);
            output.write_all(&code.context("there is no test kernel for that GPU")?)?;
        }
        Step::Plan { run } => {
            let run = input::open(&run)?;
            for share in Share::plan(&run)? {
                writeln!(output, "{}", serde_json::to_string(&(run.part_count(), share))?)?;
            }
        }
        Step::Read { run } => {
            let ((size, share), run): ((usize, Share), _) =
                (serde_json::from_reader(stdin())?, input::open(&run)?);
            ensure!(
                size == run.part_count(),
                "the run has gained a process; wait until its recording has ended"
            );
            write(&Totals::of(&run, &share, &filter)?, &mut output)?;
        }
        Step::Merge { .. } => write(&merged()?, &mut output)?,
        Step::Finish { run } => {
            let mut summary = merged()?.finish(&filter);
            summary.metrics =
                explain(&input::open(&run)?, &filter, &Request::default(), &mut summary.warnings)?;
            output.write_all(report_json(&summary, None).as_bytes())?;
        }
    }
    Ok(output.flush()?)
}
