//! The rows of `latchprof selftest`.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use latchprof_inject::Process;

use crate::answers::{self, GRAPH_LAUNCHES, LAUNCHES};
use crate::feature::Feature;
use crate::passes::Passes;
use crate::privacy::Privacy;
use crate::protocol::{Absent, GRAPH, Gpu, Order, Vendor};
use crate::trial::{Trials, Way};

/// The result of one check.
pub struct Check {
    /// What was checked.
    pub name: String,
    /// The model of GPU that it was checked on, if any.
    pub gpu: Option<String>,
    /// What was found if it works, and otherwise what went wrong.
    pub outcome: Result<String, String>,
}

/// The versions of latchprof and of Linux.
pub fn machine() -> String {
    let system = nix::sys::utsname::uname();
    let release = system.map(|system| system.release().display().to_string()).unwrap_or_default();
    format!("latchprof {} on Linux {release}", env!("CARGO_PKG_VERSION"))
}

/// Is given a check's name, its GPU and its outcome, and returns whether it passed.
type Note<'a> = &'a mut dyn FnMut(&str, Option<&Gpu>, Result<String>) -> bool;

fn check_gpu(trials: &Trials, gpu: &Gpu, passes: Option<&Passes>, note: Note) {
    let model = gpu.model;
    let alone = trials.run_alone(model, Order::Launch(1));
    if !note("kernel", Some(gpu), alone.map(|()| "It computes rightly with no profiler".into())) {
        for feature in Feature::all() {
            passes.iter().for_each(|passes| passes.note(model, feature, false));
        }
        return;
    }
    let traced = format!("{LAUNCHES} kernels with their sizes, times and calls, and 2 copies");
    let by_launch = answers::tracing(trials, Way::Launch, model);
    note("tracing", Some(gpu), by_launch.map(|()| format!("{traced}, by launch")));
    let by_attach = answers::tracing(trials, Way::Attach, model);
    let by_attach = by_attach.map(|()| format!("{traced}, and right results after the detach"));
    let ways: &[Way] = match note("attach", Some(gpu), by_attach) {
        true => &[Way::Launch, Way::Attach],
        false => &[Way::Launch],
    };
    let in_each_way = |found: &str, check: &dyn Fn(Way) -> Result<()>| {
        ways.iter().try_for_each(|&way| check(way).context(way.words()))?;
        let words: Vec<_> = ways.iter().map(|way| way.words()).collect();
        Ok(format!("{found}, {}", words.join(" and ")))
    };
    let counted = format!("{} kernels counted and named", GRAPH_LAUNCHES as usize * GRAPH.len());
    note("graphs", Some(gpu), in_each_way(&counted, &|way| answers::graphs(trials, way, model)));
    for feature in Feature::all().filter(|_| trials.vendor == Vendor::Amd) {
        let outcome =
            in_each_way(feature.about(), &|way| answers::feature(trials, way, model, feature));
        // A feature that this GPU or its runtime does not have is no fault.
        let is_absent = outcome.as_ref().is_err_and(|error| error.is::<Absent>());
        let works = !is_absent && note(&feature.name(), Some(gpu), outcome);
        passes.iter().for_each(|passes| passes.note(model, feature, works));
    }
}

/// Makes every check on one GPU of each model, and gives each to `each` as it is made. With a
/// `job`, the test program is like that process. Each trial has `time_limit`.
pub fn check_all(
    job: Option<u32>,
    time_limit: Duration,
    mut each: impl FnMut(Check),
) -> Result<()> {
    let job = job.map(Process);
    if let Some(job) = job {
        ensure!(job.status().is_ok() && !job.is_ending(), "there is no process {job}");
    }
    let privacy = Privacy::new(job);
    let mut note = |name: &str, gpu: Option<&Gpu>, outcome: Result<String>| {
        let outcome = outcome.map_err(|error| privacy.describe(&error));
        let works = outcome.is_ok();
        each(Check { name: name.into(), gpu: gpu.map(Gpu::name), outcome });
        works
    };
    let mut absences = Vec::new();
    for (vendor, vendor_name) in [(Vendor::Amd, "AMD"), (Vendor::Nvidia, "NVIDIA")] {
        let trials = Trials { vendor, job, time_limit, is_cancelled: &AtomicBool::new(false) };
        match trials.survey() {
            Err(error) if error.is::<Absent>() => absences.push(format!("{vendor_name}: {error}")),
            Err(error) => _ = note("runtime", None, Err(error.context(vendor_name))),
            Ok((survey, passes)) => {
                note("runtime", None, Ok(survey.runtime));
                survey
                    .gpus
                    .iter()
                    .for_each(|gpu| check_gpu(&trials, gpu, passes.as_ref(), &mut note));
            }
        }
    }
    if let [amd, nvidia] = &absences[..] {
        note("runtime", None, Err(anyhow::anyhow!("No GPU was found. {amd}. {nvidia}")));
    }
    Ok(())
}
