//! Following a process's code objects as they come and go, from their first probe to their last count.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use latchprof_amdgpu::manifest::{Manifest, Probe};
use latchprof_amdgpu::{CodeObject, Insertion, Kernel, stand_in};
use latchprof_run::Origin;
use latchprof_run::tables::Probed;
use latchprof_wire::futex::{wait, wake};
use latchprof_wire::{Header, LoadedObject, Notification, Request};
use rustc_hash::FxHashMap;

use super::admitted::Admitted;
use super::agent::{Agent, Failure, Result};
use super::alternation::Alternation;
use super::custom::{self, Search};
use super::heartbeat::Heartbeat;
use super::module::{BUFFER_BYTES, Module};
use super::pc_samples::PcSampler;
use super::{Probing, originals, rows};
use crate::clock::now_ns;
use crate::store::{Part, Store, has_ended};
use crate::workers::Periodic;

const REST: Duration = Duration::from_millis(20);
/// What a killed process loses.
const READ_EVERY: Duration = Duration::from_millis(500);
/// Counts that stay the same for so long are final: while kernels may run, and once they have been waited for.
pub const QUIET_WHILE_RUNNING: Duration = Duration::from_millis(150);
const QUIET_AT_END: Duration = Duration::from_millis(5);
const LONGEST_TO_SETTLE: Duration = Duration::from_secs(5);
const MOST_BUFFERS: usize = 16;

pub struct Work {
    agent: Agent,
    probing: Probing,
    admitted: Admitted,
    store: Arc<Store>,
    part: Arc<Part>,
    seen: Vec<LoadedObject>,
    modules: Vec<Module>,
    search: Search,
    alternation: Alternation,
    pc_sampler: Option<PcSampler>,
    /// Whether PC samples are all there is to collect.
    only_samples: bool,
    has_listed: bool,
    /// Whether there may be code that has not been listed.
    is_stale: bool,
    /// A launched program joins before its libraries' constructors, and HSA crashes if it is called
    /// before its own. Code may have been loaded by the time that a runtime is known to have started.
    awaits_runtime: bool,
    has_chosen: bool,
    /// Whether chosen kernels may have been launched before they had their probes.
    is_late: bool,
    heartbeat: Option<Periodic<Heartbeat>>,
    is_over: bool,
    read_at: Instant,
    ready: Option<Sender<()>>,
}

impl Work {
    /// `ready` is dropped once what was loaded at the start has its probes.
    pub fn new(agent: Agent, probing: Probing, store: &Arc<Store>, ready: Sender<()>) -> Self {
        let (part, admitted) = (store.part(agent.process, now_ns()), Admitted::default());
        let pc_sampler = |settings| PcSampler::new(settings, store, &part, admitted.another());
        Self {
            pc_sampler: probing.pc_sampling.clone().map(pc_sampler),
            only_samples: probing.pc_sampling.is_some() && !probing.has_probes_in(agent.process),
            search: Search::new(probing.custom.clone()),
            alternation: Alternation::default(),
            part,
            agent,
            probing,
            admitted,
            store: store.clone(),
            seen: Vec::new(),
            modules: Vec::new(),
            has_listed: false,
            is_stale: store.template.origin == Origin::Attach,
            awaits_runtime: store.template.origin != Origin::Attach,
            has_chosen: false,
            is_late: false,
            heartbeat: None,
            is_over: false,
            read_at: Instant::now(),
            ready: Some(ready),
        }
    }

    /// What to set when the recording ends, so that no self-test holds that up.
    pub fn is_finishing(&self) -> Arc<AtomicBool> {
        self.admitted.is_cancelled.clone()
    }

    fn note(
        &self,
        symbol: &str,
        probe: Probe,
        reason: Option<String>,
        has_unprobed_calls: bool,
        wave_size: Option<i64>,
    ) {
        let mut writer = self.part.writer();
        let (name, probe, reason) =
            (writer.name(symbol), writer.name(probe.name()), reason.map(|why| writer.name(&why)));
        writer.push(Probed {
            name,
            probe,
            reason,
            has_unprobed_calls: has_unprobed_calls.into(),
            wave_size,
        });
    }

    /// Begins to read the probes of `object`, which are in the code that is loaded at `base`.
    fn collect_from(
        &mut self,
        object: LoadedObject,
        file: Vec<u8>,
        probes: Manifest,
        base: u64,
    ) -> Result<()> {
        let has_buffer = self.modules.len() < MOST_BUFFERS;
        self.modules.extend(Module::begin(
            &mut self.agent,
            object,
            file,
            probes,
            base,
            has_buffer,
        )?);
        Ok(())
    }

    fn adopt(&mut self, loaded: LoadedObject) -> Result<()> {
        let probing = self.probing.clone();
        // PC samples need only the code objects that they fall in, so the others are not read.
        if self.only_samples {
            return Ok(());
        }
        let is_chosen = |kernel: &Kernel| probing.chooses(kernel);
        let file = originals::file_of(&mut self.agent, &loaded, &is_chosen)?;
        let object = CodeObject::parse(&file)?;
        if let Some(manifest) = object.manifest().transpose()? {
            if manifest.data_address.saturating_add(manifest.data_bytes) > loaded.bytes {
                return Ok(());
            }
            let has_others =
                manifest.probe == Probe::Custom && !probing.custom.are_all_in(&manifest);
            if probing.probe.is_some_and(|probe| probe != manifest.probe || has_others) {
                let present = manifest.probe.name();
                self.part.writer().warn(format!("Some code was instrumented with `{present}` already, so its kernels take no other probe."));
            }
            self.has_chosen = true;
            for kernel in &manifest.kernels {
                self.note(&kernel.symbol, manifest.probe, None, kernel.has_unprobed_calls, None);
            }
            custom::note_built_in(&self.search, &manifest, &self.part);
            self.collect_from(loaded, file, manifest, loaded.base)?;
            return Ok(());
        }
        let Some(probe) = probing.probe else { return Ok(()) };
        let rewrite = |insertion: Insertion| {
            stand_in(&object, loaded.base, insertion, probing.may_lower_occupancy, is_chosen)
        };
        let (new, outcomes) = match probe {
            Probe::Custom => self.search.with_insertion(&object, rewrite)?,
            _ => rewrite(probe.into())?,
        };
        let wave_size =
            |kernel: &Kernel| (kernel.symbol.clone(), kernel.descriptor.wave_size().into());
        let alternating = object.kernels.iter().filter(|_| probing.alternates);
        let wave_sizes: FxHashMap<_, i64> = alternating.map(wave_size).collect();
        if let Some(admission) = probing.admission.as_deref().filter(|_| new.is_some())
            && let origin = self.store.template.origin
            && let Err(refusal) = self.admitted.check(admission, &self.agent, loaded.model, origin)
        {
            self.part.writer().warn(refusal);
            return Ok(());
        }
        self.has_chosen |= !outcomes.is_empty();
        let switched = new.map_or(Ok(()), |new| {
            let base = self.agent.load(&loaded, &new.bytes)?;
            if let Some(sampler) = &mut self.pc_sampler {
                sampler.follow_stand_in(&loaded, &new, base);
            }
            let switches = Module::switches(&loaded, &new, base);
            self.collect_from(loaded, file, new.manifest, base)?;
            self.agent.switch(&loaded, &switches)?;
            let own = self.modules.iter_mut().find(|module| module.loaded == loaded);
            own.into_iter().for_each(|module| module.switches.clone_from(&switches));
            Ok::<_, Failure>(())
        });
        let failure = switched.as_ref().err().map(ToString::to_string);
        custom::note_sites(&self.search, &outcomes, failure.as_deref(), &self.part);
        for outcome in outcomes {
            let reason = match (&outcome.result, &failure) {
                (Err(refusal), _) => Some(refusal.to_string()),
                (Ok(_), failure) => failure.clone(),
            };
            let has_unprobed_calls = outcome.result.is_ok_and(|probes| probes.has_unprobed_calls);
            self.note(
                &outcome.symbol,
                probe,
                reason,
                has_unprobed_calls,
                wave_sizes.get(&outcome.symbol).copied(),
            );
        }
        Ok(())
    }

    fn is_unloaded(&mut self, loaded: &LoadedObject) -> bool {
        self.agent.list().is_ok_and(|all| !all.contains(loaded))
    }

    fn look_for_code(&mut self) {
        let Ok(all) = self.agent.list() else { return };
        self.has_listed = true;
        if let Some(sampler) = &mut self.pc_sampler {
            sampler.follow(&mut self.agent, &all);
        }
        self.finish_where(None, |module| !all.contains(&module.loaded));
        let new = Vec::from_iter(all.iter().filter(|object| !self.seen.contains(object)).copied());
        let begins_turn = self.probing.alternates && !new.is_empty();
        if begins_turn {
            self.alternation.put_in(&mut self.agent, &self.modules, &self.part);
        }
        for loaded in new {
            match self.adopt(loaded) {
                Ok(()) | Err(Failure::Silent) => {}
                Err(_) if self.is_unloaded(&loaded) => {}
                Err(failure) => self
                    .part
                    .writer()
                    .warn(format!("The kernels of one code object are not probed: {failure}.")),
            }
        }
        self.seen = all;
        if begins_turn {
            self.alternation.begin(&self.modules);
        }
    }

    /// Reads until the counts have been `quiet` for so long.
    fn settle(&mut self, modules: &mut [Module], quiet: Duration) {
        let (began, mut changed) = (Instant::now(), Instant::now());
        let warning = loop {
            let was_quiet = changed.elapsed() >= quiet;
            match modules.iter_mut().try_fold(false, |any, module| {
                Ok::<_, Failure>(module.read(&mut self.agent)? || any)
            }) {
                Ok(false) if was_quiet => return,
                Ok(false) => {}
                Ok(true) if began.elapsed() < LONGEST_TO_SETTLE => changed = Instant::now(),
                Ok(true) => {
                    break "Probed kernels were still running at the end, so their last dispatches are counted in part.";
                }
                Err(_) => {
                    break "The probes could not be read a last time, as after a crash, so they lack up to the last half second.";
                }
            }
            self.agent.rest(quiet / 3);
        };
        self.part.writer().warn(warning);
    }

    fn finish_where(&mut self, quiet: Option<Duration>, is_meant: impl Fn(&Module) -> bool) {
        let mut modules: Vec<_> = self.modules.extract_if(.., |module| is_meant(module)).collect();
        if let Some(quiet) = quiet.filter(|_| !modules.is_empty()) {
            self.settle(&mut modules, quiet);
        }
        for module in &modules {
            let _ = module.close(&mut self.agent);
            match module.manifest.probe {
                Probe::Custom => custom::write(&self.probing.custom, module, &self.part),
                _ => rows::write(module, &self.part),
            }
            if let dropped @ 1.. = module.dropped() {
                self.store.count_over_limit(&mut self.part.writer(), dropped, format!(
                    "A probe's buffer of {} MB was full, so its figures are of the first records only. Choose fewer kernels with -k.",
                    BUFFER_BYTES >> 20
                ));
            }
        }
    }

    pub fn finish(&mut self, quiet: Duration) {
        if std::mem::replace(&mut self.is_over, true) {
            return;
        }
        if let Some(sampler) = &mut self.pc_sampler {
            sampler.finish(&mut self.agent);
        }
        self.alternation.end(&self.part);
        if let Err(failure @ Failure::Runtime(_)) = self.agent.ask(Request::Restore) {
            self.part
                .writer()
                .warn(format!("Some kernels still run with their probes: {failure}."));
        }
        let is_part = quiet > QUIET_AT_END && !has_ended(self.agent.process)
            || self.store.template.origin != Origin::Launch
            || self.is_late;
        if is_part && self.has_chosen {
            self.part.writer().warn("Launches at the ends of the recording ran without probes. So divide a probe's counts by its own waves, and not by the kernel's calls.");
        }
        // Those that have them for good never stop counting.
        let is_built_in = |module: &Module| module.is_built_in() && quiet > QUIET_AT_END;
        for module in self.modules.iter_mut().filter(|module| is_built_in(module)) {
            (0..2).for_each(|_| _ = module.read(&mut self.agent));
        }
        self.finish_where(None, is_built_in);
        self.finish_where(Some(quiet), |_| true);
        let mailbox = self.agent.mailbox();
        mailbox.is_wanted.store(0, Release);
        self.heartbeat = None;
        if self.only_samples {
            return;
        }
        if mailbox.has_timed_out.load(Acquire) == 1 && !self.admitted.has_refused() {
            self.part.writer().warn("The recorder was stopped or starved, so the program stopped waiting for it to probe new code. Probes missed some launches: divide their counts by their own waves, and not by the kernel's calls.");
        }
        if self.has_listed && mailbox.is_hooked.load(Acquire) == 0 {
            self.part.writer().warn("HIP's loading of code could not be watched, so kernels that it loaded later were probed late, or not at all.");
        }
        if self.probing.custom.has_users() && !self.admitted.has_refused() {
            self.search
                .complaints()
                .into_iter()
                .chain(self.search.guesses())
                .for_each(|it| self.part.writer().warn(it));
            if self.probing.alternates && self.has_chosen {
                self.part.writer().warn("The probes were in for only some of the time, so the results of -e in kernels are of some launches only.");
            }
        } else if !self.has_chosen && self.has_listed && !self.admitted.has_refused() {
            self.part.writer().warn("No kernel was probed: none that the process had loaded matches -k. HIP loads a kernel at its first launch.");
        }
    }

    pub fn step(&mut self) -> Duration {
        if self.heartbeat.is_none() && !self.is_over {
            self.heartbeat = Heartbeat::start(self.agent.memory()).ok();
        }
        let raised = self.agent.mailbox().raised.load(Acquire);
        let pending = self.agent.mailbox().pending();
        // A program that does not wait may have loaded code before its latest notification.
        let next = self.agent.mailbox().handled.load(Relaxed).wrapping_add(1);
        self.is_stale |= pending.is_some_and(|(number, _)| number != next);
        match pending {
            Some((_, Notification::Loaded)) => self.is_stale = true,
            Some((_, Notification::Exit)) => {
                // It need not have waited for its last kernels.
                self.finish_where(Some(QUIET_WHILE_RUNNING), |_| true);
                self.finish(QUIET_AT_END);
            }
            Some((_, Notification::Unloading(gone))) => {
                self.finish_where(Some(QUIET_AT_END), |module| module.loaded.executable == gone);
            }
            None if self.agent.is_silent || has_ended(self.agent.process) => {
                self.finish(QUIET_AT_END)
            }
            None if self.read_at.elapsed() > READ_EVERY => {
                self.modules.iter_mut().for_each(|module| _ = module.read(&mut self.agent));
                self.is_stale |=
                    !self.awaits_runtime && self.agent.mailbox().is_hooked.load(Relaxed) == 0;
                self.read_at = Instant::now();
            }
            None => {}
        }
        let memory = self.agent.memory();
        let Header { hip_version, is_hsa_watched, .. } = memory.arena().header();
        if self.awaits_runtime && hip_version.load(Relaxed) | is_hsa_watched.load(Acquire) != 0 {
            self.awaits_runtime = false;
            self.is_stale = true;
        }
        if self.is_stale && !self.is_over && now_ns() >= self.store.template.start_ns {
            self.is_stale = false;
            self.look_for_code();
            let was_awaited = pending.is_some() || self.agent.mailbox().pending().is_some();
            self.is_late |= self.has_chosen && !was_awaited;
        }
        if let Some(sampler) = self.pc_sampler.as_mut().filter(|_| !self.is_over) {
            match pending {
                Some((_, Notification::Unloading(gone))) => {
                    sampler.before_unloading(&mut self.agent, gone)
                }
                _ => sampler.take_if_due(&mut self.agent),
            }
        }
        if pending.is_none() && !self.is_over {
            self.alternation.step(&mut self.agent, &mut self.modules, &self.part);
        }
        self.ready = None;
        let mailbox = self.agent.mailbox();
        match pending {
            Some((number, _)) => {
                mailbox.handled.store(number, Release);
                wake(&mailbox.handled);
            }
            None => wait(&mailbox.raised, raised, REST),
        }
        Duration::ZERO
    }
}
