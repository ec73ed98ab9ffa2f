//! Where things are in the file. Numbers are little-endian, and a word has 8 bytes.

pub const MAGIC: &[u8; 16] = b"\x89latchprof-rgn\r\n";
pub const VERSION: u64 = 1;
pub const PAGE: usize = 4096;

/// The words of the header page, after [`MAGIC`].
pub mod header {
    pub const VERSION: usize = 2;
    /// Where the next block will go.
    pub const END: usize = 3;
    /// Records are appended only below this offset. A recorder raises it in a journal in memory.
    pub const ROOM: usize = 4;
    /// How many records were dropped.
    pub const LOST: usize = 5;
    /// The offset of the newest tail, or 0.
    pub const LAST_TAIL: usize = 6;
}

/// The words that a tail begins with, on a page boundary. Its records follow them.
pub mod tail {
    /// The offset of the tail before, or 0.
    pub const PREVIOUS: usize = 0;
    /// `sequence:32 | bytes of records:32`, stored after the records that it counts.
    pub const STATE: usize = 1;
    /// As in a block's head.
    pub const OWNER: usize = 2;
    pub const HEAD_BYTES: usize = 24;
}

/// What a block holds.
pub mod kind {
    /// JSON. It is the first block.
    pub const DESCRIPTION: u32 = 1;
    /// What a tail held.
    pub const RECORDS: u32 = 2;
    /// Padding to a page boundary, and a tail.
    pub const TAIL: u32 = 3;
    /// A warning, as text.
    pub const NOTE: u32 = 4;
}

/// Longer names are cut, which bounds a block.
pub const MAX_NAME_BYTES: usize = 16 << 20;
pub const MAX_BLOCK_BYTES: usize = 2 * MAX_NAME_BYTES;

/// A thread. The system's ids come round again, so it also has a number in the journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub tid: u32,
    pub serial: u32,
}

impl Owner {
    pub fn word(self) -> u64 {
        u64::from(self.serial) << 32 | u64::from(self.tid)
    }

    pub fn of(word: u64) -> Self {
        Self { tid: word as u32, serial: (word >> 32) as u32 }
    }
}

/// What a block begins with: `length:32 | kind:32`, the owner, and the sequence number.
#[derive(Clone, Copy, Default)]
pub struct Head {
    pub kind: u32,
    pub length: u32,
    pub owner: Owner,
    pub sequence: u32,
}

impl Head {
    pub const BYTES: usize = 24;

    pub fn bytes(self) -> [[u8; 8]; 3] {
        let first = u64::from(self.length) << 32 | u64::from(self.kind);
        [first, self.owner.word(), self.sequence.into()].map(u64::to_le_bytes)
    }

    pub fn of([first, owner, sequence]: [u64; 3]) -> Self {
        let (kind, length) = (first as u32, (first >> 32) as u32);
        Self { kind, length, owner: Owner::of(owner), sequence: sequence as u32 }
    }
}
