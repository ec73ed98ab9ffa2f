//! Catching a thread's registers and stack at one moment.

use std::collections::VecDeque;
use std::io;
use std::thread::sleep;
use std::time::{Duration, Instant};

use latchprof_inject::Process;
use latchprof_loaded_elf::ProcessAddress;
use latchprof_run::snapshot::State;

use super::stop;
use super::task::{Task, blocked};
use crate::blocked::Blocked;
use crate::sample::{OneSample, why_no_samples};

/// Most stacks fit in the first copy, and few are larger than the second.
const COPIED_BYTES: [usize; 2] = [16 << 10, 256 << 10];
/// How long a thread that is ready to run may take to get a processor and be sampled.
const PATIENCE: Duration = Duration::from_millis(500);
/// Without samples, a running thread has only this long to block.
const PATIENCE_WITHOUT_PERF: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_micros(500);
/// No more threads than this are sampled at once, as each takes locked memory.
const MAX_SAMPLED: usize = 256;

/// A thread's registers, and the top of its stack.
pub struct Capture {
    pub task: Task,
    pub registers: Registers,
    /// From the stack pointer up.
    pub stack: Vec<u8>,
}

pub enum Registers {
    Blocked(Blocked),
    Running {
        instruction: ProcessAddress,
        stack_pointer: ProcessAddress,
        frame_pointer: ProcessAddress,
    },
}

/// As much of a stack as is worth copying at once. The mapping usually ends sooner.
pub fn copy_stack(thread: Process, stack_pointer: ProcessAddress) -> Vec<u8> {
    let mut stack = Vec::new();
    for most in COPIED_BYTES {
        let start = stack.len();
        stack.resize(most, 0);
        let length = thread.read(stack_pointer + start as u64, &mut stack[start..]).unwrap_or(0);
        stack.truncate(start + length);
        if stack.len() < most {
            break;
        }
    }
    stack
}

impl Capture {
    /// `None` unless `thread` has slept from the reading of `task` until its stack was copied.
    pub fn of_blocked(thread: Process, task: Task) -> Option<Self> {
        if task.state == State::Running {
            return None;
        }
        let blocked = blocked(thread)?;
        let stack = copy_stack(thread, blocked.stack_pointer);
        let registers = Registers::Blocked(blocked);
        task.still_holds(thread).then_some(Self { task, registers, stack })
    }
}

/// Catches threads that were running.
pub struct Running {
    may_stop: bool,
}

struct Pursued {
    process: Process,
    thread: Process,
    sample: io::Result<OneSample>,
    since: Instant,
}

enum Outcome {
    Caught(Capture),
    Ended,
    NotYet,
    Missed(String),
}

impl Running {
    pub fn new(may_stop: bool) -> Self {
        Self { may_stop }
    }

    /// Gives `take` what is caught of each pair of a process and its thread, and returns warnings
    /// about the rest.
    pub fn catch(
        &self,
        threads: Vec<(Process, Process)>,
        mut take: impl FnMut(Process, Process, Capture),
    ) -> Vec<String> {
        let (mut waiting, mut pursued) = (VecDeque::from(threads), Vec::new());
        let (mut caught, mut causes) = (Vec::new(), Vec::new());
        while !waiting.is_empty() || !pursued.is_empty() {
            while pursued.len() < MAX_SAMPLED
                && let Some((process, thread)) = waiting.pop_front()
            {
                let sample = OneSample::start(thread);
                let lacks_memory =
                    sample.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::OutOfMemory);
                if lacks_memory && pursued.iter().any(|other: &Pursued| other.sample.is_ok()) {
                    waiting.push_front((process, thread));
                    break;
                }
                pursued.push(Pursued { process, thread, sample, since: Instant::now() });
            }
            sleep(POLL);
            pursued.retain(|one| {
                match self.poll(one) {
                    Outcome::NotYet => return true,
                    Outcome::Caught(capture) => caught.push((one.process, one.thread, capture)),
                    Outcome::Missed(cause) => causes.push(cause),
                    Outcome::Ended => {}
                }
                false
            });
        }
        // Naming is slow, and the threads should be caught as nearly at one moment as can be.
        caught.into_iter().for_each(|(process, thread, capture)| take(process, thread, capture));
        causes.sort();
        let warning = |same: &[String]| {
            let threads = if same.len() == 1 { "thread has" } else { "threads have" };
            format!("{} running {threads} no native frames: {}.", same.len(), same[0])
        };
        causes.chunk_by(String::eq).map(warning).collect()
    }

    fn poll(&self, pursued: &Pursued) -> Outcome {
        let Pursued { process, thread, ref sample, since } = *pursued;
        let is_late =
            since.elapsed() > if sample.is_ok() { PATIENCE } else { PATIENCE_WITHOUT_PERF };
        let Some(task) = Task::read(thread) else { return Outcome::Ended };
        if let Some(sample) = sample.as_ref().ok().and_then(OneSample::take) {
            let copy = sample.stack();
            let registers = Registers::Running {
                instruction: copy.instruction,
                stack_pointer: copy.stack_pointer,
                frame_pointer: copy.frame_pointer,
            };
            let task = Task { state: State::Running, ..task };
            return Outcome::Caught(Capture { task, registers, stack: copy.bytes.into() });
        }
        if let Some(capture) = Capture::of_blocked(thread, task.clone()) {
            return Outcome::Caught(capture);
        }
        match sample {
            _ if !is_late => Outcome::NotYet,
            Ok(_) => Outcome::Missed(
                "no sample came in time, as when a thread stays in the kernel or gets no processor"
                    .into(),
            ),
            Err(_) if self.may_stop => match stop::capture(thread) {
                Ok((registers, stack)) => Outcome::Caught(Capture { task, registers, stack }),
                Err(cause) => Outcome::Missed(cause),
            },
            Err(error) => Outcome::Missed(format!(
                "{}. Or give --stop, which stops each for a moment",
                why_no_samples(error, Some(process))
            )),
        }
    }
}
