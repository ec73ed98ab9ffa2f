//! The arguments of the ioctls, as in `linux/kfd_ioctl.h`. Unused fields at the end are left out.

pub const GET_VERSION: u8 = 0x01;
pub const CREATE_QUEUE: u8 = 0x02;
pub const DESTROY_QUEUE: u8 = 0x03;
pub const SET_MEMORY_POLICY: u8 = 0x04;
pub const GET_CLOCK_COUNTERS: u8 = 0x05;
pub const UPDATE_QUEUE: u8 = 0x07;
pub const CREATE_EVENT: u8 = 0x08;
pub const DESTROY_EVENT: u8 = 0x09;
pub const SET_EVENT: u8 = 0x0a;
pub const RESET_EVENT: u8 = 0x0b;
pub const WAIT_EVENTS: u8 = 0x0c;
pub const SET_SCRATCH_BACKING_VA: u8 = 0x11;
pub const GET_TILE_CONFIG: u8 = 0x12;
pub const SET_TRAP_HANDLER: u8 = 0x13;
pub const GET_PROCESS_APERTURES_NEW: u8 = 0x14;
pub const ACQUIRE_VM: u8 = 0x15;
pub const ALLOC_MEMORY_OF_GPU: u8 = 0x16;
pub const FREE_MEMORY_OF_GPU: u8 = 0x17;
pub const MAP_MEMORY_TO_GPU: u8 = 0x18;
pub const UNMAP_MEMORY_FROM_GPU: u8 = 0x19;
pub const SET_CU_MASK: u8 = 0x1a;
pub const ALLOC_QUEUE_GWS: u8 = 0x1e;
pub const SVM: u8 = 0x20;
pub const SET_XNACK_MODE: u8 = 0x21;
pub const AVAILABLE_MEMORY: u8 = 0x23;
pub const EXPORT_DMABUF: u8 = 0x24;
pub const RUNTIME_ENABLE: u8 = 0x25;
pub const PC_SAMPLE: u8 = 0x85;

pub const QUEUE_TYPE_SDMA: u32 = 1;
pub const QUEUE_TYPE_COMPUTE_AQL: u32 = 2;
pub const QUEUE_TYPE_SDMA_BY_ENG_ID: u32 = 4;
pub const SVM_SET_ATTRIBUTES: u32 = 0;
pub const EVENT_SIGNAL: u32 = 0;
pub const WAIT_RESULT_COMPLETE: u32 = 0;
pub const WAIT_RESULT_TIMEOUT: u32 = 1;
pub const WAIT_FOREVER: u32 = u32::MAX;
pub const ALLOC_VRAM: u32 = 1 << 0;
pub const ALLOC_USERPTR: u32 = 1 << 2;
pub const ALLOC_DOORBELL: u32 = 1 << 3;

#[repr(C)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

#[repr(C)]
pub struct CreateQueue {
    pub ring_base_address: u64,
    pub write_pointer_address: u64,
    pub read_pointer_address: u64,
    pub doorbell_offset: u64,
    pub ring_size: u32,
    pub gpu_id: u32,
    pub queue_type: u32,
    pub queue_percentage: u32,
    pub queue_priority: u32,
    pub queue_id: u32,
}

#[repr(C)]
pub struct ClockCounters {
    pub gpu_clock_counter: u64,
    pub cpu_clock_counter: u64,
    pub system_clock_counter: u64,
    pub system_clock_freq: u64,
}

#[repr(C)]
pub struct CreateEvent {
    pub event_page_offset: u64,
    pub event_trigger_data: u32,
    pub event_type: u32,
    pub auto_reset: u32,
    pub node_id: u32,
    pub event_id: u32,
    pub event_slot_index: u32,
}

#[repr(C)]
pub struct WaitEvents {
    pub events_ptr: *mut EventData,
    pub num_events: u32,
    pub wait_for_all: u32,
    pub timeout_ms: u32,
    pub wait_result: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct EventData {
    /// Zero if the caller does not keep track of ages.
    pub last_event_age: u64,
    pub rest_of_union: [u64; 3],
    pub event_data_ext: u64,
    pub event_id: u32,
}

#[repr(C)]
pub struct GetApertures {
    pub apertures_ptr: *mut Apertures,
    pub num_of_nodes: u32,
}

/// Each pair is a base and an inclusive limit.
#[repr(C)]
pub struct Apertures {
    pub lds: [u64; 2],
    pub scratch: [u64; 2],
    pub gpuvm: [u64; 2],
    pub gpu_id: u32,
}

#[repr(C)]
pub struct AllocMemory {
    pub va_addr: u64,
    pub size: u64,
    pub handle: u64,
    pub mmap_offset: u64,
    pub gpu_id: u32,
    pub flags: u32,
}

#[repr(C)]
pub struct ExportDmabuf {
    pub handle: u64,
    pub flags: u32,
    pub dmabuf_fd: i32,
}

#[repr(C)]
pub struct MapMemory {
    pub handle: u64,
    pub device_ids_array_ptr: u64,
    pub n_devices: u32,
    pub n_success: u32,
}

#[repr(C)]
pub struct Svm {
    pub start_addr: u64,
    pub size: u64,
    pub op: u32,
}

#[repr(C)]
pub struct AvailableMemory {
    pub available: u64,
    pub gpu_id: u32,
}

#[repr(C)]
pub struct SetTrapHandler {
    pub tba_addr: u64,
    pub tma_addr: u64,
    pub gpu_id: u32,
}

#[repr(C)]
pub struct PcSample {
    pub sample_info_ptr: *mut PcSampleInfo,
    pub num_sample_info: u32,
    pub op: u32,
    pub gpu_id: u32,
    pub trace_id: u32,
}

#[repr(C)]
pub struct PcSampleInfo {
    pub interval: u64,
    pub interval_min: u64,
    pub interval_max: u64,
    pub flags: u64,
    pub method: u32,
    /// The header calls it `type`.
    pub unit: u32,
}

const _: () = assert!(size_of::<EventData>() == 48 && size_of::<Apertures>() == 56);
