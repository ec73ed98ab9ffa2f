//! The signal frame from which a borrowed thread restores itself if we die.

use std::arch::x86_64::__cpuid_count;

use latchprof_loaded_elf::ProcessAddress;

use crate::Registers;
use crate::resume::{RED_ZONE_BYTES, will_restart};

/// The kernel's `ucontext` is 304 bytes, and the extended state after it is aligned to 64.
const CONTEXT_BYTES: usize = 320;
const UC_FP_XSTATE_AND_SS: u64 = 0b111;
/// Not a valid mode, so the kernel leaves the thread's alternate stack as it is.
const KEEP_ALTERNATE_STACK: u64 = (libc::SS_ONSTACK | libc::SS_DISABLE) as u64;
const SYSCALL_INSTRUCTION_BYTES: u64 = 2;

/// The XSAVE features beyond x87 and SSE that processors have so far. A hypervisor makes `cpuid` slow.
const FEATURES: std::ops::Range<u32> = 2..20;
const XSAVE_SOFTWARE_BYTES: usize = 464;
const XSAVE_FEATURES_IN_USE: usize = 512;
const XSAVE_LEGACY_BYTES: usize = 576;
const FP_XSTATE_MAGIC1: u32 = 0x4650_5853;
const FP_XSTATE_MAGIC2: u32 = 0x4650_5845;

/// What `rt_sigreturn` needs at the stack pointer.
pub struct Frame {
    pub address: ProcessAddress,
    pub bytes: Vec<u8>,
}

impl Frame {
    pub fn new(registers: &Registers, extended_state: &[u8], blocked_signals: u64) -> Self {
        let state = signal_format(extended_state, feature_end);
        let address = (registers.rsp - RED_ZONE_BYTES - (CONTEXT_BYTES + state.len()) as u64) & !63;
        let mut r = *registers;
        // `rt_sigreturn` restarts nothing, so the frame goes back to the instruction.
        if will_restart(&r) {
            (r.rax, r.rip) = (r.orig_rax, r.rip - SYSCALL_INSTRUCTION_BYTES);
        }
        let context = [
            &[UC_FP_XSTATE_AND_SS, 0, 0, KEEP_ALTERNATE_STACK, 0][..],
            &[r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15],
            &[r.rdi, r.rsi, r.rbp, r.rbx, r.rdx, r.rax, r.rcx, r.rsp, r.rip, r.eflags],
            &[r.cs | r.ss << 48, 0, 0, 0, 0, address + CONTEXT_BYTES as u64],
            &[0; 8],
            &[blocked_signals],
        ];
        let mut bytes: Vec<u8> = context.concat().into_iter().flat_map(u64::to_le_bytes).collect();
        bytes.resize(CONTEXT_BYTES, 0);
        bytes.extend(state);
        Self { address: ProcessAddress(address), bytes }
    }
}

/// Where a feature ends in an XSAVE area, or 0 if the processor does not have it.
fn feature_end(feature: u32) -> usize {
    let leaf = __cpuid_count(0xd, feature);
    if leaf.ebx == 0 { 0 } else { (leaf.ebx + leaf.eax) as usize }
}

/// Adds the marks by which the kernel knows an XSAVE area in a signal frame.
fn signal_format(state: &[u8], feature_end: impl Fn(u32) -> usize) -> Vec<u8> {
    let in_use =
        state[XSAVE_FEATURES_IN_USE..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
    let ends: Vec<_> = FEATURES.map(|feature| (feature, feature_end(feature))).collect();
    // ptrace gives room for every feature, but a frame may not exceed those this thread has.
    let used = ends.iter().filter(|&&(feature, _)| in_use >> feature & 1 != 0);
    let length = used.map(|&(_, end)| end).fold(XSAVE_LEGACY_BYTES, usize::max).min(state.len());
    let marks = [
        &FP_XSTATE_MAGIC1.to_le_bytes()[..],
        &(length as u32 + 4).to_le_bytes(),
        &(in_use | 0b11).to_le_bytes(),
        &(length as u32).to_le_bytes(),
    ]
    .concat();
    let mut area = state[..length].to_vec();
    area[XSAVE_SOFTWARE_BYTES..][..marks.len()].copy_from_slice(&marks);
    // Most kernels look for the end marker at that length. Linux 6.15 to 7.0 looks after the last
    // feature that the thread may use, and drops all but SSE without it. So each such place gets one.
    let later = ends.iter().map(|&(_, end)| end).filter(|&end| end > length && end <= state.len());
    for end in later.chain([length]) {
        area.resize(area.len().max(end + 4), 0);
        area[end..][..4].copy_from_slice(&FP_XSTATE_MAGIC2.to_le_bytes());
    }
    area
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_marker_is_wherever_a_kernel_looks_for_it() {
        // A Xeon's AVX, AVX-512, PKRU, and AMX's configuration and tiles, from Intel's manual.
        let ends = [(2, 832), (5, 1152), (6, 1664), (7, 2688), (9, 2696), (17, 2816), (18, 11008)];
        let end_of =
            |wanted| ends.iter().find(|(feature, _)| *feature == wanted).map_or(0, |found| found.1);
        let mut state = vec![0xaa; 11008];
        state[XSAVE_FEATURES_IN_USE..][..8].copy_from_slice(&0b111_u64.to_le_bytes());

        let area = signal_format(&state, end_of);
        assert_eq!(area[XSAVE_LEGACY_BYTES..832], state[XSAVE_LEGACY_BYTES..832]);
        for end in [832, 2816, 11008] {
            assert_eq!(area[end..][..4], FP_XSTATE_MAGIC2.to_le_bytes());
        }
    }
}
