//! The settings that can be made, and the options that can be read.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use latchprof_host_counters::Modes;

use crate::status::{EINVAL, ENOIMPL, ENOSUPP, OK, number, require, status};
use crate::{components, hardware, library};

pub const USER: c_int = 1;
const KERNEL: c_int = 2;
const SUPERVISOR: c_int = 8;
const ALL_DOMAINS: c_int = 15;
pub const AVAILABLE_DOMAINS: c_int = USER | KERNEL | SUPERVISOR;

const DEFAULT_DOMAIN: c_int = 4;
const MAX_MULTIPLEXED: c_int = 11;
pub const CLOCK_RATE: c_int = 14;
const MAX_COUNTERS: c_int = 15;
const HARDWARE_INFO: c_int = 16;
const MAX_CPUS: c_int = 18;
const LIBRARY_VERSION: c_int = 21;

static DOMAIN: AtomicI32 = AtomicI32::new(USER);

pub fn default_modes() -> Modes {
    let domain = DOMAIN.load(Relaxed);
    Modes { user: domain & USER != 0, kernel: domain & KERNEL != 0 }
}

pub fn reset() {
    DOMAIN.store(USER, Relaxed);
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_set_cmp_domain(domain: c_int, component: c_int) -> c_int {
    status(|| {
        library::require_started()?;
        require((USER..=ALL_DOMAINS).contains(&domain), EINVAL)?;
        let component = components::valid(component)?;
        let domain = if domain == ALL_DOMAINS { AVAILABLE_DOMAINS } else { domain };
        require(domain & !AVAILABLE_DOMAINS == 0, ENOSUPP)?;
        // Only perf events tell the modes apart.
        if component == 0 {
            DOMAIN.store(domain, Relaxed);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_set_domain(domain: c_int) -> c_int {
    PAPI_set_cmp_domain(domain, 0)
}

/// The level has an effect only in a debugging build of PAPI.
#[unsafe(no_mangle)]
pub extern "C" fn PAPI_set_debug(level: c_int) -> c_int {
    status(|| require((0..=2).contains(&level), EINVAL))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_opt(option: c_int, answer: Option<&mut *const c_void>) -> c_int {
    number(|| {
        if option == LIBRARY_VERSION {
            return Ok(library::stated_version().unwrap_or(library::VERSION_7_2));
        }
        library::require_started()?;
        match option {
            DEFAULT_DOMAIN => Ok(DOMAIN.load(Relaxed)),
            MAX_MULTIPLEXED => Ok(components::MOST_MULTIPLEXED),
            CLOCK_RATE => Ok(hardware::info().max_mhz),
            MAX_COUNTERS => components::counters(0),
            MAX_CPUS => Ok(hardware::info().cpus_per_node),
            HARDWARE_INFO => {
                *answer.ok_or(EINVAL)? = std::ptr::from_ref(hardware::info()).cast();
                Ok(OK)
            }
            _ => Err(ENOIMPL),
        }
    })
}
