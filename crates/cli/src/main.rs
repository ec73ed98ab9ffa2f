//! The `latchprof` command: arguments, progress and exit codes.

mod attachable;
mod compare;
mod counters;
mod doctor;
mod export;
mod huge_pages;
mod input;
mod inspect;
mod instrument;
mod internal;
mod kernel_choice;
mod list;
mod manual;
mod metric_options;
mod output;
mod pc_samples;
mod plain_recording;
mod record;
mod report;
mod rocprof_compute;
mod rocprofv3;
mod sdk;
mod selection;
mod selftest;
mod sides;
mod sources;
mod stacks;
mod status_line;
mod turns;
mod until;
mod user_probes;
mod view;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use latchprof_record::{INJECTOR_ARGUMENT, run_injector};
use latchprof_selftest::{PROGRAM_ARGUMENT, run_program};

const AGENT: &[u8] = include_bytes!(env!("AGENT_LIBRARY"));
static REGION_LIBRARY: &[u8] = include_bytes!(env!("PAPI_LIBRARY"));

/// A profiler for GPU and HPC programs that attaches to running jobs
#[derive(Parser)]
#[command(version, max_term_width = 100)]
#[command(after_help = "Examples:
  latchprof record -p 4242 -d 5s -o job.run
  latchprof record -o app.run -- ./app input.dat
  latchprof report app.run
  latchprof stacks 4242
  latchprof compare before.run after.run --fail-above 5%")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Record a running process, or start a program and record it
    #[command(after_help = "Examples:
  latchprof record -p 4242 -d 5s -o job.run
  latchprof record --repeat 5 -o app.run -- ./app input.dat
  latchprof record -p 4242 -d 10s --counters
  latchprof record -p 4242 --probe lanes -k gemm")]
    Record(record::Arguments),
    /// Show where every thread and GPU queue of a job is now, and who waits for whom
    #[command(after_help = "Examples:
  latchprof stacks 4242
  latchprof stacks $(pgrep -x solver) --format json")]
    Stacks(stacks::Arguments),
    /// Show where a recording's time went
    #[command(after_help = "Examples:
  latchprof report job.run
  latchprof report job.run --from 2s --to 5s --rank 3
  latchprof report job.run --format html -o job.html
  latchprof report workloads/app/MI300X -k gemm -b 2")]
    Report(report::Arguments),
    /// Say whether a change made a program faster or slower
    #[command(after_help = "Examples:
  latchprof compare before.run after.run --fail-above 5%
  latchprof compare --commands './app-main input' './app-branch input' --fail-above 5%
  latchprof compare before.run after.run --format html -o change.html")]
    Compare(compare::Arguments),
    /// Convert a recording to another tool's format, or to latchprof's
    #[command(after_help = "Examples:
  latchprof export job.run --to perfetto -o job.pftrace
  latchprof export job.run --to perfetto --from 2s --to 5s -o part.pftrace")]
    Export(export::Arguments),
    /// Show the GPU kernels in a program, library or code object
    #[command(after_help = "Example:
  latchprof inspect ./app")]
    Inspect(inspect::Arguments),
    /// Write a copy of one with probes in its kernels
    #[command(after_help = "Example:
  latchprof instrument ./app --probe blocks -o app-probed")]
    Instrument(instrument::Arguments),
    /// Show what can be counted here, or derived from a GPU's counters
    #[command(subcommand)]
    #[command(after_help = "Examples:
  latchprof list events
  latchprof list metrics")]
    List(list::Subject),
    /// Show what can be recorded on this machine, or of a process, and the remedy for what cannot
    #[command(after_help = "Examples:
  latchprof doctor
  latchprof doctor 4242")]
    Doctor(doctor::Arguments),
    /// Check tracing and each probe against known answers on this machine's GPUs
    #[command(after_help = "Examples:
  latchprof selftest
  latchprof selftest 4242")]
    Selftest(selftest::Arguments),
    /// Start a program so that you can attach to it later, where Yama would forbid that
    Attachable(attachable::Arguments),
    /// Write the headers and the library that replace PAPI
    Sdk(sdk::Arguments),
    /// Record with rocprofv3's flags, and write its files
    #[command(disable_help_flag = true)]
    #[command(after_help = "Example:
  latchprof rocprofv3 --attach 4242 --attach-duration-msec 5000 --sys-trace")]
    Rocprofv3 {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<OsString>,
    },
    /// Run `rocprof-compute profile` or `analyze`, with that tool's flags
    #[command(disable_help_flag = true)]
    #[command(after_help = "Example:
  latchprof rocprof-compute analyze -p workloads/app/MI300X -b 2")]
    RocprofCompute {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<OsString>,
    },
    /// Print the script that completes commands and options in a shell
    #[command(after_help = "Examples:
  latchprof completions bash > ~/.local/share/bash-completion/completions/latchprof
  source <(latchprof completions zsh)")]
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
    /// Print the manual page
    #[command(after_help = "Examples:
  latchprof man | man -l -
  latchprof man > ~/.local/share/man/man1/latchprof.1")]
    Man,
    #[command(subcommand, hide = true)]
    Internal(internal::Step),
}

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    if let [_, first, pid] = &words[..]
        && first == INJECTOR_ARGUMENT
        && let Ok(pid) = pid.to_string_lossy().parse()
    {
        return run_injector(pid, AGENT).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    if let [_, first, setup] = &words[..]
        && first == PROGRAM_ARGUMENT
    {
        return run_program(&setup.to_string_lossy());
    }
    latchprof_panics::silence_caught();
    let success = |()| ExitCode::SUCCESS;
    let command = Arguments::parse_from(words).command;
    if matches!(command, Command::Report(_) | Command::Compare(_)) {
        huge_pages::turn_on();
    }
    let result = match command {
        Command::Record(arguments) => record::run(arguments),
        Command::Compare(arguments) => compare::run(arguments),
        Command::Attachable(arguments) => attachable::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments).map(success),
        Command::Selftest(arguments) => selftest::run(arguments),
        Command::Export(arguments) => export::run(arguments).map(success),
        Command::Inspect(arguments) => inspect::run(arguments).map(success),
        Command::Instrument(arguments) => instrument::run(arguments).map(success),
        Command::List(subject) => list::run(subject).map(success),
        Command::Report(arguments) => report::run(arguments).map(success),
        Command::Stacks(arguments) => stacks::run(arguments).map(success),
        Command::Completions { shell } => manual::completions(shell).map(success),
        Command::Man => manual::man().map(success),
        Command::Internal(step) => internal::run(step).map(success),
        Command::Sdk(arguments) => sdk::run(arguments).map(success),
        Command::Rocprofv3 { words } => rocprofv3::run(words),
        Command::RocprofCompute { words } => rocprof_compute::run(words),
    };
    result.unwrap_or_else(|error| {
        output::error(&error);
        ExitCode::FAILURE
    })
}
