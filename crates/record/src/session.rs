//! What launching and attaching share: starting the sources, and stopping them in order.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use latchprof_inject::Process;
use latchprof_run::{Origin, PartInfo, RunDirectory};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::clock::{nanoseconds, now_ns, unix_offset_ns};
use crate::disk::DiskWriter;
use crate::regions::{self, Regions};
use crate::sample::{Events, Sampler};
use crate::store::{Part, Store, Watermark};
use crate::trace::Tracer;
use crate::{Observer, Options, Progress, nvidia};

/// Sampling takes a descriptor per thread and processor. Returns the limits that the user gave.
pub fn raise_descriptor_limit() -> nix::Result<(u64, u64)> {
    static ORIGINAL: OnceLock<nix::Result<(u64, u64)>> = OnceLock::new();
    let (soft, hard) = (*ORIGINAL.get_or_init(|| getrlimit(Resource::RLIMIT_NOFILE)))?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    Ok((soft, hard))
}

pub struct Session {
    pub root: Arc<Part>,
    pub tracer: Tracer,
    store: Arc<Store>,
    sampler: Option<Sampler>,
    regions: Option<Regions>,
    disk: DiskWriter,
    deadline_ns: i64,
}

/// What a session begins with.
pub struct Target {
    pub process: Process,
    /// Its descendants that are sampled from the start.
    pub others: Vec<Process>,
    pub origin: Origin,
    pub start_ns: i64,
    pub events: Option<Events>,
    pub regions: Option<regions::Origin>,
    pub gpu_traced: bool,
    pub warnings: Vec<String>,
}

impl Session {
    pub fn start(run: &RunDirectory, options: &Options, target: Target) -> Result<Self> {
        let Target { process, others, origin, start_ns, events, regions, gpu_traced, warnings } =
            target;
        let template = PartInfo {
            host: nix::unistd::gethostname()?.to_string_lossy().into(),
            rank: options.rank.map(|rank| rank.number),
            ranks: options.rank.and_then(|rank| rank.of),
            repeat: options.repeat,
            origin,
            start_ns,
            clock_offset_ns: Some(unix_offset_ns()),
            sample_period_ns: events.as_ref().and(options.sample_period).map(nanoseconds),
            samples_include_kernel: events.as_ref().is_some_and(Events::include_kernel),
            // An attach takes this back for each process that it fails to enter.
            gpu_traced: gpu_traced || origin == Origin::Attach && options.agent.is_some(),
            ..PartInfo::default()
        };
        let store =
            Arc::new(Store::new(template, (!options.children).then_some(process), options.flight));
        let root = store.part(process, i64::MIN);
        root.writer().info.warnings = warnings;
        root.writer().info.gpu_traced = gpu_traced;
        if gpu_traced && let Some(warning) = nvidia::missing_driver(process) {
            root.writer().warn(warning);
        }
        Ok(Self {
            disk: DiskWriter::start(run, &store)?,
            tracer: Tracer::start(&store, options)?,
            regions: regions.map(|origin| Regions::start(origin, &store)).transpose()?,
            sampler: events
                .map(|events| Sampler::start(events, (process, &others), &root, &store, options))
                .transpose()?,
            deadline_ns: options
                .duration
                .map_or(i64::MAX, |duration| start_ns.saturating_add(nanoseconds(duration))),
            root,
            store,
        })
    }

    pub fn wants(&self, process: Process) -> bool {
        self.store.wants(process)
    }

    /// Keeps the parts of processes that have ended open, until their holder has caught up.
    pub fn watermark(&self) -> Watermark {
        self.store.watermark()
    }

    /// The part of a process that is running, and was before the recording if it `existed`.
    pub fn part(&self, process: Process, existed: bool) -> Arc<Part> {
        self.store.part(process, if existed { i64::MIN } else { now_ns() })
    }

    /// Runs `prepare`, which is no part of the time that was asked for.
    pub fn prepare(&mut self, prepare: impl FnOnce(&Self)) {
        let began_ns = now_ns();
        prepare(self);
        self.deadline_ns = self.deadline_ns.saturating_add(now_ns() - began_ns);
    }

    /// Whether its time is up, or it cannot write, or its trigger has fired.
    pub fn must_end(&self) -> bool {
        now_ns() >= self.deadline_ns
            || self.store.has_failed()
            || self.store.trigger.get().is_some()
    }

    /// How long the caller may wait before asking [`Self::must_end`] again.
    pub fn time_left(&self) -> Duration {
        Duration::from_nanos(self.deadline_ns.saturating_sub(now_ns()).max(0) as u64)
    }

    pub fn progress(&self) -> Progress {
        self.store.progress()
    }

    pub fn finish(self, observer: &mut dyn Observer) -> Result<()> {
        let until = self.store.flight.and_then(|flight| flight.until);
        match (self.store.trigger.get(), until) {
            (Some(cause), _) => {
                self.root.writer().info.trigger = Some(cause.clone()).filter(|it| !it.is_empty())
            }
            (None, Some(until)) if !self.store.is_armed.load(Relaxed) => {
                self.root.writer().warn(until.never_armed())
            }
            _ => {}
        }
        self.tracer.finish(&self.root);
        let sampler = self.sampler.map(Sampler::stop);
        let end_ns = now_ns();
        self.store.end_all(end_ns);
        self.regions.into_iter().for_each(|regions| regions.finish(end_ns));
        observer.progress(self.store.progress());
        drop((sampler, self.root));
        self.disk.finish().map_err(|error| {
            anyhow!(
                "{error}. Recording ended there, and the run holds what came \
                before. Free some space, or choose another place with -o"
            )
        })
    }
}
