//! Whether code takes a function's address from a slot, or only calls through it. A stub's address
//! would not compare equal to one that the program got before the attach or by another way.

use latchprof_loaded_elf::{Image, ProcessAddress};

use crate::libraries::{self, OwnMemory};

/// Slots beyond these count as taken.
const SLOTS: usize = 1 << 15;

/// The slots whose addresses one image's code takes. The code is read at the first question.
pub struct AddressUses<'a> {
    image: &'a Image<'a, OwnMemory>,
    /// The lowest slot, once the code has been read.
    first: Option<u64>,
    taken: [u8; SLOTS / 8],
}

impl<'a> AddressUses<'a> {
    pub fn of(image: &'a Image<'a, OwnMemory>) -> Self {
        Self { image, first: None, taken: [0; _] }
    }

    /// Whether the image's code takes the address that is in `slot`.
    pub fn include(&mut self, slot: ProcessAddress) -> bool {
        let first = self.first.unwrap_or_else(|| self.read_code());
        let place = (slot.0.wrapping_sub(first) / 8) as usize;
        self.taken.get(place / 8).is_none_or(|byte| byte & 1 << (place % 8) != 0)
    }

    /// Looks at every byte that could begin an operand relative to the instruction pointer.
    fn read_code(&mut self) -> u64 {
        let slots = self.image.imports().filter(|import| !import.is_for_calls);
        let first = slots.map(|import| import.slot.0).min().unwrap_or(u64::MAX);
        for segment in self.image.segments().filter(|segment| segment.is_code()) {
            let start = segment.range.start.0;
            let code = libraries::code_in(self.image, segment.range);
            for (&[opcode, modrm, a, b, c, d], next) in code.array_windows().zip(start + 6..) {
                let is_branch = opcode == 0xff && matches!(modrm, 0x15 | 0x25);
                if modrm & 0xc7 == 0x05 && !is_branch {
                    let operand = next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
                    // A test of a weak symbol for null has one more byte, and so misses its slot.
                    let offset = if operand % 8 == 0 { operand.wrapping_sub(first) } else { !0 };
                    let place = (offset / 8) as usize;
                    if let Some(byte) = self.taken.get_mut(place / 8) {
                        *byte |= 1 << (place % 8);
                    }
                }
            }
        }
        *self.first.insert(first)
    }
}
