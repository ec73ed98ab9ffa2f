//! The calls of the target's HSA runtime that probing needs. A GPU's memory is reached only by them.

use core::ffi::{CStr, c_char, c_void};
use core::mem::transmute;
use core::ptr;

use latchprof_wire::{Image, Loaded};

use crate::libraries::OwnMemory;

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
type Each = unsafe extern "C" fn(u64, *mut c_void) -> Status;
type EachOf = unsafe extern "C" fn(u64, u64, *mut c_void) -> Status;
pub type Freeze = unsafe extern "C" fn(u64, *const c_char) -> Status;
pub type Destroy = unsafe extern "C" fn(u64) -> Status;

pub const FREEZE: &CStr = c"hsa_executable_freeze";
pub const DESTROY: &CStr = c"hsa_executable_destroy";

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

#[derive(Clone, Copy)]
pub struct Hsa {
    init: unsafe extern "C" fn() -> Status,
    extension: unsafe extern "C" fn(u16, u16, usize, *mut Loader) -> Status,
    executable_info: GetInfo,
    copy: unsafe extern "C" fn(u64, u64, usize) -> Status,
    create_reader: unsafe extern "C" fn(*const u8, usize, *mut u64) -> Status,
    destroy_reader: Destroy,
    create: unsafe extern "C" fn(u32, u32, *const c_char, *mut u64) -> Status,
    load: unsafe extern "C" fn(u64, u64, u64, *const c_char, *mut u64) -> Status,
    pub freeze: Freeze,
    pub destroy: Destroy,
    each_region: unsafe extern "C" fn(u64, Each, *mut c_void) -> Status,
    region_info: GetInfo,
    allocate: unsafe extern "C" fn(u64, usize, *mut u64) -> Status,
    pub free: Destroy,
    loader: Loader,
}

fn check(status: Status) -> Result<()> {
    if status <= BREAK { Ok(()) } else { Err(status) }
}

/// 0 if the runtime will not say. No attribute that is asked for has more than 64 bits.
fn info(get: GetInfo, handle: u64, attribute: u32) -> u64 {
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
    // SAFETY: as above.
    unsafe { each::<F>(handle, visit) }
}

fn callbacks<F: FnMut(u64)>(visit: &mut F) -> (Each, EachOf, *mut c_void) {
    (each::<F>, each_of::<F>, ptr::from_mut(visit).cast())
}

impl Hsa {
    #[expect(clippy::missing_transmute_annotations)]
    pub fn of(image: &Image<OwnMemory>) -> Option<Self> {
        let function = |name| {
            image.symbol(name).map(|address| ptr::with_exposed_provenance::<()>(address.0 as usize))
        };
        // SAFETY: each has the signature that the HSA specification gives it.
        unsafe {
            Some(Self {
                init: transmute(function(c"hsa_init")?),
                extension: transmute(function(c"hsa_system_get_major_extension_table")?),
                executable_info: transmute(function(c"hsa_executable_get_info")?),
                copy: transmute(function(c"hsa_memory_copy")?),
                create_reader: transmute(function(c"hsa_code_object_reader_create_from_memory")?),
                destroy_reader: transmute(function(c"hsa_code_object_reader_destroy")?),
                create: transmute(function(c"hsa_executable_create_alt")?),
                load: transmute(function(c"hsa_executable_load_agent_code_object")?),
                freeze: transmute(function(FREEZE)?),
                destroy: transmute(function(DESTROY)?),
                each_region: transmute(function(c"hsa_agent_iterate_regions")?),
                region_info: transmute(function(c"hsa_region_get_info")?),
                allocate: transmute(function(c"hsa_memory_allocate")?),
                free: transmute(function(c"hsa_memory_free")?),
                loader: Loader::default(),
            })
        }
    }

    pub fn is_open(&self) -> bool {
        self.loader.each_executable.is_some()
    }

    /// Fails unless the program has started the runtime. Starting it once more waits until that is
    /// complete, and keeps it from shutting down under us.
    pub fn open(&mut self) -> Result<()> {
        let mut loader = Loader::default();
        // SAFETY: the table has the size given.
        unsafe {
            check((self.extension)(LOADER_EXTENSION, 1, size_of::<Loader>(), &raw mut loader))?;
            check((self.init)())?;
        }
        self.loader = loader;
        Ok(())
    }

    /// Shows `visit` each code object that is ready to run.
    pub fn each_loaded(&self, mut visit: impl FnMut(Loaded)) -> Result<()> {
        let Loader {
            each_object: Some(each_object),
            object_info: Some(get),
            each_executable: Some(each_executable),
            ..
        } = self.loader
        else {
            return Err(NOT_INITIALIZED);
        };
        let mut of_executable = |executable| {
            let mut of_object = |object| {
                let [agent, base, bytes, file, file_bytes] =
                    [info::AGENT, info::DELTA, info::BYTES, info::FILE, info::FILE_BYTES]
                        .map(|own| info(get, object, own));
                visit(Loaded { executable, agent, base, bytes, file, file_bytes, serial: 0 })
            };
            let (_, callback, closure) = callbacks(&mut of_object);
            if info(self.executable_info, executable, EXECUTABLE_STATE) == FROZEN.into() {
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
        check(unsafe { (self.copy)(to, from, bytes) })
    }

    /// Returns its executable and its base.
    pub fn load(&self, agent: u64, file: &[u8]) -> Result<(u64, u64)> {
        let (mut reader, mut executable, mut object) = (0, 0, 0);
        let get = self.loader.object_info.ok_or(NOT_INITIALIZED)?;
        // SAFETY: each handle is used between its making and its destruction.
        unsafe {
            check((self.create_reader)(file.as_ptr(), file.len(), &raw mut reader))?;
            let result = check((self.create)(
                FULL_PROFILE,
                DEFAULT_ROUNDING,
                ptr::null(),
                &raw mut executable,
            ))
            .and_then(|()| {
                check((self.load)(executable, agent, reader, ptr::null(), &raw mut object))
                    .and_then(|()| check((self.freeze)(executable, ptr::null())))
                    .inspect_err(|_| _ = (self.destroy)(executable))
            });
            (self.destroy_reader)(reader);
            result.map(|()| (executable, info(get, object, info::DELTA)))
        }
    }

    /// In the GPU's own memory.
    pub fn allocate(&self, agent: u64, bytes: u64) -> Result<u64> {
        let (mut found, mut address) = (None, 0);
        let mut consider = |region| {
            let [segment, flags, allows] = [REGION_SEGMENT, REGION_FLAGS, REGION_ALLOWS_ALLOCATION]
                .map(|own| info(self.region_info, region, own));
            found = found
                .or((segment == 0 && flags & u64::from(COARSE_GRAINED) != 0 && allows != 0)
                    .then_some(region));
        };
        let (callback, _, closure) = callbacks(&mut consider);
        // SAFETY: the closure outlives the call, and the region is one that it has given.
        unsafe {
            check((self.each_region)(agent, callback, closure))?;
            check((self.allocate)(
                found.ok_or(OUT_OF_RESOURCES)?,
                bytes as usize,
                &raw mut address,
            ))?;
        }
        Ok(address)
    }
}
