//! Components, and `PAPI_component_info_t`.

use std::arch::x86_64::__cpuid;
use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;

use latchprof_host_counters::{COMPONENTS, Event, PRESETS, Unavailable};

use crate::library::{self, VERSION_6_0, VERSION_7_0, VERSION_7_1};
use crate::status::{ECMP, ENOCMP, Outcome, code_for, number};
use crate::text::{self, HUGE_LENGTH, MAX_LENGTH, MIN_LENGTH, field};
use crate::{events, options};

const COUNT: usize = 9;
const _: () = assert!(COUNT == COMPONENTS.len());

pub const MOST_MULTIPLEXED: c_int = 384;
const THREAD_GRANULARITY: c_int = 1;
const KERNEL_MULTIPLEXES: u32 = 1 << 4;

pub fn valid(index: c_int) -> Outcome<usize> {
    usize::try_from(index).ok().filter(|&index| index < COUNT).ok_or(ENOCMP)
}

pub fn index_of(name: &str) -> Outcome<usize> {
    COMPONENTS.iter().position(|component| component.name == name).ok_or(ENOCMP)
}

/// Each component is asked only when it is needed, since NVML is slow to start.
pub fn natives(index: usize) -> &'static Result<Vec<Event>, Unavailable> {
    static NATIVES: [OnceLock<Result<Vec<Event>, Unavailable>>; COUNT] =
        [const { OnceLock::new() }; COUNT];
    NATIVES[index].get_or_init(|| {
        let mut all = COMPONENTS[index].events()?;
        all.retain(|event| !event.name().starts_with("PAPI_"));
        Ok(all)
    })
}

/// The PMU's registers for general use, if the CPU shows any.
fn pmu_registers() -> Option<c_int> {
    let amd_has_six = __cpuid(0x8000_0001).ecx & (1 << 23) != 0;
    let intel = if __cpuid(0).eax >= 0xa { (__cpuid(0xa).eax >> 8) & 0xff } else { 0 };
    Some(if amd_has_six { 6 } else { intel as c_int }).filter(|&count| count > 0)
}

/// How many events can be counted at once. Programs take zero to mean that PAPI does not work.
pub fn counters(index: c_int) -> Outcome<c_int> {
    let index = valid(index).map_err(|_| ECMP)?;
    let events = || natives(index).as_ref().map_or(0, |events| events.len() as c_int);
    Ok((index == 0).then(pmu_registers).flatten().unwrap_or_else(events))
}

/// The versions differ in the length of the reason, the words after it, and the list of PMUs.
#[repr(C)]
struct Info<const REASON: usize, const ADDED: usize, const PMUS: usize> {
    name: [u8; MAX_LENGTH],
    short_name: [u8; MIN_LENGTH],
    description: [u8; MAX_LENGTH],
    versions: [[u8; MIN_LENGTH]; 3],
    disabled_reason: [u8; REASON],
    disabled: c_int,
    /// The last is `initialized`.
    added: [c_int; ADDED],
    index: c_int,
    counters: c_int,
    multiplexed_counters: c_int,
    presets: c_int,
    natives: c_int,
    default_and_available_domains: [c_int; 2],
    default_and_available_granularities: [c_int; 2],
    signal_and_type: [c_int; 2],
    pmu_names: [usize; PMUS],
    reserved: [c_int; 8],
    flags: u32,
}

type Info6_0 = Info<MAX_LENGTH, 0, 40>;
type Info7_0 = Info<HUGE_LENGTH, 1, 80>;
type Info7_2 = Info<HUGE_LENGTH, { HUGE_LENGTH / 4 + 2 }, 80>;

const _: () = assert!(size_of::<Info6_0>() == 1048);
const _: () = assert!(size_of::<Info7_0>() == 2272);
const _: () = assert!(size_of::<Info7_2>() == 3296);

impl<const REASON: usize, const ADDED: usize, const PMUS: usize> Info<REASON, ADDED, PMUS> {
    fn of(index: usize) -> Box<Self> {
        let (component, natives, is_cpu) = (&COMPONENTS[index], natives(index), index == 0);
        let obstacle = match natives {
            Ok(events) if events.iter().any(|event| event.check().is_ok()) => None,
            Ok(events) => events.first().and_then(|event| event.check().err()),
            Err(reason) => Some(reason.clone()),
        };
        let presets = (0..PRESETS.len())
            .filter(|&preset| is_cpu && events::query(events::preset_code(preset)).is_ok());
        let counters = counters(index as c_int).unwrap_or(0);
        Box::new(Self {
            name: field(component.name),
            short_name: field(if is_cpu { "perf" } else { component.name }),
            description: field(component.about),
            versions: [field(env!("CARGO_PKG_VERSION")), field(""), field("")],
            disabled_reason: field(&obstacle.as_ref().map(ToString::to_string).unwrap_or_default()),
            disabled: obstacle.map_or(0, code_for),
            added: std::array::from_fn(|word| (word + 1 == ADDED).into()),
            index: index as c_int,
            counters,
            multiplexed_counters: if is_cpu { MOST_MULTIPLEXED } else { counters },
            presets: presets.count() as c_int,
            natives: natives.as_ref().map_or(0, |events| events.len() as c_int),
            default_and_available_domains: [options::USER, options::AVAILABLE_DOMAINS],
            default_and_available_granularities: [THREAD_GRANULARITY; 2],
            signal_and_type: [0; 2],
            pmu_names: [0; PMUS],
            reserved: [0; 8],
            flags: if is_cpu { KERNEL_MULTIPLEXES } else { 0 },
        })
    }

    fn cached(cache: &'static [OnceLock<Box<Self>>; COUNT], index: usize) -> *const c_void {
        (&raw const **cache[index].get_or_init(|| Self::of(index))).cast()
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_component_info(index: c_int) -> *const c_void {
    static FOR_6_0: [OnceLock<Box<Info6_0>>; COUNT] = [const { OnceLock::new() }; COUNT];
    static FOR_7_0: [OnceLock<Box<Info7_0>>; COUNT] = [const { OnceLock::new() }; COUNT];
    static FOR_7_2: [OnceLock<Box<Info7_2>>; COUNT] = [const { OnceLock::new() }; COUNT];
    match (valid(index), library::stated_version()) {
        (Err(_), _) => std::ptr::null(),
        (Ok(index), Some(VERSION_6_0)) => Info::cached(&FOR_6_0, index),
        (Ok(index), Some(VERSION_7_0 | VERSION_7_1)) => Info::cached(&FOR_7_0, index),
        (Ok(index), _) => Info::cached(&FOR_7_2, index),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_num_components() -> c_int {
    COUNT as c_int
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_get_component_index(name: *const c_char) -> c_int {
    // SAFETY: it is null or a C string.
    number(|| Ok(index_of(&unsafe { text::from_c(name) }?)? as c_int))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_num_cmp_hwctrs(index: c_int) -> c_int {
    number(|| counters(index))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_num_hwctrs() -> c_int {
    PAPI_num_cmp_hwctrs(0)
}
