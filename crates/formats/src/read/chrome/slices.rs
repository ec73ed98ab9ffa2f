//! A Chrome trace of any other tool, whose slices become regions.

use latchprof_run::{Name, Names};
use rustc_hash::FxHashMap;

use super::{Event, each_event, nanoseconds};
use crate::read::error::{Problem, Result};
use crate::read::json::{Json, Loose};
use crate::read::omissions::Reason;
use crate::read::sink::Sink;

/// The numbers that stand for processes and threads with names start here, above any of Linux's.
const FIRST_MADE_UP_ID: i64 = 1 << 23;

/// Where slices nest, so that an end belongs to the latest beginning.
#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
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

struct Open {
    name: Name,
    start_ns: Option<i64>,
    process: i64,
    thread: Option<i64>,
}

#[derive(Default)]
struct Reader {
    /// Added to every time, since a run has no negative ones.
    shift_ns: i64,
    last_ns: i64,
    names: Names,
    open: FxHashMap<Track, Vec<Open>>,
    process_names: FxHashMap<i64, Name>,
    thread_names: FxHashMap<(i64, i64), Name>,
    has_slices: bool,
}

fn text_of(id: &Loose) -> Box<str> {
    id.integer().map_or_else(|| id.text().into(), |number| number.to_string().into())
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

    fn close(&mut self, slice: Open, end_ns: Option<i64>, sink: &mut Sink) {
        self.has_slices = true;
        sink.switch_process(slice.process);
        let name = &self.names[slice.name];
        if let Some(times) = sink.times_from_zero(name, slice.start_ns, end_ns) {
            sink.range(name, times, slice.thread);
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

    fn end(&mut self, event: &Event, track: Track, time_ns: Option<i64>, sink: &mut Sink) {
        let name = self.names.get(event.name.text());
        let open = self.open.get_mut(&track);
        let ended = open.and_then(|open| {
            // Asynchronous slices with one id may overlap, and then their names tell them apart.
            let is_async = matches!(track, Track::Async { .. });
            let named = open.iter().rposition(|slice| is_async && Some(slice.name) == name);
            let place = named.or(open.len().checked_sub(1))?;
            Some((open.remove(place), open.is_empty()))
        });
        let Some((slice, is_last)) = ended else {
            return sink.omissions.add(Reason::InvalidTimes, "slices that only end", 1);
        };
        if is_last {
            self.open.remove(&track);
        }
        self.close(slice, time_ns, sink);
    }

    fn add(&mut self, event: &Event, sink: &mut Sink) {
        let (process, process_name) = self.id(&event.pid);
        let (thread, thread_name) = self.id(&event.tid);
        self.process_names.extend(process_name.map(|name| (process, name)));
        self.thread_names.extend(thread_name.map(|name| ((process, thread), name)));
        let phase = event.ph.text();
        let unread = match phase {
            "X" | "B" | "b" | "S" => {
                let slice = Open {
                    name: self.names.intern(event.name.text()),
                    start_ns: self.shifted(nanoseconds(&event.ts)),
                    process,
                    thread: matches!(phase, "X" | "B").then_some(thread),
                };
                if phase == "X" {
                    let end_ns = self.shifted(event.end_ns());
                    return self.close(slice, end_ns, sink);
                }
                let track = self.track(event, process, thread);
                return self.open.entry(track).or_default().push(slice);
            }
            "E" | "e" | "F" => {
                let (track, time_ns) =
                    (self.track(event, process, thread), self.shifted(nanoseconds(&event.ts)));
                return self.end(event, track, time_ns, sink);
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
        let mut tracks = Vec::from_iter(std::mem::take(&mut self.open));
        tracks.sort_by(|a, b| a.0.cmp(&b.0));
        let unfinished = Vec::from_iter(tracks.into_iter().flat_map(|(_, slices)| slices));
        let count = unfinished.len();
        for slice in unfinished {
            self.close(slice, Some(self.last_ns), sink);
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
