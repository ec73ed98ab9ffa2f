//! The loads of a wave whose results it has not yet waited for.
//!
//! A load takes effect at once here. This is what makes a missing wait a fault all the same.

use std::collections::VecDeque;

use super::instruction::Instruction;
use super::registers::{RegisterSet, Span};

/// A counter has six bits, and the hardware holds back an operation that would overflow it.
const MAX_IN_FLIGHT: usize = 63;

#[derive(Clone, Copy, PartialEq)]
pub enum Queue {
    /// On vmcnt or loadcnt, in order.
    Vector,
    /// On lgkmcnt or dscnt, in order.
    Lds,
    /// On lgkmcnt or kmcnt, in any order, so that only a wait for zero covers one.
    Scalar,
}

#[derive(Default)]
pub struct Waits {
    in_order: [VecDeque<Span>; 2],
    scalar: RegisterSet,
    /// The registers of all three queues.
    awaited: RegisterSet,
}

impl Waits {
    pub fn clear(&mut self) {
        self.wait(0, 0, true);
    }

    /// `result` is empty for an operation that only counts.
    pub fn issue(&mut self, queue: Queue, result: Span) {
        self.awaited.insert(result);
        let Some(entries) = self.in_order.get_mut(queue as usize) else {
            return self.scalar.insert(result);
        };
        entries.push_back(result);
        if entries.len() > MAX_IN_FLIGHT {
            self.wait(MAX_IN_FLIGHT, MAX_IN_FLIGHT, false);
        }
    }

    pub fn wait(&mut self, vector: usize, lds: usize, scalar: bool) {
        for (entries, left) in self.in_order.iter_mut().zip([vector, lds]) {
            entries.drain(..entries.len().saturating_sub(left));
        }
        if scalar {
            self.scalar = RegisterSet::default();
        }
        self.awaited = self.awaited_outside(None);
    }

    pub fn check(&self, instruction: &Instruction) -> Result<(), String> {
        if !self.awaited.meets(&instruction.named) {
            return Ok(());
        }
        if let Some(register) = self.awaited.first_common(&instruction.reads) {
            return Err(format!("{register} is used before the wait for its load"));
        }
        // A load may replace the result of one that is sure to arrive before it.
        let awaited = self.awaited_outside(instruction.operation.ordered_queue());
        match awaited.first_common(&instruction.named) {
            Some(register) => {
                Err(format!("{register} is overwritten before the wait for its load"))
            }
            None => Ok(()),
        }
    }

    fn awaited_outside(&self, ignored: Option<Queue>) -> RegisterSet {
        let mut set = self.scalar;
        for queue in [Queue::Vector, Queue::Lds].into_iter().filter(|&it| Some(it) != ignored) {
            self.in_order[queue as usize].iter().for_each(|&span| set.insert(span));
        }
        set
    }
}
