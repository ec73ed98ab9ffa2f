//! A thread's counters, less what this library itself adds to them.

use latchprof_host_counters::EventSets;
use latchprof_region_journal::{Clock, MISSING};

use crate::messages::warn;
use crate::process::Setup;
use crate::settings;

/// In ticks. Bookkeeping that took longer may have had a page fault or made a system call.
const SUSPICIOUSLY_LONG: u64 = 400;
const _: () = assert!(MISSING == latchprof_host_counters::MISSING);

pub struct Counting {
    /// As of the last [`Self::read`].
    pub readings: Vec<i64>,
    sets: Option<EventSets>,
    /// For each event that our own work moves, how far it has so far.
    hidden: Vec<Option<i64>>,
    scratch: Vec<i64>,
    clock: Clock,
    read_at: u64,
    is_flagged: bool,
}

impl Counting {
    /// `None` if there is nothing to count.
    pub fn start(Setup { events, description }: &Setup) -> Option<Self> {
        events.first()?;
        let sets = EventSets::start(events, settings::is_on("PAPI_MULTIPLEX")).inspect_err(|why| {
            warn(&format!("A thread's regions have only their times, and no counts: {why}"))
        });
        let is_moved = events.iter().zip(&description.events).map(|(event, described)| {
            event.counts_caller() && !event.is_instant() && !described.instant
        });
        Some(Self {
            readings: vec![MISSING; events.len()],
            sets: sets.ok(),
            hidden: is_moved.map(|is_moved| is_moved.then_some(0)).collect(),
            scratch: vec![MISSING; events.len()],
            clock: description.clock,
            read_at: 0,
            is_flagged: false,
        })
    }

    /// Whether some events are a GPU's.
    #[inline]
    pub fn has_gpu(&self) -> bool {
        self.sets.as_ref().is_some_and(EventSets::has_gpu)
    }

    /// Has kernels counted or not. Counting slows them, so that is only while a region is open.
    #[cold]
    pub fn set_gpu_counting(&mut self, is_wanted: bool) {
        match &mut self.sets {
            Some(sets) if is_wanted => {
                if let Err(why) = sets.start_gpu() {
                    warn(&format!("Regions have no GPU counts: {why}."));
                }
            }
            sets => sets.iter_mut().for_each(EventSets::stop_gpu),
        }
    }

    /// If kernels have gone uncounted, makes their events missing among the `earlier` readings.
    #[cold]
    pub fn spoil_if_lost<'a>(&mut self, earlier: impl Iterator<Item = &'a mut [i64]>) {
        let Some((cause, places)) = self.sets.as_mut().and_then(EventSets::take_loss) else {
            return;
        };
        warn(&format!("Some passes of regions have no GPU counts: {cause}."));
        for readings in earlier {
            let spoiled = readings.iter_mut().enumerate().filter(|(it, _)| places.contains(it));
            spoiled.for_each(|(_, reading)| *reading = MISSING);
        }
    }

    /// Comes before any bookkeeping, and [`Self::settle`] after it.
    #[inline]
    pub fn read(&mut self) {
        self.read_by(EventSets::read);
    }

    /// Like [`Self::read`], where a region begins.
    #[inline]
    pub fn read_at_start(&mut self) {
        self.read_by(EventSets::read_at_start);
    }

    #[inline]
    fn read_by(&mut self, read: impl FnOnce(&mut EventSets, &mut [i64])) {
        let Some(sets) = &mut self.sets else { return };
        read(sets, &mut self.readings);
        self.read_at = self.clock.ticks();
        for (reading, hidden) in self.readings.iter_mut().zip(&self.hidden) {
            *reading = if *reading == MISSING {
                MISSING
            } else {
                reading.wrapping_sub(hidden.unwrap_or(0))
            };
        }
        if !self.is_flagged && sets.was_scaled() {
            self.is_flagged = true;
            warn(
                "Events took turns on the processor's counters, so their counts are estimates, and \
                poor ones in regions of under 10 ms. Count fewer at once for exact ones.",
            );
        }
    }

    /// Takes what was counted since [`Self::read`] out of all later readings, if it can matter.
    #[inline]
    pub fn settle(&mut self) {
        if self.clock.ticks().wrapping_sub(self.read_at) > SUSPICIOUSLY_LONG {
            self.hide();
        }
    }

    #[cold]
    fn hide(&mut self) {
        let Some(sets) = self.sets.as_mut().filter(|_| self.hidden.iter().any(Option::is_some))
        else {
            return;
        };
        sets.read_at_start(&mut self.scratch);
        for ((hidden, &shown), &raw) in
            self.hidden.iter_mut().zip(&self.readings).zip(&self.scratch)
        {
            if let Some(hidden) = hidden.as_mut().filter(|_| shown != MISSING && raw != MISSING) {
                *hidden = raw.wrapping_sub(shown);
            }
        }
    }
}
