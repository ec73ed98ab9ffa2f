//! Clang's offload bundle: a table of entries, each a code object for one GPU.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;

use super::{Visitor, pad, read_all, show};
use crate::Error;

pub const MAGIC: &[u8; 24] = b"__CLANG_OFFLOAD_BUNDLE__";
pub const ALIGNMENT: u64 = 4096;
const MOST_ENTRIES: u64 = 4096;
const LONGEST_ID: u64 = 4096;

struct Entry {
    offset: u64,
    size: u64,
    id: Vec<u8>,
}

fn number(source: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    source.read_exact(&mut bytes).map(|()| u64::from_le_bytes(bytes))
}

fn table(entries: &[Entry]) -> Vec<u8> {
    let mut bytes = [&MAGIC[..], &(entries.len() as u64).to_le_bytes()].concat();
    for Entry { offset, size, id } in entries {
        bytes.extend([*offset, *size, id.len() as u64].map(u64::to_le_bytes).as_flattened());
        bytes.extend(id);
    }
    bytes
}

/// Writes a bundle for HIP. `code_for` is given the place of each of `gpus` in turn.
pub fn write(
    gpus: &[&str],
    mut code_for: impl FnMut(usize) -> Result<Vec<u8>, Error>,
    out: &mut File,
) -> Result<(), Error> {
    let entry = |id: String| Entry { offset: 0, size: 0, id: id.into_bytes() };
    let mut entries = vec![entry("host-x86_64-unknown-linux-gnu-".into())];
    entries.extend(gpus.iter().map(|gpu| entry(format!("hipv4-amdgcn-amd-amdhsa--{gpu}"))));
    let start = out.stream_position()?;
    out.write_all(&table(&entries))?;
    entries[0].offset = pad(out, ALIGNMENT)? - start;
    for (number, entry) in entries[1..].iter_mut().enumerate() {
        let code = code_for(number)?;
        (entry.offset, entry.size) = (pad(out, ALIGNMENT)? - start, code.len() as u64);
        out.write_all(&code)?;
    }
    Ok(out.write_all_at(&table(&entries), start)?)
}

/// Reads to the end of the last entry, and never goes back, since it may be unpacked on the way.
pub fn visit(source: impl Read, visitor: Visitor, mut out: Option<&mut File>) -> Result<(), Error> {
    let mut source = source.take(u64::MAX);
    let has_magic = read_all(&mut source, MAGIC.len() as u64)? == MAGIC;
    let count = if has_magic { number(&mut source)? } else { u64::MAX };
    if count > MOST_ENTRIES {
        return Err(Error::damaged("it does not begin as a bundle does"));
    }
    let entry = |_| {
        let (offset, size, length) =
            (number(&mut source)?, number(&mut source)?, number(&mut source)?);
        if length > LONGEST_ID {
            return Err(Error::damaged("an entry's name is too long"));
        }
        Ok(Entry { offset, size, id: read_all(&mut source, length)? })
    };
    let mut entries = (0..count).map(entry).collect::<Result<Vec<_>, Error>>()?;
    let start = out.as_deref_mut().map(|out| {
        out.stream_position().and_then(|start| out.write_all(&table(&entries)).map(|()| start))
    });
    let start = start.transpose()?.unwrap_or(0);

    let mut in_order: Vec<_> = entries.iter_mut().collect();
    in_order.sort_by_key(|entry| (entry.offset, entry.size));
    for same in in_order.chunk_by_mut(|a, b| (a.offset, a.size) == (b.offset, b.size)) {
        let (name, size) = (String::from_utf8_lossy(&same[0].id).into_owned(), same[0].size);
        if size > 0 {
            let gap = same[0].offset.checked_sub(u64::MAX - source.limit());
            let gap =
                gap.ok_or_else(|| Error::damaged("it overlaps another").within(name.clone()))?;
            io::copy(&mut source.by_ref().take(gap), &mut io::sink())?;
        }
        let old = read_all(&mut source, size).map_err(|error| error.within(name.clone()))?;
        let bytes = show(&old, visitor).map_err(|error| error.within(name))?.unwrap_or(old);
        if let Some(out) = out.as_deref_mut() {
            let offset = pad(out, ALIGNMENT)? - start;
            out.write_all(&bytes)?;
            same.iter_mut()
                .for_each(|entry| (entry.offset, entry.size) = (offset, bytes.len() as u64));
        }
    }
    Ok(out.map_or(Ok(()), |out| out.write_all_at(&table(&entries), start))?)
}
