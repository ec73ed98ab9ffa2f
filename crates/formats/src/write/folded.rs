//! Sampled stacks as flame-graph tools take them: `outer;inner count`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use latchprof_analysis::{CallTree, Clock, TimedStack};
use latchprof_run::Run;

use super::Result;

/// The count is of samples for [`Clock::Cpu`], and of microseconds for [`Clock::Wall`].
pub fn write(run: &Run, clock: Clock, path: &Path) -> Result<()> {
    let mut stacks = BTreeMap::<String, u64>::new();
    for part in run.parts() {
        let part = part?;
        let tree = CallTree::load(&part)?;
        let unit_ns = match clock {
            Clock::Cpu => part.info.sample_period_ns.unwrap_or(0).max(1) as u64,
            Clock::Wall => 1000,
        };
        for TimedStack { functions, ns } in tree.timed_stacks(&part, clock)? {
            // The format has no escapes, and Rust's `[u8; 4]` has its separator.
            let plain = |function: &str| function.replace(';', ",").replace(char::is_control, " ");
            let path = Vec::from_iter(functions.iter().map(|function| plain(function))).join(";");
            let path = if functions.is_empty() { "[unknown]".into() } else { path };
            *stacks.entry(path).or_default() += ns / unit_ns;
        }
    }
    let mut out = BufWriter::new(File::create(path)?);
    stacks.iter().try_for_each(|(stack, count)| writeln!(out, "{stack} {count}"))?;
    Ok(out.flush()?)
}
