//! A caught thread's native stack, and what that says of its wait.

use std::sync::Arc;

use latchprof_inject::Process;
use latchprof_loaded_elf::{Memory, ProcessAddress};
use latchprof_run::snapshot::Frame;
use latchprof_symbols::{Library, WaitReason, WaitingFrame};
use latchprof_text::file_name;

use super::Shared;
use super::capture::{Capture, Registers};
use super::locks::FutexWait;
use crate::code::{AddressSpace, StackCopy, StackFrame, WalkEnd};

/// A call pushes its return address, and the callee up to six of its caller's registers.
const SAVED_BYTES: u64 = 56;
/// The checksum covers no more of the stack than this.
const MAX_CHECKED_BYTES: u64 = 32 << 10;

pub struct NativeStack {
    /// Innermost first.
    pub frames: Vec<Arc<Frame>>,
    pub is_cut: bool,
    pub reason: Option<WaitReason>,
    pub futex: Option<FutexWait>,
    pub caller_checksum: Option<u32>,
    /// Where its MPI call will return to.
    pub mpi_return: Option<ProcessAddress>,
}

impl NativeStack {
    pub fn walk(
        process: Process,
        space: &AddressSpace,
        capture: &Capture,
        shared: &mut Shared,
    ) -> Self {
        let top = match capture.registers {
            Registers::Blocked(blocked) => blocked.stack_pointer,
            Registers::Running { stack_pointer, .. } => stack_pointer,
        };
        // Beyond the copy are the outermost calls, which are the least likely to have returned.
        let read = |address: u64| {
            let copied = capture.stack.get(address.wrapping_sub(top.0) as usize..);
            let copied = copied.and_then(<[u8]>::first_chunk).map(|word| u64::from_le_bytes(*word));
            copied.or_else(|| process.u64(ProcessAddress(address)))
        };
        let cache = &mut shared.unwind_cache;
        let (stack, end, blocked) = match capture.registers {
            Registers::Blocked(blocked) => {
                let (stack, end) = space.walk_blocked(blocked.instruction, top, read, cache);
                (stack, end, Some(blocked))
            }
            Registers::Running { instruction, stack_pointer, frame_pointer } => {
                let bytes = &capture.stack;
                let copy = StackCopy { instruction, stack_pointer, frame_pointer, bytes };
                let (mut stack, mut end) = space.walk_copy(&copy, |word| word, cache);
                if let WalkEnd::OutOfReach(cursor) = end {
                    let rest;
                    (rest, end) = space.walk(*cursor, read, cache);
                    stack.pop();
                    stack.extend(rest);
                }
                (stack, end, None)
            }
        };
        let frames = shared.names.frames(space, &space.with_tail_calls(&stack));
        let waiting = Vec::from_iter(frames.iter().map(|frame| WaitingFrame {
            function: &frame.function,
            module: file_name(frame.module.as_deref().unwrap_or_default()),
        }));
        Self {
            is_cut: !matches!(end, WalkEnd::Outermost),
            reason: blocked.map(|blocked| WaitReason::of(&blocked.call_name(), &waiting)),
            futex: blocked.as_ref().and_then(FutexWait::of),
            caller_checksum: caller_checksum(space, &stack, read),
            mpi_return: mpi_call(space, &stack).map(|[_, caller]| caller.address + 1),
            frames,
        }
    }
}

/// The outermost frame in MPI, and its caller.
fn mpi_call(space: &AddressSpace, stack: &[StackFrame]) -> Option<[StackFrame; 2]> {
    let is_mpi = |frame: &StackFrame| {
        let name = space.place(frame.address).and_then(|place| place.mapping.path.file_name());
        name.and_then(|name| Library::of_module(name.to_str()?)) == Some(Library::Mpi)
    };
    stack[stack.iter().rposition(is_mpi)?..].first_chunk().copied()
}

/// A checksum of the frames and saved registers of the functions that led to an MPI call. Ranks spin in
/// MPI whether or not they get on, but a loop that gets on changes its variables.
fn caller_checksum(
    space: &AddressSpace,
    stack: &[StackFrame],
    read: impl Fn(u64) -> Option<u64>,
) -> Option<u32> {
    let [callee, caller] = mpi_call(space, stack)?;
    let start = caller.stack_pointer.0.saturating_sub(SAVED_BYTES).max(callee.stack_pointer.0);
    let end = stack.last()?.stack_pointer.0.min(start.saturating_add(MAX_CHECKED_BYTES));
    let mut checksum = crc32fast::Hasher::new();
    for address in (start..end).step_by(8) {
        checksum.update(&read(address)?.to_le_bytes());
    }
    Some(checksum.finalize())
}
