//! The symbol of a kernel descriptor, from the list of code objects that ROCr keeps for debuggers.
//!
//! ROCr's list is a `link_map`, as the dynamic loader's is. Each entry has the address at which a code
//! object is loaded, and a URI that says which file or memory it came from.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use latchprof_inject::{Mapping, Process, open_regular};
use latchprof_loaded_elf::{Image, Memory, ProcessAddress};
use object::LittleEndian as LE;
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Sym64};
use object::pod::{Pod, slice_from_all_bytes};
use rustc_hash::FxHashMap;

use super::memory::{DebuggerMemory, words};

/// Limits on what a target, which is not trusted, can make us read and hold.
const MAX_CODE_OBJECTS: usize = 1 << 16;
const MAX_TABLE_BYTES: u64 = 32 << 20;
const MAX_TEXT_BYTES: usize = 1 << 14;
const MAX_REMEMBERED: usize = 1024;

pub struct KernelNames {
    process: Process,
    /// Where each copy of ROCr has its `_amdgpu_r_debug`.
    lists: Vec<ProcessAddress>,
    known: FxHashMap<ProcessAddress, (CodeObject, String)>,
}

/// An entry of the list.
#[derive(Clone, Copy, PartialEq, Eq)]
struct CodeObject {
    entry: ProcessAddress,
    load_address: u64,
    uri: ProcessAddress,
}

impl CodeObject {
    /// The entry at `entry`, and the address of the next.
    fn at(memory: &impl Memory, entry: ProcessAddress) -> Option<(Self, ProcessAddress)> {
        let [l_addr, l_name, _l_ld, l_next] = words(&memory.bytes::<32>(entry)?);
        let this = Self { entry, load_address: l_addr, uri: ProcessAddress(l_name) };
        Some((this, ProcessAddress(l_next)))
    }

    /// ROCr clears an entry when it unloads the code object.
    fn is_loaded(self, memory: &impl Memory) -> bool {
        Self::at(memory, self.entry).is_some_and(|(now, _)| now == self)
    }
}

impl KernelNames {
    pub fn new(process: Process, rocr: &[&Mapping]) -> Self {
        let starts = rocr.iter().filter(|mapping| mapping.file_offset == 0);
        let images = starts.filter_map(|mapping| Image::at(&process, mapping.range.start));
        let lists = images.filter_map(|image| image.symbol(c"_amdgpu_r_debug")).collect();
        Self { process, lists, known: FxHashMap::default() }
    }

    /// The mangled name of the kernel whose descriptor is at exactly this address.
    pub fn symbol(&mut self, memory: &DebuggerMemory, kernel: ProcessAddress) -> Option<String> {
        if let Some((code_object, symbol)) = self.known.get(&kernel)
            && code_object.is_loaded(memory)
        {
            return Some(symbol.clone());
        }
        let code_object = self.code_object_around(memory, kernel)?;
        let address = kernel.0 - code_object.load_address;
        // The loaded copy comes first, since a program may free or replace what it was loaded from.
        let loaded = Elf { file: memory.file(), start: code_object.load_address, is_loaded: true };
        let symbol =
            loaded.kernel_at(address).or_else(|| self.in_origin(memory, code_object, address))?;
        if self.known.len() >= MAX_REMEMBERED {
            self.known.clear();
        }
        self.known.insert(kernel, (code_object, symbol.clone()));
        Some(symbol)
    }

    fn code_object_around(
        &self,
        memory: &impl Memory,
        kernel: ProcessAddress,
    ) -> Option<CodeObject> {
        if kernel.0 == 0 {
            return None;
        }
        let entries_of = |&r_debug: &ProcessAddress| {
            let r_map = memory.u64(r_debug + 8).map(ProcessAddress);
            let first = r_map.and_then(|entry| CodeObject::at(memory, entry));
            std::iter::successors(first, |&(_, next)| CodeObject::at(memory, next))
        };
        let all = self.lists.iter().flat_map(entries_of).take(MAX_CODE_OBJECTS);
        all.map(|(code_object, _)| code_object)
            .filter(|code_object| code_object.load_address <= kernel.0)
            .max_by_key(|code_object| code_object.load_address)
    }

    fn in_origin(
        &self,
        memory: &DebuggerMemory,
        code_object: CodeObject,
        address: u64,
    ) -> Option<String> {
        let uri = text_at(memory.file(), code_object.uri.0)?;
        let (path, start) = parse_uri(&uri)?;
        let opened = match path {
            Some(path) => {
                let relative = OsStr::from_bytes(path.strip_prefix(b"/")?);
                Some(open_regular(&self.process.path("root").join(relative))?)
            }
            None => None,
        };
        let file = opened.as_ref().unwrap_or(memory.file());
        Elf { file, start, is_loaded: false }.kernel_at(address)
    }
}

/// The path in a code object's URI, or none if it is in memory, and its offset there.
fn parse_uri(uri: &str) -> Option<(Option<Vec<u8>>, u64)> {
    let (place, range) = uri.split_once(['#', '?']).unwrap_or((uri, "offset=0"));
    let offset = range.strip_prefix("offset=")?.split('&').next()?;
    let offset = match offset.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok()?,
        None => offset.parse().ok()?,
    };
    if place.starts_with("memory://") {
        return Some((None, offset));
    }
    let mut pieces = place.strip_prefix("file://")?.split('%');
    let mut path = Vec::from(pieces.next()?);
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        path.push(u8::from_str_radix(digits, 16).ok()?);
        path.extend(rest.bytes());
    }
    Some((Some(path), offset))
}

fn text_at(file: &File, position: u64) -> Option<String> {
    // Reading video memory is slow, and most names are short.
    [256, MAX_TEXT_BYTES].into_iter().find_map(|most| {
        let mut bytes = vec![0; most];
        let length = file.read_at(&mut bytes, position).ok()?;
        Some(CStr::from_bytes_until_nul(&bytes[..length]).ok()?.to_string_lossy().into())
    })
}

/// A code object at `start` in `file`. A loaded one has no section headers, so the dynamic segment
/// leads to its symbols. Those are in the first segment, where an address is also an offset.
struct Elf<'a> {
    file: &'a File,
    start: u64,
    is_loaded: bool,
}

impl Elf<'_> {
    fn table<T: Pod>(&self, offset: u64, count: u64) -> Option<Vec<T>> {
        let length = count.checked_mul(size_of::<T>() as u64)?;
        if length > MAX_TABLE_BYTES {
            return None;
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, self.start.checked_add(offset)?).ok()?;
        slice_from_all_bytes(&bytes).ok().map(<[T]>::to_vec)
    }

    fn kernel_at(&self, address: u64) -> Option<String> {
        let header = self.table::<FileHeader64<LE>>(0, 1)?.pop()?;
        if header.e_ident.magic != elf::ELFMAG || header.e_machine.get(LE) != elf::EM_AMDGPU {
            return None;
        }
        let segments: Vec<ProgramHeader64<LE>> =
            self.table(header.e_phoff.get(LE), header.e_phnum.get(LE).into())?;
        let dynamic = segments.iter().find(|segment| segment.p_type.get(LE) == elf::PT_DYNAMIC)?;
        let offset = if self.is_loaded { dynamic.p_vaddr } else { dynamic.p_offset };
        let count = dynamic.p_filesz.get(LE) / size_of::<Dyn64<LE>>() as u64;
        let entries: Vec<Dyn64<LE>> = self.table(offset.get(LE), count)?;
        let value = |tag| {
            let entry = entries.iter().find(|entry| entry.d_tag.get(LE) == tag);
            entry.map(|entry| entry.d_val.get(LE))
        };
        // The second word of the hash table is the number of symbols.
        let count = self.table::<u32>(value(elf::DT_HASH)?, 2)?.pop()?;
        let symbols: Vec<Sym64<LE>> = self.table(value(elf::DT_SYMTAB)?, count.into())?;
        let strings = self.start.checked_add(value(elf::DT_STRTAB)?)?;
        let symbol = symbols.iter().find(|symbol| symbol.st_value.get(LE) == address)?;
        let name = text_at(self.file, strings.checked_add(symbol.st_name.get(LE).into())?)?;
        name.strip_suffix(".kd").map(String::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first three are the examples in LLVM's "User Guide for AMDGPU Backend".
    #[test]
    fn a_uri_gives_a_file_or_memory_and_an_offset() {
        let file = |path: &str, offset| Some((Some(Vec::from(path)), offset));
        assert_eq!(parse_uri("file:///dir1/dir2/file1"), file("/dir1/dir2/file1", 0));
        assert_eq!(
            parse_uri("file:///dir3/dir4/file2#offset=0x2000&size=3000"),
            file("/dir3/dir4/file2", 0x2000)
        );
        assert_eq!(parse_uri("memory://1234#offset=0x20000&size=3000"), Some((None, 0x20000)));
        assert_eq!(parse_uri("file:///my%20job#offset=8192&size=1"), file("/my job", 8192));
        assert_eq!(parse_uri("file:///cut%2"), None);
    }
}
