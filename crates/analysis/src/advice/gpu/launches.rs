//! Advice on kernels that take less time than their launches.

use latchprof_symbols::Library;

use super::Job;
use super::calls::Purpose;
use super::holdups::is_wait;
use crate::advice::{Advice, Fault, HOST_NOISE};
use crate::{Activity, CallSite, IdleCause, Timed};

const FEWEST_LAUNCHES: u64 = 50;
/// A kernel is small if it takes about as long as a framework needs to launch it.
const SMALL_KERNEL_NS: f64 = 25_000.0;
/// A longer gap has more in it than the work of launching.
const LAUNCH_GAP_NS: f64 = 250_000.0;
/// The most that a GPU takes to begin and end a kernel that does nothing.
const EMPTY_KERNEL_NS: u64 = 5000;

impl Job<'_> {
    /// The line that launches most of the small kernels.
    fn launch_site(&self, small: &[&Timed]) -> Option<CallSite> {
        let commonest = small.iter().max_by_key(|row| row.figures.calls)?;
        if let Some(launchers) = self.summary.operators.of_kernel(&commonest.name) {
            let operator = Some(launchers.operator.clone());
            return Some(CallSite { code: launchers.source.clone(), operator });
        }
        let call = self.rows(&[Purpose::Launch]).max_by_key(|row| row.figures.calls)?;
        self.summary.call_sites.of(&call.name).cloned()
    }

    pub(super) fn small_launches(&self, synchronisation: Option<&Advice>) -> Option<Advice> {
        let count = |rows: &[&Timed]| rows.iter().map(|row| row.figures.calls).sum::<u64>();
        let all = Vec::from_iter(self.summary.kernels());
        let mut small = all.clone();
        small.retain(|row| row.figures.median.is_some_and(|ns| ns <= SMALL_KERNEL_NS));
        let launches = count(&small) / self.processes;
        let calls = count(&Vec::from_iter(self.rows(&[Purpose::Launch])));
        let are_in_graphs = calls > 0 && calls < count(&all) / 2;
        // A wait after each launch is the fault then, and fusing would only hide it.
        let are_waited_for = matches!(
            synchronisation.map(|advice| &advice.fault),
            Some(Fault::Synchronisation(waits)) if waits.count >= launches / 2
        );
        if launches < FEWEST_LAUNCHES || count(&small) < count(&all) / 2 {
            return None;
        }
        if are_in_graphs || are_waited_for {
            return None;
        }
        let has_operators = !self.summary.operators.each.is_empty();
        let is_other_time = |cause: &IdleCause| match &cause.activity {
            Activity::Call(name) => {
                Library::of_call(name) == Some(Library::Mpi)
                    || matches!(Purpose::of(name), Some(Purpose::Allocate | Purpose::BlockingCopy))
            }
            Activity::Function(_) => !has_operators,
            _ => is_wait(cause) || self.is_for_input(cause),
        };
        let of_launching_ns = self.idle.total_ns - self.idle.ns_of(is_other_time);
        let gaps_ns = self.idle.ns_in_gaps_up_to(LAUNCH_GAP_NS).min(of_launching_ns);
        small.sort_by_key(|row| row.figures.median.map(|ns| ns as u64));
        let mut before = 0;
        let middle = small.iter().find(|row| {
            before += row.figures.calls;
            before >= count(&small) / 2
        });
        let kernel_ns = middle?.figures.median?;
        let site = self.launch_site(&small);
        // Fused kernels also begin and end fewer times.
        let empty_ns = small[0].figures.min.unwrap_or(0).min(EMPTY_KERNEL_NS) * launches;
        let mut advice =
            self.advice(Fault::SmallLaunches { launches, kernel_ns, site }, gaps_ns, 0);
        // A runtime that falls behind hands its launches over in batches, with longer gaps between.
        let is_launching = |cause: &IdleCause| match &cause.activity {
            Activity::Call(name) => Purpose::of(name) == Some(Purpose::Launch),
            other => *other == Activity::Queued,
        };
        let most_ns = gaps_ns.saturating_add(self.idle.ns_of(is_launching)).min(of_launching_ns);
        let gain_ns = (most_ns.saturating_add(empty_ns) as f64 * HOST_NOISE) as u64;
        advice.gain_ns =
            gain_ns.min(self.gpu.idle_ns.saturating_add(empty_ns)).min(advice.whole_ns);
        Some(advice)
    }
}
