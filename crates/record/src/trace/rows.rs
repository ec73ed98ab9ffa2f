//! What every source of rows shares.

use latchprof_inject::Process;
use latchprof_run::tables::CopyDirection;
use latchprof_run::{Name, PartWriter};
use latchprof_wire::{Correlation, Direction};

/// Above the bits of a [`Correlation`].
const PROGRAM_SHIFT: u32 = 51;
/// A part's description names this many kernels that have no time, and has to stay small.
const MAX_UNREPORTED_NAMES: usize = 256;
const MAX_UNREPORTED_NAME_BYTES: usize = 4096;

/// What became of the events of one pass.
#[derive(Default)]
pub struct Tally {
    pub kept: u64,
    pub unusable: u64,
}

pub fn stored_id(correlation: Correlation, programs_before: u64) -> i64 {
    (correlation.0 | programs_before << PROGRAM_SHIFT) as i64
}

/// Counts a launch of `kernel` that the runtime never gave a time.
pub fn count_unreported(kernel: Name, writer: &mut PartWriter) {
    let text = writer.text(kernel);
    let name = text[..text.floor_char_boundary(MAX_UNREPORTED_NAME_BYTES)].to_owned();
    let info = &mut writer.info;
    info.unreported_launches += 1;
    let has_room = info.unreported_kernels.len() < MAX_UNREPORTED_NAMES;
    if !name.is_empty() && (has_room || info.unreported_kernels.contains_key(&name)) {
        *info.unreported_kernels.entry(name).or_default() += 1;
    }
}

pub fn direction_name(direction: Direction) -> &'static str {
    let stored = match direction {
        Direction::Unknown => CopyDirection::Unknown,
        Direction::HostToHost => CopyDirection::HostToHost,
        Direction::HostToDevice => CopyDirection::HostToDevice,
        Direction::DeviceToHost => CopyDirection::DeviceToHost,
        Direction::DeviceToDevice => CopyDirection::DeviceToDevice,
        Direction::Fill => CopyDirection::Fill,
    };
    stored.name()
}

/// Samples number threads as our namespace does, and the agent as the target's does.
pub fn our_thread_id(process: Process, inner: u32) -> Option<i64> {
    if process.shares_namespace("pid") {
        return Some(inner.into());
    }
    let is_it = |thread: &Process| {
        thread.status().is_ok_and(|status| status.numbers("NSpid").last() == Some(inner))
    };
    process.threads().ok()?.into_iter().find(is_it).map(|thread| thread.0.into())
}
