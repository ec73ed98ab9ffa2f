//! The output of PAPI's high-level API, in the layouts of 6.0 and of 7.
//!
//! Development builds give one's version with the other's layout, so the shape decides.

use latchprof_region_journal::papi_json::{DELTA, key};
use latchprof_run::tables::{Region, RegionValue};
use latchprof_run::{Event, MemoryPart, Name};
use serde::de::Error as _;

use super::error::Result;
use super::json::{Json, Loose, first};
use super::omissions::Reason;
use super::pattern::Pattern;
use super::sink::Sink;

pub const KEYS: [&str; 4] = [key::VERSION, key::V6_MHZ, key::CPU_NAME, key::EVENTS];

struct Reader<'a> {
    sink: &'a mut Sink,
    /// The id of the thread's first region. The file numbers each thread's from 0.
    first_id: i64,
    next_id: i64,
    /// Whether some region came after one with a higher id, as when the keys were sorted as text.
    is_out_of_order: bool,
    /// Every region has the same events in the same order, so this spares looking them up.
    events: Vec<(String, Name)>,
    pattern: Pattern,
}

fn with_value<T>(json: &mut Json, mut take: impl FnMut(&Loose) -> Result<T, String>) -> Result<T> {
    json.with(|bytes| {
        let (value, length) = first(bytes)?;
        Ok((take(&value).map_err(serde_json::Error::custom)?, length))
    })
}

fn members<'a>(value: &'a Loose) -> impl Iterator<Item = (&'a str, &'a Loose<'a>)> {
    let members = if let Loose::Object(members) = value { &members[..] } else { &[] };
    members.iter().map(|(key, value)| (key.text(), value))
}

fn final_value(value: &Loose) -> Option<i64> {
    value
        .integer()
        .or_else(|| value.get(key::FINAL_VALUE).integer())
        .or_else(|| value.get(key::V6_FINAL_VALUE).integer())
}

/// Other components have gauges, whose change over a region can be negative.
fn only_counts_up(event: &str) -> bool {
    event.starts_with("PAPI_") || event.starts_with("perf::")
}

/// Whether it is a name and then numbers, without reads.
fn is_plain_instance(pattern: &Pattern) -> bool {
    let mut slots = pattern.slots.iter().enumerate();
    !pattern.is_nested
        && slots.all(|(place, slot)| [slot.is_text, slot.path == key::NAME] == [place == 0; 2])
}

impl Reader<'_> {
    fn event(&mut self, place: usize, text: &str) -> Name {
        if self.events.get(place).is_none_or(|(known, _)| known != text) {
            self.events.resize(self.events.len().max(place + 1), Default::default());
            self.events[place] = (text.into(), self.sink.name(text));
        }
        self.events[place].1
    }

    fn add_tree(
        &mut self,
        name: &str,
        region_id: i64,
        thread: Option<i64>,
        region: &Loose,
    ) -> Result<(), String> {
        let mut values = Vec::new();
        for (key, value) in members(region).filter(|(key, _)| *key != key::NAME) {
            let number = final_value(value)
                .ok_or_else(|| format!("a region's {key} is not a whole number"))?;
            values.push((key, None, number));
            values.extend(members(value).filter_map(|(read, value)| {
                Some((
                    key,
                    Some(read.strip_prefix(key::READ_PREFIX)?.parse().ok()?),
                    value.integer()?,
                ))
            }));
        }
        self.add(name, region_id, thread, values.into_iter())
    }

    /// Each of `values` has its key and, if it is not final, the number of its read.
    #[inline]
    fn add<'a>(
        &mut self,
        name: &str,
        region_id: i64,
        thread: Option<i64>,
        values: impl Iterator<Item = (&'a str, Option<i64>, i64)> + Clone,
    ) -> Result<(), String> {
        let name = self.sink.name(name);
        let mut row = Region { name, thread, region_id: Some(region_id), ..Default::default() };
        let (mut duration_ns, mut cycles, mut place) = (None, None, 0);
        self.is_out_of_order |= region_id < self.next_id;
        self.next_id = self.next_id.max(region_id.saturating_add(1));
        if values
            .clone()
            .any(|(key, read, value)| value < 0 && read.is_none() && key == key::REAL_TIME)
        {
            let what = format!("the time of {}", self.sink.part.writer.text(name));
            self.sink.omissions.add(Reason::Negative, &what, 1);
            return Ok(());
        }
        for (key, read, value) in values {
            place += usize::from(read.is_none());
            match (key, read) {
                (key::PARENT, None) => {
                    row.parent_id = (value >= 0).then(|| self.first_id.saturating_add(value))
                }
                (key::V6_PASSES, None) => row.instances = Some(value),
                (key::REAL_TIME, None) => duration_ns = Some(value),
                _ if value < 0 && only_counts_up(key) => {
                    let what = format!("{key} in {}", self.sink.part.writer.text(name));
                    self.sink.omissions.add(Reason::Negative, &what, 1);
                }
                _ => {
                    cycles = cycles.or((key == key::CYCLES).then_some(value));
                    let event = self.event(place, key);
                    self.sink.part.push(RegionValue { name, region_id, event, read, value });
                }
            }
        }
        let from_cycles = || {
            let mhz = self.sink.info().cpu.max_mhz.filter(|&mhz| mhz > 0)?;
            self.sink.warn(
                "PAPI 6.0 keeps only each region's sums, and no time. Times \
                here are its cycles divided by the CPU's clock rate.",
            );
            Some((cycles? as f64 * 1000.0 / mhz as f64).round() as i64)
        };
        row.duration_ns = duration_ns
            .or_else(from_cycles)
            .ok_or_else(|| format!("a region has no {}", key::REAL_TIME))?;
        self.sink.part.push(row);
        Ok(())
    }

    /// One pass through a region, in the layout of PAPI 7.
    fn instance(&mut self, json: &mut Json, id: i64, thread: Option<i64>) -> Result<()> {
        let mut pattern = std::mem::take(&mut self.pattern);
        let result = json.with(|bytes| {
            if let Some(length) = pattern.take(bytes)
                && let [name, values @ ..] = &pattern.slots[..]
                && let Ok(name) = str::from_utf8(&bytes[name.text.clone()])
            {
                let values = values.iter().map(|slot| (&*slot.path, None, slot.number));
                self.add(name, id, thread, values).map_err(serde_json::Error::custom)?;
                return Ok(((), length));
            }
            let (region, length) = first::<Loose>(bytes)?;
            self.add_tree(region.get(key::NAME).text(), id, thread, &region)
                .map_err(serde_json::Error::custom)?;
            if pattern.learn(&bytes[..length]) && !is_plain_instance(&pattern) {
                pattern.forget();
            }
            Ok(((), length))
        });
        self.pattern = pattern;
        result
    }

    fn thread(&mut self, json: &mut Json, mut thread: Option<i64>) -> Result<()> {
        self.first_id = self.next_id;
        json.members(|json, key| match (key, json.peek()?) {
            (key::V6_THREAD_ID, _) => with_value(json, |id| Ok(id.integer())).map(|id| thread = id),
            (key::REGIONS, Some(b'[')) => json.elements(|json| {
                with_value(json, |named| {
                    members(named).try_for_each(|(name, region)| {
                        self.add_tree(name, self.next_id, thread, region)
                    })
                })
            }),
            (key::REGIONS, _) => json.members(|json, number| {
                let id = number.parse().map_or(self.next_id, |number: u32| {
                    self.first_id.saturating_add(number.into())
                });
                self.instance(json, id, thread)
            }),
            _ => json.skip(),
        })
    }

    fn document(&mut self, json: &mut Json) -> Result<()> {
        json.members(|json, key| match (key, json.peek()?) {
            (key::THREADS, Some(b'[')) => json.elements(|json| self.thread(json, None)),
            (key::WARNINGS, Some(b'[')) => json.elements(|json| {
                with_value(json, |warning| {
                    self.sink.warn(warning.text());
                    Ok(())
                })
            }),
            (key::THREADS, _) => {
                json.members(|json, number| self.thread(json, number.parse().ok()))
            }
            _ => with_value(json, |value| {
                let info = self.sink.info();
                let number = value.integer().and_then(|number| number.try_into().ok());
                match key {
                    key::CPU_NAME => info.cpu.name = Some(value.text().into()),
                    key::V6_MHZ | key::MAX_MHZ => info.cpu.max_mhz = number,
                    key::MIN_MHZ => info.cpu.min_mhz = number,
                    key::EVENTS => info.events.extend(members(value).map(|(name, event)| Event {
                        name: name.into(),
                        component: Some(event.get(key::COMPONENT).text().into()),
                        instant: !matches!(event.get(key::TYPE).text(), DELTA | ""),
                    })),
                    key::LOST => info.lost_events = number.unwrap_or(0),
                    _ => {}
                }
                Ok(())
            }),
        })
    }
}

/// A report takes regions that have no times to be in the order that they began, which is their ids'.
#[cold]
fn sort_regions(part: &mut MemoryPart) {
    let mut regions = Vec::new();
    part.scan(|row: Region| regions.push(row));
    regions.sort_by_key(|row| row.region_id);
    let mut sorted = regions.into_iter();
    part.retain(|row: &mut Region| {
        *row = sorted.next().unwrap_or(*row);
        true
    });
}

/// A process that forked, or ran twice within a second, leaves two documents in one file.
pub fn read(mut json: Json, file_name: &str, sink: &mut Sink) -> Result<()> {
    let rank =
        file_name.strip_prefix("rank_").and_then(|rest| rest.split('.').next()?.parse().ok());
    for document in 0.. {
        if json.peek()?.is_none() {
            break;
        }
        sink.next_process();
        sink.info().rank = rank;
        if document > 0 {
            sink.warn(format!(
                "{file_name} holds more than one process's output. All \
                are counted, and a forked child repeats its parent's regions."
            ));
        }
        let mut reader = Reader {
            sink,
            first_id: 0,
            next_id: 0,
            is_out_of_order: false,
            events: Vec::new(),
            pattern: Pattern::default(),
        };
        let result = reader.document(&mut json);
        if reader.is_out_of_order {
            sort_regions(&mut sink.part);
        }
        result?;
    }
    Ok(())
}
