//! Probing one process's kernels, on a thread of its own. `docs/instrument.md` gives the method.

mod agent;
mod heartbeat;
mod module;
mod originals;
mod rows;
mod sources;
mod work;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use latchprof_amdgpu::manifest::Probe;
use latchprof_amdgpu::{Kernel, container};
use latchprof_inject::Process;

use self::agent::Agent;
use self::work::{QUIET_WHILE_RUNNING, Work};
use crate::store::Store;
use crate::trace::SharedMemory;
use crate::workers::Periodic;

/// The runtime's own kernels for copies and fills begin so.
const RUNTIME_KERNELS: &str = "__amd_rocclr_";

/// Which kernels to probe, and how.
#[derive(Clone, Default)]
pub struct Probing {
    /// With none, only kernels that have probes already are collected.
    pub probe: Option<Probe>,
    /// Given a symbol. With none, all but the runtime's own are chosen.
    pub choice: Option<Choice>,
    /// Whether a kernel that is not cooperative may be left with fewer waves in a SIMD.
    pub may_lower_occupancy: bool,
}

/// Says whether a kernel is wanted.
pub type Choice = Arc<dyn Fn(&str) -> bool + Send + Sync>;

impl Probing {
    fn chooses(&self, kernel: &Kernel) -> bool {
        self.choice
            .as_ref()
            .map_or(!kernel.symbol.starts_with(RUNTIME_KERNELS), |choice| choice(&kernel.symbol))
    }

    /// Whether there is anything to do in this process.
    pub(crate) fn applies_to(&self, process: Process) -> bool {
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
        Ok(Self { work: Periodic::start("probe", work, Work::step)?, ready })
    }

    /// Waits until the code that was there at the start has its probes.
    pub fn wait_until_ready(&self) {
        let _ = self.ready.recv();
    }

    /// Puts the original kernels back, and takes the last counts.
    pub fn finish(self) {
        self.work.finish().finish(QUIET_WHILE_RUNNING);
    }
}
