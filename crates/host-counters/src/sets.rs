//! One thread's running counters.

use crate::event::Source;
use crate::{Event, MISSING, Unavailable, files, nvml, perf};

/// One running set for each kind of source. Dropping it only closes and unmaps, so a forked child
/// can drop its copy without disturbing the parent's.
pub struct EventSets {
    perf: perf::Set,
    files: files::Set,
    nvml: nvml::Set,
}

impl EventSets {
    /// Starts counting for the calling thread. Hardware events take turns on the PMU if
    /// `multiplex` is set, or if they do not fit it together.
    pub fn start(events: &[Event], multiplex: bool) -> Result<Self, Unavailable> {
        let (mut perf, mut files, mut nvml) = (Vec::new(), Vec::new(), Vec::new());
        for (place, event) in events.iter().enumerate() {
            match &event.source {
                Source::Perf(terms) => perf.push((place, &terms[..])),
                Source::File(source) => files.push((place, source)),
                Source::Nvml(source) => nvml.push((place, *source)),
                Source::Undefined(reason) => return Err(reason.clone()),
            }
        }
        let (files, nvml) = (files::Set::open(&files)?, nvml::Set::open(&nvml));
        let mut sets = Self { files, nvml, perf: perf::Set::start(&perf, multiplex)? };
        // Totals count from here, and every page that a read needs is touched before it matters.
        sets.read(&mut vec![MISSING; events.len()]);
        Ok(sets)
    }

    /// Writes, in the order of the events, each one's count since the start or its gauge's
    /// reading, or [`MISSING`]. It allocates nothing.
    #[inline]
    pub fn read(&mut self, values: &mut [i64]) {
        self.perf.read(values);
        self.read_slow_sources(values);
    }

    /// Like [`Self::read`], for the start of what is measured. The perf events are read last, so
    /// that they do not count the time and work of reading the others.
    #[inline]
    pub fn read_at_start(&mut self, values: &mut [i64]) {
        self.read_slow_sources(values);
        self.perf.read(values);
    }

    #[inline]
    fn read_slow_sources(&mut self, values: &mut [i64]) {
        if !self.files.is_empty() {
            self.files.read(values);
        }
        if !self.nvml.is_empty() {
            self.nvml.read(values);
        }
    }

    /// Whether some value so far was an estimate, because its counter was off the PMU for a time.
    pub fn was_scaled(&self) -> bool {
        self.perf.was_scaled()
    }

    /// Whether the hardware events were meant to run together and did not fit the PMU.
    pub fn overflowed_pmu(&self) -> bool {
        self.perf.overflowed_pmu
    }

    /// Stops or resumes the perf events, which is far cheaper than opening them again. Stopped,
    /// they leave the PMU to others.
    pub fn set_counting(&mut self, counting: bool) {
        self.perf.set_counting(counting);
    }

    /// Whether the calling thread, in this process, is the one that started them.
    pub fn belong_to_caller(&self) -> bool {
        self.perf.owner.is_caller()
    }
}
