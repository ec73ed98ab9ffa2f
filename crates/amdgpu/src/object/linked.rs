//! Writing a whole code object of version 5, laid out as lld links one. Each address is also an
//! offset in the file.

use object::elf::{self, SectionHeader64};
use object::pod::bytes_of_slice;
use object::{LittleEndian as Le, U32, U64};
use rmpv::Value;

use super::METADATA_NOTE;
use super::grow::{PAGE, section};
use crate::instrument::{ENTRY_ALIGNMENT, PREFETCHED_BYTES, filler};
use crate::{Descriptor, Family, Target};

const HEADER_BYTES: u64 = 64;
const SEGMENT_BYTES: u64 = 56;
const SEGMENTS: u64 = 4;
const SYMBOL_BYTES: u64 = 24;
/// In `e_flags`: the code works whether or not XNACK and SRAM's ECC are on.
const XNACK_AND_SRAMECC_ANY: u64 = 0x500;

/// The sections' names, in order. The numbers below count from the null section.
const SECTIONS: [&str; 10] = [
    ".note",
    ".dynsym",
    ".hash",
    ".dynstr",
    ".rodata",
    ".dynamic",
    ".text",
    ".symtab",
    ".strtab",
    ".shstrtab",
];
const DYNSYM: u32 = 2;
const DYNSTR: u32 = 4;
const RODATA: u64 = 5;
const TEXT: u64 = 7;
const STRTAB: u32 = 9;

/// A kernel whose one argument is a pointer to global memory.
pub struct KernelSource<'a> {
    pub descriptor: Descriptor,
    pub words: &'a [u32],
    pub sgprs: u32,
    pub vgprs: u32,
    pub workgroup_size: u32,
}

/// Little-endian fields, each as its value and its width in bytes.
fn fields(all: &[(u64, usize)]) -> Vec<u8> {
    all.iter().flat_map(|&(value, width)| value.to_le_bytes().into_iter().take(width)).collect()
}

fn map<const N: usize>(pairs: [(&str, Value); N]) -> Value {
    Value::Map(pairs.map(|(key, value)| (key.into(), value)).into())
}

fn note(target: &Target, names: &[&str], kernel: &KernelSource) -> Vec<u8> {
    let argument = map([
        (".address_space", "global".into()),
        (".offset", 0.into()),
        (".size", 8.into()),
        (".value_kind", "global_buffer".into()),
    ]);
    let described = |&name: &&str| {
        map([
            (".args", vec![argument.clone()].into()),
            (".group_segment_fixed_size", kernel.descriptor.lds_bytes().into()),
            (".kernarg_segment_align", 8.into()),
            (".kernarg_segment_size", kernel.descriptor.kernarg_bytes().into()),
            (".max_flat_workgroup_size", kernel.workgroup_size.into()),
            (".name", name.into()),
            (".private_segment_fixed_size", 0.into()),
            (".sgpr_count", kernel.sgprs.into()),
            (".symbol", format!("{name}.kd").into()),
            (".vgpr_count", kernel.vgprs.into()),
            (".wavefront_size", kernel.descriptor.wave_size().into()),
        ])
    };
    let metadata = map([
        ("amdhsa.kernels", Value::Array(names.iter().map(described).collect())),
        ("amdhsa.target", format!("amdgcn-amd-amdhsa--{}", target.name).into()),
        ("amdhsa.version", Value::Array(vec![1.into(), 2.into()])),
    ]);
    let mut body = Vec::new();
    rmpv::encode::write_value(&mut body, &metadata).expect("a vector takes any bytes");
    let mut note = fields(&[(7, 4), (body.len() as u64, 4), (METADATA_NOTE.into(), 4)]);
    note.extend(b"AMDGPU\0\0".iter().chain(&body));
    note.resize(note.len().next_multiple_of(4), 0);
    note
}

/// A string table, and where each of `texts` is in it.
fn strings(texts: impl Iterator<Item = String>) -> (Vec<u8>, Vec<u64>) {
    let (mut table, mut offsets) = (vec![0], Vec::new());
    for text in texts {
        offsets.push(table.len() as u64);
        table.extend(text.bytes().chain([0]));
    }
    (table, offsets)
}

/// A hash table with one bucket, whose chain has all `count` symbols that follow the null one.
fn hash_table(count: u64) -> Vec<u8> {
    let chain = (0..=count).map(|symbol| symbol.saturating_sub(1));
    let words = [1, count + 1, count].into_iter().chain(chain);
    words.flat_map(|word| (word as u32).to_le_bytes()).collect()
}

/// The file so far, and its sections but the null one.
struct Writer {
    file: Vec<u8>,
    sections: Vec<SectionHeader64<Le>>,
}

impl Writer {
    /// Adds the next of [`SECTIONS`], and returns its offset and its size.
    fn add(&mut self, kind: elf::SectionType, alignment: u64, bytes: &[u8]) -> [u64; 2] {
        let (offset, size) = ((self.file.len() as u64).next_multiple_of(alignment), bytes.len());
        self.file.resize(offset as usize, 0);
        self.file.extend(bytes);
        let mut header = match SECTIONS[self.sections.len()] {
            ".symtab" | ".strtab" | ".shstrtab" => {
                section(kind, Default::default(), offset, 0, size as u64)
            }
            ".text" => {
                section(kind, elf::SHF_ALLOC | elf::SHF_EXECINSTR, offset, offset, size as u64)
            }
            _ => section(kind, elf::SHF_ALLOC, offset, offset, size as u64),
        };
        let (link, first_global, entry_bytes) = match kind {
            elf::SHT_DYNSYM => (DYNSTR, 1, SYMBOL_BYTES),
            elf::SHT_SYMTAB => (STRTAB, 1, SYMBOL_BYTES),
            elf::SHT_HASH => (DYNSYM, 0, 4),
            elf::SHT_DYNAMIC => (DYNSTR, 0, 16),
            _ => (0, 0, 0),
        };
        header.sh_link = U32::new(Le, link);
        header.sh_info = U32::new(Le, first_global);
        header.sh_entsize = U64::new(Le, entry_bytes);
        header.sh_addralign = U64::new(Le, alignment);
        self.sections.push(header);
        [offset, size as u64]
    }

    fn put(&mut self, offset: u64, bytes: &[u8]) {
        self.file[offset as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Adds the sections' names and headers, and fills in the file's header.
    fn finish(mut self, target: &Target) -> Vec<u8> {
        let (names, offsets) = strings(SECTIONS.into_iter().map(String::from));
        self.add(elf::SHT_STRTAB, 1, &names);
        for (header, offset) in self.sections.iter_mut().zip(offsets) {
            header.sh_name = U32::new(Le, offset as u32);
        }
        let table = self.file.len().next_multiple_of(8);
        self.file.resize(table + size_of::<SectionHeader64<Le>>(), 0);
        self.file.extend(bytes_of_slice(&self.sections));
        let features = if target.family == Family::Gfx9 { XNACK_AND_SRAMECC_ANY } else { 0 };
        let count = SECTIONS.len() as u64;
        // It is a little-endian shared object of 64 bits, for HSA's ABI version 3 on an AMD GPU.
        let mut header = b"\x7fELF\x02\x01\x01\x40\x03\0\0\0\0\0\0\0".to_vec();
        header.extend(fields(&[(elf::ET_DYN.0.into(), 2), (elf::EM_AMDGPU.0.into(), 2), (1, 4)]));
        header.extend(fields(&[(0, 8), (HEADER_BYTES, 8), (table as u64, 8)]));
        header.extend(fields(&[(features | u64::from(target.machine), 4)]));
        let halves = [HEADER_BYTES, SEGMENT_BYTES, SEGMENTS, 64, count + 1, count];
        header.extend(fields(&halves.map(|half| (half, 2))));
        self.put(0, &header);
        self.file
    }
}

fn segment(
    kind: elf::ProgramType,
    flags: elf::ProgramFlags,
    [offset, size]: [u64; 2],
    alignment: u64,
) -> Vec<u8> {
    let words = [offset, offset, offset, size, size, alignment].map(|word| (word, 8));
    [fields(&[(kind.0.into(), 4), (flags.0.into(), 4)]), fields(&words)].concat()
}

/// A code object for `target` with a copy of `kernel` under each of `names`.
pub fn link(target: &'static Target, names: &[&str], kernel: &KernelSource) -> Vec<u8> {
    let count = names.len() as u64;
    let symbol_names = names.iter().flat_map(|name| [name.to_string(), format!("{name}.kd")]);
    let (symbol_names, name_offsets) = strings(symbol_names);
    let mut code: Vec<u8> = kernel.words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let code_bytes = code.len();
    code.extend(
        filler(target).repeat((code_bytes.next_multiple_of(ENTRY_ALIGNMENT) - code_bytes) / 4),
    );
    let all_code = [code.repeat(names.len()), filler(target).repeat(PREFETCHED_BYTES / 4)].concat();

    let headers = vec![0; (HEADER_BYTES + SEGMENTS * SEGMENT_BYTES) as usize];
    let mut out = Writer { file: headers, sections: Vec::new() };
    let notes = out.add(elf::SHT_NOTE, 4, &note(target, names, kernel));
    let no_symbols = vec![0; ((2 * count + 1) * SYMBOL_BYTES) as usize];
    let [symbols, _] = out.add(elf::SHT_DYNSYM, 8, &no_symbols);
    let [hash, _] = out.add(elf::SHT_HASH, 4, &hash_table(2 * count));
    let [texts, text_bytes] = out.add(elf::SHT_STRTAB, 1, &symbol_names);
    let [descriptors, _] = out.add(elf::SHT_PROGBITS, 64, &vec![0; 64 * names.len()]);
    let tags = [
        (elf::DT_SYMTAB, symbols),
        (elf::DT_SYMENT, SYMBOL_BYTES),
        (elf::DT_STRTAB, texts),
        (elf::DT_STRSZ, text_bytes),
        (elf::DT_HASH, hash),
        (elf::DT_NULL, 0),
    ];
    let tags = tags.map(|(tag, value)| fields(&[(tag.0 as u64, 8), (value, 8)]));
    let dynamic = out.add(elf::SHT_DYNAMIC, 8, &tags.concat());
    let data_bytes = out.file.len() as u64;
    let text @ [first_entry, _] = out.add(elf::SHT_PROGBITS, PAGE, &all_code);

    for (number, &[name, descriptor_name]) in (0..count).zip(name_offsets.as_chunks().0) {
        let (entry, address) =
            (first_entry + number * code.len() as u64, descriptors + 64 * number);
        let mut descriptor = kernel.descriptor;
        descriptor.set_entry_offset((entry - address) as i64);
        out.put(address, &descriptor.0);
        // Both are global and protected. The first is a function, and the second an object.
        let function = [(name, 4), (0x0312, 2), (TEXT, 2), (entry, 8), (code_bytes as u64, 8)];
        let object = [(descriptor_name, 4), (0x0311, 2), (RODATA, 2), (address, 8), (64, 8)];
        out.put(symbols + (2 * number + 1) * SYMBOL_BYTES, &fields(&[function, object].concat()));
    }
    // HIP refuses a file that has only the dynamic tables.
    let all_symbols = out.file[symbols as usize..][..no_symbols.len()].to_vec();
    out.add(elf::SHT_SYMTAB, 8, &all_symbols);
    out.add(elf::SHT_STRTAB, 1, &symbol_names);
    let segments = [
        segment(elf::PT_LOAD, elf::PF_R, [0, data_bytes], PAGE),
        segment(elf::PT_LOAD, elf::PF_R | elf::PF_X, text, PAGE),
        segment(elf::PT_DYNAMIC, elf::PF_R, dynamic, 8),
        segment(elf::PT_NOTE, elf::PF_R, notes, 4),
    ];
    out.put(HEADER_BYTES, &segments.concat());
    out.finish(target)
}
