//! The code that a site's jump leads to. It calls the agent, runs the replaced instruction, and jumps back.
//!
//! ```text
//! | the agent's entry | site + 1 | number, frame | lea rsp, [rsp - 128] | call [entry] | instruction | jmp back |
//! ```

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use latchprof_wire::functions::{JUMP_BYTES, TRAMPOLINE_BYTES, TRAMPOLINE_HEAD_BYTES};

use crate::prologue::{MOST_PREFIXES, Moved, Site};

const JUMP: u8 = 0xe9;
/// REX.W, which a jump ignores.
const PREFIX: u8 = 0x48;
/// Steps over the red zone, and calls the address at the trampoline's start.
const CALL_AGENT: [u8; 11] = [0x48, 0x8d, 0x64, 0x24, 0x80, 0xff, 0x15, 0xdd, 0xff, 0xff, 0xff];
const _: () = assert!(TRAMPOLINE_HEAD_BYTES + CALL_AGENT.len() == 0x23);
/// What 32 bits can span, from anywhere in a trampoline.
const REACH: u64 = (1 << 31) - 2 * TRAMPOLINE_BYTES as u64;

/// A site in a file that is loaded, with `bias` added to its addresses.
#[derive(Clone, Copy)]
pub struct Jump<'a> {
    /// The instruction that it replaces.
    pub site: &'a Site,
    /// What the loader has added to the file's addresses.
    pub bias: u64,
}

fn distance(end: u64, target: u64) -> [u8; 4] {
    (target.wrapping_sub(end) as u32).to_le_bytes()
}

fn word(bytes: [u8; JUMP_BYTES]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

impl Jump<'_> {
    /// Where it is in the process.
    pub fn address(&self) -> u64 {
        self.site.address.wrapping_add(self.bias)
    }

    fn end(&self) -> u64 {
        self.address() + (self.site.prefixes + JUMP_BYTES) as u64
    }

    /// A number that two jumps at one address share only if they need the same trampoline.
    pub fn identity(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.site, self.bias).hash(&mut hasher);
        hasher.finish()
    }

    /// Where its trampoline can begin.
    pub fn reach(&self) -> Option<RangeInclusive<u64>> {
        let Site { distance, free_bytes, prefixes, moved, .. } = self.site;
        let free_bits = (u64::MAX >> (64 - 8 * (free_bytes - prefixes - 1))) as u32;
        let fixed = distance & !free_bits;
        let (least, most) = match free_bits {
            u32::MAX => (i32::MIN, i32::MAX),
            _ => (fixed as i32, (fixed | free_bits) as i32),
        };
        let from = self.end().checked_sub(TRAMPOLINE_HEAD_BYTES as u64)?;
        let (mut low, mut high) =
            (from.saturating_add_signed(least.into()), from.checked_add_signed(most.into())?);
        let target = match *moved {
            Moved::AsItIs => self.site.address,
            Moved::Relative(target, _) | Moved::Jump(target, _) | Moved::Call(target, _) => target,
        };
        for target in [target.wrapping_add(self.bias), self.address()] {
            (low, high) =
                (low.max(target.saturating_sub(REACH)), high.min(target.saturating_add(REACH)));
        }
        (low <= high).then_some(low..=high)
    }

    /// The site's first bytes as they are, and as they are with a jump to the `trampoline`.
    pub fn old_and_new(&self, trampoline: u64) -> [u64; 2] {
        let entry = trampoline + TRAMPOLINE_HEAD_BYTES as u64;
        let [a, b, c, d] = distance(self.end(), entry);
        let jump = [PREFIX, PREFIX, JUMP, a, b, c, d];
        [
            word(self.site.old),
            word(std::array::from_fn(|at| jump[MOST_PREFIXES - self.site.prefixes + at])),
        ]
    }

    /// Its trampoline at the address `start`, which calls `agent` for the patch with this `number`.
    pub fn trampoline(&self, start: u64, agent: u64, number: u32) -> [u8; TRAMPOLINE_BYTES] {
        let Site { instruction, moved, frame_bytes, .. } = self.site;
        let next = self.address() + instruction.len() as u64;
        let head = [agent, self.address() + 1, u64::from(number) | u64::from(*frame_bytes) << 32];
        let mut code = [head.map(u64::to_le_bytes).as_flattened(), &CALL_AGENT].concat();
        let refer = |code: &mut Vec<u8>, opcode: &[u8], target: u64| {
            code.extend(opcode);
            code.extend(distance(start + code.len() as u64 + 4, target));
        };
        let loaded = |target: u64| target.wrapping_add(self.bias);
        match *moved {
            Moved::AsItIs => code.extend(instruction),
            Moved::Relative(target, offset) => {
                let at = code.len() + offset;
                code.extend(instruction);
                let displacement = distance(start + code.len() as u64, loaded(target));
                code[at..at + 4].copy_from_slice(&displacement);
            }
            Moved::Jump(target, None) => refer(&mut code, &[JUMP], loaded(target)),
            Moved::Jump(target, Some(condition)) => {
                refer(&mut code, &[0x0f, 0x80 + condition], loaded(target))
            }
            // The callee has to return into the function, which has the unwind information.
            Moved::Call(target, is_stored) => {
                refer(&mut code, &[0xff, 0x35], start + TRAMPOLINE_BYTES as u64 - 8);
                refer(&mut code, if is_stored { &[0xff, 0x25] } else { &[JUMP] }, loaded(target));
            }
        }
        refer(&mut code, &[JUMP], next);
        let mut all = [0xcc; TRAMPOLINE_BYTES];
        all[TRAMPOLINE_BYTES - 8..].copy_from_slice(&next.to_le_bytes());
        all[..code.len()].copy_from_slice(&code);
        all
    }
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, DecoderOptions, Mnemonic};

    use super::*;
    use crate::Function;

    fn sites(code: &[u8]) -> Vec<Site> {
        Function { address: 0x1000, bytes: code.len(), code, cold_parts: Vec::new() }
            .sites(0)
            .unwrap()
    }

    #[test]
    fn a_short_instruction_s_jump_leaves_the_bytes_after_it_alone() {
        // mov %rsp,%rbp; mov %edi,-4(%rbp); ret
        let (sites, bias) = (sites(b"\x48\x89\xe5\x89\x7d\xfc\xc3"), 0x5555_0000_0000);
        let jump = Jump { site: &sites[0], bias };
        let reach = jump.reach().unwrap();
        assert_eq!(reach.end() - reach.start(), 0xffff);
        for trampoline in [*reach.start(), *reach.end()] {
            let [old, new] = jump.old_and_new(trampoline);
            assert_eq!((old >> 24, new >> 24), (0x7d89, 0x7d89));
        }
    }

    #[test]
    fn prefixes_give_a_program_at_a_low_address_a_jump_that_leads_upwards() {
        // mulss %xmm1,%xmm0; cvttss2si %xmm0,%eax; ret
        let code = b"\xf3\x0f\x59\xc1\xf3\x0f\x2c\xc0\xc3";
        let sites = sites(code);
        let jumps = sites.iter().map(|site| Jump { site, bias: 0x40_0000 });
        let (jump, reach) = { jumps }.find_map(|it| Some((it, it.reach()?))).unwrap();
        let [_, new] = jump.old_and_new(*reach.end());
        let patched = [&new.to_le_bytes()[..4], &code[4..]].concat();
        let decoded = Decoder::with_ip(64, &patched, 0x40_1000, DecoderOptions::NONE).decode();
        assert_eq!((decoded.mnemonic(), decoded.len()), (Mnemonic::Jmp, 6));
        assert_eq!(decoded.near_branch_target(), reach.end() + TRAMPOLINE_HEAD_BYTES as u64);
    }

    #[test]
    fn a_moved_instruction_keeps_its_target() {
        for (code, mnemonic) in [
            (&b"\x83\x3d\x10\x20\0\0\x07"[..], Mnemonic::Cmp),
            (b"\x0f\x8c\x10\x20\0\0", Mnemonic::Jl),
            (b"\xe9\x10\x20\0\0", Mnemonic::Jmp),
        ] {
            let target = |it: iced_x86::Instruction| {
                (it.mnemonic(), it.near_branch_target().max(it.memory_displacement64()))
            };
            let original = Decoder::with_ip(64, code, 0x4000_1000, DecoderOptions::NONE).decode();
            let made =
                Jump { site: &sites(code)[0], bias: 0x4000_0000 }.trampoline(0x10_0000, 0, 0);
            let moved =
                Decoder::with_ip(64, &made[0x23..], 0x10_0023, DecoderOptions::NONE).decode();
            assert_eq!((target(moved), moved.mnemonic()), (target(original), mnemonic));
        }
    }
}
