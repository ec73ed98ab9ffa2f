//! No reader makes up a row from a file that was cut short, or panics at one that was changed.

mod samples;
mod workloads;

use std::fmt::Debug;
use std::io::Write;

use latchprof_analysis::{Filter, summarize};
use latchprof_formats::{Format, ReadError, export, open};
use latchprof_run::tables::*;
use latchprof_run::{Names, Run};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use samples::{DATABASES, Sample, TEXTS};
use tempfile::{NamedTempFile, TempDir};

/// Each table's rows, each as the text of its fields.
type Tables = [Vec<Vec<String>>; 8];

fn read(bytes: &[u8]) -> Result<Run, ReadError> {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    open(file.path(), &|_| {})
}

fn rows<R: TableRow + Debug>(run: &Run) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for part in run.parts() {
        let each = |row: R, names: &Names| {
            let spelled = |field: &str| match field.split(['(', ')']).collect::<Vec<_>>()[..] {
                [key, number, _] if key.ends_with("Name") => {
                    format!("{key} {:?}", names.texts().nth(number.parse().unwrap()))
                }
                _ => field.into(),
            };
            rows.push(format!("{row:?}").trim_end_matches(" }").split(", ").map(spelled).collect());
        };
        part.unwrap().scan(R::TABLE, &mut Names::default(), each).unwrap();
    }
    rows
}

fn tables(run: &Run) -> Tables {
    [
        rows::<Kernel>,
        rows::<ApiCall>,
        rows::<MemoryCopy>,
        rows::<Allocation>,
        rows::<Counter>,
        rows::<Region>,
        rows::<RegionValue>,
        rows::<SummaryRow>,
    ]
    .map(|rows| rows(run))
}

fn count(tables: &Tables) -> usize {
    tables.iter().map(Vec::len).sum()
}

/// A field may be missing, if there is a warning. Returns how many rows were read.
fn check_cut(sample: &Sample, whole: &Tables, length: usize) -> usize {
    let Ok(run) = read(&sample.bytes[..length]) else { return 0 };
    let (found, place) = (tables(&run), format!("{} cut at {length}", sample.name));
    let has_warned =
        run.parts().any(|part| part.unwrap().info.warnings.concat().contains("truncated"));
    for (found, whole) in found.iter().zip(whole) {
        assert!(found.len() <= whole.len(), "{place}");
        for (found, whole) in found.iter().flatten().zip(whole.iter().flatten()) {
            assert!(
                found == whole || has_warned && found.ends_with(": None"),
                "{place}: {found} for {whole}"
            );
        }
    }
    // Nothing shows a cut between rows, or in a last cell that is not read.
    let next_mark = sample.bytes[length..].iter().find(|byte| b",\n".contains(byte));
    let is_at_row_end = sample.bytes[length - 1] == b'\n' || next_mark == Some(&b'\n');
    assert!(has_warned || is_at_row_end || count(&found) == 0 || found == *whole, "{place}");
    count(&found)
}

#[test]
fn text_cut_at_any_byte_gives_the_rows_before_the_cut() {
    for sample in &*TEXTS {
        let whole = tables(&read(&sample.bytes).unwrap());
        assert_eq!(count(&whole), sample.rows, "{}", sample.name);
        let counts: Vec<_> =
            (0..sample.bytes.len()).map(|length| check_cut(sample, &whole, length)).collect();
        assert!(
            counts.is_sorted() && counts.last() >= Some(&(sample.rows - 1)),
            "{}: {counts:?}",
            sample.name
        );
    }
}

#[test]
fn a_database_cut_anywhere_gives_the_rows_before_the_cut() {
    for sample in &*DATABASES {
        let whole = tables(&read(&sample.bytes).unwrap());
        assert_eq!(count(&whole), sample.rows, "{}", sample.name);
        let lengths = (0..sample.bytes.len()).rev().step_by(sample.bytes.len() / 97);
        assert!(lengths.map(|length| check_cut(sample, &whole, length)).max() > Some(0));
    }
}

#[test]
fn papi_s_regions_keep_their_nesting_when_the_keys_are_sorted() {
    let region = |id: u32, name: &str, parent: i32, ns: u32| {
        format!(
            r#""{id}":{{"name":"{name}","parent_region_id":"{parent}","real_time_nsec":"{ns}"}}"#
        )
    };
    let regions = [region(10, "inner", 9, 30), region(9, "outer", -1, 100)].join(",");
    let json =
        format!(r#"{{"papi_version":"7.2.0.0","threads":{{"0":{{"regions":{{{regions}}}}}}}}}"#);
    let summary = summarize(&read(json.as_bytes()).unwrap(), &Filter::default()).unwrap();
    let outer = summary.region_tree.listing(2)[0].path;
    assert_eq!((&*outer.name, outer.self_ns), ("outer", Some(70)));
}

/// Errors are fine here. Only a panic is not.
fn use_in_every_way(bytes: &[u8]) {
    use Format::*;
    let (Ok(run), directory) = (read(bytes), TempDir::new().unwrap()) else { return };
    let _ = summarize(&run, &Filter::default());
    for format in [Run, Perfetto, Rocpd, Rocprofv3Csv, Folded, Papi] {
        let _ = export(&run, format, &directory.path().join(format!("{format:?}")));
    }
}

#[test]
fn an_xplane_with_any_byte_cut_or_changed_never_panics() {
    let whole = samples::xplane();
    assert_eq!(count(&tables(&read(&whole).unwrap())), 1);
    for place in 0..whole.len() {
        assert!(read(&whole[..place]).is_err(), "cut at {place}");
        for byte in [0, 0x7f, 0xff] {
            let mut changed = whole.clone();
            changed[place] = byte;
            let _ = read(&changed).map(|run| summarize(&run, &Filter::default()));
        }
    }
}

const EXTREMES: [&str; 8] = [
    "0",
    "-1",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "4294967296",
    "1e308",
    "inf",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 256, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn changed_text_never_panics(
        sample: Index,
        changes in prop::collection::vec((any::<Index>(), 0..3_usize, "(?s)[0-9\",;:{}\\[\\]\n\r\\\\-]{0,2}|."), 1..3),
    ) {
        let mut bytes = sample.get(&TEXTS).bytes.clone();
        for (place, removed, added) in changes {
            let start = place.index(bytes.len() - removed);
            bytes.splice(start..start + removed, added.bytes());
        }
        use_in_every_way(&bytes);
    }

    /// One number is changed wherever it occurs, so that sums of it overflow.
    #[test]
    fn extreme_numbers_never_panic(
        sample: Index,
        changes in prop::collection::vec((any::<Index>(), select(&EXTREMES[..])), 1..5),
    ) {
        let bytes = &sample.get(&TEXTS).bytes;
        let mut pieces: Vec<_> = bytes.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).collect();
        let numbers: Vec<_> = pieces.iter().copied().filter(|piece| piece[0].is_ascii_digit()).collect();
        for (number, extreme) in changes {
            let number = *number.get(&numbers);
            let is_alike = |piece: &[u8]| piece.len() == number.len() && piece[0] == number[0];
            pieces.iter_mut().filter(|piece| is_alike(piece)).for_each(|piece| *piece = extreme.as_bytes());
        }
        use_in_every_way(&pieces.concat());
    }

    /// Records that are like the one before take a short cut, and the others do not.
    #[test]
    fn json_records_read_the_same_whatever_their_spelling(
        records in prop::collection::vec((1..i64::MAX / 2, 0..63_u32, prop::option::weighted(0.8, -9..99_i64), 0..9), 1..20),
    ) {
        let (mut texts, mut right) = (Vec::new(), Vec::new());
        for (number, shift, thread, spelling) in records {
            let (start, more) = (1 + (number >> shift), thread.map(|id| format!("\"thread_id\":{id},")));
            let text = format!(r#"{{{}"start_timestamp":{start},"end_timestamp":{}}}"#, more.unwrap_or_default(), start + 5);
            texts.push(match spelling {
                0 => text.replace(':', " :\n"),
                1 => text.replace("start", "\\u0073tart"),
                2 => text.replace('}', r#","other":[1.5,{"thread_id":3}]}"#),
                3 => text.replace('}', r#","other":{"thread_id":3,"text":"}"}}"#),
                _ => text,
            });
            right.push((start, 5, thread));
        }
        let text = format!(r#"{{"rocprofiler-sdk-tool":[{{"buffer_records":{{"hip_api":[{}]}}}}]}}"#, texts.join(","));
        let (part, mut found) = (read(text.as_bytes()).unwrap().parts().next().unwrap().unwrap(), Vec::new());
        part.scan(Table::ApiCalls, &mut Names::default(), |call: ApiCall, _| {
            found.push((call.start_ns, call.duration_ns, call.thread))
        }).unwrap();
        prop_assert_eq!(found, right);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_changed_database_never_panics(sample: Index, changes in prop::collection::vec(any::<(Index, u8)>(), 1..9)) {
        let mut bytes = sample.get(&DATABASES).bytes.clone();
        changes.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
        use_in_every_way(&bytes);
    }
}
