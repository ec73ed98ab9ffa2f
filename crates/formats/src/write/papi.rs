//! Regions as PAPI's high-level API writes them, a file for each process.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use latchprof_region_journal::papi_json::{Document, Style, Text, key};
use latchprof_region_journal::{Cpu, Event};
use latchprof_run::tables::{Region, RegionValue};
use latchprof_run::{Names, Part, PartInfo, Run, Table};
use rustc_hash::FxHashMap;
use serde_json::{Map, Value, json};

use super::Result;

pub fn write(run: &Run, directory: &Path) -> Result<()> {
    fs::create_dir(directory)?;
    let mut ranks = BTreeSet::new();
    for part in run.parts() {
        let part = part?;
        if part.has(Table::Regions) {
            let rank = (u64::from(part.info.rank.unwrap_or(0))..)
                .find(|&rank| ranks.insert(rank))
                .unwrap_or_default();
            let process = Process::load(&part)?;
            let create = |name| File::create_new(directory.join(name)).map(BufWriter::new);
            if process.is_summed() {
                let mut out = create(format!("rank_{rank:04}"))?;
                writeln!(out, "{:#}", process.summed())?;
                out.flush()?;
            } else {
                process.write_instances(create(format!("rank_{rank:06}.json"))?)?;
            }
        }
    }
    Ok(())
}

/// What one event counted in one region.
struct Count<'a> {
    event: &'a str,
    value: i64,
    /// The number and value of each read within the region.
    reads: Vec<(u64, i64)>,
}

struct Process<'a> {
    info: &'a PartInfo,
    names: Names,
    /// Each thread's regions, in the order that they began.
    threads: BTreeMap<Option<i64>, Vec<Region>>,
    /// In the order of their regions, and each one's final values before its reads.
    values: Vec<RegionValue>,
}

impl<'a> Process<'a> {
    fn load(part: &'a Part) -> Result<Self> {
        let mut process = Self {
            info: &part.info,
            names: Names::default(),
            threads: BTreeMap::new(),
            values: Vec::new(),
        };
        part.scan(Table::Regions, &mut process.names, |row: Region, _| {
            process.threads.entry(row.thread).or_default().push(row)
        })?;
        part.scan(Table::RegionValues, &mut process.names, |row: RegionValue, _| {
            // PAPI does not write the raw reading at begin.
            process.values.extend((row.read != Some(0)).then_some(row))
        })?;
        process.values.sort_by_key(|value| (value.region_id, value.read));
        process.threads.values_mut().for_each(|regions| {
            regions.sort_by_key(|region| {
                (region.start_ns, region.region_id, Reverse(region.duration_ns))
            })
        });
        Ok(process)
    }

    /// Only the layout of PAPI 6.0 can hold sums.
    fn is_summed(&self) -> bool {
        self.threads.values().flatten().any(|region| region.instances.is_some())
    }

    /// The counts of `region`. Those that it is `given` come first, unless it has its own.
    fn counts(&self, region: &Region, given: &[(&'static str, i64)]) -> Vec<Count<'_>> {
        let mut counts: Vec<_> =
            given.iter().map(|&(event, value)| Count { event, value, reads: Vec::new() }).collect();
        let from = self.values.partition_point(|row| Some(row.region_id) < region.region_id);
        for row in
            self.values[from..].iter().take_while(|row| Some(row.region_id) == region.region_id)
        {
            let event = &self.names[row.event];
            match (counts.iter_mut().find(|count| count.event == event), row.read) {
                (None, None) => counts.push(Count { event, value: row.value, reads: Vec::new() }),
                (Some(count), None) => count.value = row.value,
                (Some(count), Some(read)) => count.reads.push((read as u64, row.value)),
                // The JSON has no place for reads without a final value.
                (None, Some(_)) => {}
            }
        }
        counts
    }

    /// The whole document, in the layout of PAPI 6.0.
    fn summed(&self) -> Value {
        let member = |Count { event, value, reads }: Count| {
            let mut member = json!(value.to_string());
            if !reads.is_empty() {
                member = json!({ key::V6_FINAL_VALUE: member });
            }
            for (read, value) in reads {
                member[format!("{}{read}", key::READ_PREFIX)] = value.to_string().into();
            }
            (event.to_owned(), member)
        };
        let region = |region: &Region| {
            let counts = self.counts(region, &[(key::V6_PASSES, region.instances.unwrap_or(1))]);
            json!({ &self.names[region.name]: Map::from_iter(counts.into_iter().map(member)) })
        };
        let thread = |(id, regions): (&Option<i64>, &Vec<Region>)| {
            let regions: Value = regions.iter().map(region).collect();
            json!({ key::V6_THREAD_ID: id.unwrap_or(0).to_string(), key::REGIONS: regions })
        };
        let threads: Value = self.threads.iter().map(thread).collect();
        json!({ key::V6_MHZ: self.info.cpu.max_mhz.unwrap_or(0).to_string(), key::THREADS: threads })
    }

    /// Writes the whole document, in the layout of PAPI 7.
    fn write_instances(&self, out: impl Write) -> io::Result<()> {
        let cpu = Cpu {
            name: self.info.cpu.name.clone().unwrap_or_default(),
            max_mhz: self.info.cpu.max_mhz.unwrap_or(0),
            min_mhz: self.info.cpu.min_mhz.unwrap_or(0),
        };
        let mut events = Vec::<Event>::new();
        for event in &self.info.events {
            if events.iter().all(|known| known.name != event.name) {
                let component = event.component.clone().unwrap_or_default();
                events.push(Event { name: event.name.clone(), component, instant: event.instant });
            }
        }
        let mut document = Document::begin(out, Style::Pretty, &cpu, &events)?;
        for regions in self.threads.values() {
            document.thread(|document| self.write_regions(regions, document))?;
        }
        document.finish(&[], 0)
    }

    fn write_regions(
        &self,
        regions: &[Region],
        document: &mut Document<impl Write>,
    ) -> io::Result<()> {
        let places: FxHashMap<_, _> = regions
            .iter()
            .zip(0..)
            .filter_map(|(region, place)| Some((region.region_id?, place)))
            .collect();
        // The place and end of each region that may be around the next, outermost first.
        let mut open = Vec::<(u64, i64)>::new();
        let mut bytes = Vec::new();
        for (region, place) in regions.iter().zip(0..) {
            let mut parent = region.parent_id.and_then(|id| places.get(&id).copied());
            if let Some(start_ns) = region.start_ns {
                let end_ns = start_ns.saturating_add(region.duration_ns);
                while open.pop_if(|(_, outer_end_ns)| *outer_end_ns < end_ns).is_some() {}
                let around = open.last().filter(|_| region.region_id.is_none());
                parent = parent.or(around.map(|&(outer, _)| outer));
                open.push((place, end_ns));
            }
            bytes.clear();
            let mut text =
                Text::region(&mut bytes, Style::Pretty, place, &self.names[region.name], parent);
            // PAPI's script fails on a region without cycles.
            for count in
                self.counts(region, &[(key::CYCLES, 0), (key::REAL_TIME, region.duration_ns)])
            {
                let reads = (!count.reads.is_empty()).then(|| count.reads.into_iter());
                text.count(count.event, count.value, reads);
            }
            text.close();
            document.region(&bytes)?;
        }
        Ok(())
    }
}
