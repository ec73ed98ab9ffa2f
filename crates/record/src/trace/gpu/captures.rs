//! Tying each kernel of a graph to the launch call that was captured as its node.
//!
//! What is captured on one stream is a chain, which a graph's launch queues in the same order. A
//! launch is believed only if its packets are that chain's kernels and no others, name for name. So
//! a graph that has kernels of a second stream, or that was added to, has no ties.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use latchprof_run::{Name, PartWriter};
use latchprof_wire::{CaptureStep, Correlation, RUNTIME_KERNELS};
use rustc_hash::FxHashMap;

use super::Context;

/// Limits on what a target, which is not trusted, can make the recorder hold.
const MAX_NODES: usize = 4 << 20;
const MAX_LAUNCHES: usize = 1 << 14;

/// A kernel, and the id of the call that launched it into a capture.
type Node = (Name, u64);
/// For each of a launch's packets, the id of the call that was captured.
type Ties = Arc<[Option<u64>]>;

#[derive(Clone)]
struct Graph {
    nodes: Arc<[Node]>,
    /// The packets of its last launch and their ties, which the next is likely to share.
    last: Option<(Vec<Name>, Option<Ties>)>,
}

enum Pending {
    /// A launch's step has its node.
    Step(CaptureStep, Option<Node>),
    Launch {
        call: Correlation,
        executable: u64,
    },
}

/// The number of a step and 0, or that of the step before a graph's launch and the launch's id.
type Order = (u64, u64);

#[derive(Default)]
pub struct Captures {
    /// Steps come on several rings, so each waits one pass for those before it.
    pending: BTreeMap<Order, Pending>,
    /// The last of those that were pending when the last pass ended.
    due: Order,
    last_number: u64,
    has_steps: bool,
    /// What has been captured so far on each stream.
    open: FxHashMap<u64, Vec<Node>>,
    /// Graphs, executable or not, by their handles.
    graphs: FxHashMap<u64, Graph>,
    /// How many nodes and handles have been kept since all were last forgotten.
    kept: usize,
    /// The packets of each launch that has yet to be matched.
    packets: FxHashMap<Correlation, Vec<Name>>,
    ties: FxHashMap<Correlation, Ties>,
    tied_launches: VecDeque<Correlation>,
}

impl Graph {
    fn ties(&mut self, packets: Vec<Name>, writer: &PartWriter) -> Option<Ties> {
        if let Some((_, ties)) = self.last.as_ref().filter(|(last, _)| *last == packets) {
            return ties.clone();
        }
        let mut nodes = self.nodes.iter();
        let tie = |&kernel: &Name| {
            if writer.text(kernel).starts_with(RUNTIME_KERNELS) {
                return Some(None);
            }
            nodes.next().filter(|(name, _)| *name == kernel).map(|&(_, call)| Some(call))
        };
        let ties: Option<Ties> = packets.iter().map(tie).collect();
        let ties = ties.filter(|_| nodes.next().is_none());
        self.last = Some((packets, ties.clone()));
        ties
    }
}

impl Captures {
    /// Takes step `number`, and returns `None` if it makes no sense.
    pub fn add_step(&mut self, number: u64, step: CaptureStep, context: Context) -> Option<()> {
        let node = match step {
            CaptureStep::Launch { sequence, name_key, .. } => {
                Some((*context.names.get(&name_key)?, Correlation::new(context.ring, sequence).0))
            }
            _ => None,
        };
        self.has_steps = true;
        self.pending.insert((number, 0), Pending::Step(step, node));
        Some(())
    }

    /// The graph's `launch` has queued `kernel`, as its packet number `node`.
    pub fn add_packet(&mut self, launch: Correlation, node: u32, kernel: Name) {
        if self.has_steps && node == 0 {
            // The ends of these launches were lost.
            if self.packets.len() >= MAX_LAUNCHES {
                self.packets.clear();
            }
            self.packets.insert(launch, Vec::new());
        }
        match self.packets.get_mut(&launch) {
            Some(packets) if packets.len() == node as usize && packets.len() < MAX_NODES => {
                packets.push(kernel)
            }
            _ => _ = self.packets.remove(&launch),
        }
    }

    /// The `call` that launches `executable` has queued its last packet, after so many `steps`.
    pub fn end_launch(&mut self, call: Correlation, executable: u64, steps: u64) {
        self.pending.insert((steps, call.0), Pending::Launch { call, executable });
    }

    /// Whether `launch` is that of a graph whose ties are not known yet.
    pub fn is_pending(&self, launch: Correlation) -> bool {
        self.packets.contains_key(&launch)
    }

    /// The id of the call that was captured as packet number `node` of `launch`.
    pub fn captured_by(&self, launch: Correlation, node: u32) -> Option<u64> {
        *self.ties.get(&launch)?.get(node as usize)?
    }

    /// Call this after each pass over all the rings.
    pub fn end_pass(&mut self, writer: &PartWriter) {
        while let Some(entry) = self.pending.first_entry().filter(|entry| *entry.key() <= self.due)
        {
            let ((number, _), pending) = entry.remove_entry();
            let is_step = matches!(pending, Pending::Step(..));
            // A step is missing or late, which may have changed any graph.
            let has_gap = if is_step {
                number != self.last_number.wrapping_add(1)
            } else {
                number > self.last_number
            };
            if has_gap || self.kept > MAX_NODES {
                self.forget_all();
            }
            let is_timely = number >= self.last_number;
            self.last_number = self.last_number.max(number);
            match pending {
                Pending::Step(step, node) if is_timely => self.take_step(step, node),
                Pending::Step(..) => {}
                Pending::Launch { call, executable } => {
                    let graph = self.graphs.get_mut(&executable).filter(|_| is_timely);
                    let packets = self.packets.remove(&call);
                    if let Some(ties) =
                        graph.zip(packets).and_then(|(it, packets)| it.ties(packets, writer))
                    {
                        self.keep_ties(call, ties);
                    }
                }
            }
        }
        self.due = self.pending.last_key_value().map_or((0, 0), |(&order, _)| order);
    }

    /// Call this after the last pass.
    pub fn finish(&mut self, writer: &PartWriter) {
        self.due = (u64::MAX, u64::MAX);
        self.end_pass(writer);
    }

    fn keep_ties(&mut self, launch: Correlation, ties: Ties) {
        if self.tied_launches.len() == MAX_LAUNCHES
            && let Some(oldest) = self.tied_launches.pop_front()
        {
            self.ties.remove(&oldest);
        }
        self.tied_launches.push_back(launch);
        self.ties.insert(launch, ties);
    }

    fn forget_all(&mut self) {
        self.open.clear();
        self.graphs.clear();
        self.kept = 0;
    }

    /// A call that fails leaves an old handle in the place of its result, so one in use is forgotten.
    fn name_graph(&mut self, handle: u64, nodes: Option<Arc<[Node]>>) {
        if let (None, Some(nodes)) = (self.graphs.remove(&handle), nodes) {
            self.graphs.insert(handle, Graph { nodes, last: None });
        }
    }

    fn take_step(&mut self, step: CaptureStep, node: Option<Node>) {
        self.kept += 1;
        match step {
            CaptureStep::Began { stream } => _ = self.open.insert(stream, Vec::new()),
            CaptureStep::Launch { stream, .. } => {
                self.open.entry(stream).and_modify(|nodes| nodes.extend(node));
            }
            CaptureStep::Ended { stream, graph } => {
                let nodes = self.open.remove(&stream).map(Arc::from);
                self.name_graph(graph, nodes);
            }
            CaptureStep::Instantiated { graph, executable } => {
                let nodes = self.graphs.get(&graph).map(|graph| graph.nodes.clone());
                self.name_graph(executable, nodes);
            }
            CaptureStep::Forgotten { handle } => _ = self.graphs.remove(&handle),
            CaptureStep::Reordered => self.forget_all(),
        }
    }
}

#[cfg(test)]
mod tests {
    use latchprof_inject::Process;
    use latchprof_run::PartInfo;

    use super::*;

    /// The tie of the one kernel of a graph, if only the steps with these numbers arrive, in this order.
    fn tie_after(numbers: &[u64]) -> Option<u64> {
        let steps = [
            CaptureStep::Began { stream: 8 },
            CaptureStep::Launch { stream: 8, sequence: 5, name_key: 1 },
            CaptureStep::Ended { stream: 8, graph: 16 },
            CaptureStep::Instantiated { graph: 16, executable: 24 },
            CaptureStep::Forgotten { handle: 16 },
        ];
        let (mut captures, mut writer) =
            (Captures::default(), PartWriter::new(PartInfo::default()));
        let kernel = writer.name("kernel");
        let names = FxHashMap::from_iter([(1, kernel)]);
        let context = Context { process: Process::own(), ring: 0, names: &names };
        for pass in numbers.chunks(2) {
            for &number in pass {
                captures.add_step(number, steps[number as usize - 1], context).unwrap();
            }
            captures.end_pass(&writer);
        }
        let launch = Correlation::new(0, 9);
        captures.add_packet(launch, 0, kernel);
        captures.end_launch(launch, 24, 5);
        assert!(captures.is_pending(launch));
        captures.finish(&writer);
        captures.captured_by(launch, 0)
    }

    #[test]
    fn a_step_may_come_a_pass_late() {
        assert_eq!(tie_after(&[1, 3, 2, 4, 5]), Some(Correlation::new(0, 5).0));
    }

    #[test]
    fn a_lost_step_leaves_no_tie() {
        assert_eq!(tie_after(&[1, 2, 3, 4]), None);
        assert_eq!(tie_after(&[1, 3, 4, 5]), None);
    }
}
