//! The journal of a run whose recorder was killed.

#![no_main]

use std::fs;

/// No mutation would get past an entry's CRC-32, so each whole entry is given its right one.
fn correct_checksums(mut journal: &mut [u8]) {
    while let Some((header, rest)) = journal.split_first_chunk_mut::<8>() {
        let length = u64::from_le_bytes(*header) as u32;
        let Some((entry, rest)) = rest.split_at_mut_checked(length as usize) else { return };
        header[4..].copy_from_slice(&crc32fast::hash(entry).to_le_bytes());
        journal = rest;
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut journal = bytes.to_vec();
    correct_checksums(&mut journal);
    let directory = tempfile::tempdir().unwrap();
    let run = directory.path();
    fs::create_dir_all(run.join("parts/host-1")).unwrap();
    fs::write(run.join("manifest.json"), r#"{"format": "latchprof-run", "version": 1}"#).unwrap();
    fs::write(run.join("parts/host-1.json"), r#"{"files": {}}"#).unwrap();
    fs::write(run.join("parts/host-1/000001.journal"), journal).unwrap();
    latchprof_fuzz::report(run);
});
