//! The workload directories of rocprof-compute and Omniperf.

mod machine;
mod pass;
mod pc_samples;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use latchprof_analysis::metrics::join_passes;
use latchprof_run::Gpu;
use rustc_hash::FxHashSet;

use super::csv;
use super::error::{Problem, ReadError};
use super::omissions::Reason;
use super::sink::Sink;
use super::source::{Format, Source};
use super::text::{Progress, Text};

/// What a file is to its workload, in the order that they are read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    /// Every pass.
    JoinedPasses,
    /// A run without counters, so with the truest times.
    Times,
    /// By its number.
    Pass(u32),
    /// The pass that accumulates this level.
    Level(String),
    Machine,
    Roofs,
    /// The ranges of a framework's operators. Every pass repeats them, so only the first is read.
    Markers,
}

impl Role {
    fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?.to_ascii_lowercase();
        let stem = name.strip_suffix(".gz").unwrap_or(&name).strip_suffix(".csv")?;
        let pass = stem.strip_prefix("results_").unwrap_or(stem);
        let pass = pass.strip_prefix("pmc_perf_").unwrap_or(pass);
        let level = pass.strip_suffix("_accum").unwrap_or(pass);
        let is_word = level.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        Some(match stem {
            "pmc_perf" => Self::JoinedPasses,
            "timestamps" => Self::Times,
            "sysinfo" => Self::Machine,
            "roofline" => Self::Roofs,
            _ if stem.ends_with("marker_api_trace") => Self::Markers,
            _ if stem.contains("pmc_perf_")
                && let Ok(number) = pass.parse() =>
            {
                Self::Pass(number)
            }
            _ if level.starts_with("sq") && level.contains("_level") && is_word => {
                Self::Level(level.to_ascii_uppercase())
            }
            _ => return None,
        })
    }
}

fn paths(directory: &Path) -> impl Iterator<Item = PathBuf> {
    directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// Those to read. A joined file stands for all passes but the levels' old side files.
///
/// Where the passes are `results_` files, rocprof-compute joins them only when it analyses them.
/// The passes are read then, so that figures do not depend on whether it has.
fn files(directory: &Path) -> Vec<(Role, PathBuf)> {
    let mut files: Vec<_> =
        paths(directory).filter_map(|path| Some((Role::of(&path)?, path))).collect();
    files.sort();
    files.dedup_by(|later, first| later.0 == first.0);
    let is_result = |path: &Path| file_name(path).starts_with("results_");
    if files.iter().any(|(role, path)| matches!(role, Role::Pass(_)) && is_result(path)) {
        files.retain(|(role, _)| *role != Role::JoinedPasses);
    }
    if matches!(files.first(), Some((Role::JoinedPasses, _))) {
        files.retain(|(role, path)| match role {
            Role::Level(_) => !is_result(path),
            role => !matches!(role, Role::Times | Role::Pass(_)),
        });
    }
    files
}

fn read_markers(path: &Path, progress: Progress, sink: &mut Sink) -> Result<(), ReadError> {
    let source = Source::identify(path).map_err(|problem| problem.in_file(path))?;
    if source.is_none_or(|source| source.format != Format::CsvTrace) {
        sink.omissions.add(Reason::UnreadFile, &file_name(path), 1);
        return Ok(());
    }
    let result = Text::open(path, progress).and_then(|text| csv::read(text, None, sink));
    sink.end_file(path, result)
}

pub fn is_at(directory: &Path) -> bool {
    let roles: Vec<_> = files(directory).into_iter().map(|(role, _)| role).collect();
    roles.iter().any(|role| match role {
        Role::Level(_) => roles.contains(&Role::Machine),
        role => matches!(role, Role::JoinedPasses | Role::Pass(_)),
    })
}

/// The workload that `file` stands for, if it is the joined file or the machine's description.
pub fn around(file: &Path) -> Option<&Path> {
    let parent = file.parent().filter(|parent| !parent.as_os_str().is_empty());
    let is_main = matches!(Role::of(file)?, Role::JoinedPasses | Role::Machine);
    Some(parent.unwrap_or(Path::new("."))).filter(|directory| is_main && is_at(directory))
}

fn bytes(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

pub fn source(directory: &Path) -> Source {
    let bytes = files(directory).iter().map(|(_, path)| bytes(path)).sum();
    Source { path: directory.into(), format: Format::Workload, rows: None, bytes }
}

pub fn read(directory: &Path, progress: Progress, sink: &mut Sink) -> Result<(), ReadError> {
    let files = files(directory);
    let (all_bytes, mut done_bytes) = (files.iter().map(|(_, path)| bytes(path)).sum::<u64>(), 0);
    let (mut gpu, mut passes, mut counters) = (Gpu::default(), Vec::new(), FxHashSet::default());
    let mut has_own_times = false;
    for (role, path) in &files {
        let own_bytes = bytes(path);
        let progress = |share: f64| {
            progress((done_bytes as f64 + share * own_bytes as f64) / all_bytes as f64)
        };
        let level = match role {
            Role::Machine | Role::Roofs => {
                let read =
                    if *role == Role::Roofs { machine::add_roofs } else { machine::describe };
                read(path, &mut gpu, sink).map_err(|problem| problem.in_file(path))?;
                continue;
            }
            Role::Markers => {
                read_markers(path, &progress, sink)?;
                continue;
            }
            Role::Level(level) => Some(&**level),
            _ => None,
        };
        let (pass, result) = pass::read(path, level, &mut counters, &progress, sink);
        sink.end_file(path, result)?;
        if pass.dispatches.is_empty() {
            sink.warn(format!("{} has no dispatches, and was left out.", path.display()));
        } else {
            has_own_times |= matches!(role, Role::JoinedPasses | Role::Times);
            passes.push(pass);
        }
        done_bytes += own_bytes;
    }
    let is_of_samples =
        |path: &PathBuf| ["ps_file", "pc_sampl"].iter().any(|it| file_name(path).contains(it));
    pc_samples::read(paths(directory).filter(is_of_samples).collect(), sink)?;
    if passes.is_empty() {
        return Err(Problem::new(
            "the workload has no dispatches. Check the kernel and dispatch filters that it was \
            profiled with",
        )
        .in_file(directory));
    }

    let mut joined = join_passes(passes);
    if !has_own_times {
        joined.average_durations();
    }
    joined.warning.into_iter().for_each(|warning| sink.warn(warning));
    let used: BTreeSet<_> = joined.matrix.dispatches.iter().filter_map(|row| row.gpu).collect();
    sink.gpus = used.into_iter().map(|id| Gpu { id, ..gpu.clone() }).collect();
    sink.matrix(joined.matrix);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_generation_names_its_passes() {
        let level = Some(Role::Level("SQ_LEVEL_WAVES".into()));
        for (name, role) in [
            ("pmc_perf.csv.gz", Some(Role::JoinedPasses)),
            ("pmc_perf_10.csv", Some(Role::Pass(10))),
            ("results_pmc_perf_3.csv.gz", Some(Role::Pass(3))),
            ("SQ_LEVEL_WAVES.csv", level.clone()),
            ("results_pmc_perf_SQ_LEVEL_WAVES_ACCUM.csv", level),
            ("SQ_LEVEL_WAVES (1).csv", None),
            ("pmc_kernel_top.csv", None),
            ("kernel_symbols_pmc_perf_0.csv.gz", None),
        ] {
            assert_eq!(Role::of(Path::new(name)), role, "{name}");
        }
    }
}
