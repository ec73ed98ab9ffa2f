//! rocprofv3's `*_stats.csv`, with its ways of rounding.

use latchprof_analysis::{Figures, Timed};
use latchprof_text::CsvText;

pub const HEADINGS: &str = "Name,Calls,TotalDurationNs,AverageNs,Percentage,MinNs,MaxNs,StdDev";

/// As C++ streams write it, with two digits of exponent.
pub fn scientific(value: f64, decimals: usize) -> String {
    let text = format!("{value:.decimals$e}");
    let parts = text
        .split_once('e')
        .and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse::<i32>().ok()?)));
    parts.map_or(text.clone(), |(mantissa, exponent)| format!("{mantissa}e{exponent:+03}"))
}

/// Fixed above `small`, and scientific below.
pub fn real(value: f64, small: f64) -> String {
    if value >= small { format!("{value:.6}") } else { scientific(value, 8) }
}

fn percentage(value: f64) -> String {
    match value {
        1.0.. => format!("{value:.2}"),
        0.01.. => format!("{value:.4}"),
        _ => scientific(value, 3),
    }
}

/// A line for each of `rows`.
pub fn lines(rows: &[Timed]) -> impl Iterator<Item = String> {
    let whole: f64 = rows.iter().filter_map(|row| row.figures.total).map(|ns| ns as f64).sum();
    rows.iter().map(move |row| {
        let Figures { calls, total, min, max, deviation, .. } = row.figures;
        let share =
            total.map(|ns| percentage(100.0 * ns as f64 / whole.max(1.0))).unwrap_or_default();
        let [total, min, max] =
            [total, min, max].map(|ns| ns.map(|ns| ns.to_string()).unwrap_or_default());
        let [mean, deviation] = [row.figures.mean(), deviation]
            .map(|ns| ns.map(|ns| real(ns, 0.01)).unwrap_or_default());
        format!("{},{calls},{total},{mean},{share},{min},{max},{deviation}", CsvText(&row.name))
    })
}
