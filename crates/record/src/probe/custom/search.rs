//! Finding the places of custom probes in one code object after another.

use std::cell::{LazyCell, RefCell};
use std::sync::Arc;

use latchprof_amdgpu::isa::Instruction;
use latchprof_amdgpu::{CodeObject, Insertion, Kernel, Need, Outcome, Plan, Timer};
use latchprof_notation::KernelSite;
use rustc_hash::FxHashMap;

use super::trail::Trail;
use super::{CustomProbes, roofline};
use crate::probe::sources::Sources;

/// A probe by its place among all, and why a kernel that it matches cannot take it, if it cannot.
type Verdict = (usize, Option<String>);

/// Plans custom probes for the kernels of a process or a file, and remembers what they matched.
pub struct Search {
    custom: Arc<CustomProbes>,
    trails: RefCell<Vec<Trail>>,
    /// For each kernel of the last code object that was planned, by its symbol.
    verdicts: RefCell<FxHashMap<String, Vec<Verdict>>>,
}

impl Search {
    /// One that has seen no code yet.
    pub fn new(custom: Arc<CustomProbes>) -> Self {
        let trails = Vec::from_iter(custom.probes.iter().map(|_| Trail::default()));
        Self { custom, trails: trails.into(), verdicts: RefCell::default() }
    }

    /// Gives `rewrite` what is to be put into `object`.
    pub fn with_insertion<T>(
        &self,
        object: &CodeObject,
        rewrite: impl FnOnce(Insertion) -> T,
    ) -> T {
        let probes = &self.custom.probes;
        self.verdicts.borrow_mut().clear();
        for (probe, trail) in probes.iter().zip(&mut *self.trails.borrow_mut()) {
            trail.pass_object(probe, object);
        }
        let sources = LazyCell::new(|| Sources::of(object.file()));
        let planner = |kernel: &Kernel, code: &[Instruction]| self.plan(kernel, code, || &*sources);
        let texts = Vec::from_iter(probes.iter().map(|probe| probe.written.text.clone()));
        rewrite(Insertion::Planned(&planner, &texts))
    }

    fn plan<'a>(
        &self,
        kernel: &Kernel,
        instructions: &[Instruction],
        sources: impl Fn() -> &'a Sources + Copy,
    ) -> Plan {
        let mut plan = Plan { needs: vec![Need::Nothing; instructions.len()], ..Plan::default() };
        if self.custom.has_roofline {
            plan.needs = instructions.iter().map(roofline::need).collect();
            plan.at_entry = Need::Waves;
        }
        let (mut trails, mut verdicts) = (self.trails.borrow_mut(), Vec::new());
        let probes = self.custom.probes.iter().enumerate();
        for (id, probe) in probes.filter(|(_, probe)| probe.chooses(&kernel.symbol)) {
            let is_at_entry = probe.site == KernelSite::Entry;
            let matches = Vec::from_iter(instructions.iter().map(|it| probe.matches(it, sources)));
            if !is_at_entry && !matches.contains(&true) {
                trails[id].pass_kernel(probe, instructions, sources);
                continue;
            }
            trails[id].has_matched = true;
            let arguments = probe.arguments(kernel);
            verdicts.push((id, arguments.as_ref().err().cloned()));
            let Ok(arguments) = arguments else { continue };
            trails[id].has_guessed |= probe.guesses_a_type(kernel);
            for argument in arguments {
                if !plan.arguments.contains(&argument) {
                    plan.arguments.push(argument);
                }
            }
            for (place, instruction) in instructions.iter().enumerate().filter(|it| matches[it.0]) {
                plan.needs[place] = plan.needs[place].max(probe.need(Some(instruction)));
            }
            if is_at_entry {
                plan.at_entry = plan.at_entry.max(probe.need(None));
            }
            if probe.has_timer() {
                plan.timers
                    .push(Timer { id: id as u32, is_timed: (!is_at_entry).then_some(matches) });
            }
            plan.has_records |= probe.has_records();
            plan.ids.push(id as u32);
        }
        self.verdicts.borrow_mut().insert(kernel.symbol.clone(), verdicts);
        plan
    }

    /// Each probe that has matched a kernel of the last code object: its text, the kernel's symbol, and
    /// why it is not in that kernel, if it is not. The `outcomes` are those of the rewriting.
    pub fn sites(&self, outcomes: &[Outcome]) -> Vec<(&str, String, Option<String>)> {
        let (probes, mut verdicts) = (&self.custom.probes, self.verdicts.take());
        for Outcome { symbol, result } in outcomes {
            let Err(refusal) = result else { continue };
            // A kernel that was refused before it had a plan may have had a match for any of its probes.
            let chosen = (0..probes.len()).filter(|&id| probes[id].chooses(symbol));
            let own = verdicts.entry(symbol.clone());
            let own = own.or_insert_with(|| chosen.map(|id| (id, None)).collect());
            let together =
                if own.len() > 1 { "a kernel takes all its probes or none, and " } else { "" };
            for (id, reason) in own {
                self.trails.borrow_mut()[*id].has_matched = true;
                reason.get_or_insert_with(|| format!("{together}{refusal}"));
            }
        }
        let mut all = Vec::new();
        for (symbol, own) in verdicts {
            all.extend(own.into_iter().map(|(id, reason)| (id, symbol.clone(), reason)));
        }
        all.sort_unstable();
        all.into_iter().map(|(id, symbol, why)| (&*probes[id].written.text, symbol, why)).collect()
    }

    /// Notes that a file had the probe with this `text` already.
    pub(super) fn found_built_in(&self, text: &str) {
        for (probe, trail) in self.custom.probes.iter().zip(&mut *self.trails.borrow_mut()) {
            trail.has_matched |= probe.written.text == text;
            trail.has_met_probes = true;
        }
    }

    /// A sentence for each probe that has read an argument whose type is not known.
    pub fn guesses(&self) -> Vec<String> {
        let trails = self.trails.borrow();
        let guessing =
            self.custom.probes.iter().zip(&*trails).filter(|(_, trail)| trail.has_guessed);
        let sentence = |text| {
            format!(
                "`{text}` reads an argument of unknown type as a signed integer. Name any other type, as in arg2.f32."
            )
        };
        guessing.map(|(probe, _)| sentence(&probe.written.text)).collect()
    }

    /// A sentence for each probe that has matched nothing.
    pub fn complaints(&self) -> Vec<String> {
        let trails = self.trails.borrow();
        let all = self.custom.probes.iter().zip(&*trails);
        all.filter_map(|(probe, trail)| trail.complaint(probe)).collect()
    }
}
