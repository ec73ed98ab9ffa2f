//! Regions as a recording has them: in the order that they ended, over many chunks.

use latchprof_analysis::{Filter, Summary, summarize};
use latchprof_run::tables::{ApiCall, Kernel, Region, RegionValue};
use latchprof_run::{MemoryPart, PartInfo, PartWriter, Run};

const THREAD: Option<i64> = Some(7);

fn process(rank: u32, repeat: u32) -> MemoryPart {
    PartWriter::new(PartInfo { rank: Some(rank), repeat, ..Default::default() }).into()
}

/// It counts one fault.
fn pass(part: &mut MemoryPart, name: &str, ids: (i64, Option<i64>), start_ns: i64, ns: i64) {
    let (name, event) = (part.writer.name(name), part.writer.name("faults"));
    for (read, value) in [(Some(1), 1000), (None, 1), (Some(0), 1000)] {
        part.push(RegionValue { name, region_id: ids.0, event, read, value });
    }
    part.push(Region {
        name,
        start_ns: Some(start_ns),
        duration_ns: ns,
        thread: THREAD,
        region_id: Some(ids.0),
        parent_id: ids.1,
        ..Default::default()
    });
}

fn launch(part: &mut MemoryPart, id: i64, start_ns: i64, gpu_ns: i64) {
    let (name, correlation_id) = (part.writer.name("launch"), Some(id));
    part.push(ApiCall {
        name,
        start_ns,
        duration_ns: 1,
        thread: THREAD,
        correlation_id,
        ..Default::default()
    });
    part.push(Kernel { name, start_ns, duration_ns: gpu_ns, correlation_id, ..Default::default() });
}

fn summary(parts: impl IntoIterator<Item = MemoryPart>) -> Summary {
    summarize(&Run::in_memory(parts), &Filter::default()).unwrap()
}

/// Each path's depth and name, and its calls, own time, GPU time and faults.
fn tree(summary: &Summary) -> Vec<(usize, &str, [u64; 4])> {
    let rows = summary.region_tree.listing(usize::MAX).into_iter().map(|own| {
        let (path, faults) = (own.path, own.path.counted.events().next().unwrap().1.total());
        let gpu_ns = path.gpu_ns.unwrap_or(0);
        (
            own.depth,
            &*path.name,
            [path.calls, path.self_ns.unwrap(), gpu_ns, faults.unwrap() as u64],
        )
    });
    rows.collect()
}

#[test]
fn passes_find_parents_that_ended_many_chunks_later() {
    const STEPS: u64 = 50_000;
    let mut part = process(0, 0);
    for step in 0..STEPS as i64 {
        let (id, start_ns) = (1 + 3 * step, 10_000 * step);
        launch(&mut part, 2 * step, start_ns + 20, 3);
        pass(&mut part, "halo", (id + 1, Some(id)), start_ns + 10, 100);
        pass(&mut part, "solve", (id, Some(0)), start_ns, 1000);
        pass(&mut part, "halo", (id + 2, Some(0)), start_ns + 1000, 10);
        launch(&mut part, 2 * step + 1, start_ns + 2000, 4);
    }
    // Its start has drifted to after that of its first children.
    pass(&mut part, "main", (0, None), 15, 10_000 * STEPS as i64);
    let each_step = |figures: [u64; 4]| figures.map(|figure| figure * STEPS);
    assert_eq!(
        tree(&summary([part])),
        [
            (0, "main", [1, 8990 * STEPS, 7 * STEPS, 1]),
            (1, "solve", each_step([1, 900, 3, 1])),
            (2, "halo", each_step([1, 100, 3, 1])),
            (1, "halo", each_step([1, 10, 0, 1])),
        ]
    );
}

#[test]
fn a_pass_whose_parent_never_ended_stands_at_the_top() {
    let mut part = process(0, 0);
    pass(&mut part, "orphan", (2, Some(1)), 20, 10);
    pass(&mut part, "child", (3, Some(0)), 50, 20);
    pass(&mut part, "main", (0, None), 0, 100);
    assert_eq!(
        tree(&summary([part])),
        [(0, "main", [1, 80, 0, 1]), (1, "child", [1, 20, 0, 1]), (0, "orphan", [1, 10, 0, 1])]
    );
}

#[test]
fn a_slow_repeat_is_no_imbalance() {
    let parts = [(0, 0, 100), (1, 0, 100), (0, 1, 300), (1, 1, 300)].map(|(rank, repeat, ns)| {
        let mut part = process(rank, repeat);
        pass(&mut part, "main", (0, None), 0, ns);
        part
    });
    let imbalance = summary(parts).regions[0].across_ranks.unwrap();
    assert_eq!((imbalance.members, imbalance.max_over_mean()), (2, 1.0));
}
