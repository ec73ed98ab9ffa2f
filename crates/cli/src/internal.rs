//! `latchprof internal`: what the Python package, the region library and the tests ask of the program.
//! It is no public interface.

use std::io::{BufRead, BufWriter, Write, stdin, stdout};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use latchprof_analysis::metrics::{Request, explain};
use latchprof_analysis::{Filter, Share, Totals};
use latchprof_gpu_events::ADMITTED;
use latchprof_record::{AGENT_NAME, install_library};
use latchprof_render::report_json;
use latchprof_selftest::{Feature, Gate};

use crate::input;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Subcommand)]
pub enum Step {
    /// Write the library that marks regions
    RegionLibrary,
    /// Put the agent into the cache, and write its path, or else why that fails
    Agent,
    /// Test counters as a process would use them on a model of GPU, and write the outcome
    Admit { pid: u32, model: u64 },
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
        Step::Agent => match install_library(AGENT_NAME, crate::AGENT) {
            Ok(path) => output.write_all(path.as_os_str().as_bytes())?,
            Err(why) => output.write_all(why.as_bytes())?,
        },
        Step::Admit { pid, model } => {
            let refusal = Gate::new(Feature::Counters, |_| {}).for_own_counting(pid, model).err();
            output.write_all(refusal.as_deref().unwrap_or(ADMITTED).as_bytes())?;
        }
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
