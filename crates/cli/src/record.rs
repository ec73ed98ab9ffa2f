//! `latchprof record`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, value_parser};
use latchprof_amdgpu::manifest::Probe;
use latchprof_analysis::{Filter, step_naming, summarize, warnings_about_parts};
use latchprof_notation::UserProbe;
use latchprof_record::{
    ATTACHED, Admission, CannotStart, Choice, Counting, Finder, Flight, NO_COUNTERS, NO_PC_SAMPLES,
    Observer, Options, Probing, Progress, Signals, StepLimit, Tracing, Until, attach,
    check_before_attach, check_before_launch, launch, own_rank,
};
use latchprof_render::{count, duration, overview, printable, shell_word};
use latchprof_run::{Error, PartInfo, Rank, Run, RunDirectory};
use latchprof_selftest::{Feature, Gate};
use regex::Regex;

use crate::kernel_choice::matcher;
use crate::output::{self, Warned, say, wrong_usage};
use crate::status_line::{Place, StatusLine};
use crate::user_probes::UserProbeOptions;
use crate::{counters, metric_options, pc_samples};

/// CPU samples a second. It is not round, so that they do not keep step with a timer.
pub const DEFAULT_FREQUENCY: u32 = 999;
/// Summarising more than this would delay the exit, and take more memory than recording did.
const MAX_SUMMARISED_EVENTS: u64 = 2_000_000;
const MAX_SUMMARISED_NAMES: u64 = 100_000;
const MAX_SUMMARISED_PROCESSES: usize = 512;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("target").required(true).args(["pid", "command"])))]
#[command(group(ArgGroup::new("editing").args(["probe", "counters", "roofline"])))]
#[command(group(ArgGroup::new("probing").multiple(true).args(["probe", "roofline", "probes"])))]
#[command(group(ArgGroup::new("tested").multiple(true).args(["probe", "counters", "pc_samples", "roofline", "probes"])))]
#[command(override_usage = "latchprof record [OPTIONS] -p <PID>\n       latchprof record \
        [OPTIONS] -- <COMMAND>...")]
pub struct Arguments {
    /// Attach to this process. Enter or Ctrl-C detaches
    #[arg(short, long, value_parser = value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pid: Option<u32>,
    /// The directory to create [default: named after the program, like app.run]
    #[arg(short, long, value_name = "RUN")]
    output: Option<PathBuf>,
    /// Stop recording after this long, like 5s, 200ms or 2m. The program runs on
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Wait this long before recording
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    delay: Option<Duration>,
    /// Keep only the latest stretch of this length, so that recording can go on for days
    #[arg(long, value_name = "TIME", value_parser = parse_duration, conflicts_with = "editing")]
    last: Option<Duration>,
    /// With --last, stop at a stall: 'gap>200ms' on a GPU, or 'step>2x' or 'step>1s'
    #[arg(long, value_name = "TRIGGER", value_parser = crate::until::parse, requires = "last")]
    until: Option<Until>,
    /// Run the command, or attach, this many times into one run
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u32).range(1..))]
    repeat: u32,
    /// CPU samples a second in each thread, or 0 for none
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = DEFAULT_FREQUENCY, value_parser = value_parser!(u32).range(..=20_000))]
    frequency: u32,
    /// Sample the CPU only, and load nothing into the program
    #[arg(long)]
    no_gpu: bool,
    /// Leave out the processes that the program starts
    #[arg(long)]
    no_children: bool,
    /// Sample a Python program's native stacks only
    #[arg(long)]
    no_python: bool,
    /// Leave out PyTorch's operators and labels, which slow a job that calls only tiny ones
    #[arg(long)]
    no_operators: bool,
    /// Put this probe into the GPU kernels while recording. So far it has run on a simulated GPU only
    #[arg(long, value_name = "KIND", value_parser = crate::instrument::probe_parser(), conflicts_with = "no_gpu")]
    probe: Option<Probe>,
    /// Count kernels' FLOPs and bytes with probes, and time them without. So far it has run on a simulated GPU only
    #[arg(long, conflicts_with = "no_gpu")]
    roofline: bool,
    /// Take the probes out of kernels and put them back in turns, which shows what they cost
    #[arg(long, requires = "probing")]
    alternate: bool,
    /// Collect an AMD GPU's hardware counters, a group in each launch. So far it has run on a simulated GPU only
    #[arg(long, conflicts_with_all = ["no_gpu", "pc_samples"])]
    counters: bool,
    /// Collect only the counters of these metrics: rocprof-compute's numbers like 2 or 17.2, or ids like l2
    #[arg(short, long, value_name = "BLOCK", num_args = 1.., requires = "counters")]
    block: Vec<String>,
    /// Probe or count only kernels whose symbol or demangled name contains this pattern
    #[arg(short, long, value_name = "REGEX", requires = "editing")]
    kernel: Option<Regex>,
    /// Probe kernels even if fewer of their waves then fit the GPU. One whose workgroups wait for one another can hang
    #[arg(long, requires = "probing")]
    allow_lower_occupancy: bool,
    /// Probe, count or sample without first testing that on this model of GPU, or though the test fails
    #[arg(long, requires = "tested")]
    no_selftest: bool,
    #[command(flatten)]
    pc_samples: pc_samples::PcSampleOptions,
    #[command(flatten)]
    user_probes: UserProbeOptions,
    /// Also trace calls to the functions whose symbol matches, like 'cblas_*'. Repeatable
    #[arg(long, value_name = "GLOB", value_parser = parse_pattern, conflicts_with = "no_gpu")]
    calls: Vec<String>,
    /// The program to start, and its arguments
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Arguments {
    fn choice(&self) -> Option<Choice> {
        self.kernel.clone().map(|pattern| Arc::new(matcher(Some(pattern))) as Choice)
    }
}

/// The self-test that `feature` has to pass, which tells the user how it goes.
pub fn gate_of(feature: Feature) -> Arc<Gate> {
    Arc::new(Gate::new(feature, |text| say(&format!("{}\n", printable(text)))))
}

/// A bare number is seconds. The added zero lets `.5s` be read.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| humantime::parse_duration(&format!("0{}", text.trim())).ok())
        .ok_or_else(|| "expected a time like 5s, 200ms or 2m".into())
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    parse_time(text).and_then(|time| {
        if time.is_zero() { Err("it must be more than zero".into()) } else { Ok(time) }
    })
}

fn parse_pattern(text: &str) -> Result<String, &'static str> {
    if text.is_empty()
        || text.contains(|letter: char| letter.is_whitespace() || ",:(".contains(letter))
    {
        return Err("expected one pattern for a symbol, like 'cblas_*'. Repeat --calls for \
            several. C++ symbols are mangled, so use '*solve*' for ns::solve");
    }
    Ok(text.into())
}

fn tracing(arguments: &Arguments, probes: Vec<UserProbe>) -> Tracing {
    let calls = &arguments.calls[..];
    let most = Tracing::PATTERN_BYTES;
    if calls.iter().map(|pattern| pattern.len() + 1).sum::<usize>() > most {
        wrong_usage(&format!("the patterns of --calls exceed {most} bytes. Use * in fewer"));
    }
    let functions = Arc::new(Finder::new(probes, calls));
    Tracing {
        calls: calls.into(),
        functions,
        omits_operators: arguments.no_operators,
        ..Default::default()
    }
}

struct Console {
    status: StatusLine,
    pid: Option<u32>,
    warned: Warned,
    progress: Progress,
    earlier_events: u64,
    has_started: bool,
}

impl Observer for Console {
    fn started(&mut self, warnings: &[String], pause: Option<Duration>) {
        self.warned.say(warnings);
        self.has_started = true;
        self.earlier_events += std::mem::take(&mut self.progress).events;
        if let Some(pid) = self.pid {
            let pause = pause.map_or(String::new(), |pause| {
                format!(", pausing one thread for {}", duration(pause.as_nanos() as f64))
            });
            say(&format!("{ATTACHED} {pid}{pause}. Enter or Ctrl-C detaches.\n"));
        }
    }

    fn progress(&mut self, progress: Progress) {
        self.progress = progress;
        self.status.show(progress);
    }

    fn stopped(&mut self, failure: Option<&anyhow::Error>) {
        self.status.clear();
        failure.into_iter().for_each(output::error);
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    if arguments.no_gpu && arguments.frequency == 0 {
        wrong_usage("--no-gpu with --frequency 0 leaves nothing to record");
    }
    match (arguments.until, arguments.last) {
        (Some(Until::Gap(_)), _) if arguments.no_gpu => {
            wrong_usage("--no-gpu sees no gap for --until")
        }
        (Some(Until::Gap(ns) | Until::Step(StepLimit::Nanoseconds(ns))), Some(last))
            if ns as u128 >= last.as_nanos() =>
        {
            wrong_usage("--last has to be longer than the stall that --until waits for")
        }
        _ => {}
    }
    let (in_functions, in_kernels) = arguments.user_probes.read();
    if !arguments.user_probes.probes.is_empty() && (arguments.no_gpu || arguments.last.is_some()) {
        wrong_usage("-e cannot be combined with --no-gpu or --last");
    }
    if !in_kernels.is_empty() && (arguments.probe.is_some() || arguments.counters) {
        wrong_usage("a probe in kernels, with -e, cannot be combined with --probe or --counters");
    }
    if arguments.alternate
        && in_kernels.is_empty()
        && arguments.probe.is_none()
        && !arguments.roofline
    {
        wrong_usage("--alternate is for probes in kernels");
    }
    let custom = crate::user_probes::for_kernels(in_kernels, arguments.roofline);
    let tested = arguments.probe.or(custom.as_ref().map(|custom| custom.most_alike()));
    let feature = tested.map(Feature::Probe).or(arguments.counters.then_some(Feature::Counters));
    let gates = [feature, arguments.pc_samples.feature()]
        .map(|feature| feature.filter(|_| !arguments.no_selftest).map(gate_of));
    let [gate, sampling_gate] = gates.clone();
    let admission = gate.map(|gate| gate as Arc<dyn Admission>);
    let probing = Probing {
        probe: arguments.probe.or(custom.as_ref().map(|_| Probe::Custom)),
        custom: custom.unwrap_or_default(),
        alternates: arguments.alternate || arguments.roofline,
        choice: arguments.choice(),
        may_lower_occupancy: arguments.allow_lower_occupancy,
        admission: admission.clone(),
        pc_sampling: arguments.pc_samples.sampling(sampling_gate),
    };
    let counting = arguments.counters.then(|| {
        counters::in_turns(
            metric_options::selection(&arguments.block),
            arguments.choice(),
            admission,
        )
    });
    for (gate, pid) in gates.iter().filter_map(|gate| gate.as_ref().zip(arguments.pid)) {
        Signals::before_taking_over(|| gate.before_attach(pid, !arguments.no_children))
            .map_err(anyhow::Error::msg)?;
    }
    let tracing = tracing(&arguments, in_functions);
    match arguments.pid {
        Some(_) if arguments.delay.is_some() => Ok(()),
        Some(pid) => check_before_attach(&tracing.functions, pid, !arguments.no_children),
        None => check_before_launch(&tracing.functions, &arguments.command),
    }
    .and_then(|()| probing.custom.check_job(arguments.pid, &arguments.command))
    .map_err(anyhow::Error::msg)?;
    let signals = Signals::take_over()?;
    // A batch script or a shell in a job has a rank too, but only one process is attached to.
    let rank = own_rank().filter(|_| arguments.pid.is_none());
    let create = |path: &Path| match rank {
        Some(rank) => RunDirectory::join(path, rank),
        None => RunDirectory::create(path),
    };
    let directory = match &arguments.output {
        Some(path) => create(path)?,
        None => create_named_after_program(&arguments, create)?,
    };
    let status =
        StatusLine::new(if arguments.pid.is_some() { Place::Inline } else { Place::BottomRow });
    let mut console = Console {
        status,
        pid: arguments.pid,
        warned: Warned::default(),
        progress: Progress::default(),
        earlier_events: 0,
        has_started: false,
    };
    let result = record(
        &arguments,
        rank,
        (&tracing, &probing),
        counting,
        &directory,
        &signals,
        &mut console,
    );
    let (path, events) = (directory.path(), console.earlier_events + console.progress.events);
    let events = match rank {
        None => (!directory.remove_if_unused()).then_some(events),
        Some(rank) if !console.has_started => {
            directory.withdraw(rank);
            None
        }
        Some(Rank { number: 0, of: None, .. }) => {
            let path = shell_word(&path.to_string_lossy());
            say(&format!(
                "Recorded rank 0. Once the job ends, see it with: latchprof report {path}\n"
            ));
            None
        }
        // The last to finish speaks for all.
        Some(rank) => directory.finish_rank(rank, events),
    };
    if let Some(Err(error)) = events.map(|events| print_summary(path, events, &mut console)) {
        output::error(&error);
    }
    let is_refused = gates.iter().flatten().any(|gate| gate.has_refused())
        || (arguments.counters || probing.pc_sampling.is_some()) && was_unavailable(path);
    // A rank does not speak for a run that others are still writing.
    let is_whole = arguments.counters && result.is_ok() && events.is_some();
    let has_none = !is_refused && is_whole && !counters::has_counted_launches(path);
    if has_none {
        output::warning(counters::NOTHING_COUNTED);
    }
    // A launcher would end the other ranks, whose programs may have the function.
    let is_refused = is_refused || has_none || rank.is_none() && tracing.functions.has_unplaced();
    result.map(
        |status| if is_refused && status == ExitCode::SUCCESS { ExitCode::FAILURE } else { status },
    )
}

fn record(
    arguments: &Arguments,
    rank: Option<Rank>,
    (tracing, probing): (&Tracing, &Probing),
    counting: Option<Counting>,
    directory: &RunDirectory,
    signals: &Signals,
    console: &mut Console,
) -> Result<ExitCode> {
    for repeat in 0..arguments.repeat {
        let options = Options {
            agent: (!arguments.no_gpu).then_some(crate::AGENT),
            tracing: tracing.clone(),
            probing: probing.clone(),
            counting: counting.clone(),
            sample_period: Duration::from_secs(1).checked_div(arguments.frequency),
            delay: arguments.delay.unwrap_or_default(),
            duration: arguments.duration,
            flight: arguments.last.map(|last| Flight { last, until: arguments.until, step_naming }),
            children: !arguments.no_children,
            no_python: arguments.no_python,
            repeat,
            rank,
        };
        if let Some(pid) = arguments.pid {
            if let Some(delay) = arguments.delay {
                say(&format!("Waiting {} before attaching.\n", duration(delay.as_nanos() as f64)));
            }
            if attach(pid, directory, &options, signals, console)?.is_break() {
                break;
            }
            continue;
        }
        let launched = match launch(&arguments.command, directory, &options, signals, console) {
            Ok(launched) => launched,
            Err(error) => {
                let Some(CannotStart { cause, .. }) = error.downcast_ref() else {
                    return Err(error);
                };
                output::error(&error);
                if let Ok(pid) = arguments.command[0].to_string_lossy().parse::<u32>() {
                    say(&format!("To attach to a process, use: latchprof record -p {pid}\n"));
                }
                return Ok(status_of_failed_start(cause).into());
            }
        };
        match launched.status {
            0 if launched.failed => return Ok(ExitCode::FAILURE),
            0 if launched.interrupted => break,
            0 => {}
            status => return Ok(ExitCode::from(status as u8)),
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// As a shell gives it.
pub fn status_of_failed_start(cause: &std::io::Error) -> u8 {
    if cause.kind() == ErrorKind::NotFound { 127 } else { 126 }
}

fn create_named_after_program(
    arguments: &Arguments,
    create: impl Fn(&Path) -> Result<RunDirectory, Error>,
) -> Result<RunDirectory, Error> {
    let program = match arguments.pid {
        Some(pid) => std::fs::read_to_string(format!("/proc/{pid}/comm"))
            .unwrap_or_default()
            .trim_end()
            .to_owned(),
        None => Path::new(&arguments.command[0])
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into(),
    };
    let program =
        program.replace(|letter: char| !letter.is_alphanumeric() && !"._-+".contains(letter), "_");
    let stem = Some(program.trim_start_matches(['.', '-']))
        .filter(|stem| !stem.is_empty())
        .unwrap_or("latchprof");
    let names =
        (1..).map(
            |number| {
                if number == 1 { format!("{stem}.run") } else { format!("{stem}-{number}.run") }
            },
        );
    let mut attempts = names.map(|name| create(Path::new(&name)));
    attempts
        .find(|attempt| !matches!(attempt, Err(Error::Exists(_))))
        .expect("there is always another number")
}

fn print_summary(path: &Path, events: u64, console: &mut Console) -> Result<()> {
    let run = Run::open(path)?;
    let infos = run.infos()?;
    let lost = infos.iter().map(|info| info.lost_events).fold(0, u64::saturating_add);
    let names = infos.iter().map(|info| info.names).fold(0, u64::saturating_add);
    let kept = |info: &PartInfo| {
        let kept_ns = info.end_ns.abs_diff(info.start_ns) as f64;
        if info.dropped_ns == 0 { 1.0 } else { kept_ns / (kept_ns + info.dropped_ns as f64) }
    };
    let kept_share = infos.iter().map(kept).fold(1.0, f64::min);
    if events as f64 * kept_share <= MAX_SUMMARISED_EVENTS as f64
        && names <= MAX_SUMMARISED_NAMES
        && infos.len() <= MAX_SUMMARISED_PROCESSES
    {
        let summary = summarize(&run, &Filter::default())?;
        say(&format!("\n{}", overview(&summary).to_text()));
        console.warned.say(&summary.warnings);
    } else {
        console.warned.say(warnings_about_parts(&infos));
        for signal in infos.iter().filter_map(|info| info.exit_signal.as_ref()) {
            say(&format!("The program died of {signal}.\n"));
        }
    }
    let path = shell_word(&path.to_string_lossy());
    say(&format!(
        "Recorded {} events, {} lost. See them with: latchprof report {path}\n",
        count(events),
        count(lost)
    ));
    Ok(())
}

/// Whether a process in the run at `path` went without counters or PC samples, for a reason that a
/// warning gives.
pub fn was_unavailable(path: &Path) -> bool {
    let infos = Run::open(path).and_then(|run| run.infos()).unwrap_or_default();
    let mut warnings = infos.iter().flat_map(|info| &info.warnings);
    warnings.any(|warning| [NO_COUNTERS, NO_PC_SAMPLES].iter().any(|it| warning.starts_with(it)))
}
