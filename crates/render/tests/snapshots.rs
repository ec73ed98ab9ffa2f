//! Whole reports and comparisons of a made-up job, whose figures can be worked out from its layout.
//! After a deliberate change, `INSTA_UPDATE=always cargo test -p latchprof-render` stores the new ones.

use insta::assert_snapshot;
use latchprof_analysis::compare::{Settings, Side, compare};
use latchprof_analysis::{Filter, summarize};
use latchprof_render::{
    Length, Pictures, compare_csv, comparison, report, report_csv, report_json,
};
use latchprof_run::tables::{ApiCall, Frame, Kernel, Location, MemoryCopy, Region, Sample, Stack};
use latchprof_run::{PartInfo, PartWriter, Run};

const MS: i64 = 1_000_000;
const STEPS: i64 = 10;
const GEMM: &str = "void blas::gemm<float, 128>(float const*, float const*, float*, int, int, int)";

/// Each step of 100 ms loads for 20, copies 8 MB in 4, and runs `gemm_ms` of GEMM and 10 of ReLU.
fn rank(rank: u32, gemm_ms: i64) -> PartWriter {
    let mut part = PartWriter::new(PartInfo {
        host: "node1".into(),
        pid: Some(100 + rank),
        rank: Some(rank),
        command: vec!["./train".into(), "two words".into()],
        end_ns: STEPS * 100 * MS,
        sample_period_ns: Some(MS),
        samples_include_kernel: true,
        gpu_traced: true,
        complete: true,
        ..Default::default()
    });
    let (gpu, thread) = (Some(rank.into()), Some(1));
    for (id, function) in [(1, "main"), (2, "decode_image")] {
        let (module, function) = (Some(part.name("train")), part.name(function));
        part.push(Location { location_id: id, module, address: Some(id) });
        part.push(Frame { location_id: id, function, ..Frame::default() });
        part.push(Stack { stack_id: id, parent_id: (id > 1).then_some(1), location_id: id });
    }
    for step in 0..STEPS {
        let at = |ms: i64| (100 * step + ms) * MS;
        for (name, ms) in [("step", 100), ("load | <b>", 20)] {
            let (name, start_ns) = (part.name(name), Some(at(0)));
            part.push(Region {
                name,
                start_ns,
                duration_ns: ms * MS,
                thread,
                ..Default::default()
            });
        }
        (0..20).for_each(|ms| part.push(Sample { time_ns: at(ms), thread: 1, stack_id: 2 }));
        let name = part.name("HostToDevice");
        let copy = MemoryCopy {
            name,
            start_ns: at(20),
            duration_ns: 4 * MS,
            gpu,
            thread,
            ..Default::default()
        };
        part.push(MemoryCopy { bytes: Some(8_000_000), ..copy });
        for (kernel, start, ms) in [(GEMM, 25, gemm_ms), ("relu(float*)", 25 + gemm_ms, 10)] {
            let correlation_id = Some(at(start));
            let name = part.name("hipLaunchKernel");
            let call =
                ApiCall { name, start_ns: at(start - 1), duration_ns: MS, ..Default::default() };
            part.push(ApiCall { thread, correlation_id, ..call });
            let name = part.name(kernel);
            let kernel =
                Kernel { name, start_ns: at(start), duration_ns: ms * MS, ..Default::default() };
            part.push(Kernel { gpu, thread, correlation_id, ..kernel });
        }
    }
    part
}

fn no_pictures() -> Pictures {
    Pictures::new(2, |_| None)
}

/// A page without its style and scripts, with a line for each row.
fn main_element(page: &str) -> String {
    let (start, end) = (page.find("<main>").unwrap(), page.find("</main>").unwrap());
    page[start..end].replace("<tr", "\n<tr").replace("<section", "\n<section")
}

#[test]
fn a_report_in_each_format() {
    let summary =
        summarize(&Run::in_memory([rank(0, 30), rank(1, 60)]), &Filter::default()).unwrap();
    let pictures = no_pictures();
    let document = report("job.run", &summary, &pictures, Length::Brief);
    assert_snapshot!("report_text", document.to_text());
    assert_snapshot!("report_markdown", document.to_markdown());
    assert_snapshot!("report_html", main_element(&document.to_html()));
    assert_snapshot!("report_csv", report_csv(&summary, None));
    assert_snapshot!("report_json", report_json(&summary, Some(1)));
}

#[test]
fn a_comparison_in_each_format() {
    let mut sides = [("old", 30), ("new", 45)].map(|(label, gemm_ms)| {
        let mut side = Side::new(label.into(), &Filter::default());
        side.add(&Run::in_memory([rank(0, gemm_ms)]), &Filter::default()).unwrap();
        side
    });
    let settings = Settings { noise_floor: 0.05, fail_above: Some(0.05), ..Default::default() };
    let (compared, pictures) = (compare(&mut sides, &settings).unwrap(), no_pictures());
    let document = comparison(&compared, &sides, &pictures, Length::Top(3));
    assert_snapshot!("compare_text", document.to_text());
    assert_snapshot!("compare_markdown", document.to_markdown());
    // The last digits of an interval depend on the platform's logarithm, so only the header is kept.
    assert_snapshot!("compare_csv_header", compare_csv(&compared, None).lines().next().unwrap());
}
