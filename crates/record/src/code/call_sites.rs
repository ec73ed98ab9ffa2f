//! What the instruction before a return address calls, from the x86-64 code in a binary.

use std::ops::Range;

use latchprof_symbols::Library;
use object::read::elf::ElfSegment64;
use object::{Object, ObjectSegment, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use super::{Binary, FileAddress};

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const BND_PREFIX: [u8; 1] = [0xf2];
/// The longest `call` with no prefix.
const LONGEST_CALL_BYTES: usize = 7;

/// Where a `call` instruction leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    /// To this function of the same binary.
    Direct(FileAddress),
    /// Through this word of the binary, directly or by way of the PLT.
    Slot(FileAddress),
    /// To an address that is computed at run time.
    Computed,
}

/// The address that a 32-bit `displacement` gives, in an instruction that ends at `end`.
fn relative(end: u64, displacement: [u8; 4]) -> FileAddress {
    FileAddress(end.wrapping_add_signed(i32::from_le_bytes(displacement).into()))
}

/// Whether `code` is one whole `call` through a register or memory.
fn is_computed_call(code: &[u8]) -> bool {
    let [0xff, modrm, rest @ ..] = code else { return false };
    let (mode, operation, base) = (modrm >> 6, modrm >> 3 & 7, modrm & 7);
    let has_sib = mode != 3 && base == 4;
    let displacement = match mode {
        0 if base == 5 || has_sib && rest.first().is_some_and(|sib| sib & 7 == 5) => 4,
        1 => 1,
        2 => 4,
        _ => 0,
    };
    operation == 2 && rest.len() == usize::from(has_sib) + displacement
}

impl Binary {
    /// The file's `length` bytes at `address`.
    pub fn bytes_at(&self, address: FileAddress, length: usize) -> Option<&[u8]> {
        let elf = self.elf();
        let read = |segment: ElfSegment64<'_, '_, _>| {
            let offset = address.0.checked_sub(segment.address())?;
            let (start, size) = segment.file_range();
            (offset.checked_add(length as u64)? <= size).then_some(())?;
            self.data().get(start.checked_add(offset)? as usize..)?.get(..length)
        };
        elf.segments().find_map(read)
    }

    /// What the instruction that ends at `return_address` calls, if it can be a call.
    pub fn callee(&self, return_address: FileAddress) -> Option<Callee> {
        let end = return_address.0;
        let start = FileAddress(end.checked_sub(LONGEST_CALL_BYTES as u64)?);
        let code = self.bytes_at(start, LONGEST_CALL_BYTES)?;
        match *code {
            [.., 0xff, 0x15, a, b, c, d] => return Some(Callee::Slot(relative(end, [a, b, c, d]))),
            [.., 0xe8, a, b, c, d] if self.bytes_at(relative(end, [a, b, c, d]), 1).is_some() => {
                let target = relative(end, [a, b, c, d]);
                return Some(
                    self.slot_of_stub(target).map_or(Callee::Direct(target), Callee::Slot),
                );
            }
            _ => {}
        }
        (0..code.len()).any(|skip| is_computed_call(&code[skip..])).then_some(Callee::Computed)
    }

    /// The word through which the PLT entry at `stub` jumps.
    fn slot_of_stub(&self, stub: FileAddress) -> Option<FileAddress> {
        let length = ENDBR64.len() + BND_PREFIX.len() + 6;
        let code = self.bytes_at(stub, length).or_else(|| self.bytes_at(stub, 6))?;
        let jump = code.strip_prefix(&ENDBR64).unwrap_or(code);
        let jump = jump.strip_prefix(&BND_PREFIX).unwrap_or(jump);
        let [0xff, 0x25, a, b, c, d, ref rest @ ..] = *jump else { return None };
        Some(relative(stub.0.wrapping_add((code.len() - rest.len()) as u64), [a, b, c, d]))
    }

    /// The word through which the instruction that ends at `end` jumps to an import, if it does.
    fn slot_of_jump(&self, end: FileAddress) -> Option<FileAddress> {
        match *self.bytes_at(FileAddress(end.0.checked_sub(6)?), 6)? {
            [0xff, 0x25, a, b, c, d] => Some(relative(end.0, [a, b, c, d])),
            [_, 0xe9, a, b, c, d] => self.slot_of_stub(relative(end.0, [a, b, c, d])),
            _ => None,
        }
    }

    /// For a caller at `address` whose callee has jumped to another binary: the last byte of that
    /// jump, or the callee's start if it has several. It is `None` if the call leaves this binary.
    pub fn tail_call(&self, address: FileAddress) -> Option<FileAddress> {
        *self.tail_calls.lock().entry(address).or_insert_with(|| {
            let Callee::Direct(start) = self.callee(FileAddress(address.0.checked_add(1)?))? else {
                return None;
            };
            let function = self.function_at(start).filter(|function| function.start == start)?;
            let code = self.bytes_at(start, function.end.0.checked_sub(start.0)? as usize)?;
            let end_of_jump = |(at, bytes): (u64, &[u8])| match bytes {
                [0xe9, ..] => Some(FileAddress(at + 5)),
                [0xff, 0x25, ..] => Some(FileAddress(at + 6)),
                _ => None,
            };
            let ends = (start.0..).zip(code.windows(5)).filter_map(end_of_jump);
            let mut jumps = ends.filter(|&end| self.slot_of_jump(end).is_some());
            let only = jumps.next().filter(|_| jumps.next().is_none());
            Some(only.map_or(start, |end| FileAddress(end.0 - 1)))
        })
    }

    /// The symbol of the imported function that a caller at `address` is in.
    pub fn imported_callee(&self, address: FileAddress) -> Option<String> {
        let end = FileAddress(address.0.checked_add(1)?);
        let slot = match self.callee(end) {
            Some(Callee::Slot(slot)) => slot,
            _ => self.slot_of_jump(end)?,
        };
        let imports = self.imports.get_or_init(|| self.list_imports());
        let (_, name) = &imports[imports.binary_search_by_key(&slot, |(slot, _)| *slot).ok()?];
        Some(String::from_utf8_lossy(&self.data()[name.clone()]).into())
    }

    /// The function of MPI or a GPU runtime that this library exports around `address`.
    pub fn exported_call(&self, address: FileAddress) -> Option<String> {
        let elf = self.elf();
        let around =
            elf.dynamic_symbols().filter(|it| address.0.wrapping_sub(it.address()) < it.size());
        let mut names = around.filter_map(|symbol| symbol.name().ok());
        names.find(|name| Library::of_call(name).is_some()).map(String::from)
    }

    fn list_imports(&self) -> Vec<(FileAddress, Range<usize>)> {
        let elf = self.elf();
        let Some((relocations, symbols)) =
            elf.dynamic_relocations().zip(elf.dynamic_symbol_table())
        else {
            return Vec::new();
        };
        let import = |(slot, relocation): (u64, object::Relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else { return None };
            let symbol = symbols.symbol_by_index(index).ok().filter(|it| it.is_undefined())?;
            let name = symbol.name_bytes().ok()?;
            let start = name.as_ptr().addr() - self.data().as_ptr().addr();
            Some((FileAddress(slot), start..start + name.len()))
        };
        let mut imports = Vec::from_iter(relocations.filter_map(import));
        imports.sort_unstable_by_key(|&(slot, _)| slot);
        imports
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_through_registers_and_memory_are_known_by_their_length() {
        // As GNU as encodes `call *%rax`, `*(%rax)`, `*8(%rax)`, `*(%rax,%rbx,8)`, `*256(%rsp)`.
        let calls: [&[u8]; 5] = [
            &[0xff, 0xd0],
            &[0xff, 0x10],
            &[0xff, 0x50, 0x08],
            &[0xff, 0x14, 0xd8],
            &[0xff, 0x94, 0x24, 0x00, 0x01, 0x00, 0x00],
        ];
        for call in calls {
            assert!(is_computed_call(call) && !is_computed_call(&[call, &[0]].concat()));
        }
        let jump = [0xff, 0xe0];
        assert!(!is_computed_call(&jump));
    }
}
