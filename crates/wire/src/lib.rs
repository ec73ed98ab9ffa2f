//! Every contract between the recorder and the code inside its target.
//!
//! A recording shares one [`Arena`] per process. Each tracing thread writes [`Event`]s to its own
//! [`Ring`] there and the recorder drains them. No lock spans the two processes, so the worst that
//! a stuck or dead peer causes is lost events. The recorder trusts nothing that it reads here.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(not(test), deny(clippy::indexing_slicing, clippy::unwrap_used))]

mod arena;
mod calls;
mod capture;
mod counting;
mod dispatch;
mod event;
pub mod functions;
pub mod futex;
mod gpu;
mod headroom;
mod joining;
mod listener;
mod memory;
pub mod message;
mod messages;
mod operator;
mod pc_sampling;
mod probing;
mod ring;
#[cfg(test)]
mod ring_tests;
mod selection;

use core::ffi::CStr;
use core::sync::atomic as sync;

pub use arena::{Arena, ArenaSize, Clock, Header, Lease, Limit, Phase, RING_COUNT};
pub use calls::{
    CALLS_VARIABLE, CallTable, FUNCTION_COUNT, PATTERN_BYTES, SITE_COUNT, STUB_BYTES, SkipReason,
};
pub use capture::CaptureStep;
pub use counting::{
    AQLPROFILE_LIBRARY, COUNTER_BLOCKS, COUNTERS_NEED, CountedGpu, CounterBoard, Counts, GpuPlan,
    Isolation, MAX_CHANNELS, MAX_COUNTED_GPUS, MAX_GROUP_EVENTS, MAX_GROUPS, NO_COUNTERS,
    PlanState, PlannedEvent, Verdict,
};
pub use dispatch::{Dispatch, KernelCode, RUNTIME_KERNELS, StreamKey, Submitter, UNNAMED_KERNEL};
pub use event::{Event, Marker, name_key};
pub use gpu::{Correlation, Direction, GpuEvent, GpuId, GpuWork, KernelDetails, LaunchSize};
pub use headroom::Headroom;
pub use joining::{Greeting, LaunchSettings, Obstacle, RECORDER_VARIABLE};
pub use listener::{AGENT_LISTEN, LaunchedOn, Lent, LentCounts, Listen, Listener, Listening, Miss};
pub use memory::{CallSite, MemoryEvent, MemoryOperation};
pub use messages::Messages;
pub use operator::{
    Input, OPERATOR_KEY_CELLS, OperatorCall, OperatorEvent, mix_key, operator_key_cell,
};
pub use pc_sampling::{RawPcSample, SamplingMethod, SamplingObstacle, SamplingOffer};
pub use probing::{
    DescriptorFields, HSA_AGENT_INFO_NAME, HSA_AMD_AGENT_INFO_CHIP_ID, LoadedObject, Mailbox,
    Notification, Request, Switch, WINDOW_BYTES, model_key,
};
pub use ring::{Corrupt, Ring};
pub use selection::{
    GPU_LIBRARIES, KOKKOS_LIBRARIES, PYTORCH_LIBRARY, is_exempt_caller, is_traced_by_default,
    matches_patterns,
};

/// The agent's thread routine, whose argument is an arena's descriptor. The number changes with
/// any layout in this crate, so that a recorder never talks to another version's resident agent.
pub const AGENT_ENTRY: &CStr = c"latchprof_agent_v8";

/// A word in the agent, and the value that it has once the loader has relocated the agent.
pub const AGENT_INITIALISED: (&CStr, u64) =
    (c"latchprof_agent_v8_initialised", 0x9e37_79b9_7f4a_7c15);

/// What the arena is called in a memory map.
pub const ARENA_NAME: &CStr = c"latchprof-rings";

/// The name of the agent's thread, which is no part of the target's profile.
pub const AGENT_THREAD: &CStr = c"latchprof-agent";

/// How much stack the agent's thread gets, beside what glibc takes from it for thread-local data.
pub const AGENT_STACK_BYTES: usize = 2 << 20;

/// Names the library that a GPU's driver loads as the program initialises it.
pub const DRIVER_TOOL_VARIABLE: &CStr = c"CUDA_INJECTION64_PATH";

/// Names the library to which NVTX gives its ranges.
pub const NVTX_VARIABLE: &CStr = c"NVTX_INJECTION64_PATH";

/// The device files of which one exists where NVIDIA's driver is loaded. The second is WSL's.
pub const NVIDIA_DEVICES: [&CStr; 2] = [c"/dev/nvidiactl", c"/dev/dxg"];

/// The warning for a CUDA program with no driver. Both sides may give it, and a part keeps one.
pub const NO_NVIDIA_DRIVER: &str = "No GPU data: the program is built for CUDA, but there is no \
    NVIDIA driver here. See that `nvidia-smi` works; a container needs `--gpus all` or `--nv`.";

/// How far below a target's other mappings latchprof asks for its own. ROCr unmaps a page twice as it
/// starts and as it shuts down, and whatever another thread has just mapped there is lost.
pub const APART_BYTES: u64 = 8 << 30;
