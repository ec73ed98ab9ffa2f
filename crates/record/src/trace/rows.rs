//! The one builder of rows, whichever source and vendor their events came from.

use std::ops::Range;

use latchprof_run::tables::{ApiCall, CopyDirection, Kernel, MemoryCopy, Region, UntimedKernel};
use latchprof_run::{Name, PartWriter};
use latchprof_wire::{Direction, GpuId, GpuWork, KernelDetails, LaunchSize};

use super::counting::CountedLaunches;
use super::devices::Devices;
use super::labels::Labels;
use super::packet::Packet;
use crate::edges::WholeCalls;

/// The count of a process's programs goes above the bits of a call's id.
const PROGRAM_SHIFT: u32 = 51;
const CLOCK_TOLERANCE_NS: i64 = 1_000_000_000;
/// A part's description names this many kernels that have no time, and has to stay small.
const MAX_UNREPORTED_NAMES: usize = 256;
const MAX_UNREPORTED_NAME_BYTES: usize = 4096;

/// The recorder's clocks at the end of a pass over the rings.
#[derive(Clone, Copy)]
pub struct Now {
    /// The time on the run's clock.
    pub ns: i64,
    /// How long the host has been suspended, which is how far `CLOCK_MONOTONIC` is behind.
    pub suspended_ns: i64,
}

/// What became of the events since the tally was last taken.
#[derive(Default)]
pub struct Tally {
    pub kept: u64,
    pub unusable: u64,
}

/// What the runtime says of a piece of GPU work, beside when and where it ran.
#[derive(Clone, Copy)]
pub enum WorkKind {
    Kernel(Name, Option<KernelDetails>),
    /// Its direction, its bytes, and whether any memory of the host's in it is pageable.
    Copy(Direction, u64, Option<bool>),
}

/// What a call asked the GPU for.
#[derive(Clone, Copy)]
pub enum Arguments {
    Launch(LaunchSize),
    Packet(Packet),
    /// What [`WorkKind::Copy`] has, as far as the call says.
    Copy(Direction, u64, Option<bool>),
}

/// What is known of the call that caused a piece of GPU work.
#[derive(Default)]
pub struct Cause {
    pub id: Option<u64>,
    pub thread: Option<i64>,
    pub arguments: Option<Arguments>,
    /// The number of the HIP stream.
    pub stream: Option<i64>,
    /// For a kernel of a graph, the id of the call that was captured as its node.
    pub captured_by: Option<u64>,
}

impl Cause {
    /// The bracket of hardware counters that a kernel is in, or 0.
    fn bracket(&self) -> u16 {
        match self.arguments {
            Some(Arguments::Packet(packet)) => packet.dispatch.bracket,
            _ => 0,
        }
    }
}

/// Writes the rows of one program of one process. A call counts from `start_ns` at the earliest,
/// and whatever else began before that is left out.
#[derive(Default)]
pub struct Rows {
    pub start_ns: i64,
    pub tally: Tally,
    pub devices: Devices,
    pub labels: Labels,
    pub whole_calls: WholeCalls,
    /// It is there if hardware counters are collected.
    pub counted: Option<Box<CountedLaunches>>,
    programs_before: u64,
    dispatches: i64,
}

impl Rows {
    pub fn new(start_ns: i64) -> Self {
        Self { start_ns, ..Self::default() }
    }

    /// Keeps ids apart from those of the program that the process ran before.
    pub fn continue_from(&mut self, old: &Self) {
        self.dispatches = old.dispatches;
        self.programs_before = old.programs_before + 1;
    }

    /// Kernels are reported in any order, so those whose packets are seen get their ids at the launch.
    pub fn next_dispatch_id(&mut self) -> i64 {
        self.dispatches += 1;
        self.dispatches
    }

    /// An id that no earlier program of the process has used.
    pub fn stored_id(&self, id: u64) -> i64 {
        (id | self.programs_before << PROGRAM_SHIFT) as i64
    }

    /// Writes a call, of which `nested_ns` went to other traced calls.
    #[inline]
    pub fn call(
        &mut self,
        name: Name,
        span_ns: Range<i64>,
        (id, thread): (u64, Option<i64>),
        nested_ns: Option<i64>,
        writer: &mut PartWriter,
    ) {
        if span_ns.end >= self.start_ns {
            let start_ns = span_ns.start.max(self.start_ns);
            let duration_ns = span_ns.end - start_ns;
            let nested_ns = nested_ns.map(|ns| ns.min(duration_ns));
            self.whole_calls.add(thread, name, start_ns, span_ns.end);
            // The middle of a call is least likely to be misplaced by a difference between clocks.
            self.labels.note_call(id, thread, start_ns + duration_ns / 2);
            let correlation_id = Some(self.stored_id(id));
            writer.push(ApiCall {
                name,
                start_ns,
                duration_ns,
                thread,
                correlation_id,
                nested_ns,
                caller_id: None,
            });
            self.tally.kept += 1;
        }
    }

    /// Writes a marked range.
    pub fn region(&mut self, region: Region, writer: &mut PartWriter) {
        if region.start_ns >= Some(self.start_ns) {
            writer.push(region);
            self.tally.kept += 1;
        }
    }

    /// When `work` ran, on the run's clock, unless that is unknown or before the recording.
    fn span_of(&mut self, work: &GpuWork, now: Now, writer: &mut PartWriter) -> Option<Range<i64>> {
        let Some(mut span) = valid_span(work.begin_ns, work.end_ns) else {
            writer.warn("The runtime gave some GPU work no valid times. It is counted as lost.");
            self.tally.unusable += 1;
            return None;
        };
        // HIP stamps work that has no hardware signal with a clock that stops during a suspend.
        if span.start < self.start_ns && span.end <= now.ns - now.suspended_ns {
            span = span.start + now.suspended_ns..span.end + now.suspended_ns;
        }
        if span.end > now.ns + CLOCK_TOLERANCE_NS {
            writer.warn(
                "The GPU's clock does not agree with the CPU's, so how busy it \
                was and what happened while it was idle are unreliable.",
            );
        } else if span.start < self.start_ns {
            return None;
        }
        Some(span)
    }

    /// Writes a kernel or a copy. What the runtime left out is taken from the call's arguments.
    pub fn work(
        &mut self,
        (work, kind): (GpuWork, WorkKind),
        cause: Cause,
        now: Now,
        writer: &mut PartWriter,
    ) {
        let Some(span) = self.span_of(&work, now, writer) else { return };
        let (start_ns, duration_ns) = (span.start, span.end - span.start);
        let gpu = Some(self.devices.number(work.gpu, &mut writer.info.gpus));
        let queue = (work.queue != GpuWork::NO_QUEUE).then_some(work.queue as i64);
        self.tally.kept += 1;
        match kind {
            WorkKind::Kernel(name, details) => {
                let bracket = cause.bracket();
                let row = self.kernel(name, details, cause);
                let dispatch_id = row.dispatch_id.or_else(|| Some(self.next_dispatch_id()));
                let queue = row.queue.or(queue);
                let row = Kernel { start_ns, duration_ns, gpu, queue, dispatch_id, ..row };
                writer.info.is_held_for_counters |= bracket != 0;
                if let Some(counted) = &mut self.counted {
                    counted.add_kernel(&row, Some(span), bracket);
                }
                writer.push(row);
            }
            WorkKind::Copy(mut direction, bytes, mut is_pageable) => {
                // HIP gives no direction and 0 bytes for a copy between two of its buffers, as
                // pinned memory is.
                let mut bytes = (bytes > 0).then_some(bytes);
                if let Some(Arguments::Copy(asked_direction, asked_bytes, was_pageable)) =
                    cause.arguments
                {
                    is_pageable = is_pageable.or(was_pageable);
                    bytes = bytes.or(Some(asked_bytes));
                    if direction == Direction::Unknown {
                        direction = asked_direction;
                    }
                }
                if let Some(counted) = &mut self.counted
                    && matches!(direction, Direction::DeviceToDevice | Direction::Fill)
                {
                    counted.add_copy(gpu, span);
                }
                let name = writer.name(stored_direction(direction).name());
                let bytes = bytes.map(|bytes| bytes as i64);
                let has_host_side =
                    matches!(direction, Direction::HostToDevice | Direction::DeviceToHost);
                let copy = MemoryCopy {
                    name,
                    start_ns,
                    duration_ns,
                    gpu,
                    queue: cause.stream.or(queue),
                    thread: cause.thread,
                    correlation_id: cause.id.map(|id| self.stored_id(id)),
                    bytes,
                    is_pageable: is_pageable.filter(|_| has_host_side).map(i64::from),
                };
                writer.push(copy);
            }
        }
    }

    /// Writes a kernel whose times are not known.
    pub fn untimed(
        &mut self,
        (name, gpu): (Name, Option<GpuId>),
        queued_ns: Option<i64>,
        cause: Cause,
        writer: &mut PartWriter,
    ) {
        if queued_ns.is_none_or(|queued_ns| queued_ns >= self.start_ns) {
            let gpu = gpu.map(|gpu| self.devices.number(gpu, &mut writer.info.gpus));
            let bracket = cause.bracket();
            let row = Kernel { gpu, ..self.kernel(name, None, cause) };
            writer.info.is_held_for_counters |= bracket != 0;
            if let Some(counted) = &mut self.counted {
                counted.add_kernel(&row, None, bracket);
            }
            writer.push(UntimedKernel::of(row, queued_ns));
            self.tally.kept += 1;
        }
    }

    /// Writes the counted launches that can be judged, as [`CountedLaunches::settle`] says.
    pub fn settle_counted(&mut self, known_until_ns: i64, is_last: bool, writer: &mut PartWriter) {
        if let Some(counted) = &mut self.counted {
            counted.settle(known_until_ns, is_last, writer);
        }
    }

    /// A kernel's row, but for when and where it ran.
    fn kernel(&self, name: Name, details: Option<KernelDetails>, cause: Cause) -> Kernel {
        let sizes = sizes_of_kernel(details, cause.arguments);
        let (stream, correlation_id) =
            (sizes.stream.or(cause.stream), cause.id.map(|id| self.stored_id(id)));
        let label = cause.id.and_then(|id| self.labels.of(id, cause.thread));
        let (name, symbol) = label.map_or((name, None), |label| (label, Some(name)));
        let captured_by = cause.captured_by.map(|id| self.stored_id(id));
        Kernel { name, symbol, thread: cause.thread, correlation_id, stream, captured_by, ..sizes }
    }
}

/// The times that a runtime gave, if they can be those of anything.
pub fn valid_span(begin_ns: u64, end_ns: u64) -> Option<Range<i64>> {
    let span = begin_ns as i64..end_ns as i64;
    (span.start > 0 && span.end >= span.start).then_some(span)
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

/// A row that has only a kernel's sizes and resources, as far as they are known.
fn sizes_of_kernel(details: Option<KernelDetails>, arguments: Option<Arguments>) -> Kernel {
    let mut row = Kernel::default();
    let size = match (details, arguments) {
        (Some(KernelDetails { size, .. }), _) | (None, Some(Arguments::Launch(size))) => size,
        (None, Some(Arguments::Packet(packet))) => return packet.columns(),
        _ => return row,
    };
    [row.grid_x, row.grid_y, row.grid_z] = size.grid.map(|items| Some(items as i64));
    [row.workgroup_x, row.workgroup_y, row.workgroup_z] = size.workgroup.map(|n| Some(n.into()));
    row.dynamic_lds_bytes = Some(size.dynamic_lds_bytes.into());
    if let Some(details) = details {
        row.lds_bytes =
            Some(i64::from(size.dynamic_lds_bytes) + i64::from(details.static_lds_bytes));
        row.scratch_bytes = Some(details.scratch_bytes.into());
        row.vgprs = Some(details.registers.into());
        row.stream = Some(details.stream.into());
    }
    row
}

fn stored_direction(direction: Direction) -> CopyDirection {
    match direction {
        Direction::Unknown => CopyDirection::Unknown,
        Direction::HostToHost => CopyDirection::HostToHost,
        Direction::HostToDevice => CopyDirection::HostToDevice,
        Direction::DeviceToHost => CopyDirection::DeviceToHost,
        Direction::DeviceToDevice => CopyDirection::DeviceToDevice,
        Direction::Fill => CopyDirection::Fill,
    }
}
