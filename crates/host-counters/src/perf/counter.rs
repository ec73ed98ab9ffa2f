//! What to ask of `perf_event_open`, and what its refusals mean.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings::{self as perf, perf_event_attr};

use crate::{Cause, Unavailable};

/// The CPU's modes in which an event counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Modes {
    /// The program's own code.
    pub user: bool,
    /// The kernel, working for it.
    pub kernel: bool,
}

impl Modes {
    /// PAPI's default, and all that most systems allow.
    pub const USER: Self = Self { user: true, kernel: false };

    /// Splits modifiers like `:u=1:k` from the end of a name. As in libpfm4, a name that has any
    /// counts only in the modes that it turns on.
    pub(super) fn split(self, mut name: &str) -> (&str, Self) {
        let mut stated = None;
        while let Some((rest, modifier)) = name.rsplit_once(':') {
            let mut modes = stated.unwrap_or(Self { user: false, kernel: false });
            match modifier.to_ascii_lowercase().as_str() {
                "u" | "u=1" => modes.user = true,
                "k" | "k=1" => modes.kernel = true,
                "uk" | "ku" => modes = Self { user: true, kernel: true },
                "u=0" | "k=0" | "h=0" => {}
                _ => break,
            }
            (name, stated) = (rest, Some(modes));
        }
        (name, stated.unwrap_or(self))
    }
}

/// One of the kernel's counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    pub kind: u32,
    pub config: [u64; 3],
    pub modes: Modes,
}

impl Counter {
    pub fn new(kind: u32, config: u32, modes: Modes) -> Self {
        Self { kind, config: [config.into(), 0, 0], modes }
    }

    fn is_software_among(&self, configs: &[u32]) -> bool {
        self.kind == perf::PERF_TYPE_SOFTWARE
            && configs.iter().any(|&config| self.config[0] == config.into())
    }

    pub fn is_clock(&self) -> bool {
        self.is_software_among(&[perf::PERF_COUNT_SW_TASK_CLOCK, perf::PERF_COUNT_SW_CPU_CLOCK])
    }

    pub fn counts_faults(&self) -> bool {
        self.is_software_among(&[
            perf::PERF_COUNT_SW_PAGE_FAULTS,
            perf::PERF_COUNT_SW_PAGE_FAULTS_MIN,
            perf::PERF_COUNT_SW_PAGE_FAULTS_MAJ,
        ])
    }

    /// Whether it moves only when the thread leaves a CPU.
    pub fn counts_switches(&self) -> bool {
        self.is_software_among(&[
            perf::PERF_COUNT_SW_CONTEXT_SWITCHES,
            perf::PERF_COUNT_SW_CPU_MIGRATIONS,
            perf::PERF_COUNT_SW_CGROUP_SWITCHES,
        ])
    }

    /// Whether it needs no place on the PMU.
    pub fn is_software(&self) -> bool {
        matches!(self.kind, perf::PERF_TYPE_SOFTWARE | perf::PERF_TYPE_TRACEPOINT)
    }

    /// Opens it for the calling thread. One without a leader is stopped. If `sampled`, each
    /// occurrence also writes an empty record to the counter's ring.
    pub fn open(&self, leader: Option<&OwnedFd>, sampled: bool) -> Result<OwnedFd, Unavailable> {
        let mut attributes = perf_event_attr {
            size: perf::PERF_ATTR_SIZE_VER1,
            type_: self.kind,
            config: self.config[0],
            read_format: u64::from(
                perf::PERF_FORMAT_GROUP
                    | perf::PERF_FORMAT_TOTAL_TIME_ENABLED
                    | perf::PERF_FORMAT_TOTAL_TIME_RUNNING,
            ),
            ..Default::default()
        };
        attributes.config1 = self.config[1];
        attributes.config2 = self.config[2];
        attributes.sample_period = sampled.into();
        attributes.set_disabled(leader.is_none().into());
        attributes.set_exclude_user((!self.modes.user).into());
        attributes.set_exclude_kernel((!self.modes.kernel).into());
        attributes.set_exclude_hv(1);
        let (leader, flags) = (leader.map_or(-1, AsRawFd::as_raw_fd), perf::PERF_FLAG_FD_CLOEXEC);
        // SAFETY: the attributes are valid and state their size.
        match unsafe {
            perf_event_open_sys::perf_event_open(&mut attributes, 0, -1, leader, flags.into())
        } {
            // SAFETY: the descriptor is new, and so ours alone.
            descriptor @ 0.. => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
            _ => Err(self.explain(io::Error::last_os_error())),
        }
    }

    pub fn check(&self) -> Result<(), Unavailable> {
        self.open(None, false).map(drop)
    }

    /// Whether any hardware event can be counted.
    pub fn check_pmu() -> Result<(), Unavailable> {
        Self::cycles().check()
    }

    fn cycles() -> Self {
        Self::new(perf::PERF_TYPE_HARDWARE, perf::PERF_COUNT_HW_CPU_CYCLES, Modes::USER)
    }

    fn explain(&self, error: io::Error) -> Unavailable {
        match error.raw_os_error().unwrap_or(0) {
            libc::EMFILE | libc::ENFILE => Unavailable::descriptors(),
            libc::EACCES | libc::EPERM => Unavailable::new(Cause::Denied, self.permission()),
            libc::ENOSYS => Unavailable::absent("this kernel or sandbox has no perf events"),
            libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP | libc::EINVAL => {
                if self.is_software() {
                    Unavailable::absent("this kernel does not count it")
                } else if *self == Self::cycles() {
                    Unavailable::absent(
                        "this machine has no PMU; a virtual machine needs its host to pass one through",
                    )
                } else {
                    let lacking = || Unavailable::absent("this CPU does not count it");
                    Self::check_pmu().err().unwrap_or_else(lacking)
                }
            }
            _ => Unavailable::new(Cause::System, format!("perf_event_open failed: {error}")),
        }
    }

    fn permission(&self) -> String {
        let needed = if self.modes.kernel { 1 } else { 2 };
        let setting = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
        match setting.ok().and_then(|text| text.trim().parse::<i32>().ok()) {
            Some(level) if level > needed => format!(
                "kernel.perf_event_paranoid is {level}; have root run \
                 `sysctl kernel.perf_event_paranoid={needed}`"
            ),
            _ => "a security policy forbids perf events; give a container CAP_PERFMON".into(),
        }
    }
}
