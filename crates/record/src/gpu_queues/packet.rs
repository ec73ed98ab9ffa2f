//! AQL packets, as in `hsa.h` and `hsa_ext_amd.h`.

use latchprof_loaded_elf::{Memory, ProcessAddress};

use super::memory::words;

pub const PACKET_BYTES: usize = 64;
/// Where `amd_signal_t` has its value.
const SIGNAL_VALUE: u64 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PacketKind {
    /// The slot has been given back, or is reserved and not yet written.
    Invalid,
    Dispatch,
    BarrierAnd,
    BarrierOr,
    BarrierValue,
    Other,
}

pub struct Packet([u64; 8]);

impl Packet {
    pub fn read(memory: &impl Memory, slot: ProcessAddress) -> Option<Self> {
        memory.bytes::<PACKET_BYTES>(slot).map(|bytes| Self(words(&bytes)))
    }

    pub fn kind(&self) -> PacketKind {
        let [packet_type, _, amd_format, ..] = self.0[0].to_le_bytes();
        match (packet_type, amd_format) {
            (1, _) => PacketKind::Invalid,
            // gfx1250 launches kernels with a packet of AMD's own.
            (2, _) | (0, 3) => PacketKind::Dispatch,
            (3, _) => PacketKind::BarrierAnd,
            (5, _) => PacketKind::BarrierOr,
            (0, 2) => PacketKind::BarrierValue,
            _ => PacketKind::Other,
        }
    }

    /// The address of a dispatch's kernel descriptor.
    pub fn kernel_object(&self) -> ProcessAddress {
        ProcessAddress(self.0[4])
    }

    /// Whether it is a barrier that its signals keep closed, or whose signals cannot be read.
    pub fn waits_for_a_signal(&self, memory: &impl Memory) -> bool {
        let value_of = |handle: u64| memory.u64(ProcessAddress(handle) + SIGNAL_VALUE);
        let is_pending = |&handle: &u64| value_of(handle) != Some(0);
        let mut dependencies = self.0[1..6].iter().filter(|&&handle| handle != 0).peekable();
        match self.kind() {
            PacketKind::BarrierAnd => dependencies.any(is_pending),
            PacketKind::BarrierOr => dependencies.peek().is_some() && dependencies.all(is_pending),
            PacketKind::BarrierValue => {
                let [_, signal, operand, mask, condition, ..] = self.0;
                let holds = |value: u64| {
                    let order = ((value & mask) as i64).cmp(&(operand as i64));
                    // These are the values of `hsa_signal_condition_t`.
                    match condition as u32 {
                        0 => order.is_eq(),
                        1 => order.is_ne(),
                        2 => order.is_lt(),
                        _ => order.is_ge(),
                    }
                };
                signal != 0 && !value_of(signal).is_some_and(holds)
            }
            PacketKind::Invalid | PacketKind::Dispatch | PacketKind::Other => false,
        }
    }
}
