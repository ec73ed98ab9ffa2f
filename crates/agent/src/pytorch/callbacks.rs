//! What PyTorch calls around each operator and label: the hot path.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_wire::{Event, OperatorCall, OperatorEvent};

use super::keys::Describer;
use super::layout::{SCOPE, USER_SCOPE};
use super::library::{self, Library};
use super::open_calls::{self, Begun, Context};
use super::python::{self, Position};
use super::{inputs, read};
use crate::text::bytes_at;
use crate::{markers, session};

const TOO_MANY_OPEN: &str = "A thread had more than 128 of PyTorch's operators and labels open at \
    once. The others are left out.";
/// A `RecordFunction` that is at most so far above another is taken to be on the same stack.
const NEAR_ON_STACK: usize = 64 << 10;

/// The number of this recording, or 0 if operators are not wanted. A call can outlast a recording.
static RECORDING: AtomicU32 = AtomicU32::new(0);

/// Has calls reported from now on. It runs under the agent's lock.
pub fn begin_recording() {
    static LAST: AtomicU32 = AtomicU32::new(0);
    if RECORDING.load(Relaxed) == 0 {
        RECORDING.store(LAST.fetch_add(1, Relaxed).wrapping_add(1), Relaxed);
    }
}

/// Makes the callbacks do nothing.
pub fn end_recording() {
    RECORDING.store(0, Relaxed);
}

/// # Safety
/// `record` is the address of a `RecordFunction` of a known release.
#[inline]
unsafe fn is_label(record: usize) -> bool {
    // SAFETY: the caller vouches for it.
    unsafe { read::<u8>(record + SCOPE) == USER_SCOPE }
}

/// The `StartCallback`. C++ returns a `std::unique_ptr` by filling in a first, hidden argument.
///
/// # Safety
/// PyTorch calls it.
pub unsafe extern "C" fn on_start(
    result: *mut Option<&'static Context>,
    record: usize,
) -> *mut Option<&'static Context> {
    // SAFETY: PyTorch passes room for the result, and a record that is in its start callbacks.
    unsafe { result.write(begin(record)) };
    result
}

/// # Safety
/// `record` is the address of a `RecordFunction` that is in its start callbacks.
#[inline]
unsafe fn begin(record: usize) -> Option<&'static Context> {
    // A forked child of a launched process starts its sources again here.
    let writer = session::writer().filter(|writer| !markers::is_paused_for(writer))?;
    let recording = Some(RECORDING.load(Relaxed)).filter(|&number| number != 0)?;
    let library = library::get()?;
    writer.with_output(|out| {
        let Some(vacancy) = open_calls::vacancy(writer) else {
            out.arena.warn(TOO_MANY_OPEN);
            return None;
        };
        let describer = Describer::new(out, writer, recording);
        // SAFETY: the caller vouches for the record.
        let name_key = unsafe { send_name(library, record, describer) }?;
        let tid = writer.tid();
        let (position, time) = (Position::default(), 0);
        let (inputs_key, line_key) = (0, 0);
        let mut call =
            Begun { recording, tid, record, position, name_key, inputs_key, line_key, time };
        // SAFETY: the caller vouches for the record.
        if !unsafe { is_label(record) } {
            // SAFETY: a record has its inputs during its start callbacks.
            call.inputs_key =
                unsafe { inputs::send(library, record, name_key, describer) }.unwrap_or(0);
            find_line(&mut call, vacancy.previous, describer);
        }
        call.time = out.now();
        Some(vacancy.fill(call))
    })?
}

/// Sends the name of a call and returns its key, or counts the call as lost.
///
/// # Safety
/// `record` is the address of a `RecordFunction` of `library`.
#[inline]
unsafe fn send_name(library: &Library, record: usize, describer: Describer) -> Option<u64> {
    // SAFETY: the name is a C string that lasts as long as the record.
    let name = unsafe { bytes_at((library.functions.name)(record)) };
    let key = describer.name(name);
    if key.is_none() {
        describer.out.count_lost();
    }
    key
}

/// Gives `call` its line of Python. An operator that another calls has the line of that one.
#[inline]
fn find_line(call: &mut Begun, previous: Option<&Begun>, describer: Describer) {
    let Some(python) = python::get() else { return };
    let Some(position) = python.position() else { return };
    let is_caller = |outer: &&Begun| {
        outer.position == position
            && outer.recording == call.recording
            && outer.record.wrapping_sub(call.record) < NEAR_ON_STACK
    };
    call.line_key = match previous.filter(is_caller) {
        Some(outer) => outer.line_key,
        None => python.send_line(position, describer).unwrap_or(0),
    };
    call.position = position;
}

/// The `EndCallback`.
///
/// # Safety
/// PyTorch calls it, with what [`on_start`] returned for this record.
pub unsafe extern "C" fn on_end(record: usize, context: Option<&Context>) {
    let Some(call) = context.map(Context::call) else { return };
    if call.recording != RECORDING.load(Relaxed) {
        return;
    }
    let Some((writer, library)) = session::writer().zip(library::get()) else { return };
    writer.with_output(|out| {
        let end = out.now();
        let other_tid = if call.tid == writer.tid() { 0 } else { call.tid };
        let describer = Describer::new(out, writer, call.recording);
        // The recorder may read this ring before the one that carried the name.
        // SAFETY: the record lasts until its end callbacks have returned.
        if other_tid != 0 && unsafe { send_name(library, record, describer) }.is_none() {
            return;
        }
        out.send(Event::Operator(OperatorEvent::Call(OperatorCall {
            // SAFETY: the record lasts until its end callbacks have returned.
            is_label: unsafe { is_label(record) },
            other_tid,
            name_key: call.name_key,
            inputs_key: call.inputs_key,
            line_key: call.line_key,
            begin: call.time,
            end,
        })));
    });
}
