//! The performance counters of one CDNA GPU, as the registers that aqlprofile's commands use.
//!
//! Nothing is counted event by event. The GPU keeps the [`Activity`] of the kernels that ran while
//! counting was on, and a read works out what the selected event would have counted in one unit.
//! A kernel counts in full if counting was on during any part of it, so overlapping kernels mix.

mod activity;
mod blocks;
mod replay;

use std::collections::BTreeMap;

pub use activity::Activity;
pub use replay::Replay;

use crate::target::Target;
use blocks::{Block, Register};

const RLC_PERFMON_CLK_CNTL: u32 = 0xdcbf;
const CP_PERFMON_CNTL: u32 = 0xd808;
const SQ_PERFCOUNTER_CTRL: u32 = 0xd9e0;
const SQ_PERFCOUNTER_MASK: u32 = 0xd9e1;
const PERFMON_SAMPLE_ENABLE: u32 = 1 << 10;

/// Which unit's registers a command reaches. `None` is a broadcast.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unit {
    pub xcc: Option<u64>,
    pub engine: Option<u64>,
    pub instance: Option<u64>,
}

/// What several kernels did together.
#[derive(Clone, Default)]
struct Totals {
    kernels: u64,
    /// Those of queues with `COMPUTE_PERFCOUNT_ENABLE` set, which are all that SQ sees.
    enabled_kernels: u64,
    enabled_activity: Activity,
}

impl Totals {
    fn add(&mut self, kernel: &Kernel) {
        self.kernels += 1;
        if kernel.is_enabled {
            self.enabled_kernels += 1;
            self.enabled_activity.add(&kernel.activity);
        }
    }
}

pub struct Kernel {
    /// Whether its queue has `COMPUTE_PERFCOUNT_ENABLE` set.
    pub is_enabled: bool,
    pub activity: Activity,
}

pub struct Counters {
    target: &'static Target,
    replay: &'static Replay,
    is_counting: bool,
    /// The event of each counter, by block, instance and the counter's number in its block.
    selected: BTreeMap<(Block, u64, usize), u32>,
    /// The kernel that each busy queue is running.
    running: BTreeMap<u32, Kernel>,
    ended: Totals,
    /// What reads see: the totals when they were last sampled.
    sampled: Totals,
}

impl Counters {
    pub fn new(target: &'static Target, replay: &'static Replay) -> Self {
        Self {
            target,
            replay,
            is_counting: false,
            selected: BTreeMap::new(),
            running: BTreeMap::new(),
            ended: Totals::default(),
            sampled: Totals::default(),
        }
    }

    /// Says what `queue` is running, or that more is now known of it.
    pub fn set_running(&mut self, queue: u32, kernel: Kernel) {
        self.running.insert(queue, kernel);
    }

    pub fn set_idle(&mut self, queue: u32) {
        if let Some(kernel) = self.running.remove(&queue).filter(|_| self.is_counting) {
            self.ended.add(&kernel);
        }
    }

    pub fn write(&mut self, address: u32, value: u32, unit: Unit) -> Result<(), String> {
        if self.target.counters.is_none() {
            return Err(format!("{} has no simulated counters", self.target.name));
        }
        if unit.xcc.is_some() || unit.engine.is_some() {
            return Err(format!("register {address:#x} is written in only some of the units"));
        }
        match (address, blocks::register(address)) {
            (RLC_PERFMON_CLK_CNTL | SQ_PERFCOUNTER_CTRL | SQ_PERFCOUNTER_MASK, _) => {}
            (CP_PERFMON_CNTL, _) => self.control(value)?,
            (_, Some((block, counter, Register::Select))) => {
                let instances = 0..block.instances(self.target);
                if let Some(instance) = unit.instance.filter(|it| !instances.contains(it)) {
                    return Err(format!("{} has no instance {instance}", block.name()));
                }
                for instance in unit.instance.map_or(instances, |only| only..only + 1) {
                    self.selected.insert((block, instance, counter), block.event(value));
                }
            }
            _ => return Err(format!("a write to register {address:#x} is not simulated")),
        }
        Ok(())
    }

    fn control(&mut self, value: u32) -> Result<(), String> {
        match value & !PERFMON_SAMPLE_ENABLE {
            0 => {
                self.is_counting = false;
                self.ended = Totals::default();
                self.sampled = Totals::default();
            }
            1 => self.is_counting = true,
            2 => {
                self.ended = self.totals();
                self.is_counting = false;
            }
            _ => return Err(format!("CP_PERFMON_CNTL = {value:#x} is not simulated")),
        }
        if value & PERFMON_SAMPLE_ENABLE != 0 {
            self.sampled = self.totals();
        }
        Ok(())
    }

    fn totals(&self) -> Totals {
        let mut totals = self.ended.clone();
        if self.is_counting {
            self.running.values().for_each(|kernel| totals.add(kernel));
        }
        totals
    }

    pub fn read(&self, address: u32, unit: Unit) -> Result<u32, String> {
        let (block, counter, shift) = match blocks::register(address) {
            Some((block, counter, Register::Low)) => (block, counter, 0),
            Some((block, counter, Register::High)) => (block, counter, 32),
            _ => return Err(format!("a read of register {address:#x} is not simulated")),
        };
        let name = block.name();
        let number = block.unit_number(self.target, unit);
        let number = number.ok_or_else(|| format!("{unit:?} is no single unit of {name}"))?;
        let instance = unit.instance.unwrap_or(0);
        let selected = |counter| {
            let event = self.selected.get(&(block, instance, counter)).copied();
            event.ok_or_else(|| format!("counter {counter} of {name} has no event selected"))
        };

        let event = selected(counter)?;
        let units = block.units(self.target);
        let accumulator = self.target.counters.as_ref().map(|it| it.accum_prev_hires);
        let kernels = match block {
            Block::Sq => self.sampled.enabled_kernels,
            _ => self.sampled.kernels,
        };
        let value = if block == Block::Sq && Some(event) == accumulator {
            let previous = counter.checked_sub(1).ok_or("no counter precedes the accumulator")?;
            self.replay.level(selected(previous)?, number, units).unwrap_or(0) * kernels
        } else if let Some(each) = self.replay.value(block, event, number, units) {
            each * kernels
        } else if block == Block::Sq {
            share(self.sampled.enabled_activity.sq_event(self.target, event), number, units)
        } else {
            0
        };
        Ok((value >> shift) as u32)
    }
}

/// What unit `number` gets when `total` is dealt out over `units`.
fn share(total: u64, number: u64, units: u64) -> u64 {
    total / units + u64::from(number < total % units)
}
