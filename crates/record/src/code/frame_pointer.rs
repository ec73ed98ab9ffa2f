//! Walking the stack of a blocked thread, whose `rbp` the kernel does not show.
//!
//! A function that keeps a frame pointer can be unwound only with it. If none of its callees has
//! saved it, it is looked for: it points just below a return address, whose call leads to this
//! function, and from which the rest of the stack unwinds.

use std::sync::Arc;

use framehop::x86_64::UnwindRegsX86_64;
use framehop::{FrameAddress, Unwinder};
use latchprof_loaded_elf::ProcessAddress;
use object::{Object, ObjectSymbol};

use super::call_sites::Callee;
use super::{AddressSpace, Binary, Cursor, FileAddress, StackFrame, UnwindCache, WalkEnd};

/// Stands for `rbp`. It is above every stack, and nothing can be read there.
const UNKNOWN: u64 = 0x7fff_ffff_0000_0000;
/// The ABI aligns the stack to this at each call, and so aligns every frame pointer.
const ALIGNMENT: u64 = 16;
/// A function saves five registers at most beside `rbp`, and may push arguments for a call.
const SAVED_REGISTER_BYTES: u64 = 64;
/// A compiler puts the frame pointer this far below the return address.
const USUAL_OFFSET: u64 = 8;
/// How far beyond a function's fixed frame the search goes, for `alloca` and arrays on the stack.
const SEARCHED_BYTES: u64 = 1 << 20;
/// A stack that is full of old return addresses is given up after this many.
const MAX_CANDIDATES: usize = 32;
/// Compilers make room for a function's variables within this much of its code.
const PROLOGUE_BYTES: usize = 64;

/// How much of the stack a function takes at least below its frame pointer, by its first `code`.
fn least_frame_bytes(code: &[u8]) -> u64 {
    let subtracted = |at: usize| match code[at..] {
        [0x48, 0x83, 0xec, bytes @ ..0x80, ..] => Some(bytes.into()),
        [0x48, 0x81, 0xec, a, b, c, d @ ..0x80, ..] => {
            Some(u32::from_le_bytes([a, b, c, d]).into())
        }
        _ => None,
    };
    (0..code.len()).find_map(subtracted).unwrap_or(0)
}

impl AddressSpace {
    /// The frames of a thread of which only these two registers are known, innermost first. `read`
    /// gives the word of the stack at an address.
    pub fn walk_blocked(
        &self,
        instruction: ProcessAddress,
        stack_pointer: ProcessAddress,
        mut read: impl FnMut(u64) -> Option<u64>,
        cache: &mut UnwindCache,
    ) -> (Vec<StackFrame>, WalkEnd) {
        let start = Cursor {
            address: FrameAddress::from_instruction_pointer(instruction.0),
            registers: UnwindRegsX86_64::new(instruction.0, stack_pointer.0, UNKNOWN),
        };
        let mut needs_pointer = false;
        let read_or_note = |address: u64| {
            needs_pointer |= address.abs_diff(UNKNOWN) < SEARCHED_BYTES;
            read(address)
        };
        let (mut frames, end) = self.walk(start, read_or_note, cache);
        let (WalkEnd::OutOfReach(cursor), true) = (&end, needs_pointer) else {
            return (frames, end);
        };
        let Some((rest, end)) = self.walk_by_search(**cursor, &mut read, cache) else {
            return (frames, WalkEnd::Lost);
        };
        frames.pop();
        frames.extend(rest);
        (frames, end)
    }

    /// How far above its frame pointer the function at `cursor` has its return address. Assembly, as
    /// libffi's, may have a frame of its own design.
    fn return_address_offset(&self, mut cursor: Cursor, cache: &mut UnwindCache) -> Option<u64> {
        // In this mock stack, each word is its own address.
        let mut read = Ok;
        cursor.registers.set_bp(UNKNOWN);
        let step =
            self.unwinder().unwind_frame(cursor.address, &mut cursor.registers, cache, &mut read);
        step.ok()??.checked_sub(UNKNOWN)
    }

    /// Goes on from `cursor`, whose frame pointer is not known.
    fn walk_by_search(
        &self,
        mut cursor: Cursor,
        read: &mut dyn FnMut(u64) -> Option<u64>,
        cache: &mut UnwindCache,
    ) -> Option<(Vec<StackFrame>, WalkEnd)> {
        let address = ProcessAddress(cursor.address.address_for_lookup());
        let (binary, in_file) = self.place(address)?.in_file?;
        let function = binary.function_at(in_file)?;
        let executed = (in_file.0 - function.start.0) as usize;
        let prologue = binary.bytes_at(function.start, executed.min(PROLOGUE_BYTES))?;
        let lowest = cursor.registers.sp().checked_add(least_frame_bytes(prologue))?;
        let lowest = lowest.checked_next_multiple_of(ALIGNMENT)?;

        let offset = self.return_address_offset(cursor, cache)?;

        let (mut candidates, mut unproven) = (0, None);
        for pointer in (lowest..lowest.checked_add(SEARCHED_BYTES)?).step_by(ALIGNMENT as usize) {
            let Some(word) =
                read(pointer.checked_add(offset)?).filter(|_| candidates < MAX_CANDIDATES)
            else {
                break;
            };
            let place = self.place(ProcessAddress(word)).and_then(|place| place.in_file);
            let Some((caller, return_address)) = place else { continue };
            // Just above the variables are only saved registers, and then the true return address.
            let is_near = offset == USUAL_OFFSET && pointer <= lowest + SAVED_REGISTER_BYTES;
            let is_proven = match caller.callee(return_address) {
                None => continue,
                Some(_) if is_near => true,
                Some(Callee::Computed) => false,
                Some(Callee::Direct(target))
                    if Arc::ptr_eq(caller, binary) && target == function.start =>
                {
                    true
                }
                Some(Callee::Slot(_))
                    if exports(binary, function.start, caller, return_address) =>
                {
                    true
                }
                Some(_) => continue,
            };
            candidates += 1;
            cursor.registers.set_bp(pointer);
            let (frames, end) = self.walk(cursor, &mut *read, cache);
            let is_whole = matches!(end, WalkEnd::Outermost) && self.ends_at_root(&frames, cache);
            if !is_proven {
                unproven = unproven.or(is_whole.then_some((frames, end)));
            } else if is_whole || is_near && !matches!(end, WalkEnd::Outermost) && frames.len() > 1
            {
                // An earlier chain that comes by this function again is a recursion, and no leftover.
                let own = self.function_at(address)?;
                let recurses = |(frames, _): &(Vec<StackFrame>, _)| {
                    frames[1..].iter().any(|frame| own.contains(&frame.address))
                };
                return unproven.filter(recurses).or(Some((frames, end)));
            }
        }
        unproven
    }

    /// Whether the last of `frames` is a thread's first function. A chain of old frames can seem to
    /// end too, at a zero.
    fn ends_at_root(&self, frames: &[StackFrame], cache: &mut UnwindCache) -> bool {
        let Some(&StackFrame { address, stack_pointer }) = frames.last() else { return false };
        let last = Cursor {
            address: FrameAddress::from_instruction_pointer(address.0),
            registers: UnwindRegsX86_64::new(address.0, stack_pointer.0, UNKNOWN),
        };
        matches!(self.walk(last, |_| None, cache).1, WalkEnd::Outermost)
    }
}

/// Whether the call that returns to `return_address` in `caller` names the function at `start` of `binary`.
fn exports(
    binary: &Binary,
    start: FileAddress,
    caller: &Binary,
    return_address: FileAddress,
) -> bool {
    let name = caller.imported_callee(FileAddress(return_address.0 - 1));
    let elf = binary.elf();
    let mut aliases = elf.dynamic_symbols().filter(|symbol| symbol.address() == start.0);
    // A library calls its own exported functions through slots too, which are no imports.
    match name {
        Some(name) => aliases.any(|symbol| symbol.name() == Ok(&name)),
        None => std::ptr::eq(binary, caller) && aliases.next().is_some(),
    }
}
