//! Catching a running thread with ptrace, where perf is forbidden and the user has allowed a stop.

use std::thread::sleep;
use std::time::{Duration, Instant};

use latchprof_inject::Process;
use latchprof_loaded_elf::ProcessAddress;
use nix::sys::ptrace::{self, Options};

use super::capture::{Registers, copy_stack};
use crate::permission::why_ptrace_is_denied;

const PATIENCE: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_micros(50);

/// Fails with the cause.
pub fn capture(thread: Process) -> Result<(Registers, Vec<u8>), String> {
    // The kernel lets go of a tracee when its tracer ends, even of one that has not stopped yet.
    let tracer = crate::workers::spawn("tracer", move || trace(thread));
    let ended = tracer.map_err(|error| error.to_string())?.join();
    ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn trace(thread: Process) -> Result<(Registers, Vec<u8>), String> {
    const ENDED: &str = "it ended";
    let pid = thread.pid();
    ptrace::seize(pid, Options::empty()).map_err(|_| {
        match thread.status().map(|status| status.numbers("TracerPid").find(|&pid| pid != 0)) {
            Ok(Some(tracer)) => format!("process {tracer} is already tracing it"),
            Ok(None) => why_ptrace_is_denied(thread),
            Err(_) => ENDED.into(),
        }
    })?;
    ptrace::interrupt(pid).map_err(|_| ENDED)?;
    let deadline = Instant::now() + PATIENCE;
    // Registers can be read once the thread has stopped. We never wait for it, since that would take
    // from it a signal that had caused the stop.
    let registers = loop {
        match ptrace::getregs(pid) {
            Ok(registers) => break registers,
            Err(_) if Instant::now() > deadline => return Err("it did not stop in time".into()),
            Err(_) => sleep(POLL),
        }
    };
    let stack_pointer = ProcessAddress(registers.rsp);
    let stack = copy_stack(thread, stack_pointer);
    let (instruction, frame_pointer) =
        (ProcessAddress(registers.rip), ProcessAddress(registers.rbp));
    Ok((Registers::Running { instruction, stack_pointer, frame_pointer }, stack))
}
