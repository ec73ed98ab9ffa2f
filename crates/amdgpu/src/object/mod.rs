//! A code object: an ELF file with kernels for one GPU.

mod code;
pub(crate) mod grow;
pub(crate) mod image;
pub(crate) mod linked;
pub(crate) mod metadata;

use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use rustc_hash::FxHashMap;

pub use self::code::{Code, CodeAddress};
use self::metadata::{Argument, Stated};
use crate::manifest::{self, Manifest};
use crate::{Descriptor, Error, Family, Occupancy, Target};

const METADATA_NOTE: u32 = 32;
const LARGEST_WORKGROUP: u32 = 1024;

type Header = FileHeader64<Le>;

/// One kernel.
#[derive(Clone, Debug)]
pub struct Kernel<'a> {
    /// Without `.kd`.
    pub symbol: String,
    /// How it is started.
    pub descriptor: Descriptor,
    /// Where that is.
    pub descriptor_address: CodeAddress,
    /// Its first instruction.
    pub entry: CodeAddress,
    /// From there to its end, or to the next function if it has no size.
    pub code: Option<Code<'a>>,
    /// The vector registers that the metadata states, with `agprs` where they share a file.
    pub vgprs: Option<u32>,
    /// The accumulation registers that the metadata states.
    pub agprs: Option<u32>,
    /// The scalar registers that the metadata states, with VCC and the like.
    pub sgprs: Option<u32>,
    /// The largest that it may be launched with.
    pub workgroup_size: u32,
    pub(crate) descriptor_offset: usize,
    pub(crate) stated: Stated,
}

impl Kernel<'_> {
    pub(crate) fn sgprs_in_use(&self, target: &Target) -> u32 {
        let allocated = self.descriptor.allocated_sgprs(target);
        if target.family == Family::Gfx9 { self.sgprs.unwrap_or(allocated) } else { 0 }
    }

    /// The argument with this `number`, from 0, if the metadata has one that lies where a launch has any.
    pub fn argument(&self, number: u8) -> Option<&Argument> {
        // The offset of a scalar load has 20 bits.
        let stated = Some(self.descriptor.kernarg_bytes()).filter(|&bytes| bytes > 0);
        let end = stated.unwrap_or(u32::MAX).min(1 << 20);
        self.stated.arguments.get(usize::from(number)).filter(|found| found.bytes.end <= end)
    }

    /// With its largest workgroup, and no LDS but its own.
    pub fn occupancy(&self, target: &Target) -> Occupancy {
        Occupancy::of(target, &self.descriptor, self.sgprs_in_use(target), self.workgroup_size)
    }
}

/// A note of a section, by its places in the file.
pub(crate) struct Note {
    section: usize,
    /// Its sizes, its type and its owner.
    head: std::ops::Range<usize>,
    body: std::ops::Range<usize>,
    is_metadata: bool,
}

/// A code object that has been read.
pub struct CodeObject<'a> {
    /// `None` if we do not know its instructions.
    pub target: Option<&'static Target>,
    /// As its metadata or its header names it.
    pub target_name: String,
    /// From 3 up.
    pub version: u8,
    /// By their entries.
    pub kernels: Vec<Kernel<'a>>,
    /// Its executable sections.
    pub sections_of_code: Vec<Code<'a>>,
    pub(crate) bytes: &'a [u8],
    header: &'a Header,
    sections: SectionTable<'a, Header>,
    notes: Vec<Note>,
    /// Each one's address and size, in order.
    functions: Vec<(CodeAddress, u64)>,
    /// In order.
    relocated: Vec<CodeAddress>,
}

impl<'a> CodeObject<'a> {
    /// Whether a file that begins with these 20 bytes or more is one.
    pub fn is_one(start: &[u8]) -> bool {
        start.starts_with(b"\x7fELF") && start.get(18..20) == Some(&[224, 0])
    }

    /// Reads one.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let header = Header::parse(bytes)?;
        let version = bytes[8].saturating_add(2);
        if !Self::is_one(bytes) || header.endian().is_err() || header.e_type(Le) != elf::ET_DYN {
            return Err(Error::damaged("it is not a linked file for an AMD GPU"));
        } else if !(3..=6).contains(&version) {
            return Err(Error::Version(version));
        }
        let flags = u32::from_le_bytes(bytes.as_chunks().0[12]);
        let (target, sections) = (Target::of_flags(flags), header.sections(Le, bytes)?);
        let target_name = target.map_or(String::new(), |target| target.name.into());
        let (kernels, sections_of_code, notes, functions, relocated) = Default::default();
        let mut object = Self {
            target,
            target_name,
            version,
            kernels,
            sections_of_code,
            bytes,
            header,
            sections,
            notes,
            functions,
            relocated,
        };
        for (place, section) in sections.iter().enumerate() {
            object.add_section(place, section)?;
        }
        object.relocated.sort_unstable();
        object.add_kernels()?;
        if object.target.is_none() {
            object.target_name =
                object.stated_target().unwrap_or_else(|| format!("GPU {:#04x}", flags as u8));
        }
        Ok(object)
    }

    /// The bytes that it was read from.
    pub fn file(&self) -> &'a [u8] {
        self.bytes
    }

    /// The modes of the GPU that it needs on or off.
    pub fn features(&self) -> Vec<&'static str> {
        let setting = |(names, shift): ([&'static str; 2], u8)| {
            names
                .get(
                    usize::from(self.bytes[49] >> shift & 3)
                        .checked_sub(2)
                        .filter(|_| self.version > 3)?,
                )
                .copied()
        };
        [(["sramecc-", "sramecc+"], 2), (["xnack-", "xnack+"], 0)]
            .into_iter()
            .filter_map(setting)
            .collect()
    }

    /// How much of the start of its file is loaded at its address 0.
    pub fn first_segment_bytes(&self) -> u64 {
        let mut segments = self.header.program_headers(Le, self.bytes).unwrap_or_default().iter();
        let first = segments.find(|segment| segment.p_type(Le) == elf::PT_LOAD);
        first
            .filter(|segment| segment.p_vaddr(Le) == 0 && segment.p_offset(Le) == 0)
            .map_or(0, |segment| segment.p_filesz(Le))
    }

    fn offset_of(&self, part: &[u8]) -> usize {
        part.as_ptr().addr() - self.bytes.as_ptr().addr()
    }

    fn add_section(&mut self, place: usize, section: &'a SectionHeader64<Le>) -> Result<(), Error> {
        if section.sh_flags(Le).contains(elf::SHF_EXECINSTR) {
            let words = section.data(Le, self.bytes)?.as_chunks().0;
            self.sections_of_code.push(Code { start: CodeAddress(section.sh_addr(Le)), words });
        }
        if let Some((relocations, _)) = section.rela(Le, self.bytes)? {
            self.relocated
                .extend(relocations.iter().map(|rela| CodeAddress(rela.r_offset.get(Le))));
        }
        let Some(mut notes) = section.notes(Le, self.bytes)? else { return Ok(()) };
        while let Some(note) = notes.next()? {
            let is_metadata = note.name() == b"AMDGPU" && note.n_type(Le).0 == METADATA_NOTE;
            let head = self.offset_of(note.name_bytes()) - 12;
            let start =
                self.offset_of(note.name_bytes()) + note.name_bytes().len().next_multiple_of(4);
            let body =
                start.min(self.bytes.len())..(start + note.desc().len()).min(self.bytes.len());
            self.notes.push(Note { section: place, head: head..body.start, body, is_metadata });
        }
        Ok(())
    }

    fn stated_target(&self) -> Option<String> {
        let note = &self.bytes[self.notes.iter().find(|note| note.is_metadata)?.body.clone()];
        let start = note.windows(5).rposition(|window| window == b"--gfx")? + 2;
        let name = note[start..]
            .iter()
            .take_while(|letter| letter.is_ascii_alphanumeric() || **letter == b'-');
        Some(name.map(|&letter| char::from(letter)).collect())
    }

    fn add_kernels(&mut self) -> Result<(), Error> {
        let mut stated = FxHashMap::default();
        for note in self.notes.iter().filter(|note| note.is_metadata) {
            metadata::read(self.bytes, note.body.clone(), &mut stated)?;
        }
        let mut descriptors = Vec::<(&[u8], &Sym64<Le>)>::new();
        for kind in [elf::SHT_DYNSYM, elf::SHT_SYMTAB] {
            let table = self.sections.symbols(Le, self.bytes, kind)?;
            for symbol in table.iter().filter(|symbol| !symbol.is_undefined(Le)) {
                if symbol.st_type() == elf::STT_FUNC {
                    self.functions.push((CodeAddress(symbol.st_value(Le)), symbol.st_size(Le)));
                } else if let name = table.symbol_name(Le, symbol)?
                    && name.ends_with(b".kd")
                {
                    descriptors.push((name, symbol));
                }
            }
        }
        descriptors.sort_by_key(|(_, symbol)| symbol.st_value(Le));
        descriptors.dedup_by_key(|(_, symbol)| symbol.st_value(Le));
        for (name, symbol) in descriptors {
            let (name, address) = (String::from_utf8_lossy(name), symbol.st_value(Le));
            let found = self
                .sections
                .iter()
                .filter(|section| section.sh_flags(Le).contains(elf::SHF_ALLOC))
                .find_map(|section| {
                    section
                        .data(Le, self.bytes)
                        .ok()?
                        .get(address.checked_sub(section.sh_addr(Le))? as usize..)?
                        .first_chunk()
                });
            let bytes = found.ok_or_else(|| {
                Error::damaged(format!("the descriptor {name} is outside the file"))
            })?;
            let descriptor = Descriptor(*bytes);
            let stated = stated.remove(&*name).unwrap_or_default();
            let [vgprs, agprs, sgprs] = [&stated.vgprs, &stated.agprs, &stated.sgprs]
                .map(|count| count.as_ref().map(|count| count.value));
            self.kernels.push(Kernel {
                symbol: name[..name.len() - 3].into(),
                descriptor,
                descriptor_address: CodeAddress(address),
                entry: CodeAddress(address).plus(descriptor.entry_offset()),
                code: None,
                vgprs,
                agprs,
                sgprs,
                workgroup_size: stated
                    .workgroup_size
                    .unwrap_or(LARGEST_WORKGROUP)
                    .clamp(1, LARGEST_WORKGROUP),
                descriptor_offset: self.offset_of(bytes),
                stated,
            });
        }
        self.functions.extend(self.kernels.iter().map(|kernel| (kernel.entry, 0)));
        self.functions.sort_unstable_by_key(|&(address, size)| (address, std::cmp::Reverse(size)));
        self.functions.dedup_by_key(|(address, _)| *address);
        self.kernels.sort_by_key(|kernel| kernel.entry);
        for place in 0..self.kernels.len() {
            self.kernels[place].code = self.function_at(self.kernels[place].entry);
        }
        Ok(())
    }

    /// The code from `entry` to the end of the function that it is in.
    pub fn function_at(&self, entry: CodeAddress) -> Option<Code<'a>> {
        let code = self
            .sections_of_code
            .iter()
            .find_map(|section| section.from(entry).filter(|rest| !rest.words.is_empty()))?;
        let next = self.functions.partition_point(|&(address, _)| address <= entry);
        let stated_end = self.functions[..next]
            .last()
            .map(|&(address, size)| address.plus(size as i64))
            .filter(|&end| end > entry);
        Some(
            stated_end
                .or(self.functions.get(next).map(|&(address, _)| address))
                .map_or(code, |end| code.until(end)),
        )
    }

    /// The symbol and the entry of each function that has a symbol. Kernels may be among them.
    pub fn function_symbols(&self) -> impl Iterator<Item = (String, CodeAddress)> {
        let tables = [elf::SHT_DYNSYM, elf::SHT_SYMTAB].into_iter();
        let tables = tables.filter_map(|kind| self.sections.symbols(Le, self.bytes, kind).ok());
        tables.flat_map(|table| {
            let is_function =
                |symbol: &&Sym64<Le>| symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(Le);
            table.iter().filter(is_function).filter_map(move |symbol| {
                let name = String::from_utf8_lossy(table.symbol_name(Le, symbol).ok()?);
                Some((name.into_owned(), CodeAddress(symbol.st_value(Le))))
            })
        })
    }

    pub(crate) fn relocation_in(&self, code: Code) -> Option<CodeAddress> {
        let first =
            self.relocated.get(self.relocated.partition_point(|&address| address < code.start));
        first.copied().filter(|&address| address < code.end())
    }

    /// That of its probes, if it has been instrumented.
    pub fn manifest(&self) -> Option<Result<Manifest, Error>> {
        let (_, section) = self.sections.section_by_name(Le, manifest::SECTION.as_bytes())?;
        let text = section.data(Le, self.bytes).map_err(Error::from);
        Some(text.and_then(|text| {
            serde_json::from_slice(text)
                .map_err(|error| Error::damaged(format!("its manifest: {error}")))
        }))
    }
}
