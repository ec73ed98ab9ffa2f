//! `latchprof export`.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};
use clap::{Arg, Command, ValueEnum};
use latchprof_formats::{Format, export};

use crate::selection::{Narrowing, parse_ns};
use crate::{input, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// A run, or a file or directory from rocprofv3, rocprof, rocprof-compute, rpd, Nsight
    /// Systems, PyTorch, JAX or PAPI, or any Chrome trace
    input: PathBuf,
    /// The format to write. Given again with a time, like 5s, it is the end of the window
    #[arg(long, value_name = "FORMAT", required = true, ignore_case = true, value_parser = ToParser)]
    to: Vec<To>,
    /// The file or directory to create
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    #[command(flatten)]
    narrowing: Narrowing,
}

/// A value of `--to`.
#[derive(Clone, Copy)]
enum To {
    Format(Target),
    Nanoseconds(i64),
}

/// Takes a time or a format, and shows the formats in help and completions.
#[derive(Clone)]
struct ToParser;

impl TypedValueParser for ToParser {
    type Value = To;

    fn parse_ref(
        &self,
        command: &Command,
        argument: Option<&Arg>,
        value: &OsStr,
    ) -> Result<To, clap::Error> {
        match value.to_str().map(parse_ns) {
            Some(Ok(ns)) => Ok(To::Nanoseconds(ns)),
            _ => EnumValueParser::new().parse_ref(command, argument, value).map(To::Format),
        }
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(Target::value_variants().iter().filter_map(Target::to_possible_value)))
    }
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
    /// Stacks of running and waiting threads, in microseconds of wall time
    FoldedWall,
    /// A directory of regions, like papi_hl_output
    Papi,
}

pub fn run(Arguments { input, to, output, narrowing }: Arguments) -> Result<()> {
    let (to, to_ns) = match to[..] {
        [To::Format(format)] => (format, None),
        [To::Format(format), To::Nanoseconds(ns)] | [To::Nanoseconds(ns), To::Format(format)] => {
            (format, Some(ns))
        }
        _ => output::wrong_usage(
            "give --to once with a format, and at most once with a time: --to perfetto --to 5s",
        ),
    };
    let selection = narrowing.until(to_ns);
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
    let warnings = export(&input::open_narrowed(&input, &selection)?, format, &output)
        .with_context(|| format!("cannot export to {}", output.display()))?;
    warnings.iter().for_each(|warning| output::warning(warning));
    Ok(())
}
