//! What `doctor` found.

use serde_json::json;

use crate::back_end::text::paragraph;

/// The result of one check.
pub struct Finding {
    /// What was checked.
    pub name: &'static str,
    /// What was found if it works, and otherwise the cause and the remedy.
    pub outcome: Result<String, String>,
}

impl Finding {
    fn detail(&self) -> &str {
        self.outcome.as_ref().unwrap_or_else(|cause| cause)
    }
}

/// A paragraph for each.
pub fn doctor_text(findings: &[Finding]) -> String {
    let width = findings.iter().map(|finding| finding.name.len()).max().unwrap_or(0);
    let line = |finding: &Finding| {
        let verdict = if finding.outcome.is_ok() { "yes" } else { "NO " };
        paragraph(&format!("{verdict}  {:width$}  ", finding.name), finding.detail())
    };
    findings.iter().map(line).collect()
}

/// The findings for programs.
pub fn doctor_json(findings: &[Finding]) -> String {
    let check = |finding: &Finding| json!({ "name": finding.name, "works": finding.outcome.is_ok(), "detail": finding.detail() });
    let checks: Vec<_> = findings.iter().map(check).collect();
    format!("{:#}\n", json!({ "schema": 1, "warnings": [], "checks": checks }))
}
