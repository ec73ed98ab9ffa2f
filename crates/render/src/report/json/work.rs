//! The roofline that probes give, and what probes cost.

use latchprof_analysis::{Launches, ProbedWork, WorkOfKernel};
use serde_json::{Value, json};

use crate::report::work::reason;

fn kernel((name, kernel): (&String, &WorkOfKernel)) -> Value {
    let counted = (kernel.counted.waves > 0).then(|| {
        let counted = &kernel.counted;
        json!({
            "waves": counted.waves,
            "flops": counted.flops(),
            "by_precision": counted.operations,
            "vector_bytes": counted.bytes().map(|_| counted.vector_bytes),
            "scalar_bytes": counted.scalar_bytes,
            "lds_bytes": counted.lds_bytes,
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
