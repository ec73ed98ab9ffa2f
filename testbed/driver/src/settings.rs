//! The `TESTBED_*` environment variables.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::counters::Replay;
use crate::executor::Isa;
use crate::target::{TARGETS, Target};

const MAX_GPUS: usize = 8;
const MAX_US: f64 = 3600e6;

#[derive(Debug, PartialEq)]
pub struct Settings {
    pub gpus: usize,
    pub target: &'static Target,
    /// The GPUs that the process's cgroup does not let it use, counted from 0.
    pub hidden_gpus: Vec<usize>,
    /// How long each dispatch occupies its queue, before its instructions are added.
    pub kernel_ns: u64,
    /// What replaces `kernel_ns` for kernels with a text in their symbol. The first match counts.
    pub kernel_ns_by_name: Vec<(String, u64)>,
    /// What each instruction that a wave executes adds to its kernel's time.
    pub instruction_ns: u64,
    /// How long a doorbell has to be still before its queue starts on new packets.
    pub quiet_ns: u64,
    /// Whether a queue reads its profiling switch only at its first packet.
    pub latches_profiling: bool,
    /// Where to write the topology, for readers outside the process.
    pub sysfs: Option<PathBuf>,
    /// `None` if kernels only take their time.
    pub executed_isa: Option<Isa>,
    pub counts_file: Option<PathBuf>,
    pub lists_addresses: bool,
    pub has_private_vram: bool,
    /// Whether the driver is AMD's own, which has the ioctl for PC sampling.
    pub has_pc_sampling: bool,
    pub counter_values: Replay,
}

impl Settings {
    /// The settings of this process. If one is wrong, says so once and returns `None`.
    pub fn get() -> Option<&'static Self> {
        static SETTINGS: OnceLock<Option<Settings>> = OnceLock::new();
        let read = || {
            Self::parse(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
                .inspect_err(|problem| _ = writeln!(io::stderr(), "testbed: {problem}"))
                .ok()
        };
        SETTINGS.get_or_init(read).as_ref()
    }

    pub fn parse(variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let read = |name, default: &str| {
            variable(name).filter(|text| !text.is_empty()).unwrap_or_else(|| default.to_owned())
        };

        let text = read("TESTBED_GPUS", "1");
        let gpus = text.parse().ok().filter(|gpus| (1..=MAX_GPUS).contains(gpus));
        let gpus = gpus.ok_or_else(|| format!("TESTBED_GPUS={text}: expected 1 to {MAX_GPUS}"))?;

        let text = read("TESTBED_GFX", "gfx942");
        let target = TARGETS.iter().find(|target| target.name == text).ok_or_else(|| {
            let names = TARGETS.map(|target| target.name).join(", ");
            format!("TESTBED_GFX={text}: expected one of {names}")
        })?;

        let text = read("TESTBED_HIDDEN_GPUS", "");
        let hidden_gpus = list(&text, |item| item.parse().ok().filter(|&gpu| gpu < gpus));
        let hidden_gpus = hidden_gpus.ok_or_else(|| {
            format!("TESTBED_HIDDEN_GPUS={text}: expected a list of numbers below {gpus}")
        })?;

        let duration = |name, default| {
            let text = read(name, default);
            nanoseconds(&text).ok_or_else(|| format!("{name}={text}: expected 0 to {MAX_US}"))
        };

        let text = read("TESTBED_KERNEL_TIMES", "");
        let kernel_ns_by_name = list(&text, |item| {
            let (name, microseconds) = item.split_once('=')?;
            Some((name.to_owned(), nanoseconds(microseconds)?))
        });
        let kernel_ns_by_name = kernel_ns_by_name.ok_or_else(|| {
            format!("TESTBED_KERNEL_TIMES={text}: expected a list of NAME=MICROSECONDS")
        })?;

        let text = read("TESTBED_INSTRUCTION_NS", "0");
        let instruction_ns: u32 = text
            .parse()
            .map_err(|_| format!("TESTBED_INSTRUCTION_NS={text}: expected a whole number"))?;

        let switch =
            |name, default: bool| match read(name, if default { "1" } else { "0" }).as_str() {
                "0" => Ok(false),
                "1" => Ok(true),
                text => Err(format!("{name}={text}: expected 0 or 1")),
            };
        let executes = switch("TESTBED_EXECUTE", target.executes_by_default)?;
        if executes && target.isa.is_none() {
            return Err(format!(
                "TESTBED_EXECUTE=1: expected 0, since {} has no executor",
                target.name
            ));
        }
        if instruction_ns > 0 && !executes {
            return Err(format!(
                "TESTBED_INSTRUCTION_NS={instruction_ns}: expected 0, since kernels do not execute"
            ));
        }
        let sysfs = read("TESTBED_SYSFS", "");
        let counts = read("TESTBED_COUNTS", "");
        if !counts.is_empty() && !executes {
            return Err(format!(
                "TESTBED_COUNTS={counts}: expected none, since kernels do not execute"
            ));
        }
        let lists_addresses = switch("TESTBED_ADDRESSES", false)?;
        if lists_addresses && counts.is_empty() {
            return Err("TESTBED_ADDRESSES=1: expected TESTBED_COUNTS to be set too".to_owned());
        }
        let path = read("TESTBED_COUNTER_VALUES", "");
        let counter_values = read_counter_values(&path, target)
            .map_err(|problem| format!("TESTBED_COUNTER_VALUES={path}: {problem}"))?;
        Ok(Self {
            gpus,
            target,
            hidden_gpus,
            kernel_ns: duration("TESTBED_KERNEL_US", "2")?,
            kernel_ns_by_name,
            instruction_ns: instruction_ns.into(),
            quiet_ns: duration("TESTBED_QUIET_US", "0")?,
            latches_profiling: switch("TESTBED_LATCH_PROFILING", false)?,
            sysfs: (!sysfs.is_empty()).then(|| sysfs.into()),
            executed_isa: target.isa.filter(|_| executes),
            counts_file: (!counts.is_empty()).then(|| counts.into()),
            lists_addresses,
            has_private_vram: switch("TESTBED_PRIVATE_VRAM", false)?,
            has_pc_sampling: switch("TESTBED_PC_SAMPLING", true)?,
            counter_values,
        })
    }

    pub fn visible_gpus(&self) -> impl Iterator<Item = usize> {
        (0..self.gpus).filter(|gpu| !self.hidden_gpus.contains(gpu))
    }
}

fn read_counter_values(path: &str, target: &Target) -> Result<Replay, String> {
    if path.is_empty() {
        return Ok(Replay::default());
    }
    let text =
        std::fs::read_to_string(path).map_err(|error| format!("expected a file: {error}"))?;
    Replay::parse(&text, target)
}

fn nanoseconds(microseconds: &str) -> Option<u64> {
    let microseconds: f64 = microseconds.parse().ok()?;
    (0.0..=MAX_US).contains(&microseconds).then(|| (microseconds * 1e3).round() as u64)
}

/// The items between the commas of `text`, or `None` if one is wrong.
fn list<T>(text: &str, parse: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
    text.split_terminator(',').map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<Settings, String> {
        Settings::parse(|asked| (asked == name).then(|| value.to_owned()))
    }

    #[test]
    fn an_empty_variable_means_the_default() {
        let settings = with("TESTBED_GPUS", "").unwrap();
        assert_eq!((settings.gpus, settings.target.name, settings.kernel_ns), (1, "gfx942", 2000));
    }

    #[test]
    fn kernel_time_may_be_a_fraction() {
        assert_eq!(with("TESTBED_KERNEL_US", "0.25").unwrap().kernel_ns, 250);
    }

    #[test]
    fn a_wrong_value_is_named() {
        for (name, value) in [
            ("TESTBED_GPUS", "0"),
            ("TESTBED_GPUS", "9"),
            ("TESTBED_GFX", "sm_90"),
            ("TESTBED_KERNEL_US", "-1"),
            ("TESTBED_KERNEL_US", "NaN"),
            ("TESTBED_HIDDEN_GPUS", "1"),
            ("TESTBED_KERNEL_TIMES", "gemm"),
            ("TESTBED_INSTRUCTION_NS", "0.5"),
            ("TESTBED_EXECUTE", "yes"),
            ("TESTBED_ADDRESSES", "1"),
            ("TESTBED_COUNTER_VALUES", "/no/such/file"),
        ] {
            let problem = with(name, value).unwrap_err();
            assert!(problem.starts_with(&format!("{name}={value}: expected")), "{problem}");
        }
    }
}
