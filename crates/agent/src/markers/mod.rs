//! Marks, ranges and pauses, whichever vendor's library the program tells them to.
//!
//! A vendor's module is a table of [`Hook`]s, whose wrappers call the functions here.

mod pauses;
mod roctx;

use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_wire::{Arena, Event, Header, Marker};

pub use self::pauses::is_paused_for;
use crate::hook::Hook;
use crate::threads::{self, Writer};
use crate::{Source, session};

const TABLES: &[&[Hook]] = &[roctx::HOOKS, crate::cuda::HOOKS, crate::hip::HOOKS];

pub fn hooks() -> impl Iterator<Item = &'static Hook> {
    TABLES.iter().copied().flatten()
}

/// Only the pauses are a recording's own. The hooks are put in by `calls`.
pub struct Markers;

impl Source for Markers {
    fn is_present(&self) -> bool {
        false
    }

    fn start(&self, arena: Arena) {
        pauses::begin(arena);
    }

    fn stop(&self, _: &Header) {}

    fn forget_session(&self) {
        pauses::forget();
    }
}

/// A name that the program passed.
///
/// # Safety
/// It is null or a string that outlasts the result.
pub unsafe fn text<'a>(address: u64) -> &'a [u8] {
    let start = ptr::with_exposed_provenance(address as usize);
    // SAFETY: the caller vouches for it.
    if address == 0 { &[] } else { unsafe { CStr::from_ptr(start) }.to_bytes() }
}

pub fn writer() -> Option<&'static Writer> {
    if session::is_recording() { Writer::current() } else { None }
}

fn open(writer: &Writer, name: &[u8], marker: impl FnOnce(u64) -> Marker) -> bool {
    let send = |arena: Arena| {
        let event =
            |name_key| Event::Marker { marker: marker(name_key), time: threads::now(arena) };
        writer.send_named(arena, name, event)
    };
    !is_paused_for(writer) && writer.with_arena(send) == Some(true)
}

fn close(writer: &Writer, marker: Marker) {
    writer.with_arena(|arena| {
        writer.send(arena, Event::Marker { marker, time: threads::now(arena) })
    });
}

fn bit(depth: u32) -> u64 {
    1 << (depth % u64::BITS)
}

/// Opens a range inside the thread's others.
pub fn push(name: &[u8]) {
    let Some(writer) = writer() else { return };
    let depth = writer.depth.load(Relaxed);
    let is_told = open(writer, name, |name_key| Marker::Push { depth, name_key });
    let others = writer.told_ranges.load(Relaxed) & !bit(depth);
    writer.told_ranges.store(if is_told { others | bit(depth) } else { others }, Relaxed);
    writer.depth.store(depth.saturating_add(1), Relaxed);
}

/// Closes the thread's innermost range, which may be older than the recording.
pub fn pop() {
    let Some(writer) = writer() else { return };
    let Some(depth) = writer.depth.load(Relaxed).checked_sub(1) else { return };
    writer.depth.store(depth, Relaxed);
    if writer.told_ranges.load(Relaxed) & bit(depth) != 0 {
        close(writer, Marker::Pop { depth });
    }
}

/// Opens a range that any thread may stop. No other open range in the process has this `id`.
pub fn start(name: &[u8], id: u64) {
    if let Some(writer) = writer() {
        open(writer, name, |name_key| Marker::Start { id, name_key });
    }
}

pub fn stop(id: u64) {
    if let Some(writer) = writer() {
        close(writer, Marker::Stop { id });
    }
}

pub fn mark(name: &[u8]) {
    if let Some(writer) = writer() {
        open(writer, name, |name_key| Marker::Mark { name_key });
    }
}
