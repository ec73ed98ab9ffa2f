//! What a recording would get here, or of one process. The checks ask the code that records, so
//! they give its causes and remedies, but none of them stops or enters a process.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use latchprof_inject::{Mapping, Process};
use nix::errno::Errno;
use nix::unistd::geteuid;

use crate::attach::{check_entering, process_of};
use crate::code::{is_gpu_runtime, is_python};
use crate::launch::{AGENT_NAME, install};
use crate::permission::{why_ptrace_is_denied, yama_scope};
use crate::python::Interpreter;
use crate::sample::Events;
use crate::session::raise_descriptor_limit;
use crate::{aqlprofile, limits};

/// So long that no sample is taken.
const PERIOD: Duration = Duration::from_secs(3600);
const NAMED_CHILDREN: usize = 8;

/// What was found if it works, and otherwise the cause and the remedy.
type Outcome = Result<String, String>;

/// A check gives nothing where it does not apply.
type Check<Subject> = (&'static str, fn(Subject) -> Option<Outcome>);

/// Each is given the agent library.
const OF_MACHINE: &[Check<&'static [u8]>] = &[
    ("attach", |_| Some(attaching_at_all())),
    ("launch", |agent| Some(launching(agent))),
    ("samples", |_| Some(sampling(Process::own()))),
    ("amd_gpu", |_| Some(amd_driver())),
    ("counters", |_| counters_here()),
    ("pc_samples", |_| crate::kfd::pc_sampling()),
    ("nvidia_gpu", |_| Some(crate::nvidia::driver())),
];

const OF_PROCESS: &[Check<Process>] = &[
    ("attach", |process| Some(entering(process))),
    ("samples", |process| Some(sampling(process))),
    ("gpu_runtime", gpu_runtime),
    ("counters", counters),
    ("python", python),
    ("children", children),
];

/// Each check's name and outcome, for the process `pid` or else for this machine.
pub fn examine(pid: Option<u32>, agent: &'static [u8]) -> Result<Vec<(&'static str, Outcome)>> {
    fn run<T: Copy>(checks: &[Check<T>], subject: T) -> Vec<(&'static str, Outcome)> {
        checks.iter().filter_map(|(name, check)| Some((*name, check(subject)?))).collect()
    }
    raise_descriptor_limit()?;
    let Some(process) = pid.map(process_of).transpose()? else { return Ok(run(OF_MACHINE, agent)) };
    ensure!(!process.is_ending(), "process {process} has ended");
    Ok(run(OF_PROCESS, process))
}

fn sharing() -> Result<(), String> {
    limits::room_in(Process::own()).size().map(drop).map_err(limits::explain)
}

fn attaching_at_all() -> Outcome {
    // We do not trace ourselves, so any other answer is a sandbox's.
    let is_blocked = nix::sys::ptrace::getregs(Process::own().pid()).err() != Some(Errno::ESRCH);
    let is_root = geteuid().is_root();
    if is_blocked || matches!((yama_scope().as_str(), is_root), ("3", _) | ("1" | "2", false)) {
        return Err(why_ptrace_is_denied(Process::own()));
    }
    sharing().map(|()| "GPU work can be traced in a process of yours that is running".into())
}

fn launching(agent: &[u8]) -> Outcome {
    sharing()?;
    install(AGENT_NAME, agent).map(|path| format!("The agent is preloaded from {}", path.display()))
}

fn sampling(process: Process) -> Outcome {
    let events = Events::for_process(process, PERIOD)?;
    match events.unsampled_warning() {
        Some(warning) => Err(warning),
        None if events.include_kernel() => Ok("CPU stacks, during system calls too".into()),
        None => Ok("CPU stacks, but not during system calls. Those need `sudo sysctl \
            kernel.perf_event_paranoid=1`"
            .into()),
    }
}

fn amd_driver() -> Outcome {
    match File::options().read(true).write(true).open("/dev/kfd").map_err(|error| error.kind()) {
        Ok(_) => Ok("/dev/kfd can be opened".into()),
        Err(ErrorKind::NotFound) => {
            Err("There is no /dev/kfd. If the machine has an AMD GPU, load \
            the amdgpu driver; in Docker, add --device /dev/kfd --device /dev/dri"
                .into())
        }
        Err(kind) => {
            Err(format!("/dev/kfd cannot be opened: {kind}. Join its group, usually render"))
        }
    }
}

fn counters_here() -> Option<Outcome> {
    amd_driver().ok()?;
    let installation = PathBuf::from(std::env::var_os("ROCM_PATH").unwrap_or("/opt/rocm".into()));
    Some(aqlprofile::find(Process::own(), &installation.join("lib")))
}

fn counters(process: Process) -> Option<Outcome> {
    let runtimes = mapped(process, |mapping| mapping.is_named(&["libhsa-runtime64"]))?;
    Some(aqlprofile::find(process, Path::new(runtimes.first()?).parent()?))
}

fn entering(process: Process) -> Outcome {
    check_entering(process)?;
    Ok("It can be entered, to trace its GPU work".into())
}

fn mapped(process: Process, wanted: fn(&Mapping) -> bool) -> Option<Vec<String>> {
    let mappings = process.living().mappings().ok()?;
    let code = mappings.iter().filter(|mapping| mapping.executable && wanted(mapping));
    Some(code.map(|mapping| mapping.path.to_string_lossy().into()).collect())
}

fn gpu_runtime(process: Process) -> Option<Outcome> {
    let paths = mapped(process, is_gpu_runtime)?;
    Some(if paths.is_empty() {
        Err("None is loaded so far. One that it or a child loads while recording is traced".into())
    } else {
        Ok(paths.join(", "))
    })
}

fn python(process: Process) -> Option<Outcome> {
    mapped(process, is_python).filter(|paths| !paths.is_empty())?;
    let found = Interpreter::find(process);
    Some(found.map(|found| format!("The stacks of Python {} can be read", found.version())))
}

fn children(process: Process) -> Option<Outcome> {
    let (mut all, mut next) = (vec![process], 0);
    while let Some(parent) = all.get(next) {
        let mut children = parent.children();
        children.retain(|&child| child != Process::own() && !child.is_ending());
        all.extend(children);
        next += 1;
    }
    let count = Some(all.len() - 1).filter(|&count| count > 0)?;
    let refusal = |&child: &Process| {
        let cause = check_entering(child).err().filter(|_| !child.is_ending())?;
        Some(format!("{child}: {cause}."))
    };
    let refusals: Vec<_> = all[1..].iter().filter_map(refusal).collect();
    Some(if refusals.is_empty() {
        Ok(format!("All can be entered ({count})"))
    } else {
        let named = refusals[..refusals.len().min(NAMED_CHILDREN)].join(" ");
        Err(format!("{} of {count} cannot be entered. {named}", refusals.len()))
    })
}
