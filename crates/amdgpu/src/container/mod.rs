//! The files that hold code objects. One code object is in memory at a time.

mod bundle;
mod compressed;
mod hip;
mod host;
mod kpack;
mod kpack_reference;
mod offload;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::Path;

use object::ReadCache;

use self::compressed::Compression;
use self::host::Host;
pub use self::host::is_instrumented_host;
use self::kpack::Archive;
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

/// Returns whether anything follows the zeros.
fn skip_zeros(source: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let buffer = source.fill_buf()?;
        let zeros = buffer.iter().take_while(|&&byte| byte == 0).count();
        if zeros == 0 {
            return Ok(!buffer.is_empty());
        }
        source.consume(zeros);
    }
}

/// What `visitor` returns for `bytes`, if they are a code object.
fn show(bytes: &[u8], visitor: Visitor) -> Result<Option<Vec<u8>>, Error> {
    if CodeObject::is_one(bytes) { visitor(&CodeObject::parse(bytes)?) } else { Ok(None) }
}

fn is_bundle(start: &[u8]) -> bool {
    start.starts_with(bundle::MAGIC) || start.starts_with(compressed::MAGIC)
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
    while skip_zeros(&mut source)? {
        let offset = u64::MAX - source.limit();
        let copy = out.as_deref_mut().map_or(Ok(0), |out| pad(out, bundle::ALIGNMENT))?;
        places.push([offset, copy]);
        one_bundle(&mut source, visitor, out.as_deref_mut())
            .map_err(|error| error.within(format!("bundle {}", places.len())))?;
    }
    Ok(places)
}

/// Goes through HIP's and OpenMP's code in a program, a library or an object file.
fn in_host(
    file: &File,
    path: &Path,
    visitor: Visitor,
    out: Option<&mut File>,
) -> Result<(), Error> {
    let data = ReadCache::new(file);
    let host = Host::read(file, &data)?;
    let fat_binary = host.sections_named(".hip_fatbin").next();
    let offloading: Vec<_> = host.sections_named(".llvm.offloading").collect();
    if fat_binary.is_none() && offloading.is_empty() {
        return Err(Error::NoGpuCode);
    }
    let mut copy = out.map(|out| host.copy(out)).transpose()?;
    if let Some(section) = &fat_binary {
        hip::visit(&host, section, path, visitor, copy.as_mut())?;
    }
    for section in &offloading {
        let visited = offload::visit_section(&host, section, visitor, copy.as_mut())?;
        if fat_binary.is_none() {
            visited.check_is_linked()?;
        }
    }
    Ok(copy.map_or(Ok(()), |copy| copy.finish())?)
}

/// Shows `visitor` every code object in a program, a library, a bundle, an archive or a bare file.
/// With `out`, it writes there a file of the same kind, with the code objects that `visitor`
/// returns. `path` is where `file` is, from which a split library's archives are found.
pub fn visit(
    mut file: &File,
    path: &Path,
    visitor: Visitor,
    out: Option<&mut File>,
) -> Result<(), Error> {
    let mut start = Vec::new();
    file.take(24).read_to_end(&mut start)?;
    file.rewind()?;
    if CodeObject::is_one(&start) {
        let bytes = read_all(file, file.metadata()?.len())?;
        let new = show(&bytes, visitor)?;
        Ok(out.map_or(Ok(()), |out| out.write_all(new.as_ref().unwrap_or(&bytes)))?)
    } else if is_bundle(&start) {
        bundles(file, visitor, out).map(drop)
    } else if start.starts_with(offload::MAGIC) {
        offload::visit(file, visitor, out)?.check_is_linked()
    } else if start.starts_with(kpack::MAGIC) {
        let archive = Archive::open(file.try_clone()?)?;
        match out {
            Some(out) => archive.rewrite(visitor, out),
            None => archive.visit(visitor),
        }
    } else if start.starts_with(b"\x7fELF") {
        in_host(file, path, visitor, out)
    } else {
        Err(Error::Unknown)
    }
}
