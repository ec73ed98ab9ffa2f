//! Finding symbols in a loaded ELF image, in this process or another.
//!
//! Reading the image needs neither its file, which may be deleted or in another container, nor
//! `dlsym`, which takes the loader's lock and may not be called from a library's initialiser.

use core::ffi::CStr;
use core::ops::{Add, Range};

const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_PLTRELSZ: u64 = 2;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
const DT_RELACOUNT: u64 = 0x6fff_fff9;
const R_X86_64_GLOB_DAT: u32 = 6;
const R_X86_64_JUMP_SLOT: u32 = 7;
const STT_FUNC: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;
const RELOCATION_BYTES: u64 = 24;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const PROGRAM_HEADER_BYTES: u64 = 56;
const SYMBOL_BYTES: u64 = 24;
/// Bounds the walk along a hash chain, which in a damaged image may never end.
const MAX_CHAIN: usize = 1 << 16;

/// An address in a process's virtual memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessAddress(pub u64);

impl Add<u64> for ProcessAddress {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

/// A process's memory.
pub trait Memory {
    /// The bytes at `address`, if they are readable.
    fn bytes<const N: usize>(&self, address: ProcessAddress) -> Option<[u8; N]>;

    /// The 32-bit value at `address`.
    fn u32(&self, address: ProcessAddress) -> Option<u32> {
        self.bytes(address).map(u32::from_le_bytes)
    }

    /// The 64-bit value at `address`.
    fn u64(&self, address: ProcessAddress) -> Option<u64> {
        self.bytes(address).map(u64::from_le_bytes)
    }
}

/// One program header, as loaded.
pub struct Segment {
    kind: u32,
    flags: u32,
    /// The addresses that the segment takes in the process.
    pub range: Range<ProcessAddress>,
    /// How much of the segment comes from the file. The rest starts as zeros.
    pub file_bytes: u64,
}

impl Segment {
    /// Whether the segment is mapped for execution.
    pub fn is_code(&self) -> bool {
        self.kind == PT_LOAD && self.flags & 1 != 0
    }

    /// Whether the segment is mapped for writing.
    pub fn is_data(&self) -> bool {
        self.kind == PT_LOAD && self.flags & 2 != 0
    }
}

/// A slot that the loader fills with a symbol's address.
#[derive(Clone, Copy)]
pub struct Import {
    /// The relocation that names the slot. Its first word is the slot's address, less the image's bias.
    pub relocation: ProcessAddress,
    /// The slot's address.
    pub slot: ProcessAddress,
    /// The address of the symbol's name.
    pub name: ProcessAddress,
    /// Whether only calls use the slot, which may then be filled as late as the first of them.
    pub is_for_calls: bool,
}

/// A program or library that the loader has mapped.
pub struct Image<'a, M> {
    memory: &'a M,
    bias: u64,
    program_headers: ProcessAddress,
    header_count: u16,
}

impl<'a, M: Memory> Image<'a, M> {
    /// An image as `dl_iterate_phdr` describes it.
    pub fn new(
        memory: &'a M,
        bias: u64,
        program_headers: ProcessAddress,
        header_count: u16,
    ) -> Self {
        Self { memory, bias, program_headers, header_count }
    }

    /// The 64-bit image whose ELF header is mapped at `start`.
    pub fn at(memory: &'a M, start: ProcessAddress) -> Option<Self> {
        if memory.bytes(start)? != *b"\x7fELF\x02" {
            return None;
        }
        let header_count = u16::from_le_bytes(memory.bytes(start + 56)?);
        let unbiased = Self::new(memory, 0, start + memory.u64(start + 32)?, header_count);
        let first = unbiased.segments().find(|segment| segment.kind == PT_LOAD)?;
        Some(Self { bias: start.0.wrapping_sub(first.range.start.0 & !0xfff), ..unbiased })
    }

    /// How far the loaded image is from the addresses in its file.
    pub fn bias(&self) -> u64 {
        self.bias
    }

    /// Whether `address` is in the image's code.
    pub fn has_code_at(&self, address: ProcessAddress) -> bool {
        self.segments().any(|segment| segment.is_code() && segment.range.contains(&address))
    }

    /// The image's program headers.
    pub fn segments(&self) -> impl Iterator<Item = Segment> {
        (0..u64::from(self.header_count)).map_while(|index| {
            let header = self.program_headers + index * PROGRAM_HEADER_BYTES;
            let start = ProcessAddress(self.bias) + self.memory.u64(header + 16)?;
            Some(Segment {
                kind: self.memory.u32(header)?,
                flags: self.memory.u32(header + 4)?,
                file_bytes: self.memory.u64(header + 32)?,
                range: start..start + self.memory.u64(header + 40)?,
            })
        })
    }

    fn value(&self, wanted: u64) -> Option<u64> {
        let dynamic = self.segments().find(|segment| segment.kind == PT_DYNAMIC)?.range;
        let entries = (dynamic.start.0..dynamic.end.0).step_by(16).map(ProcessAddress);
        let mut tags = entries
            .map_while(|entry| Some((entry, self.memory.u64(entry).filter(|&tag| tag != 0)?)));
        self.memory.u64(tags.find(|&(_, tag)| tag == wanted)?.0 + 8)
    }

    fn table(&self, wanted: u64) -> Option<ProcessAddress> {
        let value = self.value(wanted)?;
        // glibc relocates these entries in place unless the section is read-only.
        Some(ProcessAddress(value) + if value < self.bias { self.bias } else { 0 })
    }

    fn is_text(&self, text: ProcessAddress, name: &CStr) -> bool {
        let mut letters = name.to_bytes_with_nul().iter().zip(0..);
        letters.all(|(&letter, at)| self.memory.bytes(text + at) == Some([letter]))
    }

    /// The slots through which the image reaches symbols.
    pub fn imports(&self) -> impl Iterator<Item = Import> {
        let tables = self.table(DT_SYMTAB).zip(self.table(DT_STRTAB));
        let import = move |relocation: ProcessAddress| {
            let (symbols, strings) = tables?;
            let kind = self.memory.u32(relocation + 8)?;
            let is_for_calls = kind == R_X86_64_JUMP_SLOT;
            if !is_for_calls && kind != R_X86_64_GLOB_DAT {
                return None;
            }
            let symbol = symbols + u64::from(self.memory.u32(relocation + 12)?) * SYMBOL_BYTES;
            let slot = ProcessAddress(self.bias) + self.memory.u64(relocation)?;
            let name = strings + self.memory.u32(symbol)?.into();
            Some(Import { relocation, slot, name, is_for_calls })
        };
        let relocations = |table, size, first: u64| {
            let (table, bytes) = self.table(table).zip(self.value(size)).unwrap_or_default();
            (first..bytes / RELOCATION_BYTES).map(move |at| table + at * RELOCATION_BYTES)
        };
        // Those with no symbol come first, and a large library has millions.
        let eager = relocations(DT_RELA, DT_RELASZ, self.value(DT_RELACOUNT).unwrap_or(0));
        eager.chain(relocations(DT_JMPREL, DT_PLTRELSZ, 0)).filter_map(import)
    }

    /// Where the image defines the dynamic symbol `name`.
    pub fn symbol(&self, name: &CStr) -> Option<ProcessAddress> {
        Some(ProcessAddress(self.bias) + self.memory.u64(self.definition(name)? + 8)?)
    }

    /// If the image defines a function `name`, the word that gives its address, less the bias.
    pub fn export(&self, name: &CStr) -> Option<ProcessAddress> {
        let symbol = self.definition(name)?;
        let [info] = self.memory.bytes(symbol + 4)?;
        [STT_FUNC, STT_GNU_IFUNC].contains(&(info & 0xf)).then_some(symbol + 8)
    }

    /// The address of the name of each function that the image exports, and that of the function.
    pub fn functions(&self) -> impl Iterator<Item = (ProcessAddress, ProcessAddress)> {
        let tables = self.table(DT_SYMTAB).zip(self.table(DT_STRTAB));
        (0..self.symbol_count().unwrap_or(0)).filter_map(move |index| {
            let (symbols, strings) = tables?;
            let symbol = symbols + u64::from(index) * SYMBOL_BYTES;
            let [info, _, section @ ..] = self.memory.bytes::<4>(symbol + 4)?;
            let name = strings + self.memory.u32(symbol)?.into();
            let address = ProcessAddress(self.bias) + self.memory.u64(symbol + 8)?;
            (info & 0xf == STT_FUNC && section != [0, 0]).then_some((name, address))
        })
    }

    /// From the start of the function that has `address` to that of the next, as the index of the
    /// unwind information gives them. That has functions with no symbol too.
    pub fn function_around(&self, address: ProcessAddress) -> Option<Range<ProcessAddress>> {
        /// Version 1, and the encodings that linkers use: 32 bits each, and entries from the index's start.
        const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
        let index = self.segments().find(|segment| segment.kind == PT_GNU_EH_FRAME)?.range.start;
        self.memory.bytes(index).filter(|&header| header == USUAL_HEADER)?;
        let start_of = |entry: u32| {
            let offset = self.memory.u32(index + 12 + 8 * u64::from(entry))? as i32;
            Some(index + i64::from(offset) as u64)
        };
        let count = self.memory.u32(index + 8)?;
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            if start_of(middle)? <= address { low = middle + 1 } else { high = middle }
        }
        let code = self.segments().find(|it| it.is_code() && it.range.contains(&address))?.range;
        let end = if low < count { start_of(low)? } else { code.end };
        Some(start_of(low.checked_sub(1)?)?.max(code.start)..end.min(code.end))
    }

    /// Whether `name` is an indirect function, whose own code only returns the address to call.
    pub fn is_indirect(&self, name: &CStr) -> bool {
        let info = self.definition(name).and_then(|symbol| self.memory.bytes(symbol + 4));
        info.is_some_and(|[info]| info & 0xf == STT_GNU_IFUNC)
    }

    fn definition(&self, name: &CStr) -> Option<ProcessAddress> {
        let (symbols, strings) = (self.table(DT_SYMTAB)?, self.table(DT_STRTAB)?);
        let definition = |index: u32| {
            let symbol = symbols + u64::from(index) * SYMBOL_BYTES;
            let text = strings + self.memory.u32(symbol)?.into();
            let defined = self.memory.bytes(symbol + 6)? != [0, 0];
            (defined && self.is_text(text, name)).then_some(symbol)
        };
        let Some(table) = self.table(DT_GNU_HASH) else {
            return (0..self.symbol_count()?).find_map(definition);
        };
        let step = |hash: u32, &byte: &u8| hash.wrapping_mul(33).wrapping_add(byte.into());
        self.gnu_chain(table, name.to_bytes().iter().fold(5381, step))?.find_map(definition)
    }

    fn symbol_count(&self) -> Option<u32> {
        let Some(table) = self.table(DT_GNU_HASH) else {
            // The old table's second word is the number of symbols.
            return self.memory.u32(self.table(DT_HASH)? + 4);
        };
        // Symbols are in the order of their buckets.
        let last = |bucket| self.gnu_chain(table, bucket)?.last();
        (0..self.memory.u32(table)?).rev().find_map(last)?.checked_add(1)
    }

    /// The indices of the symbols whose hash falls in the same bucket as `hash`.
    fn gnu_chain(&self, table: ProcessAddress, hash: u32) -> Option<impl Iterator<Item = u32>> {
        let (bucket_count, first_hashed) = (self.memory.u32(table)?, self.memory.u32(table + 4)?);
        let buckets = table + 16 + u64::from(self.memory.u32(table + 8)?) * 8;
        let chains = buckets + u64::from(bucket_count) * 4;
        let first = self.memory.u32(buckets + u64::from(hash.checked_rem(bucket_count)?) * 4)?;
        let next = move |&index: &u32| {
            let link = self.memory.u32(chains + u64::from(index.checked_sub(first_hashed)?) * 4)?;
            (link & 1 == 0).then_some(index.wrapping_add(1))
        };
        Some(core::iter::successors((first != 0).then_some(first), next).take(MAX_CHAIN))
    }
}
