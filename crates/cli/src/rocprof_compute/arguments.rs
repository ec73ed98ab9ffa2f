//! That tool's flags.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::{ContextKind, ErrorKind};
use clap::{ArgAction, ArgMatches, Parser};
use latchprof_analysis::metrics::Overrides;
use latchprof_metrics::{Arch, Normalisation};

use crate::list::Format;
use crate::output::wrong_usage;

const TIME_UNITS: [(&str, f64); 4] = [("s", 1e9), ("ms", 1e6), ("us", 1e3), ("ns", 1.0)];

/// Print rocprof-compute's tables. As in that tool, they take the chosen dispatches together
#[derive(Parser)]
#[command(name = "latchprof rocprof-compute analyze", no_binary_name = true, max_term_width = 100)]
#[command(after_help = "Example:
  latchprof rocprof-compute analyze -p workloads/app/MI300X -b 2")]
pub struct Analyze {
    /// A workload. With several, the first is the baseline
    #[arg(short, long, value_name = "DIR", num_args = 1.., required_unless_present = "list_metrics")]
    path: Vec<PathBuf>,
    /// Only these kernels, by their rank in --list-stats. The n-th -k goes with the n-th -p
    #[arg(short, long, value_name = "N", num_args = 1..)]
    kernel: Vec<usize>,
    /// Only these dispatches, by their row in --list-stats, or those after one, like '> 5'
    #[arg(short, long, value_name = "N", num_args = 1.., value_parser = parse_rows)]
    dispatch: Vec<Rows>,
    /// Only these GPUs
    #[arg(long, value_name = "N", num_args = 1..)]
    gpu_id: Vec<i64>,
    /// Only these blocks, tables or metrics, like 2, 17.2 or 2.1.14
    #[arg(short, long, value_name = "ID", num_args = 1..)]
    pub block: Vec<String>,
    /// Give counts per_kernel, per_wave, per_cycle or per_second
    #[arg(short, long, value_name = "UNIT", default_value = "per_kernel")]
    pub normal_unit: Normalisation,
    /// Give times in s, ms, us or ns
    #[arg(short, long, value_name = "UNIT", default_value = "ns", value_parser = parse_time_unit)]
    pub time_unit: (&'static str, f64),
    /// Digits after the point
    #[arg(long, value_name = "N", default_value = "2")]
    pub decimal: u8,
    /// Rows in the lists of kernels and dispatches
    #[arg(long, value_name = "N", default_value = "10")]
    pub max_stat_num: usize,
    /// List all kernels and dispatches, and no metrics
    #[arg(long)]
    pub list_stats: bool,
    /// List the metrics of a GPU, like gfx942
    #[arg(long, value_name = "ARCH")]
    pub list_metrics: Option<Arch>,
    /// Also write each table to a CSV file in this directory
    #[arg(long, value_name = "DIR")]
    pub save_dfs: Option<PathBuf>,
    /// Correct the GPU's description, like num_xcd:8,max_sclk:2100
    #[arg(long, visible_alias = "machine", value_name = "KEY:VALUE,...")]
    pub specs_correction: Option<Overrides>,
    /// Write the results to this file
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// How to write the results
    #[arg(long, default_value = "text", ignore_case = true)]
    pub format: Format,
    /// There is no log to silence
    #[arg(short, long, hide = true, action = ArgAction::Count)]
    quiet: u8,
}

/// A word of `-d`.
#[derive(Clone, Copy)]
pub enum Rows {
    One(usize),
    After(usize),
}

fn parse_rows(text: &str) -> Result<Rows, &'static str> {
    let rows = match text.trim().strip_prefix('>') {
        Some(last) => last.trim().parse().map(Rows::After),
        None => text.parse().map(Rows::One),
    };
    rows.map_err(|_| "expected a row like 5, or '> 5'")
}

fn parse_time_unit(text: &str) -> Result<(&'static str, f64), &'static str> {
    TIME_UNITS.into_iter().find(|(name, _)| *name == text).ok_or("expected s, ms, us or ns")
}

/// One `-p`, with its filters.
pub struct Source {
    pub path: PathBuf,
    pub ranks: Vec<usize>,
    /// Whether one `-k` is for all workloads.
    pub are_ranks_shared: bool,
    pub rows: Vec<Rows>,
    pub gpus: Vec<i64>,
}

/// The words of a flag for each of `paths` workloads.
fn dealt<T: Clone + Send + Sync + 'static>(
    all: &ArgMatches,
    id: &str,
    paths: usize,
) -> Vec<Vec<T>> {
    let uses = all.get_occurrences::<T>(id).into_iter().flatten();
    let uses: Vec<Vec<T>> = uses.map(|words| words.cloned().collect()).collect();
    match uses.len() {
        count if count == paths => uses,
        count if count <= 1 || paths <= 1 => vec![uses.concat(); paths],
        count => wrong_usage(&format!(
            "--{} is given {count} times for {paths} workloads; give it once, or once for each",
            id.replace('_', "-")
        )),
    }
}

/// The flags of one mode. It ends the program if they are wrong.
pub fn read<T: Parser>(words: &[OsString]) -> (T, ArgMatches) {
    let matches = T::command().try_get_matches_from(words).unwrap_or_else(|error| {
        match error.get(ContextKind::InvalidArg).map(ToString::to_string) {
            Some(flag) if error.kind() == ErrorKind::UnknownArgument && flag.starts_with('-') => {
                wrong_usage(&format!(
                    "latchprof does not have the flag {}. Remove it; --help lists those that it has",
                    latchprof_render::printable(&flag)
                ))
            }
            _ => error.exit(),
        }
    });
    (T::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()), matches)
}

/// The flags of `analyze`, and what they ask of each workload.
pub fn parse(words: &[OsString]) -> (Analyze, Vec<Source>) {
    let (arguments, matches) = read::<Analyze>(words);
    let paths = arguments.path.len();
    let are_ranks_shared =
        matches.get_occurrences::<usize>("kernel").is_some_and(|uses| uses.len() == 1);
    let filters = (dealt(&matches, "kernel", paths).into_iter())
        .zip(dealt(&matches, "dispatch", paths))
        .zip(dealt(&matches, "gpu_id", paths));
    let sources = arguments.path.iter().zip(filters).map(|(path, ((ranks, rows), gpus))| Source {
        path: path.clone(),
        ranks,
        are_ranks_shared,
        rows,
        gpus,
    });
    let sources = sources.collect();
    (arguments, sources)
}
