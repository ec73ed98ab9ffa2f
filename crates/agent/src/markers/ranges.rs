//! Telling the recorder of marks and ranges.

use core::sync::atomic::Ordering::Relaxed;

use latchprof_wire::{Event, Marker};

use super::pauses::is_paused_for;
use crate::session::writer;
use crate::writer::{Output, Writer};

/// Sends a marker that has a name, and returns whether the recorder was told.
fn open(writer: &Writer, name: &[u8], marker: impl FnOnce(u64) -> Marker) -> bool {
    let send = |out: Output| {
        out.send_named(name, |name_key| Event::Marker { marker: marker(name_key), time: out.now() })
    };
    !is_paused_for(writer) && writer.with_output(send) == Some(true)
}

fn close(writer: &Writer, marker: Marker) {
    writer.with_output(|out| out.send(Event::Marker { marker, time: out.now() }));
}

fn bit(depth: u32) -> u64 {
    1 << (depth % u64::BITS)
}

/// Opens a range inside the thread's others.
pub fn push(name: &[u8]) {
    let Some(writer) = writer() else { return };
    let depth = writer.depth.load(Relaxed);
    let is_sent = open(writer, name, |name_key| Marker::Push { depth, name_key });
    let others = writer.sent_ranges.load(Relaxed) & !bit(depth);
    writer.sent_ranges.store(if is_sent { others | bit(depth) } else { others }, Relaxed);
    writer.depth.store(depth.saturating_add(1), Relaxed);
}

/// Closes the thread's innermost range, which may be older than the recording.
pub fn pop() {
    let Some(writer) = writer() else { return };
    let Some(depth) = writer.depth.load(Relaxed).checked_sub(1) else { return };
    writer.depth.store(depth, Relaxed);
    if writer.sent_ranges.load(Relaxed) & bit(depth) != 0 {
        close(writer, Marker::Pop { depth });
    }
}

/// Opens a range that any thread may stop. No other open range in the process has this `id`.
pub fn start(name: &[u8], id: u64) {
    if let Some(writer) = writer() {
        open(writer, name, |name_key| Marker::Start { id, name_key });
    }
}

/// Closes the range that was started with this `id`.
pub fn stop(id: u64) {
    if let Some(writer) = writer() {
        close(writer, Marker::Stop { id });
    }
}

/// Names this moment.
pub fn mark(name: &[u8]) {
    if let Some(writer) = writer() {
        open(writer, name, |name_key| Marker::Mark { name_key });
    }
}

/// Has the kernels that this thread launches from now on shown as `label`, or else by their symbols.
pub fn label_kernels(label: Option<&[u8]>) {
    let Some(writer) = writer() else { return };
    let sequence = writer.last_correlation().sequence();
    match label {
        Some(label) => _ = open(writer, label, |name_key| Marker::Label { sequence, name_key }),
        None => close(writer, Marker::Label { sequence, name_key: 0 }),
    }
}
