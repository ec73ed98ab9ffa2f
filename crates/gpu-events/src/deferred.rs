//! Runtimes that put launches into the GPU's queue later, from a thread of their own. A reading cannot
//! wait for those, so they would count for whatever region came next.

use std::ffi::{CStr, c_int, c_void};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use latchprof_loaded_elf::{Image, Memory, ProcessAddress};

const OPENCL: &str = "OpenCL launches its kernels later than their calls, so they cannot be given to a \
    region or a set; use `latchprof record --counters`";
const INDIRECT: &str = "with AMD_DIRECT_DISPATCH=0, HIP launches its kernels later than their calls, so \
    they cannot be given to a region or a set; unset it";

struct OwnMemory;

impl Memory for OwnMemory {
    fn bytes<const N: usize>(&self, address: ProcessAddress) -> Option<[u8; N]> {
        // SAFETY: it is used only on the tables of a library that the loader holds, which are mapped.
        Some(unsafe { std::ptr::with_exposed_provenance::<[u8; N]>(address.0 as usize).read() })
    }
}

#[derive(Default)]
struct Libraries {
    has_opencl: bool,
    has_other_runtime: bool,
    calls_opencl: bool,
}

/// Calls `each` for the loaded libraries until it returns true.
fn visit<F: FnMut(&libc::dl_phdr_info) -> bool>(mut each: F) {
    unsafe extern "C" fn call<F: FnMut(&libc::dl_phdr_info) -> bool>(
        info: *mut libc::dl_phdr_info,
        _: usize,
        each: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a library, and the closure that it was given below.
        unsafe { (*each.cast::<F>())(&*info).into() }
    }
    // SAFETY: the closure outlives the iteration.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut each).cast()) };
}

/// hwloc loads OpenCL into many MPI programs only to list the GPUs, so its presence is not enough.
fn uses_opencl() -> bool {
    let mut found = Libraries::default();
    visit(|info| {
        // SAFETY: the loader gives each library a name.
        let name = unsafe { CStr::from_ptr(info.dlpi_name) }.to_string_lossy();
        found.has_opencl |= name.contains("libamdocl");
        found.has_other_runtime |= name.contains("libamdhip") || name.contains("libomptarget");
        false
    });
    if found.has_opencl && found.has_other_runtime {
        visit(|info| {
            let headers = ProcessAddress(info.dlpi_phdr.expose_provenance() as u64);
            let image = Image::new(&OwnMemory, info.dlpi_addr, headers, info.dlpi_phnum);
            // SAFETY: a symbol's name is a C string.
            let name = |at: ProcessAddress| unsafe {
                CStr::from_ptr(std::ptr::with_exposed_provenance(at.0 as usize))
            };
            found.calls_opencl =
                image.imports().any(|it| name(it.name) == c"clEnqueueNDRangeKernel");
            found.calls_opencl
        });
    }
    found.has_opencl && (found.calls_opencl || !found.has_other_runtime)
}

/// Why this process's kernels cannot be counted for its regions and sets, if they are deferred.
pub fn cause() -> Option<&'static str> {
    static IS_INDIRECT: LazyLock<bool> = LazyLock::new(|| {
        std::env::var_os("AMD_DIRECT_DISPATCH").is_some_and(|it| it == "0" || it == "false")
    });
    static LOADS: AtomicU64 = AtomicU64::new(0);
    static USES_OPENCL: AtomicBool = AtomicBool::new(false);
    let mut loads = 0;
    visit(|info| {
        loads = info.dlpi_adds;
        true
    });
    if LOADS.load(Relaxed) != loads {
        USES_OPENCL.store(uses_opencl(), Relaxed);
        LOADS.store(loads, Relaxed);
    }
    IS_INDIRECT.then_some(INDIRECT).or(USES_OPENCL.load(Relaxed).then_some(OPENCL))
}
