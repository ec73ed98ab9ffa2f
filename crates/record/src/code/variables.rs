//! The names of a process's static variables.

use latchprof_loaded_elf::ProcessAddress;
use latchprof_symbols::demangle;
use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind};

use super::{AddressSpace, Binary, debug_file};

impl AddressSpace {
    /// The variable at `address`, like `table`, or `table+0x28` for a member.
    pub fn variable_at(&self, address: ProcessAddress) -> Option<String> {
        // A file's data follows its code.
        let (binary, bias) = self.file_before(address)?;
        let address = address.0.wrapping_sub(bias);
        let covers = |start: u64, size| address.checked_sub(start).is_some_and(|at| at < size);
        if !binary.elf().segments().any(|segment| covers(segment.address(), segment.size())) {
            return None;
        }
        let find = |binary: &Binary| {
            let elf = binary.elf();
            let symbol = elf.symbols().chain(elf.dynamic_symbols()).find(|symbol| {
                symbol.kind() == SymbolKind::Data && covers(symbol.address(), symbol.size())
            })?;
            let name = String::from_utf8_lossy(symbol.name_bytes().ok()?);
            Some(match address - symbol.address() {
                0 => demangle(&name).into(),
                offset => format!("{}+{offset:#x}", demangle(&name)),
            })
        };
        find(binary).or_else(|| find(&debug_file::separate(binary)?))
    }
}
