//! Where each entry stub leads. The program may keep a stub's address for ever, so a stub is never
//! given to another function. Changes are made with the agent's lock held.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use latchprof_loaded_elf::ProcessAddress;
use latchprof_wire::{FUNCTION_COUNT, name_key};

use super::messages::SignatureCell;
use super::stubs;
use crate::hook::{Action, Observer};

/// Where one entry stub leads.
#[repr(C)]
pub struct Function {
    /// The function's address. For a slot that was not yet bound, the loader writes its answer here.
    pub target: AtomicU64,
    /// The slot that was not yet bound, or 0 if any slot may share this stub.
    pub lazy_slot: AtomicU64,
    /// The [`Wrapper`](crate::hook::Wrapper) that runs in its place, or 0.
    pub wrapper: AtomicU64,
    /// The [`Observer`] that runs before it, or 0.
    observer: AtomicUsize,
    name_key: AtomicU64,
    /// Whether its calls are recorded.
    pub is_traced: AtomicBool,
    /// Whether it is reached through ROCr's table, as calls that have passed another stub are too.
    pub is_in_table: AtomicBool,
    /// Where its arguments are, if it communicates.
    pub signature: SignatureCell,
}

impl Function {
    /// Makes each later call of the function lead to `action`.
    pub fn set_action(&self, action: Action) {
        match action {
            Action::Wrap(wrapper) => self.wrapper.store(wrapper as usize as u64, Release),
            Action::Observe(observer) => self.observer.store(observer as usize, Release),
        }
    }

    /// What is to run before the function, if anything.
    #[inline]
    pub fn observer(&self) -> Option<Observer> {
        // SAFETY: the word is 0, or an observer that `set_action` stored.
        unsafe { core::mem::transmute::<usize, Option<Observer>>(self.observer.load(Acquire)) }
    }
}

// SAFETY: it is atomics and cells, for which zeros are valid.
static FUNCTIONS: [Function; FUNCTION_COUNT] = unsafe { core::mem::zeroed() };
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Whether no function has ever been rebound.
pub fn are_none() -> bool {
    COUNT.load(Relaxed) == 0
}

#[inline]
pub fn get(number: usize) -> Option<&'static Function> {
    FUNCTIONS.get(number)
}

/// The function whose `target` is at `address`.
pub fn with_target_at(address: ProcessAddress) -> Option<&'static Function> {
    let first = ptr::from_ref(&FUNCTIONS).expose_provenance();
    get((address.0 as usize).wrapping_sub(first) / size_of::<Function>())
}

/// The function behind `address`, if that is a stub, and otherwise itself.
pub fn unwrapped(address: u64) -> u64 {
    let behind = |&stub: &u64| Some(get(stubs::entry_number(stub)?)?.target.load(Acquire));
    core::iter::successors(Some(address), behind).take(FUNCTION_COUNT).last().unwrap_or(address)
}

/// The number of a stub that leads to `target`, if there is room for one.
pub fn find_or_add(name: &[u8], target: u64, lazy_slot: u64) -> Option<usize> {
    let (key, count) = (name_key(name), COUNT.load(Relaxed));
    let is_it = |function: &Function| {
        function.name_key.load(Relaxed) == key
            && function.lazy_slot.load(Relaxed) == lazy_slot
            && (lazy_slot != 0 || function.target.load(Relaxed) == target)
    };
    let number = FUNCTIONS.iter().take(count).position(is_it).unwrap_or(count);
    let function = get(number)?;
    function.name_key.store(key, Relaxed);
    function.lazy_slot.store(lazy_slot, Relaxed);
    function.target.store(target, Release);
    COUNT.store(count.max(number + 1), Relaxed);
    Some(number)
}
