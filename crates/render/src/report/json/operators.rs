//! PyTorch's operators in a report's JSON.

use latchprof_analysis::{Operator, Shape};
use serde_json::{Value, json};

use super::list;

pub fn operator(operator: &Operator, top: usize) -> Value {
    let source = operator.source.as_ref().and_then(|code| code.source.as_ref());
    json!({
        "name": operator.name,
        "calls": operator.times.calls,
        "gpu_ns": operator.times.gpu_ns,
        "total_gpu_ns": operator.times.total_gpu_ns,
        "host_ns": operator.times.host_ns,
        "self_host_ns": operator.times.self_host_ns,
        "source": source.map(|(file, line)| format!("{file}:{line}")),
        "shapes": list(&operator.shapes, top, shape),
    })
}

fn shape(shape: &Shape) -> Value {
    let flops = shape.arithmetic.map(|work| work.flops);
    let bytes = shape.arithmetic.and_then(|work| work.bytes);
    let of_all_calls = |each: f64| (each * shape.times.calls as f64) as u64;
    json!({
        "inputs": shape.inputs.dims(),
        "types": shape.inputs.types,
        "values": Some(&shape.inputs.values).filter(|values| !values.is_empty()),
        "calls": shape.times.calls,
        "gpu_ns": shape.times.gpu_ns,
        "total_gpu_ns": shape.times.total_gpu_ns,
        "host_ns": shape.times.host_ns,
        "flops": flops.map(of_all_calls),
        "bytes": bytes.map(of_all_calls),
        "flops_per_call": flops.map(|each| each as u64),
        "flops_per_second": flops.and_then(|each| shape.rate(each)),
        "bytes_per_second": bytes.and_then(|each| shape.rate(each)),
    })
}
