//! The options that choose metrics, which several commands share.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use latchprof_analysis::metrics::{Overrides, Request};
use latchprof_metrics::{Catalogue, Normalisation, Selection};

pub const METRICS_HEADING: &str = "Hardware counters";
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct MetricOptions {
    /// Show these metrics: rocprof-compute's numbers like 2 or 17.2, ids like l2 or l2.hit_rate,
    /// 4 for the roofline, or all
    #[arg(short, long, value_name = "BLOCK", num_args = 1.., help_heading = METRICS_HEADING)]
    block: Vec<String>,
    /// Give counts per_kernel, per_wave, per_cycle or per_second
    #[arg(short, long, value_name = "UNIT", default_value = "per_kernel", help_heading = METRICS_HEADING)]
    normalise: Normalisation,
    /// Correct the GPU's description, like chiplets=8,clock_mhz=2100. `-b 1` shows it
    #[arg(long, value_name = "KEY=VALUE,...", help_heading = METRICS_HEADING)]
    machine: Option<Overrides>,
    /// Add the metrics that this file defines
    #[arg(long, value_name = "FILE", help_heading = METRICS_HEADING)]
    metrics: Vec<PathBuf>,
}

/// With the metrics that `files` define.
pub fn catalogue(files: &[PathBuf]) -> Result<Catalogue> {
    files.iter().try_fold(Catalogue::built_in(), |catalogue, path| {
        let (name, mut bytes) = (path.display().to_string(), Vec::new());
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(
            bytes.len() as u64 <= MAX_FILE_BYTES,
            "{name} is past the limit of 1 MB for a file of metrics; split it"
        );
        Ok(catalogue.with_file(&name, &latchprof_text::read_to_string(&*bytes)?)?)
    })
}

/// Words may also be joined by commas.
pub fn selection(words: &[String]) -> Selection {
    let words = words.iter().flat_map(|word| word.split(',')).map(str::trim);
    Selection(words.filter(|word| !word.is_empty()).map(String::from).collect())
}

impl MetricOptions {
    /// `-b` takes every word after it, so also any inputs that come last.
    pub fn take_inputs(&mut self) -> Vec<PathBuf> {
        let is_block = |word: &String| !word.contains('/') && !Path::new(word).exists();
        let blocks = self.block.iter().rposition(is_block).map_or(1, |last| last + 1);
        self.block.drain(blocks.min(self.block.len())..).map(PathBuf::from).collect()
    }

    pub fn request(&self) -> Result<Request> {
        let files = Some(&self.metrics).filter(|files| !files.is_empty());
        Ok(Request {
            catalogue: files.map(|files| catalogue(files)).transpose()?.map(Into::into),
            selection: selection(&self.block),
            normalisation: self.normalise,
            overrides: self.machine.clone().unwrap_or_default(),
            ..Request::default()
        })
    }
}
