//! Pointing one image's imports at stubs, and back. What a word holds says whether it is ours, so
//! no list is kept that a `dlclose` could outdate.

use core::ffi::CStr;
use core::sync::atomic::Ordering::{Relaxed, Release};

use latchprof_loaded_elf::{Image, Import, ProcessAddress};
use latchprof_wire::{CallTable, SkipReason};

use super::selection::{self, Selection};
use super::uses::AddressUses;
use super::{functions, stubs};
use crate::hook::Hook;
use crate::imports;
use crate::libraries::{self, OwnMemory};
use crate::source;

/// An import's own slot, though its relocation may have been turned to a stub's target.
fn slot_of(import: &Import) -> ProcessAddress {
    let redirected = functions::with_target_at(import.slot);
    redirected.map_or(import.slot, |function| ProcessAddress(function.lazy_slot.load(Relaxed)))
}

/// Whether `address` is the function `name`, as opposed to data or to a program's own stub for it.
fn is_function(name: &CStr, address: ProcessAddress) -> bool {
    let owner = libraries::find_in(b"", |image| {
        let is_agent = image.has_code_at(stubs::entry(0));
        image.has_code_at(address).then(|| is_agent || image.export(name).is_some())
    });
    owner == Some(true)
}

/// Says what the calls of function `number` lead to, and returns the address of its stub.
pub fn configure(
    number: usize,
    name: &[u8],
    hook: Option<&Hook>,
    is_traced: bool,
    table: &CallTable,
) -> Result<u64, SkipReason> {
    let function = functions::get(number).ok_or(SkipReason::NoRoom)?;
    if let Some(hook) = hook {
        function.set_action(hook.action);
    }
    if is_traced && !table.set_name(number, name) {
        return Err(SkipReason::NoRoom);
    }
    function.is_traced.store(is_traced, Release);
    Ok(stubs::entry(number).0)
}

/// Points `image`'s imports of selected and hooked functions at stubs, and its exports of hooked ones.
pub fn bind(image: &Image<OwnMemory>, selection: &Selection, table: &CallTable) {
    let mut uses = AddressUses::of(image);
    for import in image.imports() {
        let name = libraries::name_of(&import).to_bytes();
        if let Err(why) = bind_import(image, &import, selection, &mut uses, table)
            && selection.includes(name)
        {
            table.skip(name, why);
        }
    }
    for hook in source::hooks() {
        if let Some(word) = image.export(hook.name)
            && let Err(why) = bind_export(image, word, hook, selection, table)
        {
            table.skip(hook.name.to_bytes(), why);
        }
    }
}

fn bind_import(
    image: &Image<OwnMemory>,
    import: &Import,
    selection: &Selection,
    uses: &mut AddressUses,
    table: &CallTable,
) -> Result<(), SkipReason> {
    let (symbol, slot) = (libraries::name_of(import), slot_of(import));
    let name = symbol.to_bytes();
    let source_hook = source::hooks().find(|hook| hook.name == symbol);
    let hook = source_hook.or_else(|| source::observed().find(|hook| hook.name == symbol));
    let mut is_traced = selection.includes(name);
    // SAFETY: the loader's tables name the slot, and the image is held.
    let value = unsafe { imports::read(slot) };
    let stub_number = stubs::entry_number(value);
    if stub_number.is_none() {
        let is_needed = is_traced || hook.is_some();
        let is_callable = || import.is_for_calls || is_function(symbol, ProcessAddress(value));
        if !is_needed || value == 0 || !is_callable() {
            return Ok(());
        }
    }
    // A hook is safe even then, since an observer only looks at the arguments.
    if is_traced && selection::is_unsafe(name) {
        table.skip(name, SkipReason::Unsafe);
        is_traced = false;
    }
    if let Some(number) = stub_number {
        functions::get(number).ok_or(SkipReason::NoRoom)?.signature.set(symbol);
        return configure(number, name, hook, is_traced, table).map(drop);
    }
    if hook.is_none() {
        if !is_traced {
            return Ok(());
        }
        if !import.is_for_calls && !selection::is_only_called(name) && uses.include(slot) {
            return Err(SkipReason::AddressTaken);
        }
    }
    // Only the loader knows what a lazy slot will lead to, and it would write that over our stub.
    // So the relocation is made to name the stub's target as the place to write.
    let is_lazy = import.is_for_calls && image.has_code_at(ProcessAddress(value));
    if is_lazy && source_hook.is_some() {
        // The loader will find the hook's stub among the exports.
        return Ok(());
    }
    let lazy_slot = if is_lazy { slot.0 } else { 0 };
    let number = functions::find_or_add(name, value, lazy_slot).ok_or(SkipReason::NoRoom)?;
    let function = functions::get(number).ok_or(SkipReason::NoRoom)?;
    function.signature.set(symbol);
    let stub = configure(number, name, hook, is_traced, table)?;
    let answer = (function.target.as_ptr().expose_provenance() as u64).wrapping_sub(image.bias());
    // SAFETY: both words are in the loader's tables of an image that is relocated and held.
    let is_bound = unsafe {
        (!is_lazy || imports::write(image, import.relocation, answer))
            && imports::write(image, slot, stub)
    };
    if is_bound { Ok(()) } else { Err(SkipReason::Unwritable) }
}

/// Makes `dlsym` give out a hook's stub, which is how Python's ctypes gets a function.
fn bind_export(
    image: &Image<OwnMemory>,
    word: ProcessAddress,
    hook: &Hook,
    selection: &Selection,
    table: &CallTable,
) -> Result<(), SkipReason> {
    // SAFETY: the word is in the table of symbols of an image that is held.
    let address = unsafe { imports::read(word) }.wrapping_add(image.bias());
    let name = hook.name.to_bytes();
    let number = stubs::entry_number(address).or_else(|| functions::find_or_add(name, address, 0));
    let number = number.ok_or(SkipReason::NoRoom)?;
    let stub = configure(number, name, Some(hook), selection.includes(name), table)?;
    // SAFETY: the word is in that table, and the stub does what the function does.
    let is_bound = unsafe { imports::write(image, word, stub.wrapping_sub(image.bias())) };
    if is_bound { Ok(()) } else { Err(SkipReason::Unwritable) }
}

/// Makes a word that holds a stub's address, less `bias`, hold its function's.
///
/// # Safety
/// The word is in the loader's tables of `image`.
pub unsafe fn restore(image: &Image<OwnMemory>, word: ProcessAddress, bias: u64) {
    // SAFETY: the caller vouches for it.
    unsafe {
        let address = imports::read(word).wrapping_add(bias);
        if stubs::entry_number(address).is_some() {
            imports::write(image, word, functions::unwrapped(address).wrapping_sub(bias));
        }
    }
}

/// Takes the stubs out of `image`'s table of symbols.
pub fn restore_exports(image: &Image<OwnMemory>) {
    for word in source::hooks().filter_map(|hook| image.export(hook.name)) {
        // SAFETY: the word is in the image's table of symbols.
        unsafe { restore(image, word, image.bias()) };
    }
}

/// Takes the stubs out of `image`'s slots.
pub fn restore_imports(image: &Image<OwnMemory>) {
    for import in image.imports() {
        let slot = slot_of(&import);
        // SAFETY: both words are in the loader's tables. The slot goes first: if the loader has yet
        // to bind it, it then does so in the usual place.
        unsafe {
            restore(image, slot, 0);
            if slot != import.slot {
                imports::write(image, import.relocation, slot.0.wrapping_sub(image.bias()));
            }
        }
    }
}
