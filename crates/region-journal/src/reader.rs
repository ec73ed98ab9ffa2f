//! Reading a journal, whether its process runs or has died. Nothing in it is trusted.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;

use crate::layout::{Head, MAGIC, MAX_BLOCK_BYTES, Owner, PAGE, VERSION, header, kind, tail};
use crate::records::decode;
use crate::{Description, Measurement};

/// Far more than the tails of a process's threads come to. A sparse file can claim any amount.
const MAX_TAIL_BYTES: u64 = 512 << 20;
/// Any more than this at one time are passed over.
const MAX_NOTES: usize = 64;

/// Whether a file that begins with these bytes is one.
pub fn is_journal(start: &[u8]) -> bool {
    start.starts_with(MAGIC)
}

fn damaged(offset: u64) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("the journal is damaged at byte {offset}"))
}

fn words<const N: usize>(file: &File, offset: u64) -> io::Result<[u64; N]> {
    let mut words = [[0; 8]; N];
    file.read_exact_at(words.as_flattened_mut(), offset)?;
    Ok(words.map(u64::from_le_bytes))
}

fn bytes(file: &File, offset: u64, length: u32) -> io::Result<Vec<u8>> {
    if length as usize > MAX_BLOCK_BYTES {
        return Err(damaged(offset));
    }
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, offset).map(|()| bytes)
}

/// Some records of one thread.
pub struct Piece {
    head: Head,
    offset: u64,
    /// A tail's, which cannot be read again.
    copy: Option<Vec<u8>>,
    /// How many of its bytes an earlier piece had.
    seen: u32,
}

impl Piece {
    /// The system's id for its thread, and a number that no other thread of the journal has.
    pub fn thread(&self) -> (u32, u32) {
        (self.head.owner.tid, self.head.owner.serial)
    }

    /// Tails come last, once the reader has caught up with the blocks.
    pub fn is_tail(&self) -> bool {
        self.copy.is_some()
    }
}

/// Gives each record once, in the order of its thread.
pub struct Reader {
    /// Of the process.
    pub description: Description,
    /// The warnings that were met so far.
    pub notes: Vec<String>,
    file: File,
    next: u64,
    /// Each thread's sequence number, and the bytes taken of it.
    cursors: FxHashMap<Owner, (u32, u32)>,
    lost_before: u64,
    released: u64,
    tails: Vec<(u64, u64)>,
}

impl Reader {
    /// From its start.
    pub fn open(file: File) -> io::Result<Self> {
        if !is_journal(&bytes(&file, 0, MAGIC.len() as u32)?) {
            return Err(damaged(0));
        }
        let [version] = words(&file, 8 * header::VERSION as u64)?;
        if version > VERSION {
            return Err(io::Error::other(
                "the journal is from a newer latchprof; read it with that",
            ));
        }
        let (head, start) = (Head::of(words(&file, PAGE as u64)?), (PAGE + Head::BYTES) as u64);
        let description = serde_json::from_slice::<Description>(&bytes(&file, start, head.length)?);
        let mut description = description.map_err(|_| damaged(start))?;
        let notes = std::mem::take(&mut description.warnings);
        let next = start + u64::from(head.length);
        Ok(Self {
            description,
            notes,
            file,
            next,
            cursors: FxHashMap::default(),
            lost_before: 0,
            released: next,
            tails: Vec::new(),
        })
    }

    fn header(&self, word: usize) -> io::Result<u64> {
        words(&self.file, 8 * word as u64).map(|[word]| word)
    }

    /// Passes over the blocks that are there already.
    pub fn skip_history(&mut self) -> io::Result<()> {
        (self.next, self.lost_before) = (self.header(header::END)?, self.header(header::LOST)?);
        self.released = self.next;
        Ok(())
    }

    /// How many records the process has dropped.
    pub fn lost(&self) -> io::Result<u64> {
        Ok(self.header(header::LOST)?.saturating_sub(self.lost_before))
    }

    /// Whether the file ends within a block.
    pub fn is_cut_short(&self) -> io::Result<bool> {
        Ok(self.file.metadata()?.len() < self.header(header::END)?)
    }

    /// The share of the file that lies before a piece.
    pub fn share_before(&self, piece: &Piece) -> f64 {
        piece.offset as f64 / self.file.metadata().map_or(u64::MAX, |file| file.len()) as f64
    }

    fn copy_tails(&self, size: u64) -> io::Result<Vec<Piece>> {
        let (mut pieces, mut offset) = (Vec::new(), self.header(header::LAST_TAIL)?);
        let mut copied = 0;
        while offset != 0 && offset < size.saturating_sub(tail::HEAD_BYTES as u64) {
            let [state] = words(&self.file, offset + 8 * tail::STATE as u64)?;
            let [previous, _, owner] = words(&self.file, offset)?;
            let (sequence, length) = ((state >> 32) as u32, state as u32);
            let head = Head { kind: kind::RECORDS, length, owner: Owner::of(owner), sequence };
            let start = offset + tail::HEAD_BYTES as u64;
            let is_new = self.cursors.get(&head.owner) < Some(&(sequence, length));
            if length > 0 && is_new && start + u64::from(length) <= size {
                copied += u64::from(length) + size_of::<Piece>() as u64;
                if copied > MAX_TAIL_BYTES {
                    return Err(damaged(offset));
                }
                let copy = Some(bytes(&self.file, start, length)?);
                // If the tail was used again meanwhile, these records are in a block by now.
                let [state] = words(&self.file, offset + 8 * tail::STATE as u64)?;
                pieces.extend((state >> 32 == u64::from(sequence)).then_some(Piece {
                    head,
                    offset,
                    copy,
                    seen: 0,
                }));
            }
            offset = if previous < offset { previous } else { return Err(damaged(offset)) };
        }
        Ok(pieces)
    }

    fn take(&mut self, piece: Piece, pieces: &mut Vec<Piece>) {
        let Head { owner, sequence, length, .. } = piece.head;
        let cursor = self.cursors.entry(owner).or_default();
        if *cursor < (sequence, length) {
            let seen = if cursor.0 == sequence { cursor.1 } else { 0 };
            *cursor = (sequence, length);
            pieces.push(Piece { seen, ..piece });
        }
    }

    /// What is new, or about `most_bytes` of it. It is empty only if nothing is.
    pub fn pieces(&mut self, most_bytes: u64) -> io::Result<Vec<Piece>> {
        // Tails are copied first, so that every block that came before one is in the file.
        let tails = self.copy_tails(self.file.metadata()?.len())?;
        let (mut pieces, size) = (Vec::new(), self.file.metadata()?.len());
        let enough = self.next.saturating_add(most_bytes);
        while self.next <= size.saturating_sub(Head::BYTES as u64) {
            if self.next > enough && !pieces.is_empty() {
                return Ok(pieces);
            }
            let head = Head::of(words(&self.file, self.next)?);
            let offset = self.next + Head::BYTES as u64;
            let end = offset + u64::from(head.length);
            match head.kind {
                _ if end > size => break,
                kind::RECORDS => {
                    self.take(Piece { head, offset, copy: None, seen: 0 }, &mut pieces)
                }
                kind::TAIL => self.tails.push((self.next, end)),
                kind::NOTE if self.notes.len() >= MAX_NOTES => {}
                kind::NOTE => {
                    let text = bytes(&self.file, offset, head.length)?;
                    self.notes.push(String::from_utf8_lossy(&text).into());
                }
                _ if pieces.is_empty() => return Err(damaged(self.next)),
                _ => return Ok(pieces),
            }
            self.next = end;
        }
        tails.into_iter().for_each(|tail| self.take(tail, &mut pieces));
        Ok(pieces)
    }

    /// Shows `each` a piece's marks.
    pub fn read(&self, piece: &Piece, each: impl FnMut(&Measurement)) -> io::Result<()> {
        let records = match &piece.copy {
            Some(copy) => copy,
            None => &bytes(&self.file, piece.offset, piece.head.length)?,
        };
        decode(records, piece.seen as usize, &self.description, each)
            .ok_or_else(|| damaged(piece.offset))
    }

    /// For a journal in memory: frees what has been read, and lets it grow by `bytes` from there.
    pub fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        let ends = self.tails.drain(..).chain([(self.next, self.next)]);
        for (until, resume) in ends {
            let [from, until] = [self.released, until].map(|at| at as i64);
            let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
            // SAFETY: the descriptor is open. Only whole pages are freed, so start with one again.
            unsafe { libc::fallocate(self.file.as_raw_fd(), mode, from, until - from) };
            let page = until as u64 / PAGE as u64 * PAGE as u64;
            self.released = if resume > until as u64 { resume } else { page.max(self.released) };
        }
        self.file.write_all_at(&(self.next + bytes).to_le_bytes(), 8 * header::ROOM as u64)
    }
}
