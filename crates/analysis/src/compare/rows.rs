//! All the rows of a comparison, and how the chance of a false alarm is shared among them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::kind::Kind;
use super::pairing::Pairing;
use super::row::{Change, Pair, Row};
use super::side::Side;
use super::{Context, PYTHON_FILE, metrics_of_kernel, metrics_of_probes, metrics_of_region};

/// How often any of an unchanged program's kernels, copies and regions may be called slower. The
/// calls and the functions, which only explain, each have as much again.
const FALSE_ALARMS: f64 = 0.005;

/// The names that one row has on each side, the baseline first.
type Names = Vec<Option<String>>;

/// Rows that share a chance of a false alarm.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Family {
    /// The rows that `--gate` names.
    Named,
    Gpu,
    Regions,
    Calls,
    Functions,
}

impl Family {
    fn of(pair: &Pair) -> Self {
        match pair.kind {
            _ if pair.is_named => Self::Named,
            Kind::Kernel | Kind::Copy => Self::Gpu,
            Kind::Region => Self::Regions,
            Kind::ApiCall => Self::Calls,
            Kind::Function => Self::Functions,
        }
    }
}

/// The times of a side that a row's is held against, to say how much it matters.
struct Wholes([f64; Kind::ALL.len()]);

impl Wholes {
    fn of(side: &Side) -> Self {
        let [kernels, calls, copies, regions, functions] = Kind::ALL
            .map(|kind| side.mean(|run| Some(run.sum(kind)?.ns / run.divisor)).unwrap_or(0.0));
        let wall = side.mean(|run| Some(run.wall_ns? / run.divisor)).unwrap_or(0.0);
        Self([kernels + copies, calls, kernels + copies, regions.max(wall), functions])
    }

    /// A row's shares of the two sides' time, the larger of each: as its own, and as what it launched.
    fn shares(wholes: [&Self; 2], pair: &Pair) -> [f64; 2] {
        let (scaled, mut shares) = (pair.scaled(), [0.0_f64; 2]);
        for (side, Self(wholes)) in scaled.into_iter().zip(wholes) {
            let ns = if pair.kind == Kind::Region { side.total_ns } else { side.own_ns };
            shares[0] = shares[0].max(ns.unwrap_or(0.0) / wholes[pair.kind as usize].max(1.0));
            shares[1] = shares[1].max(side.launched_ns / wholes[Kind::Kernel as usize].max(1.0));
        }
        shares
    }
}

/// Each row's chance of a false alarm, by Bonferroni's rule with weights. Half of a family's chance
/// goes by time, so that many small rows do not hide a change in a large one.
fn share_out(pairs: &[Pair], shares: &[[f64; 2]], comparisons: usize) -> Vec<f64> {
    let weight = |[time, launched]: [f64; 2]| time.max(launched).max(f64::MIN_POSITIVE);
    let mut families = BTreeMap::<Family, (f64, f64)>::new();
    for (pair, &shares) in pairs.iter().zip(shares) {
        if pair.names.iter().all(Option::is_some) {
            let (rows, weights) = families.entry(Family::of(pair)).or_default();
            (*rows, *weights) = (*rows + 1.0, *weights + weight(shares));
        }
    }
    let gated = [Family::Gpu, Family::Regions];
    let both_are_gated = gated.iter().all(|family| families.contains_key(family));
    let chance = |(pair, &shares): (&Pair, &[f64; 2])| {
        let family = Family::of(pair);
        let (rows, weights) = families.get(&family).copied().unwrap_or((1.0, 1.0));
        let of_family = if both_are_gated && gated.contains(&family) { 0.5 } else { 1.0 };
        let of_row = (1.0 / rows).midpoint(weight(shares) / weights).min(1.0);
        FALSE_ALARMS * of_family * of_row / comparisons as f64
    };
    pairs.iter().zip(shares).map(chance).collect()
}

fn paired_names(
    sides: &[Side],
    context: &Context,
    warnings: &mut Vec<String>,
) -> BTreeMap<(Kind, String), Names> {
    let mut rows = BTreeMap::<(Kind, String), Names>::new();
    for (index, side) in sides.iter().enumerate().skip(1) {
        let pairing = Pairing::of(&sides[0], side, context.settings);
        warnings.extend(pairing.warnings.iter().cloned());
        // Operators pair what kernels' names cannot, and need no help from the user.
        if !sides[0].has_operators() || !side.has_operators() {
            warnings.extend(pairing.likely_renames(&sides[0], side));
        }
        for (kind, old, new) in pairing.rows {
            let name = old.as_ref().or(new.as_ref()).cloned().unwrap_or_default();
            let names = rows.entry((kind, name)).or_insert_with(|| vec![None; sides.len()]);
            (names[0], names[index]) = (names[0].take().or(old), new);
        }
    }
    rows
}

/// Every row, with those that gained or lost most time first.
pub fn all(sides: &[Side], context: &Context, warnings: &mut Vec<String>) -> Vec<Row> {
    let named = paired_names(sides, context, warnings);
    let noise_floor = context.settings.noise_floor;
    let start = |((kind, name), names): (&(Kind, String), &Names)| {
        let names: Vec<_> = names.iter().map(Option::as_deref).collect();
        let metrics = match kind {
            Kind::Kernel => metrics_of_kernel::of(sides, &names, noise_floor)
                .or_else(|| metrics_of_probes::of(sides, &names, noise_floor)),
            Kind::Region => metrics_of_region::of(sides, &names, noise_floor),
            _ => None,
        };
        let against = Vec::with_capacity(sides.len() - 1);
        Row { kind: *kind, name: name.clone(), baseline: None, against, metrics }
    };
    let mut rows: Vec<_> = named.iter().map(start).collect();

    let wholes: Vec<_> = sides.iter().map(Wholes::of).collect();
    for (index, side) in sides.iter().enumerate().skip(1) {
        let pairs = named.iter().map(|((kind, name), names)| Pair {
            kind: *kind,
            sides: [&sides[0], side],
            names: [names[0].as_deref(), names[index].as_deref()],
            is_named: context.settings.gate.names_row(name),
        });
        let pairs: Vec<_> = pairs.collect();
        let shares = |pair| Wholes::shares([&wholes[0], &wholes[index]], pair);
        let shares: Vec<_> = pairs.iter().map(shares).collect();
        let chances = share_out(&pairs, &shares, sides.len() - 1);
        for (((row, pair), shares), chance) in rows.iter_mut().zip(pairs).zip(shares).zip(chances) {
            let (baseline, change) = pair.compare(chance, context);
            let share = shares[usize::from(change.is_by_gpu_time())];
            row.baseline = row.baseline.take().or(baseline);
            row.against.push(Change { share, ..change });
        }
    }
    drop_needless_files(&mut rows);
    let moved_ns = |row: &Row| {
        let added = row.against.iter().filter_map(|change| change.added_ns);
        added.fold(0.0, |most, ns| ns.abs().max(most))
    };
    rows.sort_by(|a, b| moved_ns(b).total_cmp(&moved_ns(a)));
    rows
}

/// A Python function keeps its file in its name only where another has the same name.
fn drop_needless_files(rows: &mut [Row]) {
    let bare = |name: &str| name.split_once(PYTHON_FILE).map_or(name, |(bare, _)| bare).to_owned();
    let mut uses = FxHashMap::<String, usize>::default();
    for row in rows.iter().filter(|row| row.kind == Kind::Function) {
        *uses.entry(bare(&row.name)).or_default() += 1;
    }
    for row in rows.iter_mut().filter(|row| row.kind == Kind::Function) {
        if uses[&bare(&row.name)] == 1 {
            let others = row.against.iter_mut().map(|change| &mut change.amount);
            for amount in others.chain([&mut row.baseline]).flatten() {
                amount.name = bare(&amount.name);
            }
            row.name = bare(&row.name);
        }
    }
}
