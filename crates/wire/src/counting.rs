//! How a recorder has the agent collect a GPU's hardware counters.
//!
//! The agent describes each GPU that the program uses on the [`CounterBoard`], and the recorder
//! answers with the groups of events that are to take turns there. The agent then puts a *bracket*
//! of packets around some launches, and sends what each counted as [`Counts`].

use core::ffi::CStr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

/// How many GPUs of one process can be counted.
pub const MAX_COUNTED_GPUS: usize = 16;
/// How many groups can take turns.
pub const MAX_GROUPS: usize = 32;
/// The registers of all the blocks together.
pub const MAX_GROUP_EVENTS: usize = 36;
/// The most L2 channels that an event has a value for.
pub const MAX_CHANNELS: usize = 128;
/// The blocks that have counters, as aqlprofile names them.
pub const COUNTER_BLOCKS: [&CStr; 10] =
    [c"SQ", c"SPI", c"TCC", c"TCP", c"TCA", c"TA", c"TD", c"CPC", c"CPF", c"GRBM"];

/// The name of AMD's library that makes the packets, up to `.so`.
pub const AQLPROFILE_LIBRARY: &str = "libhsa-amd-aqlprofile64";

/// How a warning begins that says why a process has no counters.
pub const NO_COUNTERS: &str = "No hardware counters";
/// How such a warning begins that names something without which there can be no counters.
pub const COUNTERS_NEED: &str = "No hardware counters: they need";

const VERDICTS: usize = 1 << 14;

/// One event of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlannedEvent {
    /// The place of its block in [`COUNTER_BLOCKS`].
    pub block: u8,
    /// Its number in that block.
    pub number: u16,
    /// Whether it is a level that is added up every cycle.
    pub is_accumulated: bool,
    /// Whether the value of each channel is wanted too.
    pub has_channels: bool,
}

impl PlannedEvent {
    const IS_PRESENT: u8 = 4;

    fn word(self) -> u32 {
        let [low, high] = self.number.to_le_bytes();
        let flags = u8::from(self.is_accumulated) | u8::from(self.has_channels) << 1;
        u32::from_le_bytes([low, high, self.block, flags | Self::IS_PRESENT])
    }

    fn of(word: u32) -> Option<Self> {
        let [low, high, block, flags] = word.to_le_bytes();
        (flags & Self::IS_PRESENT != 0).then_some(Self {
            block,
            number: u16::from_le_bytes([low, high]),
            is_accumulated: flags & 1 != 0,
            has_channels: flags & 2 != 0,
        })
    }
}

/// A GPU, as the runtime describes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CountedGpu {
    /// Its architecture, such as `gfx942`, and then zeros.
    pub target: [u8; 8],
    /// Its [`model_key`](crate::model_key).
    pub model: u64,
    /// Its number as a [`GpuId::KfdNode`](crate::GpuId::KfdNode).
    pub node: u32,
    /// Its PCI device id.
    pub chip_id: u32,
    /// Its compute units.
    pub cus: u32,
    /// Its compute dies.
    pub chiplets: u32,
    /// The shader engines of all its dies.
    pub shader_engines: u32,
    /// Its highest engine clock.
    pub clock_mhz: u32,
}

/// How far the agent and the recorder have got with one GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanState {
    /// The agent has described no GPU here.
    Vacant,
    /// The agent waits for the recorder's answer.
    Asked,
    /// The recorder has written the groups.
    Granted,
    /// This GPU is to be left alone.
    Refused,
}

/// One GPU's description, and its groups.
#[repr(C)]
pub struct GpuPlan {
    state: AtomicU32,
    names: [AtomicU64; 2],
    figures: [AtomicU32; 6],
    groups: [[AtomicU32; MAX_GROUP_EVENTS]; MAX_GROUPS],
}

impl GpuPlan {
    /// How far the two sides have got.
    pub fn state(&self) -> PlanState {
        match self.state.load(Acquire) {
            0 => PlanState::Vacant,
            1 => PlanState::Asked,
            2 => PlanState::Granted,
            _ => PlanState::Refused,
        }
    }

    /// Describes `gpu` to the recorder.
    pub fn ask(&self, gpu: CountedGpu) {
        let CountedGpu { target, model, node, chip_id, cus, chiplets, shader_engines, clock_mhz } =
            gpu;
        for (cell, word) in self.names.iter().zip([u64::from_le_bytes(target), model]) {
            cell.store(word, Relaxed);
        }
        let figures = [node, chip_id, cus, chiplets, shader_engines, clock_mhz];
        self.figures.iter().zip(figures).for_each(|(cell, figure)| cell.store(figure, Relaxed));
        self.state.store(PlanState::Asked as u32, Release);
    }

    /// The GPU that the agent has described.
    pub fn gpu(&self) -> CountedGpu {
        let [target, model] = self.names.each_ref().map(|cell| cell.load(Relaxed));
        let [node, chip_id, cus, chiplets, shader_engines, clock_mhz] =
            self.figures.each_ref().map(|cell| cell.load(Relaxed));
        let target = target.to_le_bytes();
        CountedGpu { target, model, node, chip_id, cus, chiplets, shader_engines, clock_mhz }
    }

    /// Lets the agent count these `groups` of events.
    pub fn grant<'a>(&self, groups: impl Iterator<Item = &'a [PlannedEvent]>) {
        groups.enumerate().for_each(|(group, events)| self.set_events(group, events));
        self.state.store(PlanState::Granted as u32, Release);
    }

    /// Gives group number `group` these `events`. No bracket may be using it.
    pub fn set_events(&self, group: usize, events: &[PlannedEvent]) {
        let words = events.iter().map(|event| event.word()).chain(core::iter::repeat(0));
        let cells = self.groups.get(group).into_iter().flatten();
        cells.zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
    }

    /// Lets the agent describe another GPU here.
    pub fn vacate(&self) {
        self.state.store(PlanState::Vacant as u32, Release);
    }

    /// Tells the agent to leave the GPU alone.
    pub fn refuse(&self) {
        self.state.store(PlanState::Refused as u32, Release);
    }

    /// How many groups have been granted.
    pub fn group_count(&self) -> usize {
        (0..MAX_GROUPS).take_while(|&group| self.events(group).next().is_some()).count()
    }

    /// The events of group number `group`.
    pub fn events(&self, group: usize) -> impl Iterator<Item = PlannedEvent> + Clone {
        let cells = self.groups.get(group).into_iter().flatten();
        cells.map_while(|cell| PlannedEvent::of(cell.load(Relaxed)))
    }
}

/// What the recorder makes of a kernel's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is to be counted.
    Wanted = 1,
    /// It is not to be counted.
    Unwanted = 2,
    /// It may be waiting for other GPUs, so it is neither counted nor held back.
    Communicates = 3,
}

/// The shared state of counting.
#[repr(C)]
pub struct CounterBoard {
    /// 1 if counters are wanted. Whoever makes the arena writes it, before tracing begins.
    pub is_wanted: AtomicU32,
    /// 1 if no launch is to be left out. The recorder writes it before it grants any GPU.
    pub counts_every_launch: AtomicU32,
    has_communication: AtomicU32,
    /// It goes up for as long as the recorder is neither stopped nor starved.
    pub heartbeat: AtomicU32,
    /// The GPUs, in the order in which the program first used them.
    pub gpus: [GpuPlan; MAX_COUNTED_GPUS],
    verdicts: [AtomicU32; VERDICTS],
}

impl CounterBoard {
    /// Gives the verdict on the kernel that a [`GpuEvent::Code`](crate::GpuEvent::Code) gave this `number`.
    pub fn judge(&self, number: u32, verdict: Verdict) {
        if verdict == Verdict::Communicates {
            self.has_communication.store(1, Relaxed);
        }
        if let Some(cell) = self.verdicts.get(number as usize % VERDICTS) {
            cell.store(number << 2 | verdict as u32, Release);
        }
    }

    /// Whether the recorder has seen a kernel that [communicates](Verdict::Communicates).
    pub fn communicates(&self) -> bool {
        self.has_communication.load(Relaxed) != 0
    }

    /// The verdict on the kernel with this `number`, once the recorder has given it.
    pub fn verdict(&self, number: u32) -> Option<Verdict> {
        let word = self.verdicts.get(number as usize % VERDICTS)?.load(Acquire);
        let all = [Verdict::Wanted, Verdict::Unwanted, Verdict::Communicates];
        all.into_iter().find(|&verdict| word == number << 2 | verdict as u32)
    }
}

/// Whether a bracket had its GPU to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// All the other queues were held back.
    Certain,
    /// Some queue could not be held back, or was let go.
    Lapsed,
    /// Queues are no longer held back on that GPU.
    Ungated,
}

/// What one bracket counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counts<'a> {
    /// The [`Dispatch::bracket`](crate::Dispatch::bracket) of its kernels.
    pub bracket: u16,
    /// The place of its GPU in [`CounterBoard::gpus`].
    pub gpu: u8,
    /// The number of its group.
    pub group: u8,
    /// How many kernels it had. There are several only in a graph.
    pub kernels: u32,
    /// What is known of the process's other work on that GPU meanwhile.
    pub isolation: Isolation,
    /// For each event of the group, its [`Self::TOTALS`]. If it has channels, [`MAX_CHANNELS`] values follow.
    pub values: &'a [u64],
}

impl<'a> Counts<'a> {
    /// An event begins with the sum, the least and the most of its units' values, and their number.
    pub const TOTALS: usize = 4;
    /// Only L2's four registers have channels.
    pub const MAX_VALUES: usize = Self::TOTALS * MAX_GROUP_EVENTS + 4 * MAX_CHANNELS;

    /// A number of up to 40 bits, and the word that precedes the values.
    pub(crate) fn encode(self) -> (u64, u64) {
        let [low, high] = self.bracket.to_le_bytes();
        let number = [low, high, self.gpu, self.group, self.isolation as u8, 0, 0, 0];
        (u64::from_le_bytes(number), self.kernels.into())
    }

    pub(crate) fn decode(number: u64, words: &'a [u64]) -> Option<Self> {
        let (&kernels, values) = words.split_first()?;
        let [low, high, gpu, group, isolation, ..] = number.to_le_bytes();
        Some(Self {
            bracket: u16::from_le_bytes([low, high]),
            gpu,
            group,
            kernels: kernels as u32,
            isolation: *[Isolation::Certain, Isolation::Lapsed, Isolation::Ungated]
                .get(usize::from(isolation))?,
            values,
        })
    }
}
