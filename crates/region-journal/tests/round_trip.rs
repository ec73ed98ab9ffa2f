//! What is written is read once and in order, also while it is being written.

use std::fs::File;
use std::os::unix::fs::FileExt;

use latchprof_region_journal::{Description, Event, JournalWriter, Mark, Name, Reader, Stream};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

fn journal() -> (&'static JournalWriter, File) {
    let description = Description { events: vec![Event::default()], ..Default::default() };
    let file = tempfile::tempfile().unwrap();
    let journal =
        JournalWriter::create(file.try_clone().unwrap(), description, u64::MAX, |_| panic!());
    (Box::leak(journal.unwrap().into()), file)
}

fn push(stream: &mut Stream, name: &Name, id: u64, [then, now]: [i64; 2]) {
    let (at_begin, readings) = (&[then], &[now]);
    stream.push(
        name,
        &Mark { id, parent: None, read: 0, begin: id, now: id + 5, at_begin, readings },
    );
}

#[test]
fn a_reader_that_follows_and_frees_misses_nothing() {
    const EACH: u64 = 100_000;
    let ((journal, file), mut next) = (journal(), std::collections::HashMap::new());
    let mut reader = Reader::open(file).unwrap();
    std::thread::scope(|scope| {
        let write = || {
            for _ in 0..2 {
                let (mut stream, name) = (Stream::new(journal), Name::new(b"step"));
                (0..EACH).for_each(|id| push(&mut stream, &name, id, [0, id as i64]));
            }
        };
        let writers = [scope.spawn(write), scope.spawn(write)];
        loop {
            let had_finished = writers.iter().all(|writer| writer.is_finished());
            let pieces = reader.pieces(40_000).unwrap();
            for piece in &pieces {
                let next: &mut u64 = next.entry(piece.thread()).or_default();
                let check = |seen: &latchprof_region_journal::Measurement| {
                    assert_eq!(
                        (seen.mark.id, seen.values().next()),
                        (*next, Some(Some(*next as i64)))
                    );
                    *next += 1;
                };
                reader.read(piece, check).unwrap();
            }
            reader.make_room(1 << 40).unwrap();
            if had_finished && pieces.is_empty() {
                break;
            }
        }
    });
    assert_eq!(next.into_values().collect::<Vec<_>>(), [EACH; 4]);
}

fn read_all(file: File) -> std::io::Result<Vec<(usize, [i64; 2])>> {
    let (mut reader, mut found) = (Reader::open(file)?, Vec::new());
    for piece in reader.pieces(u64::MAX)? {
        reader.read(&piece, |seen| {
            found.push((seen.name.len(), [seen.mark.at_begin[0], seen.mark.readings[0]]))
        })?;
    }
    Ok(found)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn marks_read_back_and_damage_never_panics(
        marks in prop::collection::vec((prop_oneof![9 => 0..9_usize, 1 => 0..40_000_usize], any::<[i64; 2]>()), 1..40),
        changes in prop::collection::vec(any::<(Index, u8)>(), 1..30),
    ) {
        let (journal, file) = journal();
        let mut stream = Stream::new(journal);
        for (&(length, readings), id) in marks.iter().zip(0..) {
            push(&mut stream, &Name::new(&vec![b'x'; length]), id, readings);
        }
        prop_assert_eq!(read_all(file.try_clone()?)?, marks);
        std::mem::forget(stream);
        for (place, byte) in changes {
            // Most of the structure is near the start of the first pages.
            let place = place.index(3 * 300);
            file.write_all_at(&[byte], (place / 300 * 4096 + place % 300) as u64)?;
            let _ = read_all(file.try_clone()?);
        }
    }
}
