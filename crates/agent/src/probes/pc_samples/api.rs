//! The calls of ROCr that PC sampling needs.

use core::ffi::c_void;

use latchprof_loaded_elf::Image;
use latchprof_wire::{SamplingObstacle, SamplingOffer};

use crate::function_table::function_table;
use crate::libraries::{self, OwnMemory};
use crate::probes::hsa::{Each, Result, Status, callbacks, info};
use crate::{calls, hsa_table};

const SYSTEM_EXT_VERSION_MINOR: u32 = 0x208;
/// The version of AMD's extensions in ROCm 7.0.
const ROCM_7_EXT_VERSION: u16 = 11;
const AGENT_DEVICE: u32 = 17;
const AGENT_DRIVER_NODE: u32 = 0xa004;
const DEVICE_CPU: u64 = 0;
const POOL_SEGMENT: u32 = 0;
const POOL_GLOBAL_FLAGS: u32 = 1;
const SEGMENT_GLOBAL: u64 = 0;
const AGENT_POOL_ACCESS: u32 = 0;
const ACCESS_NEVER_ALLOWED: u32 = 0;

/// Values of a pool's global flags.
pub const FINE_GRAINED: u64 = 2;
const COARSE_GRAINED: u64 = 4;

pub type CopySamples = unsafe extern "C" fn(*mut c_void, usize, *mut c_void) -> Status;
type Ready = unsafe extern "C" fn(*mut c_void, usize, usize, CopySamples, *mut c_void);

function_table! {
    Functions {
        each_offer: c"hsa_ven_amd_pcs_iterate_configuration"(u64, Each, *mut c_void),
        create: c"hsa_ven_amd_pcs_create"(u64, u32, u32, u64, usize, usize, Ready, *mut c_void, *mut u64),
        destroy: c"hsa_ven_amd_pcs_destroy"(u64),
        start: c"hsa_ven_amd_pcs_start"(u64),
        stop: c"hsa_ven_amd_pcs_stop"(u64),
        flush: c"hsa_ven_amd_pcs_flush"(u64),
        system_info: c"hsa_system_get_info"(u32, *mut c_void),
        each_agent: c"hsa_iterate_agents"(Each, *mut c_void),
        agent_info: c"hsa_agent_get_info"(u64, u32, *mut c_void),
        each_pool: c"hsa_amd_agent_iterate_memory_pools"(u64, Each, *mut c_void),
        pool_info: c"hsa_amd_memory_pool_get_info"(u64, u32, *mut c_void),
        agent_pool_info: c"hsa_amd_agent_memory_pool_get_info"(u64, u64, u32, *mut c_void),
        allocate: c"hsa_amd_memory_pool_allocate"(u64, usize, u32, *mut u64),
        free: c"hsa_amd_memory_pool_free"(u64),
    }
    optional {}
}

/// The functions of a runtime that has been started. Each `agent` is one that it has given.
#[derive(Clone, Copy)]
pub struct Pcs {
    pub functions: Functions,
}

impl Pcs {
    pub fn find() -> Result<Self> {
        let in_image = |image: &Image<OwnMemory>| {
            Functions::of(|name| Some(calls::unwrapped(image.symbol(name)?.0)))
        };
        let functions = libraries::find_in(hsa_table::LIBRARY, in_image);
        Ok(Self { functions: functions.ok_or(SamplingObstacle::OldRuntime as u32)? })
    }

    /// Whether the runtime is that of ROCm 7.0 or later.
    pub fn is_rocm_7(self) -> bool {
        let mut minor = 0_u16;
        // SAFETY: the attribute has 16 bits.
        unsafe { (self.functions.system_info)(SYSTEM_EXT_VERSION_MINOR, (&raw mut minor).cast()) };
        minor >= ROCM_7_EXT_VERSION
    }

    pub fn node_of(self, agent: u64) -> u32 {
        info(self.functions.agent_info, agent, AGENT_DRIVER_NODE) as u32
    }

    /// Shows `visit` what the driver offers, which is nothing if it has no PC sampling.
    pub fn each_offer(self, agent: u64, mut visit: impl FnMut(SamplingOffer)) {
        // SAFETY: the runtime passes the address of a configuration, where others pass a handle.
        let mut read = |address: u64| visit(unsafe { (address as *const SamplingOffer).read() });
        let (callback, _, closure) = callbacks(&mut read);
        // SAFETY: the closure outlives the call.
        unsafe { (self.functions.each_offer)(agent, callback, closure) };
    }

    /// The pool of the GPU's own memory with these global `flags`, if programs may use it.
    pub fn pool(self, agent: u64, flags: u64) -> Option<u64> {
        let mut found = None;
        let mut consider = |pool| {
            let ask = |attribute| info(self.functions.pool_info, pool, attribute);
            if ask(POOL_SEGMENT) == SEGMENT_GLOBAL && ask(POOL_GLOBAL_FLAGS) == flags {
                found = found.or(Some(pool));
            }
        };
        let (callback, _, closure) = callbacks(&mut consider);
        // SAFETY: the closure outlives the call.
        unsafe { (self.functions.each_pool)(agent, callback, closure) };
        found
    }

    /// Whether the CPU can be given access to the GPU's memory, as it can with a large BAR.
    pub fn is_in_reach_of_cpu(self, agent: u64) -> bool {
        let Some(pool) = self.pool(agent, COARSE_GRAINED) else { return false };
        let mut is_in_reach = false;
        let mut consider = |other| {
            let mut access = ACCESS_NEVER_ALLOWED;
            if info(self.functions.agent_info, other, AGENT_DEVICE) == DEVICE_CPU {
                let answer = (&raw mut access).cast();
                // SAFETY: the runtime has given both handles, and the attribute has 32 bits.
                unsafe { (self.functions.agent_pool_info)(other, pool, AGENT_POOL_ACCESS, answer) };
            }
            is_in_reach |= access != ACCESS_NEVER_ALLOWED;
        };
        let (callback, _, closure) = callbacks(&mut consider);
        // SAFETY: the closure outlives the call.
        unsafe { (self.functions.each_agent)(callback, closure) };
        is_in_reach
    }
}
