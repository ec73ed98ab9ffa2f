//! What a process's limits leave free for the agent.

use std::fs;
use std::path::Path;

use latchprof_inject::Process;
use latchprof_wire::{ArenaSize, Headroom, Obstacle};
use nix::sys::resource::{Resource, getrlimit};

const CONTROL_GROUPS: &str = "/sys/fs/cgroup";

/// For an arena that this recorder makes in `process`.
pub fn room_in(process: Process) -> Headroom {
    Headroom {
        address_space: free_address_space(process).unwrap_or(u64::MAX),
        memory: free_memory(process),
        file_size: getrlimit(Resource::RLIMIT_FSIZE).map_or(u64::MAX, |(soft, _)| soft),
    }
}

/// The cause and the remedy.
pub fn explain(obstacle: Obstacle) -> String {
    let megabytes = ArenaSize::Small.bytes().div_ceil(1 << 20);
    match obstacle {
        Obstacle::AddressSpace => {
            "it is too near its limit on address space. Raise `ulimit -v`".into()
        }
        Obstacle::Memory => {
            "its control group is too near its limit on memory. Give the job more".into()
        }
        Obstacle::FileSize => format!(
            "the limit on file size is below the {megabytes} MiB of a shared buffer. Raise `ulimit -f`"
        ),
        Obstacle::Other => {
            "it could not make a shared buffer. See `ulimit -n`, and its sandbox".into()
        }
    }
}

/// The limit of `process` that has this `name` in `/proc`, unless there is none.
pub fn soft_limit(process: Process, name: &str) -> Option<u64> {
    let limits = fs::read_to_string(process.path("limits")).ok()?;
    limits.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

fn free_address_space(process: Process) -> Option<u64> {
    let limit = soft_limit(process, "Max address space")?;
    let status = process.status().ok()?;
    let mapped_kb: u64 = status.field("VmSize")?.split(' ').next()?.parse().ok()?;
    Some(limit.saturating_sub(mapped_kb << 10))
}

fn free_memory(process: Process) -> u64 {
    let groups = fs::read_to_string(process.path("cgroup")).unwrap_or_default();
    free_in_groups(Path::new(CONTROL_GROUPS), &groups)
}

/// The least that any group above a process leaves. `groups` is the text of `/proc/PID/cgroup`.
fn free_in_groups(root: &Path, groups: &str) -> u64 {
    let mut least = u64::MAX;
    for line in groups.lines() {
        // The page cache gives way, so only anonymous and shared memory count as used.
        let (mount, limit_file, used_keys, path) = match Vec::from_iter(line.splitn(3, ':'))[..] {
            [_, "", path] => ("", "memory.max", ["anon", "shmem"], path),
            [_, "memory", path] => {
                ("memory", "memory.limit_in_bytes", ["total_rss", "total_shmem"], path)
            }
            _ => continue,
        };
        for group in Path::new(path.trim_start_matches('/')).ancestors() {
            let read = |file| {
                fs::read_to_string(root.join(mount).join(group).join(file)).unwrap_or_default()
            };
            let Ok(limit) = read(limit_file).trim().parse::<u64>() else { continue };
            let statistics = read("memory.stat");
            let used = statistics.lines().filter_map(|line| line.split_once(' '));
            let used = used
                .filter(|(key, _)| used_keys.contains(key))
                .flat_map(|(_, bytes)| bytes.parse::<u64>());
            least = least.min(limit.saturating_sub(used.sum()));
        }
    }
    least
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_above_a_process_counts_in_both_versions() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("job/memory.max", "1000\n"),
            ("job/memory.stat", "anon 600\nfile 390\nshmem 100\n"),
            ("job/step/memory.max", "max\n"),
            ("memory/job/memory.limit_in_bytes", "5000\n"),
            ("memory/job/memory.stat", "rss 1\ntotal_rss 4000\ntotal_cache 900\n"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        assert_eq!(free_in_groups(root.path(), "0::/job/step\n"), 300);
        assert_eq!(free_in_groups(root.path(), "5:cpu:/\n4:memory:/job/step\n"), 1000);
        assert_eq!(free_in_groups(root.path(), "0::/other\n"), u64::MAX);
    }
}
