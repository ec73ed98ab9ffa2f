//! A recorder's names beyond those that it keeps in memory. Their texts are in a file with no name,
//! and each takes about 25 bytes of memory, however long it is.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use hashbrown::HashTable;

/// Texts go to the file this much at a time.
const BUFFER_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct SpilledNames {
    directory: PathBuf,
    file: Option<File>,
    /// How much of the texts is in the file. The rest is in `buffer`.
    written: u64,
    buffer: Vec<u8>,
    /// Where each text ends.
    ends: Vec<u64>,
    /// The key is secret, so a target cannot choose two names that would pass for one.
    hasher: RandomState,
    hashes: Vec<u64>,
    /// Numbers, found by their hashes. A map would take twice the memory.
    by_hash: HashTable<u32>,
}

impl SpilledNames {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, ..Self::default() }
    }

    /// The number of `text`, counted from 0.
    pub fn intern(&mut self, text: &str) -> u32 {
        let hash = self.hasher.hash_one(text);
        let hash_of = |&number: &u32| self.hashes[number as usize];
        if let Some(&number) = self.by_hash.find(hash, |number| hash_of(number) == hash) {
            return number;
        }
        let number = self.ends.len() as u32;
        self.by_hash.insert_unique(hash, number, hash_of);
        self.hashes.push(hash);
        self.buffer.extend_from_slice(text.as_bytes());
        self.ends.push(self.written + self.buffer.len() as u64);
        if self.buffer.len() >= BUFFER_BYTES {
            self.write_buffer();
        }
        number
    }

    /// If this fails the texts stay in memory. The run's own files fail too, which ends the recording.
    fn write_buffer(&mut self) {
        if self.file.is_none() {
            self.file = tempfile::tempfile_in(&self.directory).ok();
        }
        if self
            .file
            .as_ref()
            .is_some_and(|file| file.write_all_at(&self.buffer, self.written).is_ok())
        {
            self.written += self.buffer.len() as u64;
            self.buffer.clear();
        }
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn text(&self, number: usize) -> String {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before]);
        let mut bytes = vec![0; (self.ends[number] - start) as usize];
        if let Some(offset) = start.checked_sub(self.written) {
            let length = bytes.len();
            bytes.copy_from_slice(&self.buffer[offset as usize..][..length]);
        } else if self
            .file
            .as_ref()
            .is_none_or(|file| file.read_exact_at(&mut bytes, start).is_err())
        {
            return "[unreadable name]".into();
        }
        String::from_utf8_lossy(&bytes).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_come_back_from_the_file_and_from_the_buffer() {
        let mut names = SpilledNames::new(std::env::temp_dir());
        let texts: Vec<_> = (0..50_000).map(|number| format!("é{number:060}")).collect();
        for (text, number) in texts.iter().zip(0..).chain(texts.iter().zip(0..)) {
            assert_eq!(names.intern(text), number);
        }
        assert!(names.written > 0 && !names.buffer.is_empty());
        assert!((0..texts.len()).all(|number| names.text(number) == texts[number]));
    }
}
