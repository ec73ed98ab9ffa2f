//! The journal that a program leaves in `papi_hl_output` if it has not come to a normal end.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use latchprof_region_journal::Reader;
use latchprof_run::RegionRows;

use super::error::{Problem, Result};
use super::sink::Sink;
use super::text::Progress;

const BYTES_AT_ONCE: u64 = 16 << 20;

fn read_all(path: &Path, progress: Progress, sink: &mut Sink) -> io::Result<bool> {
    let reader = Reader::open(File::open(path)?)?;
    sink.next_process();
    sink.info().pid = Some(reader.description.pid);
    let (mut rows, mut threads) = (RegionRows::new(reader, &mut sink.part.writer), 0..);
    sink.warn(
        "A process still runs, or did not come to a normal end. Every region that it had ended is \
        here, and those that were open are not.",
    );
    loop {
        let pieces = rows.reader.pieces(BYTES_AT_ONCE)?;
        rows.pass_warnings(&mut sink.part.writer);
        for piece in &pieces {
            rows.add(piece, &mut sink.part, |tid| (threads.next().unwrap_or(0), Some(tid.into())))?;
        }
        // A running program always has more, so its tails end the reading.
        match pieces.last() {
            Some(last) if !last.is_tail() => progress(rows.reader.share_before(last)),
            _ => break,
        }
    }
    sink.info().lost_events = rows.reader.lost()?;
    rows.reader.is_cut_short()
}

pub fn read(path: &Path, progress: Progress, sink: &mut Sink) -> Result<()> {
    match read_all(path, progress, sink) {
        Ok(false) => Ok(()),
        Ok(true) => Err(Problem::CutShort),
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(Problem::CutShort),
        Err(error) if error.kind() == ErrorKind::InvalidData && !sink.part.is_empty() => {
            sink.warn(format!("{}: {error}, and the rest of it was left out.", path.display()));
            Ok(())
        }
        Err(error) => Err(error.into()),
    }
}
