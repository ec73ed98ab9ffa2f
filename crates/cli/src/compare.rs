//! `latchprof compare`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use latchprof_analysis::Tracks;
use latchprof_analysis::compare::{Folding, Outcome, Scope, Settings, Side, Subject, compare};
use latchprof_analysis::metrics::explain;
use latchprof_render::{
    Pictures, TIMELINE_STRETCHES, compare_csv, compare_html, compare_json, compare_markdown,
    compare_text, why_undecided,
};

use crate::metric_options::MetricOptions;
use crate::output::wrong_usage;
use crate::view::{Format, View};
use crate::{input, output, sources, turns};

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

/// Each path's last steps: as few as tell them all apart, and none that they all end with.
fn labels(paths: &[&Path]) -> Vec<String> {
    let steps = |path: &&Path| {
        let path = std::path::absolute(path).unwrap_or(path.into());
        path.iter().skip(1).map(|step| step.to_string_lossy().into_owned()).collect::<Vec<_>>()
    };
    let mut all: Vec<_> = paths.iter().map(steps).collect();
    let distinct = all.iter().collect::<BTreeSet<_>>().len();
    while distinct > 1 && all.iter().all(|steps| steps.len() > 1 && steps.last() == all[0].last()) {
        all.iter_mut().for_each(|steps| _ = steps.pop());
    }
    let endings = |length: usize| {
        all.iter()
            .map(|steps| steps[steps.len().saturating_sub(length)..].join("/"))
            .collect::<Vec<_>>()
    };
    let labels = (1..)
        .map(endings)
        .find(|labels| labels.iter().collect::<BTreeSet<_>>().len() == distinct)
        .unwrap_or_default();
    let numbered = |(place, label): (usize, &String)| {
        if labels[..place].contains(label) {
            format!("{label} #{}", place + 1)
        } else {
            label.clone()
        }
    };
    labels.iter().enumerate().map(numbered).collect()
}

/// Shows `folding` every input.
fn survey(groups: &[&[PathBuf]], mut folding: Folding) -> Result<Arc<Folding>> {
    for path in groups.iter().copied().flatten() {
        folding.survey(&input::open(path)?)?;
    }
    Ok(folding.into())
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
    let (mut filter, mut request) = (view.filter(), metrics.request()?);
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
    // Reading starts again, once, if an input turns out to have very many names.
    let mut folding = None;
    let (mut sides, pictures) = 'read: loop {
        let (mut sides, mut pictures) = (Vec::new(), Pictures::new(groups.len(), sources::read));
        for (group, label) in
            groups.iter().zip(labels(&groups.iter().map(|group| &*group[0]).collect::<Vec<_>>()))
        {
            let place = sides.len();
            let side = sides.push_mut(Side::new(label, &filter));
            folding.iter().for_each(|folding| side.fold(folding));
            for path in *group {
                let (run, mut own) = (input::open(path)?, Vec::new());
                if folding.is_none() && Folding::may_be_needed(&run)? {
                    drop(run);
                    folding = Some(survey(&groups, Folding::new(&settings, &filter))?);
                    continue 'read;
                }
                side.add(&run, &filter)?;
                // A slowdown can change which region looks like the step, so the first run's is kept.
                if let Some(step) = side.step().filter(|_| filter.step.is_none()) {
                    filter.step = format!("^{}$", regex::escape(step)).parse().ok();
                }
                if view.has_pictures() && !only_pairs {
                    pictures.flame.add(place, &run)?;
                    if pictures.timelines.len() == place {
                        let most = TIMELINE_STRETCHES / groups.len();
                        pictures.timelines.push(Tracks::of(&run, &filter, None, most)?);
                    }
                }
                let metrics = explain(&run, &filter, &request, &mut own);
                if let Some(metrics) = metrics.with_context(|| path.display().to_string())? {
                    request.follow(&metrics);
                    side.add_metrics(metrics, own);
                }
            }
        }
        break (sides, pictures);
    };
    if recorded.is_some() {
        sides.iter_mut().enumerate().for_each(|(place, side)| side.took_turns(place, groups.len()));
    }
    let comparison = compare(&mut sides, &settings)?;
    view.show(&comparison.warnings, |format, top| match format {
        Format::Text => compare_text(&comparison, top),
        Format::Json => compare_json(&comparison, top),
        Format::Csv => compare_csv(&comparison, top),
        Format::Markdown => compare_markdown(&comparison, top),
        Format::Html => compare_html(&comparison, &sides, &pictures, top),
    })?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_what_tells_paths_apart() {
        let of = |paths: &[&str]| labels(&paths.iter().map(Path::new).collect::<Vec<_>>());
        assert_eq!(of(&["/a/old/results.csv", "/a/new/results.csv"]), ["old", "new"]);
        assert_eq!(of(&["/a/x.run", "/b/x.run", "/b/y.run"]), ["a/x.run", "b/x.run", "b/y.run"]);
        assert_eq!(of(&["/a/x.run", "/a/x.run"]), ["x.run", "x.run #2"]);
    }
}
