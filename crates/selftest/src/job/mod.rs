//! Running the test program as a job runs: in its container, as its user, and with its environment
//! and its libraries.

mod environment;
mod identity;
mod libraries;

use std::fs::File;
use std::io::stdin;
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use latchprof_inject::Process;
use nix::sys::signal::Signal;

pub use self::environment::{environment_line, environment_of};
pub use self::libraries::{HIP, HSA, runtime_files};
use crate::PROGRAM_ARGUMENT;
use crate::protocol::Setup;

/// Starts the test program again, like process `pid`, and ends as that does. The new one is a child
/// because only a child can enter another namespace of process ids. The first line of the input is
/// the [`environment_line`].
pub fn run_like(pid: u32, setup: Setup) -> Result<ExitCode> {
    let job = Process(pid).living();
    let libraries = libraries::to_preload(job, setup.vendor)?;
    let environment = environment::for_test_program(&stdin().lines().next().context("no input")??)?;
    // The job's container need not have latchprof, nor its user a way to latchprof's directory.
    let program = File::open("/proc/self/exe")?;
    identity::assume(job, &libraries)?;
    // A change of user has cancelled this.
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    let status = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()))
        .arg0("latchprof")
        .args([PROGRAM_ARGUMENT, &serde_json::to_string(&Setup { job: None, libraries, ..setup })?])
        .env_clear()
        .envs(environment)
        .status()
        .context("cannot run latchprof where the job runs")?;
    let as_shell = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(as_shell.unwrap_or(1) as u8))
}
