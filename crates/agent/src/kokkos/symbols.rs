//! Finding the functions through which Kokkos calls its tool. Kokkos is often linked statically, and
//! then only the symbol table in the program's file names them.

use core::ffi::{CStr, c_int};
use core::slice;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use latchprof_loaded_elf::{Image, ProcessAddress};
use libc::{Elf64_Ehdr, Elf64_Shdr, Elf64_Sym};

use crate::libraries::{self, OwnMemory};

/// These take no `std::string`, so they have the same symbols with any C++ library.
const NAMES: [&CStr; 3] = [
    c"_ZN6Kokkos5Tools14endParallelForEm",
    c"_ZN6Kokkos5Tools17endParallelReduceEm",
    c"_ZN6Kokkos5Tools20profileLibraryLoadedEv",
];
const SHT_SYMTAB: u32 = 2;
const STT_FUNC: u8 = 2;
const PAGE_BYTES: u64 = 4096;

static HAS_READ_PROGRAM: AtomicBool = AtomicBool::new(false);
/// The addresses that the program's file gives for [`NAMES`], or zeros.
static IN_PROGRAM: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];

/// Where some functions of `Kokkos::Tools` are.
pub struct Functions {
    pub end_parallel_for: ProcessAddress,
    /// The linker may have dropped it from a program that has no reduction.
    pub end_parallel_reduce: Option<ProcessAddress>,
    pub profile_library_loaded: ProcessAddress,
}

impl Functions {
    /// Those that `image` defines.
    pub fn of(image: &Image<OwnMemory>) -> Option<Self> {
        let mut addresses = NAMES.map(|name| image.export(name).and(image.symbol(name)));
        if libraries::is_program(image) {
            for (address, stated) in addresses.iter_mut().zip(&IN_PROGRAM) {
                let stated = Some(stated.load(Relaxed)).filter(|&stated| stated != 0);
                *address = address.or(stated.map(|stated| ProcessAddress(image.bias()) + stated));
            }
        }
        let [end_parallel_for, end_parallel_reduce, profile_library_loaded] = addresses;
        Some(Self {
            end_parallel_for: end_parallel_for?,
            end_parallel_reduce,
            profile_library_loaded: profile_library_loaded?,
        })
    }
}

/// Looks through the program's symbol table, unless that has been done.
pub fn read_program() {
    if HAS_READ_PROGRAM.load(Acquire) {
        return;
    }
    // SAFETY: the path is a C string, and the descriptor is closed only here.
    unsafe {
        let file = libc::open(c"/proc/self/exe".as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        if file >= 0 {
            search(file);
            libc::close(file);
        }
    }
    HAS_READ_PROGRAM.store(true, Release);
}

fn search(file: c_int) -> Option<()> {
    let start = Mapped::new(file, 0, size_of::<Elf64_Ehdr>() as u64)?;
    let header = start.items::<Elf64_Ehdr>().next()?;
    let table_bytes = u64::from(header.e_shnum) * size_of::<Elf64_Shdr>() as u64;
    let sections = Mapped::new(file, header.e_shoff, table_bytes)?;
    let symbols = sections.items::<Elf64_Shdr>().find(|section| section.sh_type == SHT_SYMTAB)?;
    let strings = sections.items::<Elf64_Shdr>().nth(symbols.sh_link as usize)?;
    let symbols = Mapped::new(file, symbols.sh_offset, symbols.sh_size)?;
    let strings = Mapped::new(file, strings.sh_offset, strings.sh_size)?;
    let is_function = |symbol: &Elf64_Sym| symbol.st_info & 0xf == STT_FUNC && symbol.st_shndx != 0;
    for symbol in symbols.items().filter(is_function) {
        let text = strings.bytes().get(symbol.st_name as usize..).unwrap_or_default();
        for (name, address) in NAMES.iter().zip(&IN_PROGRAM) {
            if text.starts_with(name.to_bytes_with_nul()) {
                address.store(symbol.st_value, Relaxed);
            }
        }
    }
    Some(())
}

/// A stretch of the program's file, which nobody can shorten while the program runs.
struct Mapped {
    pages: *mut u8,
    /// How far into the first page the stretch begins.
    skipped: usize,
    length: usize,
}

impl Mapped {
    /// `None` if the stretch is not all in the file.
    fn new(file: c_int, offset: u64, length: u64) -> Option<Self> {
        // SAFETY: the descriptor is the agent's own.
        let file_bytes = unsafe { libc::lseek(file, 0, libc::SEEK_END) };
        if offset.checked_add(length)? > u64::try_from(file_bytes).ok()? {
            return None;
        }
        let skipped = offset % PAGE_BYTES;
        let (bytes, first_page) = ((skipped + length) as usize, (offset - skipped) as i64);
        let pages =
            crate::mapping::map(bytes, libc::PROT_READ, libc::MAP_PRIVATE, file, first_page);
        (pages != libc::MAP_FAILED).then(|| Self {
            pages: pages.cast(),
            skipped: skipped as usize,
            length: length as usize,
        })
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: these bytes are mapped until `self` is dropped.
        unsafe { slice::from_raw_parts(self.pages.add(self.skipped), self.length) }
    }

    fn items<T: Plain>(&self) -> impl Iterator<Item = T> {
        // SAFETY: each piece has the size of a `T`, for which any bytes are valid.
        let read = |piece: &[u8]| unsafe { piece.as_ptr().cast::<T>().read_unaligned() };
        self.bytes().chunks_exact(size_of::<T>()).map(read)
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and nothing borrows it any more.
        unsafe { libc::munmap(self.pages.cast(), self.skipped + self.length) };
    }
}

/// A structure that is nothing but integers.
trait Plain {}
impl Plain for Elf64_Ehdr {}
impl Plain for Elf64_Shdr {}
impl Plain for Elf64_Sym {}
