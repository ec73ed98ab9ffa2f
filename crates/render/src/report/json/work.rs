//! The roofline that probes give, and what probes cost.

use latchprof_analysis::{Launches, ProbedWork, WorkOfKernel};
use serde_json::{Value, json};

use super::measures::number;
use crate::report::work::reason;

fn kernel((name, kernel): (&String, &WorkOfKernel)) -> Value {
    let counted = (kernel.counted.waves > 0.0).then(|| {
        let counted = &kernel.counted;
        let precisions = counted.operations.iter().map(|(name, &it)| (name.as_str(), number(it)));
        json!({
            "waves": number(counted.waves),
            "flops": number(counted.flops()),
            "by_precision": precisions.collect::<Value>(),
            "vector_bytes": counted.bytes().map(|_| number(counted.vector_bytes)),
            "scalar_bytes": number(counted.scalar_bytes),
            "lds_bytes": number(counted.lds_bytes),
            "flops_per_byte": counted.intensity(),
        })
    });
    let launches = |it: Launches| json!({ "launches": it.count, "total_ns": it.total_ns as u64 });
    json!({
        "kernel": name,
        "counted": counted,
        "flops_per_second": kernel.flops_per_second(),
        "bytes_per_second": kernel.bytes_per_second(),
        "probed": launches(kernel.probed),
        "unprobed": launches(kernel.unprobed),
        "cost": kernel.cost(),
        "reason": kernel.unpaired.map(reason),
    })
}

pub fn kernels(work: &ProbedWork, top: usize) -> Value {
    work.in_order().into_iter().take(top).map(kernel).collect()
}
