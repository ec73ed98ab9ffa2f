//! What one job's flags ask for.

use std::env;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use latchprof_formats::rocprofv3::{Format, Output, Selection, Summary};
use latchprof_record::PcSampling;
use latchprof_render::printable;
use latchprof_selftest::Feature;
use regex::Regex;

use super::flags::{AGGREGATES, FILTERS, Flag, Support};
use super::given::Given;
use super::periods::Periods;
use super::pmc::Pmc;

const UNITS_NS: [(&str, f64); 6] =
    [("nsec", 1.0), ("usec", 1e3), ("msec", 1e6), ("sec", 1e9), ("min", 6e10), ("hour", 3.6e12)];
const DOMAINS: [(&str, &str); 7] = [
    ("--hip-runtime-trace", "HIP_RUNTIME_API_EXT"),
    ("--hip-compiler-trace", "HIP_COMPILER_API_EXT"),
    ("--hsa-core-trace", "HSA_CORE_API"),
    ("--hsa-amd-trace", "HSA_AMD_EXT_API"),
    ("--hsa-image-trace", "HSA_IMAGE_EXT_API"),
    ("--hsa-finalizer-trace", "HSA_FINALIZE_EXT_API"),
    ("--rccl-trace", "RCCL_API"),
];

pub struct Job {
    pub pid: Option<u32>,
    pub duration: Option<Duration>,
    pub children: bool,
    pub starts_paused: bool,
    pub traces_kokkos: bool,
    pub selection: Selection,
    pub pc_sampling: Option<PcSampling>,
    pub pmc: Option<Pmc>,
    pub periods: Periods,
    /// Those that write files, or all if there are none.
    pub ranks: Vec<RangeInclusive<u32>>,
    pub directory: String,
    pub file: String,
    pub output: Output,
    pub summary: Summary,
    /// `stderr`, `stdout`, or the end of a file's name.
    pub summary_file: String,
    pub warnings: Vec<String>,
}

/// Turns on the parts of aggregates, and returns those that cannot be collected.
fn expand(given: &mut Given) -> Vec<&'static str> {
    let mut missing = Vec::new();
    for (aggregate, parts) in AGGREGATES {
        if given.is_on(aggregate) {
            for flag in parts.split(' ').filter_map(Flag::spelled) {
                let is_unsaid = given.text(flag.name()).is_none();
                missing.extend((is_unsaid && flag.support != Support::Works).then(|| flag.name()));
                given.0.entry(flag.name()).or_insert(vec!["true".into()]);
            }
        }
    }
    missing
}

fn positive(given: &Given, name: &str) -> Result<Option<u32>> {
    let parse = |text: &str| {
        let number = text.parse::<i32>().ok().filter(|&number| number > 0);
        Ok(number.with_context(|| format!("{name} takes a number above 0, not `{text}`"))? as u32)
    };
    given.text(name).map(parse).transpose()
}

fn unit(given: &Given, name: &str, default: &str) -> Result<(&'static str, f64)> {
    let text = given.text(name).unwrap_or(default);
    let unit = UNITS_NS.into_iter().find(|&(known, _)| known == text);
    unit.with_context(|| format!("{name} takes nsec, usec, msec, sec, min or hour, not `{text}`"))
}

fn formats(given: &Given) -> Result<Vec<Format>> {
    let mut formats = Vec::new();
    for word in given.list("--output-format").iter().flat_map(|words| words.split([',', ' '])) {
        let format = match &*word.to_lowercase() {
            "" => continue,
            "csv" => Format::Csv,
            "json" => Format::Json,
            "pftrace" => Format::Pftrace,
            "rocpd" => Format::Rocpd,
            _ => bail!(
                "--output-format: latchprof writes csv, json, pftrace and rocpd, not `{word}`"
            ),
        };
        formats.extend((!formats.contains(&format)).then_some(format));
    }
    formats.extend(formats.is_empty().then_some(Format::Rocpd));
    Ok(formats)
}

fn ranks(text: &str) -> Result<Vec<RangeInclusive<u32>>> {
    let range = |part: &str| {
        let (first, last) = part.trim().split_once('-').unwrap_or((part.trim(), part.trim()));
        Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
    };
    let ranges = text.split_terminator(',').map(range).collect::<Option<_>>();
    ranges.with_context(|| format!("--profile-mpi-ranks takes ranks like 0-3,8, not `{text}`"))
}

fn summary(given: &Given) -> Result<Summary> {
    let group = |text: &String| {
        Regex::new(&format!("^(?:{text})$")).with_context(|| format!("--summary-groups {text}"))
    };
    Ok(Summary {
        of_all: given.is_on("--summary"),
        of_each: given.is_on("--summary-per-domain"),
        groups: given.list("--summary-groups").iter().map(group).collect::<Result<_>>()?,
        printable,
        unit: unit(given, "--summary-units", "nsec")?,
    })
}

impl Job {
    /// What the self-test has to prove before this job.
    pub fn feature(&self) -> Option<Feature> {
        let counters = self.pmc.as_ref().map(|_| Feature::Counters);
        counters.or(self.pc_sampling.as_ref().map(|_| Feature::PcSamples))
    }

    pub fn new(mut given: Given, has_command: bool) -> Result<Self> {
        let pid = positive(&given, "--pid")?;
        ensure!(pid.is_some() != has_command, "give either --attach PID or -- COMMAND");
        let mut warnings = Vec::new();
        for name in given.0.keys().filter(|name| given.text(name) != Some("false")) {
            if let Some(Support::Ignored(why)) = Flag::spelled(name).map(|flag| flag.support) {
                warnings.push(format!("{name} has no effect: {why}."));
            }
        }
        let pmc = Pmc::of(&given)?;
        for name in FILTERS.into_iter().filter(|name| pmc.is_none() && given.text(name).is_some()) {
            warnings
                .push(format!("{name} has no effect: as in rocprofv3, it filters only counters."));
        }
        ensure!(
            pmc.is_none() || !formats(&given)?.contains(&Format::Json),
            "--pmc: latchprof writes counters as csv, rocpd or pftrace, and not as json"
        );
        let missing = expand(&mut given).join(", ");
        if !missing.is_empty() {
            warnings.push(format!("latchprof cannot collect these parts of the trace: {missing}."));
        }
        let (_, unit_ns) = unit(&given, "--collection-period-unit", "sec")?;
        let periods = Periods::parse(given.list("--collection-period"), unit_ns)?;
        let selection = Selection {
            kernels: given.is_on("--kernel-trace"),
            copies: given.is_on("--memory-copy-trace"),
            allocations: given.is_on("--memory-allocation-trace"),
            markers: given.is_on("--marker-trace"),
            domains: DOMAINS
                .iter()
                .filter(|(name, _)| given.is_on(name))
                .map(|domain| domain.1)
                .collect(),
            truncates: given.is_on("--truncate-kernels"),
            renames: given.is_on("--kernel-rename"),
        };
        let pc_sampling = super::pc_sampling::asked_for(&given)?;
        ensure!(pc_sampling.is_none() || pmc.is_none(), "--pmc and PC sampling need a run each");
        let formats = formats(&given)?;
        if pc_sampling.is_some()
            && !formats.iter().any(|it| matches!(it, Format::Csv | Format::Json))
        {
            bail!("PC samples are written only as csv or json. Add one of them to --output-format");
        }
        ensure!(
            selection.kernels
                || pc_sampling.is_some()
                || pmc.is_some()
                || selection.copies
                || selection.allocations
                || selection.markers
                || !selection.domains.is_empty(),
            "no tracing options were given. Add one, such as --kernel-trace or --sys-trace"
        );
        let milliseconds = positive(&given, "--attach-duration-msec")?.filter(|_| pid.is_some());
        let or_variable =
            |name, variable| given.text(name).map(String::from).or(env::var(variable).ok());
        Ok(Self {
            pid,
            duration: milliseconds.map(|ms| Duration::from_millis(ms.into())).or(periods.end()),
            children: pid.is_none() || given.text("--attach-children") != Some("false"),
            starts_paused: given.is_on("--selected-regions"),
            traces_kokkos: given.is_on("--kokkos-trace"),
            selection,
            pc_sampling,
            pmc,
            periods,
            ranks: ranks(
                &or_variable("--profile-mpi-ranks", "ROCPROF_MPI_RANKS").unwrap_or_default(),
            )?,
            directory: or_variable("--output-directory", "ROCPROF_OUTPUT_PATH")
                .unwrap_or(".".into()),
            file: or_variable("--output-file", "ROCPROF_OUTPUT_FILE_NAME")
                .unwrap_or("%hostname%/%pid%".into()),
            output: Output {
                formats,
                has_statistics: given.is_on("--stats"),
                is_mangled: given.is_on("--mangled-kernels"),
            },
            summary: summary(&given)?,
            summary_file: given.text("--summary-output-file").unwrap_or("stderr").into(),
            warnings,
        })
    }
}
