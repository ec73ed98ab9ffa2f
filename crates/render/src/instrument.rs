//! What became of each kernel, for `instrument`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use latchprof_amdgpu::Outcome;
use latchprof_symbols::demangle;
use serde_json::json;

use crate::back_end::text::paragraph;
use crate::names::shorten;
use crate::units::count;

const MOST_NAMED: usize = 10;
const NAME_WIDTH: usize = 66;

/// Takes outcomes as they come, since a library can have a hundred thousand.
#[derive(Default)]
pub struct Outcomes {
    /// For each GPU: how many were rewritten, and how many were not.
    by_target: BTreeMap<String, [u64; 2]>,
    /// For those that were skipped, lost occupancy, or call what is not probed: how many, and the first.
    remarks: [(u64, Vec<String>); 3],
}

impl Outcomes {
    /// Also writes its row of the JSON to `json`.
    pub fn add(
        &mut self,
        target: &str,
        Outcome { symbol, result }: &Outcome,
        json: Option<&mut impl Write>,
    ) -> io::Result<()> {
        let (is_first, success) = (self.by_target.is_empty(), result.as_ref().ok());
        self.by_target.entry(target.into()).or_default()[usize::from(result.is_err())] += 1;
        let waves = success.map(|done| done.occupancy.map(|fit| fit.waves));
        let remarks = [
            result.as_ref().err().map(|why| format!(": {why}")),
            waves
                .filter(|[old, new]| new < old)
                .map(|[old, new]| format!(": from {old} waves in a SIMD to {new}")),
            success.filter(|done| done.has_unprobed_calls).map(|_| String::new()),
        ];
        for ((all, first), remark) in self.remarks.iter_mut().zip(remarks) {
            *all += u64::from(remark.is_some());
            let remark = remark.filter(|_| first.len() < MOST_NAMED);
            first.extend(remark.map(|remark| {
                format!("{} ({target}){remark}", shorten(&demangle(symbol), NAME_WIDTH))
            }));
        }
        let Some(out) = json else { return Ok(()) };
        let row = json!({
            "name": demangle(symbol),
            "symbol": symbol,
            "target": target,
            "status": if result.is_ok() { "instrumented" } else { "skipped" },
            "reason": result.as_ref().err().map(ToString::to_string),
            "waves_per_simd": waves.map(|[_, new]| new),
            "original_waves_per_simd": waves.map(|[old, _]| old),
            "has_unprobed_calls": success.map(|done| done.has_unprobed_calls),
        });
        write!(out, "{}{row}", if is_first { "" } else { "," })
    }

    /// How many kernels were rewritten, and how many were not.
    pub fn totals(&self) -> [u64; 2] {
        [0, 1].map(|kind| self.by_target.values().map(|counts| counts[kind]).sum())
    }

    /// The first kernel that was left as it was, with the reason.
    pub fn first_refusal(&self) -> Option<&str> {
        let [(_, skipped), ..] = &self.remarks;
        skipped.first().map(String::as_str)
    }

    fn headings(&self) -> impl Iterator<Item = (String, &(u64, Vec<String>))> {
        let headings =
            ["Left as they were", "With less occupancy", "Calling functions that are not probed"];
        let used = headings.into_iter().zip(&self.remarks).filter(|(_, (all, _))| *all > 0);
        used.map(|(text, remark)| (format!("{text}: {}", count(remark.0)), remark))
    }

    /// What comes before and after the rows of the JSON.
    pub fn json_frame(&self) -> [String; 2] {
        let warnings: Vec<_> =
            self.headings().map(|(heading, _)| format!("{heading} of the kernels.")).collect();
        [format!("{{\"schema\":1,\"warnings\":{},\"kernels\":[", json!(warnings)), "]}\n".into()]
    }

    /// For people.
    pub fn text(&self) -> String {
        let mut text = String::new();
        for (target, [done, skipped]) in &self.by_target {
            text += &paragraph(
                "",
                &format!(
                    "{target}: {} of {} kernels instrumented",
                    count(*done),
                    count(done + skipped)
                ),
            );
        }
        for (heading, (all, first)) in self.headings() {
            text += &format!("\n{heading}\n");
            text.extend(first.iter().map(|remark| paragraph("  - ", remark)));
            text.extend((*all > first.len() as u64).then_some("  … and more (JSON has all)\n"));
        }
        text
    }
}
