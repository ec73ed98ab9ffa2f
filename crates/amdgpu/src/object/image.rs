//! Code objects that are made here: one with nothing but probed kernels, and one that stands for a
//! loaded image whose file is gone.

use object::elf::{self, Dyn64, ProgramHeader64, SectionHeader64, Sym64};
use object::pod::{bytes_of, bytes_of_slice, from_bytes_mut};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian as Le, U16, U32, U64};

use super::grow::{PAGE, place, section};
use super::{CodeAddress, CodeObject, Header};
use crate::Error;

/// Where the code of [`standalone`] begins.
pub const CODE_START: CodeAddress = CodeAddress(PAGE);

fn table(
    kind: elf::SectionType,
    offset: u64,
    size: u64,
    strings: u32,
    entry_bytes: usize,
) -> SectionHeader64<Le> {
    let mut table = section(kind, Default::default(), offset, 0, size);
    (table.sh_link, table.sh_info) = (U32::new(Le, strings), U32::new(Le, 1));
    table.sh_entsize = U64::new(Le, entry_bytes as u64);
    table
}

/// The sections have no names, and the first after the null one has the strings.
fn with_sections(mut file: Vec<u8>, sections: &[SectionHeader64<Le>]) -> Vec<u8> {
    file.resize(file.len().next_multiple_of(8), 0);
    let offset = file.len() as u64;
    file.resize(file.len() + size_of::<SectionHeader64<Le>>(), 0);
    file.extend(bytes_of_slice(sections));
    if let Ok((header, _)) = from_bytes_mut::<Header>(&mut file) {
        (header.e_shoff, header.e_shnum) =
            (U64::new(Le, offset), U16::new(Le, sections.len() as u16 + 1));
        header.e_shstrndx = U16::new(Le, elf::SymbolSection(1));
    }
    file
}

/// For the same GPU as `like`, with `code` at [`CODE_START`] and zeros at `data`.
pub fn standalone(
    like: &CodeObject,
    code: &[u8],
    data: CodeAddress,
    data_bytes: u64,
) -> Result<Vec<u8>, Error> {
    let mut header = *like.header;
    (header.e_phoff, header.e_phnum) = (U64::new(Le, size_of::<Header>() as u64), U16::new(Le, 2));
    let first = like
        .header
        .program_headers(Le, like.bytes)?
        .first()
        .ok_or_else(|| Error::damaged("it has no segments"))?;
    let segment = |flags, address: u64, size: u64, zeros| {
        let mut segment = ProgramHeader64 {
            p_type: U32::new(Le, elf::PT_LOAD),
            p_flags: U32::new(Le, flags),
            p_align: U64::new(Le, PAGE),
            ..*first
        };
        place(&mut segment, address, address, size, zeros);
        segment
    };
    let segments = [
        segment(elf::PF_R | elf::PF_X, 0, PAGE + code.len() as u64, 0),
        segment(elf::PF_R | elf::PF_W, data.0, 0, data_bytes),
    ];
    let mut file = [bytes_of(&header), bytes_of_slice(&segments)].concat();
    // The loader wants tables of symbols, which the zeros after the headers can be.
    let (zeros, symbol_bytes) = (file.len() as u64, size_of::<Sym64<Le>>());
    file.resize(PAGE as usize, 0);
    file.extend(code);
    file.resize(data.0 as usize, 0);
    let sections = [
        section(elf::SHT_STRTAB, Default::default(), zeros, 0, 1),
        table(elf::SHT_SYMTAB, zeros, symbol_bytes as u64, 1, symbol_bytes),
        table(elf::SHT_DYNSYM, zeros, symbol_bytes as u64, 1, symbol_bytes),
        section(
            elf::SHT_PROGBITS,
            elf::SHF_ALLOC | elf::SHF_EXECINSTR,
            PAGE,
            PAGE,
            code.len() as u64,
        ),
        section(elf::SHT_NOBITS, elf::SHF_ALLOC | elf::SHF_WRITE, data.0, data.0, data_bytes),
    ];
    Ok(with_sections(file, &sections))
}

/// How much of a loaded image came from its file, given its first page.
pub fn loaded_bytes(start: &[u8]) -> Result<u64, Error> {
    let ends = Header::parse(start)?
        .program_headers(Le, start)?
        .iter()
        .map(|segment| segment.p_vaddr(Le).saturating_add(segment.p_filesz(Le)));
    Ok(ends.max().unwrap_or(0))
}

/// A file for a loaded image. It has all that is needed to rewrite it, but no debug information.
pub fn file_of_image(image: Vec<u8>) -> Result<Vec<u8>, Error> {
    let segments = Header::parse(&*image)?.program_headers(Le, &*image)?;
    let at = |address: u64, size: u64| image.get(address as usize..)?.get(..size as usize);
    let dynamic = segments
        .iter()
        .find(|segment| segment.p_type(Le) == elf::PT_DYNAMIC)
        .and_then(|segment| at(segment.p_vaddr(Le), segment.p_filesz(Le)));
    let entries = dynamic
        .and_then(|bytes| object::pod::slice_from_all_bytes::<Dyn64<Le>>(bytes).ok())
        .unwrap_or_default();
    let value =
        |tag| entries.iter().find(|entry| entry.d_tag(Le) == tag).map(|entry| entry.d_val(Le));
    let tables = || {
        // The second word of the old hash table is the number of symbols.
        let symbols =
            u32::from_le_bytes(*at(value(elf::DT_HASH)?.checked_add(4)?, 4)?.first_chunk()?);
        let symbol_bytes = size_of::<Sym64<Le>>();
        Some(vec![
            section(
                elf::SHT_STRTAB,
                Default::default(),
                value(elf::DT_STRTAB)?,
                0,
                value(elf::DT_STRSZ)?,
            ),
            table(
                elf::SHT_DYNSYM,
                value(elf::DT_SYMTAB)?,
                u64::from(symbols) * symbol_bytes as u64,
                1,
                symbol_bytes,
            ),
        ])
    };
    let mut sections =
        tables().ok_or_else(|| Error::damaged("its loaded image has no table of symbols"))?;
    sections.extend(
        value(elf::DT_RELA)
            .zip(value(elf::DT_RELASZ))
            .map(|(start, size)| table(elf::SHT_RELA, start, size, 2, 24)),
    );
    for phdr in segments {
        let (kind, flags) = match phdr.p_type(Le) {
            elf::PT_NOTE => (elf::SHT_NOTE, Default::default()),
            elf::PT_LOAD if phdr.p_flags(Le).contains(elf::PF_X) => {
                (elf::SHT_PROGBITS, elf::SHF_ALLOC | elf::SHF_EXECINSTR)
            }
            elf::PT_LOAD => (elf::SHT_PROGBITS, elf::SHF_ALLOC),
            _ => continue,
        };
        sections.push(section(kind, flags, phdr.p_vaddr(Le), phdr.p_vaddr(Le), phdr.p_filesz(Le)));
    }
    Ok(with_sections(image, &sections))
}
