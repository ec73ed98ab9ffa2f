//! What is written to a run reads back, however its writing was cut short or its files damaged.

use std::fs;
use std::path::{Path, PathBuf};

use latchprof_run::tables::ApiCall;
use latchprof_run::{Error, Names, PartFiles, PartInfo, PartWriter, Run, RunDirectory, Table};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

type Call = (String, i64, Option<i64>);

const JOURNAL: &str = "parts/node-7/000001.journal";
const PARQUET: &str = "api_calls/part=node-7/000001.parquet";

struct Recording {
    directory: TempDir,
    files: PartFiles,
    writer: PartWriter,
}

impl Recording {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let info = PartInfo { host: "node".into(), pid: Some(7), ..Default::default() };
        let files = RunDirectory::create(directory.path()).unwrap().add_part(&info).unwrap();
        Self { directory, files, writer: PartWriter::new(info) }
    }

    fn path(&self, file: &str) -> PathBuf {
        self.directory.path().join(file)
    }

    fn flush(&mut self, calls: &[Call]) {
        for (name, start_ns, thread) in calls.iter().cloned() {
            let name = self.writer.name(&name);
            self.writer.push(ApiCall {
                name,
                start_ns,
                duration_ns: 1,
                thread,
                ..Default::default()
            });
        }
        self.files.append(&self.writer.take()).unwrap();
    }

    fn seal(&mut self) -> Result<(), Error> {
        self.files.append(&self.writer.take_and_end_journal())?;
        self.files.end_segment().seal()
    }

    fn read(&self) -> Result<Vec<Call>, Error> {
        read(self.directory.path())
    }
}

fn read(path: &Path) -> Result<Vec<Call>, Error> {
    let mut calls = Vec::new();
    for part in Run::open(path)?.parts() {
        part?.scan(Table::ApiCalls, &mut Names::default(), |call: ApiCall, names| {
            calls.push((names[call.name].into(), call.start_ns, call.thread));
        })?;
    }
    Ok(calls)
}

fn numbered(count: i64) -> Vec<Call> {
    (0..count).map(|n| (format!("call{}", n % 7), n * n, (n % 3 > 0).then_some(n))).collect()
}

#[test]
fn a_journal_cut_at_any_byte_gives_every_whole_flush() {
    let (mut recording, calls) = (Recording::new(), numbered(30));
    let mut flush_ends = Vec::new();
    for flush in calls.chunks(10) {
        recording.flush(flush);
        flush_ends.push(fs::read(recording.path(JOURNAL)).unwrap().len());
    }
    let whole = fs::read(recording.path(JOURNAL)).unwrap();
    for length in 0..=whole.len() {
        fs::write(recording.path(JOURNAL), &whole[..length]).unwrap();
        let found = recording.read().unwrap();
        assert!(calls.starts_with(&found));
        assert!(found.len() >= 10 * flush_ends.iter().filter(|&&end| end <= length).count());
    }
}

#[test]
fn a_segment_that_was_being_sealed_counts_once() {
    let (mut recording, calls) = (Recording::new(), numbered(20_000));
    recording.flush(&calls);
    let journal = fs::read(recording.path(JOURNAL)).unwrap();
    recording.seal().unwrap();
    fs::write(recording.path(JOURNAL), journal).unwrap();
    assert_eq!(recording.read().unwrap(), calls);
}

#[test]
fn a_run_is_never_overwritten_and_a_newer_one_is_refused() {
    let recording = Recording::new();
    assert!(matches!(RunDirectory::create(recording.directory.path()), Err(Error::Exists(_))));
    fs::write(recording.path("manifest.json"), r#"{"format": "latchprof-run", "version": 2}"#)
        .unwrap();
    assert!(matches!(recording.read(), Err(Error::TooNew { version: 2, .. })));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn rows_read_back_across_sealed_and_open_segments(
        segments in prop::collection::vec(prop::collection::vec((".{0,4}", -i64::MAX.., prop::option::of(0..3_i64)), 0..20), 1..4),
    ) {
        let mut recording = Recording::new();
        for segment in &segments {
            recording.seal().unwrap();
            recording.flush(segment);
        }
        prop_assert_eq!(recording.read().unwrap(), segments.concat());
    }

    #[test]
    fn a_changed_journal_never_gives_a_wrong_row(place: prop::sample::Index, change in 1..=255_u8) {
        let (mut recording, calls) = (Recording::new(), numbered(60));
        calls.chunks(10).for_each(|flush| recording.flush(flush));
        let mut bytes = fs::read(recording.path(JOURNAL)).unwrap();
        *place.get_mut(&mut bytes) ^= change;
        fs::write(recording.path(JOURNAL), bytes).unwrap();
        prop_assert!(calls.starts_with(&recording.read().unwrap()));
    }

    #[test]
    fn changed_parquet_is_an_error_that_names_it(place: prop::sample::Index, change in 1..=255_u8) {
        let (mut recording, calls) = (Recording::new(), numbered(300));
        recording.flush(&calls);
        recording.seal().unwrap();
        let mut bytes = fs::read(recording.path(PARQUET)).unwrap();
        *place.get_mut(&mut bytes) ^= change;
        fs::write(recording.path(PARQUET), bytes).unwrap();
        prop_assert!(recording.read().unwrap_err().to_string().contains(PARQUET));
    }

    #[test]
    fn a_copy_that_lacks_a_table_or_its_end_is_an_error(length: prop::sample::Index, removed: bool) {
        let mut recording = Recording::new();
        recording.flush(&numbered(30));
        recording.seal().unwrap();
        let bytes = fs::read(recording.path(PARQUET)).unwrap();
        fs::write(recording.path(PARQUET), &bytes[..length.index(bytes.len())]).unwrap();
        if removed {
            fs::remove_file(recording.path(PARQUET)).unwrap();
        }
        prop_assert!(recording.read().unwrap_err().to_string().contains(PARQUET));
    }
}
