//! Chooses which executed instructions are sampled, and what a sample says of its wave.

use super::instruction::{Instruction, Operation, PlaceRegister};
use super::mix::Kind;
use super::perform::place;
use super::wave::Wave;
use crate::clock;
use crate::pc_sampling::{Method, PcSampler};

/// The fields of `perf_snapshot_data`, as rocprofiler-sdk reads them for GFX9.
const VALID: u64 = 1;
const ISSUED: u64 = 1 << 1;
const TYPE_SHIFT: u32 = 3;
const TYPE_NO_INST: u64 = 13;
const REASON_SHIFT: u32 = 7;
const REASON_WAITCNT: u64 = 2;
const REASON_BARRIER_WAIT: u64 = 4;
/// Hardware also delivers stochastic samples that are not valid, and one in so many is such.
const INVALID_EVERY: u64 = 64;

/// The sampling of one queue's waves.
pub struct Sampling {
    sampler: &'static PcSampler,
    /// The state of a xorshift generator. A fixed stride would keep step with a kernel's loops.
    random: u64,
    /// How many more instructions run before the next sample.
    countdown: u64,
}

impl Sampling {
    pub fn new(sampler: &'static PcSampler) -> Self {
        Self { sampler, random: 0x9e37_79b9_7f4a_7c15, countdown: 0 }
    }

    /// Perhaps samples `wave`, which is about to execute `instruction`.
    #[inline]
    pub fn before(&mut self, instruction: &Instruction, wave: &Wave) {
        let stride = self.sampler.stride();
        if stride == 0 {
            return;
        }
        // An earlier session may have left a longer countdown than this one's stride allows.
        self.countdown = self.countdown.min(2 * stride - 2);
        if self.countdown > 0 {
            self.countdown -= 1;
            return;
        }
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        self.countdown = self.random % (2 * stride - 1);
        let is_valid = !(self.random >> 40).is_multiple_of(INVALID_EVERY);
        self.sampler.deliver(|method| sample(method, is_valid, instruction, wave));
    }
}

/// A `perf_sample_hosttrap_v1_t` or `perf_sample_snapshot_v1_t`, without workgroup or dispatch.
fn sample(method: Method, is_valid: bool, instruction: &Instruction, wave: &Wave) -> [u64; 8] {
    let stalled = |reason: u64| VALID | TYPE_NO_INST << TYPE_SHIFT | reason << REASON_SHIFT;
    let (pc, snapshot) = match (method, &instruction.operation) {
        (Method::HostTrap, _) => (wave.pc, 0),
        (Method::Stochastic, _) if !is_valid => (wave.pc + 2, 0),
        (_, Operation::Wait { .. }) => (wave.pc, stalled(REASON_WAITCNT)),
        (_, Operation::Barrier) => (wave.pc, stalled(REASON_BARRIER_WAIT)),
        _ => (wave.pc, VALID | ISSUED | type_of(instruction) << TYPE_SHIFT),
    };
    let wave_in_group = u64::from(wave.index) << 32;
    let hw_id = place(PlaceRegister::HwId, wave);
    [pc, wave.exec(), 0, wave_in_group, hw_id | snapshot << 32, 0, clock::now(), 0]
}

/// The hardware's number for what was issued. Branches are among the others here.
fn type_of(instruction: &Instruction) -> u64 {
    const OTHER: u64 = 12;
    let types =
        [(Kind::Valu, 0), (Kind::Salu, 2), (Kind::Smem, 2), (Kind::Lds, 4), (Kind::Flat, 5)];
    types.iter().find(|(kind, _)| instruction.kinds.contains(*kind)).map_or(OTHER, |&(_, it)| it)
}
