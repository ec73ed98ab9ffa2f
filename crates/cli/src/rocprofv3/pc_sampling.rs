//! The flags for PC sampling.

use anyhow::{Context, Result, bail, ensure};
use latchprof_record::{PcSampling, SamplingMethod};

use super::given::Given;

const SETTINGS: [&str; 3] =
    ["--pc-sampling-method", "--pc-sampling-unit", "--pc-sampling-interval"];

/// What the flags ask for, if any of them is there.
pub fn asked_for(given: &Given) -> Result<Option<PcSampling>> {
    let (method, unit, interval) = match SETTINGS.map(|flag| given.text(flag)) {
        [None, None, None] => return Ok(None),
        [Some(method), Some(unit), Some(interval)] => (method, unit, interval),
        _ => bail!("PC sampling needs all three of {}", SETTINGS.join(", ")),
    };
    let (method, own_unit) = match &*method.to_lowercase() {
        "host_trap" => (SamplingMethod::HostTrap, "time"),
        "stochastic" => (SamplingMethod::Stochastic, "cycles"),
        _ => bail!("--pc-sampling-method takes host_trap or stochastic, not `{method}`"),
    };
    ensure!(
        unit.eq_ignore_ascii_case(own_unit),
        "--pc-sampling-unit has to be {own_unit} with that method, not `{unit}`"
    );
    let number = interval.parse::<u64>().ok().filter(|&number| number > 0);
    let number = number.with_context(|| {
        format!("--pc-sampling-interval takes a number above 0, not `{interval}`")
    })?;
    ensure!(
        method == SamplingMethod::HostTrap || number.is_power_of_two(),
        "a stochastic --pc-sampling-interval is a power of two, like 1048576"
    );
    Ok(Some(PcSampling { method: Some(method), interval: Some(number), admission: None }))
}
