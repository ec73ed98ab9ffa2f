//! Sampled stacks merged into one tree of callers and callees.

use std::collections::BTreeSet;

use latchprof_run::{Error, Name, Names, Run};
use rustc_hash::FxHashMap;

use crate::{CallTree, Clock, TimedStack};

/// A function, as reached by one path.
#[derive(Clone, Debug, PartialEq)]
pub struct FlameNode<'a> {
    /// The root has 0.
    pub depth: usize,
    /// Its name.
    pub function: &'a str,
    /// For each side: its time with all that it calls, in the mean run.
    pub ns: Vec<f64>,
}

struct Node {
    function: Name,
    children: Vec<usize>,
    ns: Vec<f64>,
}

/// The stacks of one run, or of the sides of a comparison.
pub struct Flame {
    /// Which time it shows.
    pub clock: Clock,
    names: Names,
    nodes: Vec<Node>,
    by_path: FxHashMap<(usize, Name), usize>,
    /// For each side.
    runs: Vec<usize>,
}

impl Flame {
    /// With no stacks yet.
    pub fn new(sides: usize, clock: Clock) -> Self {
        let mut names = Names::default();
        let root =
            Node { function: names.intern("all"), children: Vec::new(), ns: vec![0.0; sides] };
        Self {
            clock,
            names,
            nodes: vec![root],
            by_path: FxHashMap::default(),
            runs: vec![0; sides],
        }
    }

    /// Adds a run to side number `side`.
    pub fn add(&mut self, side: usize, run: &Run) -> Result<(), Error> {
        let mut repeats = BTreeSet::new();
        for part in run.parts() {
            let part = part?;
            if part.info.sample_period_ns.is_none() {
                continue;
            }
            repeats.insert(part.info.repeat);
            let tree = CallTree::load(&part)?;
            for TimedStack { functions, ns } in tree.timed_stacks(&part, self.clock)? {
                let mut place = 0;
                self.nodes[place].ns[side] += ns as f64;
                for function in functions {
                    place = self.child(place, &function);
                    self.nodes[place].ns[side] += ns as f64;
                }
            }
        }
        self.runs[side] += repeats.len();
        Ok(())
    }

    fn child(&mut self, parent: usize, function: &str) -> usize {
        let (function, next) = (self.names.intern(function), self.nodes.len());
        let place = *self.by_path.entry((parent, function)).or_insert(next);
        if place == next {
            self.nodes.push(Node {
                function,
                children: Vec::new(),
                ns: vec![0.0; self.runs.len()],
            });
            self.nodes[parent].children.push(place);
        }
        place
    }

    /// The heaviest nodes, `most` at most, each before its callees and those heaviest first. There
    /// are none unless every side has samples.
    pub fn nodes(&self, most: usize) -> Vec<FlameNode<'_>> {
        let mean = |place: usize| {
            self.nodes[place].ns.iter().zip(&self.runs).map(|(ns, &runs)| ns / runs.max(1) as f64)
        };
        let weights: Vec<f64> = (0..self.nodes.len()).map(|place| mean(place).sum()).collect();
        // No node outweighs its caller, so those above any weight make a tree.
        let mut ranked = weights.clone();
        ranked.sort_by(|a, b| b.total_cmp(a));
        let too_light = ranked.get(most).copied().unwrap_or(0.0);
        let (mut shown, mut pending) = (Vec::new(), vec![(0, 0)]);
        pending.retain(|_| mean(0).all(|ns| ns > 0.0));
        while let Some((place, depth)) = pending.pop() {
            let name = |place: usize| &self.names[self.nodes[place].function];
            shown.push(FlameNode { depth, function: name(place), ns: mean(place).collect() });
            let mut children = self.nodes[place].children.clone();
            children.retain(|&child| weights[child] > too_light);
            children.sort_by(|&a, &b| weights[a].total_cmp(&weights[b]).then(name(b).cmp(name(a))));
            pending.extend(children.into_iter().map(|child| (child, depth + 1)));
        }
        shown
    }
}
