//! PyTorch's operators by name and by shape, with the GPU time that each launched.
//! `docs/operators.md` says what the figures mean.

mod arithmetic;
mod inputs;
pub(crate) mod tree;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use latchprof_run::{Name, Names};
use latchprof_symbols::demangle;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use self::arithmetic::Arithmetic;
use self::arithmetic::Formula;
pub use self::inputs::Inputs;
use self::tree::{Node, OperatorTree};
use crate::CodePlace;
use crate::call_sites::PythonLines;
use crate::weights::Weights;

/// The sums over some calls of an operator.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct OperatorTimes {
    /// How many calls there were.
    pub calls: u64,
    /// The kernels and copies that they launched themselves.
    pub gpu_ns: u64,
    /// The GPU time that the calls launched, with that of the operators inside them.
    pub total_gpu_ns: u64,
    /// Their time on the host, with the operators inside them.
    pub host_ns: u64,
    /// Their time on the host, without those.
    pub self_host_ns: u64,
}

impl OperatorTimes {
    fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.gpu_ns = self.gpu_ns.saturating_add(other.gpu_ns);
        self.total_gpu_ns = self.total_gpu_ns.saturating_add(other.total_gpu_ns);
        self.host_ns = self.host_ns.saturating_add(other.host_ns);
        self.self_host_ns = self.self_host_ns.saturating_add(other.self_host_ns);
    }

    /// Sorts by GPU time, and then by the host's, the largest first.
    fn rank(&self) -> Reverse<(u64, u64)> {
        Reverse((self.gpu_ns, self.self_host_ns))
    }
}

/// The calls of an operator with one set of inputs.
#[derive(Clone, Debug)]
pub struct Shape {
    /// The inputs that these calls share.
    pub inputs: Inputs,
    /// The calls' sums.
    pub times: OperatorTimes,
    /// What one call has to do, for a GEMM, a convolution or an attention.
    pub arithmetic: Option<Arithmetic>,
}

impl Shape {
    /// How fast `amount` of work for each call was done, in a second: on the GPU if the calls
    /// launched anything, and otherwise on the host.
    pub fn rate(&self, amount: f64) -> Option<f64> {
        let OperatorTimes { calls, total_gpu_ns, host_ns, .. } = self.times;
        let ns = if total_gpu_ns > 0 { total_gpu_ns } else { host_ns };
        (ns > 0).then(|| amount * calls as f64 * 1e9 / ns as f64)
    }
}

/// Every call of one operator.
#[derive(Clone, Debug)]
pub struct Operator {
    /// Like `aten::addmm`.
    pub name: String,
    /// The calls' sums. A call directly or indirectly inside another of its name adds no total time.
    pub times: OperatorTimes,
    /// The calls whose inputs are known, in the order of the operators.
    pub shapes: Vec<Shape>,
    /// The line of Python with most of its time.
    pub source: Option<CodePlace>,
}

/// The operators of a run.
#[derive(Clone, Debug, Default)]
pub struct Operators {
    /// With the most GPU time first, and then the most time of their own on the host.
    pub each: Vec<Operator>,
    /// The kernels and copies of these processes that no operator is known to have launched.
    pub outside_ns: u64,
    /// The part of that which came from replayed graphs.
    pub in_graphs_ns: u64,
    /// Whether there were too many shapes to keep them all.
    pub lacks_shapes: bool,
    by_kernel: FxHashMap<String, Launchers>,
}

/// Where the launches of one kernel came from.
#[derive(Clone, Debug)]
pub struct Launchers {
    /// The operator that launched most of the kernel's time.
    pub operator: String,
    /// Whether it launched all of it.
    pub is_only: bool,
    /// The line of Python that launched most of it.
    pub source: Option<CodePlace>,
}

impl Operators {
    /// The GPU time that operators launched.
    pub fn gpu_ns(&self) -> u64 {
        self.each.iter().map(|operator| operator.times.gpu_ns).fold(0, u64::saturating_add)
    }

    /// Which operator launched the kernel with this demangled name, if one launched most of it.
    pub fn of_kernel(&self, kernel: &str) -> Option<&Launchers> {
        self.by_kernel.get(kernel)
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Sums {
    times: OperatorTimes,
    shapes: BTreeMap<Inputs, OperatorTimes>,
    /// By GPU time, and by the host's.
    lines: [Weights<CodePlace>; 2],
}

/// The operators of many processes.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct OperatorTotals {
    by_name: BTreeMap<String, Sums>,
    /// For each kernel's symbol: its operators, among which none is one, and their lines.
    kernels: BTreeMap<String, (Weights<Option<String>>, Weights<CodePlace>)>,
    outside_ns: u64,
    in_graphs_ns: u64,
    lacks_shapes: bool,
}

/// The sums of each of `nodes`.
fn times_of(nodes: &[Node]) -> Vec<OperatorTimes> {
    let own = |&Node { calls, host_ns, gpu_ns, .. }: &Node| OperatorTimes {
        calls,
        gpu_ns,
        total_gpu_ns: gpu_ns,
        host_ns,
        self_host_ns: host_ns,
    };
    let mut times = Vec::from_iter(nodes.iter().map(own));
    for (place, node) in nodes.iter().enumerate().rev() {
        let inner = times[place];
        if let Some(outer) = times.get_mut(node.parent as usize) {
            outer.total_gpu_ns = outer.total_gpu_ns.saturating_add(inner.total_gpu_ns);
            outer.self_host_ns = outer.self_host_ns.saturating_sub(inner.host_ns);
        }
    }
    times
}

fn inputs_of([dims, types, values]: [Option<Name>; 3], names: &Names) -> Option<Inputs> {
    let text = |name: Option<Name>| Some(&names[name?]);
    Inputs::parse(text(dims)?, text(types), text(values))
}

impl OperatorTotals {
    /// Operators nest a few levels deep, so looking further for one of the same name finds nothing.
    const DEEPEST_RECURSION: usize = 64;

    pub fn add(&mut self, tree: &OperatorTree, lines: &PythonLines) {
        let mut parsed = FxHashMap::default();
        for (node, times) in tree.nodes.iter().zip(times_of(&tree.nodes)) {
            let sums = self.by_name.entry(tree.names[node.key.name].into()).or_default();
            let inputs = parsed.entry(node.key.inputs);
            if let Some(inputs) = inputs.or_insert_with(|| inputs_of(node.key.inputs, &tree.names))
            {
                sums.shapes.entry(inputs.clone()).or_default().add(times);
            }
            if let Some(line) = lines.get(node.key.caller_id) {
                sums.lines[0].add(line, times.gpu_ns);
                sums.lines[1].add(line, times.self_host_ns);
            }
            let mut around = tree.outwards(node.parent).take(Self::DEEPEST_RECURSION);
            sums.times.add(match around.any(|outer| outer.key.name == node.key.name) {
                true => OperatorTimes { host_ns: 0, total_gpu_ns: 0, ..times },
                false => times,
            });
        }
        for (&(place, kernel), moments) in &tree.kernels {
            let (operators, sources) = self.kernels.entry(tree.names[kernel].into()).or_default();
            let key = tree.nodes.get(place as usize).map(|node| node.key);
            operators.add(&key.map(|key| tree.names[key.name].into()), moments.ns);
            if let Some(line) = lines.get(key.and_then(|key| key.caller_id)) {
                sources.add(line, moments.ns);
            }
        }
        self.outside_ns = self.outside_ns.saturating_add(tree.outside_ns);
        self.in_graphs_ns = self.in_graphs_ns.saturating_add(tree.in_graphs_ns);
        self.lacks_shapes |= tree.lacks_shapes;
    }

    pub fn merge(&mut self, other: Self) {
        for (name, more) in other.by_name {
            let sums = self.by_name.entry(name).or_default();
            sums.times.add(more.times);
            for (inputs, times) in more.shapes {
                sums.shapes.entry(inputs).or_default().add(times);
            }
            sums.lines.iter_mut().zip(more.lines).for_each(|(ours, theirs)| ours.merge(theirs));
        }
        for (kernel, (operators, sources)) in other.kernels {
            let ours = self.kernels.entry(kernel).or_default();
            ours.0.merge(operators);
            ours.1.merge(sources);
        }
        self.outside_ns = self.outside_ns.saturating_add(other.outside_ns);
        self.in_graphs_ns = self.in_graphs_ns.saturating_add(other.in_graphs_ns);
        self.lacks_shapes |= other.lacks_shapes;
    }

    pub fn finish(self) -> Operators {
        let operator = |(name, Sums { times, shapes, lines }): (String, Sums)| {
            let shape = |(inputs, times)| {
                let arithmetic = Formula::of(&name).and_then(|formula| formula.apply(&inputs));
                Shape { inputs, times, arithmetic }
            };
            let mut shapes = Vec::from_iter(shapes.into_iter().map(shape));
            shapes.sort_by_key(|shape| shape.times.rank());
            let source = lines[usize::from(times.gpu_ns == 0)].heaviest().cloned();
            Operator { name, times, shapes, source }
        };
        let mut each = Vec::from_iter(self.by_name.into_iter().map(operator));
        each.sort_by_key(|operator| operator.times.rank());
        let launchers = |(kernel, (operators, sources)): (String, (Weights<_>, Weights<_>))| {
            let operator: Option<String> = operators.heaviest().cloned()?;
            let (is_only, source) = (operators.count() == 1, sources.heaviest().cloned());
            Some((demangle(&kernel).into(), Launchers { operator: operator?, is_only, source }))
        };
        let by_kernel = self.kernels.into_iter().filter_map(launchers).collect();
        let Self { outside_ns, in_graphs_ns, lacks_shapes, .. } = self;
        Operators { each, outside_ns, in_graphs_ns, lacks_shapes, by_kernel }
    }
}
