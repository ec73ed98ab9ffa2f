//! Finding the instructions at a function's start that a jump can replace.

use std::fmt;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfo,
    InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use latchprof_wire::functions::{FIRST_STACK_SLOT, FIRST_VECTOR_SLOT, JUMP_BYTES};

/// A later site would leave too much of a short function out of its time.
const MOST_INSTRUCTIONS: usize = 16;
const ARGUMENTS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];
pub(crate) const MOST_PREFIXES: usize = 2;
const WORD_BYTES: usize = 8;

/// A function's code.
pub struct Function<'a> {
    /// Where it begins, in its file.
    pub address: u64,
    /// How long it is.
    pub bytes: usize,
    /// What its file has from there on, up to the next function that has a symbol.
    pub code: &'a [u8],
    /// The parts of it that the compiler has put elsewhere, each with its address.
    pub cold_parts: Vec<(u64, &'a [u8])>,
}

/// Why a function has no site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// A branch leads back to its first instruction.
    BeginsWithLoop,
    /// No instruction before its first branch is long enough.
    TooShort,
    /// It overwrites an argument that is wanted before any instruction that is long enough.
    LosesArgument,
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::BeginsWithLoop => "it begins with a loop, whose rounds would count as calls",
            Self::TooShort => "it has no instruction at its start that a jump can replace",
            Self::LosesArgument => "it overwrites that argument before a probe can run",
        })
    }
}

/// What the replaced instruction needs in order to run elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Moved {
    /// Nothing.
    AsItIs,
    /// Its operand, which is at this address, is given by the 32 bits at this offset.
    Relative(u64, usize),
    /// It jumps to this address, under the condition with this code if there is one.
    Jump(u64, Option<u8>),
    /// It calls this address, or if the flag is set, the one that is stored there.
    Call(u64, bool),
}

/// An instruction that every call of a function reaches once, before any branch.
#[derive(Clone, Debug, Hash)]
pub struct Site {
    /// Where it is, in its file.
    pub address: u64,
    /// How far the stack pointer is below the return address there.
    pub frame_bytes: u32,
    pub(crate) instruction: Vec<u8>,
    pub(crate) moved: Moved,
    /// The bytes that the jump takes. If the instruction is shorter, the last of them stay as they
    /// are, and limit where the jump can lead.
    pub(crate) old: [u8; JUMP_BYTES],
    /// How many of those may change.
    pub(crate) free_bytes: usize,
    /// How many of those are prefixes that do nothing. Each moves the jump's distance onto other bytes.
    pub(crate) prefixes: usize,
    /// The bytes that are in the place of that distance.
    pub(crate) distance: u32,
}

impl Site {
    /// Whether one store can change all its free bytes.
    fn is_in_one_word(&self) -> bool {
        self.address as usize % WORD_BYTES + self.free_bytes <= WORD_BYTES
    }

    /// The best site has the lowest. A call that is moved spoils the prediction of returns.
    fn cost(&self) -> impl Ord + use<> {
        (
            JUMP_BYTES + self.prefixes - self.free_bytes,
            matches!(self.moved, Moved::Call(..)),
            !self.is_in_one_word(),
        )
    }
}

fn decoder(address: u64, code: &[u8]) -> Decoder<'_> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
}

fn is_write(access: OpAccess) -> bool {
    !matches!(access, OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
}

fn moved(instruction: &Instruction, decoder: &Decoder) -> Option<Moved> {
    let (target, operand) = (instruction.near_branch_target(), instruction.ip_rel_memory_address());
    let is_relative = instruction.is_ip_rel_memory_operand();
    match instruction.flow_control() {
        _ if instruction.is_invalid() || instruction.memory_base() == Register::EIP => None,
        FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => {
            // iced numbers the conditions as the processor does, but from 1.
            Some(Moved::Jump(target, Some(instruction.condition_code() as u8 - 1)))
        }
        FlowControl::UnconditionalBranch => Some(Moved::Jump(target, None)),
        FlowControl::Call if instruction.is_call_near() => Some(Moved::Call(target, false)),
        FlowControl::IndirectCall if is_relative => Some(Moved::Call(operand, true)),
        FlowControl::Next | FlowControl::Return | FlowControl::IndirectBranch => {
            Some(match is_relative {
                true => Moved::Relative(
                    operand,
                    decoder.get_constant_offsets(instruction).displacement_offset(),
                ),
                false => Moved::AsItIs,
            })
        }
        _ => None,
    }
}

/// How much lower `instruction` leaves the stack pointer, if that is known.
fn stack_growth(instruction: &Instruction, info: &InstructionInfo) -> Option<i64> {
    let is_of_stack = |it: &iced_x86::UsedRegister| {
        it.register().full_register() == Register::RSP && is_write(it.access())
    };
    let is_by_constant = instruction.op0_register() == Register::RSP
        && matches!(instruction.op1_kind(), OpKind::Immediate8to64 | OpKind::Immediate32to64);
    match instruction.mnemonic() {
        _ if !info.used_registers().iter().any(is_of_stack) => Some(0),
        Mnemonic::Push => Some(-i64::from(instruction.stack_pointer_increment())),
        Mnemonic::Pop if instruction.op0_register() != Register::RSP => {
            Some(-i64::from(instruction.stack_pointer_increment()))
        }
        Mnemonic::Sub if is_by_constant => Some(instruction.immediate(1) as i64),
        Mnemonic::Add if is_by_constant => Some(-(instruction.immediate(1) as i64)),
        _ => None,
    }
}

/// A bit for each slot of the arguments that an instruction may overwrite.
fn overwritten_slots(info: &InstructionInfo, frame_bytes: i64) -> u32 {
    let registers = info.used_registers().iter().filter(|it| is_write(it.access()));
    let slots = registers.filter_map(|used| match used.register().full_register() {
        vector if vector.is_vector_register() => {
            (vector.number() < 8).then(|| FIRST_VECTOR_SLOT + vector.number())
        }
        register => ARGUMENTS.iter().position(|&argument| argument == register),
    });
    let is_in_caller_s_frame = |memory: &iced_x86::UsedMemory| match memory.base() {
        Register::RSP => memory.displacement() as i64 >= frame_bytes,
        Register::RBP => memory.displacement() as i64 > 0,
        _ => false,
    };
    let mut stores = info.used_memory().iter().filter(|it| is_write(it.access()));
    let on_stack = if stores.any(is_in_caller_s_frame) { !0 << FIRST_STACK_SLOT } else { 0 };
    slots.fold(on_stack, |all, slot| all | 1 << slot)
}

impl Function<'_> {
    /// The lowest address in it to which one of its branches leads.
    fn first_branch_target(&self) -> u64 {
        let own = (self.address, &self.code[..self.bytes.min(self.code.len())]);
        let parts = self.cold_parts.iter().copied().chain([own]);
        let instructions = parts.flat_map(|(address, code)| decoder(address, code));
        let branches =
            instructions.filter(|it| it.op0_kind() == OpKind::NearBranch64 && !it.is_call_near());
        let targets = branches.map(|branch| branch.near_branch_target());
        targets.filter(|&target| target >= self.address).min().unwrap_or(u64::MAX)
    }

    /// How many bytes after its last instruction are padding, which nothing runs.
    fn padding(&self) -> usize {
        let after = decoder(0, self.code.get(self.bytes..).unwrap_or_default()).into_iter();
        let is_padding =
            |it: &Instruction| it.mnemonic() == Mnemonic::Nop || it.code() == Code::Int3;
        after.take(JUMP_BYTES).take_while(is_padding).map(|it| it.len()).sum()
    }

    fn site(
        &self,
        instruction: &Instruction,
        decoder: &Decoder,
        frame_bytes: i64,
        prefixes: usize,
    ) -> Option<Site> {
        let offset = (instruction.ip() - self.address) as usize;
        let never_goes_on = matches!(
            instruction.flow_control(),
            FlowControl::Return | FlowControl::UnconditionalBranch | FlowControl::IndirectBranch
        );
        let is_last = never_goes_on && offset + instruction.len() == self.bytes;
        let own_bytes = instruction.len() + if is_last { self.padding() } else { 0 };
        let in_word = WORD_BYTES - instruction.ip() as usize % WORD_BYTES;
        // A jump that lies in two words goes in behind a gate of two bytes.
        let free_bytes = if own_bytes >= JUMP_BYTES && in_word >= 2 {
            JUMP_BYTES
        } else {
            own_bytes.min(in_word)
        };
        let site = Site {
            address: instruction.ip(),
            frame_bytes: frame_bytes.try_into().ok()?,
            instruction: self.code.get(offset..offset + instruction.len())?.into(),
            moved: moved(instruction, decoder)?,
            old: *self.code.get(offset..)?.first_chunk()?,
            free_bytes,
            prefixes,
            distance: u32::from_le_bytes(*self.code.get(offset + prefixes + 1..)?.first_chunk()?),
        };
        (free_bytes >= 2 + prefixes && (prefixes == 0 || free_bytes < JUMP_BYTES)).then_some(site)
    }

    /// Its sites, the best first. At each, the arguments in the `slots` that have a bit are still there.
    pub fn sites(&self, slots: u32) -> Result<Vec<Site>, Refusal> {
        let end = self.first_branch_target();
        let mut refusal =
            if end == self.address { Refusal::BeginsWithLoop } else { Refusal::TooShort };
        let mut decoder = decoder(self.address, &self.code[..self.bytes.min(self.code.len())]);
        let (mut sites, mut frame_bytes, mut infos) =
            (Vec::new(), 0, InstructionInfoFactory::new());
        for _ in 0..MOST_INSTRUCTIONS {
            let instruction = decoder.decode();
            if instruction.ip() >= end || instruction.is_invalid() {
                break;
            }
            sites.extend(
                (0..=MOST_PREFIXES)
                    .map_while(|it| self.site(&instruction, &decoder, frame_bytes, it)),
            );
            let info = infos.info(&instruction);
            let is_plain = instruction.flow_control() == FlowControl::Next
                && !instruction.is_string_instruction();
            let Some(growth) = stack_growth(&instruction, info).filter(|_| is_plain) else { break };
            if overwritten_slots(info, frame_bytes) & slots != 0 {
                refusal = Refusal::LosesArgument;
                break;
            }
            frame_bytes += growth;
        }
        sites.sort_by_key(Site::cost);
        if sites.is_empty() { Err(refusal) } else { Ok(sites) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sites(code: &[u8], bytes: usize, slots: u32) -> Result<Vec<(u64, u32, usize)>, Refusal> {
        let sites =
            Function { address: 0x1000, bytes, code, cold_parts: Vec::new() }.sites(slots)?;
        Ok(sites
            .iter()
            .filter(|it| it.prefixes == 0)
            .map(|it| (it.address - 0x1000, it.frame_bytes, it.free_bytes))
            .collect())
    }

    #[test]
    fn a_long_instruction_comes_first_with_the_frame_before_it() {
        // push %rbx; sub $0x10,%rsp; mov $1,%edi; je +0; ret
        let code = b"\x53\x48\x83\xec\x10\xbf\x01\0\0\0\x74\0\xc3\xcc\xcc\xcc";
        assert_eq!(sites(code, 13, 0).unwrap(), [(5, 24, 5), (1, 8, 4), (10, 24, 2)]);
        // The move takes the first argument away from the branch after it.
        assert_eq!(sites(code, 13, 1).unwrap(), [(5, 24, 5), (1, 8, 4)]);
    }

    #[test]
    fn a_return_takes_the_padding_after_it_but_not_a_neighbour() {
        assert_eq!(sites(b"\xc3\x0f\x1f\x44\0\0", 1, 0).unwrap(), [(0, 0, 5)]);
        assert_eq!(sites(b"\xc3\x55\x48\x89\xe5\xc3", 1, 0), Err(Refusal::TooShort));
    }

    #[test]
    fn no_site_is_in_a_loop() {
        // sub $1,%edi; jne -5; ret
        assert_eq!(sites(b"\x83\xef\x01\x75\xfb\xc3\xcc\xcc", 6, 0), Err(Refusal::BeginsWithLoop));
    }
}
