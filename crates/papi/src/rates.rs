//! The calls that give a rate since the thread's previous such call.

use std::cell::Cell;
use std::ffi::c_int;

use crate::clocks::{PAPI_get_real_usec, PAPI_get_virt_usec};
use crate::status::{EINVAL, ENOEVNT, Outcome, require, status};
use crate::{events, library, set_calls, set_table, threads};

type Out<'a, T> = Option<&'a mut T>;

/// The events being counted, of which zero is none.
type Codes = [c_int; 3];

#[derive(Clone, Copy)]
struct Meter {
    set: c_int,
    codes: Codes,
    real_us: i64,
    cpu_us: i64,
}

thread_local! {
    static METER: Cell<Option<Meter>> = const { Cell::new(None) };
}

#[derive(Default)]
struct Interval {
    real_us: i64,
    cpu_us: i64,
    counts: [i64; 3],
}

fn preset(name: &str) -> c_int {
    let index = latchprof_host_counters::PRESETS.iter().position(|&preset| preset == name);
    index.map_or(0, events::preset_code)
}

/// None if a shutdown has destroyed its set, whose number may be another's by now.
fn take_meter() -> Option<Meter> {
    METER.take().filter(|meter| {
        let codes = meter.codes.into_iter().filter(|&code| code != 0);
        set_table::with(meter.set, |set| {
            Ok(set.creator == threads::register() && set.codes().eq(codes))
        }) == Ok(true)
    })
}

fn discard(set: c_int) {
    let _ = set_table::destroy_if(set, |_| Ok(()));
}

fn start(codes: Codes) -> Outcome<c_int> {
    let set = set_calls::create()?;
    let added =
        codes.iter().filter(|&&code| code != 0).try_for_each(|&code| set_calls::add(set, code));
    added.and_then(|()| set_calls::start(set)).inspect_err(|_| discard(set))?;
    Ok(set)
}

/// All zeros at the first call for these events, which starts counting them.
fn measure(codes: Codes) -> Outcome<Interval> {
    library::note_high_level_use();
    let (set, last) = match take_meter() {
        Some(last) if last.codes == codes => (last.set, Some(last)),
        other => {
            other.inspect(|meter| discard(meter.set));
            (start(codes)?, None)
        }
    };
    let (real_us, cpu_us) = (PAPI_get_real_usec(), PAPI_get_virt_usec());
    METER.set(Some(Meter { set, codes, real_us, cpu_us }));
    let Some(last) = last else { return Ok(Interval::default()) };
    let mut counts = [0; 3];
    set_table::with(set, |set| {
        counts.iter_mut().zip(set.read()?).for_each(|(count, value)| *count = value);
        set.reset_to_last_read();
        Ok(())
    })?;
    Ok(Interval { real_us: real_us - last.real_us, cpu_us: cpu_us - last.cpu_us, counts })
}

/// Gives the first event's count, and its rate for each of the second's, or for each microsecond.
fn report(
    codes: Codes,
    real: Out<f32>,
    cpu: Out<f32>,
    count: Out<i64>,
    rate: Out<f32>,
) -> Outcome<[i64; 3]> {
    let (Some(real), Some(cpu), Some(count), Some(rate)) = (real, cpu, count, rate) else {
        return Err(EINVAL);
    };
    let Interval { real_us, cpu_us, counts } = measure(codes)?;
    let divisor = if codes[1] == 0 { cpu_us } else { counts[1] };
    (*real, *cpu, *count) = (real_us as f32 / 1e6, cpu_us as f32 / 1e6, counts[0]);
    *rate = if divisor > 0 { counts[0] as f32 / divisor as f32 } else { 0.0 };
    Ok(counts)
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_flops_rate(
    code: c_int,
    real: Out<f32>,
    cpu: Out<f32>,
    count: Out<i64>,
    rate: Out<f32>,
) -> c_int {
    status(|| {
        require(["FP_OPS", "SP_OPS", "DP_OPS"].map(preset).contains(&code), ENOEVNT)?;
        report([code, 0, 0], real, cpu, count, rate).map(drop)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_flips_rate(
    code: c_int,
    real: Out<f32>,
    cpu: Out<f32>,
    count: Out<i64>,
    rate: Out<f32>,
) -> c_int {
    status(|| {
        require(["FP_INS", "VEC_SP", "VEC_DP"].map(preset).contains(&code), ENOEVNT)?;
        report([code, 0, 0], real, cpu, count, rate).map(drop)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_ipc(
    real: Out<f32>,
    cpu: Out<f32>,
    count: Out<i64>,
    rate: Out<f32>,
) -> c_int {
    status(|| report([preset("TOT_INS"), preset("TOT_CYC"), 0], real, cpu, count, rate).map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_epc(
    code: c_int,
    real: Out<f32>,
    cpu: Out<f32>,
    nominal_cycles: Out<i64>,
    cycles: Out<i64>,
    count: Out<i64>,
    rate: Out<f32>,
) -> c_int {
    status(|| {
        let (nominal_cycles, cycles) = nominal_cycles.zip(cycles).ok_or(EINVAL)?;
        let code = if code == 0 { preset("TOT_INS") } else { code };
        static HAS_NOMINAL: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
        let has_nominal =
            *HAS_NOMINAL.get_or_init(|| latchprof_host_counters::find("PAPI_REF_CYC").is_ok());
        let codes = [code, preset("TOT_CYC"), if has_nominal { preset("REF_CYC") } else { 0 }];
        [_, *cycles, *nominal_cycles] = report(codes, real, cpu, count, rate)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_rate_stop() -> c_int {
    status(|| take_meter().map(|meter| discard(meter.set)).ok_or(ENOEVNT))
}
