//! Which dispatches `--gpu-id`, `-d` and `-k` choose.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use latchprof_analysis::metrics::{Launch, rank};
use latchprof_render::rocprof_compute::Workload;

use super::arguments::{Rows, Source};

/// One `-k` for several workloads means the same kernels in each, whatever their rank there.
fn kernels(
    source: &Source,
    ranks: &[Arc<str>],
    baseline: Option<&Workload>,
    warnings: &mut Vec<String>,
) -> Result<BTreeSet<Arc<str>>> {
    let baseline = baseline.map(|baseline| &baseline.marked);
    let is_here = |names: &&BTreeSet<_>| names.iter().all(|name| ranks.contains(name));
    if let Some(same) = baseline.filter(|_| source.are_ranks_shared).filter(is_here) {
        return Ok(same.clone());
    }
    let named = |&place: &usize| {
        ranks.get(place).cloned().with_context(|| {
            format!("-k {place} is past the last kernel, {}; see --list-stats", ranks.len() - 1)
        })
    };
    let names = source.ranks.iter().map(named).collect::<Result<_>>()?;
    if baseline.is_some_and(|baseline| *baseline != names) {
        warnings.push("-k chooses other kernels than in the baseline; see table 0.1.".into());
    }
    Ok(names)
}

pub fn choose(
    source: &Source,
    mut launches: Vec<Launch>,
    baseline: Option<&Workload>,
    warnings: &mut Vec<String>,
) -> Result<Workload> {
    let (gpus, last) = (
        launches.iter().filter_map(|launch| launch.gpu).collect::<BTreeSet<_>>(),
        launches.len() - 1,
    );
    if let Some(unknown) = source.gpus.iter().find(|gpu| !gpus.contains(gpu)) {
        let known: Vec<_> = gpus.iter().map(i64::to_string).collect();
        bail!("there is no GPU {unknown}; the workload has: {}", known.join(", "));
    }
    launches.retain(|launch| {
        source.gpus.is_empty() || source.gpus.iter().any(|&id| launch.gpu == Some(id))
    });
    let ranks: Vec<_> = rank(&launches).into_iter().map(|stats| stats.kernel).collect();
    let marked = kernels(source, &ranks, baseline, warnings)?;

    let mut rows = BTreeSet::new();
    for &word in &source.rows {
        let (Rows::One(row) | Rows::After(row)) = word;
        ensure!(row <= last, "-d {row} is past the last dispatch, {last}; see --list-stats");
        rows.extend(if matches!(word, Rows::One(_)) { row..=row } else { row + 1..=last });
    }
    launches.retain(|launch| source.rows.is_empty() || rows.contains(&launch.row));
    let kernels = rank(&launches);
    launches.retain(|launch| marked.is_empty() || marked.contains(&launch.kernel));
    ensure!(
        !launches.is_empty(),
        "no dispatch passes all of -k, -d and --gpu-id; see --list-stats"
    );
    let label = source.path.display().to_string();
    Ok(Workload { label, ranks, kernels, marked, launches, metrics: None })
}

/// A warning, if the figures will mix kernels that the user did not name.
pub fn pooling(workload: &Workload) -> Option<String> {
    let kernels = workload.kernels.len();
    (kernels > 1 && workload.marked.is_empty()).then(|| {
        format!(
            "These metrics pool {kernels} kernels, as rocprof-compute's do. Choose one with -k, or \
            see each with `latchprof report`."
        )
    })
}
