//! What the thread that places a process's probes shares with the one that drains its hits.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use super::plan::Plan;
use crate::code::AddressSpace;

/// A function that has been given a number, with the address of its site once it has one.
#[derive(Clone)]
pub struct Numbered {
    pub plan: Arc<Plan>,
    pub site: u64,
}

/// A process's code during some time.
#[derive(Clone, Default)]
pub struct Space {
    pub from_ns: i64,
    /// How many libraries had been unloaded. Until one more is, each address keeps its meaning.
    pub unloads: u32,
    pub code: Arc<AddressSpace>,
}

#[derive(Default)]
pub struct Shared {
    pub functions: Mutex<Vec<Numbered>>,
    /// The process's code from each time on, if a probe wants callers. Hits are read some time later.
    pub spaces: Mutex<VecDeque<Space>>,
    pub has_ended: AtomicBool,
}
