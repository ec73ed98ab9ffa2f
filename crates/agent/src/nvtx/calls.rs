//! What goes into NVTX's tables.

use core::ffi::{c_char, c_int};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU16, AtomicU64};

use latchprof_wire::{RING_COUNT, name_key};

use super::names::{self, Attributes, Message};
use crate::{markers, session};

/// NVTX's numbers for its two tables of functions.
pub const CORE: u32 = 1;
const WITH_DOMAINS: u32 = 5;
/// What a push or pop returns when there is no tool.
const DEPTH_UNKNOWN: c_int = -2;
/// Keep our ids apart from each other and from ROCTx's.
const STARTED: u64 = 1 << 63;
const PUSHED: u64 = 1 << 62;

/// A function of the agent's, and its place in NVTX's tables.
pub struct Function {
    pub module: u32,
    pub number: u32,
    start: *const (),
}

impl Function {
    pub fn address(&self) -> usize {
        self.start.expose_provenance()
    }
}

macro_rules! table {
    ($($module:ident $number:literal $function:expr,)*) => {
        &[$(Function { module: $module, number: $number, start: $function as *const () },)*]
    };
}

pub const FUNCTIONS: &[Function] = table![
    CORE 1 mark::<Attributes>,
    CORE 2 mark::<c_char>,
    CORE 3 mark::<u32>,
    CORE 7 end,
    CORE 4 start::<Attributes>,
    CORE 5 start::<c_char>,
    CORE 6 start::<u32>,
    CORE 11 pop,
    CORE 8 push::<Attributes>,
    CORE 9 push::<c_char>,
    CORE 10 push::<u32>,
    WITH_DOMAINS 1 mark_in,
    WITH_DOMAINS 3 end_in,
    WITH_DOMAINS 2 start_in,
    WITH_DOMAINS 5 pop_in,
    WITH_DOMAINS 4 push_in,
    WITH_DOMAINS 10 register::<c_char>,
    WITH_DOMAINS 11 register::<u32>,
    WITH_DOMAINS 12 create_domain::<c_char>,
    WITH_DOMAINS 13 create_domain::<u32>,
];

/// A thread's ranges nest within each domain, but not from one to another.
struct Domain {
    name_key: AtomicU64,
    /// How many of the domain's ranges each ring's thread has open.
    depths: [AtomicU16; RING_COUNT],
}

static DOMAINS: [Domain; 64] = [const {
    Domain { name_key: AtomicU64::new(0), depths: [const { AtomicU16::new(0) }; RING_COUNT] }
}; 64];
static LAST_ID: AtomicU64 = AtomicU64::new(0);

/// One more than a place in [`DOMAINS`], or 0 for the default domain.
type DomainHandle = usize;

unsafe extern "C" fn create_domain<M: Message>(name: *const M) -> DomainHandle {
    // SAFETY: it is the program's argument.
    let key = unsafe { M::with_name(name, name_key) };
    let claim = |domain: &Domain| {
        domain.name_key.compare_exchange(0, key, Relaxed, Relaxed).unwrap_or_else(|held| held)
    };
    DOMAINS.iter().position(|domain| [0, key].contains(&claim(domain))).map_or(0, |place| place + 1)
}

unsafe extern "C" fn register<M: Message>(_: DomainHandle, name: *const M) -> *const c_char {
    // SAFETY: it is the program's argument.
    unsafe { M::with_name(name, names::register) }
}

unsafe extern "C" fn mark<M: Message>(name: *const M) {
    // SAFETY: it is the program's argument.
    unsafe { M::with_name(name, markers::mark) }
}

unsafe extern "C" fn start<M: Message>(name: *const M) -> u64 {
    let id = STARTED | LAST_ID.fetch_add(1, Relaxed);
    // SAFETY: it is the program's argument.
    unsafe { M::with_name(name, |name| markers::start(name, id)) };
    id
}

extern "C" fn end(id: u64) {
    if id & STARTED != 0 {
        markers::stop(id);
    }
}

unsafe extern "C" fn push<M: Message>(name: *const M) -> c_int {
    // SAFETY: it is the program's argument.
    unsafe { M::with_name(name, markers::push) };
    DEPTH_UNKNOWN
}

extern "C" fn pop() -> c_int {
    markers::pop();
    DEPTH_UNKNOWN
}

unsafe extern "C" fn mark_in(_: DomainHandle, attributes: *const Attributes) {
    // SAFETY: it is the program's argument.
    unsafe { mark(attributes) }
}

unsafe extern "C" fn start_in(_: DomainHandle, attributes: *const Attributes) -> u64 {
    // SAFETY: it is the program's argument.
    unsafe { start(attributes) }
}

extern "C" fn end_in(_: DomainHandle, id: u64) {
    end(id);
}

/// This thread's depth in a domain, and the id to which a depth is added.
fn nesting(domain: DomainHandle) -> Option<(&'static AtomicU16, u64)> {
    let ring = session::writer()?.ring();
    let depth = DOMAINS.get(domain.checked_sub(1)?)?.depths.get(ring)?;
    Some((depth, PUSHED | (domain as u64) << 32 | (ring as u64) << 16))
}

unsafe extern "C" fn push_in(domain: DomainHandle, attributes: *const Attributes) -> c_int {
    // SAFETY: it is the program's argument.
    unsafe {
        let Some((depth, first_id)) = nesting(domain) else { return push(attributes) };
        let id = first_id | u64::from(depth.fetch_add(1, Relaxed));
        Attributes::with_name(attributes, |name| markers::start(name, id));
    }
    DEPTH_UNKNOWN
}

extern "C" fn pop_in(domain: DomainHandle) -> c_int {
    let Some((depth, first_id)) = nesting(domain) else { return pop() };
    markers::stop(first_id | u64::from(depth.fetch_sub(1, Relaxed).wrapping_sub(1)));
    DEPTH_UNKNOWN
}
