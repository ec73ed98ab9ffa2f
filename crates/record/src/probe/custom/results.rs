//! From a code object's counters and records to the results of users' probes.

use std::cell::LazyCell;

use latchprof_amdgpu::isa::{Amount, Instruction};
use latchprof_amdgpu::manifest::{Counted, KernelProbes};
use latchprof_amdgpu::{CodeObject, Kernel, Record};
use latchprof_notation::{Action, KernelSite, Tally, Type, Value};
use latchprof_symbols::demangle;
use rustc_hash::FxHashMap;

use super::CustomProbes;
use super::kernel_probe::{KernelProbe, argument_type, flops};
use crate::measures::{site, write_totals, write_zeros};
use crate::probe::module::Module;
use crate::probe::rows::original;
use crate::probe::sources::Sources;
use crate::store::Part;

/// The key of a hit that lacks the value.
const NO_VALUE: &str = "[none]";

/// A kernel whose probes are being read.
struct Subject<'a> {
    object: &'a CodeObject<'a>,
    kernel: &'a Kernel<'a>,
    probes: &'a KernelProbes,
    name: String,
    rank: Option<u32>,
    sources: &'a dyn Fn() -> &'a Sources,
}

/// What is known of some hits that are alike.
#[derive(Clone, Copy, Default)]
struct Hit<'a> {
    instruction: Option<&'a Instruction<'a>>,
    lanes: Option<u64>,
    time_ns: Option<u64>,
    record: Option<Record<'a>>,
}

impl Hit<'_> {
    fn argument(self, subject: &Subject, number: u8, kind: Option<Type>) -> Option<(Type, u64)> {
        let bits = self.record?.argument(subject.probes.recorded.as_ref()?, number)?;
        Some((argument_type(subject.kernel, number, kind)?, bits))
    }

    fn number(self, subject: &Subject, value: Value) -> Option<f64> {
        match value {
            Value::Argument(number, kind) => {
                self.argument(subject, number, kind).map(|(kind, bits)| kind.number(bits))
            }
            Value::Bytes => self.instruction?.bytes()?.of(1, self.lanes),
            Value::Flops => flops(self.instruction?)?.of(1, self.lanes),
            Value::Lanes => Some(self.lanes? as f64),
            Value::Time => Some(self.time_ns? as f64),
            Value::Rank => subject.rank.map(f64::from),
            _ => None,
        }
    }

    fn text(self, subject: &Subject, value: Value) -> Option<String> {
        match value {
            Value::Argument(number, kind) => {
                self.argument(subject, number, kind).map(|(kind, bits)| kind.text(bits))
            }
            Value::Kernel => Some(subject.name.clone()),
            Value::Op => Some(Vec::from_iter(self.instruction?.mnemonics()).join(" :: ")),
            Value::Line => (subject.sources)().at(self.instruction?.address),
            _ => self.number(subject, value).map(|number| number.to_string()),
        }
    }
}

/// Shares `total` among `hits` as two whole values, each with its number of hits. Sums of these are
/// exact, where those of the mean would be rounded.
fn evenly(total: u64, hits: u64) -> [(u64, u64); 2] {
    let (each, left_over) = (total / hits.max(1), total % hits.max(1));
    [(each, hits - left_over), (each.saturating_add(1), left_over)]
}

/// One probe's results in one code object.
struct Results<'a> {
    id: u32,
    probe: &'a KernelProbe,
    tally: Tally,
    /// The tally's number for each key.
    keys: FxHashMap<String, u64>,
}

impl Results<'_> {
    /// Adds `hits` to those of the actions that `is_meant`.
    fn add(&mut self, subject: &Subject, hit: Hit, hits: u64, is_meant: impl Fn(Action) -> bool) {
        let written = &self.probe.written;
        if hits == 0 || !written.is_met(|value| hit.number(subject, value)) {
            return;
        }
        let text = |&key: &Value| hit.text(subject, key).unwrap_or_else(|| NO_VALUE.into());
        let (key, next) = (Vec::from_iter(written.keys.iter().map(text)), self.keys.len() as u64);
        let key = *self.keys.entry(key.join(", ")).or_insert(next);
        self.tally.add([key, 0, 0, 0], hits, |action| match action.value() {
            _ if !is_meant(action) => None,
            Some(value) => hit.number(subject, value),
            None => Some(1.0),
        });
    }

    /// Adds the hits of the kernel's blocks. Fails with a mnemonic whose bytes are wanted and unknown,
    /// and then adds nothing.
    fn add_blocks(
        &mut self,
        subject: &Subject,
        counts: &[(u64, Option<u64>)],
        counters: &[u64],
    ) -> Result<(), &'static str> {
        let (probe, mut found) = (self.probe, Vec::new());
        let wants_bytes = probe.written.values().any(|value| value == Value::Bytes);
        let blocks = subject.probes.blocks.iter().zip(counts).filter(|(_, (waves, _))| *waves > 0);
        for (&Counted(offset, length, count), &(waves, lanes)) in blocks {
            let mut sites = Vec::new();
            if probe.site == KernelSite::Entry {
                sites.extend((subject.probes.entry_block == Some(offset)).then_some(None));
            } else {
                let all = original(subject.object, subject.probes, offset, length).into_iter();
                sites.extend(all.filter(|it| probe.matches(it, subject.sources)).map(Some));
            }
            let is_unsized = |it: &&Instruction| wants_bytes && it.bytes() == Some(Amount::Unknown);
            if let Some(instruction) = sites.iter().flatten().find(is_unsized) {
                return Err(instruction.mnemonic());
            }
            let by_lanes: Vec<_> = match (count.lane_histogram(counters), lanes) {
                (Some(histogram), _) => (0..).map(Some).zip(histogram).collect(),
                // The plan has a histogram wherever more than a sum depends on the lanes.
                (None, Some(lanes)) => {
                    evenly(lanes, waves).map(|(it, hits)| (Some(it), hits)).into()
                }
                (None, None) => vec![(None, waves)],
            };
            found.push((sites, by_lanes));
        }
        for (sites, by_lanes) in &found {
            for instruction in sites {
                for &(lanes, hits) in by_lanes {
                    let hit = Hit { instruction: instruction.as_ref(), lanes, ..Hit::default() };
                    self.add(subject, hit, hits, |action| probe.is_from_blocks(action));
                }
            }
        }
        Ok(())
    }

    /// Adds the hits that are whole waves, from their `records` or else from the sum of their timers.
    fn add_waves<'a>(
        &mut self,
        subject: &Subject,
        records: impl Iterator<Item = (Record<'a>, u64)>,
        counters: &[u64],
    ) {
        let (probe, timed) = (self.probe, subject.probes.timed.as_ref());
        let is_meant = |action| !probe.is_from_blocks(action);
        let timer = timed.and_then(|timed| timed.ids.iter().position(|&id| id == self.id));
        let tick_ns = subject.object.target.map_or(0, |target| target.tick_ns());
        if let Some(layout) = subject.probes.recorded.as_ref().filter(|_| probe.has_records()) {
            for (record, hits) in records {
                let time_ns = timer.map(|timer| record.ticks(layout, timer) * tick_ns);
                let (lanes, record) = (Some(record.first_lanes(layout)), Some(record));
                self.add(
                    subject,
                    Hit { instruction: None, lanes, time_ns, record },
                    hits,
                    is_meant,
                );
            }
        } else if let Some((timed, timer)) = timed.zip(timer)
            && let Some(own) = counters.get(timed.first_counter as usize..)
            && let Some((&ticks, &waves)) = own.get(timer).zip(own.get(timed.ids.len()))
            && waves > 0
        {
            for (time_ns, hits) in evenly(ticks.saturating_mul(tick_ns), waves) {
                self.add(subject, Hit { time_ns: Some(time_ns), ..Hit::default() }, hits, is_meant);
            }
        }
    }

    fn write(mut self, part: &Part) {
        let keys = FxHashMap::from_iter(self.keys.iter().map(|(text, &key)| (key, text.as_str())));
        let (mut all, actions) = (self.tally.take(), &self.probe.written.actions);
        all.sort_by_key(|&(key, _)| key);
        let mut writer = part.writer();
        write_zeros(&self.probe.written, &mut writer);
        for (key, mut totals) in all {
            totals.sort_by_key(|total| actions.iter().position(|&action| action == total.action));
            write_totals(&self.probe.written, key.map(|key| keys[&key[0]]), &totals, &mut writer);
        }
    }
}

/// Writes what the `custom` probes of `module` have found.
pub fn write(custom: &CustomProbes, module: &Module, object: &CodeObject, part: &Part) {
    let sources = LazyCell::new(|| Sources::of(&module.file));
    let (sources, rank) = (|| &*sources, part.writer().info.rank);
    let by_address = object.kernels.iter().map(|kernel| (kernel.descriptor_address.0, kernel));
    let by_address = FxHashMap::from_iter(by_address);
    for (id, probe) in (0..).zip(&custom.probes) {
        let kernels = module.manifest.kernels.iter().enumerate();
        let kernels = Vec::from_iter(kernels.filter(|(_, probes)| probes.planned.contains(&id)));
        let tally = Tally::new(&probe.written.actions);
        let mut results = Results { id, probe, tally, keys: FxHashMap::default() };
        let mut has_any = false;
        for (place, probes) in kernels {
            let Some(kernel) = by_address.get(&probes.descriptor_address) else { continue };
            let name = demangle(&probes.symbol).into_owned();
            let subject = Subject { object, kernel, probes, name, rank, sources: &sources };
            let counts = module.counts.get(place).map_or(&[][..], Vec::as_slice);
            let counters = module.counters.get(place).map_or(&[][..], Vec::as_slice);
            if let Err(mnemonic) = results.add_blocks(&subject, counts, counters) {
                let why = format!("the bytes of its instruction `{mnemonic}` are not known");
                let mut writer = part.writer();
                let row = site(&probe.written.text, &subject.name, Some(&why), &mut writer);
                writer.push(row);
                continue;
            }
            results.add_waves(&subject, module.records_of(place), counters);
            has_any = true;
        }
        if has_any {
            results.write(part);
        }
    }
}
