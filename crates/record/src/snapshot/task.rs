//! What `/proc` says of one thread.

use std::fs;

use latchprof_inject::Process;
use latchprof_run::snapshot::State;

use crate::blocked::Blocked;

#[derive(Clone, PartialEq, Eq)]
pub struct Task {
    pub name: String,
    pub state: State,
    pub switches: u64,
}

impl Task {
    /// `None` if the thread has ended.
    pub fn read(thread: Process) -> Option<Self> {
        let status = thread.status().ok()?;
        let state = match status.state()? {
            'Z' | 'X' => return None,
            'R' => State::Running,
            'D' => {
                let wchan = fs::read_to_string(thread.path("wchan")).ok();
                State::Uninterruptible { wchan: wchan.filter(|name| name.len() > 1) }
            }
            'T' | 't' => {
                State::Stopped { tracer: status.numbers("TracerPid").find(|&pid| pid != 0) }
            }
            _ => State::Sleeping,
        };
        let count = |key| status.field(key).and_then(|text| text.parse::<u64>().ok()).unwrap_or(0);
        let switches = count("voluntary_ctxt_switches") + count("nonvoluntary_ctxt_switches");
        Some(Self { name: status.field("Name")?.into(), state, switches })
    }

    /// Whether the thread was asleep when this was read, and has not run since.
    pub fn still_holds(&self, thread: Process) -> bool {
        self.state != State::Running && Self::read(thread).as_ref() == Some(self)
    }
}

/// Where `thread` is, if it is asleep.
pub fn blocked(thread: Process) -> Option<Blocked> {
    Blocked::parse(&fs::read(thread.path("syscall")).ok()?)
}
