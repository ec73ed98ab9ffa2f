//! Learning whether a thread passes an instruction, from a debug register. The thread gets no signal.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use latchprof_inject::Process;
use latchprof_loaded_elf::ProcessAddress;
use perf_event_open_sys::bindings as perf;

use super::clock_event::{ANY_PROCESSOR, clock_attributes, count_of, open_event};

/// It turns itself off at its first hit, so costs the thread one exception at most.
pub struct Breakpoint(File);

impl Breakpoint {
    pub fn set(thread: Process, address: ProcessAddress) -> io::Result<Self> {
        let mut attributes = clock_attributes();
        (attributes.type_, attributes.config) = (perf::PERF_TYPE_BREAKPOINT, 0);
        (attributes.bp_type, attributes.bp_addr) = (perf::HW_BREAKPOINT_X, address.0);
        (attributes.bp_len, attributes.sample_period) = (size_of::<usize>() as u64, 1);
        attributes.set_exclude_kernel(1);
        attributes.set_disabled(1);
        // The kernel refuses the run's clock for this kind of event.
        attributes.set_use_clockid(0);
        let event = open_event(attributes, thread, ANY_PROCESSOR)?;
        // SAFETY: it is an open perf event.
        if unsafe { perf_event_open_sys::ioctls::REFRESH(event.as_raw_fd(), 1) } < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Self(event))
    }

    pub fn was_hit(&self) -> bool {
        count_of(&self.0) > 0
    }
}
