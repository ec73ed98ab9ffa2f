//! What probes found in a kernel, as metrics to compare.

use super::metrics::{Gathered, MetricsOfRow, Subject};
use super::side::Side;
use crate::ProbeFigure;
use crate::metrics::Value;

/// Less than one instruction in a wave says little.
const SLIGHT_IN_WAVE: f64 = 1.0;

/// `names` are the kernel's on each side.
pub fn of(sides: &[Side], names: &[Option<&str>], noise_floor: f64) -> Option<MetricsOfRow> {
    let mut gathered = Gathered::new(sides.len());
    for (place, (side, name)) in sides.iter().zip(names).enumerate() {
        let kernels = side.profiles.iter().filter_map(|profile| profile.probes.0.get((*name)?));
        let work = side.profiles.iter().filter_map(|it| it.probed_work.0.get((*name)?));
        for ProbeFigure { id, name, unit, better, value, is_exact } in
            kernels.flat_map(|kernel| kernel.figures()).chain(work.flat_map(|it| it.figures()))
        {
            // A count has no error of its own, which leaves the noise between runs.
            let value = Value {
                avg: Some(value),
                dispatches: 2,
                deviation: is_exact.then_some(0.0),
                ..Default::default()
            };
            let slight = if unit == "per wave" { SLIGHT_IN_WAVE } else { 0.0 };
            gathered.add(place, Subject { id, name, unit, better: Some(better) }, value, slight);
        }
    }
    gathered.without_bounds(noise_floor)
}
