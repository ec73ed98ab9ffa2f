//! Starting and ending the low-level API.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32};

use crate::status::{EINVAL, ENOINIT, Outcome, number, require};
use crate::{options, set_table, threads};

const LOW_LEVEL: c_int = 1;
pub const THREAD_LEVEL: c_int = 4;

pub const VERSION_6_0: c_int = 0x0600_0000;
pub const VERSION_7_0: c_int = 0x0700_0000;
pub const VERSION_7_1: c_int = 0x0701_0000;
pub const VERSION_7_2: c_int = 0x0702_0000;
/// Its header differs from 7.2's only in this number.
const VERSION_7_3: c_int = 0x0703_0000;

static LEVEL: AtomicI32 = AtomicI32::new(0);
static VERSION: AtomicI32 = AtomicI32::new(0);
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// The version whose header the program was compiled with, which decides the layouts of structs.
/// None if it has not said.
pub fn stated_version() -> Option<c_int> {
    Some(VERSION.load(Relaxed)).filter(|&version| version != 0)
}

pub fn require_started() -> Outcome {
    require(LEVEL.load(Relaxed) != 0, ENOINIT)
}

/// Whether it is new.
pub fn add_level(level: c_int) -> bool {
    LEVEL.fetch_or(level, Relaxed) & level == 0
}

/// Maps all our code now, so that the first call of a function is no page fault in someone's count.
fn map_own_code() {
    unsafe extern "C" {
        static __ehdr_start: u8;
        static _etext: u8;
    }
    let (start, end) = (&raw const __ehdr_start, &raw const _etext);
    let bytes = end.addr().saturating_sub(start.addr());
    // SAFETY: this advice changes no memory, and merely fails before Linux 5.14.
    unsafe { libc::madvise(start.cast_mut().cast(), bytes, libc::MADV_POPULATE_READ) };
}

fn start() {
    if add_level(LOW_LEVEL) {
        PROCESS.store(std::process::id(), Relaxed);
        map_own_code();
    }
    threads::register();
}

/// PAPI's high-level and rate calls start the library and its thread support themselves.
pub(crate) fn note_high_level_use() {
    start();
    threads::identify_by_kernel();
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_library_init(version: c_int) -> c_int {
    number(|| {
        require(
            [VERSION_6_0, VERSION_7_0, VERSION_7_1, VERSION_7_2, VERSION_7_3].contains(&version),
            EINVAL,
        )?;
        // A forked child starts afresh.
        if ![0, std::process::id()].contains(&PROCESS.load(Relaxed)) {
            PAPI_shutdown();
        }
        VERSION.store(version, Relaxed);
        start();
        Ok(version)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_is_initialized() -> c_int {
    LEVEL.load(Relaxed)
}

/// Regions go on.
#[unsafe(no_mangle)]
pub extern "C" fn PAPI_shutdown() {
    LEVEL.store(0, Relaxed);
    PROCESS.store(0, Relaxed);
    set_table::destroy_all();
    threads::forget_identities();
    options::reset();
}
