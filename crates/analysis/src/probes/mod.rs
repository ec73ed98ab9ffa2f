//! What probes found in each kernel. `docs/instrument.md` says what the figures mean.

pub(crate) mod custom;
mod figures;
mod flow;
mod work;

use std::collections::{BTreeMap, BTreeSet};

use latchprof_run::{Error, Name, Names, Part, Table, tables};
use latchprof_symbols::demangle;
use serde::{Deserialize, Serialize};

pub use self::figures::ProbeFigure;
pub use self::flow::{Divergence, Loop};
pub use self::work::{Launches, ProbedWork, Unpaired, WorkOfKernel};
use crate::{Durations, Figures, Filter};

/// The kinds of instruction, in the order of [`ProbedKernel::mix`].
pub const CLASSES: [&str; 8] = ["valu", "matrix", "salu", "vmem", "smem", "lds", "branch", "other"];

/// Instructions that run together, and with one set of lanes if those were counted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Block {
    /// From the kernel's entry.
    pub offset: i64,
    /// How many it has.
    pub instructions: u64,
    /// How many times a wave went through it.
    pub waves: u64,
    /// The sum of their active lanes.
    pub lanes: Option<u64>,
    /// The line that most of it is from.
    pub source: Option<String>,
    last_source: Option<String>,
    back_to: Option<i64>,
    is_exit: bool,
    mix: [u64; CLASSES.len()],
}

impl Block {
    /// By all waves.
    pub fn executed(&self) -> u64 {
        self.waves.saturating_mul(self.instructions)
    }

    /// Whether it has instructions that each lane runs, as opposed to the wave as a whole.
    fn has_vector_work(&self) -> bool {
        let is_for_lanes = |class| matches!(class, "valu" | "matrix" | "vmem" | "lds");
        CLASSES.into_iter().zip(self.mix).any(|(class, count)| count > 0 && is_for_lanes(class))
    }
}

/// An instruction that accesses memory or LDS.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Access {
    /// From the kernel's entry.
    pub offset: i64,
    /// Its mnemonic.
    pub instruction: String,
    /// Its line.
    pub source: Option<String>,
    /// Which of the two.
    pub is_lds: bool,
    /// By a wave.
    pub executions: u64,
    /// Sectors of memory, or cycles of LDS.
    pub transactions: u64,
    /// What the same data needs at least.
    pub least: u64,
}

/// All that is known of one kernel's probes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProbedKernel {
    /// Which it ran with. `None` if it was skipped.
    pub probe: Option<String>,
    /// Why it was, in one process at least.
    pub reason: Option<String>,
    /// Whether some of what it calls is not counted.
    pub has_unprobed_calls: bool,
    /// Whether some counts are left out, since a launch was long enough for them to wrap.
    pub may_have_wrapped: bool,
    /// Whether it had custom probes, and a launch long enough for a wave's count or timer to wrap.
    pub has_long_custom_launch: bool,
    /// In lanes.
    pub wave_size: u64,
    /// By offset, length and line. The last two tell apart kernels that have the same name.
    blocks: BTreeMap<(i64, i64, Option<String>), Block>,
    accesses: BTreeMap<(i64, Option<String>), Access>,
    lives: Durations,
    places: BTreeSet<i64>,
}

impl ProbedKernel {
    fn merge(&mut self, other: Self) {
        self.probe = self.probe.take().or(other.probe);
        self.reason = self.reason.take().or(other.reason);
        self.has_unprobed_calls |= other.has_unprobed_calls;
        self.may_have_wrapped |= other.may_have_wrapped;
        self.has_long_custom_launch |= other.has_long_custom_launch;
        self.wave_size = self.wave_size.max(other.wave_size);
        for (key, block) in other.blocks {
            let add = |sum: &mut Block| {
                sum.waves = sum.waves.saturating_add(block.waves);
                sum.lanes = sum.lanes.zip(block.lanes).map(|(a, b)| a.saturating_add(b));
            };
            self.blocks.entry(key).and_modify(add).or_insert(block);
        }
        for (key, access) in other.accesses {
            let add = |sum: &mut Access| {
                sum.executions = sum.executions.saturating_add(access.executions);
                sum.transactions = sum.transactions.saturating_add(access.transactions);
                sum.least = sum.least.saturating_add(access.least);
            };
            self.accesses.entry(key).and_modify(add).or_insert(access);
        }
        self.lives.merge(&other.lives);
        self.places.extend(other.places);
    }

    /// By their offsets.
    pub fn blocks(&self) -> impl Iterator<Item = &Block> + Clone {
        self.blocks.values()
    }

    /// The access at `offset`, if that is one and was executed.
    pub fn access_at(&self, offset: i64) -> Option<&Access> {
        let (_, access) = self.accesses.range((offset, None)..).next()?;
        Some(access).filter(|access| access.offset == offset && access.executions > 0)
    }

    /// Whether several kernels with different code have this name, as static ones can. An offset then
    /// does not say which instruction is meant.
    pub fn has_namesakes(&self) -> bool {
        const LEAST_INSTRUCTION_BYTES: i64 = 4;
        let (blocks, accesses) = (self.blocks.keys(), self.accesses.keys());
        let overlap = |((start, length, _), (next, ..)): (&(i64, i64, _), &(i64, i64, _))| {
            *next < start.saturating_add(length.saturating_mul(LEAST_INSTRUCTION_BYTES))
        };
        blocks.clone().zip(blocks.skip(1)).any(overlap)
            || accesses.clone().zip(accesses.skip(1)).any(|(one, next)| one.0 == next.0)
    }

    /// Those that waste most first.
    pub fn accesses(&self) -> Vec<&Access> {
        let mut all: Vec<_> = self.accesses.values().collect();
        all.sort_by_key(|access| {
            std::cmp::Reverse((
                access.transactions.saturating_sub(access.least),
                access.transactions,
            ))
        });
        all
    }

    /// How long its waves lived, and on how many CUs, if that was recorded.
    pub fn waves(&self) -> Option<(Figures, usize)> {
        (self.lives.count() > 0).then(|| (Figures::from(&self.lives), self.places.len()))
    }

    /// The instructions that all its waves executed.
    pub fn executed(&self) -> u64 {
        self.blocks().map(Block::executed).fold(0, u64::saturating_add)
    }

    /// Those, for each of [`CLASSES`].
    pub fn mix(&self) -> [u64; CLASSES.len()] {
        std::array::from_fn(|class| {
            self.blocks()
                .map(|block| block.mix[class].saturating_mul(block.waves))
                .fold(0, u64::saturating_add)
        })
    }

    /// What ranks it: its instructions, its wasted transactions, all of those, and its waves' time.
    pub fn weight(&self) -> [u128; 4] {
        let sum = |of: fn(&Access) -> u64| {
            self.accesses.values().map(|access| u128::from(of(access))).sum()
        };
        let wasted = sum(|access| access.transactions.saturating_sub(access.least));
        [
            self.executed().into(),
            wasted,
            sum(|access| access.transactions),
            self.lives.total() as u128,
        ]
    }

    /// Whether its probes found anything.
    pub fn has_results(&self) -> bool {
        !self.blocks.is_empty() || !self.accesses.is_empty() || self.lives.count() > 0
    }
}

/// By kernels' demangled names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Probes(pub BTreeMap<String, ProbedKernel>);

fn count(value: i64) -> u64 {
    value.max(0) as u64
}

/// Under `blocks` a wave counts in 32 bits. No pass through a loop and its probe takes under 1 ns.
const SHORTEST_WRAP_NS: i64 = 1 << 32;

/// The kernels of which a launch lasted so long that a wave's count may have wrapped.
fn long_kernels(part: &Part) -> Result<BTreeSet<String>, Error> {
    let mut found = BTreeSet::new();
    if [Table::Blocks, Table::Measures, Table::Work].into_iter().any(|table| part.has(table)) {
        part.scan(Table::Kernels, &mut Names::default(), |row: tables::NamedDuration, names| {
            if row.duration_ns >= SHORTEST_WRAP_NS {
                found.insert(demangle(&names[row.name]).into_owned());
            }
        })?;
    }
    Ok(found)
}

impl Probes {
    pub(crate) fn add(&mut self, part: &Part, filter: &Filter) -> Result<(), Error> {
        let (mut by_symbol, names) =
            (BTreeMap::<usize, Option<String>>::new(), &mut Names::default());
        let mut with = |name: Name, names: &Names, add: &mut dyn FnMut(&mut ProbedKernel)| {
            let shown = || {
                Some(demangle(&names[name]).into_owned()).filter(|name| filter.keeps_kernel(name))
            };
            if let Some(name) = by_symbol.entry(name.index()).or_insert_with(shown) {
                add(self.0.entry(name.clone()).or_default())
            }
        };
        let text = |name: Option<Name>, names: &Names| name.map(|name| names[name].to_owned());
        let long = if part.has(Table::Probed) { long_kernels(part)? } else { BTreeSet::new() };
        part.scan(Table::Probed, names, |row: tables::Probed, names| {
            with(row.name, names, &mut |kernel| {
                kernel.probe =
                    kernel.probe.take().or(text(row.reason.is_none().then_some(row.probe), names));
                kernel.reason = kernel.reason.take().or(text(row.reason, names));
                kernel.has_unprobed_calls |= row.has_unprobed_calls != 0;
                kernel.has_long_custom_launch |= row.reason.is_none()
                    && names[row.probe] == *"custom"
                    && !long.is_empty()
                    && long.contains(&*demangle(&names[row.name]));
            })
        })?;
        part.scan(Table::Blocks, names, |row: tables::Block, names| {
            if row.lanes.is_none()
                && !long.is_empty()
                && long.contains(&*demangle(&names[row.name]))
            {
                return with(row.name, names, &mut |kernel| kernel.may_have_wrapped = true);
            }
            with(row.name, names, &mut |kernel| {
                let (instructions, counted) = (
                    count(row.instructions),
                    [row.valu, row.matrix, row.salu, row.vmem, row.smem, row.lds, row.branch]
                        .map(count),
                );
                let other =
                    counted.iter().fold(instructions, |rest, &part| rest.saturating_sub(part));
                let block = kernel
                    .blocks
                    .entry((row.offset, row.instructions, text(row.source, names)))
                    .or_insert_with(|| Block {
                        offset: row.offset,
                        instructions,
                        waves: 0,
                        lanes: Some(0),
                        source: text(row.source, names),
                        last_source: text(row.last_source, names),
                        back_to: row.back_to,
                        is_exit: row.is_exit != 0,
                        mix: std::array::from_fn(|class| {
                            counted.get(class).copied().unwrap_or(other)
                        }),
                    });
                block.waves = block.waves.saturating_add(count(row.waves));
                block.lanes =
                    block.lanes.zip(row.lanes).map(|(all, lanes)| all.saturating_add(count(lanes)));
                kernel.wave_size = count(row.wave_size);
            })
        })?;
        part.scan(Table::Accesses, names, |row: tables::AccessSite, names| {
            with(row.name, names, &mut |kernel| {
                let sum = kernel
                    .accesses
                    .entry((row.offset, text(row.source, names)))
                    .or_insert_with(|| Access {
                        offset: row.offset,
                        instruction: names[row.instruction].into(),
                        source: text(row.source, names),
                        is_lds: row.is_lds != 0,
                        executions: 0,
                        transactions: 0,
                        least: 0,
                    });
                sum.executions = sum.executions.saturating_add(count(row.executions));
                sum.transactions = sum.transactions.saturating_add(count(row.transactions));
                sum.least = sum.least.saturating_add(count(row.least_transactions));
            })
        })?;
        part.scan(Table::Waves, names, |row: tables::Wave, names| {
            with(row.name, names, &mut |kernel| {
                kernel.lives.add(count(row.duration_ns));
                kernel.places.insert(row.place);
            })
        })
    }

    pub(crate) fn merge(&mut self, other: Self) {
        for (name, kernel) in other.0 {
            self.0.entry(name).or_default().merge(kernel);
        }
    }

    /// The probe that a kernel's times include.
    pub fn probe_of(&self, kernel: &str) -> Option<&str> {
        self.0.get(kernel)?.probe.as_deref()
    }
}
