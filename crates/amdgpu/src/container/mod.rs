//! The files that hold code objects. One code object is in memory at a time.

mod bundle;
mod compressed;
mod host;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};

use self::compressed::Compression;
use self::host::Host;
pub use self::host::is_instrumented_host;
use crate::{CodeObject, Error};

/// Shown each code object, it may return another to take its place.
pub type Visitor<'a> = &'a mut dyn FnMut(&CodeObject) -> Result<Option<Vec<u8>>, Error>;

/// Of one code object.
const MOST_BYTES: u64 = 2 << 30;

fn read_all(source: impl Read, bytes: u64) -> Result<Vec<u8>, Error> {
    let mut all = Vec::new();
    if bytes > MOST_BYTES || all.try_reserve_exact(bytes as usize).is_err() {
        return Err(Error::damaged("a code object is past the limit of 2 GB"));
    }
    match source.take(bytes).read_to_end(&mut all)? as u64 == bytes {
        true => Ok(all),
        false => Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
    }
}

fn pad(out: &mut File, alignment: u64) -> io::Result<u64> {
    let end = out.stream_position()?;
    out.write_all(&vec![0; (end.next_multiple_of(alignment) - end) as usize])?;
    out.stream_position()
}

/// Goes through the bundle at the reader's place, and leaves the reader at its end.
fn one_bundle(
    source: &mut impl BufRead,
    visitor: Visitor,
    out: Option<&mut File>,
) -> Result<(), Error> {
    let mut magic = [0; 4];
    source.read_exact(&mut magic)?;
    if magic != *compressed::MAGIC {
        return bundle::visit(magic.chain(source), visitor, out);
    }
    let compression = Compression::read(source)?;
    let mut plain = out.as_ref().map(|_| tempfile::tempfile()).transpose()?;
    compression.unpack(source, |unpacked| bundle::visit(unpacked, visitor, plain.as_mut()))?;
    out.zip(plain).map_or(Ok(()), |(out, plain)| compression.pack(plain, out))
}

/// Goes through bundles with zeros between them. Returns where each was, and where its copy is.
fn bundles(
    source: impl Read,
    visitor: Visitor,
    mut out: Option<&mut File>,
) -> Result<Vec<[u64; 2]>, Error> {
    let mut source = BufReader::with_capacity(1 << 16, source).take(u64::MAX);
    let mut places = Vec::new();
    loop {
        let buffer = source.fill_buf()?;
        match buffer.iter().position(|&byte| byte != 0) {
            Some(zeros) => source.consume(zeros),
            None if buffer.is_empty() => return Ok(places),
            None => {
                let zeros = buffer.len();
                source.consume(zeros);
                continue;
            }
        }
        let offset = u64::MAX - source.limit();
        let copy = out.as_deref_mut().map_or(Ok(0), |out| pad(out, bundle::ALIGNMENT))?;
        places.push([offset, copy]);
        one_bundle(&mut source, visitor, out.as_deref_mut())
            .map_err(|error| error.within(format!("bundle {}", places.len())))?;
    }
}

/// Shows `visitor` every code object in a program, a library, a bundle or a bare file. With `out`,
/// it writes there a file of the same kind, with the code objects that `visitor` returns.
pub fn visit(mut file: &File, visitor: Visitor, mut out: Option<&mut File>) -> Result<(), Error> {
    let mut start = Vec::new();
    file.take(24).read_to_end(&mut start)?;
    file.rewind()?;
    if CodeObject::is_one(&start) {
        let bytes = read_all(file, file.metadata()?.len())?;
        let new = visitor(&CodeObject::parse(&bytes)?)?;
        Ok(out.map_or(Ok(()), |out| out.write_all(new.as_ref().unwrap_or(&bytes)))?)
    } else if start.starts_with(bundle::MAGIC) || start.starts_with(compressed::MAGIC) {
        bundles(file, visitor, out).map(drop)
    } else if start.starts_with(b"\x7fELF") {
        let host = Host::read(file)?;
        let addition = out.as_deref_mut().map(|out| host.copy(file, out)).transpose()?;
        file.seek(SeekFrom::Start(host.bundles.start))?;
        let places =
            bundles(file.take(host.bundles.end - host.bundles.start), visitor, out.as_deref_mut())?;
        out.zip(addition).map_or(Ok(()), |(out, addition)| host.point_to(&places, addition, out))
    } else {
        Err(Error::Unknown)
    }
}
