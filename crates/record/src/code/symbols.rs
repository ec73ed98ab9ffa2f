//! Function names, inlined frames and source lines for one binary.

use std::ops::Range;
use std::sync::Arc;

use addr2line::Loader;
use latchprof_run::StrippedFile;
use latchprof_symbols::demangle;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::{Binary, FileAddress, debug_file};

/// Compressed debug sections are unpacked whole, and have to fit the recorder's memory budget.
const MAX_UNPACKED_BYTES: u64 = 96 << 20;
/// Compilers give these endings to pieces and variants of a function.
const CLONE_SUFFIXES: [&str; 7] =
    [".cold", ".constprop.", ".isra.", ".llvm.", ".lto_priv.", ".part.", "@"];

pub struct SourceFrame {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

struct Function {
    range: Range<FileAddress>,
    /// Within the file that has the symbol table.
    name: Range<usize>,
}

pub struct Symbols {
    binary: Arc<Binary>,
    /// The binary, or its separate debug file.
    debug: Arc<Binary>,
    functions: Vec<Function>,
    dwarf: Option<Loader>,
    /// There is debug information, but too much of it to use.
    too_large: bool,
}

impl Binary {
    /// Each function that the symbol tables define: where it is, its name, whether it is global.
    pub fn functions(&self) -> Vec<(Range<FileAddress>, &[u8], bool)> {
        let elf = self.elf();
        let defined = elf
            .symbols()
            .chain(elf.dynamic_symbols())
            .filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined());
        let describe = |symbol: object::read::elf::ElfSymbol64<'_, '_, _>| {
            FileAddress(symbol.address())
                ..FileAddress(symbol.address().saturating_add(symbol.size()))
        };
        defined
            .filter_map(|symbol| {
                Some((describe(symbol), symbol.name_bytes().ok()?, symbol.is_global()))
            })
            .collect()
    }
}

pub fn is_too_large_to_unpack(debug: &Binary) -> bool {
    let elf = debug.elf();
    let packed = elf
        .sections()
        .filter_map(|section| section.compressed_file_range().ok())
        .filter(|range| range.format != object::CompressionFormat::None);
    packed.fold(0, |sum, range| range.uncompressed_size.saturating_add(sum)) > MAX_UNPACKED_BYTES
}

impl Symbols {
    pub fn load(binary: Arc<Binary>) -> Self {
        Self::load_with(binary, debug_file::supplement)
    }

    /// `find_supplement` gives the file that holds what `dwz` moved out of a debug file.
    pub fn load_with(
        binary: Arc<Binary>,
        find_supplement: impl FnOnce(&Binary) -> Option<Binary>,
    ) -> Self {
        let has_dwarf = |binary: &Binary| binary.elf().has_debug_symbols();
        let debug = debug_file::if_needed(&binary).map_or(binary.clone(), Arc::new);

        let mut functions = debug.functions();
        functions.retain(|(range, name, _)| !range.is_empty() && !name.is_empty());
        // Of a function's aliases, the public one has the fewest underscores.
        let underscores = |name: &[u8]| name.iter().take_while(|&&letter| letter == b'_').count();
        functions.sort_unstable_by_key(|(range, name, global)| {
            (range.start, !global, underscores(name), name.len(), *name)
        });
        functions.dedup_by_key(|(range, ..)| range.start);
        let locate = |(range, name, _): (_, &[u8], _)| {
            let start = name.as_ptr().addr() - debug.data().as_ptr().addr();
            Function { range, name: start..start + name.len() }
        };
        let functions = functions.into_iter().map(locate).collect();

        let too_large = is_too_large_to_unpack(&debug);
        let dwarf = (has_dwarf(&debug) && !too_large).then(|| {
            let supplement = find_supplement(&debug);
            Loader::new_with_sup(debug.handle(), supplement.as_ref().map(Binary::handle)).ok()
        });
        debug.release_pages();
        Self { binary, debug, functions, dwarf: dwarf.flatten(), too_large }
    }

    /// Why its frames have no source lines, if the user can change that.
    pub fn warning(&self) -> Option<String> {
        self.too_large.then(|| {
            format!(
                "No source lines for {}: its debug information is compressed and too large. \
                `objcopy --decompress-debug-sections` makes it usable.",
                self.binary.path.display()
            )
        })
    }

    /// The binary, if `address` is in a function that it has no symbol for and it has a build id.
    pub fn stripped_file(&self, address: FileAddress) -> Option<StrippedFile> {
        if self.function(address).is_some() {
            return None;
        }
        let path = self.binary.path.to_string_lossy().into();
        Some(StrippedFile { path, build_id: self.binary.build_id()? })
    }

    /// Innermost first, and never empty.
    pub fn frames(&self, address: FileAddress) -> Vec<SourceFrame> {
        let symbol = self.symbol(address);
        let mut frames = Vec::new();
        if let Some(mut found) =
            self.dwarf.as_ref().and_then(|dwarf| dwarf.find_frames(address.0).ok())
        {
            while let Ok(Some(frame)) = found.next() {
                let name = frame
                    .function
                    .as_ref()
                    .and_then(|name| name.raw_name().ok())
                    .unwrap_or_default();
                let (file, line) = frame.location.map_or((None, None), |location| {
                    (location.file.map(String::from), location.line)
                });
                frames.push(SourceFrame { function: demangle(&name).into(), file, line });
            }
        }
        let mut outermost =
            frames.pop().unwrap_or(SourceFrame { function: String::new(), file: None, line: None });
        // The symbol is the same with and without debug information, which lacks the scope and
        // parameters of a function that is private to its file.
        match symbol {
            Some(symbol) => outermost.function = symbol,
            None if outermost.function.is_empty() => {
                let module = self.binary.path.file_name().unwrap_or_default().to_string_lossy();
                // The function's start keeps a nameless function's samples together.
                let start = self.binary.function_at(address).map_or(address, |extent| extent.start);
                outermost.function = format!("{module}+{:#x}", start.0);
            }
            None => {}
        }
        frames.retain(|frame| !frame.function.is_empty());
        frames.push(outermost);
        frames
    }

    /// The imported function that a caller at `address` is in. Its own frame may be gone from the
    /// stack, as HIP's are: each jumps to a function that a stripped library has no name for.
    pub fn callee(&self, address: FileAddress) -> Option<String> {
        self.binary.imported_callee(address).map(|symbol| demangle(&symbol).into())
    }

    /// Only a symbol that covers the address counts: the nearest one is often another function's.
    fn function(&self, address: FileAddress) -> Option<&Function> {
        let after = self.functions.partition_point(|function| function.range.start <= address);
        self.functions[..after].last().filter(|function| function.range.contains(&address))
    }

    /// The name of the function at `address`, if a symbol covers it.
    pub fn symbol(&self, address: FileAddress) -> Option<String> {
        let function = self.function(address)?;
        let name = String::from_utf8_lossy(&self.debug.data()[function.name.clone()]);
        let end = CLONE_SUFFIXES
            .iter()
            .filter_map(|suffix| name.find(suffix))
            .filter(|&end| end > 0)
            .min();
        Some(demangle(&name[..end.unwrap_or(name.len())]).into())
    }
}
