//! CUPTI's functions, and choosing the library that they come from.

use core::ffi::{c_char, c_void};
use core::ops::RangeInclusive;
use core::ptr;

use super::search;
use crate::function_table::function_table;
use crate::libraries::{self, Library};
use crate::lock::Lock;
use crate::text::{Text, bytes_at};

pub const LIBRARY: &[u8] = b"libcupti";
/// CUPTI's numbers for the domains of the driver's calls and of the runtime's.
pub const DRIVER_CALLS: u32 = 1;
pub const RUNTIME_CALLS: u32 = 2;
/// The status with which CUPTI refuses a second subscriber.
pub const ALREADY_SUBSCRIBED: u32 = 39;

const MAJORS: RangeInclusive<u32> = 12..=13;
/// CUDA 12.0 to 13.x. A later one may lay its records out anew.
const VERSIONS: RangeInclusive<u32> = 18..=139_999;

pub type Subscriber = usize;
pub type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const CallbackData);
type Requested = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type Completed = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

/// `CUpti_Activity`, with which every record begins.
#[repr(C)]
pub struct Activity {
    pub kind: u32,
}

/// The beginning of `CUpti_CallbackData`.
#[repr(C)]
pub struct CallbackData {
    /// Whether the call begins or returns.
    pub site: u32,
    name_and_arguments: [usize; 2],
    /// What the call returns.
    pub status: *const u32,
}

function_table! {
    Cupti {
        get_version: c"cuptiGetVersion"(*mut u32),
        get_result_string: c"cuptiGetResultString"(u32, *mut *const c_char),
        get_callback_name: c"cuptiGetCallbackName"(u32, u32, *mut *const c_char),
        subscribe: c"cuptiSubscribe"(*mut Subscriber, Callback, *mut c_void),
        unsubscribe: c"cuptiUnsubscribe"(Subscriber),
        enable_callback: c"cuptiEnableCallback"(u32, Subscriber, u32, u32),
        get_thread_id_type: c"cuptiGetThreadIdType"(*mut u32),
        set_thread_id_type: c"cuptiSetThreadIdType"(u32),
        register_clock: c"cuptiActivityRegisterTimestampCallback"(extern "C" fn() -> u64),
        register_callbacks: c"cuptiActivityRegisterCallbacks"(Requested, Completed),
        enable: c"cuptiActivityEnable"(u32),
        disable: c"cuptiActivityDisable"(u32),
        flush: c"cuptiActivityFlushAll"(u32),
        next_record: c"cuptiActivityGetNextRecord"(*mut u8, usize, *mut *const Activity),
        dropped_records: c"cuptiActivityGetNumDroppedRecords"(*mut c_void, u32, *mut usize),
    }
    optional {
        get_enabled_kinds: c"cuptiActivityGetEnabledKinds"(Subscriber, *mut u32, *mut u32, *mut u32),
    }
}

/// The CUPTI that the agent has loaded or found, if it has.
pub static CUPTI: Lock<Option<Cupti>> = Lock::new(None);

impl Cupti {
    /// The program's CUPTI, or else one that fits the driver. If there is none, it adds to `why`.
    pub fn load(driver_version: u32, why: &mut Text) -> Option<Self> {
        if let Some(cupti) = *CUPTI.lock() {
            return Some(cupti);
        }
        let library = match libraries::path_of(LIBRARY) {
            Some(path) => open(&path, why),
            None => find(driver_version / 1000, why),
        }?;
        if let Some(cupti) = Self::of(|name| library.symbol(name)) {
            let mut version = 0;
            // SAFETY: it is writable.
            let status = unsafe { (cupti.get_version)(&raw mut version) };
            if status != 0 {
                cupti.explain(status, why);
                return None;
            } else if VERSIONS.contains(&version) {
                return Some(*CUPTI.lock().insert(cupti));
            }
        }
        why.add("the program's CUPTI is not that of CUDA 12 or 13, which latchprof needs.");
        None
    }

    /// The name of a call, without the release that it may end in, as `cudaMalloc_v3020` does.
    pub fn call_name(&self, domain: u32, call: u32) -> &'static [u8] {
        let mut name = ptr::null();
        // SAFETY: it leaves null or gives a string constant.
        let name = unsafe {
            (self.get_callback_name)(domain, call, &raw mut name);
            bytes_at(name)
        };
        let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        let stem = name.get(..name.len() - digits).and_then(|stem| stem.strip_suffix(b"_v"));
        stem.filter(|_| digits >= 4).unwrap_or(name)
    }

    /// Adds what `status` means, and what to do about it.
    pub fn explain(&self, status: u32, why: &mut Text) {
        let mut name = ptr::null();
        // SAFETY: it leaves null or gives a string constant.
        let name = unsafe {
            (self.get_result_string)(status, &raw mut name);
            bytes_at(name)
        };
        why.add("CUPTI would not start, with error ").number(status);
        if !name.is_empty() {
            why.add(" (").add(name).add(")");
        }
        why.add(". ");
        why.add(match status {
            8 => "It needs some free memory on the GPU and the host.",
            35 | 40 => {
                "The driver lets only root profile: see NVreg_RestrictProfilingToAdminUsers."
            }
            27 | 33 | 41..=45 => "It cannot trace this GPU as it is set up.",
            _ => {
                "That usually means that it does not fit the driver or the GPU: see that \
                `nvidia-smi` works, and use the CUPTI of the CUDA version that it shows."
            }
        });
    }
}

fn open(path: &Text, why: &mut Text) -> Option<Library> {
    Library::open(path, 0).or_else(|| {
        // SAFETY: the message lasts until this thread's next call to the loader.
        why.add("cannot load CUPTI: ").add(unsafe { bytes_at(libc::dlerror()) }).add(".");
        None
    })
}

/// A driver works with the CUPTI of its own major version and with older ones.
fn find(driver_major: u32, why: &mut Text) -> Option<Library> {
    let majors = || MAJORS.rev().filter(move |&major| major <= driver_major);
    let Some(newest) = majors().next() else {
        why.add("the NVIDIA driver is older than CUDA 12, which latchprof needs.");
        return None;
    };
    let places: [fn(u32) -> Option<Text>; 3] =
        [search::in_python, search::beside_cuda, search::in_toolkit];
    if let Some(path) = places.into_iter().find_map(|place| majors().find_map(place)) {
        return open(&path, why);
    }
    majors().find_map(|major| Library::open(&search::file_name(major), 0)).or_else(|| {
        why.add("the program uses CUDA, and there is no CUPTI for its driver. Install one with ");
        why.add("`pip install nvidia-cuda-cupti").add(if newest == 12 { "-cu12" } else { "" });
        why.add("`, in the program's Python environment or with --user, and record again.");
        None
    })
}
