//! A kernel's name, from the dynamic symbols that the loader copied along with its code.

use crate::address_space::View;

const PAGE_BYTES: u64 = 4096;
const PROGRAM_HEADER_BYTES: u64 = 56;
const SYMBOL_BYTES: u64 = 24;
const PT_DYNAMIC: u32 = 2;
const DT_NULL: u64 = 0;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;

/// The symbol of the kernel descriptor at `address`. It is empty if there is none, as for the
/// kernels with which ROCr copies.
pub fn name_at(address: u64, memory: &mut View) -> Result<String, String> {
    let Some(image) = image_around(address, memory) else { return Ok(String::new()) };
    let symbols = image + dynamic_entry(image, DT_SYMTAB, memory)?;
    let strings = image + dynamic_entry(image, DT_STRTAB, memory)?;
    let hash_table = image + dynamic_entry(image, DT_HASH, memory)?;
    let count = u64::from(memory.read_word(hash_table + 4)?);
    for symbol in (0..count).map(|index| symbols + index * SYMBOL_BYTES) {
        if read_long(symbol + 8, memory)? == address - image {
            let name = strings + u64::from(memory.read_word(symbol)?);
            let bytes = (name..).map_while(|at| memory.read::<1>(at).ok());
            return Ok(bytes
                .take_while(|&[byte]| byte != 0)
                .map(|[byte]| char::from(byte))
                .collect());
        }
    }
    Ok(String::new())
}

/// The start of the nearest code object below `address`.
fn image_around(address: u64, memory: &mut View) -> Option<u64> {
    let mut page = address & !(PAGE_BYTES - 1);
    // The magic number, 64 bits, little-endian, version 1, and the ABI of AMD's HSA.
    while memory.read(page).ok()? != *b"\x7fELF\x02\x01\x01\x40" {
        page -= PAGE_BYTES;
    }
    Some(page)
}

fn dynamic_entry(image: u64, tag: u64, memory: &mut View) -> Result<u64, String> {
    let headers = image + read_long(image + 32, memory)?;
    let count = u64::from(u16::from_le_bytes(memory.read(image + 56)?));
    for header in (0..count).map(|index| headers + index * PROGRAM_HEADER_BYTES) {
        if memory.read_word(header)? == PT_DYNAMIC {
            for entry in (image + read_long(header + 16, memory)?..).step_by(16) {
                match read_long(entry, memory)? {
                    DT_NULL => break,
                    found if found == tag => return read_long(entry + 8, memory),
                    _ => {}
                }
            }
        }
    }
    Err(format!("the code object has no dynamic entry {tag}"))
}

fn read_long(address: u64, memory: &mut View) -> Result<u64, String> {
    memory.read(address).map(u64::from_le_bytes)
}
