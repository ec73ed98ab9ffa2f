//! A function's instructions and basic blocks, found by following it from its entry.

use std::ops::Range;

use crate::isa::{Instruction, LITERAL, Role};
use crate::{Code, CodeAddress, Refusal, Target};

/// The fields of the constants 0 and -1.
pub(crate) const SIGNS: [u32; 2] = [128, 193];
/// No more instructions than these come between those that form one address.
const LONGEST_ADDRESS: usize = 12;

/// An address that is formed by adding two constants to the program counter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Formed {
    /// The instructions that read the counter, and add the low and the high half.
    pub steps: [CodeAddress; 3],
    /// The first of the two registers.
    pub pair: u32,
    pub target: CodeAddress,
    /// The instruction that goes on to jump there.
    pub jump: Option<CodeAddress>,
}

/// How a block is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// For its successors.
    Onward,
    /// The wave ends.
    Exit,
    /// By an address in registers.
    Return,
    /// It never is, as after a trap: no code follows.
    Unreachable,
}

/// Instructions that run together.
#[derive(Clone, Debug)]
pub struct Block {
    /// Their places in the function's.
    pub instructions: Range<usize>,
    /// The blocks that can follow.
    pub successors: Vec<usize>,
    /// How it is left.
    pub ending: Ending,
    /// How many backward branches span it. With none, it runs once at most.
    pub depth: u32,
}

/// A kernel, or a function that one calls.
pub struct Function<'a> {
    /// Those that can be reached, by address.
    pub instructions: Vec<Instruction<'a>>,
    /// By address. The first is the entry.
    pub blocks: Vec<Block>,
    pub(crate) code: Code<'a>,
    pub(crate) addresses: Vec<Formed>,
}

fn formed(target: &Target, code: Code, getpc: &Instruction) -> Option<Formed> {
    let pair = getpc.field("dst")?;
    let names_pair = |other: &Instruction| {
        let scalars = other.named().scalars();
        scalars.has(pair) || scalars.has(pair + 1) || other.role() != Role::Plain
    };
    let later = code.from(getpc.end())?.sweep(target).map_while(Result::ok).take(LONGEST_ADDRESS);
    // RDNA4 extends the counter's sign first.
    let mut steps = later.filter(names_pair).skip_while(|step| step.mnemonic() == "s_sext_i32_i16");
    let mut constant = |register: u32, mnemonics: [&str; 2]| {
        let add = steps.next().filter(|step| mnemonics.contains(&step.mnemonic()))?;
        if add.field("dst")? != register || add.field("src0")? != register {
            return None;
        }
        let value = match add.field("src1")? {
            LITERAL => (add.bits() >> 32) as u32,
            sign => (SIGNS.iter().position(|&known| known == sign && register != pair)? as u32)
                .wrapping_neg(),
        };
        Some((add.address, u64::from(value)))
    };
    let low = constant(pair, ["s_add_u32", "s_add_co_u32"])?;
    let high = constant(pair + 1, ["s_addc_u32", "s_add_co_ci_u32"])?;
    let jump =
        steps.next().filter(|step| step.role() == Role::SetPc && step.field("src0") == Some(pair));
    Some(Formed {
        steps: [getpc.address, low.0, high.0],
        pair,
        target: getpc.end().plus((high.1 << 32 | low.1) as i64),
        jump: jump.map(|jump| jump.address),
    })
}

impl<'a> Function<'a> {
    /// `code` begins at its entry, and ends where it does.
    pub fn discover(target: &Target, code: Code<'a>) -> Result<Self, Refusal> {
        let mut function =
            Self { instructions: Vec::new(), blocks: Vec::new(), code, addresses: Vec::new() };
        let word = |address: CodeAddress| address.since(code.start) as usize / 4;
        let (mut is_seen, mut is_leader) =
            (vec![false; code.words.len() + 1], vec![false; code.words.len() + 1]);
        let mut waiting = vec![code.start];
        while let Some(start) = waiting.pop() {
            is_leader[word(start)] = true;
            for instruction in code.from(start).into_iter().flat_map(|rest| rest.sweep(target)) {
                let instruction = instruction.map_err(Refusal::Unknown)?;
                let (address, role) = (instruction.address, instruction.role());
                if role == Role::Padding || std::mem::replace(&mut is_seen[word(address)], true) {
                    break;
                }
                function.instructions.push(instruction);
                match role {
                    Role::Unmovable => {
                        return Err(Refusal::Unmovable(address, instruction.mnemonic()));
                    }
                    Role::GetPc => {
                        let made = formed(target, code, &instruction)
                            .ok_or(Refusal::ProgramCounter(address))?;
                        let is_jump = made.jump.is_some() && code.from(made.target).is_some();
                        waiting.extend(is_jump.then_some(made.target));
                        function.addresses.push(made);
                    }
                    Role::Jump | Role::Branch => {
                        let target =
                            instruction.target().filter(|&target| code.from(target).is_some());
                        waiting.push(target.ok_or(Refusal::WildBranch(address))?);
                        is_leader[word(instruction.end())] = true;
                    }
                    _ => {}
                }
                if matches!(role, Role::End | Role::Jump | Role::SetPc) {
                    break;
                }
            }
        }
        function.instructions.sort_by_key(|decoded| decoded.address);
        function.addresses.sort_by_key(|made| made.steps);
        if let Some(pair) =
            function.instructions.windows(2).find(|pair| pair[0].end() > pair[1].address)
        {
            return Err(Refusal::WildBranch(pair[1].address));
        }
        for made in &function.addresses {
            if is_leader[word(made.steps[0]) + 1..=word(made.jump.unwrap_or(made.steps[2]))]
                .contains(&true)
            {
                return Err(Refusal::ProgramCounter(made.steps[0]));
            }
        }
        function.instructions.first().ok_or(Refusal::Entry)?;
        function.divide(|address| is_leader[word(address)]);
        Ok(function)
    }

    /// The place of the instruction at `address`.
    pub fn place_of(&self, address: CodeAddress) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, |decoded| decoded.address).ok()
    }

    /// For each block, those that can come before it.
    pub(crate) fn predecessors(&self) -> Vec<Vec<usize>> {
        let mut predecessors = vec![Vec::new(); self.blocks.len()];
        for (number, block) in self.blocks.iter().enumerate() {
            block.successors.iter().for_each(|&next| predecessors[next].push(number));
        }
        predecessors
    }

    /// Where an instruction branches to within the function.
    pub(crate) fn destination(&self, instruction: &Instruction) -> Option<CodeAddress> {
        if instruction.role() != Role::SetPc {
            return instruction.target().filter(|_| instruction.role() != Role::Call);
        }
        let before = &self.addresses
            [..self.addresses.partition_point(|formed| formed.steps[0] < instruction.address)];
        let formed = before
            .iter()
            .rev()
            .take(LONGEST_ADDRESS)
            .find(|formed| formed.jump == Some(instruction.address))?;
        self.code.from(formed.target).map(|_| formed.target)
    }

    fn divide(&mut self, is_leader: impl Fn(CodeAddress) -> bool) {
        let all = &self.instructions;
        let starts: Vec<_> =
            (0..all.len()).filter(|&place| is_leader(all[place].address)).collect();
        let block_at =
            |address| starts.binary_search_by_key(&address, |&place| all[place].address).ok();
        let mut changes = vec![0; starts.len() + 1];
        for (number, &start) in starts.iter().enumerate() {
            let end = starts.get(number + 1).copied().unwrap_or(all.len());
            let (last, destination) = (&all[end - 1], self.destination(&all[end - 1]));
            let goes_on = !matches!(last.role(), Role::End | Role::Jump | Role::SetPc);
            let onward = goes_on.then(|| last.end()).into_iter().chain(destination);
            let successors: Vec<_> = onward.filter_map(block_at).collect();
            for &earlier in successors.iter().filter(|&&other| other <= number) {
                changes[earlier] += 1;
                changes[number + 1] -= 1;
            }
            let ending = match last.role() {
                Role::End => Ending::Exit,
                Role::SetPc if destination.is_none() => Ending::Return,
                _ if successors.is_empty() => Ending::Unreachable,
                _ => Ending::Onward,
            };
            self.blocks.push(Block { instructions: start..end, successors, ending, depth: 0 });
        }
        let mut depth = 0;
        for (block, change) in self.blocks.iter_mut().zip(changes) {
            depth += change;
            block.depth = i32::unsigned_abs(depth);
        }
    }
}
