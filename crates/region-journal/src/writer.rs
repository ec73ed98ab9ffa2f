//! The writing end of the file, which all threads share.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::Description;
use crate::faults::Guarded;
use crate::layout::{Head, MAGIC, Owner, PAGE, VERSION, header, kind, tail};

const TAIL_BYTES: usize = 4 * PAGE;

/// Mapped pages that begin with words.
pub(crate) struct Pages(MmapRaw, Option<&'static Guarded>);

impl Drop for Pages {
    fn drop(&mut self) {
        self.1.inspect(|guarded| guarded.end());
    }
}

impl Pages {
    fn new(map: MmapRaw, has_faulted: Option<&'static AtomicBool>) -> Self {
        // A forked child must neither write here nor keep the file locked.
        let _ = map.advise(Advice::DontFork);
        let guarded = has_faulted.map(|flag| Guarded::new(map.as_mut_ptr(), map.len(), flag));
        Self(map, guarded)
    }

    #[inline]
    pub fn word(&self, place: usize) -> &AtomicU64 {
        debug_assert!(place < PAGE / 8);
        // SAFETY: there is a page at least, it is aligned, and its words are used only as atomics.
        unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().cast::<u64>().add(place)) }
    }

    /// Those of a tail.
    #[inline]
    pub fn records(&mut self) -> &mut [u8] {
        let length = self.0.len() - tail::HEAD_BYTES;
        // SAFETY: the range is within the mapping, and only the holder of a tail writes it.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().add(tail::HEAD_BYTES), length) }
    }
}

#[derive(Default)]
struct Shared {
    spare_tails: Vec<Pages>,
    threads: u32,
    buffer: Vec<u8>,
}

/// A journal that is being written.
pub struct JournalWriter {
    file: File,
    inode: (u64, u64),
    header: Pages,
    /// Whether some of its pages have been lost. A file in memory has no need of this.
    has_faulted: Option<&'static AtomicBool>,
    shared: Mutex<Shared>,
    on_failure: fn(&io::Error),
    pub(crate) description: Description,
}

/// A write past this would kill the program with a signal.
pub fn file_size_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: u64::MAX, rlim_max: u64::MAX };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) };
    limit.rlim_cur
}

fn write(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    if offset + bytes.len() as u64 > file_size_limit() {
        return Err(ErrorKind::FileTooLarge.into());
    }
    file.write_all_at(bytes, offset).inspect_err(|_| _ = file.set_len(offset))
}

impl JournalWriter {
    /// Begins one in the empty `file`. Past `room` bytes, records are dropped and counted, until a
    /// reader makes more. So are those that cannot be written, and `on_failure` is told.
    pub fn create(
        file: File,
        description: Description,
        room: u64,
        on_failure: fn(&io::Error),
    ) -> io::Result<Self> {
        let text = serde_json::to_vec(&description)?;
        let head = Head { kind: kind::DESCRIPTION, length: text.len() as u32, ..Head::default() };
        let end = (PAGE + Head::BYTES + text.len()) as u64;
        let mut bytes = MAGIC.to_vec();
        bytes.extend([VERSION, end, room].map(u64::to_le_bytes).as_flattened());
        bytes.resize(PAGE, 0);
        bytes.extend([head.bytes().as_flattened(), &text].concat());
        write(&file, &bytes, 0)?;
        let (header, metadata) = (MmapOptions::new().len(PAGE).map_raw(&file)?, file.metadata()?);
        let is_on_disk = metadata.nlink() > 0;
        let has_faulted = is_on_disk.then(|| &*Box::leak(Box::<AtomicBool>::default()));
        let (header, inode) = (Pages::new(header, has_faulted), (metadata.dev(), metadata.ino()));
        Ok(Self {
            file,
            inode,
            header,
            has_faulted,
            shared: Mutex::default(),
            on_failure,
            description,
        })
    }

    /// Unless the program has closed the descriptor, which may by now be one of its own files.
    pub fn file(&self) -> io::Result<&File> {
        match self.file.metadata() {
            Ok(metadata) if (metadata.dev(), metadata.ino()) == self.inode => Ok(&self.file),
            _ => Err(io::Error::other("the program has closed the journal's descriptor")),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn has_faulted(&self) -> bool {
        self.has_faulted.is_some_and(|flag| flag.load(Acquire))
    }

    fn end(&self) -> u64 {
        self.header.word(header::END).load(Relaxed)
    }

    /// One block at a time is written, so only the file's last can be incomplete.
    fn append(&self, shared: &mut Shared, head: Head, body: &[u8]) -> io::Result<()> {
        let Shared { buffer, .. } = shared;
        buffer.clear();
        buffer.extend(Head { length: body.len() as u32, ..head }.bytes().as_flattened());
        buffer.extend(body);
        // A header that has been lost reads as zeros, so the flag is looked at after it.
        let end = self.end();
        if self.has_faulted() {
            return Err(io::Error::other("its file system is full, or the file was cut short"));
        }
        write(self.file()?, buffer, end)?;
        self.header.word(header::END).store(end + buffer.len() as u64, Release);
        Ok(())
    }

    /// Keeps a warning for whoever reads the journal.
    pub fn note(&self, text: &str) {
        let head = Head { kind: kind::NOTE, ..Head::default() };
        let _ = self.append(&mut self.lock(), head, text.as_bytes());
    }

    /// Counts records that could not be kept.
    pub fn count_lost(&self, records: u64) {
        self.header.word(header::LOST).fetch_add(records, Relaxed);
    }

    pub(crate) fn keep(&self, owner: Owner, sequence: u32, records: &[u8], count: u64) {
        let mut shared = self.lock();
        let head = Head { kind: kind::RECORDS, length: 0, owner, sequence };
        let has_room = self.end() < self.header.word(header::ROOM).load(Relaxed);
        let result =
            (has_room || self.has_faulted()).then(|| self.append(&mut shared, head, records));
        drop(shared);
        match result {
            Some(Ok(())) => return,
            Some(Err(error)) => (self.on_failure)(&error),
            None => {}
        }
        self.count_lost(count);
    }

    pub(crate) fn new_owner(&self) -> Owner {
        let mut shared = self.lock();
        shared.threads = shared.threads.wrapping_add(1);
        // SAFETY: no preconditions.
        Owner { tid: unsafe { libc::syscall(libc::SYS_gettid) } as u32, serial: shared.threads }
    }

    /// An empty one with room for `bytes`. Its pages are written first, so that a full disk is an
    /// error here, and not a signal later.
    pub(crate) fn take_tail(&self, bytes: usize) -> Option<Pages> {
        let mut shared = self.lock();
        let bytes = (tail::HEAD_BYTES + bytes).next_multiple_of(TAIL_BYTES);
        if let Some(place) = shared.spare_tails.iter().rposition(|spare| spare.0.len() >= bytes) {
            return Some(shared.spare_tails.swap_remove(place));
        }
        let start = self.end() + Head::BYTES as u64;
        let offset = start.next_multiple_of(PAGE as u64);
        let zeros = vec![0; (offset - start) as usize + bytes];
        let appended =
            self.append(&mut shared, Head { kind: kind::TAIL, ..Head::default() }, &zeros);
        let map = appended
            .and_then(|()| MmapOptions::new().offset(offset).len(bytes).map_raw(&self.file));
        let pages = map.map(|map| Pages::new(map, self.has_faulted)).inspect(|pages| {
            let last = self.header.word(header::LAST_TAIL);
            pages.word(tail::PREVIOUS).store(last.load(Relaxed), Relaxed);
            last.store(offset, Release);
        });
        drop(shared);
        pages.inspect_err(self.on_failure).ok()
    }

    pub(crate) fn return_tail(&self, tail: Pages) {
        self.lock().spare_tails.push(tail);
    }
}
