//! On which models of GPU a process's kernels may be probed.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use latchprof_run::Origin;
use rustc_hash::FxHashMap;

use super::Admission;
use super::agent::Agent;

/// The answers of an [`Admission`] for one process.
#[derive(Default)]
pub struct Admitted {
    by_model: FxHashMap<u64, Result<(), String>>,
    /// Setting it ends the wait for an answer.
    pub is_cancelled: Arc<AtomicBool>,
}

impl Admitted {
    /// One with no answers yet, for another [`Admission`], which is cancelled together with this.
    pub fn another(&self) -> Self {
        Self { by_model: FxHashMap::default(), is_cancelled: self.is_cancelled.clone() }
    }

    /// Asks once for each model. A thread of the process that has just loaded code waits meanwhile.
    pub fn check(
        &mut self,
        admission: &dyn Admission,
        agent: &Agent,
        model: u64,
        origin: Origin,
    ) -> Result<(), String> {
        let (process, is_cancelled) = (agent.process, &*self.is_cancelled);
        let ask = || {
            std::thread::scope(|scope| {
                let asking = scope.spawn(|| admission.admit(process, model, origin, is_cancelled));
                agent.rest_until(|| asking.is_finished());
                asking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        };
        self.by_model.entry(model).or_insert_with(ask).clone()
    }

    pub fn has_refused(&self) -> bool {
        self.by_model.values().any(Result::is_err)
    }
}
