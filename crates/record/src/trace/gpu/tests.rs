//! The correlator, with made-up events and a made-up clock.

use latchprof_run::tables::{Kernel, MemoryCopy, TableRow, UntimedKernel};
use latchprof_run::{MemoryPart, PartInfo};
use latchprof_wire::{Direction, Dispatch, KernelCode, LaunchSize, Submitter};

use super::*;

const START_NS: i64 = 1000;
const SIZE: LaunchSize =
    LaunchSize { grid: [64, 2, 3], workgroup: [32, 1, 1], dynamic_lds_bytes: 8 };
/// The keys of three names.
const A: u64 = 0;
const B: u64 = 1;
const LAUNCH: u64 = 2;

struct Recording {
    correlator: Correlator,
    rows: Rows,
    part: MemoryPart,
    names: FxHashMap<u64, Name>,
}

impl Recording {
    /// Thread 70 has ring 0. Work is reported on ring 1.
    fn new() -> Self {
        let mut part = MemoryPart::from(PartWriter::new(PartInfo::default()));
        let names = (0..).zip(["a", "b", "launch"].map(|text| part.writer.name(text))).collect();
        let mut correlator = Correlator::default();
        correlator.change_thread(0, 1, Some(70));
        Self { correlator, rows: Rows::new(START_NS), part, names }
    }

    fn add(&mut self, ring: usize, event: GpuEvent) {
        let names = &self.names;
        let context = Context { process: Process::own(), ring, names };
        self.correlator.add(event, context, &mut self.rows, &mut self.part.writer).unwrap();
    }

    fn launch(&mut self, sequence: u64, name_key: u64) {
        self.add(0, GpuEvent::Launch { sequence, size: SIZE });
        self.add(0, GpuEvent::Queued { sequence, name_key });
    }

    fn report(&mut self, correlation: Correlation, name_key: u64, begin_ns: u64, is_batched: bool) {
        let work = work(correlation, begin_ns);
        self.add(1, GpuEvent::Kernel { work, name_key, is_batched, details: None });
    }

    fn end_pass(&mut self, ns: i64) {
        let now = Now { ns, suspended_ns: 0 };
        self.correlator.end_pass(now, &mut self.rows, &mut self.part.writer);
    }

    fn finish(&mut self, has_lost_events: bool, suspended_ns: i64) {
        let now = Now { ns: 9000, suspended_ns };
        self.correlator.finish(now, has_lost_events, &mut self.rows, &mut self.part.writer);
    }

    fn rows<R: TableRow>(&mut self) -> Vec<R> {
        let mut rows = Vec::new();
        self.part.scan(|row| rows.push(row));
        rows
    }
}

/// Ten nanoseconds of work.
fn work(correlation: Correlation, begin_ns: u64) -> GpuWork {
    GpuWork { correlation, begin_ns, end_ns: begin_ns + 10, gpu: GpuId::Ordinal(0), queue: 0 }
}

fn call(sequence: u64) -> Correlation {
    Correlation::new(0, sequence)
}

#[test]
fn a_kernel_that_is_read_a_pass_before_its_launch_gets_its_size_and_thread() {
    let mut recording = Recording::new();
    recording.report(call(5), A, 2000, false);
    recording.end_pass(3000);
    assert!(recording.rows::<Kernel>().is_empty());
    recording.launch(5, A);
    recording.correlator.change_thread(0, 6, Some(71));
    recording.end_pass(4000);
    let [kernel] = &recording.rows::<Kernel>()[..] else { panic!("there is one kernel") };
    assert_eq!((kernel.start_ns, kernel.duration_ns), (2000, 10));
    assert_eq!((kernel.thread, kernel.grid_x, kernel.workgroup_x), (Some(70), Some(64), Some(32)));
}

#[test]
fn a_copy_takes_from_its_call_only_what_the_runtime_left_out() {
    let mut recording = Recording::new();
    let reported = [(1, Direction::Unknown, 0), (2, Direction::DeviceToHost, 7)];
    for (sequence, direction, bytes) in reported {
        let asked = Direction::HostToDevice;
        recording.add(
            0,
            GpuEvent::CopyRequest {
                sequence,
                direction: asked,
                bytes: 100,
                stream: StreamKey::DEFAULT,
            },
        );
        recording.add(1, GpuEvent::Copy { work: work(call(sequence), 2000), direction, bytes });
    }
    recording.finish(false, 0);
    let copies = recording.rows::<MemoryCopy>();
    let found = copies.iter().map(|copy| (recording.part.writer.text(copy.name), copy.bytes));
    assert!(found.eq([("HostToDevice".into(), Some(100)), ("DeviceToHost".into(), Some(7))]));
}

#[test]
fn only_launches_that_were_queued_and_certainly_not_reported_are_named() {
    for (has_lost_events, expected) in [(false, &[("a", 1), ("b", 1)][..]), (true, &[("b", 1)])] {
        let mut recording = Recording::new();
        recording.launch(1, A);
        recording.launch(2, A);
        recording.report(call(2), A, 2000, false);
        // This one fails, or is captured into a graph.
        recording.add(0, GpuEvent::Launch { sequence: 3, size: SIZE });
        recording.launch(4, B);
        recording.finish(has_lost_events, 0);
        let info = &recording.part.writer.info;
        let named = info.unreported_kernels.iter().map(|(name, &count)| (name.as_str(), count));
        assert_eq!(Vec::from_iter(named), expected);
        assert_eq!(info.unreported_launches, expected.len() as u64);
    }
}

#[test]
fn work_waits_half_a_second_for_a_call_that_the_runtime_hands_over_late() {
    let mut recording = Recording::new();
    recording.add(1, GpuEvent::Began { time_ns: 1500 });
    for id in [u32::MAX, 0] {
        recording.report(Correlation::of_runtime(id), A, 2000, false);
    }
    recording.end_pass(3000);
    recording.end_pass(400_000_000);
    assert!(recording.rows::<Kernel>().is_empty());
    let (name_key, id) = (LAUNCH, u32::MAX);
    recording.add(1, GpuEvent::RuntimeCall { name_key, id, tid: 9, begin_ns: 1900, end_ns: 1950 });
    recording.end_pass(450_000_000);
    assert_eq!(recording.rows::<Kernel>().len(), 1);
    recording.end_pass(600_000_000);
    let causes = recording.rows::<Kernel>().into_iter().map(|row| (row.thread, row.correlation_id));
    assert!(causes.eq([(Some(9), Some(u32::MAX.into())), (None, Some(1 << 32))]));
}

#[test]
fn a_runtime_that_never_hands_over_its_last_records_ends_with_its_last_work() {
    let mut recording = Recording::new();
    recording.add(1, GpuEvent::Began { time_ns: 1500 });
    recording.report(Correlation::of_runtime(1), A, 2000, false);
    recording.finish(false, 0);
    let info = &recording.part.writer.info;
    assert_eq!((info.gpu_start_ns, info.gpu_end_ns), (Some(1500), Some(2010)));
    assert_eq!(info.warnings, [CUT_SHORT]);
}

#[test]
fn work_is_left_out_if_it_is_early_or_has_no_time_but_not_for_a_suspend() {
    for (suspended_ns, expected) in [(0, &[][..]), (5000, &[5500])] {
        let mut recording = Recording::new();
        recording.report(call(1), A, 500, false);
        recording.report(call(2), A, 0, false);
        recording.finish(false, suspended_ns);
        let starts = recording.rows::<Kernel>().into_iter().map(|kernel| kernel.start_ns);
        assert_eq!(Vec::from_iter(starts), expected);
        assert_eq!(recording.rows.tally.unusable, 1);
    }
}

#[test]
fn a_graph_s_kernels_come_from_its_packets_and_only_failing_that_from_hip() {
    let mut recording = Recording::new();
    let code = KernelCode { gpu: Some(1), ..KernelCode::default() };
    let (grid, workgroup) = ([64, 1, 1], [32, 1, 1]);
    let dispatch =
        Dispatch { code: 4, grid, workgroup, lds_bytes: 0, scratch_bytes: 0, queue: 9, bracket: 0 };
    // Times may be read from one ring a pass before their packets are from another.
    recording.add(1, GpuEvent::Completed { ticket: 7, begin_ns: 2000, end_ns: 2050 });
    recording.end_pass(3000);
    recording.add(0, GpuEvent::Code { number: 4, name_key: A, code });
    for (node, ticket) in [(0, 7), (1, 0), (2, 8)] {
        let by = Submitter { cause: call(1), stream: StreamKey(64), graph_node: Some(node) };
        recording.add(0, GpuEvent::Submitted { ticket, time_ns: 1500, by, dispatch });
    }
    recording.report(call(1), A, 2100, true);
    recording.report(call(2), B, 3000, true);
    recording.finish(false, 0);
    let (timed, untimed) = (recording.rows::<Kernel>(), recording.rows::<UntimedKernel>());
    let timed = timed.iter().map(|row| (row.duration_ns, row.graph_node, row.stream, row.thread));
    assert!(timed.eq([(50, Some(0), Some(1), Some(70))]));
    let writer = &recording.part.writer;
    let untimed = untimed.iter().map(|row| (writer.text(row.name), row.graph_node, row.grid_x));
    assert!(untimed.eq([("a".into(), Some(1), Some(64)), ("b".into(), None, None)]));
    assert_eq!(writer.info.unreported_launches, 1);
    assert_eq!(writer.info.warnings, [UNWATCHED_GRAPH]);
}

#[test]
fn hip_s_report_stands_in_for_a_signal_with_no_time_whichever_comes_first() {
    let mut recording = Recording::new();
    let code = KernelCode { gpu: Some(1), ..KernelCode::default() };
    let (grid, workgroup) = ([64, 1, 1], [32, 1, 1]);
    let dispatch =
        Dispatch { code: 4, grid, workgroup, lds_bytes: 0, scratch_bytes: 0, queue: 9, bracket: 0 };
    recording.add(0, GpuEvent::Code { number: 4, name_key: A, code });
    for ticket in [1, 2] {
        let by = Submitter { cause: call(ticket), stream: StreamKey(64), graph_node: None };
        recording.add(0, GpuEvent::Submitted { ticket, time_ns: 1500, by, dispatch });
    }
    recording.report(call(1), A, 2000, false);
    for ticket in [1, 2] {
        recording.add(1, GpuEvent::Completed { ticket, begin_ns: 0, end_ns: 0 });
    }
    recording.report(call(2), A, 3000, false);
    recording.finish(false, 0);
    let starts = recording.rows::<Kernel>().into_iter().map(|kernel| kernel.start_ns);
    assert_eq!(Vec::from_iter(starts), [2000, 3000]);
    assert!(recording.rows::<UntimedKernel>().is_empty());
    assert_eq!(recording.part.writer.info.unreported_launches, 0);
}
