//! The functions that a kernel calls. Each kernel gets copies of its own, since they use its
//! registers for their probes.

use rustc_hash::{FxHashMap, FxHashSet};

use super::points::Unit;
use crate::flow::Formed;
use crate::isa::Role;
use crate::manifest::Probe;
use crate::{CodeAddress, CodeObject, Ending, Function, Refusal, Target};

/// Beyond these, functions stay where they are.
const MOST_CALLEES: usize = 512;

/// The calls that use a formed address, if nothing else does. One that is stored could be called
/// by another kernel, so has to stay the original's.
fn only_calls(function: &Function, formed: &Formed) -> Option<Vec<usize>> {
    let first = function.place_of(formed.steps[2])? + 1;
    let (mut waiting, mut seen, mut calls) =
        (vec![(first, [true; 2])], FxHashSet::default(), Vec::new());
    while let Some((start, mut holds)) = waiting.pop() {
        let block = function
            .blocks
            .get(function.blocks.partition_point(|earlier| earlier.instructions.end <= start))?;
        for place in start..block.instructions.end {
            let user = &function.instructions[place];
            let named = function.instructions[place].named();
            let is_read =
                (0..2).any(|half| holds[half] && named.read_scalars.has(formed.pair + half as u32));
            if matches!(user.role(), Role::SwapPc | Role::SetPc)
                && user.field("src0") == Some(formed.pair)
                && holds == [true; 2]
            {
                calls.push(place);
            } else if is_read {
                return None;
            }
            (0..2).for_each(|half| {
                holds[half] &= !named.written_scalars.has(formed.pair + half as u32)
            });
            if holds == [false; 2] {
                break;
            }
        }
        let next =
            block.successors.iter().map(|&next| (function.blocks[next].instructions.start, holds));
        waiting.extend(next.filter(|state| holds != [false; 2] && seen.insert(*state)));
    }
    Some(calls).filter(|calls| !calls.is_empty())
}

/// Whether each way to a call passes one of `sources` last among all that write its address.
fn is_only_from(
    function: &Function,
    predecessors: &[Vec<usize>],
    call: usize,
    sources: &FxHashSet<usize>,
) -> bool {
    let Some(pair) = function.instructions[call].field("src0") else { return false };
    let block = function.blocks.partition_point(|earlier| earlier.instructions.end <= call);
    let (mut waiting, mut seen) = (vec![(block, call)], FxHashSet::default());
    while let Some((number, end)) = waiting.pop() {
        let writes = |&place: &usize| {
            let written = function.instructions[place].named().written_scalars;
            written.has(pair) || written.has(pair + 1)
        };
        match (function.blocks[number].instructions.start..end).rfind(writes) {
            Some(writer) if sources.contains(&writer) => {}
            None if number > 0 => {
                let earlier = predecessors[number].iter().filter(|&&other| seen.insert(other));
                waiting
                    .extend(earlier.map(|&other| (other, function.blocks[other].instructions.end)));
            }
            _ => return false,
        }
    }
    true
}

struct Gathering<'a, 'b> {
    object: &'b CodeObject<'a>,
    target: &'static Target,
    probe: Probe,
    units: Vec<Unit<'a>>,
    by_entry: FxHashMap<CodeAddress, Option<usize>>,
}

impl<'a> Gathering<'a, '_> {
    fn unit(&self, function: Function<'a>) -> Result<Unit<'a>, Refusal> {
        match self.object.relocation_in(function.code) {
            Some(address) => Err(Refusal::Relocation(address)),
            None => Unit::new(function, self.target.family, self.probe),
        }
    }

    /// One that ends the wave would leave its callers' blocks entered and never left.
    fn callee(&mut self, entry: CodeAddress) -> Option<usize> {
        if let Some(&known) = self.by_entry.get(&entry) {
            return known;
        }
        let code = self.object.function_at(entry).filter(|_| self.units.len() <= MOST_CALLEES);
        let unit =
            code.and_then(|code| self.unit(Function::discover(self.target, code).ok()?).ok());
        let place = unit.filter(|unit| unit.exits.is_empty()).map(|unit| {
            self.units.push(unit);
            self.units.len() - 1
        });
        *self.by_entry.entry(entry).or_insert(place)
    }

    /// Returns whether all of its calls lead to copies.
    fn link(&mut self, place: usize) -> Result<bool, Refusal> {
        let function = &self.units[place].function;
        let formed = function
            .addresses
            .iter()
            .filter(|made| made.jump.is_none() || function.code.from(made.target).is_none());
        let called = formed.filter(|made| {
            self.object.function_at(made.target).is_some() && only_calls(function, made).is_some()
        });
        let mut wanted: Vec<_> = called
            .map(|made| (made.steps[0], made.target, function.place_of(made.steps[2])))
            .collect();
        let relative = function.instructions.iter().filter(|call| call.role() == Role::Call);
        wanted.extend(relative.filter_map(|call| Some((call.address, call.target()?, None))));

        let mut sources = FxHashSet::default();
        for (address, entry, last_step) in wanted {
            match (self.callee(entry), last_step) {
                (Some(callee), _) => self.units[place].links.push((address, callee)),
                (None, Some(_)) => continue,
                // The original is out of its reach.
                (None, None) => return Err(Refusal::Unmovable(address, "s_call_b64")),
            }
            sources.extend(last_step);
        }
        self.units[place].links.sort_unstable();

        let function = &self.units[place].function;
        let predecessors = function.predecessors();
        // A jump through any other registers than those of the return address is a last call.
        let returns = function
            .blocks
            .iter()
            .filter(|block| block.ending == Ending::Return)
            .map(|block| block.instructions.end - 1);
        let tail_calls =
            returns.filter(|&place| function.instructions[place].field("src0") != Some(30));
        let calls = (0..function.instructions.len())
            .filter(|&place| function.instructions[place].role() == Role::SwapPc);
        Ok(calls
            .chain(tail_calls)
            .all(|call| is_only_from(function, &predecessors, call, &sources)))
    }
}

/// The kernel and its callees, and whether it may also call others.
pub fn gather<'a>(
    object: &CodeObject<'a>,
    target: &'static Target,
    kernel: Function<'a>,
    probe: Probe,
) -> Result<(Vec<Unit<'a>>, bool), Refusal> {
    let mut all =
        Gathering { object, target, probe, units: Vec::new(), by_entry: FxHashMap::default() };
    all.units.push(all.unit(kernel)?);
    let (mut place, mut are_all_copies) = (0, true);
    while place < all.units.len() {
        are_all_copies &= all.link(place)?;
        place += 1;
    }
    Ok((all.units, !are_all_copies))
}
