//! The options that `report` and `compare` share: what to count, and how to show it.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use latchprof_analysis::{Dispatches, Filter};
use latchprof_render::{Document, Length};
use latchprof_run::Selection;
use regex::Regex;

use crate::output;
use crate::selection::{HEADING, Narrowing, parse_ns};

#[derive(clap::Args)]
pub struct View {
    /// Only kernels whose demangled name contains this pattern
    #[arg(short, long, value_name = "REGEX")]
    kernel: Option<Regex>,
    /// Only these dispatches of each process, like 5, 5-9, 5- or 1,5-9
    #[arg(long, value_name = "RANGE")]
    dispatch: Option<Dispatches>,
    /// Only this GPU, by its number in the report
    #[arg(long, value_name = "N")]
    gpu: Option<u32>,
    /// The region, call or kernel that is a step, where it is not found by itself
    #[arg(long, value_name = "REGEX")]
    step: Option<Regex>,
    /// Rows in each table [default: the first few, and all in JSON and CSV]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// How to write the results
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    /// Write the results to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    narrowing: Narrowing,
    /// Only what came before this time from the start of the run, like 5s
    #[arg(long, value_name = "TIME", value_parser = parse_ns, help_heading = HEADING)]
    to: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
    Markdown,
    Html,
}

impl View {
    pub fn filter(&self) -> Filter {
        Filter {
            kernel: self.kernel.clone(),
            dispatches: self.dispatch.clone(),
            gpu: self.gpu.map(i64::from),
            step: self.step.clone(),
        }
    }

    pub fn selection(&self) -> Selection {
        self.narrowing.until(self.to)
    }

    /// Whether the results will be a page, which takes more reading of the runs.
    pub fn has_pictures(&self) -> bool {
        self.format == Format::Html
    }

    /// Refuses to write over `input`.
    pub fn protect(&self, input: &Path) -> Result<()> {
        self.output.iter().try_for_each(|file| output::check_destination(file, input))
    }

    /// Writes the results in the format that was asked for. `json` and `csv` are given `--top`.
    pub fn show<'a>(
        &self,
        warnings: &[String],
        document: impl FnOnce(Length) -> Document<'a>,
        json: impl FnOnce(Option<usize>) -> String,
        csv: impl FnOnce(Option<usize>) -> String,
    ) -> Result<()> {
        let top = self.top.map(usize::from);
        let document = |unless_asked| document(top.map_or(unless_asked, Length::Top));
        let results = match self.format {
            Format::Text => document(Length::Brief).to_text(),
            Format::Markdown => document(Length::Brief).to_markdown(),
            Format::Html => document(Length::Long).to_html(),
            Format::Json => json(top),
            Format::Csv => {
                // CSV has no place for warnings.
                warnings.iter().for_each(|warning| output::warning(warning));
                csv(top)
            }
        };
        output::deliver(&results, self.output.as_deref())
    }
}
