//! Taking the probes out and putting them back in turns, so that some launches are timed without them.
//!
//! A kernel joins the turns only once it has been counted. So one that is launched once has its counts,
//! and the thousands of a library that never run are left alone.

use std::time::Duration;

use latchprof_run::tables::{AlternatingKernel, ProbeTurn};
use latchprof_wire::Switch;
use rustc_hash::FxHashSet;

use super::agent::{Agent, Result};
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
    /// The symbols of the kernels that take part.
    joined: FxHashSet<String>,
    is_out: bool,
    /// When this turn began and when the next is due, or `None` while there are none.
    turn_ns: Option<(i64, i64)>,
    /// How long the last switch took.
    switch_ns: i64,
    /// Whether a switch has failed. It is then not known which kernels have probes, so turns end.
    has_failed: bool,
}

impl Alternation {
    /// Begins a turn, once the kernels of all `modules` have been switched.
    pub fn begin(&mut self, modules: &[Module]) {
        let now = now_ns();
        let least = (SHORTEST_TURN.as_nanos() as i64).max(TURN_OVER_SWITCH * self.switch_ns);
        let by_chance = latchprof_wire::name_key(&now.to_le_bytes()) % least as u64;
        let has_any = modules.iter().any(|module| !module.switches.is_empty());
        self.turn_ns =
            (has_any && !self.has_failed).then_some((now, now + least + by_chance as i64));
    }

    /// Ends the turn, and writes its row.
    pub fn end(&mut self, part: &Part) {
        let to_ns = now_ns() - MARGIN_NS;
        if let Some((from_ns, _)) = self.turn_ns.take().filter(|&(from_ns, _)| from_ns < to_ns) {
            part.writer().push(ProbeTurn { from_ns, to_ns, is_probed: (!self.is_out).into() });
        }
    }

    /// Has `change` make or undo the switches of the kernels that take part.
    fn switch_all(
        &mut self,
        agent: &mut Agent,
        modules: &[Module],
        change: impl Fn(&mut Agent, &Module, &[Switch]) -> Result<()>,
    ) {
        for module in modules {
            let own = module.manifest.kernels.iter().zip(&module.switches);
            let own = own.filter(|(kernel, _)| self.joined.contains(&kernel.symbol));
            let switches = Vec::from_iter(own.map(|(_, &switch)| switch));
            // Code that has just been unloaded refuses, and has no more launches.
            self.has_failed |= change(agent, module, &switches).is_err()
                && !agent.list().is_ok_and(|all| !all.contains(&module.loaded));
        }
    }

    /// Ends the turn with the probes in, as those of new code will be.
    pub fn put_in(&mut self, agent: &mut Agent, modules: &[Module], part: &Part) {
        self.end(part);
        if std::mem::take(&mut self.is_out) {
            self.switch_all(agent, modules, |agent, module, all| agent.switch(&module.loaded, all));
        }
    }

    fn take_out(&mut self, agent: &mut Agent, modules: &mut [Module], part: &Part) {
        modules.iter_mut().for_each(|module| _ = module.read(agent));
        self.end(part);
        for module in modules.iter().filter(|module| !module.switches.is_empty()) {
            for (place, kernel) in module.manifest.kernels.iter().enumerate() {
                if module.may_have_run(place) && self.joined.insert(kernel.symbol.clone()) {
                    let mut writer = part.writer();
                    let name = writer.name(&kernel.symbol);
                    writer.push(AlternatingKernel { name, from_ns: now_ns() - MARGIN_NS });
                }
            }
        }
        self.is_out = true;
        self.switch_all(agent, modules, |agent, module, all| {
            agent.switch_back(&module.loaded, all)
        });
    }

    /// Goes on to the next turn, if that is due.
    pub fn step(&mut self, agent: &mut Agent, modules: &mut [Module], part: &Part) {
        let now = now_ns();
        if self.turn_ns.is_none_or(|(_, due_ns)| now < due_ns) {
            return;
        } else if self.is_out {
            self.put_in(agent, modules, part);
        } else {
            self.take_out(agent, modules, part);
        }
        self.switch_ns = now_ns() - now;
        self.begin(modules);
    }
}
