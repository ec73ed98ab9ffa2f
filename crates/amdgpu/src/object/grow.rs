//! Adding to a code object. Every original address stays as it is, so data, function pointers and
//! relocations hold.
//!
//! ```text
//! | the original | program headers, notes | code | symbols, names, manifest, section headers |
//!                  loaded                   loaded, with the probes' zeros after it
//! ```

use object::LittleEndian as Le;
use object::elf::{self, ProgramHeader64, SectionHeader64, Sym64};
use object::pod::{bytes_of, bytes_of_slice, from_bytes_mut, slice_from_all_bytes_mut};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{U16, U32, U64};
use rustc_hash::FxHashMap;

use super::metadata::{Number, with_numbers};
use super::{CodeAddress, CodeObject, Header};
use crate::Error;
use crate::manifest::{DATA_SYMBOL, SECTION};

pub const PAGE: u64 = 4096;
/// PC-relative distances have to fit 31 bits.
const LARGEST_IMAGE: u64 = 1 << 30;

/// A code object that is being added to.
pub struct Grown<'a, 'b> {
    object: &'b CodeObject<'a>,
    /// The file so far.
    pub bytes: Vec<u8>,
    segments: Vec<ProgramHeader64<Le>>,
    sections: Vec<SectionHeader64<Le>>,
    section_names: Vec<u8>,
    /// What to add to an offset in the new part of the file to get its address.
    shift: u64,
    first_offset: u64,
    code_offset: u64,
}

impl<'a, 'b> Grown<'a, 'b> {
    /// With `numbers` changed in its metadata, and ready for code.
    pub fn new(object: &'b CodeObject<'a>, mut numbers: Vec<Number>) -> Result<Self, Error> {
        let (file, header) = (object.bytes, object.header);
        let segments = header.program_headers(Le, file)?.to_vec();
        let end =
            segments.iter().map(|load| load.p_vaddr(Le).saturating_add(load.p_memsz(Le))).max();
        let end = end
            .filter(|&end| end < LARGEST_IMAGE)
            .ok_or_else(|| Error::damaged("it has no segments, or over 1 GB of them"))?;
        let sections = object.sections.iter().as_slice().to_vec();
        let names = sections
            .get(usize::from(header.e_shstrndx(Le).0))
            .filter(|_| sections.len() < 0xf000 && segments.len() < 0xf000);
        let section_names = names
            .ok_or_else(|| Error::damaged("its sections have no names"))?
            .data(Le, file)?
            .to_vec();
        let first_offset = (file.len() as u64).next_multiple_of(8);
        let shift = end.next_multiple_of(PAGE).wrapping_sub(first_offset / PAGE * PAGE);
        let mut grown = Self {
            object,
            bytes: file.to_vec(),
            segments,
            sections,
            section_names,
            shift,
            first_offset,
            code_offset: 0,
        };
        grown.bytes.resize(
            first_offset as usize + (grown.segments.len() + 3) * size_of::<ProgramHeader64<Le>>(),
            0,
        );
        numbers.sort_by_key(|number| number.bytes.start);
        grown.move_notes(&numbers);
        grown.add_segment(first_offset, elf::PF_R, 0);
        grown.code_offset = grown.align(PAGE);
        Ok(grown)
    }

    fn align(&mut self, bytes: u64) -> u64 {
        self.bytes.resize(self.bytes.len().next_multiple_of(bytes as usize), 0);
        self.bytes.len() as u64
    }

    /// That of the next byte.
    pub fn address(&self) -> CodeAddress {
        CodeAddress(self.shift.wrapping_add(self.bytes.len() as u64))
    }

    /// A larger number can take more bytes.
    fn move_notes(&mut self, numbers: &[Number]) {
        let object = self.object;
        let (start, address) = (self.bytes.len() as u64, self.address().0);
        for notes in object.notes.chunk_by(|a, b| a.section == b.section) {
            let (offset, address) = (self.bytes.len() as u64, self.address().0);
            for note in notes {
                let body = with_numbers(object.bytes, note.body.clone(), numbers);
                let mut head = object.bytes[note.head.clone()].to_vec();
                head[4..8].copy_from_slice(&(body.len() as u32).to_le_bytes());
                self.bytes.extend([head, body].concat());
                self.align(4);
            }
            let section = &mut self.sections[notes[0].section];
            (section.sh_offset, section.sh_addr) = (U64::new(Le, offset), U64::new(Le, address));
            (section.sh_size, section.sh_addralign) =
                (U64::new(Le, self.bytes.len() as u64 - offset), U64::new(Le, 4));
        }
        let mut size = self.bytes.len() as u64 - start;
        for segment in self.segments.iter_mut().filter(|phdr| phdr.p_type(Le) == elf::PT_NOTE) {
            place(segment, start, address, std::mem::take(&mut size), 0);
        }
    }

    /// From `offset` to the end so far.
    fn add_segment(&mut self, offset: u64, flags: elf::ProgramFlags, zeros: u64) {
        let (address, size) = (self.shift.wrapping_add(offset), self.bytes.len() as u64 - offset);
        place(add_load(&mut self.segments, flags), offset, address, size, zeros);
    }

    fn add_section(
        &mut self,
        name: &str,
        kind: elf::SectionType,
        flags: elf::SectionFlags,
        offset: u64,
        size: u64,
    ) -> u16 {
        let is_loaded = flags.contains(elf::SHF_ALLOC);
        let address = if is_loaded { self.shift.wrapping_add(offset) } else { 0 };
        let sh_name = U32::new(Le, self.section_names.len() as u32);
        self.sections
            .push(SectionHeader64 { sh_name, ..section(kind, flags, offset, address, size) });
        self.section_names.extend([name.as_bytes(), b"\0"].concat());
        self.sections.len() as u16 - 1
    }

    fn replace_section(&mut self, index: usize, parts: &[&[u8]]) {
        let offset = self.align(8);
        parts.iter().for_each(|part| self.bytes.extend(*part));
        let section = &mut self.sections[index];
        (section.sh_offset, section.sh_size) =
            (U64::new(Le, offset), U64::new(Le, self.bytes.len() as u64 - offset));
    }

    /// Kernels' symbols follow them to their new addresses and sizes.
    fn move_symbols(
        &mut self,
        moved: &FxHashMap<CodeAddress, (CodeAddress, u64)>,
        section: u16,
    ) -> Result<(), Error> {
        let tables = self
            .sections
            .iter()
            .filter(|header| [elf::SHT_SYMTAB, elf::SHT_DYNSYM].contains(&header.sh_type(Le)));
        for table in tables {
            let start = table.sh_offset(Le) as usize;
            let length = table.data(Le, self.object.bytes)?.len();
            let symbols = self
                .bytes
                .get_mut(start..start + length)
                .and_then(|data| slice_from_all_bytes_mut::<Sym64<Le>>(data).ok());
            for symbol in symbols.ok_or_else(|| Error::damaged("its symbols are cut short"))? {
                if let Some((address, size)) = moved
                    .get(&CodeAddress(symbol.st_value(Le)))
                    .filter(|_| symbol.st_type() == elf::STT_FUNC)
                {
                    (symbol.st_value, symbol.st_size) =
                        (U64::new(Le, address.0), U64::new(Le, *size));
                    symbol.st_shndx = U16::new(Le, elf::SymbolSection(section));
                }
            }
        }
        Ok(())
    }

    /// Only the full table gets it, which is the one that the loader reads.
    fn add_data_symbol(
        &mut self,
        section: u16,
        address: CodeAddress,
        size: u64,
    ) -> Result<(), Error> {
        let Some(table) = self.sections.iter().position(|shdr| shdr.sh_type(Le) == elf::SHT_SYMTAB)
        else {
            return Ok(());
        };
        let strings = self.sections[table].sh_link(Le) as usize;
        let names = self
            .sections
            .get(strings)
            .ok_or_else(|| Error::damaged("its symbols have no names"))?
            .data(Le, self.object.bytes)?;
        let symbol = Sym64 {
            st_name: U32::new(Le, names.len() as u32),
            st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_OBJECT),
            st_other: Default::default(),
            st_shndx: U16::new(Le, elf::SymbolSection(section)),
            st_value: U64::new(Le, address.0),
            st_size: U64::new(Le, size),
        };
        let symbols = self.sections[table].data(Le, &*self.bytes)?.to_vec();
        self.replace_section(table, &[&symbols, bytes_of(&symbol)]);
        self.replace_section(strings, &[names, DATA_SYMBOL.as_bytes(), b"\0"]);
        Ok(())
    }

    /// Ends the code, and the file.
    pub fn finish(
        mut self,
        moved: &FxHashMap<CodeAddress, (CodeAddress, u64)>,
        data_bytes: u64,
        manifest: &[u8],
    ) -> Result<Vec<u8>, Error> {
        let (code, size) = (self.code_offset, self.bytes.len() as u64 - self.code_offset);
        self.add_segment(code, elf::PF_R | elf::PF_X, 0);
        let text = self.add_section(
            ".latchprof.text",
            elf::SHT_PROGBITS,
            elf::SHF_ALLOC | elf::SHF_EXECINSTR,
            code,
            size,
        );
        let (end, data_address) = (self.align(PAGE), self.address());
        self.add_segment(end, elf::PF_R | elf::PF_W, data_bytes);
        let data = self.add_section(
            ".latchprof.bss",
            elf::SHT_NOBITS,
            elf::SHF_ALLOC | elf::SHF_WRITE,
            end,
            data_bytes,
        );
        self.add_section(
            SECTION,
            elf::SHT_PROGBITS,
            Default::default(),
            end,
            manifest.len() as u64,
        );
        self.bytes.extend(manifest);
        self.move_symbols(moved, text)?;
        self.add_data_symbol(data, data_address, data_bytes)?;
        let names = std::mem::take(&mut self.section_names);
        self.replace_section(self.object.header.e_shstrndx(Le).0.into(), &[&names]);

        let (first, table_bytes) = (self.first_offset, size_of_val(&*self.segments));
        for segment in self.segments.iter_mut().filter(|phdr| phdr.p_type(Le) == elf::PT_PHDR) {
            place(segment, first, self.shift.wrapping_add(first), table_bytes as u64, 0);
        }
        self.bytes[first as usize..][..table_bytes].copy_from_slice(bytes_of_slice(&self.segments));
        let sections_offset = self.align(8);
        self.bytes.extend(bytes_of_slice(&self.sections));
        let (header, _) = from_bytes_mut::<Header>(&mut self.bytes)
            .map_err(|()| Error::damaged("its header is cut short"))?;
        (header.e_phoff, header.e_phnum) =
            (U64::new(Le, first), U16::new(Le, self.segments.len() as u16));
        (header.e_shoff, header.e_shnum) =
            (U64::new(Le, sections_offset), U16::new(Le, self.sections.len() as u16));
        Ok(self.bytes)
    }
}

/// Adds a loaded segment, which has yet to be [`place`]d. It goes after the others, since a loader
/// takes the image's size from the last one.
pub fn add_load(
    segments: &mut Vec<ProgramHeader64<Le>>,
    flags: elf::ProgramFlags,
) -> &mut ProgramHeader64<Le> {
    let last = segments.iter().rposition(|segment| segment.p_type(Le) == elf::PT_LOAD).unwrap_or(0);
    let segment = segments.insert_mut(last + 1, segments[last]);
    (segment.p_type, segment.p_flags, segment.p_align) =
        (U32::new(Le, elf::PT_LOAD), U32::new(Le, flags), U64::new(Le, PAGE));
    segment
}

pub fn place(segment: &mut ProgramHeader64<Le>, offset: u64, address: u64, size: u64, zeros: u64) {
    [segment.p_offset, segment.p_vaddr, segment.p_paddr, segment.p_filesz, segment.p_memsz] =
        [offset, address, address, size, size + zeros].map(|value| U64::new(Le, value));
}

/// The header of a section with no name.
pub fn section(
    kind: elf::SectionType,
    flags: elf::SectionFlags,
    offset: u64,
    address: u64,
    size: u64,
) -> SectionHeader64<Le> {
    SectionHeader64 {
        sh_name: U32::new(Le, 0),
        sh_type: U32::new(Le, kind),
        sh_flags: U64::new(Le, flags),
        sh_addr: U64::new(Le, address),
        sh_offset: U64::new(Le, offset),
        sh_size: U64::new(Le, size),
        sh_link: U32::new(Le, 0),
        sh_info: U32::new(Le, 0),
        sh_addralign: U64::new(Le, if flags.contains(elf::SHF_ALLOC) { 256 } else { 1 }),
        sh_entsize: U64::new(Le, 0),
    }
}
