//! Executes kernels, strictly: whatever is not implemented or not allowed is a fault.
//!
//! [`decode`] turns words into an [`instruction`], looking up its meaning by name in [`semantics`],
//! which all GPUs share. [`perform`] applies it to a [`wave`]. Workgroups run one after another,
//! unless the launch is cooperative, and the waves of a workgroup take turns.

mod counts;
mod decode;
mod descriptor;
mod instruction;
mod launch;
mod mix;
mod perform;
mod program;
mod registers;
mod sampling;
mod semantics;
mod waits;
mod wave;

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};

pub use launch::Launch;
pub use mix::{InstructionMix, Kind};

use crate::address_space::{AddressSpace, View};
use crate::clock;
use crate::pc_sampling::PcSampler;
use crate::settings::Settings;
use counts::Counts;
use descriptor::Descriptor;
use launch::Workgroup;
use perform::Surroundings;
use program::Program;
use sampling::Sampling;
use wave::{POISON, State, Wave};

/// Instructions in a wave's turn. A wave that spins on a flag lets the others set it.
const TURN: usize = 251;
const NS_PER_TICK: u64 = 10;

/// Where the real-time counter stood when a kernel last ended, on any queue.
static LAST_TICK: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Isa {
    Gfx908,
    Gfx90a,
    Gfx942,
    Gfx950,
    Gfx1100,
    Gfx1201,
}

impl Isa {
    fn is_cdna(self) -> bool {
        !matches!(self, Self::Gfx1100 | Self::Gfx1201)
    }

    /// Whether a wave finds its scratch by itself. Older GPUs are told, which is not implemented.
    pub fn has_architected_scratch(self) -> bool {
        !matches!(self, Self::Gfx908 | Self::Gfx90a)
    }
}

/// The executor of one queue.
pub struct Executor {
    isa: Isa,
    settings: &'static Settings,
    space: &'static AddressSpace,
    program: Program,
    sampling: Sampling,
    /// Kept between dispatches, to save allocating them.
    residents: Vec<Resident>,
}

/// A workgroup that is running.
#[derive(Default)]
struct Resident {
    waves: Vec<Wave>,
    lds: Vec<u8>,
}

impl Executor {
    pub fn new(
        isa: Isa,
        settings: &'static Settings,
        space: &'static AddressSpace,
        sampler: &'static PcSampler,
    ) -> Self {
        let sampling = Sampling::new(sampler);
        Self { isa, settings, space, program: Program::default(), sampling, residents: vec![] }
    }

    /// Runs a kernel to its end, or until it `is_abandoned`, and returns what its waves executed.
    /// An error describes a fault.
    pub fn run(
        &mut self,
        launch: &Launch,
        is_abandoned: impl Fn() -> bool,
    ) -> Result<InstructionMix, String> {
        let mut memory = View::new(self.space);
        let kernel = Descriptor::read(self.isa, launch.packet.kernel_object, &mut memory)?;
        launch.check(&kernel)?;
        self.program.begin_dispatch();
        let first_tick = LAST_TICK.load(Ordering::Relaxed).max(clock::now() / NS_PER_TICK);
        let mut around = Surroundings {
            memory,
            lds: vec![],
            tick: first_tick,
            counts: Counts::new(&kernel, self.settings),
            sampling: &mut self.sampling,
            sources: [[0; 64]; 3],
        };
        let at_once = if launch.is_cooperative { launch.workgroups().count() } else { 1 };
        self.residents.resize_with(at_once, Resident::default);
        let mut groups = launch.workgroups().peekable();
        while groups.peek().is_some() {
            for (resident, group) in self.residents.iter_mut().zip(&mut groups) {
                resident.start(launch, &kernel, &group, &mut around)?;
            }
            while self.residents.iter().any(Resident::is_running) {
                if is_abandoned() {
                    return Ok(InstructionMix::default());
                }
                for resident in &mut self.residents {
                    resident.take_turns(&kernel, &mut self.program, &mut around)?;
                }
            }
        }
        LAST_TICK.fetch_max(around.tick, Ordering::Relaxed);
        around.counts.write(&self.program)?;
        Ok(self.program.mix())
    }
}

impl Resident {
    fn start(
        &mut self,
        launch: &Launch,
        kernel: &Descriptor,
        group: &Workgroup,
        around: &mut Surroundings,
    ) -> Result<(), String> {
        self.waves.resize_with(group.items().div_ceil(kernel.lanes), Wave::new);
        for (index, wave) in self.waves.iter_mut().enumerate() {
            launch.start(wave, kernel, group, index, &mut around.memory)?;
            wave.number = around.counts.add_wave();
        }
        self.lds.clear();
        self.lds.resize(launch.packet.group_segment_size as usize, POISON as u8);
        Ok(())
    }

    fn is_running(&self) -> bool {
        self.waves.iter().any(|wave| wave.state != State::Ended)
    }

    /// Gives each wave one turn.
    fn take_turns(
        &mut self,
        kernel: &Descriptor,
        program: &mut Program,
        around: &mut Surroundings,
    ) -> Result<(), String> {
        around.lds = mem::take(&mut self.lds);
        for wave in &mut self.waves {
            take_turn(wave, kernel, program, around)?;
        }
        self.lds = mem::take(&mut around.lds);
        open_barrier(&mut self.waves);
        Ok(())
    }
}

fn take_turn(
    wave: &mut Wave,
    kernel: &Descriptor,
    program: &mut Program,
    around: &mut Surroundings,
) -> Result<(), String> {
    for _ in 0..TURN {
        if wave.state != State::Running {
            break;
        }
        let address = wave.pc;
        let result = program.fetch(wave, kernel, &mut around.memory).and_then(|instruction| {
            around.tick += 1;
            around.sampling.before(instruction, wave);
            perform::instruction(instruction, wave, around)
        });
        result.map_err(|problem| {
            let offset = address.wrapping_sub(kernel.entry) as i64;
            let text = decode::describe(kernel, address, &mut around.memory);
            format!("{problem}: {text} at {address:#x} (entry{offset:+}), wave {}", wave.number)
        })?;
    }
    Ok(())
}

/// A wave that has ended counts as having arrived.
fn open_barrier(waves: &mut [Wave]) {
    if waves.iter().all(|wave| wave.state != State::Running) {
        for wave in waves.iter_mut().filter(|wave| wave.state == State::AtBarrier) {
            wave.state = State::Running;
        }
    }
}

fn field(word: u32, first_bit: u32, bits: u32) -> u32 {
    word >> first_bit & ((1 << bits) - 1)
}

fn is_set(word: u32, bit: u32) -> bool {
    word >> bit & 1 != 0
}

fn sign_extend(value: u32, bits: u32) -> i32 {
    (value << (32 - bits)) as i32 >> (32 - bits)
}
