//! The runtime's one tracer slot. It has no getter, so its address is read from the setter's code.

use core::ffi::{c_int, c_void};
use core::marker::PhantomData;

use latchprof_loaded_elf::{Image, ProcessAddress};

use crate::imports;
use crate::libraries::{self, OwnMemory};

type Callback = unsafe extern "C" fn(u32, u32, *mut c_void) -> c_int;
type Setter = unsafe extern "C" fn(Option<Callback>);

/// A release build's setter is `lea; mov; ret`. This leaves room for an unoptimised prologue.
const SETTER_BYTES: u64 = 48;

const NO_HOOK: &str = "This HIP runtime has no tracer hook (hipRegisterTracerCallback), so its \
    kernels have no times, and its calls were traced by rebinding. Use ROCm 6.0 or later.";
const OPAQUE: &str = "This build of HIP does not show whether another tool holds its tracer hook, so \
    the hook was left alone. Its kernels have no times, and its calls were traced by rebinding.";

/// Whose tracer is in the slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occupant {
    Nobody,
    Us,
    Other,
}

/// The variable that holds the runtime's tracer. It is valid while the library is loaded.
pub struct Slot<'a> {
    setter: ProcessAddress,
    address: ProcessAddress,
    library: PhantomData<&'a ()>,
}

impl<'a> Slot<'a> {
    /// The slot of the runtime in `image`. It fails with a warning for the user.
    pub fn find(image: &'a Image<OwnMemory>) -> Result<Self, &'static str> {
        let setter = image.symbol(c"hipRegisterTracerCallback").ok_or(NO_HOOK)?;
        let code = libraries::code_in(image, setter..setter + SETTER_BYTES);
        let is_variable = |address: &ProcessAddress| {
            address.0.is_multiple_of(8)
                && image
                    .segments()
                    .any(|segment| segment.is_data() && segment.range.contains(address))
        };
        let address = match first_operand(code, setter).ok_or(OPAQUE)? {
            Operand::Direct(address) => Some(address),
            Operand::Loaded(entry) => {
                // SAFETY: the address was just found to be an aligned one in the library's data.
                is_variable(&entry).then(|| ProcessAddress(unsafe { imports::read(entry) }))
            }
        };
        let address = address.filter(is_variable).ok_or(OPAQUE)?;
        Ok(Self { setter, address, library: PhantomData })
    }

    pub fn address(&self) -> ProcessAddress {
        self.address
    }

    /// Whose tracer is in the slot, if `ours` is the agent's.
    pub fn occupant(&self, ours: Callback) -> Occupant {
        // SAFETY: `find` checked that the address is an aligned one in the library's data.
        match unsafe { imports::read(self.address) } {
            0 => Occupant::Nobody,
            callback if callback == ours as usize as u64 => Occupant::Us,
            _ => Occupant::Other,
        }
    }

    /// Puts `callback` into the slot, or empties it.
    pub fn set(&self, callback: Option<Callback>) {
        // SAFETY: this is the setter's signature in every release. It is one store, which needs
        // none of the library's initialisers to have run.
        unsafe { core::mem::transmute::<u64, Setter>(self.setter.0)(callback) }
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Operand {
    /// The code stores to this address, or takes it.
    Direct(ProcessAddress),
    /// The code loads the address from this entry of the global offset table.
    Loaded(ProcessAddress),
}

/// The first 64-bit operand in `code` that is relative to the instruction pointer.
fn first_operand(code: &[u8], start: ProcessAddress) -> Option<Operand> {
    const XCHG: u8 = 0x87;
    const STORE: u8 = 0x89;
    const LOAD: u8 = 0x8b;
    const LEA: u8 = 0x8d;
    code.array_windows().zip(7..).find_map(|(&[rex, opcode, modrm, a, b, c, d], end)| {
        let address = start + end + i64::from(i32::from_le_bytes([a, b, c, d])) as u64;
        match (rex & 0xfb, opcode, modrm & 0xc7) {
            (0x48, XCHG | STORE | LEA, 0x05) => Some(Operand::Direct(address)),
            (0x48, LOAD, 0x05) => Some(Operand::Loaded(address)),
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slot_is_found_in_each_way_that_compilers_store_to_a_global() {
        let at = |code: &[u8]| first_operand(code, ProcessAddress(0x1000));
        // lea 0x100(%rip),%rax; mov %rdi,(%rax); ret
        let release = [0x48, 0x8d, 0x05, 0, 1, 0, 0, 0x48, 0x89, 0x38, 0xc3];
        assert_eq!(at(&release), Some(Operand::Direct(ProcessAddress(0x1107))));
        // endbr64; xchg %rdi,-0x10(%rip); ret
        let fenced = [0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x87, 0x3d, 0xf0, 0xff, 0xff, 0xff, 0xc3];
        assert_eq!(at(&fenced), Some(Operand::Direct(ProcessAddress(0xffb))));
        // mov 0x9(%rip),%rax; mov %rdi,(%rax); ret
        let exported = [0x48, 0x8b, 0x05, 9, 0, 0, 0, 0x48, 0x89, 0x38, 0xc3];
        assert_eq!(at(&exported), Some(Operand::Loaded(ProcessAddress(0x1010))));
        // jmp .+0x40
        assert_eq!(at(&[0xe9, 0x3b, 0, 0, 0, 0x90, 0x90, 0x90]), None);
    }
}
