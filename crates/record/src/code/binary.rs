//! A program or library that a target has mapped.

use std::fs::File;
use std::ops::{Deref, Range};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use addr2line::gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use framehop::ExplicitModuleSectionInfo;
use latchprof_inject::Mapping;
use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSegment};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

pub type Elf<'a> = ElfFile64<'a, object::LittleEndian>;

/// An address as an ELF file states it, whatever address the file is loaded at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileAddress(pub u64);

/// Some of a mapped file.
#[derive(Clone)]
pub struct Bytes(Arc<Mmap>, Range<usize>);

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

pub struct Binary {
    /// As the target knows it.
    pub path: PathBuf,
    /// Where the target's root directory is for us.
    pub root: PathBuf,
    file: File,
    data: Arc<Mmap>,
    fingerprint: Option<u32>,
    /// The words in which the loader stores imports, in order, and where in the file each name is.
    pub(super) imports: OnceLock<Vec<(FileAddress, Range<usize>)>>,
    /// The answers of [`Self::tail_call`] so far.
    pub(super) tail_calls: Mutex<FxHashMap<FileAddress, Option<FileAddress>>>,
}

/// A checksum of the start of a file, which has the sizes of its segments and its build ID.
fn fingerprint(file: &File) -> Option<u32> {
    let mut start = [0; 4096];
    file.read_at(&mut start, 0).ok().map(|length| crc32fast::hash(&start[..length]))
}

impl Binary {
    pub fn new(file: File, path: PathBuf, root: PathBuf) -> Option<Self> {
        // SAFETY: linkers and installers replace such a file and do not rewrite it, since that
        // would crash the target too.
        let data = Arc::new(unsafe { Mmap::map(&file) }.ok()?);
        let fingerprint = fingerprint(&file);
        let (imports, tail_calls) = Default::default();
        Elf::parse(&**data).is_ok().then_some(Self {
            path,
            root,
            file,
            data,
            fingerprint,
            imports,
            tail_calls,
        })
    }

    /// Whether the file has been given other contents since we opened it, as `cp` does to an unloaded plugin.
    pub fn was_overwritten(&self) -> bool {
        fingerprint(&self.file) != self.fingerprint
    }

    pub fn data(&self) -> &[u8] {
        &self.data
    }

    pub fn elf(&self) -> Elf<'_> {
        Elf::parse(self.data()).expect("it parsed when it was opened")
    }

    /// The file's GNU build id, in hexadecimal.
    pub fn build_id(&self) -> Option<String> {
        self.elf().build_id().ok().flatten().map(super::debug_file::hexadecimal)
    }

    /// A path that opens this very file, even if it has been deleted.
    pub fn handle(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    /// Gives its pages back. They are read again if they are needed.
    pub fn release_pages(&self) {
        // SAFETY: the mapping is a read-only view of a file, so its contents do not change.
        let _ = unsafe { self.data.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }

    /// What the loader added to the file's addresses when it made `mapping`.
    pub fn bias(&self, mapping: &Mapping) -> Option<u64> {
        let mapped = mapping.file_offset
            ..mapping.file_offset + (mapping.range.end.0 - mapping.range.start.0);
        let elf = self.elf();
        // Segments can share a page of the file, so the offset alone does not say which this is.
        let is_code = |segment: &object::read::elf::ElfSegment64<_>| {
            let (offset, size) = segment.file_range();
            segment.permissions().executable()
                && offset < mapped.end
                && mapped.start < offset.saturating_add(size)
        };
        let segment = elf.segments().find(is_code)?;
        let offset_to_address = segment.address().wrapping_sub(segment.file_range().0);
        Some(mapping.range.start.0.wrapping_sub(mapped.start).wrapping_sub(offset_to_address))
    }

    pub fn unwind_sections(&self) -> ExplicitModuleSectionInfo<Bytes> {
        let elf = self.elf();
        let addresses = |name| {
            elf.section_by_name(name)
                .map(|section| section.address()..section.address().saturating_add(section.size()))
        };
        let bytes = |name| {
            let range = elf.section_by_name(name)?.compressed_file_range().ok()?;
            let bytes =
                range.offset as usize..range.offset.checked_add(range.compressed_size)? as usize;
            let usable = range.format == object::CompressionFormat::None
                && !bytes.is_empty()
                && bytes.end <= self.data.len();
            usable.then(|| Bytes(self.data.clone(), bytes))
        };
        ExplicitModuleSectionInfo {
            text_svma: addresses(".text"),
            got_svma: addresses(".got"),
            eh_frame_svma: addresses(".eh_frame"),
            eh_frame: bytes(".eh_frame"),
            eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
            eh_frame_hdr: bytes(".eh_frame_hdr"),
            debug_frame: bytes(".debug_frame"),
            base_svma: 0,
            text: None,
            stubs_svma: None,
            stub_helper_svma: None,
            unwind_info: None,
            text_segment_svma: None,
            text_segment: None,
        }
    }

    /// The extent of the function around `address`. Unwind tables give it, and survive stripping.
    pub fn function_at(&self, address: FileAddress) -> Option<Range<FileAddress>> {
        let sections = self.unwind_sections();
        let bases = BaseAddresses::default().set_eh_frame(sections.eh_frame_svma?.start);
        let frames = sections.eh_frame?;
        let frames = EhFrame::new(&frames, LittleEndian);
        let entry = match sections.eh_frame_hdr.as_deref().zip(sections.eh_frame_hdr_svma) {
            Some((index, place)) => {
                let bases = bases.set_eh_frame_hdr(place.start);
                let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?;
                index.table()?.fde_for_address(&frames, &bases, address.0, EhFrame::cie_from_offset)
            }
            // A static program has no index.
            None => frames.fde_for_address(&bases, address.0, EhFrame::cie_from_offset),
        };
        entry
            .ok()
            .map(|entry| FileAddress(entry.initial_address())..FileAddress(entry.end_address()))
    }
}
