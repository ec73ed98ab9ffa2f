//! The calls that take an event set.

use std::ffi::{c_char, c_int};

use crate::event_set::EventSet;
use crate::set_table::{self, with};
use crate::status::{EINVAL, EISRUN, OK, Outcome, fail, number, require, status};
use crate::{clocks, components, events, library, text, threads};

const NULL: c_int = -1;

pub fn create() -> Outcome<c_int> {
    library::require_started()?;
    set_table::insert(EventSet::new(threads::register())).inspect(|&id| threads::note_use_of(id))
}

pub fn add(id: c_int, code: c_int) -> Outcome {
    with(id, |set| set.add(code)).inspect(|()| threads::note_use_of(id))
}

pub fn remove(id: c_int, code: c_int) -> Outcome {
    with(id, |set| set.remove(code))
}

/// A thread runs one set for each component.
pub fn start(id: c_int) -> Outcome {
    let component = with(id, |set| set.component())?;
    let rival = threads::last_started(component).map(|other| {
        with(other, |set| Ok(set.is_running_for_caller() && set.component() == Ok(component)))
    });
    require(rival != Some(Ok(true)), EISRUN)?;
    threads::note_start(component, id);
    with(id, EventSet::start)
}

/// # Safety
/// `values` is null, or has room for each of the set's events.
unsafe fn deliver(set: &mut EventSet, values: *mut i64, store: fn(*mut i64, i64)) -> Outcome {
    set.component()?;
    require(!values.is_null(), EINVAL)?;
    // SAFETY: the caller vouches for the room.
    set.read()?.enumerate().for_each(|(index, value)| store(unsafe { values.add(index) }, value));
    Ok(())
}

/// # Safety
/// As for `deliver`.
unsafe fn read(set: &mut EventSet, values: *mut i64) -> Outcome {
    // SAFETY: the caller vouches for the room.
    unsafe { deliver(set, values, |place, value| place.write(value)) }
}

/// The first error, or else how many succeeded before one failed.
///
/// # Safety
/// `codes` is null or has `count` of them.
unsafe fn each(codes: *const c_int, count: c_int, action: impl Fn(c_int) -> Outcome) -> c_int {
    if codes.is_null() || count <= 0 {
        return fail(EINVAL);
    }
    // SAFETY: the caller vouches for the count.
    let codes = unsafe { std::slice::from_raw_parts(codes, count as usize) };
    match codes.iter().zip(0..).find_map(|(&code, done)| Some((action(code).err()?, done))) {
        None => OK,
        Some((error, 0)) => fail(error),
        Some((_, done)) => done,
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_create_eventset(id: Option<&mut c_int>) -> c_int {
    status(|| {
        library::require_started()?;
        let id = id.filter(|id| **id == NULL).ok_or(EINVAL)?;
        create().map(|new| *id = new)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_destroy_eventset(id: Option<&mut c_int>) -> c_int {
    status(|| {
        let id = id.ok_or(EINVAL)?;
        let unused =
            |set: &EventSet| set.require_stopped().and(require(set.codes().len() == 0, EINVAL));
        set_table::destroy_if(*id, unused).map(|()| *id = NULL)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_cleanup_eventset(id: c_int) -> c_int {
    status(|| with(id, EventSet::clear))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_assign_eventset_component(id: c_int, component: c_int) -> c_int {
    status(|| with(id, |set| set.assign(components::valid(component)?)))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_eventset_component(id: c_int) -> c_int {
    number(|| with(id, |set| Ok(set.component()? as c_int)))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_add_event(id: c_int, code: c_int) -> c_int {
    status(|| add(id, code))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_remove_event(id: c_int, code: c_int) -> c_int {
    status(|| remove(id, code))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_add_events(id: c_int, codes: *const c_int, count: c_int) -> c_int {
    // SAFETY: the count is the array's.
    unsafe { each(codes, count, |code| add(id, code)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_remove_events(id: c_int, codes: *const c_int, count: c_int) -> c_int {
    // SAFETY: the count is the array's.
    unsafe { each(codes, count, |code| remove(id, code)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_add_named_event(id: c_int, name: *const c_char) -> c_int {
    // SAFETY: it is null or a C string.
    status(|| add(id, events::code_of(&unsafe { text::from_c(name) }?)?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_remove_named_event(id: c_int, name: *const c_char) -> c_int {
    // SAFETY: it is null or a C string.
    status(|| remove(id, events::code_of(&unsafe { text::from_c(name) }?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_num_events(id: c_int) -> c_int {
    number(|| with(id, |set| Ok(set.codes().len() as c_int)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_list_events(
    id: c_int,
    codes: *mut c_int,
    count: Option<&mut c_int>,
) -> c_int {
    status(|| {
        let count = count.ok_or(EINVAL)?;
        require(*count == 0 || (*count > 0 && !codes.is_null()), EINVAL)?;
        with(id, |set| {
            let (room, all) = (*count as usize, set.codes().len());
            for (index, code) in set.codes().take(room).enumerate() {
                // SAFETY: the count was the array's.
                unsafe { codes.add(index).write(code) };
            }
            *count = if room == 0 { all } else { all.min(room) } as c_int;
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_state(id: c_int, state: Option<&mut c_int>) -> c_int {
    status(|| {
        let state = state.ok_or(EINVAL)?;
        with(id, |set| Ok(set.state())).map(|found| *state = found)
    })
}

/// The kernel multiplexes, and needs no preparation.
#[unsafe(no_mangle)]
pub extern "C" fn PAPI_multiplex_init() -> c_int {
    OK
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_set_multiplex(id: c_int) -> c_int {
    status(|| with(id, EventSet::set_multiplex))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_multiplex(id: c_int) -> c_int {
    with(id, |set| Ok(set.is_multiplexed().into())).unwrap_or(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_start(id: c_int) -> c_int {
    status(|| start(id))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_read(id: c_int, values: *mut i64) -> c_int {
    // SAFETY: there is room for each event.
    status(|| with(id, |set| unsafe { read(set, values) }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_read_ts(
    id: c_int,
    values: *mut i64,
    cycles: Option<&mut i64>,
) -> c_int {
    status(|| {
        // SAFETY: there is room for each event.
        with(id, |set| unsafe { read(set, values) })?;
        cycles.map(|cycles| *cycles = clocks::PAPI_get_real_cyc()).ok_or(EINVAL)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_accum(id: c_int, values: *mut i64) -> c_int {
    let accumulate = |set: &mut EventSet| {
        // SAFETY: there is a sum for each event.
        unsafe { deliver(set, values, |sum, value| *sum = (*sum).wrapping_add(value)) }?;
        set.reset_to_last_read();
        Ok(())
    };
    status(|| with(id, accumulate))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_reset(id: c_int) -> c_int {
    let reset = |set: &mut EventSet| {
        set.component()?;
        set.read().map(drop)?;
        set.reset_to_last_read();
        Ok(())
    };
    status(|| with(id, reset))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_stop(id: c_int, values: *mut i64) -> c_int {
    let stop = |set: &mut EventSet| {
        set.stop()?;
        // SAFETY: there is room for each event.
        if values.is_null() { Ok(()) } else { unsafe { read(set, values) } }
    };
    status(|| with(id, stop))
}
