//! Which kernel a packet names. Each is looked up in ROCr's loader once, and told to the recorder.

use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use latchprof_wire::{Event, GpuEvent, KernelCode, Lent, RUNTIME_KERNELS, UNNAMED_KERNEL};

use super::abi::{Queue, SUCCESS};
use super::api::{self, Api, info};
use super::counters::listener;
use crate::lock::Lock;
use crate::pages::{Pages, places};
use crate::threads;
use crate::writer::Writer;

/// More kernels than this are looked up again now and then.
const ENTRIES: usize = 1 << 14;
const MAX_NAME_BYTES: usize = 1 << 20;
/// The name of a kernel that its program has put in memory without ROCr's loader.
const UNNAMED: &[u8] = UNNAMED_KERNEL.as_bytes();

const SYMBOL_NAME_LENGTH: u32 = 1;
const SYMBOL_NAME: u32 = 2;
const SYMBOL_AGENT: u32 = 20;
const SYMBOL_KERNEL_OBJECT: u32 = 22;
pub const QUEUE_AGENT: u32 = 0;

/// A kernel that the recorder has been told of.
#[derive(Clone, Copy)]
pub struct Kernel {
    pub number: u32,
    /// The GPU on which it is loaded, or 0 if that is not known.
    pub agent: u64,
    pub is_internal: bool,
}

struct Entry {
    /// The address of the kernel's descriptor, or 0 while the rest is not valid.
    object: AtomicU64,
    executable: AtomicU64,
    agent: AtomicU64,
    number: AtomicU32,
    is_internal: AtomicBool,
}

// SAFETY: they are atomic integers and flags.
static KNOWN: Pages<[Entry; ENTRIES]> = unsafe { Pages::new() };
// SAFETY: they are atomic integers.
static NAME: Pages<[AtomicU64; MAX_NAME_BYTES / 8]> = unsafe { Pages::new() };
/// Held while [`KNOWN`] changes or [`NAME`] is used. It has the number of the last kernel.
pub static LEARNING: Lock<u32> = Lock::new(0);

/// The kernel whose descriptor is at `object`, if it has been seen before.
#[inline(always)]
pub fn known(object: u64) -> Option<Kernel> {
    let entries = KNOWN.get().filter(|_| object != 0)?;
    let mut each = places(object, ENTRIES).filter_map(|place| entries.get(place));
    let entry = each.find(|entry| entry.object.load(Acquire) == object)?;
    let kernel = Kernel {
        number: entry.number.load(Acquire),
        agent: entry.agent.load(Acquire),
        is_internal: entry.is_internal.load(Acquire),
    };
    // Another kernel may have taken the entry meanwhile.
    (entry.object.load(Relaxed) == object).then_some(kernel)
}

/// Looks up the kernel at `object`, and tells the recorder. An address that the loader does not know
/// is taken for a kernel of `queue`'s GPU only if it `is_certain` to be one.
#[cold]
pub fn learn(writer: &Writer, object: u64, queue: &Queue, is_certain: bool) -> Option<Kernel> {
    threads::keeping_errno(|| {
        let api = api::get()?;
        // The loader may be waiting for a thread that rings a doorbell, so this is not under our lock.
        let symbol = symbol_at(&api, object);
        if symbol.is_none() && !is_certain {
            return None;
        }
        let mut last_number = LEARNING.lock_unless_held_here()?;
        if let Some(kernel) = known(object) {
            return Some(kernel);
        }
        // SAFETY: a packet keeps its queue and its kernel's executable alive.
        let (agent, name, code) = unsafe {
            match symbol {
                Some(symbol) => describe(&api, symbol),
                None => describe_unnamed(&api, queue),
            }
        };
        *last_number = last_number.wrapping_add(1);
        let kernel = Kernel {
            number: *last_number,
            agent,
            is_internal: name.starts_with(RUNTIME_KERNELS.as_bytes()),
        };
        if let Some(listener) = listener::get() {
            (listener.judge)(kernel.number, Lent::new(name));
        }
        let event = |name_key| Event::Gpu(GpuEvent::Code { number: kernel.number, name_key, code });
        if writer.with_output(|out| out.send_named(name, event))? {
            remember(object, symbol.map_or(0, |symbol| symbol.executable), kernel);
        }
        Some(kernel)
    })
}

#[derive(Clone, Copy)]
struct Symbol {
    handle: u64,
    executable: u64,
    /// The loader's own copy of the descriptor. The GPU's may be out of the CPU's reach.
    descriptor: *const [u64; 8],
}

fn symbol_at(api: &Api, object: u64) -> Option<Symbol> {
    const BREAK: u32 = 1;
    struct Search(api::GetInfo, u64, u64);
    unsafe extern "C" fn consider(_: u64, symbol: u64, search: *mut c_void) -> u32 {
        // SAFETY: the iteration was given a search, and the runtime keeps the symbol meanwhile.
        unsafe {
            let Search(get, object, found) = &mut *search.cast();
            if info(*get, symbol, SYMBOL_KERNEL_OBJECT) != *object {
                return SUCCESS;
            }
            *found = symbol;
        }
        BREAK
    }
    let (mut executable, mut descriptor) = (0, ptr::null());
    let mut search = Search(api.functions.symbol_info, object, 0);
    // SAFETY: the loader only compares the address with those that it has loaded.
    unsafe {
        if object == 0 || api.loader.executable?(object, &raw mut executable) != SUCCESS {
            return None;
        }
        (api.functions.each_symbol)(executable, consider, (&raw mut search).cast());
        api.loader.host_address?(object, &raw mut descriptor);
    }
    (search.2 != 0).then_some(Symbol { handle: search.2, executable, descriptor })
}

/// The kernel's agent, name and code.
///
/// # Safety
/// The symbol's executable is loaded, and [`LEARNING`] is held for `'a`.
unsafe fn describe<'a>(api: &Api, symbol: Symbol) -> (u64, &'a [u8], KernelCode) {
    let get = api.functions.symbol_info;
    // SAFETY: the caller vouches for the symbol, and the name is fetched only if it has room.
    unsafe {
        let length = info(get, symbol.handle, SYMBOL_NAME_LENGTH) as usize;
        let name = match NAME.get_or_map().filter(|_| length < MAX_NAME_BYTES) {
            Some(room) => {
                let start = room.as_ptr().cast::<u8>().cast_mut();
                get(symbol.handle, SYMBOL_NAME, start.cast());
                core::slice::from_raw_parts(start, length)
            }
            None => UNNAMED,
        };
        let agent = info(get, symbol.handle, SYMBOL_AGENT);
        let mut code = KernelCode { gpu: api.gpu_of(agent), ..KernelCode::default() };
        if !symbol.descriptor.is_null() {
            (code.target, code.descriptor) =
                (api.target_of(agent), symbol.descriptor.read_unaligned());
        }
        (agent, name.strip_suffix(b".kd").unwrap_or(name), code)
    }
}

/// # Safety
/// `queue` is one of the runtime's.
unsafe fn describe_unnamed(api: &Api, queue: &Queue) -> (u64, &'static [u8], KernelCode) {
    let handle = ptr::from_ref(queue).expose_provenance() as u64;
    // SAFETY: the caller vouches for the queue, and the runtime for its agent.
    unsafe {
        let agent = api.functions.queue_info.map_or(0, |get| info(get, handle, QUEUE_AGENT));
        (agent, UNNAMED, KernelCode { gpu: api.gpu_of(agent), ..KernelCode::default() })
    }
}

fn remember(object: u64, executable: u64, kernel: Kernel) {
    let Some(entries) = KNOWN.get_or_map() else { return };
    let mut each = places(object, ENTRIES).filter_map(|place| entries.get(place));
    let vacant = each.clone().find(|entry| entry.object.load(Relaxed) == 0);
    if let Some(entry) = vacant.or_else(|| each.next()) {
        entry.object.store(0, Relaxed);
        entry.executable.store(executable, Release);
        entry.agent.store(kernel.agent, Release);
        entry.number.store(kernel.number, Release);
        entry.is_internal.store(kernel.is_internal, Release);
        entry.object.store(object, Release);
    }
}

/// Forgets the kernels of an `executable` that is about to go, since others may get their addresses.
pub fn forget_executable(executable: u64) {
    forget_those(|entry| entry.executable.load(Relaxed) == executable);
}

/// Has every kernel looked up again at its next launch. Hooks may be running.
pub fn learn_again() {
    forget_those(|entry| entry.object.load(Relaxed) != 0);
}

fn forget_those(is_chosen: impl Fn(&&Entry) -> bool) {
    let _locked = LEARNING.lock_unless_held_here();
    let entries = KNOWN.get().into_iter().flatten();
    entries.filter(is_chosen).for_each(|entry| entry.object.store(0, Release));
}

/// Forgets all kernels, for a new recorder or a runtime that has been started again.
pub fn forget() {
    KNOWN.clear();
}
