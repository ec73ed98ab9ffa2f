//! Putting back the frame of a function that ended by jumping into a library.
//!
//! An optimised `void checkpoint() { fsync(file); }` leaves no frame, though it is the function that
//! its programmer wants named. Its caller's `call` instruction still leads to it.

use std::sync::Arc;

use latchprof_loaded_elf::ProcessAddress;

use super::{AddressSpace, StackFrame};

impl AddressSpace {
    /// `frames`, innermost first, with one more for each such function.
    pub fn with_tail_calls(&self, frames: &[StackFrame]) -> Vec<StackFrame> {
        let (mut all, mut inner) = (Vec::with_capacity(frames.len() + 1), None);
        for &frame in frames {
            let in_file = self.place(frame.address).and_then(|place| place.in_file);
            if let Some(((binary, address), inner)) = in_file.zip(inner)
                && !Arc::ptr_eq(binary, inner)
                && let Some(jump) = binary.tail_call(address)
            {
                let bias = frame.address.0.wrapping_sub(address.0);
                all.push(StackFrame {
                    address: ProcessAddress(jump.0.wrapping_add(bias)),
                    // Its return address is all that it has on the stack.
                    stack_pointer: ProcessAddress(frame.stack_pointer.0.wrapping_sub(8)),
                });
            }
            inner = in_file.map(|(binary, _)| binary);
            all.push(frame);
        }
        all
    }
}
