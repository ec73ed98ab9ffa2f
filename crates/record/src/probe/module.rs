//! One code object with probes in it: putting them in, and reading them back.

use std::collections::BTreeMap;

use latchprof_amdgpu::manifest::{HEADER_BYTES, Manifest, Probe, RECORD_HEAD_BYTES};
use latchprof_amdgpu::{CodeObject, Cost, Record, StandIn, Target, Wave};
use latchprof_wire::{DescriptorFields, LoadedObject, Request, Switch};

use super::agent::{Agent, Result};

/// For a trace, in the GPU's memory.
pub const BUFFER_BYTES: u64 = 32 << 20;
const BUFFER_KEY: u64 = 0;

/// For each block of each kernel: its waves, and perhaps its lanes.
pub type Counts = Vec<Vec<(u64, Option<u64>)>>;

/// The bytes of the record that a wave writes for custom probes.
type Words = [[u8; 4]; RECORD_HEAD_BYTES as usize / 4];

pub struct Module {
    pub loaded: LoadedObject,
    /// The original.
    pub file: Vec<u8>,
    pub manifest: Manifest,
    target: &'static Target,
    /// Where the probes' memory is on the GPU, and their buffer.
    data: u64,
    buffer: u64,
    capacity: u64,
    /// That memory when counting began, and when it was last read.
    first: Vec<u64>,
    last: Vec<u64>,
    /// The last that added up, which those that are read while waves run need not.
    pub counts: Counts,
    records_read: u64,
    /// By kernel and site: how many executions, and what they took.
    pub costs: BTreeMap<(usize, usize), (u64, Cost)>,
    /// Each with its kernel.
    pub waves: Vec<(usize, Wave)>,
    /// For custom probes, each kernel's counters as they were when its `counts` were taken.
    pub counters: Vec<Vec<u64>>,
    /// Whether some kernel's counters did not add up when they were last read.
    pub is_unsettled: bool,
    /// For custom probes, how many waves of each kernel wrote each record.
    records: BTreeMap<(usize, Words), u64>,
    /// The changes that have sent dispatches to its probes, unless those are built in.
    pub switches: Vec<Switch>,
}

const CURSOR: usize = 2;

impl Module {
    /// Begins to collect from probes whose memory is at `base` and the manifest's address.
    pub fn begin(
        agent: &mut Agent,
        loaded: LoadedObject,
        file: Vec<u8>,
        manifest: Manifest,
        base: u64,
        has_buffer: bool,
    ) -> Result<Option<Self>> {
        let Some(target) = CodeObject::parse(&file)?.target else { return Ok(None) };
        let (data, (first, last, counts, costs, waves)) =
            (base + manifest.data_address, Default::default());
        let mut module = Self {
            loaded,
            file,
            manifest,
            target,
            data,
            buffer: 0,
            capacity: 0,
            first,
            last,
            counts,
            records_read: 0,
            costs,
            waves,
            counters: Vec::new(),
            is_unsettled: false,
            records: BTreeMap::new(),
            switches: Vec::new(),
        };
        if let Some(record_bytes) = module.manifest.record_bytes() {
            if has_buffer {
                module.buffer = agent.ask(Request::Allocate {
                    owner: loaded.serial,
                    key: BUFFER_KEY,
                    bytes: BUFFER_BYTES,
                })?;
                module.capacity = BUFFER_BYTES / u64::from(record_bytes);
            }
            // The kernel may be running, so it learns that there is room last.
            for (word, value) in [(0, module.buffer), (CURSOR as u64, 0), (1, module.capacity)] {
                agent.write_device(&loaded, data + 8 * word, &value.to_le_bytes())?;
            }
        }
        module.first = module.words(agent)?;
        module.first[CURSOR] = 0;
        module.last = module.first.clone();
        Ok(Some(module))
    }

    /// The changes that send dispatches to a stand-in at `base`.
    pub fn switches(loaded: &LoadedObject, stand_in: &StandIn, base: u64) -> Vec<Switch> {
        let switch = |redirection: &latchprof_amdgpu::Redirection| {
            let descriptor = loaded.base + redirection.address.0;
            let new = DescriptorFields {
                kernel_code_entry_byte_offset: (base + redirection.entry.0)
                    .wrapping_sub(descriptor),
                ..DescriptorFields::of(&redirection.new.0)
            };
            Switch { descriptor, old: DescriptorFields::of(&redirection.old.0), new }
        };
        stand_in.redirections.iter().map(switch).collect()
    }

    fn words(&self, agent: &mut Agent) -> Result<Vec<u64>> {
        let length = self.manifest.data_bytes.max(HEADER_BYTES);
        let bytes = agent.read_device(&self.loaded, self.data, length)?;
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// Records that were claimed at the last reading have been written by now.
    fn read_records(&mut self, agent: &mut Agent) -> Result<()> {
        let Some(size) = self.manifest.record_bytes().map(u64::from) else { return Ok(()) };
        let end = self.last[CURSOR].clamp(self.records_read, self.capacity);
        let start = self.buffer + self.records_read * size;
        let bytes = agent.read_device(&self.loaded, start, (end - self.records_read) * size)?;
        self.records_read = end;
        for record in bytes.chunks_exact(size as usize).map(|bytes| Record(bytes.as_chunks().0)) {
            let Some(kernel) = self.manifest.kernels.get(record.kernel()) else { continue };
            if let Some(&words) = record.0.first_chunk().filter(|_| kernel.recorded.is_some()) {
                *self.records.entry((record.kernel(), words)).or_default() += 1;
                continue;
            }
            let Some((_, access)) = kernel.sites.get(record.site()) else {
                if kernel.sites.is_empty() {
                    self.waves.push((record.kernel(), record.wave(self.target)));
                }
                continue;
            };
            let cost = record.cost(self.target, access);
            let (executions, all) = self.costs.entry((record.kernel(), record.site())).or_default();
            *executions += 1;
            all.lanes += cost.lanes;
            all.transactions += cost.transactions;
            all.least += cost.least;
        }
        Ok(())
    }

    /// Returns whether anything has changed since the last time.
    pub fn read(&mut self, agent: &mut Agent) -> Result<bool> {
        self.read_records(agent)?;
        let words = self.words(agent)?;
        if words == self.last {
            return Ok(false);
        }
        let added: Vec<_> =
            words.iter().zip(&self.first).map(|(now, first)| now.wrapping_sub(*first)).collect();
        self.counts.resize(self.manifest.kernels.len(), Vec::new());
        self.counters.resize(self.manifest.kernels.len(), Vec::new());
        self.is_unsettled = false;
        for (place, kernel) in self.manifest.kernels.iter().enumerate() {
            let first = kernel.first_counter as usize / 8;
            let counters = added.get(first..first + kernel.counters as usize);
            let Some(counters) = counters.filter(|all| all.iter().any(|&count| count > 0)) else {
                continue;
            };
            let Some(counts) = kernel.counts(counters) else {
                self.is_unsettled = true;
                continue;
            };
            self.counts[place] = counts;
            if self.manifest.probe == Probe::Custom {
                self.counters[place] = counters.into();
            }
        }
        self.last = words;
        Ok(true)
    }

    /// Whether the kernel at `place` had run with its probe by the last reading, or has no counter to tell.
    pub fn may_have_run(&self, place: usize) -> bool {
        let kernel = &self.manifest.kernels[place];
        let first = kernel.first_counter as usize / 8;
        let own = first..first + kernel.counters as usize;
        own.is_empty() || self.first.get(own.clone()) != self.last.get(own)
    }

    /// The distinct records of the kernel at `place`, each with the number of waves that wrote it.
    pub fn records_of(&self, place: usize) -> impl Iterator<Item = (Record<'_>, u64)> {
        let own = self.records.range((place, Words::default())..(place + 1, Words::default()));
        own.map(|((_, words), &waves)| (Record(words), waves))
    }

    /// Whether its probes are in the program's own file.
    pub fn is_built_in(&self) -> bool {
        self.data == self.loaded.base + self.manifest.data_address
    }

    /// Stops its trace. Those of a program that was instrumented go on running.
    pub fn close(&self, agent: &mut Agent) -> Result<()> {
        if self.capacity > 0 {
            agent.write_device(&self.loaded, self.data + 8, &[0; 8])
        } else {
            Ok(())
        }
    }

    /// The records for which there was no room.
    pub fn dropped(&self) -> u64 {
        self.last[CURSOR].saturating_sub(self.records_read)
    }
}
