//! What holds just before each of a function's instructions, where a probe might go.

use std::ops::Range;

use super::assembler::Snippet;
use super::borrowing::Lane;
use crate::flow::SIGNS;
use crate::isa::{Class, Instruction, Named, RegisterSet, Role};
use crate::manifest::Probe;
use crate::{Ending, Family, Function, Refusal};

/// On RDNA3 and later, this message gives a wave's vector registers back just before it ends.
const FREE_VGPRS: i16 = 3;

#[derive(Clone, Copy, Default)]
pub struct Point {
    /// Whether code may be put here.
    pub is_open: bool,
    pub is_scc_live: bool,
    /// These two are about the instruction itself.
    pub writes_exec: bool,
    reads_scc: bool,
}

/// A function that is being rewritten.
pub struct Unit<'a> {
    pub function: Function<'a>,
    pub points: Vec<Point>,
    /// The places where the wave's last probe goes.
    pub exits: Vec<usize>,
    /// All that it names, or can reach through an index.
    pub named: Named,
    /// The vector registers that it uses otherwise than by single lanes, and those lanes.
    pub whole_vectors: RegisterSet,
    pub single_lanes: Vec<Lane>,
    /// The scalar registers that memory or messages write some time later.
    pub loaded: RegisterSet,
    pub has_vector_exec_writer: bool,
    pub has_matrix: bool,
    /// The vector register from which it indexes, and whether it indexes scalar ones.
    pub lowest_indexed_vgpr: Option<u32>,
    pub indexes_sgprs: bool,
    /// Whether probes go within its clauses, which then have to be undone.
    pub loses_clauses: bool,
    /// For each of its formed addresses and relative calls that leads to another unit: the address
    /// of the instruction, and that unit.
    pub links: Vec<(crate::CodeAddress, usize)>,
    /// Each goes before the instruction at its place, in the order that they were put in.
    pub insertions: Vec<(usize, Snippet)>,
    /// Each goes after the instruction at its place, where a branch to the next one does not run it.
    pub trailers: Vec<(usize, Snippet)>,
}

/// That is how compilers spill scalar registers.
fn single_lane(instruction: &Instruction) -> Option<Lane> {
    let register = match instruction.mnemonic() {
        "v_readlane_b32" => instruction.field("src0")? % 256,
        "v_writelane_b32" => instruction.field("dst")?,
        _ => return None,
    };
    Some((register, instruction.field("src1")?.checked_sub(SIGNS[0]).filter(|&lane| lane < 64)?))
}

/// Modes in which vector instructions do not do what they say.
const INDEXING: u8 = 1;
const SKIPPING: u8 = 2;

fn modes_after(modes: u8, instruction: &Instruction) -> u8 {
    match instruction.role() {
        Role::IndexOn => modes | INDEXING,
        Role::IndexOff => modes & !INDEXING,
        Role::Skip if instruction.field("src0") == Some(SIGNS[0]) => modes & !SKIPPING,
        Role::Skip => modes | SKIPPING,
        _ => modes,
    }
}

/// For each block, those that may be on as it begins.
fn modes_at_starts(function: &Function) -> Vec<u8> {
    let mut modes = vec![0; function.blocks.len()];
    let mut waiting: Vec<_> = (0..modes.len()).collect();
    while let Some(number) = waiting.pop() {
        let block = &function.blocks[number];
        let after = function.instructions[block.instructions.clone()]
            .iter()
            .fold(modes[number], modes_after);
        for &next in &block.successors {
            waiting.extend((after & !modes[next] != 0).then_some(next));
            modes[next] |= after;
        }
    }
    modes
}

impl<'a> Unit<'a> {
    pub fn new(function: Function<'a>, family: Family, probe: Probe) -> Result<Self, Refusal> {
        let (named, loaded, exits, links, insertions) = Default::default();
        let mut unit = Self {
            points: Vec::with_capacity(function.instructions.len()),
            function,
            exits,
            named,
            whole_vectors: RegisterSet::default(),
            single_lanes: Vec::new(),
            loaded,
            has_vector_exec_writer: false,
            has_matrix: false,
            lowest_indexed_vgpr: None,
            indexes_sgprs: false,
            loses_clauses: probe == Probe::Memory,
            links,
            insertions,
            trailers: Vec::new(),
        };
        unit.survey();
        unit.close_groups(family)?;
        unit.follow_scc();
        Ok(unit)
    }

    fn survey(&mut self) {
        for (block, mut modes) in self.function.blocks.iter().zip(modes_at_starts(&self.function)) {
            for instruction in &self.function.instructions[block.instructions.clone()] {
                let (named, class) = (instruction.named(), instruction.class());
                let (writes_exec, reads_scc) =
                    (instruction.writes_exec(&named), instruction.reads_scc(&named));
                self.points.push(Point {
                    is_open: modes == 0,
                    is_scc_live: false,
                    writes_exec,
                    reads_scc,
                });
                self.named |= named;
                match single_lane(instruction) {
                    Some(lane) => self.single_lanes.push(lane),
                    None => self.whole_vectors |= named.vectors,
                }
                if class == Class::ScalarMemory
                    || instruction.mnemonic().starts_with("s_sendmsg_rtn")
                {
                    self.loaded |= named.written_scalars;
                }
                self.has_matrix |= class == Class::Matrix;
                self.has_vector_exec_writer |= writes_exec && class == Class::VectorAlu;
                let is_indexed = instruction.opcode.meaning.is_indexed;
                self.indexes_sgprs |= is_indexed && class == Class::ScalarAlu;
                if (is_indexed || modes & INDEXING != 0)
                    && matches!(class, Class::VectorAlu | Class::Matrix)
                {
                    let lowest = (0..256).find(|&number| named.vectors.has(number));
                    self.lowest_indexed_vgpr =
                        self.lowest_indexed_vgpr.into_iter().chain(lowest).min();
                }
                modes = modes_after(modes, instruction);
            }
        }
    }

    /// Some instructions have to stay together.
    fn close_groups(&mut self, family: Family) -> Result<(), Refusal> {
        let Self { function, points, exits, .. } = self;
        let mut keep_with_first = |places: Range<usize>| {
            points
                .iter_mut()
                .take(places.end)
                .skip(places.start + 1)
                .for_each(|point| point.is_open = false)
        };
        for formed in &function.addresses {
            let [first, last] = [formed.steps[0], formed.jump.unwrap_or(formed.steps[2])]
                .map(|at| function.place_of(at));
            let (first, last) = first.zip(last).ok_or(Refusal::ProgramCounter(formed.steps[0]))?;
            keep_with_first(first..last + 1);
        }
        for block in &function.blocks {
            let mut exit = block.instructions.end - 1;
            for place in block.instructions.clone() {
                let instruction = &function.instructions[place];
                if instruction.role() == Role::Clause && !self.loses_clauses {
                    keep_with_first(place..place + (instruction.immediate() & 63) as usize + 2);
                } else if family >= Family::Gfx11
                    && instruction.mnemonic() == "s_sendmsg"
                    && instruction.immediate() == FREE_VGPRS
                {
                    if block.ending != Ending::Exit {
                        return Err(Refusal::Unmovable(
                            instruction.address,
                            instruction.mnemonic(),
                        ));
                    }
                    let is_padded = place > block.instructions.start
                        && function.instructions[place - 1].mnemonic() == "s_nop";
                    exit = exit.min(place - usize::from(is_padded));
                    keep_with_first(exit..block.instructions.end);
                }
            }
            exits.extend((block.ending == Ending::Exit).then_some(exit));
        }
        match exits.iter().find(|&&exit| !points[exit].is_open) {
            Some(&exit) => Err(Refusal::NoPlace(function.instructions[exit].address)),
            None => Ok(()),
        }
    }

    fn follow_scc(&mut self) {
        let predecessors = self.function.predecessors();
        let Self { function: Function { blocks, instructions, .. }, points, .. } = self;
        let mut waiting: Vec<_> = (0..blocks.len()).collect();
        while let Some(number) = waiting.pop() {
            let (block, first) = (&blocks[number], blocks[number].instructions.start);
            let mut is_live = block
                .successors
                .iter()
                .any(|&next| points[blocks[next].instructions.start].is_scc_live);
            let was_live = points[first].is_scc_live;
            for place in block.instructions.clone().rev() {
                is_live = points[place].reads_scc
                    || is_live && !instructions[place].opcode.meaning.writes_scc;
                points[place].is_scc_live = is_live;
            }
            if is_live && !was_live {
                waiting.extend(&predecessors[number]);
            }
        }
    }

    /// The best of some places that run equally often: the first where SCC is dead, or else open.
    pub fn best_place(&self, places: Range<usize>) -> Option<usize> {
        places
            .filter(|&place| self.points[place].is_open)
            .min_by_key(|&place| self.points[place].is_scc_live)
    }

    /// Why none of these places will do.
    pub fn why_no_place(&self, places: Range<usize>) -> Refusal {
        match self.best_place(places.clone()) {
            Some(_) => Refusal::Registers,
            None => Refusal::NoPlace(self.function.instructions[places.start].address),
        }
    }

    pub fn insert(&mut self, place: usize, snippet: Snippet) {
        self.insertions.push((place, snippet));
    }
}
