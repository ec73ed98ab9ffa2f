//! What a reader must know before trusting the metrics.

use std::collections::BTreeSet;

use super::Metrics;

const NAMED: usize = 3;

pub fn about(metrics: &Metrics, has_gaps: bool) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut above = Vec::new();
    for line in metrics.lines().iter().filter(|line| !line.is_repeated) {
        let values = metrics.kernels.iter().map(|kernel| kernel.value(line));
        let shares = values
            .filter(|value| value.is_above_peak())
            .filter_map(|value| value.percent_of_peak());
        above.extend(shares.reduce(f64::max).map(|share| (share, &metrics.metric(line).id)));
    }
    above.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut seen = BTreeSet::new();
    above.retain(|(_, id)| seen.insert(*id));
    if !above.is_empty() {
        let named: Vec<_> =
            above.iter().map(|(share, id)| format!("{id} at {share:.1}%")).collect();
        warnings.push(format!(
            "Above its peak, in some kernel: {}. Counts from different passes can disagree, above \
            all in short kernels; a large excess means that the GPU's description is wrong.",
            latchprof_text::some_of(&named, NAMED)
        ));
    }
    if has_gaps {
        warnings.push(
            "Not every dispatch has every counter. A metric is from the dispatches that have all \
            of its counters. Where none does, it mixes dispatches, so holds only if they are alike."
                .into(),
        );
    }
    let (recorded, all) =
        (metrics.means.channels(), metrics.machine.value("l2_channels").unwrap_or(0.0));
    let are_shown =
        metrics.selection.is_given() && metrics.lines().iter().any(|line| line.channel.is_some());
    if are_shown && (1..all as usize).contains(&recorded) {
        warnings
            .push(format!("Only {recorded} of the {all} L2 channels were recorded one by one."));
    }
    warnings
}
