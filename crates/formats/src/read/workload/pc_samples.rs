//! A workload's PC samples, which are from a run of their own.

use std::path::PathBuf;

use latchprof_run::Name;
use latchprof_run::tables::PcSample;

use crate::read::error::ReadError;
use crate::read::omissions::Reason;
use crate::read::sink::Sink;
use crate::read::source::Source;
use crate::read::tree::Recording;

/// Adds the samples among `paths` to `sink`. That run's kernels only name them, and its numbers for
/// GPUs and dispatches, which need not be the workload's, are left out.
pub fn read(paths: Vec<PathBuf>, sink: &mut Sink) -> Result<(), ReadError> {
    let mut sources = Vec::new();
    for path in paths.iter().filter(|path| path.is_file()) {
        match Source::identify(path).map_err(|problem| problem.in_file(path))? {
            Some(source) => sources.push(source),
            None => sink.omissions.add(Reason::UnreadFile, &super::file_name(path), 1),
        }
    }
    for recording in Recording::by_prefix(sources) {
        let mut apart = Sink::new(String::new(), 0);
        recording.sources.iter().try_for_each(|source| source.read(&|_| {}, &mut apart))?;
        for mut part in apart.finish(&mut sink.omissions) {
            let mut rows = Vec::new();
            part.scan(|row: PcSample| rows.push(row));
            for row in rows {
                let row = row.renamed(|name: Name| sink.name(&part.writer.text(name)));
                sink.part.push(PcSample {
                    gpu: None,
                    dispatch_id: None,
                    correlation_id: None,
                    ..row
                });
            }
            part.writer.info.warnings.iter().for_each(|warning| sink.warn(warning));
        }
    }
    Ok(())
}
