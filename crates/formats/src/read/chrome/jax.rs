//! The `trace.json.gz` that JAX, TensorFlow and XProf make from an XPlane profile. A plane is a
//! process there, a line is a thread, and a stat is an argument.

use rustc_hash::FxHashMap;

use super::{each_event, nanoseconds};
use crate::read::error::Result;
use crate::read::json::Json;
use crate::read::omissions::Reason;
use crate::read::sink::Sink;
use crate::read::xla::{self, Line, Plane, Stats};

/// XLA's releases keep this many events in the trace, and drop the later ones.
const EVENT_LIMITS: [u64; 2] = [1_000_000, 5_000_000];

pub fn read(json: Json, file_name: &str, sink: &mut Sink) -> Result<()> {
    let (mut planes, mut lines) = (FxHashMap::default(), FxHashMap::default());
    let (mut reader, mut events) = (xla::Reader::default(), 0);
    if let Some(host) = file_name.strip_suffix(".trace.json.gz") {
        sink.info().host = host.into();
    }
    let result = each_event(json, |event| {
        let (pid, tid) = (event.pid.integer(), event.tid.integer().unwrap_or_default());
        let given_name = event.args.get("name").text();
        match (event.ph.text(), event.name.text()) {
            ("M", "process_name") => _ = planes.insert(pid, Plane::named(given_name)),
            ("M", "thread_name") => {
                let plane = planes.get(&pid).unwrap_or(&Plane::Host);
                lines.insert((pid, tid), Line::new(plane, tid, given_name, sink));
            }
            (phase @ ("X" | "i"), name) => {
                events += 1;
                let plane = planes.get(&pid).unwrap_or(&Plane::Host);
                let line =
                    lines.entry((pid, tid)).or_insert_with(|| Line::new(plane, tid, "", sink));
                let mut stats = Stats::default();
                for key in Stats::KEYS {
                    let value = event.args.get(key);
                    stats.set(key, value.text(), value.integer());
                }
                let start_ns = nanoseconds(&event.ts);
                let end_ns = if phase == "X" { event.end_ns() } else { start_ns };
                reader.add(line, name, [start_ns, end_ns], &stats, sink);
            }
            ("C", _) => sink.omissions.add(Reason::UnreadRecord, "readings of counter tracks", 1),
            _ => {}
        }
    });
    reader.finish(sink);
    if EVENT_LIMITS.contains(&events) {
        sink.warn(format!(
            "{file_name} has {events} events, which is where XLA cuts a trace off. The xplane.pb \
            that was written with it has them all."
        ));
    }
    result
}
