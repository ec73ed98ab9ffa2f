//! Putting the agent into the target, from a helper process in a session of its own, which
//! finishes what it has begun even if the recorder is interrupted or killed meanwhile.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use latchprof_inject::{Error, Mapping, Payload, Process, Started, check, start_thread};
use latchprof_wire::{AGENT_ENTRY, AGENT_INITIALISED, ARENA_NAME, ArenaSize, Phase};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::{Deserialize, Serialize};

use super::safe_points::StackJudge;
use crate::limits;
use crate::permission::why_ptrace_is_denied;
use crate::store::has_ended;
use crate::trace::phase_of;

/// The program must call [`run_injector`] when its arguments are this and a process's id.
pub const INJECTOR_ARGUMENT: &str = "--internal-inject";

/// A target that is stopped or starved puts its hooks in when it next runs.
const HOOK_TIMEOUT: Duration = Duration::from_secs(2);

const BUSY: &str = "another latchprof is recording it; end that recording first";

#[derive(Serialize, Deserialize)]
enum Reply {
    Started { descriptor: i32, pause: Duration },
    Failed(Refusal),
}

/// Why a process was not entered.
#[derive(Serialize, Deserialize)]
pub struct Refusal {
    /// The cause and the remedy.
    pub text: String,
    /// Whether another attempt may well succeed.
    pub may_pass: bool,
}

impl From<String> for Refusal {
    fn from(text: String) -> Self {
        Self { text, may_pass: false }
    }
}

pub struct Agent {
    pub arena: File,
    pub pause: Duration,
}

impl Agent {
    /// So that whatever the target does once the user is told of the attach is traced.
    pub fn wait_for_hooks(&self, process: Process) {
        let began = Instant::now();
        while phase_of(&self.arena).is_ok_and(|phase| phase < Phase::Tracing)
            && began.elapsed() < HOOK_TIMEOUT
            && !has_ended(process)
        {
            std::thread::sleep(Duration::from_micros(100) + began.elapsed() / 8);
        }
    }
}

/// Starts the agent in `process`.
pub fn inject(process: Process) -> Result<Agent, Refusal> {
    ask_helper(process)
        .unwrap_or_else(|error| Err(format!("its helper process failed: {error}").into()))
}

/// What [`inject`] would say, as far as that is known without touching `process`.
pub fn check_entering(process: Process) -> Result<(), String> {
    let process = process.living();
    let size = limits::room_in(process).size().map_err(limits::explain)?;
    check(process, &payload(&[], size)).map_err(|error| explain(&error, process))?;
    let is_arena =
        |mapping: &Mapping| mapping.is_named(&[&format!("memfd:{}", ARENA_NAME.to_string_lossy())]);
    let is_busy = process.mappings().is_ok_and(|mappings| mappings.iter().any(is_arena));
    if is_busy { Err(BUSY.into()) } else { Ok(()) }
}

fn payload(agent: &[u8], size: ArenaSize) -> Payload<'_> {
    Payload {
        library: agent,
        name: c"latchprof-agent",
        entry: AGENT_ENTRY,
        initialised: AGENT_INITIALISED,
        memory_name: ARENA_NAME,
        memory_bytes: size.bytes() as u64,
        is_running: &|arena| phase_of(arena).is_ok_and(|phase| phase != Phase::Unseen),
        is_wanted: &recorder_waits,
    }
}

/// The recorder writes nothing to the helper's input, so that is quiet until the recorder is gone.
fn recorder_waits() -> bool {
    poll(&mut [PollFd::new(io::stdin().as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(1)
}

fn explain(error: &Error, process: Process) -> String {
    match error {
        Error::Denied => why_ptrace_is_denied(process),
        error => error.to_string(),
    }
}

fn ask_helper(process: Process) -> io::Result<Result<Agent, Refusal>> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("latchprof").args([INJECTOR_ARGUMENT, &process.to_string()]);
    // It inherits the recorder's blocked signals.
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).current_dir("/");
    // SAFETY: `setsid` is safe to call between fork and exec.
    let mut helper =
        unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) }.spawn()?;
    let mut line = String::new();
    BufReader::new(helper.stdout.take().expect("it is piped")).read_line(&mut line)?;
    let result =
        serde_json::from_str(&line).map_err(io::Error::other).and_then(|reply| match reply {
            Reply::Started { descriptor, pause } => {
                let arena = File::options()
                    .read(true)
                    .write(true)
                    .open(Process(helper.id()).path(&format!("fd/{descriptor}")))?;
                Ok(Ok(Agent { arena, pause }))
            }
            Reply::Failed(cause) => Ok(Err(cause)),
        });
    let status = helper.wait()?;
    result.map_err(
        |error| if status.success() { error } else { io::Error::other(status.to_string()) },
    )
}

/// The helper's whole life.
pub fn run_injector(pid: u32, agent: &[u8]) -> io::Result<()> {
    let process = Process(pid).living();
    let size = limits::room_in(process).size().map_err(|obstacle| limits::explain(obstacle).into());
    let result = size.and_then(|size| {
        let started = start_thread(process, &payload(agent, size), &mut StackJudge::new(process));
        started
            .map_err(|error| Refusal { text: explain(&error, process), may_pass: error.may_pass() })
    });
    let (reply, _kept_open) = match result {
        Ok(started) if phase_of(&started.memory)? == Phase::Busy => {
            (Reply::Failed(BUSY.to_owned().into()), None)
        }
        Ok(Started { memory, pause }) => {
            (Reply::Started { descriptor: memory.as_raw_fd(), pause }, Some(memory))
        }
        Err(refusal) => (Reply::Failed(refusal), None),
    };
    writeln!(io::stdout(), "{}", serde_json::to_string(&reply)?)?;
    // The recorder opens the arena, then closes our input.
    io::stdin().read(&mut [0]).map(drop)
}
