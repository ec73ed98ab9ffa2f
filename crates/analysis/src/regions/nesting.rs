//! Finding the path of each pass through a region, and of each call that may launch GPU work.
//!
//! Each thread's passes are taken in the order that they began, so that a stack of the open ones is
//! all that has to be kept. A row waits only until no unread chunk can hold an earlier one.
//! Asynchronous passes, which have no thread, overlap freely and are taken in the order of their ids.

use std::cmp::Reverse;

use latchprof_run::{Cell, Error, EventKind, Name, Names, Part, Table, row};
use rustc_hash::FxHashMap;

use super::by_id::PathsById;
use super::tree::{OUTSIDE, PathId, Paths};
use crate::recent::RecentMap;

/// A missing id or time, in half the room of an `Option`. It is less than any other.
const NONE: i64 = i64::MIN;

/// A pass's start is converted from the processor's clock when it ends, so that of a long one may
/// come out after those of the first passes inside it. It is taken to be off by this at most.
const DRIFT_NS: i64 = 10_000_000;

row! {
    pub struct Pass {
        name: Name,
        start_ns: Option<i64>,
        duration_ns: i64,
        thread: Option<i64>,
        region_id: Option<i64>,
        parent_id: Option<i64>,
        instances: Option<i64>,
        is_operator: Option<i64>,
    }
}

row! {
    struct Call {
        start_ns: i64,
        thread: Option<i64>,
        correlation_id: Option<i64>,
    }
}

#[derive(Clone, Copy)]
struct Span {
    name: Name,
    start_ns: i64,
    ns: u64,
    id: i64,
    parent_id: i64,
}

impl Span {
    fn end_ns(&self) -> i64 {
        self.start_ns.saturating_add_unsigned(self.ns)
    }

    /// Ids rise in the order of beginning, so this holds for any pass that is still open.
    fn may_hold(&self, later: &Self) -> bool {
        if self.id != NONE && later.id != NONE {
            self.id <= later.parent_id
        } else {
            self.start_ns != NONE
                && later.start_ns < self.end_ns()
                && later.end_ns() <= self.end_ns()
        }
    }

    /// A pass whose parent has no row stands at the top.
    fn is_parent_of(&self, held: &Self) -> bool {
        self.id == NONE || held.id == NONE || self.id == held.parent_id
    }
}

/// One thread's time in the regions of one name, counted once where they are inside each other.
#[derive(Default)]
pub struct TimeInside {
    pub ns: u64,
    open: u64,
}

pub type ThreadTimes = FxHashMap<Name, TimeInside>;

/// What a part's other tables need, to be put down to paths.
#[derive(Default)]
pub struct Nested {
    /// The instances that are not on their name's usual path.
    pub unusual: PathsById,
    /// By correlation id. Empty unless the part has GPU work, and a thread with both calls and regions.
    pub calls: PathsById,
    pub threads: Vec<(Option<i64>, ThreadTimes)>,
    /// The most time that one thread spent in regions.
    pub busiest_thread_ns: u64,
    /// Whether any region is an operator of PyTorch's.
    pub has_operators: bool,
}

#[derive(Default)]
struct Stack {
    open: Vec<(Span, PathId)>,
    times: ThreadTimes,
    /// The time in passes that no other is around.
    outermost_ns: u64,
}

impl Stack {
    #[inline]
    fn leave_until(&mut self, is_open: impl Fn(&Span) -> bool) {
        while let Some((span, _)) = self.open.pop_if(|(span, _)| !is_open(span)) {
            self.times.entry(span.name).or_default().open -= 1;
        }
    }

    #[inline]
    fn enter(&mut self, span: Span, paths: &mut Paths, nested: &mut Nested) {
        self.leave_until(|outer| outer.may_hold(&span));
        let parent = self.open.last().filter(|(outer, _)| outer.is_parent_of(&span));
        if parent.is_none() {
            self.outermost_ns = self.outermost_ns.saturating_add(span.ns);
        }
        let (path, unusual) =
            paths.enter(parent.map_or(OUTSIDE, |open| open.1), span.name, span.ns);
        if let Some(unusual) = unusual.filter(|_| span.id != NONE) {
            nested.unusual.insert(span.id, unusual);
        }
        let time = self.times.entry(span.name).or_default();
        time.ns = time.ns.saturating_add(if time.open == 0 { span.ns } else { 0 });
        time.open += 1;
        self.open.push((span, path));
    }

    #[inline]
    fn call(&mut self, (start_ns, id): (i64, i64), nested: &mut Nested) {
        self.leave_until(|outer| start_ns < outer.end_ns());
        nested.calls.insert(id, self.open.last().map_or(OUTSIDE, |open| open.1));
    }
}

/// Takes passes from the order of their ends to that of their ids, several times faster than a sort.
fn put_parents_first(spans: &mut [Span]) {
    let (mut open, mut unfilled) = (Vec::<Span>::new(), spans.len());
    for place in (0..spans.len()).rev() {
        let span = spans[place];
        while let Some(later) = open.pop_if(|later| later.id >= span.id) {
            unfilled -= 1;
            spans[unfilled] = later;
        }
        open.push(span);
    }
    spans[..unfilled].copy_from_slice(&open);
}

/// Where ids and times disagree by a drift, the ids are right.
fn sort_by_beginning(spans: &mut [Span]) {
    put_parents_first(spans);
    spans.sort_by_key(|span| span.id);
    let mut next_ns = i64::MAX;
    for span in spans.iter_mut().rev().take_while(|span| span.id != NONE) {
        if (1..=DRIFT_NS).contains(&span.start_ns.saturating_sub(next_ns)) {
            span.start_ns = next_ns;
        }
        next_ns = span.start_ns;
    }
    spans.sort_by_key(|span| (span.start_ns, span.id, Reverse(span.ns)));
}

#[derive(Default)]
struct Thread {
    stack: Stack,
    waiting_spans: Vec<Span>,
    /// Each one's start and correlation id.
    waiting_calls: Vec<(i64, i64)>,
    left_waiting: usize,
    asynchronous: Vec<Span>,
    has_calls: bool,
}

impl Thread {
    /// Places all that began before `horizon_ns`, or all if there is none.
    fn settle(&mut self, horizon_ns: Option<i64>, paths: &mut Paths, nested: &mut Nested) {
        let Self { stack, waiting_spans: spans, waiting_calls: calls, left_waiting, .. } = self;
        // Rows in no order at all would otherwise be sorted again for every chunk.
        if horizon_ns.is_some() && spans.len() + calls.len() <= *left_waiting * 3 / 2 {
            return;
        }
        sort_by_beginning(spans);
        calls.sort();
        let is_due =
            |ns: i64| horizon_ns.is_none_or(|horizon_ns| ns < horizon_ns.saturating_sub(DRIFT_NS));
        let mut due_calls = calls.drain(..calls.partition_point(|call| is_due(call.0))).peekable();
        for span in spans.drain(..spans.partition_point(|span| is_due(span.start_ns))) {
            while let Some(call) = due_calls.next_if(|call| call.0 < span.start_ns) {
                stack.call(call, nested);
            }
            stack.enter(span, paths, nested);
        }
        due_calls.for_each(|call| stack.call(call, nested));
        spans.shrink_to_fit();
        calls.shrink_to_fit();
        *left_waiting = spans.len() + calls.len();
    }

    /// Their ids put each pass right before those inside it.
    fn place_asynchronous(&mut self, paths: &mut Paths, nested: &mut Nested) {
        let before_ns = self.stack.outermost_ns;
        self.stack.leave_until(|_| false);
        self.asynchronous.sort_unstable_by_key(|span| span.id);
        self.asynchronous.drain(..).for_each(|span| self.stack.enter(span, paths, nested));
        paths.add_asynchronous_time(self.stack.outermost_ns - before_ns);
    }

    #[inline]
    fn add(&mut self, pass: Pass, paths: &mut Paths, nested: &mut Nested) {
        let (name, ns, id) = (pass.name, pass.duration_ns.max(0) as u64, pass.region_id.to_cell());
        let (start_ns, parent_id) = (pass.start_ns.to_cell(), pass.parent_id.to_cell());
        let span = Span { name, start_ns, ns, id, parent_id };
        match pass.instances {
            Some(..=0) => {}
            Some(passes) => {
                if let Some(unusual) = paths.add_sum(name, passes as u64, ns) {
                    nested.unusual.insert(id, unusual);
                }
                let time = self.stack.times.entry(name).or_default();
                time.ns = time.ns.saturating_add(ns);
                // Sums do not say what is inside what, so only the longest surely counts once.
                self.stack.outermost_ns = self.stack.outermost_ns.max(ns);
            }
            // PAPI keeps no times, and lists passes as they began.
            None if start_ns == NONE => self.stack.enter(span, paths, nested),
            None if pass.thread.is_none() && id != NONE => self.asynchronous.push(span),
            None => self.waiting_spans.push(span),
        }
    }
}

/// Adds the regions of `part` to `paths`, and shows each to `each`. Those that `unnumbered` has
/// another name for get that name.
pub fn nest(
    part: &Part,
    unnumbered: &FxHashMap<String, String>,
    names: &mut Names,
    paths: &mut Paths,
    mut each: impl FnMut(&Pass),
) -> Result<Nested, Error> {
    let has_work = EventKind::gpu_work_tables().any(|table| part.has(table));
    let tables = [Table::Regions].into_iter().chain(has_work.then_some(Table::ApiCalls));
    let chunks =
        tables.flat_map(|table| part.chunks(table).into_iter().map(move |chunk| (table, chunk)));
    let mut chunks: Vec<_> =
        chunks.map(|(table, chunk)| (chunk.lower_bound("start_ns"), table, chunk)).collect();
    chunks.sort_by_key(|&(earliest_ns, ..)| earliest_ns);

    let renamed: FxHashMap<_, _> =
        unnumbered.iter().map(|(old, new)| (names.intern(old), names.intern(new))).collect();
    let (mut threads, mut nested) =
        (RecentMap::<Option<i64>, Thread>::default(), Nested::default());
    for (place, (_, table, chunk)) in chunks.iter().enumerate() {
        match table {
            Table::Regions => chunk.scan(names, |mut pass: Pass, _| {
                pass.name = renamed.get(&pass.name).copied().unwrap_or(pass.name);
                nested.has_operators |= pass.is_operator == Some(1);
                each(&pass);
                threads.entry(pass.thread).add(pass, paths, &mut nested);
            }),
            _ => chunk.scan(&mut Names::default(), |call: Call, _| {
                if let Some(id) = call.correlation_id.filter(|_| call.thread.is_some()) {
                    let thread = threads.entry(call.thread);
                    thread.waiting_calls.push((call.start_ns, id));
                    thread.has_calls = true;
                }
            }),
        }?;
        let horizon_ns = chunks.get(place + 1).map(|&(earliest_ns, ..)| earliest_ns);
        threads.values_mut().for_each(|thread| thread.settle(horizon_ns, paths, &mut nested));
    }
    threads.values_mut().for_each(|thread| thread.place_asynchronous(paths, &mut nested));
    let threads = threads.into_entries();
    // A tracer may number the threads of calls apart from those of regions, whose work is then unknown.
    if !threads.iter().any(|(_, thread)| thread.has_calls && !thread.stack.times.is_empty()) {
        nested.calls = PathsById::default();
    }
    Ok(Nested {
        unusual: nested.unusual.sorted(),
        calls: nested.calls.sorted(),
        has_operators: nested.has_operators,
        busiest_thread_ns: threads
            .iter()
            .map(|(_, thread)| thread.stack.outermost_ns)
            .max()
            .unwrap_or(0),
        threads: threads.into_iter().map(|(id, thread)| (id, thread.stack.times)).collect(),
    })
}
