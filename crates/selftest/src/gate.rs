//! The check that a feature has to pass, like the job and on its model of GPU, before it goes in.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use latchprof_inject::Process;
use latchprof_record::Admission;
use latchprof_run::Origin;
use parking_lot::Mutex;

use crate::child::Deadline;
use crate::feature::Feature;
use crate::passes::Passes;
use crate::privacy::Privacy;
use crate::protocol::{Absent, Vendor};
use crate::trial::{Trials, Way};
use crate::{TIME_LIMIT, answers, code_object};

/// A job's first processes may have loaded the runtime and hidden all GPUs from themselves.
const MOST_PROCESSES_TRIED: usize = 4;

/// Decides whether one feature may be used on a job.
pub struct Gate {
    feature: Feature,
    /// Tells the user that a test begins, or has failed.
    announce: fn(&str),
    /// The cause of each failure, by [`Passes::key`] and the model. It is held during a test.
    failures: Mutex<HashMap<(String, u64), String>>,
    has_refused: AtomicBool,
}

fn like(job: Process, is_cancelled: &AtomicBool) -> Trials<'_> {
    Trials { vendor: Vendor::Amd, job: Some(job), time_limit: TIME_LIMIT, is_cancelled }
}

impl Gate {
    /// `announce` is given a sentence for the user when a test begins, and when one fails.
    pub fn new(feature: Feature, announce: fn(&str)) -> Self {
        Self { feature, announce, failures: Mutex::default(), has_refused: AtomicBool::new(false) }
    }

    /// Whether it has kept the feature out of any process.
    pub fn has_refused(&self) -> bool {
        self.has_refused.load(Relaxed)
    }

    fn refusal(&self, job: Process, error: &anyhow::Error) -> String {
        // No option could get round what is not there.
        if let Some(Absent(cause)) =
            error.downcast_ref().filter(|_| !matches!(self.feature, Feature::Probe(_)))
        {
            return cause.clone();
        }
        format!(
            "The {} did not pass its self-test, so the job's kernels are left alone: {}. \
            `latchprof selftest PID` shows more, and --no-selftest goes on anyway.",
            self.feature.noun(),
            Privacy::new(Some(job)).describe(error)
        )
    }

    /// Fails with the refusal.
    fn test(&self, trials: &Trials, passes: &Passes, model: u64, way: Way) -> Result<(), String> {
        let (mut failures, key) = (self.failures.lock(), (passes.key.clone(), model));
        if let Some(refusal) = failures.get(&key) {
            return Err(refusal.clone());
        } else if passes.has(model, self.feature) {
            return Ok(());
        }
        let _turn = passes.take_turn(Deadline::after(TIME_LIMIT, trials.is_cancelled));
        if passes.has(model, self.feature) {
            return Ok(());
        }
        (self.announce)(&format!(
            "Testing the {} in a process of its own, once for this model of GPU and runtime.",
            self.feature.noun()
        ));
        let outcome = answers::feature(trials, way, model, self.feature);
        passes.note(model, self.feature, outcome.is_ok());
        let job = trials.job.unwrap_or(Process::own());
        // A test that failed because its process has ended says nothing about the job's others.
        let is_telling = !trials.is_cancelled.load(Relaxed) && !job.is_ending();
        outcome.map_err(|error| self.refusal(job, &error)).inspect_err(|refusal| {
            failures.extend(is_telling.then(|| (key, refusal.clone())));
        })
    }

    /// Tests the feature for a job that has started this process, since it wants to count by itself.
    pub fn for_own_counting(&self, pid: u32, model: u64) -> Result<(), String> {
        // SAFETY: the default action is always sound. The job may ignore its children's ends.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        let _ = nix::sys::signal::SigSet::empty().thread_set_mask();
        self.admit(Process(pid), model, Origin::Launch, &AtomicBool::new(false))
    }

    /// Tests the feature before a running job is entered, unless it has passed with that runtime.
    /// Fails if no model passes. Which model a kernel is on is known only from inside the job, so
    /// [`Admission::admit`] still has the last word.
    pub fn before_attach(&self, pid: u32, with_children: bool) -> Result<(), String> {
        let (mut processes, mut next, mut tried) = (vec![Process(pid)], 0, 0);
        let is_cancelled = AtomicBool::new(false);
        while let Some(&job) = processes.get(next).filter(|_| tried < MOST_PROCESSES_TRIED) {
            next += 1;
            let children = job.children().into_iter().filter(|&child| child != Process::own());
            processes.extend(children.filter(|_| with_children));
            // If a process cannot be looked into, the attach explains why.
            let Ok(Some(passes)) = Passes::of(job) else { continue };
            if passes.has_any(self.feature) {
                return Ok(());
            }
            tried += 1;
            let trials = like(job, &is_cancelled);
            let mut gpus = match trials.survey() {
                Ok((survey, _)) => survey.gpus,
                Err(error) if error.is::<Absent>() || job.is_ending() => continue,
                Err(error) => return Err(self.refusal(job, &error)),
            };
            gpus.retain(|gpu| code_object(&gpu.architecture).is_some());
            let outcomes =
                gpus.iter().map(|gpu| self.test(&trials, &passes, gpu.model, Way::Attach));
            if let Some(outcome) = outcomes.reduce(Result::or) {
                return outcome;
            }
        }
        Ok(())
    }
}

impl Admission for Gate {
    fn admit(
        &self,
        job: Process,
        model: u64,
        origin: Origin,
        is_cancelled: &AtomicBool,
    ) -> Result<(), String> {
        let way = if origin == Origin::Attach { Way::Attach } else { Way::Launch };
        let passes = Passes::of(job).and_then(|passes| {
            passes.ok_or_else(|| anyhow::anyhow!("the job's runtime cannot be found"))
        });
        let outcome = match passes {
            Ok(passes) => self.test(&like(job, is_cancelled), &passes, model, way),
            Err(error) => Err(self.refusal(job, &error)),
        };
        outcome.inspect_err(|refusal| {
            if !is_cancelled.load(Relaxed)
                && !job.is_ending()
                && !self.has_refused.swap(true, Relaxed)
            {
                (self.announce)(refusal);
            }
        })
    }
}
