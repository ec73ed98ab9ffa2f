//! The tables of rocprofv3's `--summary` and its relatives.

use latchprof_analysis::Timed;
use regex::Regex;

use super::rocprofv3::Statistics;
use super::statistics::scientific;

/// Which tables are wanted.
pub struct Summary {
    /// One of all the domains together.
    pub of_all: bool,
    /// One for each domain.
    pub of_each: bool,
    /// Each gets a table of the domains that match it.
    pub groups: Vec<Regex>,
    /// Its name and nanoseconds.
    pub unit: (&'static str, f64),
    /// Makes a name safe to show.
    pub printable: fn(&str) -> String,
}

impl Summary {
    /// Whether there is any.
    pub fn is_wanted(&self) -> bool {
        self.of_all || self.of_each || !self.groups.is_empty()
    }

    /// Those of one process.
    pub fn text(&self, statistics: &Statistics) -> String {
        let all = || statistics.keys().map(String::as_str);
        let each = all().filter(|_| self.of_each).map(|domain| vec![domain]);
        let groups =
            self.groups.iter().map(|group| all().filter(|name| group.is_match(name)).collect());
        let titled =
            each.chain(groups).map(|group: Vec<_>| (group.join(" + ") + " SUMMARY", group));
        let whole = self.of_all.then(|| ("SUMMARY".into(), all().collect()));
        let tables = titled.chain(whole).filter(|(_, domains)| !domains.is_empty());
        tables.map(|(title, domains)| self.table(&title, &domains, statistics)).collect()
    }

    fn table(&self, title: &str, domains: &[&str], statistics: &Statistics) -> String {
        let rows =
            domains.iter().flat_map(|&name| statistics[name].iter().map(move |row| (name, row)));
        let mut rows: Vec<(&str, &Timed)> = rows.collect();
        rows.sort_by_key(|(_, row)| std::cmp::Reverse(row.figures.total));
        let whole_ns: f64 = rows.iter().map(|(_, row)| row.figures.total.unwrap_or(0) as f64).sum();
        let (unit, unit_ns) = self.unit;
        let timed = |heading| format!("{heading} ({unit})");
        let mut lines = vec![[
            "NAME".into(),
            "DOMAIN".into(),
            "CALLS".into(),
            timed("DURATION"),
            timed("AVERAGE"),
            "PERCENT (INC)".into(),
            timed("MIN"),
            timed("MAX"),
            "STDDEV".into(),
        ]];
        for (domain, Timed { name, figures, .. }) in rows {
            let exact = |ns: Option<u64>| (ns.unwrap_or(0) as f64 / unit_ns).to_string();
            let rounded = |ns: Option<f64>| scientific(ns.unwrap_or(0.0) / unit_ns, 3);
            lines.push([
                (self.printable)(name),
                domain.into(),
                figures.calls.to_string(),
                exact(figures.total),
                rounded(figures.mean()),
                format!("{:.6}", 100.0 * figures.total.unwrap_or(0) as f64 / whole_ns.max(1.0)),
                exact(figures.min),
                exact(figures.max),
                rounded(figures.deviation),
            ]);
        }
        let widths: [usize; 9] = std::array::from_fn(|column| {
            lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0)
        });
        let line = |cells: &[String; 9]| {
            let padded = cells.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
                let gap = " ".repeat(width - cell.chars().count());
                if column < 2 { format!("{cell}{gap}") } else { format!("{gap}{cell}") }
            });
            format!("| {} |\n", Vec::from_iter(padded).join(" | "))
        };
        let rule = widths.map(|width| "-".repeat(width + 2)).join("|");
        let body: String = lines[1..].iter().map(line).collect();
        format!("\nROCPROFV3 {title}:\n\n{}|{rule}|\n{body}\n", line(&lines[0]))
    }
}
