//! Draining the agents' rings into the run.

mod allocations;
mod callers;
mod calls;
mod channel;
mod counting;
mod decoder;
mod devices;
mod gpu;
mod labels;
mod lease;
mod memory;
mod messages;
mod nesting;
mod operators;
mod packet;
mod ranges;
mod returns;
mod rows;
mod running_kernels;
mod selection;
mod threads;
mod warnings;

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use latchprof_inject::Process;
use latchprof_wire::Clock;
use parking_lot::Mutex;

use self::callers::{Batch, CallerNamer};
use self::channel::Channel;
pub use self::counting::Counting;
use self::counting::{CountedLaunches, Plans};
pub use self::devices::{Devices, amd_gpus};
pub use self::memory::{SharedMemory, phase_of};
pub use self::nesting::Nesting;
pub use self::returns::returns_of;
use self::running_kernels::RunningKernels;
pub use self::selection::Tracing;
pub use self::threads::our_thread_id;
pub use self::warnings::note_exec;
use crate::Options;
use crate::clock::{AgentClock, now_ns};
use crate::functions::Placers;
use crate::probe::{Prober, Probing};
use crate::store::{Part, Store};
use crate::workers::Periodic;

/// The smallest ring lasts 1 ms at 5 million events a second, and the largest 70 ms.
const BUSY_REST: Duration = Duration::from_millis(1);
const IDLE_REST: Duration = Duration::from_millis(5);
/// A target that is stopped or starved takes its hooks out when it next runs.
const UNHOOK_TIMEOUT: Duration = Duration::from_secs(2);
/// The runtime reports work from a thread of its own, a moment after the program has seen it end.
const REPORT_TIMEOUT: Duration = Duration::from_millis(50);

struct Drainer {
    store: Arc<Store>,
    clock: AgentClock,
    channels: Vec<Channel>,
    arriving: Receiver<Channel>,
    words: Vec<u64>,
    /// The patterns of `--calls` that have matched no function so far.
    unmatched: Vec<String>,
}

impl Drainer {
    fn step(&mut self) -> Duration {
        // With no agent there is nothing to poll, and waking would only disturb the target.
        let first = self.channels.is_empty().then(|| self.arriving.recv().ok()).flatten();
        self.clock.refresh();
        for mut channel in Vec::from_iter(first.into_iter().chain(self.arriving.try_iter())) {
            // A process asks again only after an exec.
            if let Some(index) = self.channels.iter().position(|old| old.process == channel.process)
            {
                let mut old = self.channels.swap_remove(index);
                self.finish(&mut old);
                channel.decoder.rows.continue_from(&old.decoder.rows);
            }
            self.channels.push(channel);
        }
        let mut busy = false;
        for channel in &mut self.channels {
            busy |= channel.drain(&self.store, &self.clock, &mut self.words);
        }
        for mut ended in Vec::from_iter(self.channels.extract_if(.., |channel| channel.has_ended()))
        {
            self.finish(&mut ended);
        }
        if busy { BUSY_REST } else { IDLE_REST }
    }

    fn finish(&mut self, channel: &mut Channel) {
        selection::remove_matched(&mut self.unmatched, channel.memory.arena());
        channel.finish(&self.store, &self.clock, &mut self.words);
    }

    fn step_while(&mut self, timeout: Duration, unfinished: fn(&Channel) -> bool) {
        let began = Instant::now();
        while self.channels.iter().any(unfinished) && began.elapsed() < timeout {
            std::thread::sleep(Duration::from_micros(200));
            self.step();
        }
    }
}

pub struct Tracer {
    store: Arc<Store>,
    clock: Clock,
    arriving: Sender<Channel>,
    drainer: Periodic<Drainer>,
    tracing: Tracing,
    probing: Probing,
    counting: Option<Counting>,
    probers: Mutex<Vec<Prober>>,
    placers: Option<Placers>,
    running_kernels: RunningKernels,
    to_name: Sender<Batch>,
    /// It waits for every sender to be dropped, so comes after all that hold one.
    namer: CallerNamer,
}

impl Tracer {
    pub fn start(store: &Arc<Store>, options: &Options) -> io::Result<Self> {
        let (clock, (arriving, arrivals)) = (AgentClock::new(), mpsc::channel());
        let (source, functions) = (clock.source, &options.tracing.functions);
        let (namer, to_name) = CallerNamer::start()?;
        let drainer = Drainer {
            store: store.clone(),
            clock,
            channels: Vec::new(),
            arriving: arrivals,
            words: Vec::new(),
            unmatched: options.tracing.calls.clone(),
        };
        Ok(Self {
            store: store.clone(),
            clock: source,
            arriving,
            drainer: Periodic::start("drain", drainer, Drainer::step)?,
            tracing: options.tracing.clone(),
            probing: options.probing.clone(),
            counting: options.counting.clone(),
            probers: Mutex::default(),
            placers: functions.is_wanted().then(|| Placers::new(functions.clone())).transpose()?,
            running_kernels: RunningKernels::start()?,
            to_name,
            namer,
        })
    }

    /// Tells an agent that an attach has started in `process` what to trace into `arena`.
    pub fn add(&self, process: Process, arena: &File) -> io::Result<()> {
        let memory = SharedMemory::map(arena)?;
        memory.arena().header().set_clock(self.clock);
        self.tracing.ask(memory.arena());
        memory.arena().counters().is_wanted.store(self.counting.is_some().into(), Release);
        self.follow(process, arena, memory, now_ns())
    }

    /// Takes over the `arena` into which a launched `process` has traced since `start_ns`.
    pub fn adopt(&self, process: Process, arena: &File, start_ns: i64) -> io::Result<()> {
        self.follow(process, arena, SharedMemory::map(arena)?, start_ns.min(now_ns()))
    }

    fn follow(
        &self,
        process: Process,
        arena: &File,
        memory: SharedMemory,
        start_ns: i64,
    ) -> io::Result<()> {
        let memory = Arc::new(memory);
        let is_probed = self.probing.applies_to(process);
        memory.arena().mailbox().is_wanted.store(is_probed.into(), Release);
        returns::remember(process, &memory);
        let mut channel = Channel::open(
            process,
            arena,
            memory.clone(),
            start_ns,
            &self.store,
            self.to_name.clone(),
        )?;
        let plans = self.counting.clone().map(|counting| Plans::new(counting, process));
        channel.decoder.rows.counted = plans.map(|plans| CountedLaunches::new(plans).into());
        if let Some(placers) = &self.placers {
            channel.decoder.hits = Some(placers.follow(
                process,
                &memory,
                &channel.part,
                self.store.template.start_ns,
            )?);
        }
        if is_probed {
            self.probers.lock().push(Prober::start(&self.probing, process, &memory, &self.store)?);
        }
        self.running_kernels.follow(process, channel.part.clone());
        self.arriving.send(channel).map_err(|_| io::Error::other("draining has stopped"))
    }

    /// Waits until the code that is loaded has its probes.
    pub fn wait_for_probes(&self) {
        self.probers.lock().iter().for_each(Prober::wait_until_ready);
        self.placers.iter().for_each(Placers::wait_until_ready);
    }

    /// Tells the agents to stop, and takes what they wrote until they did.
    pub fn finish(self, root: &Part) {
        std::thread::scope(|scope| {
            for prober in self.probers.into_inner() {
                scope.spawn(|| prober.finish());
            }
        });
        self.store.tracing_end_ns.store(now_ns(), Release);
        self.running_kernels.finish();
        drop(self.arriving);
        let mut drainer = self.drainer.finish();
        drainer.channels.iter_mut().for_each(|channel| channel.decoder.gpu.await_reports());
        drainer.step_while(REPORT_TIMEOUT, |channel| channel.decoder.gpu.is_waiting());
        drainer.channels.iter_mut().for_each(Channel::end_lease);
        drainer.step_while(UNHOOK_TIMEOUT, |_| true);
        for mut channel in std::mem::take(&mut drainer.channels) {
            drainer.finish(&mut channel);
        }
        let mut unmatched = std::mem::take(&mut drainer.unmatched);
        drop((drainer, self.to_name, self.namer, self.placers));
        unmatched.retain(|pattern| !self.tracing.functions.has_matched_call(pattern));
        warnings::name_unmatched(&unmatched, &mut root.writer());
        self.tracing.functions.unmatched().for_each(|sentence| root.writer().warn(sentence));
    }
}
