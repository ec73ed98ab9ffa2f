//! The catalogue of metrics, for `list metrics`.

use latchprof_metrics::{Arch, Better, Formula, Listed};
use serde_json::{Value, json};

use crate::back_end::text::paragraph;

fn better(better: Better) -> &'static str {
    if better == Better::Higher { "higher" } else { "lower" }
}

/// For programs.
pub fn metric_list_json(arch: Arch, metrics: &[Listed]) -> String {
    let row = |listed @ Listed { metric, numbers }: &Listed| {
        json!({
            "id": metric.id,
            "compute_ids": numbers,
            "name": metric.name,
            "about": metric.about,
            "unit": metric.unit,
            "normalised": metric.is_count,
            "better": metric.better.map(better),
            "formula": metric.value.as_ref().map(Formula::to_string),
            "peak": metric.peak.as_ref().map(Formula::to_string),
            "counters": listed.counters(),
        })
    };
    let metrics: Value = metrics.iter().map(row).collect();
    format!(
        "{:#}\n",
        json!({ "schema": 1, "warnings": [], "arch": arch.name(), "metrics": metrics })
    )
}

/// For people.
pub fn metric_list_text(arch: Arch, metrics: &[Listed]) -> String {
    let entry = |listed @ Listed { metric, numbers }: &Listed| {
        let mut facts = vec![metric.name.clone()];
        facts.extend((!metric.unit.is_empty()).then(|| metric.unit.clone()));
        facts.extend(metric.is_count.then(|| "normalised".into()));
        facts.extend(metric.better.map(|way| format!("{} is better", better(way))));
        let ids = [std::slice::from_ref(&metric.id), numbers].concat();
        let mut text = paragraph("", &ids.join("  "));
        text += &paragraph("  ", format!("{}. {}", facts.join(", "), metric.about).trim());
        let Some(formula) = &metric.value else {
            return format!("{text}  {} cannot measure it.\n", arch.name());
        };
        text += &paragraph("  value     ", &formula.to_string());
        text.extend(metric.peak.iter().map(|peak| paragraph("  peak      ", &peak.to_string())));
        let counters = listed.counters();
        text.extend((!counters.is_empty()).then(|| paragraph("  counters  ", &counters.join(" "))));
        text
    };
    let heading =
        format!("Metrics for {}: {} (--arch chooses another GPU)\n", arch.name(), metrics.len());
    [heading].into_iter().chain(metrics.iter().map(entry)).collect::<Vec<_>>().join("\n")
}
