//! An event set, with PAPI's rules for what each state allows.
//!
//! Its counters stay open while it is stopped, because programs start and stop sets in loops.

use std::ffi::c_int;

use latchprof_host_counters::{Event, EventSets, MISSING, Modes};
use latchprof_regions::warn;

use crate::status::{
    ECLOST, ECNFLCT, EINVAL, EISRUN, ENOCMP, ENOEVNT, ENOTRUN, Outcome, code_for, require,
};
use crate::{events, options};

const STOPPED: c_int = 0x01;
const RUNNING: c_int = 0x02;
const MULTIPLEXING: c_int = 0x40;

struct Member {
    code: c_int,
    event: Event,
    /// The reading at the last start or reset, or zero for a gauge.
    base: i64,
    /// What a read gives while the set is stopped.
    kept: i64,
}

#[derive(Default)]
pub struct EventSet {
    /// The number of the thread that created it.
    pub creator: u64,
    /// With the modes that were the default when it was chosen.
    component: Option<(usize, Modes)>,
    members: Vec<Member>,
    multiplex: bool,
    running: bool,
    counters: Option<EventSets>,
    /// The latest, for each member.
    readings: Vec<i64>,
    /// Whether kernels have gone uncounted since the last start.
    has_lost: bool,
}

impl EventSet {
    pub fn new(creator: u64) -> Self {
        Self { creator, ..Self::default() }
    }

    #[inline]
    pub fn component(&self) -> Outcome<usize> {
        self.component.map(|(index, _)| index).ok_or(ENOCMP)
    }

    pub fn codes(&self) -> impl ExactSizeIterator<Item = c_int> {
        self.members.iter().map(|member| member.code)
    }

    pub fn is_multiplexed(&self) -> bool {
        self.multiplex
    }

    pub fn is_running_for_caller(&self) -> bool {
        self.running && self.counters.as_ref().is_some_and(EventSets::belong_to_caller)
    }

    pub fn state(&self) -> c_int {
        (if self.running { RUNNING } else { STOPPED })
            | if self.multiplex { MULTIPLEXING } else { 0 }
    }

    pub fn require_stopped(&self) -> Outcome {
        require(!self.running, EISRUN)
    }

    pub fn assign(&mut self, component: usize) -> Outcome {
        require(self.component.is_none(), EINVAL)?;
        self.component = Some((component, options::default_modes()));
        Ok(())
    }

    pub fn set_multiplex(&mut self) -> Outcome {
        let component = self.component()?;
        self.require_stopped()?;
        require(!self.multiplex, EINVAL)?;
        // As in PAPI, there has to be a PMU to share.
        if component == 0 {
            latchprof_host_counters::find("perf::INSTRUCTIONS").map_err(code_for)?;
        }
        (self.multiplex, self.counters) = (true, None);
        Ok(())
    }

    fn open(&mut self) -> Outcome<&mut EventSets> {
        let events: Vec<_> = self.members.iter().map(|member| member.event.clone()).collect();
        let counters = EventSets::start(&events, self.multiplex).map_err(code_for)?;
        // These calls have no way to say that a value is an estimate, unless that was asked for.
        require(!counters.overflowed_pmu(), ECNFLCT)?;
        self.readings = vec![MISSING; events.len()];
        Ok(self.counters.insert(counters))
    }

    pub fn add(&mut self, code: c_int) -> Outcome {
        require(events::is_code(code), EINVAL)?;
        self.require_stopped()?;
        let component = events::component_of(code).map_err(|_| ENOCMP)?;
        let (bound, modes) = *self.component.get_or_insert((component, options::default_modes()));
        require(bound == component, EINVAL)?;
        require(self.codes().all(|other| other != code), ECNFLCT)?;
        let event = events::resolve(code, modes).map_err(|_| ENOEVNT)?;
        self.members.push(Member { code, event, base: 0, kept: 0 });
        let opened = self.open().map(|counters| counters.set_counting(false));
        opened.inspect_err(|_| _ = self.members.pop())
    }

    pub fn remove(&mut self, code: c_int) -> Outcome {
        require(events::is_code(code), EINVAL)?;
        self.require_stopped()?;
        let index = self.codes().position(|added| added == code).ok_or(EINVAL)?;
        self.members.remove(index);
        self.counters = None;
        Ok(())
    }

    pub fn clear(&mut self) -> Outcome {
        self.require_stopped()?;
        *self = Self::new(self.creator);
        Ok(())
    }

    /// Keeps the last readings, for another thread to collect.
    pub fn close_callers_counters(&mut self) {
        if let Some(mut counters) = self.counters.take_if(|counters| counters.belong_to_caller()) {
            counters.read(&mut self.readings);
            self.has_lost |= counters.take_loss().is_some();
        }
    }

    #[inline]
    fn refresh(&mut self) -> Outcome {
        if let Some(counters) = &mut self.counters {
            counters.read(&mut self.readings);
            if let Some((cause, _)) = counters.take_loss() {
                warn(&format!("An event set has lost its GPU counts: {cause}."));
                self.has_lost = true;
            }
        }
        require(!self.has_lost && !self.readings.contains(&MISSING), ECLOST)
    }

    fn rebase(&mut self) {
        for (member, &reading) in self.members.iter_mut().zip(&self.readings) {
            member.base = if member.event.is_instant() { 0 } else { reading };
        }
    }

    fn keep(&mut self) -> Outcome {
        self.refresh()?;
        for (member, reading) in self.members.iter_mut().zip(&self.readings) {
            member.kept = reading.wrapping_sub(member.base);
        }
        Ok(())
    }

    pub fn start(&mut self) -> Outcome {
        self.require_stopped()?;
        require(!self.members.is_empty(), EINVAL)?;
        match self.counters.as_mut().filter(|counters| counters.belong_to_caller()) {
            Some(counters) => counters.set_counting(true),
            None => _ = self.open()?,
        }
        if let Some(Err(why)) = self.counters.as_mut().map(EventSets::start_gpu) {
            warn(&format!("An event set cannot be started: {why}."));
            return Err(code_for(why));
        }
        self.has_lost = false;
        self.refresh().inspect_err(|_| self.counters = None)?;
        self.rebase();
        self.running = true;
        Ok(())
    }

    /// The counts since the start or the last reset.
    pub fn read(&mut self) -> Outcome<impl Iterator<Item = i64>> {
        if self.running {
            self.keep()?;
        }
        require(!self.has_lost, ECLOST)?;
        Ok(self.members.iter().map(|member| member.kept))
    }

    /// Counts from the latest reading, so that nothing falls between a read and this.
    pub fn reset_to_last_read(&mut self) {
        self.rebase();
        self.counters.iter_mut().for_each(EventSets::restart_ratios);
        self.members.iter_mut().for_each(|member| member.kept = 0);
    }

    pub fn stop(&mut self) -> Outcome {
        self.component()?;
        require(self.running, ENOTRUN)?;
        let kept = self.keep();
        self.running = false;
        if let Some(counters) = &mut self.counters {
            counters.set_counting(false);
            counters.stop_gpu();
        }
        kept
    }
}
