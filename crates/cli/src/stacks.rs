//! `latchprof stacks`.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{ValueEnum, value_parser};
use latchprof_analysis::stacks::Stacks;
use latchprof_record::Inspector;
use latchprof_render::{stacks, stacks_json};

use crate::output;

/// A finding has to hold at the first look and at this many more.
const FURTHER_LOOKS: u32 = 4;

#[derive(clap::Args)]
pub struct Arguments {
    /// The job: these processes and their descendants
    #[arg(required = true, value_name = "PID", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pids: Vec<u32>,
    /// How long a wait has to last to be a finding
    #[arg(short, long, value_name = "TIME", default_value = "500ms")]
    #[arg(value_parser = crate::record::parse_duration)]
    duration: Duration,
    /// Show every stack in full, idle threads' too
    #[arg(short, long)]
    all: bool,
    /// Where perf is forbidden, stop each running thread for a moment to get its stack
    #[arg(long)]
    stop: bool,
    /// How to write the results
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    /// Write the results to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
    Html,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let mut inspector = Inspector::new(&arguments.pids, arguments.stop)?;
    let mut looks = vec![inspector.look()?];
    let (mut found, began) = (Stacks::of(&looks), Instant::now());
    for _ in 0..FURTHER_LOOKS {
        if found.findings.is_empty() {
            break;
        }
        sleep(arguments.duration / FURTHER_LOOKS);
        match inspector.look() {
            Ok(look) => looks.push(look),
            Err(error) => {
                found.findings.clear();
                found.warnings.push(format!("These stacks are from a moment ago: {error}."));
                break;
            }
        }
        found = Stacks::of(&looks);
    }
    let document = || stacks(&found, began.elapsed(), arguments.all);
    let results = match arguments.format {
        Format::Text => document().to_text(),
        Format::Markdown => document().to_markdown(),
        Format::Html => document().to_html(),
        Format::Json => stacks_json(&found),
    };
    output::deliver(&results, arguments.output.as_deref())
}
