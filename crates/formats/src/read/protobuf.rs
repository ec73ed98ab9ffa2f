//! Stepping through a protobuf message in a file without holding it in memory. The small messages
//! within it are left to prost.

use std::fs::File;
use std::io::{BufReader, Read};
use std::ops::Range;

use prost::Message;

use super::error::{Problem, Result};

/// The limit on a message that is decoded whole.
const MAX_RECORD_BYTES: u64 = 64 << 20;

/// Where some bytes are in the file.
pub type Extent = Range<u64>;

/// A field's value. Those of a fixed size are not needed, and so are passed over.
pub enum Value {
    Varint(u64),
    /// A string or a message.
    Bytes(Extent),
    Fixed,
}

pub struct ProtobufFile {
    file: BufReader<File>,
    position: u64,
    pub length: u64,
    record: Vec<u8>,
}

fn damaged(position: u64, fault: impl std::fmt::Display) -> Problem {
    Problem::new(format!(
        "at byte {position}, {fault}. Copy the file again from the original, as binary data"
    ))
}

impl ProtobufFile {
    pub fn new(file: File) -> Result<Self> {
        let length = file.metadata()?.len();
        Ok(Self { file: BufReader::new(file), position: 0, length, record: Vec::new() })
    }

    fn seek(&mut self, position: u64) -> Result<()> {
        self.file.seek_relative(position as i64 - self.position as i64)?;
        self.position = position;
        Ok(())
    }

    fn varint(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            if self.position == self.length {
                return Err(Problem::CutShort);
            }
            let mut byte = [0];
            self.file.read_exact(&mut byte)?;
            self.position += 1;
            number |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(number);
            }
        }
        Err(damaged(self.position, "a number has no end"))
    }

    /// Takes the first field, with its number, off what is left of a `message`.
    pub fn field(&mut self, message: &mut Extent) -> Result<Option<(u64, Value)>> {
        if message.is_empty() {
            return Ok(None);
        }
        self.seek(message.start)?;
        let key = self.varint()?;
        let (value, end) = match key & 7 {
            0 => (Value::Varint(self.varint()?), self.position),
            1 => (Value::Fixed, self.position + 8),
            5 => (Value::Fixed, self.position + 4),
            2 => {
                let end = self.varint()?.saturating_add(self.position);
                (Value::Bytes(self.position..end), end)
            }
            _ => return Err(damaged(message.start, "a field is of no known type")),
        };
        if end > message.end {
            let is_whole_file = message.end == self.length;
            let overrun = || damaged(message.start, "a field is longer than its message");
            return Err(if is_whole_file { Problem::CutShort } else { overrun() });
        }
        message.start = end;
        Ok(Some((key >> 3, value)))
    }

    fn bytes(&mut self, extent: &Extent) -> Result<&[u8]> {
        let length = extent.end - extent.start;
        if length > MAX_RECORD_BYTES {
            return Err(damaged(extent.start, "a record is longer than the limit of 64 MB"));
        }
        self.seek(extent.start)?;
        self.record.resize(length as usize, 0);
        self.file.read_exact(&mut self.record)?;
        self.position = extent.end;
        Ok(&self.record)
    }

    pub fn text(&mut self, extent: &Extent) -> Result<String> {
        Ok(String::from_utf8_lossy(self.bytes(extent)?).into())
    }

    pub fn decode<M: Message + Default>(&mut self, extent: &Extent) -> Result<M> {
        M::decode(self.bytes(extent)?).map_err(|error| damaged(extent.start, error))
    }
}
