//! Confirming from the runtime's own code that its record of a call has the layout of [`CallRecord`].
//!
//! The runtime jumps through the record's last two words, so a wrong layout would crash it. It only
//! writes what comes before them. So the function that calls the tracer must read those two words,
//! and none in front of them.

use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_loaded_elf::ProcessAddress;

use super::abi::CallRecord;
use crate::lock::AGENT_LOCK;
use crate::{libraries, threads};

const ON_ENTER: u64 = offset_of!(CallRecord, on_enter) as u64;
const ON_EXIT: u64 = offset_of!(CallRecord, on_exit) as u64;
/// The runtime does read the record's id, and may read back the arguments that follow it.
const UNREAD: Range<u64> = 256..ON_ENTER;
/// Where the second hook would be if a field had come between the two.
const BEYOND: Range<u64> = ON_EXIT + 1..ON_EXIT + 64;

static IS_CONFIRMED: AtomicBool = AtomicBool::new(false);

/// What the tracer's entry has on its stack.
#[repr(C)]
pub struct Caller {
    /// rbx, rbp and r12 to r15, which keep their values across the call.
    registers: [u64; 6],
    return_address: u64,
}

/// Whether any function that has been looked at has the layout.
pub fn is_confirmed() -> bool {
    IS_CONFIRMED.load(Relaxed)
}

pub fn forget() {
    IS_CONFIRMED.store(false, Relaxed);
}

/// Reads the code of the function that has called the tracer with the record at `record`.
#[cold]
pub fn look_at(caller: &Caller, record: u64) {
    let [rbx, rbp, r12, r13, r14, r15] = caller.registers;
    let rsp = core::ptr::from_ref(caller).wrapping_add(1).addr() as u64;
    let registers = [0, 0, 0, rbx, rsp, rbp, 0, 0, 0, 0, 0, 0, r12, r13, r14, r15];
    let has_layout = threads::keeping_errno(|| {
        let _locked = AGENT_LOCK.lock_unless_held_here();
        libraries::find_in(b"", |image| {
            let function = image.function_around(ProcessAddress(caller.return_address))?;
            Some(reads_hooks(libraries::code_in(image, function), &registers, record))
        })
    });
    IS_CONFIRMED.fetch_or(has_layout == Some(true), Relaxed);
}

/// Whether `code`, run with these `registers`, finds the hooks where we put them in `record`.
fn reads_hooks(code: &[u8], registers: &[u64; 16], record: u64) -> bool {
    let offsets = || {
        let loads = (0..code.len()).filter_map(|at| address_loaded(code.get(at..)?, registers));
        loads.map(|address| address.wrapping_sub(record))
    };
    let reads_any = |range: Range<u64>| offsets().any(|offset| range.contains(&offset));
    let reads = |wanted| offsets().any(|offset| offset == wanted);
    // A compiler may leave the call of the second hook to another function.
    reads(ON_ENTER) && !reads_any(UNREAD) && (reads(ON_EXIT) || !reads_any(BEYOND))
}

/// The address of the word that is read, if `code` begins with a load or a test of a pointer.
fn address_loaded(code: &[u8], registers: &[u64; 16]) -> Option<u64> {
    const LOAD: u8 = 0x8b;
    const WITH_CONSTANT: u8 = 0x83;
    const COMPARE: u8 = 7;
    const NO_INDEX: u8 = 0x24;
    let (&[rex, opcode, modrm], mut rest) = code.split_first_chunk()?;
    let is_read = opcode == LOAD || opcode == WITH_CONSTANT && modrm >> 3 & 7 == COMPARE;
    if rex & 0xfa != 0x48 || !is_read {
        return None;
    }
    if modrm & 7 == 4 {
        rest = rest.strip_prefix(&[NO_INDEX])?;
    }
    let displacement = match modrm >> 6 {
        1 => i64::from(*rest.first()? as i8),
        2 => i32::from_le_bytes(*rest.first_chunk()?).into(),
        _ => return None,
    };
    let base = registers.get(usize::from(modrm & 7 | (rex & 1) << 3))?;
    Some(base.wrapping_add_signed(displacement))
}
