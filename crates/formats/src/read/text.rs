//! A window that slides over a text file, unpacked and as UTF-8.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;
use std::rc::Rc;

use flate2::bufread::MultiGzDecoder;

use super::error::{Problem, Result};

const FIRST_WINDOW_BYTES: usize = 256 << 10;
/// The limit on one row or record.
const MAX_WINDOW_BYTES: usize = 64 << 20;

/// Told how far through its file a reader is, from 0 to 1.
pub type Progress<'a> = &'a dyn Fn(f64);

struct Measured<'a> {
    file: File,
    done: u64,
    length: u64,
    progress: Progress<'a>,
}

impl Read for Measured<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.done += count as u64;
        (self.progress)(self.done as f64 / self.length.max(1) as f64);
        Ok(count)
    }
}

/// Ends where the archive does, even if that is too soon.
struct Unpacked<R> {
    decoder: MultiGzDecoder<R>,
    cut_short: Rc<Cell<bool>>,
}

impl<R: BufRead> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.decoder.read(buffer) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                self.cut_short.set(true);
                Ok(0)
            }
            result => result,
        }
    }
}

pub struct Text<'a> {
    source: Box<dyn Read + 'a>,
    window: Vec<u8>,
    start: usize,
    end: usize,
    lines_before: u64,
    ended: bool,
    cut_short: Rc<Cell<bool>>,
}

/// How many lines of `text` end before `place`.
pub fn count_lines(text: &[u8], place: usize) -> u64 {
    let (before, after) = text.split_at(place);
    match memchr::memchr_iter(b'\n', before).count() {
        0 if after.starts_with(b"\n") => 0,
        0 => memchr::memchr_iter(b'\r', before).count() as u64,
        lines => lines as u64,
    }
}

impl<'a> Text<'a> {
    pub fn open(path: &Path, progress: Progress<'a>) -> Result<Self> {
        let file = File::open(path)?;
        let mut bytes =
            BufReader::new(Measured { length: file.metadata()?.len(), file, done: 0, progress });
        let cut_short = Rc::<Cell<bool>>::default();
        let bytes: Box<dyn Read> = if bytes.fill_buf()?.starts_with(b"\x1f\x8b") {
            Box::new(Unpacked { decoder: MultiGzDecoder::new(bytes), cut_short: cut_short.clone() })
        } else {
            Box::new(bytes)
        };
        let source = Box::new(latchprof_text::decode(bytes));
        let window = vec![0; FIRST_WINDOW_BYTES];
        let mut text =
            Self { source, window, start: 0, end: 0, lines_before: 0, ended: false, cut_short };
        text.read_more()?;
        Ok(text)
    }

    /// What has been read and not yet passed.
    #[inline]
    pub fn rest(&self) -> &[u8] {
        &self.window[self.start..self.end]
    }

    #[inline]
    pub fn pass(&mut self, bytes: usize) {
        self.start += bytes;
    }

    /// Whether [`Self::rest`] reaches the end of the file.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Whether the file is an archive that lacks its end.
    pub fn is_cut_short(&self) -> bool {
        self.cut_short.get()
    }

    /// The line on which [`Self::rest`] begins, from 1.
    pub fn line(&self) -> u64 {
        self.lines_before + count_lines(&self.window[..self.end], self.start) + 1
    }

    /// Makes [`Self::rest`] longer, or returns false at the end of the file.
    pub fn read_more(&mut self) -> Result<bool> {
        if self.ended {
            return Ok(false);
        }
        self.lines_before = self.line() - 1;
        self.window.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.end >= MAX_WINDOW_BYTES {
            return Err(Problem::at(
                self.line(),
                "a record is longer than the limit of 64 MB, so the file is probably damaged",
            ));
        }
        if self.end > self.window.len() / 2 {
            self.window.resize(self.window.len() * 2, 0);
        }
        while self.end < self.window.len() && !self.ended {
            let count = self.source.read(&mut self.window[self.end..])?;
            (self.end, self.ended) = (self.end + count, count == 0);
        }
        Ok(true)
    }
}
