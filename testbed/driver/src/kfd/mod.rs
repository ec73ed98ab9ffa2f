//! The kernel driver's side: what it keeps for a process, and the ioctls that change it.

mod abi;
mod buffer;
pub mod events;
mod ioctl;
mod memory;
mod pc_sample;
pub mod topology;

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, process};

pub use buffer::Buffer;
pub use ioctl::Request;

use crate::address_space::AddressSpace;
use crate::gpu::{Gpu, Queue};
use crate::settings::Settings;
use events::Events;
use memory::Memory;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Errno(pub c_int);

const INVALID: Errno = Errno(libc::EINVAL);

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

/// Everything that the driver knows about one process. It is never freed.
pub struct Driver {
    pid: u32,
    settings: &'static Settings,
    /// By their ids.
    gpus: BTreeMap<u32, Gpu>,
    pub events: Events,
    pub space: AddressSpace,
    memory: Mutex<Memory>,
    queues: Mutex<BTreeMap<u32, Queue>>,
}

static DRIVER: AtomicPtr<Driver> = AtomicPtr::new(std::ptr::null_mut());

impl Driver {
    /// The driver, if this process has opened it. As on hardware, a forked child has to open its own.
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the pointer is null or from a leaked box.
        let driver = unsafe { DRIVER.load(Ordering::Acquire).as_ref() };
        driver.filter(|driver| driver.pid == process::id())
    }

    /// Makes `current` return a driver. The runtime holds a lock of its own while it opens the device.
    pub fn start() -> Result<(), Errno> {
        if Self::current().is_none() {
            let settings = Settings::get().ok_or(Errno(libc::ENODEV))?;
            if let Some(sysfs) = &settings.sysfs {
                topology::export(settings, sysfs)?;
            }
            let ids = settings.visible_gpus().map(topology::gpu_id);
            let driver = Self {
                pid: process::id(),
                settings,
                gpus: ids.map(|id| (id, Gpu::new(settings))).collect(),
                events: Events::default(),
                space: AddressSpace::default(),
                memory: Mutex::default(),
                queues: Mutex::default(),
            };
            DRIVER.store(Box::into_raw(Box::new(driver)), Ordering::Release);
        }
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
