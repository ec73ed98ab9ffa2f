//! The functions that a file has symbols for, and their code.

use std::borrow::Cow;

use latchprof_loaded_elf::glob_matches_any;
use latchprof_patch::Function;
use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind, elf};
use rustc_hash::FxHashMap;

use crate::code::{Binary, FileAddress};

/// Compilers give these endings to variants of a function that take other parameters.
const VARIANTS: [&str; 3] = [".constprop.", ".isra.", ".specialized."];
/// These are its pieces, which no call of the program's leads to.
const PIECES: [&str; 2] = [COLD, ".part."];
const COLD: &str = ".cold";
/// These only keep names apart.
const TAGS: [&str; 5] = [".llvm.", ".lto_priv.", ".localalias", ".__uniq.", "@"];

/// libc's functions that a hit itself needs, or that run while a thread is only half made.
const NEEDED: [&[u8]; 14] = [
    b"*pthread_[gs]etspecific",
    b"__errno_location",
    b"syscall",
    b"*clock_gettime",
    b"*gettid",
    b"__mem*",
    b"__str*",
    b"*clone",
    b"*clone3",
    b"*vfork",
    b"__restore_rt",
    b"*mprotect",
    b"*pthread_sigmask",
    b"*nanosleep",
];

/// One symbol of a function.
#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    pub address: u64,
    bytes: u64,
    pub raw: &'a [u8],
    pub is_exported: bool,
    is_indirect: bool,
}

impl Symbol<'_> {
    fn whole(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.raw)
    }

    /// The symbol of the function that the programmer wrote, unless this is only a piece of that.
    pub fn name(&self) -> Option<String> {
        let whole = self.whole();
        let end = VARIANTS.iter().chain(&TAGS).filter_map(|ending| whole.find(ending)).min();
        (!PIECES.iter().any(|piece| whole.contains(piece)))
            .then(|| whole[..end.unwrap_or(whole.len())].into())
    }

    pub fn is_variant(&self) -> bool {
        VARIANTS.iter().any(|ending| self.whole().contains(ending))
    }
}

/// The symbols of `binary` and of its separate `debug` file, in no order.
pub fn symbols<'a>(binary: &'a Binary, debug: Option<&'a Binary>) -> Vec<Symbol<'a>> {
    let mut all = Vec::new();
    for elf in [binary].into_iter().chain(debug).map(Binary::elf) {
        let found =
            elf.symbols().map(|it| (it, false)).chain(elf.dynamic_symbols().map(|it| (it, true)));
        let functions = found.filter(|(it, _)| it.kind() == SymbolKind::Text && !it.is_undefined());
        all.extend(functions.filter_map(|(it, is_exported)| {
            let is_indirect = it.elf_symbol().st_type() == elf::STT_GNU_IFUNC;
            Some(Symbol {
                address: it.address(),
                bytes: it.size(),
                raw: it.name_bytes().ok()?,
                is_exported,
                is_indirect,
            })
        }));
    }
    all
}

/// A file's functions in the order of their addresses.
pub struct Layout<'a> {
    binary: &'a Binary,
    symbols: Vec<Symbol<'a>>,
    /// Each segment of code, with its address.
    segments: Vec<(u64, &'a [u8])>,
    /// By the symbol of the function that they belong to.
    cold_parts: FxHashMap<&'a [u8], Vec<Symbol<'a>>>,
    entry: u64,
    is_go: bool,
}

impl<'a> Layout<'a> {
    pub fn new(binary: &'a Binary, mut symbols: Vec<Symbol<'a>>) -> Self {
        symbols.sort_unstable_by_key(|symbol| symbol.address);
        let (mut cold_parts, cold) =
            (FxHashMap::<_, Vec<_>>::default(), memchr::memmem::Finder::new(COLD));
        for symbol in &symbols {
            if let Some(end) = cold.find(symbol.raw) {
                cold_parts.entry(&symbol.raw[..end]).or_default().push(*symbol);
            }
        }
        let elf = binary.elf();
        let code = elf.segments().filter(|segment| segment.permissions().executable());
        let segments =
            code.filter_map(|segment| Some((segment.address(), segment.data().ok()?))).collect();
        let is_go = elf.section_by_name(".note.go.buildid").is_some();
        Self { binary, symbols, segments, cold_parts, entry: elf.entry(), is_go }
    }

    fn places(&self, address: u64) -> std::ops::Range<usize> {
        self.symbols.partition_point(|it| it.address < address)
            ..self.symbols.partition_point(|it| it.address <= address)
    }

    /// All the symbols of the function at `address`.
    pub fn aliases(&self, address: u64) -> &[Symbol<'a>] {
        &self.symbols[self.places(address)]
    }

    fn code(&self, address: u64, most: u64) -> Option<&'a [u8]> {
        let rest =
            |&(start, data): &(u64, &'a [u8])| data.get(address.checked_sub(start)? as usize..);
        let code = self.segments.iter().filter_map(rest).find(|code| !code.is_empty())?;
        Some(&code[..code.len().min(most as usize)])
    }

    /// The code of the function at `address`, or why no probe can go into it.
    pub fn function(&self, address: u64, is_low_level: bool) -> Result<Function<'a>, &'static str> {
        let (places, aliases) = (self.places(address), self.aliases(address));
        let unwound =
            || self.binary.function_at(FileAddress(address)).filter(|it| it.start.0 == address);
        let bytes = aliases.iter().map(|it| it.bytes).max().filter(|&bytes| bytes > 0);
        let bytes = bytes.or_else(|| Some(unwound()?.end.0 - address));
        let room = self.symbols.get(places.end).map_or(u64::MAX, |next| next.address - address);
        let before = self.symbols[..places.start].last();
        if self.is_go {
            return Err("Go's stacks have no room for a probe");
        } else if address == self.entry {
            return Err("the program begins there, and nothing calls it");
        } else if aliases.iter().any(|it| it.is_indirect) {
            return Err(
                "the loader chooses one of several versions of it; --calls traces the calls to it",
            );
        } else if is_low_level && aliases.iter().any(|it| glob_matches_any(&NEEDED, it.raw)) {
            return Err("probes themselves depend on it");
        } else if before.is_some_and(|it| it.bytes > address - it.address)
            || bytes.is_some_and(|it| it > room)
        {
            return Err("it shares its code with another function");
        }
        let found =
            bytes.zip(self.code(address, room)).filter(|&(bytes, code)| bytes <= code.len() as u64);
        let (bytes, code) = found.ok_or("its file does not say where it ends")?;
        let cold = aliases.iter().filter_map(|it| self.cold_parts.get(it.raw)).flatten();
        let cold_parts =
            cold.filter_map(|it| Some((it.address, self.code(it.address, it.bytes)?))).collect();
        Ok(Function { address, bytes: bytes as usize, code, cold_parts })
    }
}
