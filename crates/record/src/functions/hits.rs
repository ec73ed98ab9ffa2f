//! Adding up the hits of one process's probed functions.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use latchprof_inject::Process;
use latchprof_loaded_elf::ProcessAddress;
use latchprof_notation::{Action, Comparison, Key, Tally, Type, UserProbe, Value};
use latchprof_run::{Origin, PartWriter};
use latchprof_wire::functions::{FunctionBoard, Hit, MAX_SLOTS};
use rustc_hash::FxHashMap;

use super::finder::Finder;
use super::keys::Pieces;
use super::plan::{Use, is_known_at_return};
use super::reporter::Job;
use super::shared::{Numbered, Shared};
use crate::clock::now_ns;
use crate::code::{StackCopy, UnwindCache};
use crate::store::Part;
use crate::trace::{Nesting, returns_of};

pub const ENTERED_LATE: &str = "A process that starts during an attach has probes only once it has been entered, which takes \
    some tens of milliseconds, so the calls that it makes before that are missing. Recording by launch misses none.";

const FLUSH_EVERY: Duration = Duration::from_secs(1);

/// What is known of one call.
#[derive(Default)]
struct Call {
    function: u32,
    start_ns: i64,
    thread: i64,
    arguments: [u64; MAX_SLOTS],
    /// The words of its keys `caller` and `stack`.
    callers: [u64; 2],
    /// How long it took, and the registers with its result.
    end: Option<(i64, [u64; 2])>,
    /// For each of its probes, what [`Thread::timed`] had as it began. It is empty if that had nothing.
    timed_before: Vec<i64>,
}

#[derive(Default)]
struct Thread {
    calls: Nesting<Call>,
    /// The time that each probe and key has been given within the calls that are open. A call does not
    /// add that of the calls inside it again, so that recursion counts once.
    timed: FxHashMap<(usize, Key), i64>,
}

/// Makes keys and totals of calls.
struct Totals {
    finder: Arc<Finder>,
    functions: Vec<Numbered>,
    tallies: Vec<Tally>,
    pieces: Pieces,
    rank: u64,
}

/// Dropping it ends the placing of probes.
pub struct Hits {
    process: Process,
    shared: Arc<Shared>,
    output: (Arc<Part>, Sender<Job>),
    start_ns: i64,
    totals: Totals,
    threads: Vec<Thread>,
    cache: Option<Box<UnwindCache>>,
    /// For each function, the hits that were not sent: all so far, and those since the start.
    unsent: Vec<(u64, u64)>,
    /// A function that has been hit, and whose values have no known types.
    untyped: Option<u32>,
    flushed: Instant,
}

impl Call {
    /// The type of `value` and its bits, if it is a number that is known.
    fn bits(&self, value: Value, placed: &Use, slots: u32, rank: u64) -> Option<(Type, u64)> {
        let whole = |bits: u64| Some((Type::Signed(64), bits));
        match (value, placed.values.iter().find(|(known, ..)| *known == value)) {
            (Value::Time, _) => whole(self.end?.0 as u64),
            (Value::Thread, _) => whole(self.thread as u64),
            (Value::Rank, _) => whole(rank),
            (_, Some(&(_, Some(passed), kind))) => Some((
                kind,
                *self.arguments.get((slots & ((1 << passed.slot) - 1)).count_ones() as usize)?,
            )),
            (_, Some(&(_, None, kind))) => {
                Some((kind, self.end?.1[usize::from(matches!(kind, Type::Float(_)))]))
            }
            (_, None) => None,
        }
    }
}

/// Whether nothing of a call can be added up before it has returned.
fn waits_for_return(probe: &UserProbe) -> bool {
    probe
        .condition
        .iter()
        .flatten()
        .map(|it| it.value)
        .chain(probe.keys.iter().copied())
        .any(is_known_at_return)
}

impl Totals {
    /// The key of a `call` for one of its function's probes. A result that is not known yet is 0.
    fn key(
        pieces: &mut Pieces,
        (probe, placed): (&UserProbe, &Use),
        call: &Call,
        function: &Numbered,
        rank: u64,
    ) -> Key {
        let mut key = Key::default();
        for (word, &value) in key.iter_mut().zip(&probe.keys) {
            *word = match value {
                Value::Function => pieces.of_function(call.function, &function.plan.name),
                Value::Caller => call.callers[0],
                Value::Stack => call.callers[1],
                _ => call
                    .bits(value, placed, function.plan.wanted.slots, rank)
                    .map_or(0, |(kind, bits)| pieces.of_number(kind, bits)),
            };
        }
        key
    }

    /// Adds what has become known of a `call` as it began, or as it returned.
    fn add(&mut self, call: &mut Call, timed: &mut FxHashMap<(usize, Key), i64>, is_nested: bool) {
        let Some(function) = self.functions.get(call.function as usize) else { return };
        for (place, placed) in function.plan.uses.iter().enumerate() {
            let probe = &self.finder.probes[placed.probe].written;
            let key = Self::key(&mut self.pieces, (probe, placed), call, function, self.rank);
            let mut timed_key = (placed.probe, key);
            timed_key
                .1
                .iter_mut()
                .zip(&probe.keys)
                .filter(|(_, it)| is_known_at_return(**it))
                .for_each(|(word, _)| *word = 0);
            let timed_ns =
                if timed.is_empty() { 0 } else { timed.get(&timed_key).copied().unwrap_or(0) };
            if call.end.is_none() && !timed.is_empty() {
                call.timed_before.push(timed_ns);
            }
            let bits = |value| call.bits(value, placed, function.plan.wanted.slots, self.rank);
            let number = |value| bits(value).map(|(kind, bits)| kind.number(bits));
            let holds = |it: &Comparison| {
                bits(it.value).is_some_and(|(kind, bits)| it.holds_for(kind, bits))
            };
            let is_late = waits_for_return(probe);
            if is_late && call.end.is_none() || !probe.is_met_where(holds) {
                continue;
            }
            let inner_ns = timed_ns - call.timed_before.get(place).unwrap_or(&0);
            let own_ns = call.end.map(|(ns, _)| (ns - inner_ns).clamp(0, ns));
            self.tallies[placed.probe].add(key, 1, |action| match action {
                _ if (is_late || action.value().is_some_and(is_known_at_return))
                    != call.end.is_some() =>
                {
                    None
                }
                Action::Time => own_ns.map(|ns| ns as f64),
                _ => action.value().map_or(Some(1.0), number),
            });
            if let Some(ns) = own_ns.filter(|_| is_nested && probe.actions.contains(&Action::Time))
            {
                *timed.entry(timed_key).or_default() += ns;
            }
        }
    }

    /// Adds `hits` of a function that were only counted.
    fn add_counted(&mut self, number: u32, hits: u64) {
        let (function, call) =
            (&self.functions[number as usize], Call { function: number, ..Call::default() });
        for placed in &function.plan.uses {
            let probe = &self.finder.probes[placed.probe].written;
            if probe.counts_all() {
                let key = Self::key(&mut self.pieces, (probe, placed), &call, function, self.rank);
                self.tallies[placed.probe]
                    .add(key, hits, |action| (action == Action::Count).then_some(1.0));
            }
        }
    }
}

impl Hits {
    pub(super) fn new(
        process: Process,
        finder: Arc<Finder>,
        shared: Arc<Shared>,
        output: (Arc<Part>, Sender<Job>),
        start_ns: i64,
    ) -> Self {
        let tallies =
            finder.probes.iter().map(|probe| Tally::new(&probe.written.actions)).collect();
        let rank = output.0.writer().info.rank.map_or(0, u64::from);
        let totals =
            Totals { finder, functions: Vec::new(), tallies, pieces: Pieces::default(), rank };
        let (threads, cache, unsent, untyped) = Default::default();
        Self {
            process,
            shared,
            output,
            start_ns,
            totals,
            threads,
            cache,
            unsent,
            untyped,
            flushed: Instant::now(),
        }
    }

    /// Learns of the functions that have been given numbers since the last time.
    fn catch_up(&mut self) {
        let known = &mut self.totals.functions;
        known.extend_from_slice(&self.shared.functions.lock()[known.len()..]);
    }

    fn function(&mut self, number: u32) -> Option<&Numbered> {
        if self.totals.functions.len() <= number as usize {
            self.catch_up();
        }
        self.totals.functions.get(number as usize)
    }

    /// The name under which `--calls` traces a function.
    pub fn call_name(&mut self, function: u32) -> Option<&str> {
        self.function(function)?.plan.call.as_deref()
    }

    fn thread(threads: &mut Vec<Thread>, ring: usize) -> &mut Thread {
        if threads.len() <= ring {
            threads.resize_with(ring + 1, Thread::default);
        }
        &mut threads[ring]
    }

    /// The words for the keys `caller` and `stack`. `copied` is the stack that the hit carries.
    fn callers(&mut self, hit: &Hit, time_ns: i64, copied: &[u64]) -> [u64; 2] {
        let space = {
            let all = self.shared.spaces.lock();
            all.iter()
                .rfind(|it| it.from_ns <= time_ns)
                .or(all.front())
                .cloned()
                .unwrap_or_default()
        };
        let returns = returns_of(self.process);
        let caller = ProcessAddress(returns.restore(hit.caller).wrapping_sub(1));
        let mut frames = Vec::new();
        if let [stack_pointer, frame_pointer, words @ ..] = copied {
            let stack = StackCopy {
                instruction: ProcessAddress(
                    self.shared.functions.lock()[hit.function as usize].site,
                ),
                stack_pointer: ProcessAddress(*stack_pointer),
                frame_pointer: ProcessAddress(*frame_pointer),
                bytes: &Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())),
            };
            space.code.unwind(
                &stack,
                |word| returns.restore(word),
                self.cache.get_or_insert_default(),
                &mut frames,
            );
        }
        let above = frames
            .get(1..)
            .filter(|above| above.first() == Some(&caller))
            .map_or(vec![caller], Vec::from);
        [
            self.totals.pieces.of_callers(vec![caller], false, &space),
            self.totals.pieces.of_callers(above, true, &space),
        ]
    }

    /// Takes a `hit` at `start_ns` from the `thread` that has this `ring`. It is `None` for one that makes no sense.
    pub fn enter(
        &mut self,
        hit: Hit,
        start_ns: i64,
        ring: usize,
        thread: Option<i64>,
    ) -> Option<()> {
        let plan = &self.function(hit.function)?.plan;
        let (wanted, has_callers) = (plan.wanted, plan.has_callers);
        if plan.is_untyped {
            self.untyped.get_or_insert(hit.function);
        }
        let (words, copied) = hit.words.split_at_checked(wanted.slots.count_ones() as usize)?;
        if start_ns < self.start_ns {
            return Some(());
        }
        let mut call = Call {
            function: hit.function,
            start_ns,
            thread: thread.unwrap_or(0),
            ..Call::default()
        };
        call.arguments.get_mut(..words.len())?.copy_from_slice(words);
        if has_callers {
            call.callers = self.callers(&hit, start_ns, copied);
        }
        let Thread { calls, timed } = Self::thread(&mut self.threads, ring);
        if !timed.is_empty() && calls.is_empty() {
            timed.clear();
        }
        self.totals.add(&mut call, timed, false);
        if self.totals.functions[hit.function as usize].plan.awaits_returns {
            calls.enter(hit.frame, hit.is_jumped_to, call);
        }
        Some(())
    }

    /// The call with this `frame` has returned, with any that jumped to it.
    pub fn leave(&mut self, frame: u32, end_ns: i64, result: [u64; 2], ring: usize) {
        let Thread { calls, timed } = Self::thread(&mut self.threads, ring);
        while let Some((mut call, is_jumped_to)) = calls.leave(frame, |_| true) {
            call.end = Some(((end_ns - call.start_ns).max(0), result));
            self.totals.add(&mut call, timed, !calls.is_empty());
            if !is_jumped_to {
                break;
            }
        }
    }

    pub fn change_thread(&mut self, ring: usize) {
        Self::thread(&mut self.threads, ring).calls.forget();
    }

    fn take_counts(&mut self, board: &FunctionBoard, are_wanted: bool) {
        self.catch_up();
        self.unsent.resize(self.totals.functions.len(), (0, 0));
        for (number, (seen, kept)) in self.unsent.iter_mut().enumerate() {
            let all = board.unsent(number);
            if let new @ 1.. = all.saturating_sub(std::mem::replace(seen, all))
                && are_wanted
            {
                *kept = kept.saturating_add(new);
                self.totals.add_counted(number as u32, new);
            }
        }
    }

    fn flush(&mut self, board: &FunctionBoard) {
        self.take_counts(board, now_ns() >= self.start_ns);
        let (Totals { finder, tallies, pieces, .. }, (part, jobs)) =
            (&mut self.totals, &self.output);
        for (number, tally) in tallies.iter_mut().enumerate() {
            let count = finder.probes[number].written.keys.len();
            let explain =
                |key: Key| key[..count].iter().map(|&word| pieces.get(word).cloned()).collect();
            let rows = Vec::from_iter(
                tally.take().into_iter().map(|(key, totals)| (key.and_then(explain), totals)),
            );
            if !rows.is_empty() {
                let _ = jobs.send(Job::Totals(part.clone(), number, rows));
            }
        }
        self.flushed = Instant::now();
    }

    /// Call this after each pass over the rings.
    pub fn end_pass(&mut self, board: &FunctionBoard) {
        board.heartbeat.fetch_add(1, Relaxed);
        if now_ns() < self.start_ns {
            self.take_counts(board, false);
        } else if self.flushed.elapsed() > FLUSH_EVERY {
            self.flush(board);
        }
    }

    /// Hands over the last results, and warns of what is missing from them.
    pub fn finish(mut self, board: &FunctionBoard, writer: &mut PartWriter) {
        self.flush(board);
        let (part, jobs) = &self.output;
        let busy =
            self.totals.functions.iter().zip(&self.unsent).filter(|(_, (_, kept))| *kept > 0);
        let _ = jobs.send(Job::Unrecorded(
            part.clone(),
            busy.map(|(it, &(_, kept))| (it.plan.clone(), kept)).collect(),
        ));
        if let open @ 1.. = self
            .threads
            .iter()
            .map(|it| it.calls.abandoned() + it.calls.depth() as u64)
            .sum::<u64>()
        {
            writer.warn(format!(
                "Calls of probed functions that were not seen to return have no time and no result: {open}. \
                They were under way at the end, or were left by an exception or longjmp."
            ));
        }
        if let Some(function) = self.untyped {
            writer.warn(format!(
                "{} has no debug information that can be read, so argN is its Nth argument that is no floating-point number, and \
                that and ret are read as 64-bit integers. Name any other type, as in arg0.i32 or ret.f64.",
                self.totals.functions[function as usize].plan.name
            ));
        }
        let tallies = self.totals.tallies.iter().zip(&self.totals.finder.probes);
        for (_, probe) in tallies.filter(|(tally, _)| tally.has_left_out()) {
            writer.warn(format!(
                "'{}' leaves out values that were infinite or NaN.",
                probe.written.text
            ));
        }
        if board.has_forked.load(Relaxed) != 0
            && writer.info.origin == Origin::Attach
            && self.totals.finder.has_probes()
        {
            writer.warn(ENTERED_LATE);
        }
        if board.was_late.load(Relaxed) != 0 {
            writer.warn("The recorder was too slow, and the program went on before some functions had their probes, so their first calls may be missing.");
        }
    }
}

impl Drop for Hits {
    fn drop(&mut self) {
        self.shared.has_ended.store(true, Relaxed);
    }
}
