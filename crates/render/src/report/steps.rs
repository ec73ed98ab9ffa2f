//! A run's steps, in words and for programs.

use latchprof_analysis::Steps;
use serde_json::{Value, json};

use crate::names::shorten;
use crate::units::{count, duration};

const NAME_WIDTH: usize = 40;

/// Like `200 steps of ProfilerStep: median 10.0 ms, p99 12.1 ms, longest 31.0 ms`.
pub fn sentence(steps: &Steps) -> String {
    let name = shorten(&steps.name, NAME_WIDTH);
    let what =
        if steps.is_marker { format!("from one {name} to the next") } else { format!("of {name}") };
    let [median, p99, longest] = [steps.median_ns, steps.p99_ns, steps.max_ns as f64].map(duration);
    match steps.count {
        1 => format!("1 step {what}: {median}"),
        many => {
            format!("{} steps {what}: median {median}, p99 {p99}, longest {longest}", count(many))
        }
    }
}

pub fn json(steps: &Steps) -> Value {
    json!({
        "name": steps.name,
        "count": steps.count,
        "median_ns": steps.median_ns,
        "p99_ns": steps.p99_ns,
        "max_ns": steps.max_ns,
    })
}
