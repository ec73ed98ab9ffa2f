//! NVTX ranges and marks.
//!
//! Each program or library that uses NVTX has a copy of it, with a table of functions that it fills
//! once, from the tool that `NVTX_INJECTION64_PATH` names. A launch names the agent there. An attach
//! comes too late for that, so it finds the tables and fills the empty ones itself.

mod calls;
mod names;
mod tables;

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_wire::{Arena, NVTX_VARIABLE};

use crate::environment::variable;
use crate::source::Source;
use crate::{cuda, libraries, session, threads};

const CALLBACKS: u32 = 1;
const TAKEN: &str = "No NVTX ranges: NVTX_INJECTION64_PATH gives them to another tool. Start the \
    program without that variable.";

static HAS_DECIDED: AtomicBool = AtomicBool::new(false);
static FILLS_TABLES: AtomicBool = AtomicBool::new(false);

type GetTable = unsafe extern "C" fn(u32, *mut *const *mut usize, *mut u32) -> c_int;

#[repr(C)]
struct Callbacks {
    bytes: usize,
    get_table: GetTable,
}

/// The functions stay in the tables for good, and do nothing between recordings.
#[unsafe(export_name = "InitializeInjectionNvtx2")]
unsafe extern "C" fn on_first_use(export: unsafe extern "C" fn(u32) -> *const c_void) -> c_int {
    threads::keeping_errno(session::join);
    // SAFETY: this is NVTX's contract with a tool. A table lists where its functions go, or null.
    unsafe {
        let Some(callbacks) = export(CALLBACKS).cast::<Callbacks>().as_ref() else { return 0 };
        for function in calls::FUNCTIONS {
            let (mut table, mut last) = (ptr::null(), 0);
            if (callbacks.get_table)(function.module, &raw mut table, &raw mut last) != 0
                && function.number < last
                && let Some(slot) = (*table.add(function.number as usize)).as_mut()
            {
                *slot = function.address();
            }
        }
    }
    1
}

/// The source of NVTX's ranges and marks.
pub struct Nvtx;

impl Source for Nvtx {
    fn start(&self, arena: Arena) {
        // Looking through every library's data is for the programs that are likely to use NVTX.
        if !HAS_DECIDED.load(Relaxed)
            && (cuda::Cuda.is_present() || libraries::has(b"libnvToolsExt"))
        {
            let tool = variable(NVTX_VARIABLE);
            HAS_DECIDED.store(true, Relaxed);
            FILLS_TABLES.store(tool.is_empty(), Relaxed);
            if !tool.is_empty() && !libraries::is_agent(tool) {
                arena.warn(TAKEN);
            }
        }
        if FILLS_TABLES.load(Relaxed) {
            tables::fill();
        }
    }

    fn stop(&self, _: Arena) {
        tables::empty();
    }

    fn reset(&self) {
        HAS_DECIDED.store(false, Relaxed);
    }
}
