//! LLVM's offload binary, in which OpenMP keeps its GPU code: a header, entries and their strings,
//! and then each entry's image. The section `.llvm.offloading` holds several, one after another.

use std::fs::File;
use std::io::{BufReader, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::host::{Host, HostCopy, Section};
use super::{Visitor, bundles, is_bundle, pad, read_all, show, skip_zeros};
use crate::{CodeObject, Error};

pub const MAGIC: &[u8; 4] = b"\x10\xff\x10\xad";
const ALIGNMENT: u64 = 8;
const MOST_ENTRIES: u64 = 4096;
/// The header is the magic number and version, the whole's size, the entries' offset, and then the
/// size of the one entry in version 1, or the number of entries in version 2.
const HEADER_BYTES: u64 = 32;
const SIZE_FIELD: u64 = 8;
/// An entry ends with its image's offset and size.
const ENTRY_BYTES: u64 = 40;
const IMAGE_FIELDS: u64 = 24;

/// Where an image or a whole binary was among the others, and where it is in the new file.
pub struct Move {
    old: Range<u64>,
    new: Range<u64>,
}

#[derive(Default)]
pub struct Visited {
    /// For each image that holds AMDGPU code: its own move, and its binary's.
    moves: Vec<[Move; 2]>,
    /// Whether there was an image that has yet to be compiled or linked.
    has_unlinked: bool,
}

impl Visited {
    /// Fails if all that was found is code which the link has yet to finish.
    pub fn check_is_linked(&self) -> Result<(), Error> {
        if self.has_unlinked && self.moves.is_empty() { Err(Error::Unlinked) } else { Ok(()) }
    }
}

fn word_at(bytes: &[u8], offset: u64) -> Result<u64, Error> {
    let word = bytes.get(offset as usize..).and_then(<[u8]>::first_chunk);
    word.map(|word| u64::from_le_bytes(*word))
        .ok_or_else(|| Error::damaged("an entry is outside its binary"))
}

/// The place of each entry's fields for its image, and that image, in the order of the images.
fn images(binary: &[u8]) -> Result<Vec<(u64, Range<u64>)>, Error> {
    let count = match word_at(binary, 0)? >> 32 {
        1 => 1,
        2 => word_at(binary, 24)?,
        version => return Err(Error::Newer(format!("an offload binary of version {version}"))),
    };
    if count > MOST_ENTRIES {
        return Err(Error::damaged(format!("it has over {MOST_ENTRIES} entries")));
    }
    let first = word_at(binary, 16)?.min(binary.len() as u64);
    let mut images = Vec::new();
    for fields in (0..count).map(|number| first + number * ENTRY_BYTES + IMAGE_FIELDS) {
        let (offset, size) = (word_at(binary, fields)?, word_at(binary, fields + 8)?);
        images.extend((size > 0).then_some((fields, offset..offset.saturating_add(size))));
    }
    images.sort_by_key(|(_, image)| image.start);
    let mut free = HEADER_BYTES.max(first + count * ENTRY_BYTES);
    for (_, image) in &images {
        if image.start < free || image.end > binary.len() as u64 {
            return Err(Error::damaged("an image is outside its binary, or overlaps another"));
        }
        free = image.end;
    }
    Ok(images)
}

fn is_unlinked(image: &[u8]) -> bool {
    let is_relocatable = image.get(16..18) == Some(&[1, 0]);
    image.starts_with(b"BC\xc0\xde") || CodeObject::is_one(image) && is_relocatable
}

/// Goes through one binary, which was at `offset` among the others.
fn one_binary(
    binary: &[u8],
    offset: u64,
    visitor: Visitor,
    mut out: Option<&mut File>,
    visited: &mut Visited,
) -> Result<(), Error> {
    let images = images(binary)?;
    let aligned =
        |out: &mut Option<&mut File>| out.as_mut().map_or(Ok(0), |out| pad(out, ALIGNMENT));
    let start = aligned(&mut out)?;
    if let Some(out) = out.as_mut() {
        let tables_end = images.first().map_or(binary.len(), |(_, image)| image.start as usize);
        out.write_all(&binary[..tables_end])?;
    }
    let mut moved = Vec::new();
    for (fields, place) in images {
        let image = &binary[place.start as usize..place.end as usize];
        let mut new_start = aligned(&mut out)?;
        if is_bundle(image) {
            let places = bundles(image, visitor, out.as_deref_mut())?;
            new_start = places.first().map_or(new_start, |&[_, new]| new);
        } else {
            let new = if is_unlinked(image) { None } else { show(image, visitor)? };
            out.as_mut().map_or(Ok(()), |out| out.write_all(new.as_deref().unwrap_or(image)))?;
        }
        let new = new_start..out.as_mut().map_or(Ok(0), |out| out.stream_position())?;
        if let Some(out) = out.as_mut() {
            let words = [new.start - start, new.end - new.start].map(u64::to_le_bytes);
            out.write_all_at(words.as_flattened(), start + fields)?;
        }
        if is_unlinked(image) {
            visited.has_unlinked = true;
        } else if is_bundle(image) || CodeObject::is_one(image) {
            moved.push(Move { old: offset + place.start..offset + place.end, new });
        }
    }
    let end = aligned(&mut out)?;
    if let Some(out) = out {
        out.write_all_at(&(end - start).to_le_bytes(), start + SIZE_FIELD)?;
    }
    let whole = || Move { old: offset..offset + binary.len() as u64, new: start..end };
    visited.moves.extend(moved.into_iter().map(|image| [image, whole()]));
    Ok(())
}

/// Goes through binaries, which may have zeros between them.
pub fn visit(
    source: impl Read,
    visitor: Visitor,
    mut out: Option<&mut File>,
) -> Result<Visited, Error> {
    let mut source = BufReader::new(source).take(u64::MAX);
    let (mut visited, mut number) = (Visited::default(), 0);
    while skip_zeros(&mut source)? {
        let offset = u64::MAX - source.limit();
        let mut next = || {
            let header = read_all(&mut source, HEADER_BYTES)?;
            if !header.starts_with(MAGIC) {
                return Err(Error::damaged("it does not begin as an offload binary does"));
            }
            let size = word_at(&header, SIZE_FIELD)?.max(HEADER_BYTES);
            let binary = read_all(header.chain(&mut source), size)?;
            one_binary(&binary, offset, visitor, out.as_deref_mut(), &mut visited)
        };
        number += 1;
        next().map_err(|error| error.within(format!("offload binary {number}")))?;
    }
    Ok(visited)
}

/// Goes through `section`, which is an `.llvm.offloading` of `host`.
pub fn visit_section(
    host: &Host,
    section: &Section,
    visitor: Visitor,
    copy: Option<&mut HostCopy>,
) -> Result<Visited, Error> {
    let Some(copy) = copy else { return visit(host.contents(section)?, visitor, None) };
    let first = pad(copy.out, ALIGNMENT)?;
    let visited = visit(host.contents(section)?, visitor, Some(copy.out))?;
    // A program registers each image with a `__tgt_device_image`, which no section or symbol need
    // name. It begins with pointers to the start and the end of the image, or, as some versions of
    // LLVM write it, of the image's whole binary.
    let pointers = host.pointers_into(section)?;
    let pairs = || pointers.array_windows().filter(|[a, b]| a.address.wrapping_add(8) == b.address);
    for moves in &visited.moves {
        let mut is_registered = false;
        for [start, end] in pairs() {
            let old = start.target - section.address()..end.target - section.address();
            if let Some(Move { new, .. }) = moves.iter().find(|moved| moved.old == old) {
                copy.redirect(start, new.start)?;
                copy.redirect(end, new.end)?;
                is_registered = true;
            }
        }
        if !is_registered {
            return Err(Error::Host("it does not register its GPU code as clang's OpenMP does"));
        }
    }
    let end = copy.out.stream_position()?;
    copy.move_section(section, first..end)?;
    Ok(visited)
}
