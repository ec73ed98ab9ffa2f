//! The cores to which a thread is bound, and how many its job could use.

use std::fs;
use std::path::Path;

use latchprof_inject::Process;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use super::budget::{online_processors, processors_in};

/// Where each version of control groups keeps a group's cores.
const CPUSET_FILES: [(&str, &str); 2] = [
    ("/sys/fs/cgroup", "cpuset.cpus.effective"),
    ("/sys/fs/cgroup/cpuset", "cpuset.effective_cpus"),
];

/// How many cores `process` could bind its threads to. A batch system's control group sets that.
pub fn usable_cores(process: Process) -> u32 {
    let group = fs::read_to_string(process.path("cpuset")).unwrap_or_default();
    let read = |(mount, file): (&str, &str)| {
        let path = Path::new(mount).join(group.trim().trim_start_matches('/')).join(file);
        Some(processors_in(&fs::read_to_string(path).ok()?)).filter(|cores| !cores.is_empty())
    };
    CPUSET_FILES.into_iter().find_map(read).unwrap_or_else(online_processors).len() as u32
}

/// The numbers of the cores to which `thread` is bound, like `0,1`, if they are fewer than `usable`.
pub fn bound_to(thread: u32, usable: u32) -> Option<String> {
    let allowed = sched_getaffinity(Pid::from_raw(thread as i32)).ok()?;
    let cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
    let cores = Vec::from_iter(cores);
    let list = || Vec::from_iter(cores.iter().map(usize::to_string)).join(",");
    (cores.len() < usable as usize).then(list)
}
