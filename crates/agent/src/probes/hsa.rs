//! The calls of the target's HSA runtime that probing needs. A GPU's memory is reached only by them.

use core::ffi::{c_char, c_void};
use core::ptr;

use latchprof_loaded_elf::Image;
use latchprof_wire::{HSA_AGENT_INFO_NAME, HSA_AMD_AGENT_INFO_CHIP_ID, LoadedObject, model_key};

use crate::function_table::function_table;
use crate::libraries::{self, OwnMemory};
use crate::{calls, hsa_table};

/// The runtime's statuses. Success is 0.
pub type Status = u32;
pub type Result<T> = core::result::Result<T, Status>;
const BREAK: Status = 1;
pub const INVALID_ARGUMENT: Status = 0x1001;
pub const OUT_OF_RESOURCES: Status = 0x1008;
pub const NOT_INITIALIZED: Status = 0x100b;

const LOADER_EXTENSION: u16 = 0x201;
const EXECUTABLE_STATE: u32 = 2;
const FROZEN: u32 = 1;
const FULL_PROFILE: u32 = 1;
const DEFAULT_ROUNDING: u32 = 0;
const REGION_SEGMENT: u32 = 0;
const REGION_FLAGS: u32 = 1;
const REGION_ALLOWS_ALLOCATION: u32 = 5;
const COARSE_GRAINED: u32 = 4;

mod info {
    pub const AGENT: u32 = 3;
    pub const FILE: u32 = 5;
    pub const FILE_BYTES: u32 = 6;
    pub const DELTA: u32 = 8;
    pub const BYTES: u32 = 10;
}

type GetInfo = unsafe extern "C" fn(u64, u32, *mut c_void) -> Status;
pub type Each = unsafe extern "C" fn(u64, *mut c_void) -> Status;
type EachOf = unsafe extern "C" fn(u64, u64, *mut c_void) -> Status;

/// Version 1.03 of the loader's extension.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Loader {
    queries: [usize; 3],
    each_object: Option<unsafe extern "C" fn(u64, EachOf, *mut c_void) -> Status>,
    object_info: Option<GetInfo>,
    reader_from_file: usize,
    each_executable: Option<unsafe extern "C" fn(Each, *mut c_void) -> Status>,
}

function_table! {
    Api {
        init: c"hsa_init"(),
        extension: c"hsa_system_get_major_extension_table"(u16, u16, usize, *mut c_void),
        executable_info: c"hsa_executable_get_info"(u64, u32, *mut c_void),
        agent_info: c"hsa_agent_get_info"(u64, u32, *mut c_void),
        copy: c"hsa_memory_copy"(u64, u64, usize),
        create_reader: c"hsa_code_object_reader_create_from_memory"(*const u8, usize, *mut u64),
        destroy_reader: c"hsa_code_object_reader_destroy"(u64),
        create: c"hsa_executable_create_alt"(u32, u32, *const c_char, *mut u64),
        load: c"hsa_executable_load_agent_code_object"(u64, u64, u64, *const c_char, *mut u64),
        freeze: c"hsa_executable_freeze"(u64, *const c_char),
        destroy: c"hsa_executable_destroy"(u64),
        each_region: c"hsa_agent_iterate_regions"(u64, Each, *mut c_void),
        region_info: c"hsa_region_get_info"(u64, u32, *mut c_void),
        allocate: c"hsa_memory_allocate"(u64, usize, *mut u64),
        free: c"hsa_memory_free"(u64),
    }
    optional {}
}

/// The functions of the target's runtime, and those of its loader once it has been opened.
#[derive(Clone, Copy)]
pub struct Hsa {
    pub api: Api,
    loader: Loader,
}

pub fn check(status: Status) -> Result<()> {
    if status <= BREAK { Ok(()) } else { Err(status) }
}

/// An attribute of up to 64 bits, or 0 if the runtime will not say.
pub fn info(get: GetInfo, handle: u64, attribute: u32) -> u64 {
    let mut value = 0_u64;
    // SAFETY: the handle is one that the runtime has just given, and the value has room.
    unsafe { get(handle, attribute, (&raw mut value).cast()) };
    value
}

unsafe extern "C" fn each<F: FnMut(u64)>(handle: u64, visit: *mut c_void) -> Status {
    // SAFETY: the caller of the iteration passed its closure.
    unsafe { (*visit.cast::<F>())(handle) };
    0
}

unsafe extern "C" fn each_of<F: FnMut(u64)>(_: u64, handle: u64, visit: *mut c_void) -> Status {
    // SAFETY: the caller of the iteration passed its closure.
    unsafe { each::<F>(handle, visit) }
}

/// The two kinds of callback that call `visit` with each handle, and the argument to give with them.
pub fn callbacks<F: FnMut(u64)>(visit: &mut F) -> (Each, EachOf, *mut c_void) {
    (each::<F>, each_of::<F>, ptr::from_mut(visit).cast())
}

impl Hsa {
    /// The runtime that the program has loaded, if it has.
    pub fn find() -> Option<Self> {
        let in_image = |image: &Image<OwnMemory>| {
            Api::of(|name| Some(calls::unwrapped(image.symbol(name)?.0)))
        };
        let api = libraries::find_in(hsa_table::LIBRARY, in_image)?;
        Some(Self { api, loader: Loader::default() })
    }

    /// Whether [`Self::open`] has succeeded.
    pub fn is_open(&self) -> bool {
        self.loader.each_executable.is_some()
    }

    /// Gets the loader's functions, if the program has started the runtime. Starting it once more
    /// waits until that is complete, and keeps it from shutting down under us.
    pub fn open(&mut self) -> Result<()> {
        let mut loader = Loader::default();
        // SAFETY: the table has the size given.
        unsafe {
            let table = (&raw mut loader).cast();
            check((self.api.extension)(LOADER_EXTENSION, 1, size_of::<Loader>(), table))?;
            check((self.api.init)())?;
        }
        self.loader = loader;
        Ok(())
    }

    fn model_of(&self, agent: u64) -> u64 {
        let mut name = [0; 64];
        // SAFETY: the handle is one that the runtime has just given, and the name has room.
        unsafe { (self.api.agent_info)(agent, HSA_AGENT_INFO_NAME, name.as_mut_ptr().cast()) };
        model_key(&name, info(self.api.agent_info, agent, HSA_AMD_AGENT_INFO_CHIP_ID) as u32)
    }

    /// Shows `visit` each code object that is ready to run.
    pub fn each_loaded(&self, mut visit: impl FnMut(LoadedObject)) -> Result<()> {
        let each_object = self.loader.each_object.ok_or(NOT_INITIALIZED)?;
        let get = self.loader.object_info.ok_or(NOT_INITIALIZED)?;
        let each_executable = self.loader.each_executable.ok_or(NOT_INITIALIZED)?;
        let mut of_executable = |executable| {
            let mut of_object = |object| {
                let [agent, base, bytes, file, file_bytes] =
                    [info::AGENT, info::DELTA, info::BYTES, info::FILE, info::FILE_BYTES]
                        .map(|attribute| info(get, object, attribute));
                let model = self.model_of(agent);
                visit(LoadedObject {
                    executable,
                    agent,
                    model,
                    base,
                    bytes,
                    file,
                    file_bytes,
                    serial: 0,
                })
            };
            let (_, callback, closure) = callbacks(&mut of_object);
            if info(self.api.executable_info, executable, EXECUTABLE_STATE) == FROZEN.into() {
                // SAFETY: the runtime keeps the executable meanwhile, and the closure outlives the call.
                unsafe { each_object(executable, callback, closure) };
            }
        };
        let (callback, _, closure) = callbacks(&mut of_executable);
        // SAFETY: the closure outlives the call.
        check(unsafe { each_executable(callback, closure) })
    }

    /// # Safety
    /// Both ranges exist, and the program does not use the first for anything else.
    pub unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for them.
        check(unsafe { (self.api.copy)(to, from, bytes) })
    }

    /// Loads the code object `file` on the GPU `agent`, and returns its executable and its base.
    pub fn load(&self, agent: u64, file: &[u8]) -> Result<(u64, u64)> {
        let (mut reader, mut executable, mut object) = (0, 0, 0);
        let get = self.loader.object_info.ok_or(NOT_INITIALIZED)?;
        let Api { create, load, freeze, destroy, .. } = self.api;
        // SAFETY: each handle is used between its making and its destruction.
        unsafe {
            check((self.api.create_reader)(file.as_ptr(), file.len(), &raw mut reader))?;
            let options = ptr::null();
            let mut result =
                check(create(FULL_PROFILE, DEFAULT_ROUNDING, options, &raw mut executable));
            if result.is_ok() {
                result = check(load(executable, agent, reader, options, &raw mut object))
                    .and_then(|()| check(freeze(executable, options)))
                    .inspect_err(|_| _ = destroy(executable));
            }
            (self.api.destroy_reader)(reader);
            result.map(|()| (executable, info(get, object, info::DELTA)))
        }
    }

    /// Allocates `bytes` in the own memory of the GPU `agent`.
    pub fn allocate(&self, agent: u64, bytes: u64) -> Result<u64> {
        let (mut found, mut address) = (None, 0);
        let mut consider = |region| {
            let [segment, flags, allows] = [REGION_SEGMENT, REGION_FLAGS, REGION_ALLOWS_ALLOCATION]
                .map(|attribute| info(self.api.region_info, region, attribute));
            if segment == 0 && flags & u64::from(COARSE_GRAINED) != 0 && allows != 0 {
                found = found.or(Some(region));
            }
        };
        let (callback, _, closure) = callbacks(&mut consider);
        // SAFETY: the closure outlives the call, and the region is one that it has given.
        unsafe {
            check((self.api.each_region)(agent, callback, closure))?;
            let region = found.ok_or(OUT_OF_RESOURCES)?;
            check((self.api.allocate)(region, bytes as usize, &raw mut address))?;
        }
        Ok(address)
    }
}
