//! Block 0: the lists of kernels and of dispatches.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use latchprof_analysis::metrics::{Launch, Ranked};

use super::frame::{Cell, Frame};
use super::{Style, Workload};

/// Kernels are paired by name, and numbered as `-k` counts the baseline's.
pub fn kernels(workloads: &[Workload], Style { decimals, time: (unit, ns), rows }: Style) -> Frame {
    let by_name: Vec<HashMap<_, _>> = (workloads.iter())
        .map(|workload| workload.kernels.iter().map(|stats| (&stats.kernel, stats)).collect())
        .collect();
    let ranks: HashMap<_, _> = workloads[0].ranks.iter().zip(0..).collect();
    let marks = |name: &Arc<str>| -> Vec<usize> {
        (1..=workloads.len()).filter(|number| workloads[number - 1].marked.contains(name)).collect()
    };
    let has_marks = workloads.iter().any(|workload| !workload.marked.is_empty());
    let row = |name: &Arc<str>| {
        let each = |figure: &dyn Fn(&Ranked) -> Option<f64>| {
            Cell::Figures(by_name.iter().map(|kernels| figure(kernels.get(name)?)).collect())
        };
        let mark = match marks(name) {
            all if all.len() == workloads.len() => "*".into(),
            some => some.iter().map(|number| format!("*[{number}]")).collect(),
        };
        let mut cells = vec![
            Cell::Text(ranks.get(name).map_or(String::new(), usize::to_string)),
            Cell::Text(name.to_string()),
            each(&|stats| Some(stats.count as f64)),
            each(&|stats| Some(stats.total_ns? / ns)),
            each(&|stats| Some(stats.mean_ns? / ns)),
            each(&|stats| Some(stats.median_ns? / ns)),
            each(&|stats| stats.percent),
        ];
        cells.extend(has_marks.then_some(Cell::Text(mark)));
        cells
    };
    let mut seen = HashSet::new();
    let names = workloads.iter().flat_map(|workload| workload.kernels.iter().enumerate());
    let names = names.filter(|(place, stats)| {
        (*place < rows || !marks(&stats.kernel).is_empty()) && seen.insert(&stats.kernel)
    });
    let mut headings = ["", "Kernel_Name", "Count"].map(String::from).to_vec();
    headings.extend(["Sum", "Mean", "Median"].map(|figure| format!("{figure}({unit})")));
    headings.push("Pct".into());
    headings.extend(has_marks.then(|| "S".into()));
    let rows = names.map(|(_, stats)| row(&stats.kernel)).collect();
    Frame { number: "0.1".into(), title: "Top Kernels".into(), headings, rows, decimals }
}

/// The baseline's, numbered as `-d` counts them.
pub fn dispatches(workloads: &[Workload], style: Style) -> Frame {
    let number = |value: Option<i64>| value.map_or(String::new(), |value| value.to_string());
    let row = |launch: &Launch| {
        [launch.row.to_string(), number(launch.id), launch.kernel.to_string(), number(launch.gpu)]
            .map(Cell::Text)
            .into()
    };
    Frame {
        number: "0.2".into(),
        title: "Dispatch List".into(),
        headings: ["", "Dispatch_ID", "Kernel_Name", "GPU_ID"].map(String::from).into(),
        rows: workloads[0].launches.iter().take(style.rows).map(row).collect(),
        decimals: 0,
    }
}
