//! From a job's recording to its files, a process at a time.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use latchprof_render::{count, printable};
use latchprof_run::{PartInfo, Run, Table};

use super::job::Job;
use super::placeholders::Placeholders;
use crate::output::{self, Warned, say};

/// What the files cannot say for themselves.
fn warnings(info: &PartInfo) -> impl Iterator<Item = String> {
    let lost = format!("{} events were lost, and are not in the files.", count(info.lost_events));
    let unreported = format!(
        "{} kernels had not been reported when recording ended, and are not in the files.",
        count(info.unreported_launches)
    );
    let counted = [(info.lost_events, lost), (info.unreported_launches, unreported)];
    info.warnings
        .iter()
        .cloned()
        .chain(counted.into_iter().filter(|kind| kind.0 > 0).map(|kind| kind.1))
}

fn summarise(job: &Job, run: &Run, prefix: &str) -> Result<()> {
    for part in run.parts().filter(|_| job.summary.is_wanted()) {
        let text = job.summary.text(&job.output.statistics(&part?)?);
        match &*job.summary_file.to_lowercase() {
            "stderr" => say(&text),
            "stdout" => output::deliver(&text, None)?,
            _ => {
                output::deliver(&text, Some(format!("{prefix}_{}.txt", job.summary_file).as_ref()))?
            }
        }
    }
    Ok(())
}

pub fn write(
    job: &Job,
    recording: &Path,
    placeholders: &Placeholders,
    warned: &mut Warned,
) -> Result<()> {
    let (run, mut taken) = (Run::open(recording)?, HashSet::<PathBuf>::new());
    let start_ns = run.infos()?.iter().map(|info| info.start_ns).min().unwrap_or(0);
    let mut is_any_chosen = false;
    for part in run.parts() {
        let part = part?;
        let (info, rank) = (&part.info, placeholders.rank(&part.info));
        if !job.ranks.is_empty()
            && rank.is_some_and(|rank| !job.ranks.iter().any(|range| range.contains(&rank)))
        {
            continue;
        }
        is_any_chosen = true;
        warned.say(warnings(info));
        if part.has(Table::UntimedKernels) {
            warned.say([
                "Some kernels have no time, and are not in the files. `latchprof record` counts them.",
            ]);
        }
        let is_due = |ns: i64| job.periods.include(ns.saturating_sub(start_ns).max(0) as u64);
        let counters = job.pmc.as_ref().map(|pmc| pmc.values(&part, warned)).transpose()?;
        let kept = job.selection.apply(&part, &counters.unwrap_or_default(), is_due)?;
        if kept.is_empty() {
            continue;
        }
        let mut prefix = Path::new(&placeholders.fill(&job.directory, info))
            .join(placeholders.fill(&job.file, info));
        while !taken.insert(prefix.clone()) {
            warned.say(["Several processes would have had the same files, so later ones have their id added. Put %pid% in -o."]);
            prefix.as_mut_os_string().push(format!("_{}", info.pid.unwrap_or(0)));
        }
        let (prefix, kept) = (prefix.to_string_lossy(), Run::in_memory([kept]));
        let (directory, stem) = prefix.split_at(prefix.rfind('/').map_or(0, |last| last + 1));
        let directory = Path::new(if directory.is_empty() { "." } else { directory });
        let paths = job.output.write(&kept, directory, stem);
        for path in paths.with_context(|| format!("cannot write {prefix}_*"))? {
            say(&format!("Wrote {}\n", printable(&path.to_string_lossy())));
        }
        summarise(job, &kept, &prefix)?;
    }
    if taken.is_empty() && is_any_chosen {
        warned.say([
            "No files were written, since nothing of the kinds asked for happened while recording.",
        ]);
    }
    Ok(())
}
