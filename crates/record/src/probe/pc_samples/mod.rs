//! PC samples of one process: starting its GPUs' sessions, and making rows of what they deliver.
//!
//! It shares the probes' thread and requests, by which it hears of code before that runs or goes.

mod code;
mod snapshot;
mod start;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use latchprof_amdgpu::StandIn;
use latchprof_run::tables::PcSample;
use latchprof_wire::{GpuId, LoadedObject, RawPcSample, Request, SamplingMethod};
use rustc_hash::FxHashMap;

use self::code::{LoadedCode, Place};
pub use self::start::{NO_PC_SAMPLES, PcSampling};
use super::admitted::Admitted;
use super::agent::Agent;
use crate::store::{Part, Store, has_ended};
use crate::trace::Devices;

/// What a killed process loses. Each time costs the GPU four small packets.
const TAKE_EVERY: Duration = Duration::from_millis(100);
/// After a batch of this size the next is taken at once, since the agent holds only eight times as many.
const LARGE_BATCH: usize = 4096;

/// A smaller loss cannot move a share by more than chance does.
const SERIOUS_LOSS: f64 = 0.01;

const CUT_SHORT: &str =
    "A process was killed or crashed, so its last tenth of a second has no PC samples.";
const NONE_TAKEN: &str = "A process gave no PC samples, as when its kernels run for less than the \
    interval in all. Record for longer, or give --pc-method and a shorter --pc-interval.";

pub struct PcSampler {
    settings: PcSampling,
    store: Arc<Store>,
    part: Arc<Part>,
    admitted: Admitted,
    /// The runtime's handle of each GPU that has been tried.
    tried: Vec<u64>,
    /// The method on each GPU that is being sampled, by the process's number for its node.
    methods: FxHashMap<u64, SamplingMethod>,
    devices: Devices,
    code: LoadedCode,
    due_at: Instant,
    kept: u64,
    lost: u64,
}

impl PcSampler {
    pub fn new(
        settings: PcSampling,
        store: &Arc<Store>,
        part: &Arc<Part>,
        admitted: Admitted,
    ) -> Self {
        Self {
            settings,
            store: store.clone(),
            part: part.clone(),
            admitted,
            tried: Vec::new(),
            methods: FxHashMap::default(),
            devices: Devices::default(),
            code: LoadedCode::default(),
            due_at: Instant::now(),
            kept: 0,
            lost: 0,
        }
    }

    /// Takes note that `all` is the code that is loaded now, and samples each GPU that has any.
    pub fn follow(&mut self, agent: &mut Agent, all: &[LoadedObject]) {
        self.code.update(all);
        for loaded in all {
            if self.tried.contains(&loaded.agent) {
                continue;
            }
            self.tried.push(loaded.agent);
            self.devices.learn_nodes(agent.process);
            let origin = self.store.template.origin;
            match self.settings.start(agent, loaded, &mut self.admitted, origin) {
                Ok((node, method)) => {
                    self.methods.insert(node, method);
                    agent.copies_ns.get_or_insert_default();
                }
                Err(warning) => self.part.writer().warn(warning),
            }
        }
    }

    /// Takes note that kernels of `loaded` will run in `stand_in`, which is at `base`.
    pub fn follow_stand_in(&mut self, loaded: &LoadedObject, stand_in: &StandIn, base: u64) {
        self.code.add_stand_in(loaded, stand_in, base);
    }

    /// Takes the samples of an `executable` while it can still be read, before other code has its addresses.
    pub fn before_unloading(&mut self, agent: &mut Agent, executable: u64) {
        self.take(agent);
        self.code.forget(executable);
    }

    pub fn take_if_due(&mut self, agent: &mut Agent) {
        if Instant::now() >= self.due_at {
            self.take(agent);
        }
    }

    fn take(&mut self, agent: &mut Agent) {
        if self.methods.is_empty() {
            return;
        }
        let earlier_copies = agent.copies_ns.get_or_insert_default().len();
        let (samples, lost) = agent.take_samples().unwrap_or_default();
        let rest = if samples.len() < LARGE_BATCH { TAKE_EVERY } else { Duration::ZERO };
        self.due_at = Instant::now() + rest;
        self.lost += lost;
        self.store.lost.fetch_add(lost, Relaxed);
        let kept = samples.iter().filter_map(|sample| self.write(agent, sample)).count();
        self.store.events.fetch_add(kept as u64, Relaxed);
        self.kept += kept as u64;
        self.code.end_batch();
        agent.copies_ns.get_or_insert_default().drain(..earlier_copies);
    }

    /// Returns `None` for a sample that is not of the program.
    fn write(&mut self, agent: &mut Agent, sample: &RawPcSample) -> Option<()> {
        let (pc, state) = match self.methods.get(&sample.node.into())? {
            SamplingMethod::HostTrap => (sample.pc, None),
            SamplingMethod::Stochastic => (snapshot::pc(sample), Some(snapshot::state(sample)?)),
        };
        let Place { name, offset, instruction, source, wave_mask } =
            self.code.place(pc, sample.time_ns as i64, agent, &self.part)?;
        let mut writer = self.part.writer();
        let mut row = PcSample {
            time_ns: sample.time_ns as i64,
            name,
            gpu: Some(
                self.devices.number(GpuId::KfdNode(sample.node.into()), &mut writer.info.gpus),
            ),
            offset,
            instruction,
            source,
            state: state.map(|state| writer.name(state)),
            instruction_type: state
                .and(snapshot::instruction_type(sample))
                .map(|it| writer.name(it)),
            waves_on_cu: state.map(|_| sample.wave_count.into()),
            ..PcSample::default()
        };
        row.set_exec(wave_mask.map(|mask| sample.exec & mask));
        writer.push(row);
        Some(())
    }

    /// Ends the sessions, and takes their last samples.
    pub fn finish(&mut self, agent: &mut Agent) {
        if self.methods.is_empty() {
            return;
        }
        // An agent that does not answer ends them itself, when it sees that the recording has ended.
        let has_answered = agent.ask(Request::StopSampling).is_ok();
        self.take(agent);
        let (kept, lost, mut writer) = (self.kept, self.lost, self.part.writer());
        if !has_answered && (has_ended(agent.process) || agent.process.is_ending()) {
            writer.warn(CUT_SHORT);
        } else if kept == 0 && lost == 0 {
            writer.warn(NONE_TAKEN);
        }
        let share = lost as f64 / (kept + lost) as f64;
        if share >= SERIOUS_LOSS {
            writer.warn(format!(
                "{lost} PC samples, {:.0}% of all, came faster than they could be taken and were \
                lost, so the others' shares may be skewed. Give --pc-method, and a longer --pc-interval.",
                100.0 * share
            ));
        }
    }
}
