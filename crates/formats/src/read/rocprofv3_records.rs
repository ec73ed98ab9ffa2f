//! The records in rocprofv3's `results.json`, with the fields that we use.

use serde::Deserialize;

use super::json::Numeric;

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Handle {
    pub handle: u64,
}

impl Handle {
    fn new(number: i64) -> Self {
        Self { handle: number.cast_unsigned() }
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Correlation {
    pub internal: Option<i64>,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Size {
    pub x: Option<i64>,
    pub y: Option<i64>,
    pub z: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub node: Node,
    pub pid: Option<u32>,
    pub init_time: Option<i64>,
    pub fini_time: Option<i64>,
    pub command: Vec<String>,
}

#[derive(Default, Deserialize)]
pub struct Node {
    pub hostname: Option<String>,
}

#[derive(Deserialize)]
pub struct Agent {
    pub id: Handle,
    pub r#type: Option<i64>,
    pub node_id: Option<i64>,
    pub logical_node_id: Option<i64>,
    pub name: Option<String>,
    pub max_engine_clk_fcompute: Option<u64>,
    #[serde(flatten)]
    pub more: serde_json::Map<String, serde_json::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Symbol {
    pub kernel_id: Option<u64>,
    pub code_object_id: u64,
    /// Its form has changed between releases, and only some have a `handle`.
    pub kernel_address: serde_json::Value,
    pub kernel_name: String,
    pub formatted_kernel_name: String,
    pub arch_vgpr_count: Option<i64>,
    pub accum_vgpr_count: Option<i64>,
    pub sgpr_count: Option<i64>,
}

#[derive(Deserialize)]
pub struct Kind {
    pub operations: Vec<String>,
}

#[derive(Deserialize)]
pub struct Message {
    pub key: i64,
    pub value: String,
}

#[derive(Deserialize)]
pub struct CounterInfo {
    pub id: Handle,
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DispatchInfo {
    pub agent_id: Handle,
    pub queue_id: Option<Handle>,
    pub kernel_id: u64,
    pub dispatch_id: Option<i64>,
    pub private_segment_size: Option<i64>,
    pub group_segment_size: Option<i64>,
    pub workgroup_size: Size,
    pub grid_size: Size,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Dispatch {
    pub thread_id: Option<i64>,
    pub correlation_id: Correlation,
    pub start_timestamp: Option<u64>,
    pub end_timestamp: Option<u64>,
    pub dispatch_info: DispatchInfo,
    pub stream_id: Option<Handle>,
}

impl Numeric for Dispatch {
    const PATHS: &[&str] = &[
        "thread_id",
        "correlation_id.internal",
        "start_timestamp",
        "end_timestamp",
        "stream_id.handle",
        "dispatch_info.agent_id.handle",
        "dispatch_info.queue_id.handle",
        "dispatch_info.kernel_id",
        "dispatch_info.dispatch_id",
        "dispatch_info.private_segment_size",
        "dispatch_info.group_segment_size",
        "dispatch_info.workgroup_size.x",
        "dispatch_info.workgroup_size.y",
        "dispatch_info.workgroup_size.z",
        "dispatch_info.grid_size.x",
        "dispatch_info.grid_size.y",
        "dispatch_info.grid_size.z",
    ];

    #[inline]
    fn new(mut next: impl FnMut() -> Option<i64>) -> Self {
        Self {
            thread_id: next(),
            correlation_id: Correlation { internal: next() },
            start_timestamp: next().map(i64::cast_unsigned),
            end_timestamp: next().map(i64::cast_unsigned),
            stream_id: next().map(Handle::new),
            dispatch_info: DispatchInfo {
                agent_id: next().map(Handle::new).unwrap_or_default(),
                queue_id: next().map(Handle::new),
                kernel_id: next().unwrap_or(0).cast_unsigned(),
                dispatch_id: next(),
                private_segment_size: next(),
                group_segment_size: next(),
                workgroup_size: Size { x: next(), y: next(), z: next() },
                grid_size: Size { x: next(), y: next(), z: next() },
            },
        }
    }
}

/// A call, marker, copy or allocation.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Record {
    pub kind: usize,
    pub operation: i64,
    pub thread_id: Option<i64>,
    pub correlation_id: Correlation,
    pub start_timestamp: Option<u64>,
    pub end_timestamp: Option<u64>,
    pub agent_id: Option<Handle>,
    pub src_agent_id: Option<Handle>,
    pub dst_agent_id: Option<Handle>,
    pub stream_id: Option<Handle>,
    #[serde(alias = "allocation_size")]
    pub bytes: Option<i64>,
}

impl Numeric for Record {
    const PATHS: &[&str] = &[
        "kind",
        "operation",
        "thread_id",
        "correlation_id.internal",
        "start_timestamp",
        "end_timestamp",
        "agent_id.handle",
        "src_agent_id.handle",
        "dst_agent_id.handle",
        "stream_id.handle",
        "bytes",
        "allocation_size",
    ];

    #[inline]
    fn new(mut next: impl FnMut() -> Option<i64>) -> Self {
        Self {
            kind: next().unwrap_or(0) as usize,
            operation: next().unwrap_or(0),
            thread_id: next(),
            correlation_id: Correlation { internal: next() },
            start_timestamp: next().map(i64::cast_unsigned),
            end_timestamp: next().map(i64::cast_unsigned),
            agent_id: next().map(Handle::new),
            src_agent_id: next().map(Handle::new),
            dst_agent_id: next().map(Handle::new),
            stream_id: next().map(Handle::new),
            bytes: next().or(next()),
        }
    }
}

#[derive(Deserialize)]
pub struct Counted {
    pub dispatch_data: Dispatch,
    pub thread_id: Option<i64>,
    pub records: Vec<Count>,
}

#[derive(Deserialize)]
pub struct Count {
    pub counter_id: Handle,
    pub value: f64,
}
