//! Keeping a comparison of runs with very many names within memory. The names that take least time
//! share one row. They are the same on every side, so none looks new or gone, and totals stay exact.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use latchprof_run::tables::{NamedDuration, SummaryRow};
use latchprof_run::{Error, Name, Names, Run, Table};
use latchprof_symbols::{demangle, is_collective};
use rustc_hash::FxHashMap;

use super::Settings;
use super::kind::Kind;
use crate::Filter;
use crate::steps::without_step_number;

/// The row of all the names that have none of their own.
pub const OTHER_NAMES: &str = "[all other names]";
/// Stands for the kernels that a filter leaves out, since it could not tell them from the others.
pub const FILTERED_OUT: &str = "[filtered out]";

/// A kind is folded if a run has more names of it than this.
const MANY_NAMES: usize = 50_000;
/// How many names keep their rows in a run that has too many.
const KEPT_NAMES: usize = 20_000;
const KINDS: [Kind; 2] = [Kind::Kernel, Kind::Region];

/// Which names keep their rows. The default folds nothing.
#[derive(Clone, Default)]
pub struct Folding {
    /// For each kind: the hashes of the longest-running names, and the largest share of each in a run.
    heaviest: [FxHashMap<u64, f64>; Kind::ALL.len()],
    is_folded: [bool; Kind::ALL.len()],
    /// What `--gate` and `--pair` name keeps its row.
    settings: Settings,
    filter: Filter,
}

fn hash(kind: Kind, name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    match kind {
        Kind::Kernel => demangle(name).hash(&mut hasher),
        _ => name.hash(&mut hasher),
    }
    hasher.finish()
}

impl Folding {
    /// Folds nothing until it has been shown a run with many names.
    pub fn new(settings: &Settings, filter: &Filter) -> Self {
        Self { settings: settings.clone(), filter: filter.clone(), ..Self::default() }
    }

    /// Whether `run` may have to be folded, which is quick to find out.
    pub fn may_be_needed(run: &Run) -> Result<bool, Error> {
        let names = run.infos()?.iter().map(|info| info.names).fold(0, u64::saturating_add);
        Ok(names > MANY_NAMES as u64)
    }

    /// Call this for every run of every side, before any is added to its side.
    pub fn survey(&mut self, run: &Run) -> Result<(), Error> {
        for kind in KINDS {
            let times = self.times_by_name(run, kind)?;
            self.is_folded[kind as usize] |= times.len() > MANY_NAMES;
            let whole_ns = times.values().sum::<f64>().max(1.0);
            let mut shares = times;
            shares.values_mut().for_each(|ns| *ns /= whole_ns);
            for (name, earlier) in self.heaviest[kind as usize].drain() {
                let share = shares.entry(name).or_default();
                *share = share.max(earlier);
            }
            let mut shares = Vec::from_iter(shares);
            shares.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
            self.heaviest[kind as usize].extend(shares.into_iter().take(KEPT_NAMES));
        }
        Ok(())
    }

    fn times_by_name(&self, run: &Run, kind: Kind) -> Result<FxHashMap<u64, f64>, Error> {
        let mut times = FxHashMap::<u64, f64>::default();
        let mut add = |name: &str, ns: f64| {
            if !self.is_filtered_out(kind, name) {
                // Numbered steps will have one row.
                let name = if kind == Kind::Region { without_step_number(name) } else { name };
                *times.entry(hash(kind, name)).or_default() += ns;
            }
        };
        for part in run.parts() {
            let part = part?;
            for chunk in kind.table().map_or(Vec::new(), |table| part.chunks(table)) {
                let (mut names, mut sums) = (Names::default(), FxHashMap::<Name, f64>::default());
                chunk.scan(&mut names, |row: NamedDuration, _| {
                    *sums.entry(row.name).or_default() += row.duration_ns.max(0) as f64;
                })?;
                sums.into_iter().for_each(|(name, ns)| add(&names[name], ns));
            }
            part.scan(Table::Summaries, &mut Names::default(), |row: SummaryRow, names| {
                if Table::named(&names[row.table_name]) == kind.table() {
                    add(&names[row.name], row.total_ns.unwrap_or(0).max(0) as f64);
                }
            })?;
        }
        Ok(times)
    }

    fn is_filtered_out(&self, kind: Kind, name: &str) -> bool {
        kind == Kind::Kernel
            && self.filter.kernel.is_some()
            && !self.filter.keeps_kernel(&demangle(name))
    }

    fn is_asked_for(&self, name: &str) -> bool {
        let is_paired = |pair: &String| {
            pair.split('=').any(|part| !part.is_empty() && name.contains(&*demangle(part)))
        };
        self.settings.gate.names_row(name) || self.settings.pairs.iter().any(is_paired)
    }

    /// What stands for `name`, unless it keeps its own row.
    pub(super) fn stand_in(&self, kind: Kind, name: &str) -> Option<&'static str> {
        if !self.is_folded[kind as usize] {
            return None;
        }
        if self.is_filtered_out(kind, name) {
            return Some(FILTERED_OUT);
        }
        let is_kept = self.heaviest[kind as usize].contains_key(&hash(kind, name))
            || kind == Kind::Kernel && (is_collective(name) || self.is_asked_for(&demangle(name)))
            || kind != Kind::Kernel && self.is_asked_for(name);
        (!is_kept).then_some(OTHER_NAMES)
    }

    /// An empty table of names, in which the folded ones of `kind` are one.
    pub(super) fn names(self: &Arc<Self>, kind: Kind) -> Names {
        let folding = self.clone();
        Names::renaming(move |name| folding.stand_in(kind, name).map(String::from))
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        KINDS.into_iter().filter(|&kind| self.is_folded[kind as usize]).map(|kind| {
            format!(
                "There are {} with over {MANY_NAMES} names. The {KEPT_NAMES} that take most time \
                have rows, as have those that --gate or --pair names, and the rest share {OTHER_NAMES}.",
                kind.plural()
            )
        })
    }
}
