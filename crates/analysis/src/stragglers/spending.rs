//! What a rank did between collectives.

use latchprof_run::{Error, Names, Part, Window};

use super::waits::{Transport, Waits};
use crate::spending::{Ledger, Ledgers, Scope};

/// How many entries of each kind are kept for one collective, and for a whole process.
const KEPT_PER_COLLECTIVE: usize = 4;
const KEPT_PER_PROCESS: usize = 32;

/// Fills in the spending of `waits` and of its arrivals. On the host, that is the spending of
/// `thread`, or without one, of all threads.
pub fn fill_in(
    waits: &mut Waits,
    part: &Part,
    thread: Option<i64>,
    names: &mut Names,
) -> Result<(), Error> {
    let stretches = waits.arrivals.iter();
    let stretches = Vec::from_iter(
        stretches.map(|arrival| Window { from_ns: arrival.since_ns, to_ns: arrival.end_ns }),
    );
    let whole = Window { from_ns: waits.window_ns.0, to_ns: waits.window_ns.1 };
    let ledgers = Ledgers::read(part, Some(whole), &stretches, Scope::Work { thread }, names)?;
    let period_ns = part.info.sample_period_ns.filter(|&ns| ns > 0).map(|ns| ns as u64);

    // A GPU's waits say nothing of when a thread was free to run.
    let period_ns = period_ns.filter(|_| waits.transport == Transport::Mpi);
    let finish = |mut ledger: Ledger, work_ns, kept| {
        period_ns.into_iter().for_each(|period_ns| ledger.add_off_cpu(work_ns, period_ns));
        ledger.into_spending(kept)
    };
    for (arrival, ledger) in waits.arrivals.iter_mut().zip(ledgers.stretches) {
        arrival.spending = finish(ledger, arrival.work_ns(), KEPT_PER_COLLECTIVE);
    }
    let work_ns = waits.window_length_ns().saturating_sub(waits.waited_ns);
    waits.spending = finish(ledgers.whole, work_ns, KEPT_PER_PROCESS);
    Ok(())
}
