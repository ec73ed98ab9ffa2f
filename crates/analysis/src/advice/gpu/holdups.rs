//! Advice on the places in the program at which the launching thread is while the GPU idles.

use latchprof_symbols::WaitReason;

use super::Job;
use crate::advice::input::{is_input, prepares_input};
use crate::advice::{Advice, Fault, Holdup};
use crate::{Activity, CodePlace, IdleCause, Summary};

/// Some work on the host is part of any job, so it is a fault only from this share of the wall time.
const HOST_WORK_SHARE: f64 = 0.5;

/// The function and line of a cause, if it has them.
fn code_of(cause: &IdleCause, summary: &Summary) -> Option<CodePlace> {
    let (function, source) = match &cause.activity {
        Activity::WaitingAt(code) => return Some(code.clone()),
        Activity::Python(code) => (&code.function, code.file.clone().zip(cause.line)),
        Activity::Function(name) => {
            let row = summary.functions.iter().find(|row| row.name == *name && !row.is_python);
            (name, row.and_then(|row| row.hottest_line.clone()))
        }
        _ => return None,
    };
    Some(CodePlace { function: function.clone(), source, is_own: true })
}

pub(super) fn is_wait(cause: &IdleCause) -> bool {
    match &cause.activity {
        Activity::Python(code) => !code.is_running,
        other => matches!(other, Activity::WaitingAt(_)),
    }
}

/// Whether the thread ran the program's own code, and not an operator's way to its launch.
fn is_own_work(cause: &IdleCause) -> bool {
    match &cause.activity {
        Activity::Python(code) => code.is_running,
        other => matches!(other, Activity::Function(_)),
    }
}

impl Job<'_> {
    pub(super) fn is_for_input(&self, cause: &IdleCause) -> bool {
        if matches!(cause.activity, Activity::Call(_) | Activity::Queued) {
            return false;
        }
        let code = code_of(cause, self.summary);
        let waits_there = self
            .summary
            .wall_time
            .waits()
            .filter(|(_, place)| is_wait(cause) && Some(&place.code) == code.as_ref());
        let is_named = if is_own_work(cause) { prepares_input } else { is_input };
        let mut functions = code.iter().map(|code| &code.function).chain(&cause.callers);
        cause.region.as_deref().is_some_and(is_input)
            || functions.any(|name| is_named(name))
            || waits_there.take(1).any(|(_, place)| {
                place.reason == WaitReason::Input || place.call.as_deref().is_some_and(is_input)
            })
    }

    /// Advice on the causes that are `wanted`, at the place of the longest of them.
    fn holdup(
        &self,
        fault: fn(Holdup) -> Fault,
        wanted: impl Fn(&IdleCause) -> bool,
    ) -> Option<Advice> {
        let sound = || self.idle.causes.iter().filter(|it| wanted(it) && !it.has_few_samples());
        let longest = sound().next()?;
        let code = sound().take(2).find_map(|cause| code_of(cause, self.summary));
        let holdup = Holdup { code, region: longest.region.clone(), idles_gpu: true };
        let mut advice = self.advice(fault(holdup), self.idle.ns_of(&wanted), 0);
        // Time that has no place may have been spent there too, but hardly more than was seen there.
        let has_no_place =
            |it: &IdleCause| matches!(it.activity, Activity::Unplaced | Activity::WaitingForCore);
        let unplaced_ns =
            self.idle.ns_of(|cause| has_no_place(cause) && !wanted(cause)).min(advice.cost_ns);
        advice.gain_ns = advice.gain_ns.saturating_add(unplaced_ns).min(self.gpu.idle_ns);
        Some(advice)
    }

    pub(super) fn input(&self) -> Option<Advice> {
        self.holdup(Fault::Input, |cause| self.is_for_input(cause))
    }

    /// Advice on the one place with most idle time, among the causes that are `wanted`.
    fn longest_place(
        &self,
        fault: fn(Holdup) -> Fault,
        wanted: fn(&IdleCause) -> bool,
    ) -> Option<Advice> {
        let longest = self.idle.causes.iter().find(|it| wanted(it) && !self.is_for_input(it))?;
        self.holdup(fault, |cause| cause.activity == longest.activity)
    }

    pub(super) fn host_wait(&self) -> Option<Advice> {
        let advice = self.longest_place(Fault::HostWait, is_wait)?;
        let Fault::HostWait(Holdup { code: Some(code), .. }) = &advice.fault else { return None };
        let (_, place) = self.summary.wall_time.waits().find(|(_, place)| place.code == *code)?;
        let is_python = code.source.as_ref().is_some_and(|(file, _)| file.ends_with(".py"));
        let can_be_moved = match place.reason {
            WaitReason::Mpi | WaitReason::Gpu | WaitReason::PageOrStop => false,
            // OpenCL and OpenMP wait for the GPU by waiting for a thread of their own.
            WaitReason::Thread | WaitReason::Lock => {
                is_python || place.call.as_deref().is_some_and(|call| call.contains("pthread_"))
            }
            _ => true,
        };
        (code.is_own && can_be_moved).then_some(advice)
    }

    pub(super) fn host_work(&self) -> Option<Advice> {
        let advice = self.longest_place(Fault::HostWork, is_own_work)?;
        (advice.cost_ns as f64 >= HOST_WORK_SHARE * advice.whole_ns as f64).then_some(advice)
    }
}
