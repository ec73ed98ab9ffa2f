//! NVIDIA GPUs through NVML, which comes with their driver.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::sync::OnceLock;

use crate::library::Library;
use crate::total::Total;
use crate::{Event, MISSING, Unavailable, event};

pub const NAME: &str = "nvml";
const SUCCESS: c_int = 0;
const NAME_BYTES: usize = 96;

/// `nvmlDevice_t`, a pointer that only NVML follows.
type Device = usize;
/// Each query that we make fills a number, or a struct of at most three.
type Query = unsafe extern "C" fn(Device, *mut [u64; 3]) -> c_int;

/// Where the number is in what a query fills.
#[derive(Clone, Copy, Debug)]
enum Answer {
    /// The `unsigned int` with this index.
    Narrow(usize),
    /// The `unsigned long long` with this index.
    Wide(usize),
    /// An `unsigned long long` that has grown since the driver was loaded.
    Total,
}

const MEMORY: &CStr = c"nvmlDeviceGetMemoryInfo";
const USE: &CStr = c"nvmlDeviceGetUtilizationRates";
const ENERGY: &CStr = c"nvmlDeviceGetTotalEnergyConsumption";
const QUANTITIES: [(&str, &str, &str, &CStr, Answer); 7] = [
    ("power", "mW", "Power", c"nvmlDeviceGetPowerUsage", Answer::Narrow(0)),
    ("total_energy_consumption", "mJ", "Energy", ENERGY, Answer::Total),
    ("gpu_utilization", "%", "Time that the GPU is busy", USE, Answer::Narrow(0)),
    ("memory_utilization", "%", "Time that its memory is busy", USE, Answer::Narrow(1)),
    ("total_memory", "bytes", "Memory in all", MEMORY, Answer::Wide(0)),
    ("unallocated_memory", "bytes", "Free memory", MEMORY, Answer::Wide(1)),
    ("allocated_memory", "bytes", "Memory in use", MEMORY, Answer::Wide(2)),
];

#[derive(Clone, Copy, Debug)]
pub struct Source {
    device: Device,
    query: Query,
    answer: Answer,
}

impl Source {
    pub fn is_gauge(&self) -> bool {
        !matches!(self.answer, Answer::Total)
    }

    fn reading(&self) -> Option<i64> {
        let mut filled = [0; 3];
        // SAFETY: the device is NVML's own, and there is room for the largest answer.
        if unsafe { (self.query)(self.device, &mut filled) } != SUCCESS {
            return None;
        }
        let value = match self.answer {
            Answer::Narrow(index) => (filled[0] >> (32 * index)) & u64::from(u32::MAX),
            Answer::Wide(index) => *filled.get(index)?,
            Answer::Total => filled[0],
        };
        value.try_into().ok()
    }
}

/// Each GPU's handle and model, or the status with which NVML refused. None if a symbol is absent.
fn devices(nvml: &Library) -> Option<Result<Vec<(Device, String)>, c_int>> {
    type Start = unsafe extern "C" fn() -> c_int;
    type Count = unsafe extern "C" fn(*mut c_uint) -> c_int;
    type Handle = unsafe extern "C" fn(c_uint, *mut Device) -> c_int;
    type Model = unsafe extern "C" fn(Device, *mut c_char, c_uint) -> c_int;
    // SAFETY: the signatures are those of nvml.h, and each pointer is to room of the stated size.
    unsafe {
        let start: Start = nvml.function(c"nvmlInit_v2")?;
        let count: Count = nvml.function(c"nvmlDeviceGetCount_v2")?;
        let handle: Handle = nvml.function(c"nvmlDeviceGetHandleByIndex_v2")?;
        let model: Model = nvml.function(c"nvmlDeviceGetName")?;
        let mut total = 0;
        let status = match start() {
            SUCCESS => count(&mut total),
            failure => failure,
        };
        let describe = |index| {
            let (mut device, mut name) = (0, [0u8; NAME_BYTES + 1]);
            if handle(index, &mut device) != SUCCESS {
                return None;
            }
            model(device, name.as_mut_ptr().cast(), NAME_BYTES as c_uint);
            let name = CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy();
            Some((device, format!("{}:device_{index}", name.replace(' ', "_"))))
        };
        Some(if status == SUCCESS {
            Ok((0..total).filter_map(describe).collect())
        } else {
            Err(status)
        })
    }
}

fn discover() -> Result<Vec<Event>, Unavailable> {
    let nvml = Library::open(c"libnvidia-ml.so.1").ok_or_else(|| {
        Unavailable::absent("libnvidia-ml.so.1 was not found; it comes with NVIDIA's driver")
    })?;
    let devices = devices(&nvml)
        .ok_or_else(|| Unavailable::absent("this NVML is too old; update NVIDIA's driver"))?
        .map_err(|status| {
            Unavailable::absent(format!("NVML failed with error {status}; `nvidia-smi` says why"))
        })?;
    if devices.is_empty() {
        return Err(Unavailable::absent("NVML sees no GPU; check that the job was given one"));
    }
    let mut events = Vec::new();
    for (device, prefix) in devices {
        events.extend(QUANTITIES.iter().filter_map(|&(name, unit, about, function, answer)| {
            // SAFETY: each of these takes a device and a pointer to its answer.
            let query = unsafe { nvml.function(function) }?;
            let source = event::Source::Nvml(Source { device, query, answer });
            let name = format!("{NAME}:::{prefix}:{name}");
            Some(Event { name, component: NAME, about: about.into(), unit, source })
        }));
    }
    Ok(events)
}

pub fn all() -> Result<Vec<Event>, Unavailable> {
    static EVENTS: OnceLock<Result<Vec<Event>, Unavailable>> = OnceLock::new();
    EVENTS.get_or_init(discover).clone()
}

/// Each event with its place among the values.
pub struct Set(Vec<(usize, Source, Total)>);

impl Set {
    pub fn open(events: &[(usize, Source)]) -> Self {
        Self(events.iter().map(|&(place, source)| (place, source, Total::new())).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn read(&mut self, values: &mut [i64]) {
        for (place, source, total) in &mut self.0 {
            let reading = source.reading();
            let value =
                if source.is_gauge() { reading } else { reading.and_then(|r| total.advance(r)) };
            if let Some(slot) = values.get_mut(*place) {
                *slot = value.unwrap_or(MISSING);
            }
        }
    }
}
