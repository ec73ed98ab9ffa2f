//! Pointing one image's imports at stubs, and back. What a word holds says whether it is ours, so
//! no list is kept that a `dlclose` could outdate.

use core::ffi::CStr;
use core::sync::atomic::Ordering::{Relaxed, Release};

use latchprof_wire::{CallTable, Image, Import, ProcessAddress, Skip};

use super::guards::Guard;
use super::uses::AddressUses;
use super::wishes::{self, Wishes};
use super::{functions, stubs};
use crate::imports;
use crate::libraries::{self, OwnMemory};
use crate::markers::{self, Wrapper};

/// An import's own slot, though its relocation may have been turned to a stub's target.
fn slot_of(import: &Import) -> ProcessAddress {
    let redirected = functions::with_target_at(import.slot);
    redirected.map_or(import.slot, |function| ProcessAddress(function.lazy_slot.load(Relaxed)))
}

/// Whether `address` is the function `name`, as opposed to data or to a program's own stub for it.
fn is_function(name: &CStr, address: ProcessAddress) -> bool {
    let mut is_function = stubs::is_in_agent(address);
    libraries::named(b"", |image| {
        is_function |= image.has_code_at(address) && image.export(name).is_some()
    });
    is_function
}

fn switch_on(
    number: usize,
    name: &[u8],
    wrapper: Option<Wrapper>,
    table: &CallTable,
) -> Result<u64, Skip> {
    let function = functions::get(number).filter(|_| table.set_name(number, name));
    let function = function.ok_or(Skip::NoRoom)?;
    function.wrapper.store(wrapper.map_or(0, |wrapper| wrapper as usize as u64), Release);
    function.is_wanted.store(true, Release);
    Ok(stubs::entry(number).0)
}

pub fn bind(image: &Image<OwnMemory>, wishes: &Wishes, table: &CallTable) {
    let mut uses = AddressUses::of(image);
    image.each_import(|import| {
        let name = libraries::name_of(&import).to_bytes();
        if let Err(why) = bind_import(image, &import, wishes, &mut uses, table)
            && (Guard::of_name(name).is_none() || wishes.include(name))
        {
            table.skip(name, why);
        }
    });
    for hook in markers::hooks() {
        if let Some(word) = image.export(hook.name)
            && let Err(why) = bind_export(image, word, hook, table)
        {
            table.skip(hook.name.to_bytes(), why);
        }
    }
}

fn bind_import(
    image: &Image<OwnMemory>,
    import: &Import,
    wishes: &Wishes,
    uses: &mut AddressUses,
    table: &CallTable,
) -> Result<(), Skip> {
    let (symbol, slot) = (libraries::name_of(import), slot_of(import));
    let name = symbol.to_bytes();
    let wrapper = markers::hooks().find(|hook| hook.name == symbol).map(|hook| hook.wrapper);
    let guard = Guard::of_name(name);
    let mut is_wanted = wrapper.is_some() || wishes.include(name);
    if is_wanted && guard.is_some() && wishes::is_unsafe(name) {
        table.skip(name, Skip::Unsafe);
        is_wanted = false;
    }
    // SAFETY: the loader's tables name the slot, and the image is held.
    let value = unsafe { imports::read(slot) };
    if let Some(number) = stubs::entry_number(value) {
        if is_wanted {
            switch_on(number, name, wrapper, table)?;
        } else if let Some(function) = functions::get(number) {
            function.is_wanted.store(false, Relaxed);
        }
        return Ok(());
    }
    if !is_wanted && guard.is_none()
        || value == 0
        || !import.is_for_calls && !is_function(symbol, ProcessAddress(value))
    {
        return Ok(());
    }
    // A guard only looks at the arguments, and then jumps to the function.
    if is_wanted && wishes::is_unsafe(name) {
        return Err(Skip::Unsafe);
    }
    if !import.is_for_calls
        && wrapper.is_none()
        && guard.is_none()
        && !wishes::is_only_called(name)
        && uses.include(slot)
    {
        return Err(Skip::AddressTaken);
    }
    // Only the loader knows what a lazy slot will lead to, and it would write that over our stub.
    // So the relocation is made to name the stub's target as the place to write.
    let is_lazy = import.is_for_calls && image.has_code_at(ProcessAddress(value));
    if is_lazy && wrapper.is_some() {
        // The loader will find a marker's stub among the exports.
        return Ok(());
    }
    let number = functions::find_or_add(name, value, if is_lazy { slot.0 } else { 0 });
    let (number, function) = number.zip(number.and_then(functions::get)).ok_or(Skip::NoRoom)?;
    function.guard.store(guard.map_or(0, |guard| guard as u8), Relaxed);
    let stub =
        if is_wanted { switch_on(number, name, wrapper, table)? } else { stubs::entry(number).0 };
    let answer = (function.target.as_ptr().expose_provenance() as u64).wrapping_sub(image.bias());
    // SAFETY: both words are in the loader's tables of an image that is relocated and held.
    let is_bound = unsafe {
        (!is_lazy || imports::write(image, import.relocation, answer))
            && imports::write(image, slot, stub)
    };
    is_bound.then_some(()).ok_or(Skip::Unwritable)
}

/// Makes `dlsym` give out a marker's stub, which is how Python's ctypes gets one.
fn bind_export(
    image: &Image<OwnMemory>,
    word: ProcessAddress,
    hook: &markers::Hook,
    table: &CallTable,
) -> Result<(), Skip> {
    // SAFETY: the word is in the table of symbols of an image that is held.
    let address = unsafe { imports::read(word) }.wrapping_add(image.bias());
    let name = hook.name.to_bytes();
    let number = stubs::entry_number(address).or_else(|| functions::find_or_add(name, address, 0));
    let stub = switch_on(number.ok_or(Skip::NoRoom)?, name, Some(hook.wrapper), table)?;
    // SAFETY: as above, and the stub does what the function does.
    let is_bound = unsafe { imports::write(image, word, stub.wrapping_sub(image.bias())) };
    is_bound.then_some(()).ok_or(Skip::Unwritable)
}

/// Makes a word that holds a stub's address, less `bias`, hold its function's.
///
/// # Safety
/// The word is in the loader's tables of `image`.
unsafe fn restore(image: &Image<OwnMemory>, word: ProcessAddress, bias: u64) {
    // SAFETY: the caller vouches for it.
    unsafe {
        let address = imports::read(word).wrapping_add(bias);
        if stubs::entry_number(address).is_some() {
            imports::write(image, word, functions::unwrapped(address).wrapping_sub(bias));
        }
    }
}

pub fn restore_exports(image: &Image<OwnMemory>) {
    for word in markers::hooks().filter_map(|hook| image.export(hook.name)) {
        // SAFETY: the word is in the image's table of symbols.
        unsafe { restore(image, word, image.bias()) };
    }
}

pub fn restore_imports(image: &Image<OwnMemory>) {
    image.each_import(|import| {
        let slot = slot_of(&import);
        // SAFETY: both words are in the loader's tables. The slot goes first: if the loader has yet
        // to bind it, it then does so in the usual place.
        unsafe {
            restore(image, slot, 0);
            if slot != import.slot {
                imports::write(image, import.relocation, slot.0.wrapping_sub(image.bias()));
            }
        }
    });
}
