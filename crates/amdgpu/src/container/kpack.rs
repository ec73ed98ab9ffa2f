//! ROCm's kpack archive: the code objects of several libraries, each perhaps compressed, and then
//! a table of contents in MessagePack.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rmpv::Value;

use super::{MOST_BYTES, Visitor, pad, read_all, show};
use crate::Error;

pub const MAGIC: &[u8; 4] = b"KPAK";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 16;
const BLOB_ALIGNMENT: u64 = 64;
/// Decoded, a table takes up to 40 times its size.
const MOST_TABLE_BYTES: u64 = 64 << 20;
const MOST_DEPTH: usize = 64;
/// ROCm's loader refuses an archive that has more code objects, or more compressed bytes.
const MOST_BLOBS: u32 = 1 << 20;
const MOST_ZSTD_BYTES: u64 = 4 << 30;

/// A line of the table of contents.
pub struct Entry {
    /// A library's name, and after `#` the number of one of its translation units.
    pub binary: String,
    pub gpu: String,
    /// Which blob is its code.
    ordinal: usize,
    original_size: Option<u64>,
}

pub struct Archive {
    file: File,
    table: Value,
    is_compressed: bool,
    /// In the file.
    blobs: Vec<Range<u64>>,
    pub entries: Vec<Entry>,
}

/// A MessagePack value of up to `most_bytes`, which an error calls `what`.
pub fn read_value(source: impl Read, most_bytes: u64, what: &str) -> Result<Value, Error> {
    let mut source = BufReader::new(source).take(most_bytes);
    rmpv::decode::read_value_with_max_depth(&mut source, MOST_DEPTH).map_err(|_| {
        match source.limit() {
            0 => Error::damaged(format!("{what} is past the limit of {most_bytes} bytes")),
            _ => Error::damaged(format!("{what} cannot be read")),
        }
    })
}

fn lacks(key: &str) -> Error {
    Error::damaged(format!("its table of contents has no valid `{key}`"))
}

fn number(map: &Value, key: &str) -> Result<u64, Error> {
    map[key].as_u64().ok_or_else(|| lacks(key))
}

/// The part of a file of `length` bytes that two numbers of a map give.
fn extent(map: &Value, [offset, size]: [&str; 2], length: u64) -> Result<Range<u64>, Error> {
    let start = number(map, offset)?;
    match start.checked_add(number(map, size)?) {
        Some(end) if end <= length => Ok(start..end),
        _ => Err(Error::damaged("its code ends past the end of the file")),
    }
}

fn plain_blobs(table: &Value, length: u64) -> Result<Vec<Range<u64>>, Error> {
    let listed = table["blobs"].as_array().ok_or_else(|| lacks("blobs"))?;
    let blobs = listed.iter().map(|blob| extent(blob, ["offset", "size"], length));
    let blobs = blobs.collect::<Result<Vec<_>, _>>()?;
    if blobs.iter().map(|blob| blob.end - blob.start).fold(0, u64::saturating_add) > length {
        return Err(Error::damaged("its code objects overlap"));
    }
    Ok(blobs)
}

/// They are a count, and then each frame after its size.
fn zstd_frames(file: &File, table: &Value, length: u64) -> Result<Vec<Range<u64>>, Error> {
    let all = extent(table, ["zstd_offset", "zstd_size"], length)?;
    let word_at = |offset| {
        let mut word = [0; 4];
        file.read_exact_at(&mut word, offset).map(|()| u32::from_le_bytes(word))
    };
    let count = word_at(all.start)?;
    if count > MOST_BLOBS {
        return Err(Error::damaged(format!("it has over {MOST_BLOBS} code objects")));
    }
    let (mut frames, mut next) = (Vec::new(), all.start + 4);
    for _ in 0..count {
        let frame = next + 4..next + 4 + u64::from(word_at(next)?);
        if frame.end > all.end {
            return Err(Error::damaged("a compressed code object ends past the others' end"));
        }
        next = frame.end;
        frames.push(frame);
    }
    Ok(frames)
}

fn entries(table: &Value, blobs: usize) -> Result<Vec<Entry>, Error> {
    let text = |name: &Value| name.as_str().map(String::from).ok_or_else(|| lacks("toc"));
    let mut all = Vec::new();
    for (binary, gpus) in table["toc"].as_map().ok_or_else(|| lacks("toc"))? {
        for (gpu, entry) in gpus.as_map().ok_or_else(|| lacks("toc"))? {
            let ordinal = number(entry, "ordinal")? as usize;
            if ordinal >= blobs {
                return Err(lacks("ordinal"));
            }
            let original_size = entry["original_size"].as_u64();
            all.push(Entry { binary: text(binary)?, gpu: text(gpu)?, ordinal, original_size });
        }
    }
    Ok(all)
}

/// The pairs of a map, or none if it is something else.
fn pairs(map: &mut Value) -> &mut [(Value, Value)] {
    match map {
        Value::Map(pairs) => pairs,
        _ => &mut [],
    }
}

fn value_of<'a>(map: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    pairs(map).iter_mut().find(|(name, _)| name.as_str() == Some(key)).map(|(_, value)| value)
}

fn set(map: &mut Value, key: &str, new: impl Into<Value>) {
    if let Some(value) = value_of(map, key) {
        *value = new.into();
    }
}

impl Archive {
    pub fn open(mut file: File) -> Result<Self, Error> {
        let mut header = [0; HEADER_BYTES];
        file.read_exact_at(&mut header, 0)?;
        let version = u32::from_le_bytes(header.as_chunks().0[1]);
        if !header.starts_with(MAGIC) {
            return Err(Error::damaged("it does not begin as a kpack archive does"));
        } else if version != VERSION {
            return Err(Error::Newer(format!("a kpack archive of version {version}")));
        }
        let length = file.metadata()?.len();
        file.seek(SeekFrom::Start(u64::from_le_bytes(header.as_chunks().0[1]).min(length)))?;
        let table = read_value(&file, MOST_TABLE_BYTES, "its table of contents")?;
        let is_compressed = match table["compression_scheme"].as_str() {
            None | Some("none") => false,
            Some("zstd-per-kernel") => true,
            Some(other) => {
                return Err(Error::Newer(format!("a kpack archive that is packed by {other:?}")));
            }
        };
        let blobs = match is_compressed {
            true => zstd_frames(&file, &table, length)?,
            false => plain_blobs(&table, length)?,
        };
        let entries = entries(&table, blobs.len())?;
        Ok(Self { file, table, is_compressed, blobs, entries })
    }

    /// A blob as the file has it.
    fn stored(&self, ordinal: usize) -> Result<Vec<u8>, Error> {
        let (mut file, blob) = (&self.file, &self.blobs[ordinal]);
        file.seek(SeekFrom::Start(blob.start))?;
        read_all(file, blob.end - blob.start)
    }

    fn unpacked(&self, entry: &Entry) -> Result<Vec<u8>, Error> {
        let stored = self.stored(entry.ordinal)?;
        if !self.is_compressed {
            return Ok(stored);
        }
        let size = entry.original_size.ok_or_else(|| lacks("original_size"))?;
        let mut frame = zstd::Decoder::with_buffer(&stored[..])?;
        let code = read_all(&mut frame, size)?;
        match frame.read(&mut [0])? {
            0 => Ok(code),
            _ => Err(Error::damaged("it does not unpack to its stated size")),
        }
    }

    /// An entry's code, and what `visitor` returns for it.
    pub fn show(
        &self,
        entry: &Entry,
        visitor: Visitor,
    ) -> Result<(Vec<u8>, Option<Vec<u8>>), Error> {
        let shown = self.unpacked(entry).and_then(|old| show(&old, visitor).map(|new| (old, new)));
        shown.map_err(|error| error.within(format!("{} for {}", entry.binary, entry.gpu)))
    }

    /// An entry for each blob that has any, so that no code object is seen twice.
    fn by_ordinal(&self) -> BTreeMap<usize, &Entry> {
        self.entries.iter().map(|entry| (entry.ordinal, entry)).collect()
    }

    pub fn visit(&self, visitor: Visitor) -> Result<(), Error> {
        self.by_ordinal().values().try_for_each(|entry| self.show(entry, visitor).map(drop))
    }

    /// Writes an archive with the code objects that `visitor` returns, and all else as it was.
    pub fn rewrite(&self, visitor: Visitor, out: &mut File) -> Result<(), Error> {
        out.write_all(&[0; HEADER_BYTES])?;
        let start = pad(out, BLOB_ALIGNMENT)?;
        if self.is_compressed {
            out.write_all(&(self.blobs.len() as u32).to_le_bytes())?;
        }
        let entries = self.by_ordinal();
        let (mut blobs, mut new_sizes) = (Vec::new(), BTreeMap::new());
        for ordinal in 0..self.blobs.len() {
            let shown = entries.get(&ordinal).map(|entry| self.show(entry, visitor)).transpose()?;
            let new = shown.and_then(|(_, new)| new);
            new_sizes.extend(new.as_ref().map(|code| (ordinal as u64, code.len())));
            let stored = match new {
                Some(code) if code.len() as u64 > MOST_BYTES => {
                    return Err(Error::Host("with probes, a code object is past 2 GB"));
                }
                Some(code) if self.is_compressed => zstd::bulk::compress(&code, 1)?,
                Some(code) => code,
                None => self.stored(ordinal)?,
            };
            if self.is_compressed {
                out.write_all(&(stored.len() as u32).to_le_bytes())?;
            }
            let (offset, size) = (out.stream_position()?.into(), stored.len().into());
            blobs.push(Value::Map(vec![("offset".into(), offset), ("size".into(), size)]));
            out.write_all(&stored)?;
        }
        let (end, mut table) = (out.stream_position()?, self.table.clone());
        if self.is_compressed && end - start > MOST_ZSTD_BYTES {
            return Err(Error::Host(
                "with probes, the archive is past the 4 GB that ROCm reads; choose kernels with -k",
            ));
        }
        set(&mut table, "blobs", blobs);
        set(&mut table, "zstd_offset", start);
        set(&mut table, "zstd_size", end - start);
        for (_, gpus) in value_of(&mut table, "toc").map(pairs).unwrap_or_default() {
            for (_, entry) in pairs(gpus) {
                if let Some(&size) = new_sizes.get(&number(entry, "ordinal")?) {
                    set(entry, "original_size", size);
                }
            }
        }
        let mut encoded = Vec::new();
        rmpv::encode::write_value(&mut encoded, &table).map_err(Error::damaged)?;
        out.write_all(&encoded)?;
        let header = [&MAGIC[..], &VERSION.to_le_bytes(), &end.to_le_bytes()].concat();
        Ok(out.write_all_at(&header, 0)?)
    }
}
