//! `latchprof rocprof-compute`: its mode `analyze`, and the way to `profile`.

mod arguments;
mod choice;
mod dispatches;
mod profile;
mod system;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use latchprof_analysis::Filter;
use latchprof_analysis::metrics::{Request, explain, launches};
use latchprof_metrics::Catalogue;
use latchprof_render::rocprof_compute::{self, Frame, Style, Workload};

use self::arguments::{Analyze, Source};
use crate::list::Format;
use crate::{input, metric_options, output};

fn load(
    source: &Source,
    arguments: &Analyze,
    baseline: Option<&Workload>,
    warnings: &mut Vec<String>,
) -> Result<Workload> {
    let run = input::open(&source.path)?;
    let mut workload = choice::choose(source, launches(&run, warnings)?, baseline, warnings)?;
    if !arguments.list_stats {
        let mut request = Request {
            selection: metric_options::selection(&arguments.block),
            normalisation: arguments.normal_unit,
            pool: true,
            rows: Some(workload.launches.iter().map(|launch| launch.row).collect()),
            overrides: arguments.specs_correction.clone().unwrap_or_default(),
            ..Request::default()
        };
        baseline.iter().flat_map(|first| &first.metrics).for_each(|first| request.follow(first));
        warnings.extend(choice::pooling(&workload));
        workload.metrics = explain(&run, &Filter::default(), &request, warnings)?;
    }
    Ok(workload)
}

fn save(frames: &[Frame], directory: &Path) -> Result<()> {
    std::fs::create_dir_all(directory)
        .with_context(|| format!("cannot make {}", directory.display()))?;
    let save =
        |frame: &Frame| output::deliver(&frame.csv(), Some(&directory.join(frame.file_name())));
    frames.iter().try_for_each(save)
}

pub fn run(words: Vec<OsString>) -> Result<ExitCode> {
    match words.split_first() {
        Some((mode, rest)) if mode == "profile" => profile::run(arguments::read(rest).0),
        Some((mode, rest)) if mode == "analyze" => analyze(rest).map(|()| ExitCode::SUCCESS),
        Some((flag, _)) if flag == "-h" || flag == "--help" => {
            output::say("For the other mode, see: latchprof rocprof-compute profile --help\n");
            analyze(&words[..1]).map(|()| ExitCode::SUCCESS)
        }
        _ => {
            output::wrong_usage("of rocprof-compute's modes, latchprof has `profile` and `analyze`")
        }
    }
}

fn analyze(words: &[OsString]) -> Result<()> {
    let (arguments, sources) = arguments::parse(words);
    if let Some(arch) = arguments.list_metrics {
        let text = rocprof_compute::catalogue(&Catalogue::built_in().on(arch));
        return output::deliver(&text, arguments.output.as_deref());
    }
    let (mut workloads, mut warnings) = (Vec::new(), Vec::new());
    for (source, number) in sources.iter().zip(1..) {
        let mut destinations = arguments.output.iter().chain(&arguments.save_dfs);
        destinations.try_for_each(|place| output::check_destination(place, &source.path))?;
        let mut of_source = Vec::new();
        let workload = load(source, &arguments, workloads.first(), &mut of_source);
        workloads.push(workload.with_context(|| source.path.display().to_string())?);
        let prefix = if sources.len() > 1 { format!("In [{number}]: ") } else { String::new() };
        warnings.extend(of_source.iter().map(|warning| format!("{prefix}{warning}")));
    }
    let style = Style {
        decimals: arguments.decimal.into(),
        time: arguments.time_unit,
        rows: if arguments.list_stats { usize::MAX } else { arguments.max_stat_num },
    };
    let frames = rocprof_compute::frames(&workloads, style);
    arguments.save_dfs.iter().try_for_each(|directory| save(&frames, directory))?;
    let results = match arguments.format {
        Format::Json => rocprof_compute::json(&workloads, &frames, &warnings),
        Format::Text => {
            warnings.iter().for_each(|warning| output::warning(warning));
            rocprof_compute::text(&workloads, &frames)
        }
    };
    output::deliver(&results, arguments.output.as_deref())
}
