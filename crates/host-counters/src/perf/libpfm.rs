//! Native events' names, through libpfm4 if it is installed.

use std::ffi::{CString, c_char, c_int};
use std::sync::OnceLock;

use perf_event_open_sys::bindings::perf_event_attr;

use super::{Counter, Modes};
use crate::library::Library;
use crate::{Unavailable, component};

const SUCCESS: c_int = 0;
const NOT_FOUND: c_int = -4;
const OS_PERF_EVENT: c_int = 1;
const LEVEL_KERNEL: c_int = 0x1;
const LEVEL_USER: c_int = 0x8;

/// `pfm_perf_encode_arg_t`.
#[repr(C)]
struct Encoding {
    attributes: *mut perf_event_attr,
    full_name: *mut *mut c_char,
    /// Zero for the first version of this struct.
    size: usize,
    index_cpu_flags_padding: [c_int; 4],
}

type Encode = unsafe extern "C" fn(*const c_char, c_int, c_int, *mut Encoding) -> c_int;

fn load() -> Option<Encode> {
    let library = Library::open(c"libpfm.so.4")?;
    // SAFETY: the signatures are those of pfmlib.h.
    unsafe {
        let initialise: unsafe extern "C" fn() -> c_int = library.function(c"pfm_initialize")?;
        if initialise() != SUCCESS {
            return None;
        }
        library.function(c"pfm_get_os_event_encoding")
    }
}

fn encoder() -> Option<Encode> {
    static ENCODER: OnceLock<Option<Encode>> = OnceLock::new();
    *ENCODER.get_or_init(load)
}

pub fn is_installed() -> bool {
    encoder().is_some()
}

pub fn encode(name: &str, modes: Modes) -> Result<Counter, Unavailable> {
    let encode = encoder().ok_or_else(|| {
        Unavailable::absent(
            "no such event; `latchprof list events` shows the names, and native ones need libpfm4",
        )
    })?;
    // libpfm4 would ignore all after a comma.
    let name =
        CString::new(name).ok().filter(|_| !name.contains(',')).ok_or_else(component::unknown)?;
    let levels = c_int::from(modes.user) * LEVEL_USER + c_int::from(modes.kernel) * LEVEL_KERNEL;
    let mut attributes = perf_event_attr::default();
    let mut encoding = Encoding {
        attributes: &raw mut attributes,
        full_name: std::ptr::null_mut(),
        size: 0,
        index_cpu_flags_padding: [0; 4],
    };
    // SAFETY: the name is a C string, and the attributes are as large as any version of them.
    match unsafe { encode(name.as_ptr(), levels, OS_PERF_EVENT, &mut encoding) } {
        SUCCESS => Ok(Counter {
            kind: attributes.type_,
            config: [attributes.config, attributes.config1, attributes.config2],
            modes: Modes {
                user: attributes.exclude_user() == 0,
                kernel: attributes.exclude_kernel() == 0,
            },
        }),
        NOT_FOUND => Err(component::unknown()),
        _ => Err(Unavailable::absent(
            "libpfm4 rejects it; check the masks and modifiers that follow its name",
        )),
    }
}
