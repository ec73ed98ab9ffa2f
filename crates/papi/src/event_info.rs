//! `PAPI_event_info_t`.

use std::ffi::c_int;

use latchprof_host_counters::Modes;

use crate::status::{EINVAL, ENOTPRESET, Outcome, require, status};
use crate::text::{DOUBLE_LENGTH, HUGE_LENGTH, MIN_LENGTH, field};
use crate::{events, library};

const MOST_TERMS: usize = 12;
const ABSOLUTE: c_int = 1;
const POINT_IN_TIME: c_int = 3;
/// PAPI 7.2 added a list of qualifiers at the end.
const BYTES_IN_7_2: usize = 23068;

/// As it is up to PAPI 7.1.
#[repr(C)]
pub struct EventInfo {
    code: c_int,
    pub symbol: [u8; HUGE_LENGTH],
    pub short_description: [u8; MIN_LENGTH],
    pub description: [u8; HUGE_LENGTH],
    component: c_int,
    units: [u8; MIN_LENGTH],
    location_and_data_type: [c_int; 2],
    value_type: c_int,
    timescope: c_int,
    update_type_and_frequency: [c_int; 2],
    pub term_count: c_int,
    event_type: c_int,
    derivation: [u8; MIN_LENGTH],
    postfix: [u8; DOUBLE_LENGTH],
    term_codes: [c_int; MOST_TERMS],
    term_names: [[u8; DOUBLE_LENGTH]; MOST_TERMS],
    note: [u8; HUGE_LENGTH],
}

const _: () = assert!(size_of::<EventInfo>() == 6680);

/// The `PAPI_PRESET_BIT_` classes that a preset's name shows. Tools leave out one that has none.
fn classes(name: &str) -> c_int {
    const MARKS: [&[&str]; 12] = [
        &[],
        &["_INS"],
        &["_IDL"],
        &["_BR", "_BTAC"],
        &["_CSR"],
        &["_MEM", "_LD_", "_SR_", "_LST"],
        &["_L1", "_L2", "_L3", "_CA_", "_PRF"],
        &["_L1"],
        &["_L2"],
        &["_L3"],
        &["_TLB"],
        &["_FP_", "_OPS", "_VEC_SP", "_VEC_DP", "_FMA", "_FML", "_FAD", "_FDV", "_FSQ", "_FNV"],
    ];
    let bit = |(marks, place): (&[&str], _)| {
        c_int::from(marks.iter().any(|mark| name.contains(mark))) << place
    };
    let miscellaneous_place =
        if library::stated_version().is_some_and(|version| version < library::VERSION_7_2) {
            3
        } else {
            4
        };
    MARKS.into_iter().zip(0..).map(bit).sum::<c_int>().max(1) << miscellaneous_place
}

pub fn describe(code: c_int) -> Outcome<EventInfo> {
    require(events::is_code(code), ENOTPRESET)?;
    let event = events::resolve(code, Modes::USER)?;
    let terms: Vec<_> = event.terms().collect();
    let (derivation, postfix) = match terms[..] {
        _ if !events::is_preset(code) => ("", String::new()),
        [] | [(1, _)] => ("NOT_DERIVED", String::new()),
        _ => {
            let step = |(index, (weight, _)): (usize, &(i64, _))| {
                let operator = if *weight < 0 { "-|" } else { "+|" };
                format!("N{index}|{}|*|{}", weight.abs(), if index == 0 { "" } else { operator })
            };
            ("DERIVED_POSTFIX", terms.iter().enumerate().map(step).collect())
        }
    };
    let term_name = |index: usize| terms.get(index).map(|&(_, name)| name);
    Ok(EventInfo {
        code,
        symbol: field(&events::name_of(code)?),
        short_description: field(event.about()),
        description: field(event.about()),
        component: events::component_of(code)? as c_int,
        units: field(event.unit()),
        location_and_data_type: [0; 2],
        value_type: if event.is_instant() { ABSOLUTE } else { 0 },
        timescope: if event.is_instant() { POINT_IN_TIME } else { 0 },
        update_type_and_frequency: [0; 2],
        term_count: terms.len() as c_int,
        event_type: if events::is_preset(code) { classes(event.name()) } else { 0 },
        derivation: field(derivation),
        postfix: field(&postfix),
        term_codes: std::array::from_fn(|index| {
            term_name(index).and_then(|name| events::code_of(name).ok()).unwrap_or(0)
        }),
        term_names: std::array::from_fn(|index| field(term_name(index).unwrap_or_default())),
        note: field(""),
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_get_event_info(code: c_int, info: *mut EventInfo) -> c_int {
    status(|| {
        require(!info.is_null(), EINVAL)?;
        let description = describe(code)?;
        // SAFETY: the struct has the size of the version that the program stated, and no version's
        // is smaller than ours.
        unsafe {
            if library::stated_version() >= Some(library::VERSION_7_2) {
                info.cast::<u8>().write_bytes(0, BYTES_IN_7_2);
            }
            info.write(description);
        }
        Ok(())
    })
}
