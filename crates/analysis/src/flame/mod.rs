//! Sampled stacks merged into one tree of callers and callees.

mod times;

use std::collections::BTreeSet;

use latchprof_run::{Error, Name, Names, Part, Run};
use latchprof_symbols::{Library, WaitReason};
use rustc_hash::FxHashMap;

pub use self::times::{FlameTimes, Spell};
use crate::waits::waiting_frame;
use crate::{CallTree, Clock};

/// A function, as reached by one path.
#[derive(Clone, Debug, PartialEq)]
pub struct FlameNode<'a> {
    /// Tells it from all other nodes of its graph.
    pub id: usize,
    /// The root has 0.
    pub depth: usize,
    /// Its name.
    pub function: &'a str,
    /// For each side: its time with all that it calls, in the mean run.
    pub ns: Vec<f64>,
}

struct Node {
    function: Name,
    parent: usize,
    children: Vec<usize>,
    ns: Vec<f64>,
}

/// The stacks of one run, or of the sides of a comparison.
pub struct Flame {
    /// Which time it shows.
    pub clock: Clock,
    /// When the time was spent. A comparison has none.
    pub times: Option<FlameTimes>,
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
        let root = Node {
            function: names.intern("all"),
            parent: 0,
            children: Vec::new(),
            ns: vec![0.0; sides],
        };
        Self {
            clock,
            times: (sides == 1).then(FlameTimes::default),
            names,
            nodes: vec![root],
            by_path: FxHashMap::default(),
            runs: vec![0; sides],
        }
    }

    /// Adds a run to side number `side`.
    pub fn add(&mut self, side: usize, run: &Run) -> Result<(), Error> {
        let mut repeats = BTreeSet::new();
        for (part, run_start_ns) in run.parts().zip(run.starts(&run.infos()?)) {
            let part = part?;
            if part.info.sample_period_ns.is_some() {
                repeats.insert(part.info.repeat);
                self.add_part(side, &part, run_start_ns)?;
            }
        }
        self.runs[side] += repeats.len();
        Ok(())
    }

    fn add_part(&mut self, side: usize, part: &Part, run_start_ns: i64) -> Result<(), Error> {
        let period_ns = part.info.sample_period_ns.unwrap_or(0).max(1) as u64;
        let (tree, mut leaves) = (CallTree::load(part)?, FxHashMap::default());
        let mut leaf = |flame: &mut Self, stack_id, reason| {
            *leaves.entry((stack_id, reason)).or_insert_with(|| flame.leaf(&tree, stack_id, reason))
        };
        for (stack_id, samples) in CallTree::samples_by_stack(part)? {
            let node = leaf(self, Some(stack_id), None);
            self.add_time(side, node, samples.saturating_mul(period_ns));
        }
        let mut times = self.times.take();
        if let Some(times) = &mut times {
            times.has_python |= times::scan_samples(part, |time_ns, stack_id| {
                let (start_ns, node) =
                    (time_ns.saturating_sub(run_start_ns), leaf(self, Some(stack_id), None));
                times.add(Spell { start_ns, node, ns: period_ns, is_wait: false });
            })?;
        }
        if self.clock == Clock::Wall {
            tree.scan_waits(part, |wait, place| {
                let node = leaf(self, wait.python_stack_id.or(wait.stack_id), Some(place.reason));
                let (start_ns, ns) =
                    (wait.start_ns.saturating_sub(run_start_ns), wait.duration_ns.max(0) as u64);
                self.add_time(side, node, ns);
                times
                    .iter_mut()
                    .for_each(|times| times.add(Spell { start_ns, node, ns, is_wait: true }));
            })?;
        }
        self.times = times;
        Ok(())
    }

    /// The node of a stack's innermost frame, or for a wait, of one below it that says what for.
    fn leaf(
        &mut self,
        tree: &CallTree,
        stack_id: Option<i64>,
        reason: Option<WaitReason>,
    ) -> usize {
        let stack = Vec::from_iter(stack_id.into_iter().flat_map(|id| tree.stack(id)));
        let mut node = 0;
        for (depth, entry) in stack.iter().enumerate().rev() {
            node = self.child(node, &tree.names[entry.function]);
            // A runtime's entry point often jumps on and leaves no frame, so its caller names it.
            let call = entry.callee.map(|callee| &tree.names[callee]);
            let inner = stack[..depth].last().map(|inner| &tree.names[inner.function]);
            if let Some((call, inner)) = call.zip(inner)
                && call != inner
                && Library::of_call(call).is_some()
            {
                node = self.child(node, call);
            }
        }
        reason.map_or(node, |reason| self.child(node, &waiting_frame(reason)))
    }

    /// Adds to a node and to all its callers.
    fn add_time(&mut self, side: usize, mut node: usize, ns: u64) {
        while node != 0 {
            self.nodes[node].ns[side] += ns as f64;
            node = self.nodes[node].parent;
        }
        self.nodes[0].ns[side] += ns as f64;
    }

    fn child(&mut self, parent: usize, function: &str) -> usize {
        let (function, next) = (self.names.intern(function), self.nodes.len());
        let place = *self.by_path.entry((parent, function)).or_insert(next);
        if place == next {
            self.nodes.push(Node {
                function,
                parent,
                children: Vec::new(),
                ns: vec![0.0; self.runs.len()],
            });
            self.nodes[parent].children.push(place);
        }
        place
    }

    /// The id of the caller of the node with this `id`. The root is its own.
    pub fn parent(&self, id: usize) -> usize {
        self.nodes[id].parent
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
            shown.push(FlameNode {
                id: place,
                depth,
                function: name(place),
                ns: mean(place).collect(),
            });
            let mut children = self.nodes[place].children.clone();
            children.retain(|&child| weights[child] > too_light);
            children.sort_by(|&a, &b| weights[a].total_cmp(&weights[b]).then(name(b).cmp(name(a))));
            pending.extend(children.into_iter().map(|child| (child, depth + 1)));
        }
        shown
    }
}
