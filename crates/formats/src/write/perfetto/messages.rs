//! The few of Perfetto's protobuf messages that a timeline needs, under their own names.

use prost::Message;

pub const SLICE_BEGIN: i32 = 1;
pub const SLICE_END: i32 = 2;
pub const INSTANT: i32 = 3;
pub const COUNTER: i32 = 4;
pub const INCREMENTAL_STATE_CLEARED: u32 = 1;
pub const NEEDS_INCREMENTAL_STATE: u32 = 2;

#[derive(Clone, PartialEq, Message)]
pub struct TracePacket {
    #[prost(uint64, optional, tag = 8)]
    pub timestamp: Option<u64>,
    #[prost(uint32, optional, tag = 10)]
    pub trusted_packet_sequence_id: Option<u32>,
    #[prost(message, optional, tag = 11)]
    pub track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = 12)]
    pub interned_data: Option<InternedData>,
    #[prost(uint32, optional, tag = 13)]
    pub sequence_flags: Option<u32>,
    #[prost(message, optional, tag = 60)]
    pub track_descriptor: Option<TrackDescriptor>,
    #[prost(message, optional, tag = 66)]
    pub perf_sample: Option<PerfSample>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TrackDescriptor {
    #[prost(uint64, optional, tag = 1)]
    pub uuid: Option<u64>,
    #[prost(string, optional, tag = 2)]
    pub name: Option<String>,
    #[prost(message, optional, tag = 3)]
    pub process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = 4)]
    pub thread: Option<ThreadDescriptor>,
    #[prost(uint64, optional, tag = 5)]
    pub parent_uuid: Option<u64>,
    #[prost(message, optional, tag = 8)]
    pub counter: Option<CounterDescriptor>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ProcessDescriptor {
    #[prost(int32, optional, tag = 1)]
    pub pid: Option<i32>,
    #[prost(string, optional, tag = 6)]
    pub process_name: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ThreadDescriptor {
    #[prost(int32, optional, tag = 1)]
    pub pid: Option<i32>,
    #[prost(int64, optional, tag = 2)]
    pub tid: Option<i64>,
    #[prost(string, optional, tag = 5)]
    pub thread_name: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct CounterDescriptor {}

#[derive(Clone, PartialEq, Message)]
pub struct TrackEvent {
    #[prost(uint64, repeated, packed = false, tag = 3)]
    pub category_iids: Vec<u64>,
    #[prost(message, repeated, tag = 4)]
    pub debug_annotations: Vec<DebugAnnotation>,
    #[prost(int32, optional, tag = 9)]
    pub r#type: Option<i32>,
    #[prost(uint64, optional, tag = 10)]
    pub name_iid: Option<u64>,
    #[prost(uint64, optional, tag = 11)]
    pub track_uuid: Option<u64>,
    #[prost(double, optional, tag = 44)]
    pub double_counter_value: Option<f64>,
    #[prost(fixed64, repeated, packed = false, tag = 47)]
    pub flow_ids: Vec<u64>,
    #[prost(fixed64, repeated, packed = false, tag = 48)]
    pub terminating_flow_ids: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DebugAnnotation {
    #[prost(uint64, optional, tag = 1)]
    pub name_iid: Option<u64>,
    #[prost(int64, optional, tag = 4)]
    pub int_value: Option<i64>,
    #[prost(uint64, optional, tag = 17)]
    pub string_value_iid: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct PerfSample {
    #[prost(uint32, optional, tag = 2)]
    pub pid: Option<u32>,
    #[prost(uint32, optional, tag = 3)]
    pub tid: Option<u32>,
    #[prost(uint64, optional, tag = 4)]
    pub callstack_iid: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct InternedData {
    #[prost(message, repeated, tag = 1)]
    pub event_categories: Vec<InternedString>,
    #[prost(message, repeated, tag = 2)]
    pub event_names: Vec<InternedString>,
    #[prost(message, repeated, tag = 3)]
    pub debug_annotation_names: Vec<InternedString>,
    #[prost(message, repeated, tag = 5)]
    pub function_names: Vec<InternedString>,
    #[prost(message, repeated, tag = 6)]
    pub frames: Vec<Frame>,
    #[prost(message, repeated, tag = 7)]
    pub callstacks: Vec<Callstack>,
    #[prost(message, repeated, tag = 17)]
    pub mapping_paths: Vec<InternedString>,
    #[prost(message, repeated, tag = 19)]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = 29)]
    pub debug_annotation_string_values: Vec<InternedString>,
}

/// `EventCategory`, `EventName` and `DebugAnnotationName` have the same fields.
#[derive(Clone, PartialEq, Message)]
pub struct InternedString {
    #[prost(uint64, optional, tag = 1)]
    pub iid: Option<u64>,
    #[prost(string, optional, tag = 2)]
    pub str: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mapping {
    #[prost(uint64, optional, tag = 1)]
    pub iid: Option<u64>,
    #[prost(uint64, repeated, packed = false, tag = 7)]
    pub path_string_ids: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Frame {
    #[prost(uint64, optional, tag = 1)]
    pub iid: Option<u64>,
    #[prost(uint64, optional, tag = 2)]
    pub function_name_id: Option<u64>,
    #[prost(uint64, optional, tag = 3)]
    pub mapping_id: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Callstack {
    #[prost(uint64, optional, tag = 1)]
    pub iid: Option<u64>,
    /// Outermost first.
    #[prost(uint64, repeated, packed = false, tag = 2)]
    pub frame_ids: Vec<u64>,
}
