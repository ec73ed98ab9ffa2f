//! A small file in `/proc` that is read again and again.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// Room for the longest line of `syscall`.
pub type Text = [u8; 256];

/// Opening such a file costs several times what reading it does, but descriptors are limited.
pub enum ProcFile {
    Open(File),
    Closed(PathBuf),
}

impl ProcFile {
    pub fn new(path: PathBuf, may_keep_open: bool) -> Self {
        let file = may_keep_open.then(|| File::open(&path).ok()).flatten();
        file.map_or(Self::Closed(path), Self::Open)
    }

    pub fn read<'a>(&self, text: &'a mut Text) -> io::Result<&'a [u8]> {
        let length = match self {
            Self::Open(file) => file.read_at(text, 0),
            Self::Closed(path) => File::open(path)?.read_at(text, 0),
        };
        Ok(&text[..length?])
    }
}
