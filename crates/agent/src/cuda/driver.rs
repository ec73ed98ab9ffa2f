//! The little that is asked of the driver, none of which initialises it.

use core::ffi::{c_char, c_int};
use core::num::NonZeroU32;

use latchprof_wire::{GpuEvent, NVIDIA_DEVICES};

use crate::function_table::function_table;
use crate::libraries::{self, Library};
use crate::lock::Lock;
use crate::sender::Sender;
use crate::text::{Text, bytes_at};

pub const LIBRARY: &[u8] = b"libcuda.so";

const CLOCK_RATE: c_int = 13;
const PCI_BUS: c_int = 33;
const PCI_DEVICE: c_int = 34;
const PCI_DOMAIN: c_int = 50;

function_table! {
    Driver {
        get_version: c"cuDriverGetVersion"(*mut u32),
        get_count: c"cuDeviceGetCount"(*mut c_int),
        get_name: c"cuDeviceGetName"(*mut c_char, c_int, c_int),
        get_attribute: c"cuDeviceGetAttribute"(*mut u32, c_int, c_int),
    }
    optional {
        get_uuid: c"cuDeviceGetUuid_v2"(*mut [u8; 16], c_int),
    }
}

/// The program's driver, once the agent has found it.
pub static DRIVER: Lock<Option<Driver>> = Lock::new(None);

/// Whether NVIDIA's kernel driver is there.
pub fn is_installed() -> bool {
    // SAFETY: the paths end in a zero.
    NVIDIA_DEVICES.iter().any(|path| unsafe { libc::access(path.as_ptr(), libc::F_OK) } == 0)
}

impl Driver {
    /// The driver's library, if the program has loaded it.
    pub fn loaded() -> Option<Self> {
        if let Some(driver) = *DRIVER.lock() {
            return Some(driver);
        }
        let library = Library::open(&libraries::path_of(LIBRARY)?, libc::RTLD_NOLOAD)?;
        let driver = Self::of(|name| library.symbol(name))?;
        Some(*DRIVER.lock().insert(driver))
    }

    /// The newest CUDA that the driver supports, as `major * 1000 + minor * 10`.
    pub fn version(&self) -> u32 {
        let mut version = 0;
        // SAFETY: it is writable.
        unsafe { (self.get_version)(&raw mut version) };
        version
    }

    /// How many GPUs there are, once the program has initialised the driver. Doing that for it would
    /// break a program that forks or chooses its GPUs first.
    pub fn gpu_count(&self) -> Option<c_int> {
        let mut count = 0;
        // SAFETY: it is writable.
        (unsafe { (self.get_count)(&raw mut count) } == 0).then_some(count)
    }

    /// Tells the recorder of each GPU, and returns whether it could.
    pub fn describe_gpus(&self, sender: &mut Sender) -> bool {
        let Some(count) = self.gpu_count() else { return false };
        for gpu in 0..count {
            let attribute = |which| {
                let mut value = 0;
                // SAFETY: it is writable.
                unsafe { (self.get_attribute)(&raw mut value, which, gpu) };
                value
            };
            let [domain, bus, device] = [PCI_DOMAIN, PCI_BUS, PCI_DEVICE].map(attribute);
            let pci = u64::from(domain) << 16 | u64::from(bus << 8 | device);
            let (clock_mhz, mut name) = (attribute(CLOCK_RATE) / 1000, [0; 256]);
            // SAFETY: the length leaves the last zero in place.
            let name = unsafe {
                (self.get_name)(name.as_mut_ptr(), 255, gpu);
                bytes_at(name.as_ptr())
            };
            let instance = self.mig_instance(gpu, name);
            let ordinal = gpu as u32;
            sender.send_named(name, |name_key| GpuEvent::Device {
                name_key,
                ordinal,
                pci,
                clock_mhz,
                instance,
            });
        }
        true
    }

    /// The start of the UUID of a MIG instance, which has a name like `NVIDIA A100 MIG 1g.5gb`.
    fn mig_instance(&self, gpu: c_int, name: &[u8]) -> Option<NonZeroU32> {
        let get_uuid = self.get_uuid.filter(|_| name.windows(5).any(|word| word == b" MIG "))?;
        let mut uuid = [0; 16];
        // SAFETY: it is writable, and has a UUID's size.
        unsafe { get_uuid(&raw mut uuid, gpu) };
        NonZeroU32::new(u32::from_be_bytes(*uuid.first_chunk()?))
    }

    /// The runtime's name, such as `CUDA 13.0`.
    pub fn name(&self) -> Text {
        let (version, mut name) = (self.version(), Text::new("CUDA "));
        name.number(version / 1000).add(".").number(version % 1000 / 10);
        name
    }
}
