//! The options that narrow a run, which `report`, `compare` and `export` share.

use latchprof_run::Selection;

use crate::output::wrong_usage;
use crate::record::parse_time;

pub const HEADING: &str = "Part of the run";

/// All but `--to`, by which `export` also takes its format.
#[derive(clap::Args)]
pub struct Narrowing {
    /// Only this rank. Repeatable
    #[arg(long, value_name = "N", value_delimiter = ',', help_heading = HEADING)]
    rank: Vec<u32>,
    /// Only this process. Repeatable
    #[arg(long, value_name = "N", value_delimiter = ',', help_heading = HEADING)]
    pid: Vec<u32>,
    /// Only this thread, and the GPU work that it launched. Repeatable
    #[arg(long, value_name = "N", value_delimiter = ',', help_heading = HEADING)]
    thread: Vec<i64>,
    /// Only what came after this time from the start of the run, like 2s
    #[arg(long, value_name = "TIME", value_parser = parse_ns, help_heading = HEADING)]
    from: Option<i64>,
}

pub fn parse_ns(text: &str) -> Result<i64, String> {
    Ok(parse_time(text)?.as_nanos().try_into().unwrap_or(i64::MAX))
}

impl Narrowing {
    pub fn until(&self, to_ns: Option<i64>) -> Selection {
        if to_ns.is_some_and(|to_ns| to_ns <= self.from.unwrap_or(0)) {
            wrong_usage("--to must be later than --from; both count from the start of the run");
        }
        Selection {
            from_ns: self.from,
            to_ns,
            ranks: self.rank.clone(),
            pids: self.pid.clone(),
            threads: self.thread.clone(),
            spans_runs: false,
        }
    }
}
