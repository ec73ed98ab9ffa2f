//! Regions by the path of names that leads to them. It may be very deep, so nothing here recurses.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use latchprof_run::{Name, Names};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::counts::{Counted, Counts, Event};
use crate::Figures;

/// A path's place. It is above its parent's.
pub type PathId = u32;
/// Stands for no path at all.
pub const OUTSIDE: PathId = PathId::MAX;

/// Every pass through a region by one path. A region that is directly inside itself adds no step to
/// the path, and only its calls are counted again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RegionPath {
    /// The last name on the path.
    pub name: String,
    /// How often it was entered.
    pub calls: u64,
    /// With all that is inside it.
    pub total_ns: u64,
    /// Without the regions inside it, if the input tells which those are.
    pub self_ns: Option<u64>,
    /// Of the kernels and copies that were launched inside it, if the input tells.
    pub gpu_ns: Option<u64>,
    /// With all that is inside it.
    pub counted: Counted,
    parent: PathId,
    recursive_calls: u64,
    is_summed: bool,
}

/// The tree while it grows.
#[derive(Default, Serialize, Deserialize)]
pub struct Paths {
    all: Vec<(Name, RegionPath)>,
    children: FxHashMap<(PathId, Name), PathId>,
    /// The first path to each name, by its index. Most names have no other.
    usual: Vec<PathId>,
    has_gpu_times: bool,
    asynchronous_ns: u64,
}

impl Paths {
    #[inline]
    fn child(&mut self, parent: PathId, name: Name) -> PathId {
        *self.children.entry((parent, name)).or_insert_with(|| {
            let path = self.all.len() as PathId;
            self.all.push((name, RegionPath { parent, ..Default::default() }));
            self.usual.resize(self.usual.len().max(name.index() + 1), OUTSIDE);
            self.usual[name.index()] = self.usual[name.index()].min(path);
            path
        })
    }

    /// Adds a pass. Returns its path, and the path for its counts if that is not the usual one.
    #[inline]
    pub fn enter(&mut self, parent: PathId, name: Name, ns: u64) -> (PathId, Option<PathId>) {
        if let Some((_, sums)) = self.all.get_mut(parent as usize).filter(|sums| sums.0 == name) {
            sums.calls = sums.calls.saturating_add(1);
            sums.recursive_calls += 1;
            return (parent, Some(OUTSIDE));
        }
        let path = self.child(parent, name);
        let sums = &mut self.all[path as usize].1;
        sums.calls = sums.calls.saturating_add(1);
        sums.total_ns = sums.total_ns.saturating_add(ns);
        (path, (path != self.usual[name.index()]).then_some(path))
    }

    /// Adds passes of which only the sum is known, and not what was around them.
    pub fn add_sum(&mut self, name: Name, passes: u64, ns: u64) -> Option<PathId> {
        let (path, unusual) = self.enter(OUTSIDE, name, ns);
        let sums = &mut self.all[path as usize].1;
        sums.calls = (sums.calls - 1).saturating_add(passes);
        sums.is_summed = true;
        unusual
    }

    pub fn add_counts(
        &mut self,
        name: Name,
        path: Option<PathId>,
        event: &Arc<Event>,
        counts: Counts,
    ) {
        let path = path.or(self.usual.get(name.index()).copied()).unwrap_or(OUTSIDE);
        if let Some((_, sums)) = self.all.get_mut(path as usize) {
            sums.counted.add(event, counts);
        }
    }

    /// For each path in the order of their ids: its last name, its parent and its time.
    pub fn each(&self) -> impl Iterator<Item = (Name, PathId, u64)> {
        self.all.iter().map(|(name, path)| (*name, path.parent, path.total_ns))
    }

    pub fn add_gpu_time(&mut self, path: PathId, ns: u64) {
        self.has_gpu_times = true;
        if let Some((_, sums)) = self.all.get_mut(path as usize) {
            sums.gpu_ns = Some(sums.gpu_ns.unwrap_or(0).saturating_add(ns));
        }
    }

    /// Notes that `ns` of the outermost passes' time was on no thread.
    pub fn add_asynchronous_time(&mut self, ns: u64) {
        self.asynchronous_ns = self.asynchronous_ns.saturating_add(ns);
    }

    /// `names` has our name for each of the other's.
    pub fn merge(&mut self, other: Self, names: &[Name]) {
        let mut ours = Vec::with_capacity(other.all.len());
        for (name, path) in other.all {
            let parent = ours.get(path.parent as usize).copied().unwrap_or(OUTSIDE);
            let place = *ours.push_mut(self.child(parent, names[name.index()]));
            let sums = &mut self.all[place as usize].1;
            sums.calls = sums.calls.saturating_add(path.calls);
            sums.total_ns = sums.total_ns.saturating_add(path.total_ns);
            sums.gpu_ns = sums.gpu_ns.into_iter().chain(path.gpu_ns).reduce(u64::saturating_add);
            sums.counted.merge(&path.counted);
            sums.recursive_calls += path.recursive_calls;
            sums.is_summed |= path.is_summed;
        }
        self.has_gpu_times |= other.has_gpu_times;
        self.add_asynchronous_time(other.asynchronous_ns);
    }

    pub fn finish(self, names: &Names) -> RegionTree {
        let finish = |(name, mut sums): (Name, RegionPath)| {
            let (calls, total) = (sums.calls - sums.recursive_calls, Some(sums.total_ns));
            sums.counted.finish(&Figures { calls, total, ..Default::default() }, sums.is_summed);
            RegionPath {
                name: names[name].into(),
                self_ns: total.filter(|_| !sums.is_summed),
                gpu_ns: sums.gpu_ns.or(self.has_gpu_times.then_some(0)),
                ..sums
            }
        };
        let mut paths: Vec<_> = self.all.into_iter().map(finish).collect();
        for child in (0..paths.len()).rev() {
            let RegionPath { parent, total_ns, gpu_ns, .. } = paths[child];
            if let Some(parent) = paths.get_mut(parent as usize) {
                parent.self_ns = parent.self_ns.map(|ns| ns.saturating_sub(total_ns));
                parent.gpu_ns = parent.gpu_ns.zip(gpu_ns).map(|(a, b)| a.saturating_add(b));
            }
        }
        let mut by_parent: Vec<_> = (0..paths.len() as PathId).collect();
        by_parent.sort_unstable_by_key(|&path| {
            let region = &paths[path as usize];
            (region.parent, Reverse(region.total_ns), &region.name)
        });
        RegionTree { paths, by_parent, asynchronous_ns: self.asynchronous_ns }
    }
}

/// Regions, each under the one that it was entered in, summed over all threads and ranks.
#[derive(Clone, Debug, Default)]
pub struct RegionTree {
    paths: Vec<RegionPath>,
    /// The longest of each parent's first.
    by_parent: Vec<PathId>,
    asynchronous_ns: u64,
}

/// A path in a listing of the tree.
#[derive(Clone, Copy, Debug)]
pub struct Branch<'a> {
    /// Its figures.
    pub path: &'a RegionPath,
    /// The place in the listing of the one around it.
    pub parent: Option<usize>,
    /// How many are around it.
    pub depth: usize,
}

impl RegionTree {
    /// How many paths it has.
    pub fn size(&self) -> usize {
        self.paths.len()
    }

    /// Whether any region is inside another, or itself.
    pub fn is_nested(&self) -> bool {
        self.paths.iter().any(|path| path.parent != OUTSIDE || path.recursive_calls > 0)
    }

    /// Whether it is known what they launched.
    pub fn has_gpu_times(&self) -> bool {
        self.paths.first().is_some_and(|path| path.gpu_ns.is_some())
    }

    /// The time in any region, summed over threads.
    pub fn total_ns(&self) -> u64 {
        let outermost = self.children(OUTSIDE).iter();
        outermost.fold(0, |sum, &path| self.paths[path as usize].total_ns.saturating_add(sum))
    }

    /// The part of [`Self::total_ns`] that is in asynchronous regions, which are on no thread.
    pub fn asynchronous_ns(&self) -> u64 {
        self.asynchronous_ns
    }

    fn children(&self, parent: PathId) -> &[PathId] {
        let parent_of = |&path: &PathId| self.paths[path as usize].parent;
        let later =
            &self.by_parent[self.by_parent.partition_point(|place| parent_of(place) < parent)..];
        &later[..later.partition_point(|place| parent_of(place) == parent)]
    }

    /// Whether each path is among the `top` longest that hang together.
    fn longest(&self, top: usize) -> Vec<bool> {
        let mut is_chosen = vec![top >= self.size(); self.size()];
        let (mut offered, mut last) = (BinaryHeap::new(), OUTSIDE);
        for _ in 0..if top < self.size() { top } else { 0 } {
            let children = self.children(last).iter().take(top);
            offered
                .extend(children.map(|&path| (self.paths[path as usize].total_ns, Reverse(path))));
            let Some((_, Reverse(path))) = offered.pop() else { break };
            (is_chosen[path as usize], last) = (true, path);
        }
        is_chosen
    }

    /// The `top` longest paths. Each is followed by those inside it, the longest first.
    pub fn listing(&self, top: usize) -> Vec<Branch<'_>> {
        let (is_chosen, mut listing) = (self.longest(top), Vec::new());
        let mut open = vec![(None, self.children(OUTSIDE).iter())];
        while let Some((parent, children)) = open.last_mut() {
            let (parent, next) = (*parent, children.find(|&&path| is_chosen[path as usize]));
            let Some(&path) = next else {
                open.pop();
                continue;
            };
            listing.push(Branch {
                path: &self.paths[path as usize],
                parent,
                depth: open.len() - 1,
            });
            open.push((Some(listing.len() - 1), self.children(path).iter()));
        }
        listing
    }
}
