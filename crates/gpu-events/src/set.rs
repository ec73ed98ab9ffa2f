//! The GPU events of one thread's regions, or of one event set.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use latchprof_metrics::events::Collected;
use latchprof_metrics::groups::Group;
use latchprof_wire::{Listen, Listening};

use crate::event::{Event, Sums};
use crate::ledger::Tally;
use crate::listener::{IS_WORKER, Process, State, UNSEEN, this_thread};
use crate::{agent, deferred};

/// A reading waits this long for a kernel to end. One that takes longer may be waiting for the reader.
const LONGEST_PATIENCE: Duration = Duration::from_secs(10);
const SHORTEST_PATIENCE: Duration = Duration::from_millis(1);
const SHORTEST_STEP: Duration = Duration::from_micros(50);
const LONGEST_STEP: Duration = Duration::from_millis(2);

const RECORDED: &str = "a recording has the GPU's counters, or changes its kernels; record without \
    --counters, --probe and --pc-samples";
const UNFINISHED: &str = "a kernel was still running after a long wait; synchronise before a region \
    begins or ends, or a set is read";

/// Events that are counted together. It begins stopped.
pub struct Set {
    process: &'static Process,
    /// It is new at each start, so that earlier launches do not count. It is 0 while the set is stopped.
    number: u64,
    events: Vec<Event>,
    listen: Option<Listen>,
    patience: Duration,
    /// How many of its launches were settled when a reading last gave up on the next.
    given_up_on: Option<u64>,
    /// The sums that its ratios begin from.
    bases: Vec<Sums>,
    /// What rounding has left over from each value, in earlier runs. Many small passes add up by that.
    remainders: Vec<f64>,
    /// Its values, and how many launches they are of.
    latest: (Vec<i64>, u64),
    loss: Option<String>,
}

fn no_room(counter: &Collected, beside: &str) -> String {
    format!(
        "the GPU cannot count {} together with {beside} of {}",
        counter.name, counter.event.block
    )
}

impl Set {
    /// Fails with a sentence for the user if the hardware cannot count `events` in one launch.
    pub fn new(events: Vec<Event>) -> Result<Self, String> {
        for device in Self::devices(&events) {
            let on_it = events.iter().filter(|event| event.is_on(device));
            Group::of(on_it.flat_map(|event| event.needs.clone()))
                .map_err(|counter| no_room(&counter, "so many other counters"))?;
        }
        Ok(Self {
            process: Process::current(),
            number: 0,
            listen: None,
            patience: LONGEST_PATIENCE,
            given_up_on: None,
            bases: Vec::new(),
            remainders: vec![0.0; events.len()],
            latest: (vec![0; events.len()], 0),
            loss: None,
            events,
        })
    }

    fn devices(events: &[Event]) -> std::ops::Range<u32> {
        0..events.first().map_or(0, |event| event.machine.devices)
    }

    /// Counts from zero, for the calling thread. It fails with a sentence for the user, and whether
    /// the cause is that other sets have the hardware's registers.
    pub fn start(&mut self) -> Result<(), (String, bool)> {
        static LAST: AtomicU64 = AtomicU64::new(0);
        deferred::cause().map_or(Ok(()), |cause| Err((cause.into(), false)))?;
        let listen = *self.listen.insert(agent::entry().map_err(|why| (why, false))?);
        self.stop();
        self.process = Process::current();
        let listening = listen(&self.process.listener, false);
        if listening == Listening::Recorded {
            return Err((RECORDED.into(), false));
        }
        let State { ledger, latest_event, .. } = &mut *self.process.lock();
        for device in Self::devices(&self.events) {
            let refusal = |counter| (no_room(&counter, "the other running sets' counters"), true);
            ledger.group_for(device, &self.events).map_err(refusal)?;
        }
        IS_WORKER.set(false);
        *latest_event = self.events.first().cloned();
        let (thread, events) = (this_thread(), self.events.clone());
        self.bases = vec![Sums::new(); events.len()];
        (self.latest, self.given_up_on, self.loss) = ((vec![0; events.len()], 0), None, None);
        let loss = (listening == Listening::No).then(|| UNSEEN.into());
        let sums = self.bases.clone();
        let tally = Tally { thread, events, sums, launched: 0, settled: 0, loss };
        self.number = LAST.fetch_add(1, Relaxed) + 1;
        ledger.tallies.insert(self.number, tally);
        Ok(())
    }

    /// Leaves later launches alone, and forgets those that have yet to end.
    pub fn stop(&mut self) {
        if self.is_running() && self.process.is_caller_s() {
            let tally = self.process.lock().ledger.tallies.remove(&self.number);
            let sums = tally.iter().flat_map(|tally| &tally.sums);
            for ((event, sums), remainder) in self.events.iter().zip(sums).zip(&mut self.remainders)
            {
                let value = event.value(sums) + *remainder;
                // Halves are rounded away from zero, and an empty pass has to stay 0.
                *remainder =
                    if value.is_finite() { (value - value.round()).max(-0.499) } else { 0.0 };
            }
        }
        self.number = 0;
    }

    /// Whether it has been started, and not stopped since.
    pub fn is_running(&self) -> bool {
        self.number != 0
    }

    fn with_tally<T>(&self, work: impl FnOnce(&mut Tally) -> T) -> Option<T> {
        self.process.is_caller_s().then_some(())?;
        self.process.lock().ledger.tallies.get_mut(&self.number).map(work)
    }

    /// Waits for the values of the kernels that have been launched so far. It fails with the cause.
    fn settle(&mut self, listen: Listen) -> Result<(), &'static str> {
        deferred::cause().map_or(Ok(()), Err)?;
        let progress = |set: &Self| set.with_tally(|it| (it.launched, it.settled)).ok_or(UNSEEN);
        let (awaited, mut settled) = progress(self)?;
        let (began, mut moved, mut step) = (Instant::now(), Instant::now(), SHORTEST_STEP);
        loop {
            match listen(&self.process.listener, settled < awaited) {
                Listening::Yes => {}
                Listening::Recorded => return Err(RECORDED),
                Listening::No => return Err(UNSEEN),
            }
            if settled >= awaited {
                break;
            }
            std::thread::sleep(step);
            step = (began.elapsed() / 8).clamp(SHORTEST_STEP, LONGEST_STEP);
            let (_, now_settled) = progress(self)?;
            if std::mem::replace(&mut settled, now_settled) != now_settled {
                moved = Instant::now();
            } else if self.given_up_on == Some(settled) && step == LONGEST_STEP {
                return Err(UNFINISHED);
            } else if moved.elapsed() > self.patience {
                // A program whose kernels wait for its readings would lose this long at each of them.
                self.patience = (self.patience / 4).max(SHORTEST_PATIENCE);
                self.given_up_on = Some(settled);
                return Err(UNFINISHED);
            }
        }
        Ok(())
    }

    /// Each event's value for the kernels launched since the start, or `None` if that is not known now.
    pub fn read(&mut self) -> Option<&[i64]> {
        if let Err(cause) = self.listen.ok_or(UNSEEN).and_then(|listen| self.settle(listen)) {
            self.loss.get_or_insert_with(|| cause.into());
            return None;
        }
        let (values, loss) = self.with_tally(|tally| {
            let is_new = tally.settled != self.latest.1;
            (is_new.then(|| (self.values(&tally.sums), tally.settled)), tally.loss.take())
        })?;
        self.loss = self.loss.take().or(loss);
        if let Some(values) = values {
            self.latest = values;
        }
        Some(&self.latest.0)
    }

    fn values(&self, sums: &[Sums]) -> Vec<i64> {
        let value = |(((event, sums), base), remainder): (((&Event, &Sums), &Sums), &f64)| {
            let since =
                |(name, sum): (&String, &f64)| (name.clone(), sum - base.get(name).unwrap_or(&0.0));
            match event.is_ratio {
                true => event.value(&sums.iter().map(since).collect()).round() as i64,
                false => (event.value(sums) + remainder).round() as i64,
            }
        };
        self.events.iter().zip(sums).zip(&self.bases).zip(&self.remainders).map(value).collect()
    }

    /// Makes its ratios those of the kernels that end from now on.
    pub fn restart_ratios(&mut self) {
        if let Some((sums, settled)) = self.with_tally(|it| (it.sums.clone(), it.settled)) {
            self.bases = sums;
            self.latest = (self.values(&self.bases), settled);
        }
    }

    /// Why kernels are missing from the readings since this was last asked, if some are. A difference
    /// between an earlier reading and a later one is then too low.
    pub fn take_loss(&mut self) -> Option<String> {
        self.loss.take()
    }
}

impl Drop for Set {
    fn drop(&mut self) {
        self.stop();
    }
}
