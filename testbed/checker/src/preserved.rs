//! Inserted code stands only where it may, and leaves all live state as it found it.

use std::collections::HashSet;

use crate::listing::Listing;
use crate::machine::{Kernel, Machine, Value};
use crate::operation::{Flow, Operand, SCC, Scalars, Vectors, scalar_name, scalars};
use crate::usage::Facts;
use crate::walk::{Passage, Unit, Walk};
use crate::{Checked, ensure, hazards};

/// One more than the highest register of each kind that probes use, but for the kernel's own that
/// they only read.
#[derive(Clone, Copy, Default)]
pub struct Named {
    pub sgprs: u32,
    pub vgprs: u32,
}

/// For each node, what it has to stay together with.
fn groups(unit: &Unit, new: &Listing) -> Vec<Option<&'static str>> {
    let (mut groups, count) = (vec![None; unit.nodes.len()], unit.nodes.len());
    for (place, node) in unit.nodes.iter().enumerate() {
        let own = &new.0[node.image].operation;
        if let ("s_clause", &[Operand::Number(length)]) = (own.mnemonic.as_str(), &own.operands[..])
        {
            groups[place + 1..count.min(place + 2 + (length & 63) as usize)].fill(Some("a clause"));
        } else if own.frees_vectors() {
            let end = (place..count).find(|&later| unit.operation(later).flow == Flow::End);
            groups[place + 1..end.map_or(count, |end| end + 1)]
                .fill(Some("the end that follows freeing the vector registers"));
        }
    }
    for own in &unit.formed {
        groups[unit.node_at(own.first) + 1..=unit.node_at(own.complete)]
            .fill(Some("the forming of an address"));
    }
    groups
}

/// Another kernel could call a copy whose address is stored, and lacks the registers of its probes.
fn check_copies_are_only_called(unit: &Unit) -> Checked {
    for formed in unit.formed.iter().filter(|own| own.is_of_copy && own.jump.is_none()) {
        let (mut waiting, mut seen) =
            (vec![(unit.node_at(formed.complete), formed.pair)], HashSet::new());
        while let Some((node, holds)) = waiting.pop() {
            for next in unit.nodes[node]
                .successors
                .into_iter()
                .flatten()
                .filter(|&next| seen.insert((next, holds)))
            {
                let own = unit.nodes[next].own;
                let is_call = matches!(own.operation.flow, Flow::SwapPc | Flow::SetPc);
                ensure(is_call || own.operation.reads & holds == 0, || {
                    format!("{own} gets the address of a copy")
                })?;
                waiting
                    .extend(Some((next, holds & !own.operation.writes)).filter(|own| own.1 != 0));
            }
        }
    }
    Ok(())
}

fn is_exit(unit: &Unit, node: usize) -> bool {
    let mut rest = unit.nodes[node..].iter().map(|own| &own.own.operation);
    rest.find(|own| own.mnemonic != "s_nop" && !own.frees_vectors())
        .is_some_and(|own| own.flow == Flow::End)
}

fn check_state(kernel: &Kernel, machine: &Machine, live: Scalars) -> Checked {
    ensure(!machine.is_loading(), || "a load is left in flight".into())?;
    let mut suspects = machine.written & live;
    while suspects != 0 {
        let number = suspects.trailing_zeros();
        ensure(machine.is_restored(number), || {
            format!("{} is live and is changed", scalar_name(number))
        })?;
        suspects &= suspects - 1;
    }
    for &(register, ref lanes) in &machine.vectors {
        let by_lanes = kernel.usage.lanes.get(&register).copied().unwrap_or(0);
        let used = if kernel.usage.whole_vectors.has(register) { u64::MAX } else { by_lanes };
        let mut changed =
            (0..).zip(lanes).filter(|&(lane, &value)| value != Value::Lane(register, lane));
        if let Some((lane, _)) = changed.find(|(lane, _)| used >> lane & 1 == 1) {
            return Err(format!("lane {lane} of v{register} is the kernel's and is changed"));
        }
    }
    Ok(())
}

fn check_path(
    kernel: &Kernel,
    unit: &Unit,
    facts: &Facts,
    passage: &Passage,
    path: &[usize],
    new: &Listing,
) -> Checked {
    let (node, first) = (passage.node, &new.0[path[0]]);
    if path.iter().all(|&index| new.0[index].operation.flow == Flow::Jump) {
        return Ok(());
    }
    ensure(facts.modes[node] == 0, || {
        format!("{first} stands where vector instructions are indexed or skipped")
    })?;
    let awaited_vectors =
        if passage.is_from_launch { Vectors::default() } else { kernel.usage.memory_vectors };
    let mut machine = Machine::new(kernel, facts.awaited[node], awaited_vectors);
    machine.is_from_launch = passage.is_from_launch;
    for (place, &index) in path.iter().enumerate() {
        let own = &new.0[index];
        let goes_on = path.get(place + 1) == Some(&(index + 1)) && own.target() != own.end();
        machine.step(own, !goes_on)?;
    }
    let is_exit = is_exit(unit, node);
    if !is_exit {
        // Instructions use the special registers without saying so. A launch leaves SCC undefined.
        let special = scalars(kernel.gpu.nameable_sgprs()..128) & !(1 << SCC);
        let live = (facts.live[node] | special) & !(Scalars::from(passage.is_from_launch) << SCC);
        check_state(kernel, &machine, live)
            .map_err(|fault| format!("{fault} by the probe from {first}"))?;
    }
    let read = if passage.is_from_launch { 0 } else { kernel.usage.read_by_vector_unit };
    let steps = || path.iter().map(|&index| &new.0[index]);
    hazards::check_scalar_ordering(kernel, steps(), read, is_exit)?;
    if is_exit { Ok(()) } else { hazards::check_no_pair_is_exposed(kernel, steps()) }
}

pub fn check(kernel: &Kernel, walk: &Walk, new: &Listing) -> Checked<Named> {
    let (mut named_scalars, mut named_vectors) = (0, Vectors::default());
    for (unit, facts) in walk.units.iter().zip(&kernel.usage.facts) {
        check_copies_are_only_called(unit)?;
        let groups = groups(unit, new);
        for passage in &unit.passages {
            if let Some(group) = groups[passage.node] {
                return Err(format!("{} stands within {group}", new.0[passage.paths[0][0]]));
            }
            for path in &passage.paths {
                check_path(kernel, unit, facts, passage, path, new)?;
                for own in path.iter().map(|&index| &new.0[index].operation) {
                    named_scalars |= own.writes | own.reads & !kernel.usage.named_scalars;
                    named_vectors.add(own.computed_vectors);
                    if !own.vectors.meets(kernel.usage.whole_vectors) {
                        named_vectors.add(own.vectors);
                    }
                }
            }
        }
    }
    let sgprs = 128 - (named_scalars & scalars(0..kernel.gpu.nameable_sgprs())).leading_zeros();
    Ok(Named { sgprs, vgprs: named_vectors.span().end })
}
