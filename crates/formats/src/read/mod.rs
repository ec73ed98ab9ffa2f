//! Opening any input as a run. Formats are told by their contents, and text is streamed.

mod chrome;
mod collectives;
mod csv;
mod error;
mod events;
mod foreign;
mod json;
mod labels;
mod layout;
mod nesting;
mod nsys;
mod numbers;
mod omissions;
mod overruns;
mod papi;
mod pattern;
mod pc_samples;
mod protobuf;
mod python_frames;
mod region_journal;
mod rocpd;
mod rocprof_db;
mod rocprofv3_json;
mod rocprofv3_records;
mod rpd;
mod sink;
mod source;
mod span;
mod spreadsheet;
mod sqlite;
mod table;
mod text;
mod tree;
mod unescaped;
mod untimed;
mod workload;
mod xla;
mod xplane;

use std::collections::BTreeSet;
use std::path::Path;

use latchprof_run::{Run, Table};

use self::error::Problem;
pub use self::error::ReadError;
use self::omissions::Omissions;
use self::sink::{Fingerprint, Sink, Subject};
use self::source::{Format, Source};
use self::text::Progress;
use self::tree::Recording;

/// Opens a run of ours, or reads another tool's file or directory. `progress` is told the share
/// that has been read.
pub fn open(path: &Path, progress: &dyn Fn(f64)) -> Result<Run, ReadError> {
    let unknown = |what| ReadError::Unknown { path: path.into(), what };
    let metadata = path.metadata().map_err(|error| Problem::from(error).in_file(path))?;
    let (mut warnings, mut omissions) = (Vec::new(), Omissions::default());
    let recordings = if Run::is_at(path) {
        return Ok(Run::open(path)?);
    } else if metadata.is_dir() {
        let recordings = tree::recordings(path, &mut warnings, &mut omissions)?;
        if recordings.is_empty()
            && let Some(run) = Run::of_ranks_in(path)?
        {
            return Ok(run);
        }
        recordings
    } else if !metadata.is_file() {
        return Err(Problem::new(
            "it is a pipe or a device, which cannot be read twice; save it to a file",
        )
        .in_file(path));
    } else if let Some(directory) = workload::around(path) {
        vec![Recording::of_file(workload::source(directory))]
    } else if let Some(source) = Source::identify(path).map_err(|problem| problem.in_file(path))? {
        vec![Recording::of_file(source)]
    } else if let Some(refusal) = foreign::refusal(path) {
        return Err(Problem::Foreign(refusal).in_file(path));
    } else if let Some(problem) = source::explain_unknown(path) {
        return Err(problem.in_file(path));
    } else {
        return Err(unknown(if metadata.len() == 0 {
            "is empty"
        } else {
            "is not in a known format"
        }));
    };
    if recordings.is_empty() {
        return Err(unknown("is not a run, and holds no trace in a known format"));
    }
    read_all(&recordings, warnings, omissions, progress)
}

fn read_all(
    recordings: &[Recording],
    mut warnings: Vec<String>,
    mut omissions: Omissions,
    progress: Progress,
) -> Result<Run, ReadError> {
    let passes: BTreeSet<_> =
        recordings.iter().filter_map(|recording| recording.pass.as_ref()).collect();
    if passes.len() > 1 {
        warnings.push(format!(
            "The program ran once for each of {} passes. A report sums them, and a \
            comparison takes each as a run. Name one pass to see just that.",
            passes.len()
        ));
    }
    let places: BTreeSet<_> = recordings.iter().map(|recording| &recording.place).collect();
    if places.len() > 1 {
        warnings.push(format!(
            "The input has traces in {} directories, which are taken as parts of one job that \
            ran at the same time. If they are separate runs, name one.",
            places.len()
        ));
    }
    let total_bytes: u64 =
        recordings.iter().flat_map(|recording| &recording.sources).map(|source| source.bytes).sum();
    let (mut parts, mut seen, mut done_bytes) =
        (Vec::new(), Vec::<(Format, Fingerprint)>::new(), 0);
    let (mut refused, mut has_untimed) = (Vec::new(), false);
    for recording in recordings {
        let repeat = recording
            .pass
            .as_ref()
            .map_or(0, |pass| passes.range::<&Vec<_>, _>(..pass).count() as u32);
        let mut sink = Sink::new(recording.place.clone(), repeat);
        for sources in recording.sources.chunk_by(|a, b| a.format == b.format) {
            for source in sources {
                let progress = |share: f64| {
                    progress((done_bytes as f64 + share * source.bytes as f64) / total_bytes as f64)
                };
                source.read(&progress, &mut sink)?;
                done_bytes += source.bytes;
            }
            sink.end_format();
        }
        let is_refused = sink.refused.len() == recording.sources.len();
        refused.append(&mut sink.refused);
        if is_refused {
            continue;
        }
        has_untimed |= sink.has_untimed;
        if sink.has(Subject::Table(Table::Counters)) {
            sink.warn(
                "Counters were collected, which runs kernels one at a time and \
                slows their launch. Busy and idle times are not those of a normal run.",
            );
        }
        // As when `rocpd convert` has written its files under another name.
        let (format, fingerprint) = (recording.sources[0].format, sink.fingerprint);
        let earlier = seen.iter().take_while(|(other, _)| *other != format);
        if !earlier.into_iter().any(|(_, other)| fingerprint.is_within(other)) {
            seen.push((format, fingerprint));
            parts.extend(sink.finish(&mut omissions));
        }
    }
    if parts.is_empty() && !refused.is_empty() {
        return Err(refused.remove(0));
    }
    warnings.extend(refused.iter().map(|refusal| format!("Left out {refusal}.")));
    if has_untimed {
        untimed::remove_where_timed(&mut parts, &mut omissions);
    }
    warnings.extend(omissions.warnings());
    if let Some(first) = parts.first_mut() {
        warnings.into_iter().for_each(|warning| first.writer.warn(warning));
    }
    Ok(Run::in_memory(parts))
}
