//! Opening perf events on the kernel's CPU clock.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;
use std::time::Duration;

use latchprof_inject::Process;
use perf_event_open_sys::bindings::{self as perf, perf_event_attr};

use super::records;
use crate::clock::nanoseconds;

/// As `perf_event_open` names the calling thread.
pub const THIS_THREAD: Process = Process(0);
/// As `perf_event_open` says that an event follows its thread to any processor.
pub const ANY_PROCESSOR: i32 = -1;

/// The attributes of a CPU clock that takes no samples, and stamps records with the run's clock.
pub fn clock_attributes() -> perf_event_attr {
    let mut attributes = perf_event_attr {
        size: perf::PERF_ATTR_SIZE_VER5,
        type_: perf::PERF_TYPE_SOFTWARE,
        config: perf::PERF_COUNT_SW_CPU_CLOCK.into(),
        clockid: libc::CLOCK_BOOTTIME,
        ..Default::default()
    };
    attributes.set_exclude_hv(1);
    attributes.set_use_clockid(1);
    attributes.set_sample_id_all(1);
    attributes
}

pub fn open_event(
    mut attributes: perf_event_attr,
    thread: Process,
    processor: i32,
) -> io::Result<File> {
    let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes are valid and state their size.
    let descriptor = unsafe {
        perf_event_open_sys::perf_event_open(
            &raw mut attributes,
            thread.0 as i32,
            processor,
            -1,
            flags,
        )
    };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}

/// What an event has counted. A clock's is CPU time in nanoseconds.
pub fn count_of(mut event: &File) -> u64 {
    let mut count = [0; 8];
    event.read_exact(&mut count).map_or(0, |()| u64::from_le_bytes(count))
}

/// What all the sampling events of a recording have in common.
pub struct ClockEvent(perf_event_attr);

impl ClockEvent {
    /// Finds out whether we may sample at all, and whether in system calls too.
    pub fn new(period: Duration) -> io::Result<Self> {
        let mut attributes = clock_attributes();
        attributes.sample_type = records::SAMPLE_FIELDS;
        attributes.sample_regs_user = records::SAMPLE_REGISTERS;
        attributes.sample_period = nanoseconds(period) as u64;
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        let try_out = |mut attributes: perf_event_attr| {
            attributes.set_disabled(1);
            open_event(attributes, THIS_THREAD, ANY_PROCESSOR).map(drop)
        };
        match try_out(attributes) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                attributes.set_exclude_kernel(1);
                try_out(attributes)?;
            }
            result => result?,
        }
        Ok(Self(attributes))
    }

    /// The attributes of an event whose samples copy `stack_bytes` of the stack.
    pub fn attributes(&self, stack_bytes: usize) -> perf_event_attr {
        let mut attributes = self.0;
        attributes.sample_stack_user = stack_bytes as u32;
        attributes
    }

    pub fn includes_kernel(&self) -> bool {
        self.0.exclude_kernel() == 0
    }

    pub fn period(&self) -> Duration {
        Duration::from_nanos(self.0.sample_period)
    }
}
