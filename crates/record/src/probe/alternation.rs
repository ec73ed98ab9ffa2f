//! Taking the probes out and putting them back in turns, so that some launches are timed without them.

use std::time::Duration;

use latchprof_run::tables::ProbeTurn;
use latchprof_wire::Request;

use super::agent::Agent;
use super::module::Module;
use crate::clock::now_ns;
use crate::store::Part;

/// A turn lasts from once to twice this, so that turns do not keep step with the program's own rhythm.
const SHORTEST_TURN: Duration = Duration::from_millis(60);
/// A turn also lasts this many times as long as the switch before it, which many kernels make slow.
const TURN_OVER_SWITCH: i64 = 10;
/// A launch that starts this soon before a switch may be on either side, by the error of the GPU's clock.
const MARGIN_NS: i64 = 1_000_000;

/// Whether a process's kernels have their probes just now, and until when.
#[derive(Default)]
pub struct Alternation {
    is_out: bool,
    /// When this turn began, if it is known to hold for all the kernels.
    began_ns: Option<i64>,
    /// When the next turn is due, or `None` while there are none.
    due_ns: Option<i64>,
    /// How long the last switch took.
    switch_ns: i64,
}

impl Alternation {
    /// Begins a turn, once the kernels of all `modules` have been switched.
    pub fn begin(&mut self, modules: &[Module]) {
        let now = now_ns();
        let least = (SHORTEST_TURN.as_nanos() as i64).max(TURN_OVER_SWITCH * self.switch_ns);
        let by_chance = latchprof_wire::name_key(&now.to_le_bytes()) % least as u64;
        self.began_ns = modules.iter().any(|module| !module.switches.is_empty()).then_some(now);
        self.due_ns = self.began_ns.map(|now| now + least + by_chance as i64);
    }

    /// Ends the turn, and writes its row.
    pub fn end(&mut self, part: &Part) {
        let (from_ns, to_ns) = (self.began_ns.take(), now_ns() - MARGIN_NS);
        self.due_ns = None;
        if let Some(from_ns) = from_ns.filter(|&from_ns| from_ns < to_ns) {
            part.writer().push(ProbeTurn { from_ns, to_ns, is_probed: (!self.is_out).into() });
        }
    }

    /// Ends the turn with the probes in, as those of new code will be. Returns whether they all are.
    pub fn put_in(&mut self, agent: &mut Agent, modules: &[Module], part: &Part) -> bool {
        self.end(part);
        let was_out = std::mem::take(&mut self.is_out);
        let out = modules.iter().filter(|_| was_out);
        out.filter(|module| agent.switch(&module.loaded, &module.switches).is_err()).count() == 0
    }

    /// Goes on to the next turn, if that is due.
    pub fn step(&mut self, agent: &mut Agent, modules: &[Module], part: &Part) {
        let now = now_ns();
        if self.due_ns.is_none_or(|due_ns| now < due_ns) {
            return;
        }
        let has_switched = if self.is_out {
            self.put_in(agent, modules, part)
        } else {
            self.end(part);
            self.is_out = true;
            agent.ask(Request::Restore).is_ok()
        };
        self.switch_ns = now_ns() - now;
        self.begin(modules);
        // After a failure it is not known which kernels have probes, so the turn gets no row.
        self.began_ns = self.began_ns.filter(|_| has_switched);
    }
}
