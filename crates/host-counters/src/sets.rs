//! One thread's running counters.

use crate::event::Source;
use crate::{Event, MISSING, Unavailable, files, kernels, nvml, perf};

/// One running set for each kind of source. Dropping it only closes and unmaps, so a forked child
/// can drop its copy without disturbing the parent's.
pub struct EventSets {
    perf: perf::Set,
    files: files::Set,
    nvml: nvml::Set,
    kernels: Option<Box<kernels::Set>>,
}

impl EventSets {
    /// Starts counting for the calling thread. Hardware events take turns on the PMU if
    /// `multiplex` is set, or if they do not fit it together. GPU events wait for [`Self::start_gpu`].
    pub fn start(events: &[Event], multiplex: bool) -> Result<Self, Unavailable> {
        let (mut perf, mut files, mut nvml) = (Vec::new(), Vec::new(), Vec::new());
        let mut kernels = Vec::new();
        for (place, event) in events.iter().enumerate() {
            match &event.source {
                Source::Perf(terms) => perf.push((place, &terms[..])),
                Source::File(source) => files.push((place, source)),
                Source::Nvml(source) => nvml.push((place, *source)),
                Source::Kernels(event) => kernels.push((place, &**event)),
                Source::Undefined(reason) => return Err(reason.clone()),
            }
        }
        let (files, nvml) = (files::Set::open(&files)?, nvml::Set::open(&nvml));
        let kernels = kernels::Set::open(&kernels)?;
        let mut sets = Self { files, nvml, kernels, perf: perf::Set::start(&perf, multiplex)? };
        // Totals count from here, and every page that a read needs is touched before it matters.
        sets.read(&mut vec![MISSING; events.len()]);
        Ok(sets)
    }

    /// Writes, in the order of the events, each one's count since the start or its gauge's
    /// reading, or [`MISSING`]. Only GPU events allocate, or wait.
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
        if let Some(kernels) = &mut self.kernels {
            kernels.read(values);
        }
    }

    /// Whether the GPU can count all of `events` that are its own in one launch.
    pub fn fit_gpu(events: &[Event]) -> Result<(), Unavailable> {
        let of_kernels = events.iter().filter_map(|event| match &event.source {
            Source::Kernels(event) => Some((0, &**event)),
            _ => None,
        });
        kernels::Set::open(&Vec::from_iter(of_kernels)).map(drop)
    }

    /// Whether it has GPU events.
    #[inline]
    pub fn has_gpu(&self) -> bool {
        self.kernels.is_some()
    }

    /// Counts the kernels that are launched from now on, from zero, unless it does already.
    pub fn start_gpu(&mut self) -> Result<(), Unavailable> {
        self.kernels.iter_mut().filter(|it| !it.events.is_running()).try_for_each(|it| it.start())
    }

    /// Lets kernels run as they would, and reads GPU events as [`MISSING`].
    pub fn stop_gpu(&mut self) {
        self.kernels.iter_mut().for_each(|kernels| kernels.events.stop());
    }

    /// Makes the GPU's ratios those of later kernels.
    pub fn restart_ratios(&mut self) {
        self.kernels.iter_mut().for_each(|kernels| kernels.events.restart_ratios());
    }

    /// If kernels have gone uncounted since this was last asked: why, and the places of the values
    /// that cannot be compared with those read before.
    #[inline]
    pub fn take_loss(&mut self) -> Option<(String, &[usize])> {
        let kernels = self.kernels.as_mut()?;
        Some((kernels.events.take_loss()?, &kernels.places))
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
