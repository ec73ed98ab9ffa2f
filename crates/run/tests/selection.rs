//! Narrowed parts, with rows whose fate is known by construction.

use latchprof_run::tables::{Counter, Kernel, Region, RegionValue};
use latchprof_run::{Names, Part, PartInfo, PartWriter, Row, Run, Selection, Table};

/// Number `n` of each of its 10 kernels and regions lasts from `10 n` for 8, and has the count `n`.
fn run(start_ns: i64) -> Run {
    let mut writer = PartWriter::new(PartInfo { start_ns, end_ns: 100, ..Default::default() });
    let name = writer.name("name");
    for number in 0..10 {
        let (start_ns, duration_ns, id) = (10 * number, 8, Some(number));
        writer.push(Kernel { name, start_ns, duration_ns, dispatch_id: id, ..Default::default() });
        writer.push(Counter { dispatch_id: id, value: number as f64, ..Default::default() });
        let start_ns = Some(start_ns);
        writer.push(Region { name, start_ns, duration_ns, region_id: id, ..Default::default() });
        writer.push(RegionValue { region_id: number, value: number, ..Default::default() });
    }
    Run::in_memory([writer])
}

fn column<R: Row, T>(part: &Part, table: Table, cell: impl Fn(R) -> T) -> Vec<T> {
    let mut cells = Vec::new();
    part.scan(table, &mut Names::default(), |row, _| cells.push(cell(row))).unwrap();
    cells
}

fn kernels(part: &Part) -> Vec<(i64, i64)> {
    column(part, Table::Kernels, |row: Kernel| (row.start_ns, row.duration_ns))
}

#[test]
fn counts_are_kept_only_for_what_is_wholly_in_the_window() {
    let window = Selection { from_ns: Some(25), to_ns: Some(53), ..Default::default() };
    let part = run(0).narrowed(&window).unwrap().part(0).unwrap().unwrap();
    assert_eq!(kernels(&part), [(25, 3), (30, 8), (40, 8), (50, 3)]);
    assert_eq!(kernels(&part.without_cut_rows()), [(30, 8), (40, 8)]);
    assert_eq!(column(&part, Table::Counters, |row: Counter| row.value), [3.0, 4.0]);
    assert_eq!(column(&part, Table::RegionValues, |row: RegionValue| row.value), [3, 4]);
}

#[test]
fn rows_from_before_a_part_s_start_can_be_clipped() {
    let part = run(85).part(0).unwrap().unwrap().clipped_at_start().unwrap();
    assert_eq!(kernels(&part), [(85, 3), (90, 8)]);
    assert_eq!((part.info.start_ns, part.info.excerpt.has_earlier_work), (85, true));
}
