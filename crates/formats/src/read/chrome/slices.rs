//! A Chrome trace of any other tool, whose slices become regions.

use std::collections::BTreeMap;

use latchprof_run::tables::Region;
use latchprof_run::{Name, Names};
use rustc_hash::FxHashMap;

use super::pairs::{Action, Edge, Matched, Pair, matched};
use super::{Event, each_event, nanoseconds};
use crate::read::error::{Problem, Result};
use crate::read::json::{Json, Loose};
use crate::read::omissions::Reason;
use crate::read::sink::Sink;

/// The numbers that stand for processes and threads with names start here, above any of Linux's.
const FIRST_MADE_UP_ID: i64 = 1 << 23;

/// Where slices nest, so that an end belongs to the latest beginning.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Track {
    Thread {
        process: i64,
        thread: i64,
    },
    /// Asynchronous slices. Unless their id is local to a process, another may end them.
    Async {
        process: Option<i64>,
        category: Name,
        id: Box<str>,
    },
}

#[derive(Default)]
struct Reader {
    /// Added to every time, since a run has no negative ones.
    shift_ns: i64,
    last_ns: i64,
    names: Names,
    edges: BTreeMap<Track, Vec<Edge>>,
    next_region_id: i64,
    process_names: FxHashMap<i64, Name>,
    thread_names: FxHashMap<(i64, i64), Name>,
    has_slices: bool,
}

fn text_of(id: &Loose) -> Box<str> {
    id.integer().map_or_else(|| id.text().into(), |number| number.to_string().into())
}

/// Whether `event` is one of the sums that end clang's `-ftime-trace`, which repeat its slices.
fn is_clang_total(event: &Event) -> bool {
    event.name.text().starts_with("Total ") && !matches!(event.args.get("avg ms"), Loose::Nothing)
}

impl Reader {
    /// The number of a process or thread, and the name that the trace has in its place if it does.
    fn id(&mut self, id: &Loose) -> (i64, Option<Name>) {
        match id.integer() {
            None if !id.text().is_empty() => {
                let name = self.names.intern(id.text());
                (FIRST_MADE_UP_ID + name.index() as i64, Some(name))
            }
            number => (number.unwrap_or(0), None),
        }
    }

    fn shifted(&mut self, time_ns: Option<i64>) -> Option<i64> {
        let time_ns = time_ns?.checked_add(self.shift_ns)?;
        self.last_ns = self.last_ns.max(time_ns);
        Some(time_ns)
    }

    fn add_complete(&mut self, event: &Event, process: i64, thread: i64, sink: &mut Sink) {
        let start_ns = self.shifted(nanoseconds(&event.ts));
        let end_ns = self.shifted(event.end_ns());
        self.has_slices = true;
        sink.switch_process(process);
        if let Some(times) = sink.times_from_zero(event.name.text(), start_ns, end_ns) {
            sink.range(event.name.text(), times, Some(thread));
        }
    }

    fn track(&mut self, event: &Event, process: i64, thread: i64) -> Track {
        if matches!(event.ph.text(), "B" | "E") {
            return Track::Thread { process, thread };
        }
        let (process, id) = match (event.id2.get("local"), event.id2.get("global")) {
            (Loose::Nothing, Loose::Nothing) => (None, &event.id),
            (Loose::Nothing, global) => (None, global),
            (local, _) => (Some(process), local),
        };
        Track::Async { process, category: self.names.intern(event.cat.text()), id: text_of(id) }
    }

    fn add_edge(&mut self, event: &Event, process: i64, thread: i64, sink: &mut Sink) {
        let Some(time_ns) = self.shifted(nanoseconds(&event.ts)) else {
            return sink.omissions.add(Reason::InvalidTimes, event.name.text(), 1);
        };
        let action = match event.ph.text() {
            "E" => Action::EndInnermost,
            "F" if !event.name.text().is_empty() => Action::EndNamed,
            "e" | "F" => Action::EndNamedOrLatest,
            _ => Action::Begin,
        };
        let edge = Edge { action, name: self.names.intern(event.name.text()), time_ns, process };
        let track = self.track(event, process, thread);
        self.edges.entry(track).or_default().push(edge);
    }

    /// Asynchronous slices get ids, since times alone would nest those of unrelated tracks.
    fn add_pairs(&mut self, track: &Track, pairs: Vec<Pair>, sink: &mut Sink) {
        // The id and the end of each slice that may be around the next, outermost first.
        let mut around = Vec::<(i64, i64)>::new();
        for Pair { begin, end_ns } in pairs {
            self.has_slices = true;
            sink.switch_process(begin.process);
            let name = &self.names[begin.name];
            let has_ended = end_ns.is_some();
            let end_ns = end_ns.unwrap_or(self.last_ns);
            let Some(times) = sink.times_from_zero(name, Some(begin.time_ns), Some(end_ns)) else {
                continue;
            };
            if let Track::Thread { thread, .. } = *track {
                sink.range(name, times, Some(thread));
                continue;
            }
            while around.pop_if(|(_, outer_end_ns)| *outer_end_ns < end_ns).is_some() {}
            // Programs abandon asynchronous slices, whose time would swamp that of the ones that ended.
            let name = if has_ended { name } else { &format!("{name} (never ended)") };
            let region = Region {
                name: sink.name(name),
                start_ns: Some(times.0),
                duration_ns: times.1,
                region_id: Some(self.next_region_id),
                parent_id: around.last().map(|&(id, _)| id),
                ..Region::default()
            };
            sink.region(region);
            around.push((self.next_region_id, end_ns));
            self.next_region_id += 1;
        }
    }

    fn add(&mut self, event: &Event, sink: &mut Sink) {
        let (process, process_name) = self.id(&event.pid);
        let (thread, thread_name) = self.id(&event.tid);
        self.process_names.extend(process_name.map(|name| (process, name)));
        self.thread_names.extend(thread_name.map(|name| ((process, thread), name)));
        let phase = event.ph.text();
        let unread = match phase {
            "X" if is_clang_total(event) => return,
            "X" => return self.add_complete(event, process, thread, sink),
            "B" | "E" | "b" | "e" | "S" | "F" => {
                return self.add_edge(event, process, thread, sink);
            }
            "M" => {
                let name = self.names.intern(event.args.get("name").text());
                match event.name.text() {
                    "process_name" => _ = self.process_names.insert(process, name),
                    "thread_name" => _ = self.thread_names.insert((process, thread), name),
                    _ => {}
                }
                return;
            }
            // Empty events and flow arrows measure nothing.
            "" | "s" | "t" | "f" => return,
            "i" | "I" | "n" | "R" => "instant events".into(),
            "C" => "readings of counter tracks".into(),
            _ => format!("events of phase {phase}"),
        };
        sink.omissions.add(Reason::UnreadRecord, &unread, 1);
    }

    fn finish(&mut self, sink: &mut Sink) {
        let mut count = 0;
        for (track, edges) in std::mem::take(&mut self.edges) {
            let Matched { pairs, lone_ends } = matched(edges);
            count += pairs.iter().filter(|pair| pair.end_ns.is_none()).count();
            self.add_pairs(&track, pairs, sink);
            sink.omissions.add(Reason::InvalidTimes, "slices that only end", lone_ends as u64);
        }
        if count > 0 {
            sink.warn(format!("Slices that never ended count up to the trace's end: {count}."));
        }
        let processes = sink.process_keys();
        for &process in &processes {
            sink.switch_process(process);
            let info = sink.info();
            info.pid = u32::try_from(process).ok().filter(|_| process < FIRST_MADE_UP_ID);
            info.command.extend(self.process_names.get(&process).map(|&it| self.names[it].into()));
        }
        for (&(process, thread), &name) in &self.thread_names {
            if processes.contains(&process) {
                sink.switch_process(process);
                sink.name_thread(thread, &self.names[name]);
            }
        }
    }
}

pub fn read(json: Json, earliest_ns: i64, sink: &mut Sink) -> Result<()> {
    let mut reader = Reader { shift_ns: earliest_ns.saturating_neg(), ..Reader::default() };
    let result = each_event(json, |event| reader.add(event, sink));
    reader.finish(sink);
    if result.is_ok() && !reader.has_slices {
        return Err(Problem::Foreign(
            "it is a Chrome trace with no slices, so it has no durations to report. Trace the \
            program again, for long enough that something runs"
                .into(),
        ));
    }
    result
}
