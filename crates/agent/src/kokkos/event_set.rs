//! Kokkos's table of callbacks, `current_callbacks`, and two flags beside it. All three are static
//! variables, so their addresses are read from the code that uses them, which in Kokkos 3.4 to 5 is:
//!
//! ```cpp
//! if (current_callbacks.end_parallel_for != nullptr) {
//!   if (tool_requirements.requires_global_fencing) Kokkos::fence();
//!   current_callbacks.end_parallel_for(id);
//! }
//! ```

use core::ptr;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};

use latchprof_loaded_elf::{Image, ProcessAddress};

use super::symbols::Functions;
use crate::libraries::{self, OwnMemory};

/// The places of callbacks in `Kokkos_Profiling_EventSet`.
#[derive(Clone, Copy)]
pub enum Slot {
    BeginParallelFor = 4,
    EndParallelFor = 5,
    BeginParallelReduce = 6,
    EndParallelReduce = 7,
    BeginParallelScan = 8,
    EndParallelScan = 9,
    PushRegion = 10,
    PopRegion = 11,
    ProfileEvent = 18,
    RequestToolSettings = 27,
}

/// The callbacks for profiling, the room for more, and those for tuning.
const SLOTS: u64 = 28 + 9 + 6;
/// Both tests come right after a function's prologue.
const SEARCHED_BYTES: u64 = 80;
/// What `profileLibraryLoaded` has before its `ret`, if it only loads a flag.
const GETTER_BYTES: u64 = 24;

/// The variables of one copy of Kokkos. They are valid while that stays loaded.
#[derive(Clone, Copy)]
pub struct EventSet {
    table: ProcessAddress,
    requires_global_fencing: ProcessAddress,
    /// Older versions compare the table with an empty one instead.
    is_profile_library_loaded: Option<ProcessAddress>,
}

impl EventSet {
    /// `None` unless the `functions` of `image` have the expected code, and agree with each other.
    pub fn find(image: &Image<OwnMemory>, functions: &Functions) -> Option<Self> {
        let uses = |function: ProcessAddress, slot: Slot| {
            let code = libraries::code_in(image, function..function + SEARCHED_BYTES);
            let (callback, flag) = callback_and_flag(code, function)?;
            Some((ProcessAddress(callback.0.checked_sub(8 * slot as u64)?), flag))
        };
        let found = uses(functions.end_parallel_for, Slot::EndParallelFor)?;
        if let Some(function) = functions.end_parallel_reduce
            && uses(function, Slot::EndParallelReduce)? != found
        {
            return None;
        }
        let getter = functions.profile_library_loaded;
        let code = libraries::code_in(image, getter..getter + GETTER_BYTES);
        let events = Self {
            table: found.0,
            requires_global_fencing: found.1,
            is_profile_library_loaded: returned_flag(code, getter),
        };
        (events.table.0.is_multiple_of(8) && events.is_in(image)).then_some(events)
    }

    /// Whether all the variables are in the data of `image`.
    pub fn is_in(&self, image: &Image<OwnMemory>) -> bool {
        let is_variable = |address| {
            image.segments().any(|segment| segment.is_data() && segment.range.contains(&address))
        };
        let bytes = [self.table, self.table + (8 * SLOTS - 1), self.requires_global_fencing];
        bytes.into_iter().chain(self.is_profile_library_loaded).all(is_variable)
    }

    fn word(&self, index: u64) -> &AtomicU64 {
        let address = (self.table + 8 * index).0 as usize;
        // SAFETY: `find` checked that the table is an aligned one in Kokkos's data.
        unsafe { AtomicU64::from_ptr(ptr::with_exposed_provenance_mut(address)) }
    }

    fn set_flag(&self, flag: ProcessAddress, value: bool) {
        // SAFETY: `find` checked that the flag is in Kokkos's data.
        unsafe { AtomicBool::from_ptr(ptr::with_exposed_provenance_mut(flag.0 as usize)) }
            .store(value, SeqCst)
    }

    /// Puts `new` into `slot` if that holds `old`.
    pub fn replace(&self, slot: Slot, old: u64, new: u64) {
        _ = self.word(slot as u64).compare_exchange(old, new, SeqCst, SeqCst);
    }

    fn is_another_tool_s(&self, index: u64) -> bool {
        let callback = self.word(index).load(SeqCst);
        callback != 0 && !libraries::is_in_agent(callback)
    }

    /// Whether any callback is not the agent's.
    pub fn has_other_tool(&self) -> bool {
        (0..SLOTS).any(|index| self.is_another_tool_s(index))
    }

    /// Says whether Kokkos waits for the GPU around each callback, unless another tool has said so.
    pub fn set_fencing(&self, is_required: bool) {
        if !self.is_another_tool_s(Slot::RequestToolSettings as u64) {
            self.set_flag(self.requires_global_fencing, is_required);
        }
    }

    /// Tells Kokkos whether any callback is there, as its own setters do.
    pub fn announce(&self) {
        if let Some(flag) = self.is_profile_library_loaded {
            self.set_flag(flag, (0..SLOTS).any(|index| self.word(index).load(SeqCst) != 0));
        }
    }
}

/// The address that an instruction which ends at `end` gives relative to the instruction pointer.
fn relative(end: ProcessAddress, displacement: [u8; 4]) -> ProcessAddress {
    end + i64::from(i32::from_le_bytes(displacement)) as u64
}

/// The first global pointer that `code` loads, and the first global byte that it then compares.
fn callback_and_flag(
    code: &[u8],
    start: ProcessAddress,
) -> Option<(ProcessAddress, ProcessAddress)> {
    let mut instructions = code.array_windows::<7>().zip((7..).map(|end| start + end));
    let callback = instructions.find_map(|(bytes, end)| match *bytes {
        // mov displacement(%rip), %register
        [0x48 | 0x4c, 0x8b, modrm, a, b, c, d] if modrm & 0xc7 == 0x05 => {
            Some(relative(end, [a, b, c, d]))
        }
        _ => None,
    })?;
    let flag = instructions.find_map(|(bytes, end)| match *bytes {
        // cmpb $constant, displacement(%rip)
        [0x80, 0x3d, a, b, c, d, 0 | 1] => Some(relative(end, [a, b, c, d])),
        _ => None,
    })?;
    Some((callback, flag))
}

/// The global byte that `code` returns, if it does nothing else.
fn returned_flag(code: &[u8], start: ProcessAddress) -> Option<ProcessAddress> {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    /// push %rbp; mov %rsp, %rbp
    const NEW_FRAME: &[u8] = &[0x55, 0x48, 0x89, 0xe5];
    let rest = code.strip_prefix(ENDBR64).unwrap_or(code);
    let rest = rest.strip_prefix(NEW_FRAME).unwrap_or(rest);
    let load = start + (code.len() - rest.len()) as u64;
    match *rest {
        // movzbl displacement(%rip), %eax
        [0x0f, 0xb6, 0x05, a, b, c, d, ..] => Some(relative(load + 7, [a, b, c, d])),
        // mov displacement(%rip), %al
        [0x8a, 0x05, a, b, c, d, ..] => Some(relative(load + 6, [a, b, c, d])),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: ProcessAddress = ProcessAddress(0x1000);

    #[test]
    fn the_variables_are_found_in_the_code_of_clang() {
        // push %rbx; mov 0x100(%rip),%rax; test %rax,%rax; je .+0x12; cmpb $1,-0x20(%rip)
        let code = [
            0x53, 0x48, 0x8b, 0x05, 0, 1, 0, 0, 0x48, 0x85, 0xc0, 0x74, 0x10, 0x80, 0x3d, 0xe0,
            0xff, 0xff, 0xff, 1,
        ];
        let expected = (ProcessAddress(0x1108), ProcessAddress(0xff4));
        assert_eq!(callback_and_flag(&code, START), Some(expected));
        // A version that always fences has no flag.
        assert_eq!(callback_and_flag(&code[..13], START), None);
    }

    #[test]
    fn a_getter_may_keep_a_frame() {
        // push %rbp; mov %rsp,%rbp; movzbl 0x10(%rip),%eax; pop %rbp; ret
        let code = [0x55, 0x48, 0x89, 0xe5, 0x0f, 0xb6, 0x05, 0x10, 0, 0, 0, 0x5d, 0xc3];
        assert_eq!(returned_flag(&code, START), Some(ProcessAddress(0x101b)));
        // sub $8,%rsp; lea 0x10(%rip),%rsi
        let compares = [0x48, 0x83, 0xec, 0x08, 0x48, 0x8d, 0x35, 0x10, 0, 0, 0];
        assert_eq!(returned_flag(&compares, START), None);
    }
}
