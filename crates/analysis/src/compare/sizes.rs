//! Comparing like with like, where one name is launched at several sizes.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::entry::{Entry, Size};
use super::estimate::{Estimate, MIN_VALUES, PerRun, Spread, Trim};
use super::note::Note;
use crate::Durations;

/// Sizes that both sides have are not typical of a row if they hold less of its time than this.
const MIN_COMMON_SHARE: f64 = 0.1;
/// Calls that one side lacks at a size and has at another have moved, if they are over this share.
const MOVED_SHARE: f64 = 0.1;
/// A size's share of the calls has to move this far for the mix to count as changed.
const MIX_TOLERANCE: f64 = 0.02;

/// One run's calls of one name.
type Groups<'a> = BTreeMap<Size, Cow<'a, Durations>>;

/// Each size's share of the calls and of the time, over all of a side's runs.
type Mix = BTreeMap<Size, (f64, f64)>;

fn mix(runs: &[Groups]) -> Mix {
    let mut mix = Mix::new();
    for (&size, durations) in runs.iter().flatten() {
        let (calls, ns) = mix.entry(size).or_default();
        (*calls, *ns) = (*calls + durations.count() as f64, *ns + durations.total() as f64);
    }
    let (all_calls, all_ns) =
        mix.values().fold((0.0, 0.0), |sum, more| (sum.0 + more.0, sum.1 + more.1));
    let shares = |(size, (calls, ns)): (Size, (f64, f64))| {
        (size, (calls / all_calls, if all_ns > 0.0 { ns / all_ns } else { calls / all_calls }))
    };
    mix.into_iter().map(shares).collect()
}

/// Each size's calls in one of a side's runs, on average.
type Calls = BTreeMap<Size, f64>;

fn calls_by_size(runs: &[&Entry]) -> Calls {
    let mut calls = Calls::new();
    for (size, durations) in runs.iter().flat_map(|entry| &entry.by_size) {
        *calls.entry(*size).or_default() += durations.count() as f64 / runs.len() as f64;
    }
    calls
}

/// The counts of work-items at which calls went from one workgroup to another that only one side
/// has, each with an example. That is a tuning of one launch, and not a new one.
fn retuned(calls: &[Calls; 2]) -> BTreeMap<Option<i64>, [Size; 2]> {
    let moved = |items: Option<i64>| {
        let sizes = |side: usize| calls[side].range([items, None]..=[items, Some(i64::MAX)]);
        let only =
            |side: usize| sizes(side).filter(move |(size, _)| !calls[1 - side].contains_key(*size));
        let all_calls = [0, 1].map(|side| sizes(side).map(|(_, calls)| calls).sum::<f64>());
        let has_moved = |to: usize| {
            let arrived: f64 = only(to).map(|(_, calls)| calls).sum();
            let left = all_calls[1 - to] - (all_calls[to] - arrived);
            arrived.min(left) > MOVED_SHARE * all_calls[1 - to]
        };
        let example = |side| Some(*only(side).chain(sizes(side)).next()?.0);
        (has_moved(0) || has_moved(1)).then(|| Some((items, [example(0)?, example(1)?])))?
    };
    let items: BTreeSet<_> = calls[0].keys().map(|[items, _]| *items).collect();
    items.into_iter().filter_map(moved).collect()
}

fn group<'a>(entry: &'a Entry, is_retuned: impl Fn(Option<i64>) -> bool) -> Groups<'a> {
    let mut groups = Groups::new();
    for &([items, workgroup], ref durations) in &entry.by_size {
        groups
            .entry([items, workgroup.filter(|_| !is_retuned(items))])
            .and_modify(|group| group.to_mut().merge(durations))
            .or_insert(Cow::Borrowed(durations));
    }
    groups
}

/// The typical call in each run, at the sizes that every run has and in the baseline's proportions.
/// For one run a side, also the logarithm of their ratio, if that needs sizes to be paired.
pub fn like_with_like(
    entries: &[Vec<&Entry>; 2],
    notes: &mut Vec<Note>,
) -> (PerRun, Option<Estimate>) {
    let sizes = entries.each_ref().map(|runs| calls_by_size(runs));
    let retuned = retuned(&sizes);
    let sides = entries.each_ref().map(|runs| {
        runs.iter().map(|run| group(run, |items| retuned.contains_key(&items))).collect::<Vec<_>>()
    });
    let (runs, mixes) = (sides.iter().flatten(), sides.each_ref().map(|runs| mix(runs)));
    let is_common = |size: &&Size| {
        !sides[1].is_empty() && runs.clone().all(|groups| groups.contains_key(*size))
    };
    let common: Vec<_> = mixes[0].keys().filter(is_common).collect();
    let shares = mixes.each_ref().map(|mix| common.iter().map(|size| mix[*size].1).sum::<f64>());
    let least = shares[0].min(shares[1]);
    let calls = |side: usize, size: &Size| mixes[side].get(size).map_or(0.0, |shares| shares.0);
    let common_calls = [0, 1].map(|side| common.iter().map(|size| calls(side, size)).sum::<f64>());
    // Where one side only adds sizes, all of the other is still there to compare. If it has lost
    // most of the other's calls as well, it has moved them.
    let kept = |side: usize| common_calls[side] * sizes[side].values().sum::<f64>();
    let only_adds = |side: usize| {
        shares[1 - side] >= 1.0 - MIN_COMMON_SHARE && kept(side) >= kept(1 - side) / 2.0
    };
    let is_comparable = least >= MIN_COMMON_SHARE || only_adds(0) || only_adds(1);

    let moved: f64 = mixes[0].keys().map(|size| (calls(0, size) - calls(1, size)).max(0.0)).sum();
    let only = |side: usize| sizes[side].keys().next().filter(|_| sizes[side].len() == 1);
    match (only(0), only(1)) {
        _ if sizes.iter().any(|sizes| sizes.keys().all(|size| size[0].is_none())) => {}
        (Some(old), Some(new)) => {
            notes.extend((old != new).then_some(Note::SizeChanged(*old, *new)))
        }
        _ if moved > MIX_TOLERANCE || least < 1.0 - MIX_TOLERANCE => {
            notes.push(Note::MixChanged(is_comparable.then_some(least)))
        }
        _ => {
            let only =
                |side: usize| sizes[side].keys().find(|size| !sizes[1 - side].contains_key(*size));
            let example = retuned.values().next().copied().or_else(|| Some([*only(0)?, *only(1)?]));
            notes.extend(example.map(|[old, new]| Note::SizeChanged(old, new)));
        }
    }

    if !is_comparable {
        let pool = |groups: &Groups| {
            let mut all = Durations::default();
            groups.values().for_each(|durations| all.merge(durations));
            all
        };
        let pooled = sides.each_ref().map(|runs| runs.iter().map(pool).collect::<Vec<_>>());
        let trim = Trim::suited_to(pooled.iter().flatten());
        return (
            pooled.map(|runs| runs.iter().map(|all| Estimate::of_durations(all, trim)).collect()),
            None,
        );
    }
    let trims: Vec<_> = common
        .iter()
        .map(|size| Trim::suited_to(runs.clone().map(|groups| &*groups[*size])))
        .collect();
    let terms = |groups: &Groups| -> Vec<_> {
        let term = |(size, trim): (&&Size, &Trim)| {
            (calls(0, size) / common_calls[0], Estimate::of_durations(&groups[*size], *trim))
        };
        common.iter().zip(&trims).map(term).collect()
    };
    let terms = sides.each_ref().map(|runs| runs.iter().map(terms).collect::<Vec<_>>());
    let by_pairs = match (&terms[0][..], &terms[1][..]) {
        ([before], [after]) if common.len() > 1 => ratio_by_size(before, after),
        _ => None,
    };
    (terms.map(|runs| runs.iter().map(|terms| Estimate::weighted(terms)).collect()), by_pairs)
}

/// Sizes that were launched too rarely to have a spread get one from how their ratios scatter. If
/// they are too few even for that, they are left out, unless they hold most of the time. Then they
/// count as one call, as noisy as the noisiest of the rest.
fn ratio_by_size(before: &[(f64, Estimate)], after: &[(f64, Estimate)]) -> Option<Estimate> {
    let (mut ratios, mut rare, mut rare_ns, mut one_call) =
        (Vec::new(), Vec::new(), 0.0, None::<Spread>);
    for (&(weight, old), &(_, new)) in
        before.iter().zip(after).filter(|((_, old), (_, new))| old.value > 0.0 && new.value > 0.0)
    {
        let (ratio, ns) = (new.value / old.value, weight * old.value);
        let Some(spread) = new.logarithm().minus(old.logarithm()).spread else {
            rare.push((ratio, 1));
            rare_ns += ns;
            continue;
        };
        ratios.push((ns, Estimate { value: ratio, spread: Some(spread.scaled(ratio)) }));
        let calls = old.spread.map_or(1.0, |spread| spread.degrees_of_freedom + 1.0);
        one_call = one_call
            .into_iter()
            .chain([spread.scaled(calls.sqrt())])
            .max_by(|a, b| a.variance.total_cmp(&b.variance));
    }
    rare.sort_by(|a, b| a.0.total_cmp(&b.0));
    let frequent_ns: f64 = ratios.iter().map(|(ns, _)| ns).sum();
    if rare.len() as u64 >= MIN_VALUES || rare_ns > frequent_ns {
        let Estimate { value, spread } = Estimate::trimmed_mean(&rare, Trim::USUAL);
        ratios.push((
            rare_ns,
            Estimate { value, spread: spread.or(one_call.map(|spread| spread.scaled(value))) },
        ));
    }
    let all_ns: f64 = ratios.iter().map(|(ns, _)| ns).sum();
    ratios.iter_mut().for_each(|(ns, _)| *ns /= all_ns);
    (all_ns > 0.0).then(|| Estimate::weighted(&ratios).logarithm())
}
