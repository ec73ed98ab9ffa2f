//! What `selftest` found.

use serde_json::json;

use crate::back_end::text::paragraph;

/// That of `probe_memory`.
const NAME_WIDTH: usize = 12;

/// The result of one check.
pub struct SelftestRow {
    /// What was checked.
    pub name: String,
    /// The model of GPU that it was checked on, if any.
    pub gpu: Option<String>,
    /// What was found if it works, and otherwise what went wrong.
    pub outcome: Result<String, String>,
}

impl SelftestRow {
    fn detail(&self) -> &str {
        self.outcome.as_ref().unwrap_or_else(|cause| cause)
    }
}

/// Lays rows out as they come, under a heading for each GPU.
pub struct SelftestTable {
    /// It is taken by the first row.
    title: Option<String>,
    gpu: Option<String>,
}

impl SelftestTable {
    /// `machine` gives the versions of latchprof and of the system.
    pub fn new(machine: String) -> Self {
        Self { title: Some(machine), gpu: None }
    }

    /// The next row, after any heading that is due.
    pub fn lines_of(&mut self, row: &SelftestRow) -> String {
        let mut text = self.title.take().map_or(String::new(), |title| paragraph("", &title));
        if self.gpu != row.gpu {
            self.gpu.clone_from(&row.gpu);
            text.push('\n');
            text.extend(row.gpu.iter().map(|gpu| paragraph("", gpu)));
        }
        let verdict = if row.outcome.is_ok() { "yes" } else { "NO " };
        text + &paragraph(&format!("{verdict}  {:NAME_WIDTH$}  ", row.name), row.detail())
    }
}

/// The rows for programs.
pub fn selftest_json(machine: &str, rows: &[SelftestRow]) -> String {
    let check = |row: &SelftestRow| {
        json!({
            "name": row.name,
            "gpu": row.gpu,
            "works": row.outcome.is_ok(),
            "detail": row.detail(),
        })
    };
    let checks: Vec<_> = rows.iter().map(check).collect();
    format!("{:#}\n", json!({ "schema": 1, "warnings": [], "machine": machine, "checks": checks }))
}
