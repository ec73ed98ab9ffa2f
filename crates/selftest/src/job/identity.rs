//! Moving into a job's container and directory, and becoming its user.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use latchprof_inject::Process;
use nix::sched::{CloneFlags, setns};
use nix::unistd::{Gid, Uid, chroot, fchdir, geteuid, setgroups, setresgid, setresuid};

fn is_same_file(first: &Path, second: &Path) -> bool {
    let identity = |path| fs::metadata(path).map(|found| (found.dev(), found.ino())).ok();
    identity(first).is_some_and(|first| Some(first) == identity(second))
}

/// Root needs no namespace of users, since it takes the job's ids as the kernel has them. Anyone
/// else enters that first, which allows the rest.
fn enter_container(job: Process) -> Result<()> {
    let kinds = ["user", "ipc", "uts", "net", "pid", "mnt"].into_iter();
    let kinds = kinds.skip(geteuid().is_root().into()).filter(|kind| !job.shares_namespace(kind));
    let namespaces = kinds.map(|kind| File::open(job.path("ns").join(kind)));
    let namespaces = namespaces.collect::<Result<Vec<_>, _>>()?;
    let root = File::open(job.path("root"))?;
    namespaces.iter().try_for_each(|namespace| setns(namespace, CloneFlags::empty()))?;
    let (theirs, ours) = (root.metadata()?, fs::metadata("/")?);
    if (theirs.dev(), theirs.ino()) != (ours.dev(), ours.ino()) {
        fchdir(root)?;
        chroot(".")?;
    }
    Ok(())
}

/// Keeps the job's libraries from running with a privilege that the job itself may lack.
fn give_up_capabilities() -> Result<()> {
    nix::sys::prctl::set_no_new_privs()?;
    let drop_from_bounding_set = |capability: libc::c_ulong| {
        // SAFETY: the call takes no pointer.
        unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) == 0 }
    };
    // The first number that fails is past the last capability.
    let dropped = (0..).take_while(|&capability| drop_from_bounding_set(capability)).count();
    ensure!(dropped > 0, "cannot give up root's capabilities");
    Ok(())
}

/// `libraries` are those of the job's that the test program will load.
pub fn assume(job: Process, libraries: &[(String, PathBuf)]) -> Result<()> {
    let status = job.status()?;
    let effective = |key| status.numbers(key).nth(1).context("cannot tell the job's user");
    let (user, group) = (Uid::from(effective("Uid")?), Gid::from(effective("Gid")?));
    let groups: Vec<_> = status.numbers("Groups").map(Gid::from).collect();
    let own = Process::own().status()?;
    let is_like_us = ["Uid", "Gid", "Groups", "CapEff", "CapBnd"]
        .iter()
        .all(|key| own.field(key) == status.field(key));
    let (is_root, directory) = (geteuid().is_root(), File::open(job.path("cwd")));
    ensure!(is_root || user == geteuid(), "the job belongs to another user");
    let is_as_we_see_it = |path: &Path| {
        is_same_file(path, &job.path("root").join(path.strip_prefix("/").unwrap_or(path)))
    };
    let has_our_libraries = libraries.iter().all(|(_, path)| is_as_we_see_it(path));
    let is_in_our_namespaces = ["user", "mnt"].iter().all(|kind| job.shares_namespace(kind));
    // A batch system may give a job mounts of its own, which only root can enter.
    if let Err(cause) = enter_container(job) {
        ensure!(has_our_libraries, "cannot enter the job's container: {cause}");
    }
    // The job's environment may name libraries by relative paths.
    let _ = directory.map(fchdir);
    if is_root && !(is_like_us && is_in_our_namespaces) {
        give_up_capabilities()?;
        if own.field("Groups") != status.field("Groups") {
            setgroups(&groups).context("cannot take the job's groups")?;
        }
        setresgid(group, group, group).context("cannot take the job's group")?;
        setresuid(user, user, user).context("cannot become the job's user")?;
    }
    Ok(())
}
