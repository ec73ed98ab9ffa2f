//! A program or library with GPU code. Its copy gets the new code in a segment at its end, and the
//! pointers by which it registers that code are changed. All its other addresses stay.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Take, Write};
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::FileExt;

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::pod::{bytes_of, bytes_of_slice};
use object::read::elf::{FileHeader, ProgramHeader, Rela, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as Le, ReadCache, SymbolIndex, U16, U32, U64};

use crate::Error;
use crate::object::grow::{PAGE, add_load, place};

const LARGEST_HOLE: u64 = 256 << 20;
/// It follows a copy's table of segments.
const MARK: [u8; 16] = *b"latchprof probes";

/// Whether a program or library is a copy with probes. It reads only a few bytes.
pub fn is_instrumented_host(file: &File) -> bool {
    let (data, mut mark) = (&ReadCache::new(file), [0; MARK.len()]);
    FileHeader64::<Le>::parse(data).is_ok_and(|header| {
        let table_bytes = size_of::<ProgramHeader64<Le>>() as u64 * u64::from(header.e_phnum(Le));
        let end = header.e_phoff(Le).saturating_add(table_bytes);
        file.read_exact_at(&mut mark, end).is_ok() && mark == MARK
    })
}

/// A pointer in the program's data.
#[derive(Clone, Copy)]
pub struct Pointer {
    /// Where it is in the program's memory.
    pub address: u64,
    /// The address that it holds once the program is loaded, less the program's base.
    pub target: u64,
    /// Where it is in the file.
    pub place: u64,
    /// Where the relocation that sets it is in the file.
    relocation: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Section {
    header: SectionHeader64<Le>,
    index: u64,
}

impl Section {
    pub fn address(&self) -> u64 {
        self.header.sh_addr(Le)
    }

    /// Its addresses, with the one just past its end.
    pub fn bounds(&self) -> RangeInclusive<u64> {
        self.address()..=self.address().saturating_add(self.header.sh_size(Le))
    }

    fn is_data(&self) -> bool {
        let flags = self.header.sh_flags(Le);
        self.header.sh_type(Le) == elf::SHT_PROGBITS
            && flags.contains(elf::SHF_ALLOC)
            && !flags.contains(elf::SHF_EXECINSTR)
    }
}

pub struct Host<'a> {
    file: &'a File,
    data: &'a ReadCache<&'a File>,
    header: &'a FileHeader64<Le>,
    sections: SectionTable<'a, FileHeader64<Le>, &'a ReadCache<&'a File>>,
}

impl<'a> Host<'a> {
    pub fn read(file: &'a File, data: &'a ReadCache<&'a File>) -> Result<Self, Error> {
        let header = FileHeader64::<Le>::parse(data)?;
        Ok(Self { file, data, header, sections: header.sections(header.endian()?, data)? })
    }

    fn all_sections(&self) -> impl Iterator<Item = Section> {
        self.sections.iter().zip(0..).map(|(&header, index)| Section { header, index })
    }

    pub fn sections_named(&self, name: &str) -> impl Iterator<Item = Section> {
        self.all_sections().filter(move |section| {
            self.sections.section_name(Le, &section.header) == Ok(name.as_bytes())
        })
    }

    /// A section's bytes, of which it has none in a file that holds only debugging information.
    pub fn contents(&self, section: &Section) -> Result<Take<&'a File>, Error> {
        let (offset, size) = section.header.file_range(Le).unwrap_or_default();
        let mut file = self.file;
        if offset.saturating_add(size) > file.metadata()?.len() {
            return Err(Error::damaged("a section ends past the end of the file"));
        }
        file.seek(SeekFrom::Start(offset))?;
        Ok(file.take(size))
    }

    /// The target and the place in the file of each relocation that `is_wanted`, by the address
    /// that it sets. `is_wanted` is given that address and the target.
    fn relocations(
        &self,
        is_wanted: impl Fn(u64, u64) -> bool,
    ) -> Result<BTreeMap<u64, (u64, u64)>, Error> {
        let mut found = BTreeMap::new();
        for table in self.sections.iter().filter(|shdr| shdr.sh_flags(Le).contains(elf::SHF_ALLOC))
        {
            let Some((relocations, link)) = table.rela(Le, self.data)? else { continue };
            let symbols = self.sections.symbol_table_by_index(Le, self.data, link);
            for (relocation, number) in relocations.iter().zip(0..) {
                let base = match relocation.r_sym(Le, false) as usize {
                    0 => 0,
                    symbol => symbols?.symbol(SymbolIndex(symbol))?.st_value(Le),
                };
                let target = base.wrapping_add_signed(relocation.r_addend(Le));
                if is_wanted(relocation.r_offset(Le), target) {
                    let place = table.sh_offset(Le) + number * size_of_val(relocation) as u64;
                    found.insert(relocation.r_offset(Le), (target, place));
                }
            }
        }
        Ok(found)
    }

    /// Shows `visit` each whole word of a section as a pointer.
    fn each_word(
        &self,
        section: &Section,
        relocations: &BTreeMap<u64, (u64, u64)>,
        mut visit: impl FnMut(Pointer),
    ) -> Result<(), Error> {
        let contents = self.contents(section)?;
        let size = contents.limit();
        let mut words = BufReader::new(contents);
        for offset in (0..size / 8).map(|word| 8 * word) {
            let mut word = [0; 8];
            words.read_exact(&mut word)?;
            let address = section.address().wrapping_add(offset);
            let relocation = relocations.get(&address);
            visit(Pointer {
                address,
                target: relocation.map_or(u64::from_le_bytes(word), |&(target, _)| target),
                place: section.header.sh_offset(Le) + offset,
                relocation: relocation.map(|&(_, place)| place),
            });
        }
        Ok(())
    }

    /// Every word of a small section, as a pointer.
    pub fn words(&self, section: &Section) -> Result<Vec<Pointer>, Error> {
        let relocations = self.relocations(|address, _| section.bounds().contains(&address))?;
        let mut words = Vec::new();
        self.each_word(section, &relocations, |word| words.push(word))?;
        Ok(words)
    }

    /// The words of the program's data that could be pointers into `section`, or to its end.
    pub fn pointers_into(&self, section: &Section) -> Result<Vec<Pointer>, Error> {
        let bounds = section.bounds();
        let relocations = self.relocations(|_, target| bounds.contains(&target))?;
        let mut pointers = Vec::new();
        for data in self.all_sections().filter(|data| data.is_data() && data.index != section.index)
        {
            self.each_word(&data, &relocations, |word| {
                pointers.extend(bounds.contains(&word.target).then_some(word));
            })?;
        }
        Ok(pointers)
    }

    /// Copies the file, and leaves room for a longer table of segments. GPU code is to follow.
    pub fn copy<'b>(&self, out: &'b mut File) -> Result<HostCopy<'b>, Error> {
        let segments = self.header.program_headers(Le, self.data)?.to_vec();
        if self.header.e_machine(Le) != elf::EM_X86_64 {
            return Err(Error::Host("it is not for x86-64"));
        } else if segments.is_empty() {
            return Err(Error::Host(
                "it is not linked yet; instrument the program or library that it goes into",
            ));
        }
        let loads = || segments.iter().filter(|segment| segment.p_type(Le) == elf::PT_LOAD);
        let end = loads().map(|load| load.p_vaddr(Le).saturating_add(load.p_memsz(Le))).max();
        let end = end
            .filter(|&end| end < 1 << 47)
            .ok_or_else(|| Error::damaged("a segment is too large"))?;
        let mut file = self.file;
        file.rewind()?;
        let offset = io::copy(&mut file, out)?.next_multiple_of(PAGE);
        let address = end.next_multiple_of(PAGE);
        // Before 5.18, Linux finds the table only if it is as far into memory as into the file.
        let base =
            loads().next().map_or(0, |first| first.p_vaddr(Le).saturating_sub(first.p_offset(Le)));
        let (offset, address) = match offset.max(address - base) {
            far if far - offset <= LARGEST_HOLE && far % PAGE == 0 => (far, base + far),
            _ => (offset, address),
        };
        let copy = HostCopy { out, header: *self.header, segments, offset, address };
        copy.out.seek(SeekFrom::Start(offset + copy.table_bytes()))?;
        copy.out.write_all(&MARK)?;
        Ok(copy)
    }
}

/// A copy whose new segment is being written.
pub struct HostCopy<'a> {
    pub out: &'a mut File,
    header: FileHeader64<Le>,
    segments: Vec<ProgramHeader64<Le>>,
    /// Where the new segment starts in the file.
    offset: u64,
    /// Where it starts in memory.
    address: u64,
}

impl HostCopy<'_> {
    fn table_bytes(&self) -> u64 {
        (size_of::<ProgramHeader64<Le>>() * (self.segments.len() + 1)) as u64
    }

    fn address_of(&self, offset: u64) -> u64 {
        self.address + (offset - self.offset)
    }

    /// Makes `pointer` lead to what is at `offset` in the new segment's part of the file.
    pub fn redirect(&self, pointer: &Pointer, offset: u64) -> io::Result<()> {
        let target = self.address_of(offset);
        self.out.write_all_at(&target.to_le_bytes(), pointer.place)?;
        let Some(relocation) = pointer.relocation else { return Ok(()) };
        let relative = [pointer.address, elf::R_X86_64_RELATIVE.0.into(), target];
        self.out.write_all_at(relative.map(u64::to_le_bytes).as_flattened(), relocation)
    }

    /// Makes `section` name these `offsets` in the file, so that tools see the new code.
    pub fn move_section(&self, section: &Section, offsets: Range<u64>) -> io::Result<()> {
        let mut header = section.header;
        if header.sh_type(Le) == elf::SHT_NOBITS {
            header.sh_type = U32::new(Le, elf::SHT_PROGBITS);
        }
        header.sh_offset = U64::new(Le, offsets.start);
        header.sh_addr = U64::new(Le, self.address_of(offsets.start));
        header.sh_size = U64::new(Le, offsets.end - offsets.start);
        let place = self.header.e_shoff(Le) + section.index * size_of_val(&header) as u64;
        self.out.write_all_at(bytes_of(&header), place)
    }

    /// Ends the new segment where the writing has got to.
    pub fn finish(mut self) -> io::Result<()> {
        let (offset, address) = (self.offset, self.address);
        let (table_bytes, end) = (self.table_bytes(), self.out.stream_position()?);
        place(add_load(&mut self.segments, elf::PF_R), offset, address, end - offset, 0);
        let tables = self.segments.iter_mut().filter(|segment| segment.p_type(Le) == elf::PT_PHDR);
        tables.for_each(|table| place(table, offset, address, table_bytes, 0));
        self.out.write_all_at(bytes_of_slice(&self.segments), offset)?;
        self.header.e_phoff = U64::new(Le, offset);
        self.header.e_phnum = U16::new(Le, self.segments.len() as u16);
        self.out.write_all_at(bytes_of(&self.header), 0)
    }
}
