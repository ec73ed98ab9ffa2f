//! `latchprof rocprof-compute profile`: recording counters, and writing them as that tool's workload.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgAction, ArgGroup, Parser};
use latchprof_analysis::Filter;
use latchprof_analysis::metrics::{Request, explain};
use latchprof_formats::Workload;
use latchprof_record::{Admission, Choice, Counting, Options, Signals, Tracing};
use latchprof_render::{printable, shell_word};
use latchprof_run::{Run, RunDirectory};
use latchprof_selftest::Feature;
use latchprof_symbols::demangle;

use super::{dispatches, system};
use crate::output::{say, wrong_usage};
use crate::plain_recording::{Console, record};
use crate::record::{gate_of, was_unavailable};
use crate::{counters, metric_options};

/// Collect hardware counters into a workload. A program is run once for each group of them, as in that
/// tool. An attach gives each launch of a kernel the next group
#[derive(Parser)]
#[command(name = "latchprof rocprof-compute profile", no_binary_name = true, max_term_width = 100)]
#[command(group(ArgGroup::new("target").required(true).args(["attach_pid", "command"])))]
#[command(after_help = "Examples:
  latchprof rocprof-compute profile -n app -- ./app input.dat
  latchprof rocprof-compute profile -n job --attach-pid 4242 --attach-duration-msec 10000")]
pub struct Profile {
    /// The workload's name
    #[arg(short, long)]
    name: String,
    /// The directory for it [default: workloads/NAME/MODEL]
    #[arg(short, long, value_name = "DIR")]
    path: Option<PathBuf>,
    /// Only kernels whose names contain one of these
    #[arg(short, long, value_name = "TEXT", num_args = 1..)]
    kernel: Vec<String>,
    /// Only these dispatches, counted from 0, like 3 or 5:8
    #[arg(short, long, value_name = "N", num_args = 1.., value_parser = dispatches::parse_range, conflicts_with = "attach_pid")]
    dispatch: Vec<std::ops::RangeInclusive<usize>>,
    /// Only the counters of these blocks, tables or metrics, like 2, 17.2 or 2.1.14
    #[arg(short, long, value_name = "ID", num_args = 1..)]
    block: Vec<String>,
    /// Only the counters of the roofline
    #[arg(long, conflicts_with = "block")]
    roof_only: bool,
    /// Attach to this process. Enter or Ctrl-C detaches
    #[arg(long, value_name = "PID", value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    attach_pid: Option<u32>,
    /// Detach after this long
    #[arg(long, value_name = "MS", requires = "attach_pid")]
    attach_duration_msec: Option<u64>,
    /// The roofline's benchmark is never run
    #[arg(long, hide = true)]
    no_roof: bool,
    /// There is no log to silence
    #[arg(short, long, hide = true, action = ArgAction::Count)]
    quiet: u8,
    /// The program to start, and its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Profile {
    fn choice(&self) -> Option<Choice> {
        let parts = Some(self.kernel.clone()).filter(|parts| !parts.is_empty())?;
        Some(Arc::new(move |symbol| parts.iter().any(|part| demangle(symbol).contains(part))))
    }

    fn options(&self, counting: Counting, repeat: usize) -> Options {
        Options {
            agent: Some(crate::AGENT),
            tracing: Tracing {
                omits_known_libraries: true,
                omits_kokkos: true,
                omits_operators: true,
                ..Tracing::default()
            },
            counting: Some(counting),
            duration: self.attach_duration_msec.map(Duration::from_millis),
            children: true,
            repeat: repeat as u32,
            ..Options::default()
        }
    }

    /// Records into `run`, and returns how many groups of counters there are.
    fn collect(&self, run: &RunDirectory) -> Result<usize> {
        let blocks = if self.roof_only { vec!["4".into()] } else { self.block.clone() };
        let groups_of = Arc::new(counters::groups_of(metric_options::selection(&blocks)));
        let gate = gate_of(Feature::Counters);
        if let Some(pid) = self.attach_pid {
            Signals::before_taking_over(|| gate.before_attach(pid, true))
                .map_err(anyhow::Error::msg)?;
        }
        let (signals, mut console) = (Signals::take_over()?, Console::new(self.attach_pid));
        // How many groups there are is known once the program has shown which GPU it uses.
        let (group_count, is_attach) = (Arc::new(AtomicUsize::new(0)), self.attach_pid.is_some());
        for pass in 0.. {
            let (groups_of, found_count) = (groups_of.clone(), group_count.clone());
            let grouping = Arc::new(move |arch| {
                let groups = groups_of(arch)?;
                found_count.fetch_max(groups.len(), Relaxed);
                Ok(if is_attach {
                    groups
                } else {
                    Vec::from_iter(groups.into_iter().cycle().nth(pass))
                })
            });
            let admission = Some(gate.clone() as Arc<dyn Admission>);
            let counting = Counting {
                grouping,
                choice: self.choice(),
                counts_every_launch: !is_attach,
                admission,
            };
            let (status, is_stopped) =
                record(&self.command, run, &self.options(counting, pass), &signals, &mut console)?;
            let infos = Run::open(run.path()).and_then(|run| run.infos()).unwrap_or_default();
            console.warned.say(infos.iter().flat_map(|info| &info.warnings));
            ensure!(
                status == 0,
                "the program ended with status {status}, so no workload was written"
            );
            ensure!(!gate.has_refused() && !was_unavailable(run.path()), "no workload was written");
            let count = group_count.load(Relaxed);
            if is_attach || pass + 1 >= count {
                break;
            }
            ensure!(
                !is_stopped,
                "it was stopped after {} of {count} runs, so no workload was written",
                pass + 1
            );
            say(&format!("Run {} of {count}.\n", pass + 2));
        }
        Ok(group_count.load(Relaxed))
    }

    fn write(&self, recording: &Path, group_count: usize) -> Result<()> {
        let (run, mut warnings) = (Run::open(recording)?, Vec::new());
        let Some(metrics) =
            explain(&run, &Filter::default(), &Request::default(), &mut Vec::new())?
        else {
            bail!(
                "no kernel was counted. See that the program launches some on an AMD GPU, and that -k matches"
            );
        };
        let matrices = match self.attach_pid {
            Some(_) => dispatches::of_rotation(&run, group_count, &mut warnings)?,
            None => dispatches::of_passes(&run, &self.dispatch, &mut warnings)?,
        };
        warnings.iter().for_each(|warning| crate::output::warning(warning));
        ensure!(
            matrices.iter().any(|it| !it.dispatches.is_empty()),
            "no dispatch has all the counters, so no workload was written"
        );
        let machine = &metrics.machine;
        let model = machine.model.or(machine.name.as_deref()).unwrap_or("gpu");
        let directory =
            self.path.clone().unwrap_or(Path::new("workloads").join(&self.name).join(model));
        let system = system::columns(&self.name, &run.infos()?, machine);
        let numbered =
            self.block.iter().filter(|word| word.starts_with(|it: char| it.is_ascii_digit()));
        let workload = Workload {
            matrices: &matrices,
            system: &system,
            blocks: &Vec::from_iter(numbered.cloned()),
        };
        workload
            .write(&directory)
            .with_context(|| format!("cannot write {}", directory.display()))?;
        let path = shell_word(&directory.to_string_lossy());
        say(&format!("Wrote a workload. See it with: latchprof report {}\n", printable(&path)));
        Ok(())
    }
}

pub fn run(profile: Profile) -> Result<ExitCode> {
    if profile.name.is_empty() || profile.name.contains('/') || profile.name.starts_with('.') {
        wrong_usage("--name has to be the name of a directory. Give a path with -p");
    }
    let scratch = tempfile::TempDir::with_prefix("latchprof-")
        .context("cannot make a temporary directory. Set TMPDIR to a place with room")?;
    let run = RunDirectory::create(&scratch.path().join("run"))?;
    let group_count = profile.collect(&run)?;
    profile.write(run.path(), group_count).inspect_err(|_| {
        say(&format!(
            "The recording is kept in {}/run, for `latchprof report`.\n",
            scratch.keep().display()
        ))
    })?;
    Ok(ExitCode::SUCCESS)
}
