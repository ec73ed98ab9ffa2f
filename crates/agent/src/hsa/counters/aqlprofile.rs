//! AMD's aqlprofile library, which makes the packets that start, read and stop counters, and decodes
//! what they have read. The types are those of its `aql_profile_v2.h`.

use core::ffi::{c_char, c_void};
use core::ptr;

use latchprof_wire::{COUNTER_BLOCKS, Counts, MAX_CHANNELS, MAX_GROUP_EVENTS, PlannedEvent};

use super::super::abi::SUCCESS;
use super::packets::Words;
use super::runtime::Runtime;
use crate::function_table::function_table;
use crate::libraries::{self, Library};
use crate::lock::Lock;
use crate::text::Text;
use crate::{hsa_table, threads};

const LIBRARY: &str = latchprof_wire::AQLPROFILE_LIBRARY;
const INFO_BLOCK_ID: u32 = 5;
const ACCUMULATE_EVERY_CYCLE: u32 = 2;
const OUT_OF_RESOURCES: u32 = 0x1008;
/// Each instance of a block is listed apart, and no block has more than this.
const MAX_INSTANCES: usize = 32;

/// `aqlprofile_pmc_event_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Event {
    instance: u32,
    number: u32,
    flags: u32,
    block: u32,
}

/// `aqlprofile_agent_info_t`.
#[repr(C)]
pub struct AgentInfo {
    name: *const c_char,
    shape: Shape,
}

/// A GPU's chiplets, shader engines, compute units, and the arrays in each engine.
pub type Shape = [u32; 4];

/// `aqlprofile_pmc_profile_t`.
#[repr(C)]
pub struct Profile {
    agent: u64,
    events: *const Event,
    count: u32,
}

/// `hsa_ven_amd_aqlprofile_id_query_t`.
#[repr(C)]
pub struct BlockQuery {
    name: *const c_char,
    id: u32,
    instances: u32,
}

type Allocate = unsafe extern "C" fn(*mut *mut u8, u64, u32, *mut c_void) -> u32;
type Free = unsafe extern "C" fn(*mut u8, *mut c_void);
type CopyBytes = unsafe extern "C" fn(*mut u8, *const u8, usize, *mut c_void) -> u32;
type EachValue = unsafe extern "C" fn(Event, u64, u64, *mut c_void) -> u32;

function_table! {
    Aqlprofile {
        register_agent: c"aqlprofile_register_agent"(*mut u64, *const AgentInfo),
        get_info: c"aqlprofile_get_pmc_info"(*const Profile, u32, *mut BlockQuery),
        create: c"aqlprofile_pmc_create_packets"(*mut u64, *mut [Words; 3], Profile, Allocate, Free, CopyBytes, *mut c_void),
        delete: c"aqlprofile_pmc_delete_packets"(u64),
        each_value: c"aqlprofile_pmc_iterate_data"(u64, EachValue, *mut c_void),
    }
    optional {}
}

/// The thread that is making or deleting packets, with its runtime and GPU. At any other time, as when
/// the library tidies up at an exit, the runtime may be gone, and the memory callbacks do nothing.
static CALLER: Lock<Option<(u64, Runtime, u64)>> = Lock::new(None);

fn caller() -> Option<(Runtime, u64)> {
    let (thread, runtime, agent) = (*CALLER.lock_within(core::time::Duration::ZERO)?)?;
    (thread == threads::handle()).then_some((runtime, agent))
}

fn with_memory<T>(runtime: Runtime, agent: u64, work: impl FnOnce() -> T) -> T {
    *CALLER.lock() = Some((threads::handle(), runtime, agent));
    let result = work();
    *CALLER.lock() = None;
    result
}

unsafe extern "C" fn allocate(start: *mut *mut u8, bytes: u64, _: u32, _: *mut c_void) -> u32 {
    let made = caller().and_then(|(runtime, agent)| runtime.allocate(agent, bytes as usize));
    // SAFETY: the library passes room for the address.
    unsafe { start.write(made.unwrap_or_default()) };
    if made.is_some() { SUCCESS } else { OUT_OF_RESOURCES }
}

unsafe extern "C" fn free(start: *mut u8, _: *mut c_void) {
    if let Some((runtime, _)) = caller() {
        // SAFETY: the library gives back what `allocate` gave it, as its packets are deleted.
        unsafe { runtime.free(start) };
    }
}

unsafe extern "C" fn copy(to: *mut u8, from: *const u8, bytes: usize, _: *mut c_void) -> u32 {
    // SAFETY: the library copies its commands into memory from `allocate`, which the host can write.
    unsafe { ptr::copy_nonoverlapping(from, to, bytes) };
    SUCCESS
}

/// A kind of GPU that the library has been told of.
#[derive(Clone, Copy)]
pub struct Model {
    library: Aqlprofile,
    handle: u64,
    /// The library's id for each of [`COUNTER_BLOCKS`], and its instances, which are 0 if there is none.
    blocks: [[u32; 2]; COUNTER_BLOCKS.len()],
}

/// The packets of one bracket, and the library's handle for them.
pub struct Packets {
    pub handle: u64,
    /// They start, stop and read, in the library's order.
    pub words: [Words; 3],
}

impl Aqlprofile {
    /// The program's own copy, or else the one beside its ROCr, or else the loader's.
    pub fn load() -> Option<Self> {
        let beside_runtime = || {
            let runtime = libraries::path_of(hsa_table::LIBRARY)?;
            let last_slash = runtime.bytes().iter().rposition(|&byte| byte == b'/')?;
            let mut path = Text::new(runtime.bytes().get(..=last_slash)?);
            Library::open(path.add(LIBRARY).add(".so.1"), 0)
        };
        let library = libraries::path_of(LIBRARY.as_bytes())
            .and_then(|path| Library::open(&path, 0))
            .or_else(beside_runtime)
            .or_else(|| Library::open(Text::new(LIBRARY).add(".so.1"), 0))?;
        Self::of(|name| library.symbol(name))
    }

    /// Describes a GPU to the library, which never forgets one. `name` is like `gfx942`, and ends in a zero.
    pub fn register(self, name: &[u8; 8], shape: Shape) -> Option<Model> {
        let (mut handle, info) = (0, AgentInfo { name: name.as_ptr().cast(), shape });
        // SAFETY: the name is a C string, which the library copies.
        if !name.ends_with(&[0]) || unsafe { (self.register_agent)(&raw mut handle, &info) } != 0 {
            return None;
        }
        let profile = Profile { agent: handle, events: ptr::null(), count: 0 };
        let blocks = COUNTER_BLOCKS.map(|name| {
            let mut query = BlockQuery { name: name.as_ptr(), id: 0, instances: 0 };
            // SAFETY: this attribute takes such a query, and reads no event.
            let status = unsafe { (self.get_info)(&profile, INFO_BLOCK_ID, &raw mut query) };
            if status == SUCCESS { [query.id, query.instances] } else { [0; 2] }
        });
        Some(Model { library: self, handle, blocks })
    }
}

/// Where one event's values go as they are decoded.
#[derive(Clone, Copy, Default)]
struct Destination {
    event: Event,
    instances: u64,
    start: usize,
    has_channels: bool,
}

struct Decoding<'a> {
    destinations: &'a [Destination],
    values: &'a mut [u64],
}

impl Decoding<'_> {
    fn add(&mut self, event: Event, value: u64) -> Option<()> {
        let key = |event: Event| [event.block, event.number, event.flags];
        let to = self.destinations.iter().find(|it| key(it.event) == key(event))?;
        let ([sum, min, max, units], channels) =
            self.values.get_mut(to.start..)?.split_first_chunk_mut::<{ Counts::TOTALS }>()?;
        if to.has_channels {
            // The library gives all the instances of one chiplet before those of the next.
            let chiplet = units.checked_div(to.instances)?;
            let channel = chiplet * to.instances + u64::from(event.instance);
            *channels.get_mut(..MAX_CHANNELS)?.get_mut(channel as usize)? = value;
        }
        *min = if *units == 0 { value } else { value.min(*min) };
        (*sum, *max, *units) = (sum.wrapping_add(value), value.max(*max), *units + 1);
        Some(())
    }
}

impl Model {
    /// The first instance of a `planned` event, and how many there are.
    fn event(&self, planned: PlannedEvent) -> Option<(Event, u32)> {
        let [block, instances] = *self.blocks.get(usize::from(planned.block))?;
        let flags = if planned.is_accumulated { ACCUMULATE_EVERY_CYCLE } else { 0 };
        let event = Event { instance: 0, number: planned.number.into(), flags, block };
        (instances > 0).then_some((event, instances))
    }

    /// Packets that count a `group` of events on the GPU `agent`.
    pub fn create(
        &self,
        runtime: Runtime,
        agent: u64,
        group: impl Iterator<Item = PlannedEvent>,
    ) -> Option<Packets> {
        let (mut events, mut count) = ([Event::default(); MAX_GROUP_EVENTS * MAX_INSTANCES], 0);
        for planned in group {
            let (event, instances) = self.event(planned)?;
            for instance in 0..instances {
                *events.get_mut(count)? = Event { instance, ..event };
                count += 1;
            }
        }
        let profile = Profile { agent: self.handle, events: events.as_ptr(), count: count as u32 };
        let mut packets = Packets { handle: 0, words: [[0; 8]; 3] };
        let (handle, words, none) =
            (&raw mut packets.handle, &raw mut packets.words, ptr::null_mut());
        // SAFETY: the results have room, the events are copied, and the callbacks are never unloaded.
        let create =
            || unsafe { (self.library.create)(handle, words, profile, allocate, free, copy, none) };
        (with_memory(runtime, agent, create) == SUCCESS).then_some(packets)
    }

    /// # Safety
    /// `handle` came from [`Self::create`], and none of its packets is in a queue.
    pub unsafe fn delete(&self, runtime: Runtime, handle: u64) {
        // SAFETY: the caller vouches for it.
        with_memory(runtime, 0, || unsafe { (self.library.delete)(handle) });
    }

    /// The [`Counts::values`] that the packets with this `handle` have read for their `group`.
    pub fn decode<'a>(
        &self,
        handle: u64,
        group: impl Iterator<Item = PlannedEvent>,
        zeros: &'a mut [u64; Counts::MAX_VALUES],
    ) -> Option<&'a [u64]> {
        unsafe extern "C" fn add(event: Event, _: u64, value: u64, decoding: *mut c_void) -> u32 {
            // SAFETY: the iteration below passes its decoding.
            let added = unsafe { &mut *decoding.cast::<Decoding>() }.add(event, value);
            if added.is_some() { SUCCESS } else { OUT_OF_RESOURCES }
        }
        let (mut destinations, mut length) = ([Destination::default(); MAX_GROUP_EVENTS], 0);
        for (destination, planned) in destinations.iter_mut().zip(group) {
            let ((event, instances), has_channels) = (self.event(planned)?, planned.has_channels);
            *destination =
                Destination { event, instances: instances.into(), start: length, has_channels };
            length += Counts::TOTALS + if has_channels { MAX_CHANNELS } else { 0 };
        }
        let values = zeros.get_mut(..length)?;
        let mut decoding = Decoding { destinations: &destinations, values };
        // SAFETY: the library refuses a handle that it does not know, and the decoding outlives the call.
        let status = unsafe { (self.library.each_value)(handle, add, (&raw mut decoding).cast()) };
        zeros.get(..length).filter(|_| status == SUCCESS)
    }
}

/// # Safety
/// This is a forked child, which has one thread.
pub unsafe fn in_forked_child() {
    // SAFETY: the caller vouches that no other thread holds it.
    unsafe { CALLER.force_unlock() };
}
