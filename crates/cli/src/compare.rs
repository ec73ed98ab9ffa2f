//! `latchprof compare`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use latchprof_analysis::compare::{Outcome, Scope, Settings, Subject, compare};
use latchprof_render::{compare_csv, compare_json, why_undecided};
use latchprof_run::Selection;

use crate::metric_options::MetricOptions;
use crate::output::wrong_usage;
use crate::view::View;
use crate::{output, sides, turns};

const GATE_CROSSED: u8 = 3;
const DEFAULT_REPEATS: u32 = 5;

#[derive(clap::Args)]
#[command(override_usage = "latchprof compare [OPTIONS] <BASE> <NEW>...
       latchprof compare [OPTIONS] --baseline <RUN>... --against <RUN>...
       latchprof compare [OPTIONS] --commands <OLD> <NEW>
       latchprof compare [OPTIONS] <RUN> --pair <OLD=NEW>")]
pub struct Arguments {
    /// The baseline, then what to compare with it: runs, or other tools' files
    #[arg(value_name = "INPUT", required_unless_present_any = ["baseline", "block", "commands"], conflicts_with_all = ["baseline", "against", "commands"])]
    inputs: Vec<PathBuf>,
    /// Repeated runs of the baseline
    #[arg(long, value_name = "RUN", num_args = 1.., requires = "against")]
    baseline: Vec<PathBuf>,
    /// Repeated runs to compare with them
    #[arg(long, value_name = "RUN", num_args = 1.., requires = "baseline")]
    against: Vec<PathBuf>,
    /// Record these two shell commands in turns, and compare them. Their output goes to stderr
    #[arg(long, value_names = ["OLD", "NEW"], num_args = 2, action = clap::ArgAction::Set, conflicts_with = "baseline")]
    commands: Vec<OsString>,
    /// How many times to run each of them [default: 5]
    #[arg(long, value_name = "N", requires = "commands", conflicts_with_all = ["inputs", "baseline"], value_parser = clap::value_parser!(u32).range(1..))]
    repeat: Option<u32>,
    /// Exit with status 3 if the job is shown to be slower by more than this, like 5%
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    /// Narrow the gate to wall, step, gpu, cpu, or the rows that match a pattern. Repeatable
    #[arg(long, value_name = "WHAT", requires = "fail_above")]
    gate: Vec<Subject>,
    /// How far a kernel may differ by chance between single runs, and the most that counts as the same
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = parse_percent)]
    noise_floor: f64,
    /// Compare the baseline's OLD with NEW. Part of a name will do
    #[arg(long, value_name = "OLD=NEW", value_parser = parse_pair)]
    pair: Vec<String>,
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    metrics: MetricOptions,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text
        .trim()
        .trim_end_matches('%')
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|percent| percent.is_finite() && *percent >= 0.0);
    percent.map(|percent| percent / 100.0).ok_or("expected a percentage like 5% or 2.5%")
}

fn parse_pair(text: &str) -> Result<String, &'static str> {
    if text.trim_matches('=').contains('=') {
        Ok(text.into())
    } else {
        Err("expected two names, like old_kernel=new_kernel")
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments {
        mut inputs,
        baseline,
        against,
        commands,
        repeat,
        fail_above,
        gate,
        noise_floor,
        pair: pairs,
        view,
        mut metrics,
    } = arguments;
    inputs.extend(metrics.take_inputs());
    let request = metrics.request()?;
    let selection = Selection { spans_runs: true, ..view.selection() };
    let recorded = (!commands.is_empty())
        .then(|| turns::record(&commands, repeat.unwrap_or(DEFAULT_REPEATS)))
        .transpose()?;
    if let Some(recorded) = &recorded {
        inputs = recorded.runs.clone();
    }
    let only_pairs = inputs.len() == 1;
    let groups: Vec<&[PathBuf]> = match inputs.len() {
        0 if baseline.is_empty() => wrong_usage("give the inputs to compare"),
        0 => vec![&baseline, &against],
        1 if pairs.is_empty() => wrong_usage(
            "give a second input to compare with, or --pair to compare two kernels of this one",
        ),
        1 => vec![&inputs, &inputs],
        _ => inputs.chunks(1).collect(),
    };
    for group in &groups {
        group.iter().try_for_each(|input| view.protect(input))?;
        if group
            .iter()
            .map(|path| path.canonicalize().unwrap_or(path.clone()))
            .collect::<BTreeSet<_>>()
            .len()
            < group.len()
        {
            wrong_usage(
                "a run is given twice on one side, which would hide the noise between runs",
            );
        }
    }

    let settings = Settings { noise_floor, fail_above, gate: Scope(gate), pairs, only_pairs };
    let has_pictures = view.has_pictures() && !only_pairs;
    let (mut sides, pictures) =
        sides::read(&groups, &selection, &settings, view.filter(), request, has_pictures)?;
    if recorded.is_some() {
        sides.iter_mut().enumerate().for_each(|(place, side)| side.took_turns(place, groups.len()));
    }
    let comparison = compare(&mut sides, &settings)?;
    view.show(
        &comparison.warnings,
        |length| latchprof_render::comparison(&comparison, &sides, &pictures, length),
        |top| compare_json(&comparison, top),
        |top| compare_csv(&comparison, top),
    )?;
    match &comparison.outcome {
        Some(Outcome::Failed) => {
            output::say("latchprof: a slowdown is above --fail-above\n");
            Ok(ExitCode::from(GATE_CROSSED))
        }
        Some(Outcome::Undecided(label, obstacle)) => {
            bail!("the gate cannot pass: {}", why_undecided(label, obstacle))
        }
        Some(Outcome::Passed) | None => Ok(ExitCode::SUCCESS),
    }
}
