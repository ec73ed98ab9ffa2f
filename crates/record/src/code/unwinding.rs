//! Walking a stack, from its innermost frame outwards.

use framehop::FrameAddress;
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64};
use latchprof_loaded_elf::ProcessAddress;

use super::AddressSpace;

/// One walk finds at most this many, which is more than a copied stack can hold.
const MAX_FRAMES: usize = 4096;
/// The System V ABI leaves this much below the stack pointer to the running function.
const RED_ZONE_BYTES: u64 = 128;

pub type UnwindCache = CacheX86_64;

/// A thread's registers and the top of its stack.
pub struct StackCopy<'a> {
    pub instruction: ProcessAddress,
    pub stack_pointer: ProcessAddress,
    pub frame_pointer: ProcessAddress,
    /// From the stack pointer up.
    pub bytes: &'a [u8],
}

/// One call that is in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackFrame {
    /// The instruction that it has reached. A caller's is within its call.
    pub address: ProcessAddress,
    /// Its stack pointer, which tells it from other calls of the same function.
    pub stack_pointer: ProcessAddress,
}

/// The frame at which a walk begins, or goes on.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub(super) address: FrameAddress,
    pub(super) registers: UnwindRegsX86_64,
}

/// Why a walk ended.
pub enum WalkEnd {
    /// It reached the thread's first function.
    Outermost,
    /// The caller of its last frame is in memory that could not be read.
    OutOfReach(Box<Cursor>),
    /// Its last frame has no unwind information that makes sense, or there were too many frames.
    Lost,
}

impl AddressSpace {
    /// Replaces `frames` with the stack's, innermost first. A caller's address is within its call.
    /// `restore` gives the return address that a word of the stack stands in for, or the word.
    pub fn unwind(
        &self,
        stack: &StackCopy,
        restore: impl Fn(u64) -> u64,
        cache: &mut UnwindCache,
        frames: &mut Vec<ProcessAddress>,
    ) {
        let (found, _) = self.walk_copy(stack, restore, cache);
        *frames = found.iter().map(|frame| frame.address).collect();
    }

    /// The frames in a copy of a stack, innermost first. There is at least one.
    pub fn walk_copy(
        &self,
        stack: &StackCopy,
        restore: impl Fn(u64) -> u64,
        cache: &mut UnwindCache,
    ) -> (Vec<StackFrame>, WalkEnd) {
        let read = |address: u64| {
            let Some(offset) = address.checked_sub(stack.stack_pointer.0) else {
                // In an epilogue, the rules still point at registers that have been popped.
                let is_popped = stack.stack_pointer.0 - address <= RED_ZONE_BYTES;
                return is_popped.then_some(stack.frame_pointer.0);
            };
            let word = stack.bytes.get(offset as usize..)?.first_chunk()?;
            Some(restore(u64::from_le_bytes(*word)))
        };
        let instruction = stack.instruction.0;
        let start = Cursor {
            address: FrameAddress::from_instruction_pointer(instruction),
            registers: UnwindRegsX86_64::new(
                instruction,
                stack.stack_pointer.0,
                stack.frame_pointer.0,
            ),
        };
        self.walk(start, read, cache)
    }

    /// The frame at `cursor` and its callers. `read` gives the word of the stack at an address.
    pub fn walk(
        &self,
        mut cursor: Cursor,
        mut read: impl FnMut(u64) -> Option<u64>,
        cache: &mut UnwindCache,
    ) -> (Vec<StackFrame>, WalkEnd) {
        use framehop::Unwinder;
        let mut frames = Vec::new();
        while frames.len() < MAX_FRAMES {
            let address = ProcessAddress(cursor.address.address_for_lookup());
            frames
                .push(StackFrame { address, stack_pointer: ProcessAddress(cursor.registers.sp()) });

            // When a read fails in a frame of over 512 KB, framehop takes the function to use a
            // frame pointer from then on. So it is given a dummy word, and its answer is dropped.
            let mut is_out_of_reach = false;
            let mut read_or_note = |address| {
                let word = read(address);
                is_out_of_reach |= word.is_none();
                Ok(word.unwrap_or(1))
            };
            let mut registers = cursor.registers;
            let step = self.unwinder().unwind_frame(
                cursor.address,
                &mut registers,
                cache,
                &mut read_or_note,
            );
            let has_file = || self.place(address).is_some_and(|place| place.in_file.is_some());
            if !is_out_of_reach && step == Ok(None) && has_file() {
                return (frames, WalkEnd::Outermost);
            }
            // A caller outside all code is a wrong guess from a register that is no frame pointer.
            let caller = step.ok().flatten().and_then(FrameAddress::from_return_address);
            let is_code = |caller: &FrameAddress| {
                self.place(ProcessAddress(caller.address_for_lookup())).is_some()
            };
            match caller.filter(|caller| !is_out_of_reach && is_code(caller)) {
                Some(caller) => cursor = Cursor { address: caller, registers },
                None if self.is_loader_entry(address) => return (frames, WalkEnd::Outermost),
                None if is_out_of_reach => return (frames, WalkEnd::OutOfReach(cursor.into())),
                None => break,
            }
        }
        (frames, WalkEnd::Lost)
    }

    /// Whether `address` is where glibc's loader starts a program, which has no unwind information.
    fn is_loader_entry(&self, address: ProcessAddress) -> bool {
        self.place(address).is_some_and(|place| place.mapping.is_loader())
            && self.function_at(address).is_none()
    }
}
