//! A program or library with HIP code. Its copy gets the new bundles in a segment at its end, and the
//! pointers by which it registers them are changed. All its other addresses stay.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::pod::{bytes_of, bytes_of_slice};
use object::read::elf::{FileHeader, ProgramHeader, Rela, SectionHeader, Sym};
use object::{LittleEndian as Le, ReadCache, SymbolIndex, U16, U64};

use crate::Error;
use crate::object::grow::{PAGE, add_load, place};

const LARGEST_HOLE: u64 = 256 << 20;
/// Each has a magic number, a version, and then the pointer.
const WRAPPER_BYTES: usize = 24;
const POINTER: usize = 8;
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

/// A pointer to a bundle. Its places are offsets in the file.
struct Pointer {
    /// Where it is in the program's memory.
    address: u64,
    target: u64,
    place: u64,
    relocation: Option<u64>,
}

/// Where the new segment starts, in the file and in memory.
pub struct Addition {
    offset: u64,
    address: u64,
}

pub struct Host {
    /// In the file.
    pub bundles: Range<u64>,
    header: FileHeader64<Le>,
    segments: Vec<ProgramHeader64<Le>>,
    /// The bundles' section, and its number.
    section: (SectionHeader64<Le>, u64),
    pointers: Vec<Pointer>,
}

impl Host {
    pub fn read(file: &File) -> Result<Self, Error> {
        let data = &ReadCache::new(file);
        let header = FileHeader64::<Le>::parse(data)?;
        let sections = header.sections(header.endian()?, data)?;
        let (index, section) =
            sections.section_by_name(Le, b".hip_fatbin").ok_or(Error::NoGpuCode)?;
        let (offset, size) = section.file_range(Le).ok_or(Error::NoGpuCode)?;
        let end = offset
            .checked_add(size)
            .filter(|&end| file.metadata().is_ok_and(|metadata| end <= metadata.len()));
        let bundles = offset
            ..end.ok_or_else(|| Error::damaged("its GPU code ends past the end of the file"))?;

        let mut pointers = Vec::new();
        if let Some((_, wrappers)) = sections.section_by_name(Le, b".hipFatBinSegment") {
            for (wrapper, number) in
                wrappers.data(Le, data)?.as_chunks::<WRAPPER_BYTES>().0.iter().zip(0..)
            {
                let at = (number * WRAPPER_BYTES + POINTER) as u64;
                let [address, place] = [wrappers.sh_addr(Le), wrappers.sh_offset(Le)]
                    .map(|first| first.wrapping_add(at));
                let target = u64::from_le_bytes(wrapper.as_chunks().0[POINTER / 8]);
                pointers.push(Pointer { address, target, place, relocation: None });
            }
        }
        for table in sections.iter().filter(|shdr| shdr.sh_flags(Le).contains(elf::SHF_ALLOC)) {
            let Some((relocations, symbols)) = table.rela(Le, data)? else { continue };
            for (relocation, number) in relocations.iter().zip(0..) {
                let Ok(place) = pointers
                    .binary_search_by_key(&relocation.r_offset(Le), |pointer| pointer.address)
                else {
                    continue;
                };
                let base = match relocation.r_sym(Le, false) {
                    0 => 0,
                    symbol => sections
                        .symbol_table_by_index(Le, data, symbols)?
                        .symbol(SymbolIndex(symbol as usize))?
                        .st_value(Le),
                };
                pointers[place].target = base.wrapping_add_signed(relocation.r_addend(Le));
                pointers[place].relocation =
                    Some(table.sh_offset(Le) + number * size_of_val(relocation) as u64);
            }
        }
        let segments = header.program_headers(Le, data)?.to_vec();
        Ok(Self {
            bundles,
            header: *header,
            segments,
            section: (*section, index.0 as u64),
            pointers,
        })
    }

    fn check_can_grow(&self) -> Result<(), Error> {
        Err(Error::Host(match () {
            _ if self.header.e_machine(Le) != elf::EM_X86_64 => "it is not for x86-64",
            _ if self.segments.is_empty() => {
                "it is not linked yet; instrument the program or library that it goes into"
            }
            _ if self.pointers.is_empty() => {
                "it does not register its GPU code as HIP's compiler has it do"
            }
            _ => return Ok(()),
        }))
    }

    /// Copies the file, and leaves room for a longer table of segments. Bundles are to follow.
    pub fn copy(&self, mut file: &File, out: &mut File) -> Result<Addition, Error> {
        self.check_can_grow()?;
        let loads = || self.segments.iter().filter(|segment| segment.p_type(Le) == elf::PT_LOAD);
        let end = loads().map(|load| load.p_vaddr(Le).saturating_add(load.p_memsz(Le))).max();
        let end = end
            .filter(|&end| end < 1 << 47)
            .ok_or_else(|| Error::damaged("a segment is too large"))?;
        file.rewind()?;
        let offset = io::copy(&mut file, out)?.next_multiple_of(PAGE);
        let address = end.next_multiple_of(PAGE);
        // Before 5.18, Linux finds the table only if it is as far into memory as into the file.
        let base =
            loads().next().map_or(0, |first| first.p_vaddr(Le).saturating_sub(first.p_offset(Le)));
        let addition = match offset.max(address - base) {
            far if far - offset <= LARGEST_HOLE && far % PAGE == 0 => {
                Addition { offset: far, address: base + far }
            }
            _ => Addition { offset, address },
        };
        out.seek(SeekFrom::Start(addition.offset + self.table_bytes()))?;
        out.write_all(&MARK)?;
        Ok(addition)
    }

    fn table_bytes(&self) -> u64 {
        (size_of::<ProgramHeader64<Le>>() * (self.segments.len() + 1)) as u64
    }

    /// `places` has each bundle's offset among the old ones, and its new one in `out`.
    pub fn point_to(
        mut self,
        places: &[[u64; 2]],
        Addition { offset, address }: Addition,
        out: &mut File,
    ) -> Result<(), Error> {
        let ((mut section, index), end) = (self.section, out.stream_position()?);
        let &[_, first] = places.first().ok_or(Error::NoGpuCode)?;
        let table_bytes = self.table_bytes();
        for pointer in &self.pointers {
            let place = places.binary_search_by_key(
                &pointer.target.wrapping_sub(section.sh_addr(Le)),
                |[old, _]| *old,
            );
            let place =
                place.map_err(|_| Error::Host("it registers GPU code that is not its own"))?;
            let target = address + places[place][1] - offset;
            out.write_all_at(&target.to_le_bytes(), pointer.place)?;
            if let Some(relocation) = pointer.relocation {
                let relative = [pointer.address, elf::R_X86_64_RELATIVE.0.into(), target];
                out.write_all_at(relative.map(u64::to_le_bytes).as_flattened(), relocation)?;
            }
        }
        place(add_load(&mut self.segments, elf::PF_R), offset, address, end - offset, 0);
        let tables = self.segments.iter_mut().filter(|segment| segment.p_type(Le) == elf::PT_PHDR);
        tables.for_each(|table| place(table, offset, address, table_bytes, 0));
        out.write_all_at(bytes_of_slice(&self.segments), offset)?;
        (self.header.e_phoff, self.header.e_phnum) =
            (U64::new(Le, offset), U16::new(Le, self.segments.len() as u16));
        out.write_all_at(bytes_of(&self.header), 0)?;
        [section.sh_offset, section.sh_addr, section.sh_size] =
            [first, address + first - offset, end - first].map(|value| U64::new(Le, value));
        Ok(out.write_all_at(
            bytes_of(&section),
            self.header.e_shoff(Le) + index * size_of_val(&section) as u64,
        )?)
    }
}
