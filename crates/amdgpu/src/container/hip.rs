//! HIP's code in a program or library. Each translation unit registers a wrapper, which points to
//! a bundle in `.hip_fatbin`, or, in a library that was split, to the name of its kpack archives.

use std::io::Seek;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::host::{Host, HostCopy, Pointer, Section};
use super::kpack_reference::Archives;
use super::{Visitor, bundle, bundles, pad};
use crate::Error;

/// A wrapper begins with one of these: `HIPF` if it points to a bundle, and `HIPK` if it is split.
const FAT_MAGIC: u32 = 0x4849_5046;
const KPACK_MAGIC: u32 = 0x4b50_4948;

/// `__CudaFatBinaryWrapper`, as three words.
struct Wrapper {
    magic_and_version: Pointer,
    binary: Pointer,
    /// In a split library, the low half is the unit's number in the archives.
    reserved: Pointer,
}

impl Wrapper {
    fn is_split(&self) -> bool {
        self.magic_and_version.target as u32 == KPACK_MAGIC
    }
}

fn wrappers(host: &Host) -> Result<Vec<Wrapper>, Error> {
    let Some(section) = host.sections_named(".hipFatBinSegment").next() else {
        return Ok(Vec::new());
    };
    let wrapper = |&[magic_and_version, binary, reserved]: &[Pointer; 3]| Wrapper {
        magic_and_version,
        binary,
        reserved,
    };
    Ok(host.words(&section)?.as_chunks().0.iter().map(wrapper).collect())
}

/// Goes through the code of `section`, which is `.hip_fatbin` of the file at `path`.
pub fn visit(
    host: &Host,
    section: &Section,
    path: &Path,
    visitor: Visitor,
    copy: Option<&mut HostCopy>,
) -> Result<(), Error> {
    let wrappers = wrappers(host)?;
    if wrappers.iter().any(Wrapper::is_split) {
        let reference = host.sections_named(".rocm_kpack_ref").next();
        let reference =
            reference.ok_or_else(|| Error::damaged("it does not name its kpack archives"))?;
        let archives = Archives::find(host.contents(&reference)?, path)?;
        return match copy {
            Some(copy) => rejoin(&archives, &wrappers, section, visitor, copy),
            None => archives.visit(visitor),
        };
    }
    let Some(copy) = copy else { return bundles(host.contents(section)?, visitor, None).map(drop) };
    if wrappers.is_empty() {
        return Err(Error::Host("it does not register its GPU code as HIP's compiler has it do"));
    }
    let places = bundles(host.contents(section)?, visitor, Some(copy.out))?;
    let &[_, first] = places.first().ok_or(Error::NoGpuCode)?;
    for Wrapper { binary, .. } in &wrappers {
        let old_offset = binary.target.wrapping_sub(section.address());
        let found = places
            .binary_search_by_key(&old_offset, |[old, _]| *old)
            .map_err(|_| Error::Host("it registers GPU code that is not its own"))?;
        copy.redirect(binary, places[found][1])?;
    }
    let end = copy.out.stream_position()?;
    Ok(copy.move_section(section, first..end)?)
}

/// Puts a split library's code back into its copy, which then needs no archive.
fn rejoin(
    archives: &Archives,
    wrappers: &[Wrapper],
    section: &Section,
    visitor: Visitor,
    copy: &mut HostCopy,
) -> Result<(), Error> {
    if !wrappers.iter().all(Wrapper::is_split) {
        return Err(Error::Host("only some of its GPU code is in kpack archives"));
    }
    let first = pad(copy.out, bundle::ALIGNMENT)?;
    for Wrapper { magic_and_version, binary, reserved } in wrappers {
        let members = archives.of_unit(reserved.target as u32);
        let gpus: Vec<_> = members.iter().map(|member| member.gpu.as_str()).collect();
        let start = pad(copy.out, bundle::ALIGNMENT)?;
        bundle::write(&gpus, |number| archives.rewritten(&members[number], visitor), copy.out)?;
        copy.redirect(binary, start)?;
        copy.out.write_all_at(&FAT_MAGIC.to_le_bytes(), magic_and_version.place)?;
        copy.out.write_all_at(&[0; 8], reserved.place)?;
    }
    let end = copy.out.stream_position()?;
    Ok(copy.move_section(section, first..end)?)
}
