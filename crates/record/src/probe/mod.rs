//! Probing one process's kernels, on a thread of its own. `docs/instrument.md` gives the method.

mod admitted;
mod agent;
mod alternation;
mod custom;
mod heartbeat;
mod module;
mod originals;
mod pc_samples;
mod rows;
mod sources;
mod work;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver};

use latchprof_amdgpu::manifest::Probe;
use latchprof_amdgpu::{Kernel, container};
use latchprof_inject::Process;
use latchprof_run::Origin;
use latchprof_wire::RUNTIME_KERNELS;

use self::agent::Agent;
pub use self::custom::{CustomProbes, Search};
pub use self::pc_samples::{NO_PC_SAMPLES, PcSampling};
use self::work::{QUIET_WHILE_RUNNING, Work};
use crate::store::Store;
use crate::trace::SharedMemory;
use crate::workers::Periodic;

/// Which kernels to probe, and how.
#[derive(Clone, Default)]
pub struct Probing {
    /// With none, only kernels that have probes already are collected.
    pub probe: Option<Probe>,
    /// What goes in if `probe` is [`Probe::Custom`].
    pub custom: Arc<CustomProbes>,
    /// Whether the probes are taken out and put back in turns.
    pub alternates: bool,
    /// Given a symbol. With none, all but the runtime's own are chosen.
    pub choice: Option<Choice>,
    /// Whether a kernel that is not cooperative may be left with fewer waves in a SIMD.
    pub may_lower_occupancy: bool,
    /// It is asked before the probe goes into a process. With none, the probe always does.
    pub admission: Option<Arc<dyn Admission>>,
    /// How to take PC samples, if they are wanted.
    pub pc_sampling: Option<PcSampling>,
}

/// Decides whether a probe, or the packets of counters, may go into a process.
pub trait Admission: Send + Sync {
    /// Fails with a warning for the user unless that may be done to `process` on GPUs of
    /// this [`model`](latchprof_wire::model_key). It may take seconds, until `is_cancelled`.
    fn admit(
        &self,
        process: Process,
        model: u64,
        origin: Origin,
        is_cancelled: &AtomicBool,
    ) -> Result<(), String>;
}

/// Says whether a kernel is wanted.
pub type Choice = Arc<dyn Fn(&str) -> bool + Send + Sync>;

impl Probing {
    fn chooses(&self, kernel: &Kernel) -> bool {
        let symbol = &kernel.symbol;
        self.choice.as_ref().map_or(!symbol.starts_with(RUNTIME_KERNELS), |choice| choice(symbol))
            && (self.probe != Some(Probe::Custom) || self.custom.chooses(symbol))
    }

    /// Whether the user has asked for anything that has to hear of code as it is loaded.
    pub(crate) fn is_asked_for(&self) -> bool {
        self.probe.is_some() || self.pc_sampling.is_some()
    }

    /// Whether there is anything to do in this process.
    pub(crate) fn applies_to(&self, process: Process) -> bool {
        self.pc_sampling.is_some() || self.has_probes_in(process)
    }

    /// Whether the process is to get probes, or has them in its files.
    fn has_probes_in(&self, process: Process) -> bool {
        let has_probes = |mapping: &latchprof_inject::Mapping| {
            let inside =
                mapping.path.strip_prefix("/").ok().map(|path| process.path("root").join(path));
            inside
                .and_then(|path| latchprof_inject::open_regular(&path))
                .is_some_and(|file| container::is_instrumented_host(&file))
        };
        self.probe.is_some()
            || process.living().mappings().is_ok_and(|all| {
                all.iter().filter(|mapping| mapping.file_offset == 0).any(has_probes)
            })
    }
}

/// The thread.
pub struct Prober {
    work: Periodic<Work>,
    ready: Receiver<()>,
    is_finishing: Arc<AtomicBool>,
}

impl Prober {
    pub fn start(
        probing: &Probing,
        process: Process,
        memory: &Arc<SharedMemory>,
        store: &Arc<Store>,
    ) -> io::Result<Self> {
        let (sender, ready) = mpsc::channel();
        let work = Work::new(Agent::new(process, memory.clone()), probing.clone(), store, sender);
        let is_finishing = work.is_finishing();
        Ok(Self { work: Periodic::start("probe", work, Work::step)?, ready, is_finishing })
    }

    /// Waits until the code that was there at the start has its probes.
    pub fn wait_until_ready(&self) {
        let _ = self.ready.recv();
    }

    /// Puts the original kernels back, and takes the last counts.
    pub fn finish(self) {
        self.is_finishing.store(true, Relaxed);
        self.work.finish().finish(QUIET_WHILE_RUNNING);
    }
}
