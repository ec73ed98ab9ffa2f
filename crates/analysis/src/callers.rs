//! Who calls some functions: their stacks, merged from the inside out.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use latchprof_run::tables::{PythonSample, Wait};
use latchprof_run::{Error, Name, Names, Part, Run, Table};
use regex::Regex;
use rustc_hash::FxHashMap;

use crate::CallTree;
use crate::call_tree::Entry;
use crate::python::Sampled;

/// A function that was asked for, or one of the calls on the way to it.
#[derive(Clone, Debug)]
pub struct Caller {
    /// How many calls it is from the function that was asked for, which has 0.
    pub depth: usize,
    /// Its name.
    pub function: String,
    /// The file and line of its call.
    pub source: Option<(String, i64)>,
    /// Whether it is a function of Python.
    pub is_python: bool,
    /// The processor time in the function that was asked for, and all that it calls, by this path.
    pub cpu_ns: u64,
    /// The time that threads were asleep or blocked there.
    pub wait_ns: u64,
}

impl Caller {
    /// Its time, running or waiting.
    pub fn total_ns(&self) -> u64 {
        self.cpu_ns.saturating_add(self.wait_ns)
    }
}

/// The callers of the functions that match a pattern.
#[derive(Clone, Debug)]
pub struct Callers {
    /// The pattern.
    pub pattern: String,
    /// Each function, followed by its callers, each followed by its own. The longest come first.
    pub rows: Vec<Caller>,
}

/// A function, whether it is Python's, and the file and line of its call.
type Call = (Name, bool, Option<(Name, i64)>);

#[derive(Clone, Copy, Default)]
struct Time {
    cpu_ns: u64,
    wait_ns: u64,
}

#[derive(Default)]
struct Node {
    time: Time,
    /// The places of the nodes of its callers.
    callers: BTreeMap<Call, usize>,
}

/// The first node stands above all the functions that match.
struct Tree {
    names: Names,
    nodes: Vec<Node>,
}

impl Callers {
    /// Reads the stacks of `run`.
    pub fn of(run: &Run, pattern: &Regex) -> Result<Self, Error> {
        let mut tree = Tree { names: Names::default(), nodes: vec![Node::default()] };
        for part in run.parts() {
            let part = part?;
            let stacks = CallTree::load(&part)?;
            let matches = |name: &str| pattern.is_match(name) || name == pattern.as_str();
            let is_match = Vec::from_iter(stacks.names.texts().map(matches));
            for (stack_id, time) in time_by_stack(&part)? {
                let stack = Vec::from_iter(stacks.stack(stack_id));
                for (place, entry) in stack.iter().enumerate() {
                    // A recursive function counts once, from its outermost call.
                    let is_same = |outer: &&Entry| outer.function == entry.function;
                    if is_match[entry.function.index()] && !stack[place + 1..].iter().any(is_same) {
                        tree.add(&stack[place..], &stacks.names, time);
                    }
                }
            }
        }
        Ok(Self { pattern: pattern.as_str().into(), rows: tree.rows() })
    }

    /// Says that there are none, if so.
    pub fn warning(&self) -> Option<String> {
        self.rows.is_empty().then(|| {
            format!("--callers {} matches no function on a sampled or waiting stack.", self.pattern)
        })
    }
}

/// The time of each native stack, and once more of each of Python's.
fn time_by_stack(part: &Part) -> Result<FxHashMap<i64, Time>, Error> {
    let period_ns = part.info.sample_period_ns.unwrap_or(0).max(0) as u64;
    let (sampled, mut times) = (Sampled::of(part)?, FxHashMap::<i64, Time>::default());
    for (stack_id, samples) in sampled.native.into_iter().chain(sampled.python) {
        times.entry(stack_id).or_default().cpu_ns = samples.saturating_mul(period_ns);
    }
    let mut add_wait = |stack_id: i64, ns: i64| {
        let time = times.entry(stack_id).or_default();
        time.wait_ns = time.wait_ns.saturating_add(ns.max(0) as u64);
    };
    if part.whole().has(Table::Waits) {
        part.scan(Table::Waits, &mut Names::default(), |wait: Wait, _| {
            let stacks = [wait.stack_id, wait.python_stack_id].into_iter().flatten();
            stacks.for_each(|stack_id| add_wait(stack_id, wait.duration_ns));
        })?;
    } else {
        part.scan(Table::PythonSamples, &mut Names::default(), |row: PythonSample, _| {
            if row.is_running == 0 {
                add_wait(row.stack_id, row.duration_ns);
            }
        })?;
    }
    Ok(times)
}

impl Tree {
    /// Adds `time` to the first function of `stack`, and to each of its callers.
    fn add(&mut self, stack: &[&Entry], names: &Names, time: Time) {
        // The C library's way into `main` or a thread's function says nothing.
        let is_telling = |entry: &&Entry| {
            entry.is_python || !entry.is_system && &names[entry.function] != "_start"
        };
        let shown = stack.iter().rposition(is_telling).unwrap_or(stack.len() - 1);
        let mut place = 0;
        for (depth, entry) in stack[..=shown].iter().enumerate() {
            let source = entry.source.filter(|_| depth > 0);
            let source = source.map(|(file, line)| (self.names.intern(&names[file]), line));
            let call = (self.names.intern(&names[entry.function]), entry.is_python, source);
            let next = self.nodes.len();
            place = *self.nodes[place].callers.entry(call).or_insert(next);
            if place == next {
                self.nodes.push(Node::default());
            }
            let sum = &mut self.nodes[place].time;
            sum.cpu_ns = sum.cpu_ns.saturating_add(time.cpu_ns);
            sum.wait_ns = sum.wait_ns.saturating_add(time.wait_ns);
        }
    }

    /// The callers of the node at `place`, with their own places, the shortest first.
    fn callers_of(&self, place: usize, depth: usize) -> Vec<(Caller, usize)> {
        let row = |(&(function, is_python, source), &place): (&Call, &usize)| {
            let Time { cpu_ns, wait_ns } = self.nodes[place].time;
            let function = self.names[function].into();
            let source = source.map(|(file, line)| (self.names[file].into(), line));
            (Caller { depth, function, source, is_python, cpu_ns, wait_ns }, place)
        };
        let mut rows = Vec::from_iter(self.nodes[place].callers.iter().map(row));
        rows.sort_by_cached_key(|(row, _)| {
            (row.total_ns(), Reverse((row.function.clone(), row.source.clone())))
        });
        rows
    }

    fn rows(&self) -> Vec<Caller> {
        let (mut rows, mut pending) = (Vec::new(), self.callers_of(0, 0));
        while let Some((row, place)) = pending.pop() {
            pending.extend(self.callers_of(place, row.depth + 1));
            rows.push(row);
        }
        rows
    }
}
