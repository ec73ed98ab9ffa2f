//! Chrome's trace format, with a module for each tool whose events mean more than a named slice.
//!
//! Only a trace's events tell which tool wrote it. It is first read as PyTorch's or rocprof's, and
//! read again if none of its events was theirs.

mod jax;
mod pairs;
mod pytorch;
mod slices;

use serde::Deserialize;

use self::pytorch::Writer;
use super::error::{Problem, Result};
use super::json::{Json, Loose, first};
use super::sink::Sink;
use super::unescaped::Container;

pub const KEY: &str = "traceEvents";

/// An event, whose arguments are an `A`.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a, A: Default + Deserialize<'de>"))]
struct Event<'a, A = Loose<'a>> {
    ph: Loose<'a>,
    cat: Loose<'a>,
    name: Loose<'a>,
    pid: Loose<'a>,
    tid: Loose<'a>,
    ts: Loose<'a>,
    dur: Loose<'a>,
    id: Loose<'a>,
    id2: Loose<'a>,
    args: A,
}

impl<A> Event<'_, A> {
    /// When an event of phase `X` ends.
    fn end_ns(&self) -> Option<i64> {
        nanoseconds(&self.ts)?.checked_add(nanoseconds(&self.dur)?)
    }
}

/// The whole part is kept apart, since microseconds since 1970 leave an `f64` no room for more.
fn nanoseconds(microseconds: &Loose) -> Option<i64> {
    let real = match microseconds {
        Loose::Real(real) => *real,
        _ if let Some(whole) = microseconds.integer() => return whole.checked_mul(1000),
        _ => microseconds.text().parse().ok()?,
    };
    (real as i64).checked_mul(1000)?.checked_add((real.fract() * 1000.0).round() as i64)
}

/// Whether a file that begins with `start` is a list of events with no object around it.
pub fn is_bare_list(start: &[u8]) -> bool {
    let Some(mut rest) = start.trim_ascii_start().strip_prefix(b"[") else { return false };
    // rocprof's tools begin with an empty event, which saves them a test for the first comma.
    if let Some(after) = rest.trim_ascii_start().strip_prefix(b"{}") {
        rest = after.trim_ascii_start().strip_prefix(b",").unwrap_or(after);
    }
    rest.trim_ascii_start().starts_with(b"{")
        && first::<Event>(rest).is_ok_and(|(event, _)| event.ph.text().len() == 1)
}

/// Calls `each` with [`KEY`] at every event, and with its key at every other member of the trace.
fn walk(mut json: Json, mut each: impl FnMut(&mut Json, &str) -> Result<()>) -> Result<()> {
    if json.peek()? != Some(b'[') {
        return json.members(|json, key| match key {
            KEY => json.elements(|json| each(json, KEY)),
            _ => each(json, key),
        });
    }
    let mut is_within_event = false;
    let result = json.elements(|json| {
        is_within_event = true;
        each(json, KEY)?;
        is_within_event = false;
        Ok(())
    });
    match result {
        // The format lets a bare list end after any event, for programs that never close theirs.
        Err(Problem::CutShort) if !is_within_event && !json.0.is_cut_short() => Ok(()),
        result => result,
    }
}

fn each_event(json: Json, mut each: impl FnMut(&Event)) -> Result<()> {
    walk(json, |json, key| match key {
        KEY => json.with_unescaped(Container::Events, |bytes| {
            first(bytes).map(|(event, length)| (each(&event), length))
        }),
        _ => json.skip_unescaped(),
    })
}

pub fn read<'a>(
    open: impl Fn() -> Result<Json<'a>>,
    file_name: &str,
    sink: &mut Sink,
) -> Result<()> {
    match pytorch::read(open()?, sink) {
        (Writer::PyTorchOrRocprof, result) => result,
        (Writer::Xla, _) => jax::read(open()?, file_name, sink),
        (Writer::Other { earliest_ns }, _) => slices::read(open()?, earliest_ns, sink),
    }
}
