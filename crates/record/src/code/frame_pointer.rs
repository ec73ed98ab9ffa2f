//! Walking the stack of a blocked thread, whose `rbp` the kernel does not show.
//!
//! A function that keeps a frame pointer can be unwound only with it. If none of its callees has
//! saved it, it is looked for: it points just below a return address, whose call leads to this
//! function, and from which the rest of the stack unwinds.

use framehop::FrameAddress;
use framehop::x86_64::UnwindRegsX86_64;
use latchprof_loaded_elf::ProcessAddress;

use super::call_sites::Callee;
use super::{AddressSpace, Cursor, FileAddress, StackFrame, UnwindCache, WalkEnd};

/// Stands for `rbp`. It is above every stack, and nothing can be read there.
const UNKNOWN: u64 = 0x7fff_ffff_0000_0000;
/// The ABI aligns the stack to this at each call, and so aligns every frame pointer.
const ALIGNMENT: u64 = 16;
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

        let mut candidates = 0;
        for pointer in (lowest..lowest.checked_add(SEARCHED_BYTES)?).step_by(ALIGNMENT as usize) {
            let word = ProcessAddress(read(pointer + 8)?);
            let Some((caller, return_address)) = self.place(word).and_then(|it| it.in_file) else {
                continue;
            };
            let is_this = |target: FileAddress| {
                std::sync::Arc::ptr_eq(caller, binary) && target == function.start
            };
            let is_plausible = match caller.callee(return_address) {
                // Another function may have jumped here, but then has left no frame to search through.
                Some(Callee::Direct(target)) => is_this(target) || pointer < lowest + 4 * ALIGNMENT,
                Some(Callee::Slot(_) | Callee::Computed) => true,
                None => false,
            };
            if is_plausible {
                cursor.registers.set_bp(pointer);
                let (frames, end) = self.walk(cursor, &mut *read, cache);
                // An old frame's chain breaks within a few steps, and a true one at the copy's end.
                match end {
                    WalkEnd::Outermost => return Some((frames, end)),
                    WalkEnd::OutOfReach(_) if frames.len() > 4 => return Some((frames, end)),
                    _ => candidates += 1,
                }
            }
            if candidates == MAX_CANDIDATES {
                break;
            }
        }
        None
    }
}
