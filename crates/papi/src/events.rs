//! Events' codes and names.

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

use latchprof_host_counters::{Event, Modes, PRESETS, lookup};

use crate::status::{
    ECMP, EINVAL, ENOCMP, ENOEVNT, ENOMEM, ENOTPRESET, Outcome, code_for, number, require, status,
};
use crate::{components, library, text};

const PRESET: c_int = c_int::MIN;
const NATIVE: c_int = 1 << 30;
const KIND: c_int = PRESET | NATIVE;
const MOST_NATIVES: usize = 1 << 12;

const ENUM_EVENTS: c_int = 0;
const ENUM_FIRST: c_int = 1;

/// In the order in which they were first named. It only grows, so it needs no lock.
static NATIVES: [OnceLock<Box<Event>>; MOST_NATIVES] = [const { OnceLock::new() }; MOST_NATIVES];

pub fn is_code(code: c_int) -> bool {
    code & KIND != 0
}

pub fn is_preset(code: c_int) -> bool {
    code & KIND == PRESET
}

pub fn preset_code(index: usize) -> c_int {
    PRESET | index as c_int
}

fn native(code: c_int) -> Outcome<&'static Event> {
    require(code & KIND == NATIVE, ENOEVNT)?;
    Ok(NATIVES.get((code & !KIND) as usize).and_then(OnceLock::get).ok_or(ENOEVNT)?)
}

fn native_code(event: &Event) -> Outcome<c_int> {
    let holds = |slot: &OnceLock<Box<Event>>| {
        slot.get_or_init(|| event.clone().into()).name() == event.name()
    };
    Ok(NATIVE | NATIVES.iter().position(holds).ok_or(ENOMEM)? as c_int)
}

pub fn name_of(code: c_int) -> Outcome<String> {
    match is_preset(code) {
        true => Ok(format!("PAPI_{}", PRESETS.get((code & !KIND) as usize).ok_or(ENOTPRESET)?)),
        false => Ok(native(code)?.name().into()),
    }
}

pub fn code_of(name: &str) -> Outcome<c_int> {
    library::require_started()?;
    let short = name.strip_prefix("PAPI_").unwrap_or_default();
    match PRESETS.iter().position(|preset| preset.eq_ignore_ascii_case(short)) {
        Some(index) => Ok(preset_code(index)),
        None => native_code(&lookup(name, Modes::USER).map_err(|_| unknown(name))?),
    }
}

/// PAPI 7 asks each component in turn, and passes on the answer of its last, which has no events.
fn unknown(name: &str) -> c_int {
    let asks_all = library::stated_version() != Some(library::VERSION_6_0) && !name.contains(":::");
    if asks_all { ECMP } else { ENOEVNT }
}

pub fn resolve(code: c_int, modes: Modes) -> Outcome<Event> {
    lookup(&name_of(code)?, modes).map_err(code_for)
}

pub fn component_of(code: c_int) -> Outcome<usize> {
    if is_preset(code) { Ok(0) } else { components::index_of(native(code)?.component()) }
}

/// As in PAPI, an event that is defined may still fail to open.
pub fn query(code: c_int) -> Outcome {
    require(resolve(code, Modes::USER)?.is_defined(), ENOEVNT)
}

/// PAPI 7.2 renumbered the filters, and added two that mean the same to us as others.
fn enumerates_only_available(filter: c_int) -> Outcome<bool> {
    match (filter, library::stated_version().unwrap_or(library::VERSION_7_2)) {
        (ENUM_EVENTS, _) | (16, library::VERSION_7_2..) => Ok(false),
        (2, ..library::VERSION_7_2) | (3 | 17, library::VERSION_7_2..) => Ok(true),
        // Presets of components other than the CPU's.
        (2, _) => Err(ENOEVNT),
        _ => Err(EINVAL),
    }
}

fn next_preset(code: c_int, filter: c_int) -> Outcome<c_int> {
    if filter == ENUM_FIRST {
        return Ok(PRESET);
    }
    let only_available = enumerates_only_available(filter)?;
    let mut later = ((code & !KIND) as usize + 1..PRESETS.len()).map(preset_code);
    later.find(|&code| !only_available || query(code).is_ok()).ok_or(EINVAL)
}

fn next_native(code: c_int, filter: c_int, component: usize) -> Outcome<c_int> {
    let all = &components::natives(component).as_ref().map_err(|_| ENOCMP)?[..];
    let next = match filter {
        ENUM_FIRST => all.first(),
        ENUM_EVENTS => {
            let current = native(code)?.name();
            all.iter().skip_while(|event| event.name() != current).nth(1)
        }
        _ => None,
    };
    native_code(next.ok_or(EINVAL)?)
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_enum_cmp_event(
    code: Option<&mut c_int>,
    filter: c_int,
    component: c_int,
) -> c_int {
    status(|| {
        let (code, component) = (code.ok_or(EINVAL)?, components::valid(component)?);
        *code = match *code & KIND {
            PRESET if component == 0 => next_preset(*code, filter)?,
            NATIVE => next_native(*code, filter, component)?,
            _ => return Err(EINVAL),
        };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_enum_event(code: Option<&mut c_int>, filter: c_int) -> c_int {
    let component =
        code.as_deref().filter(|_| filter != ENUM_FIRST).map(|&code| component_of(code));
    PAPI_enum_cmp_event(code, filter, component.and_then(Result::ok).unwrap_or(0) as c_int)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_event_name_to_code(
    name: *const c_char,
    code: Option<&mut c_int>,
) -> c_int {
    status(|| {
        // SAFETY: it is null or a C string.
        let (name, code) = (unsafe { text::from_c(name) }?, code.ok_or(EINVAL)?);
        code_of(&name).map(|found| *code = found)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_event_code_to_name(code: c_int, name: *mut c_char) -> c_int {
    status(|| {
        require(!name.is_null(), EINVAL)?;
        let found = name_of(code)?;
        let field = text::field::<{ text::MAX_LENGTH }>(&found);
        // SAFETY: the buffer has PAPI_MAX_STR_LEN bytes.
        unsafe { name.copy_from(field.as_ptr().cast(), field.len().min(found.len() + 1)) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_query_event(code: c_int) -> c_int {
    status(|| query(code))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_query_named_event(name: *const c_char) -> c_int {
    // SAFETY: it is null or a C string.
    status(|| query(code_of(&unsafe { text::from_c(name) }?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_event_component(code: c_int) -> c_int {
    number(|| Ok(component_of(code)? as c_int))
}
