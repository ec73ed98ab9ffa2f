//! Finding a thread that is safe to borrow: interrupt, look, let go, try again.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use latchprof_loaded_elf::ProcessAddress;

use crate::stopped::{Stop, Stopped};
use crate::stubs::Stubs;
use crate::transfer::{Call, Transfer};
use crate::{Error, Mapping, Process, Registers, Status};

/// Room for a signal frame, lazy binding and `pthread_create`, several times over.
const STACK_HEADROOM_BYTES: u64 = 48 << 10;
/// Between looks at a running thread, so that it gets somewhere else.
const BETWEEN_LOOKS: Duration = Duration::from_micros(100);
/// The looks come further apart as the search goes on, by this part of the time so far.
const BACK_OFF: u32 = 200;

/// Knows where a thread may call `malloc` and `pthread_create`.
pub trait SafePoints {
    /// Does the slow work ahead, while every thread runs.
    fn prepare(&mut self, mappings: &[Mapping]);

    /// Whether a thread that is stopped with these registers is at such a point.
    fn accepts(&mut self, registers: &Registers) -> bool;
}

/// Refuses, without touching it, a process that entering could harm.
pub fn check_enterable(process: Process) -> Result<(), Error> {
    let status = process.status()?;
    if let Some(tracer) = status.numbers("TracerPid").find(|&tracer| tracer != 0) {
        return Err(Error::AlreadyTraced(tracer));
    }
    if status.state() == Some('T') {
        return Err(Error::JobStopped);
    }
    if status.field("x86_Thread_features").is_some_and(|features| features.contains("shstk")) {
        return Err(Error::ShadowStack);
    }
    // A thread started there would die at the `exec`, perhaps holding one of the parent's locks.
    if process.is_in_vfork() {
        return Err(Error::InVfork);
    }
    // A filter cannot be read without privilege. One that we run under too, or a container's,
    // allows threads; any more is the program's own sandbox.
    let filters = |status: &Status| {
        status
            .numbers("Seccomp_filters")
            .next()
            .unwrap_or(u32::from(status.field("Seccomp") == Some("2")))
    };
    let ordinary = filters(&Process::own().status()?) + u32::from(!process.shares_namespace("pid"));
    if status.field("Seccomp") == Some("1") || filters(&status) > ordinary {
        return Err(Error::Seccomp);
    }
    Ok(())
}

/// How much a thread would notice being interrupted, least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disturbance {
    /// Its sleep goes on where it left off.
    None,
    /// It loses the time of the pause.
    Pause,
    /// Its timeout starts again.
    Restart,
    /// Its transfer returns early with a part done. That can be finished for it, but not so that a
    /// signal handler or an unwinder could never tell, so no search tolerates it.
    Transfer,
}

/// With the kernel's line on the call that it sleeps in. `None` for a thread that must be left alone.
fn disturbance(thread: Process) -> Option<(Disturbance, String)> {
    use libc::*;
    const RESUMABLE: [i64; 13] = [
        SYS_futex,
        SYS_nanosleep,
        SYS_clock_nanosleep,
        SYS_restart_syscall,
        SYS_poll,
        SYS_ppoll,
        SYS_select,
        SYS_pselect6,
        SYS_wait4,
        SYS_waitid,
        SYS_pause,
        SYS_rt_sigsuspend,
        SYS_read,
    ];
    match thread.status().ok()?.state()? {
        'R' => Some((Disturbance::Pause, String::new())),
        'S' => {
            let line = fs::read_to_string(thread.path("syscall")).unwrap_or_default();
            let Some(call) = Call::parse(&line) else { return Some((Disturbance::Pause, line)) };
            let disturbance = match Transfer::of(call, thread) {
                Some(_) => Disturbance::Transfer,
                None if RESUMABLE.contains(&call.number) => Disturbance::None,
                None => Disturbance::Restart,
            };
            Some((disturbance, line))
        }
        // It would not stop, or not for long enough.
        _ => None,
    }
}

/// Fibers, goroutines and alternate signal stacks may be tiny, with live data right below them.
fn has_stack_to_spare(registers: &Registers, mappings: &[Mapping]) -> bool {
    let holds = |mapping: &Mapping, address| mapping.range.contains(&ProcessAddress(address));
    mappings.iter().find(|mapping| holds(mapping, registers.rsp)).is_some_and(|stack| {
        // glibc keeps a thread's control block at the top of its stack.
        let is_its_own = holds(stack, registers.fs_base) && registers.rsp < registers.fs_base;
        let roomy = registers.rsp - stack.range.start.0 >= STACK_HEADROOM_BYTES;
        stack.path.as_os_str() == "[stack]"
            || is_its_own && roomy && stack.path.as_os_str() != "[heap]"
    })
}

/// One search of one process, over several readings of its memory map.
pub struct Search {
    process: Process,
    began: Instant,
    /// The most that a thread may notice of being looked at.
    pub tolerated: Disturbance,
    /// The calls in which threads were of no use. Another look would only restart their timeouts.
    rejected: HashMap<Process, String>,
}

impl Search {
    pub fn new(process: Process) -> Self {
        Self {
            process,
            began: Instant::now(),
            tolerated: Disturbance::Pause,
            rejected: HashMap::new(),
        }
    }

    /// Looks at threads until `deadline`. Returns the first at a safe point and when it was stopped.
    pub fn find_thread(
        &mut self,
        mappings: &[Mapping],
        stubs: Stubs,
        safe_points: &mut impl SafePoints,
        deadline: Instant,
    ) -> Result<Option<(Stopped, Instant)>, Error> {
        let threads = self.process.threads()?.into_iter();
        let mut candidates: Vec<_> =
            threads.filter_map(|thread| Some((disturbance(thread)?.0, thread))).collect();
        candidates.sort();
        loop {
            for &(_, thread) in &candidates {
                // It may have gone into another call since the list was made.
                let Some((now, call)) = disturbance(thread) else { continue };
                if now > self.tolerated || self.rejected.get(&thread) == Some(&call) {
                    continue;
                }
                let since = Instant::now();
                let stopped = match Stopped::new(thread, stubs) {
                    Err(Error::Gone) => continue,
                    // The kernel says the same of a thread that is exiting.
                    Err(Error::Denied) if disturbance(thread).is_none() => continue,
                    other => other?,
                };
                match stopped.stop {
                    Stop::Job => return Err(Error::JobStopped),
                    Stop::Interrupted if is_safe(&stopped, mappings, stubs, safe_points) => {
                        return Ok(Some((stopped, since)));
                    }
                    Stop::Interrupted if now >= Disturbance::Restart => {
                        drop(self.rejected.insert(thread, call))
                    }
                    _ => {}
                }
            }
            // A sleeping thread will still be where it was, but one that transfers may come out.
            candidates.retain(|(disturbance, _)| {
                matches!(disturbance, Disturbance::Pause | Disturbance::Transfer)
            });
            if Instant::now() > deadline {
                return Ok(None);
            }
            std::thread::sleep(BETWEEN_LOOKS + self.began.elapsed() / BACK_OFF);
        }
    }
}

fn is_safe(
    stopped: &Stopped,
    mappings: &[Mapping],
    stubs: Stubs,
    safe_points: &mut impl SafePoints,
) -> bool {
    // Our stubs have no unwind information, so what called them cannot be judged.
    !stubs.contain(stopped.place.rip)
        && has_stack_to_spare(&stopped.place, mappings)
        && !stopped.in_restartable_sequence()
        && safe_points.accepts(&stopped.place)
}
