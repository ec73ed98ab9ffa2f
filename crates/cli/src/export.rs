//! `latchprof export`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use latchprof_formats::{Format, export};

use crate::{input, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// A run, or a file or directory from rocprofv3, rocprof, rocprof-compute, the PyTorch
    /// profiler or PAPI
    input: PathBuf,
    /// The format to write
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    to: Target,
    /// The file or directory to create
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Target {
    /// A directory in latchprof's own format, which is small and quick to read
    Run,
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// rocprofv3's SQLite database
    Rocpd,
    /// A directory of rocprofv3's trace and statistics files
    Rocprofv3Csv,
    /// Sampled stacks, for flame graphs
    Folded,
    /// The same by the wall clock, with the stacks in which threads waited, in microseconds
    FoldedWall,
    /// A directory of regions, like papi_hl_output
    Papi,
}

pub fn run(Arguments { input, to, output }: Arguments) -> Result<()> {
    output::check_destination(&output, &input)?;
    let format = match to {
        Target::Run => Format::Run,
        Target::Perfetto => Format::Perfetto,
        Target::Rocpd => Format::Rocpd,
        Target::Rocprofv3Csv => Format::Rocprofv3Csv,
        Target::Folded => Format::Folded,
        Target::FoldedWall => Format::FoldedWall,
        Target::Papi => Format::Papi,
    };
    let warnings = export(&input::open(&input)?, format, &output)
        .with_context(|| format!("cannot export to {}", output.display()))?;
    warnings.iter().for_each(|warning| output::warning(warning));
    Ok(())
}
