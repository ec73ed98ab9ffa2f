//! Answering the agent, as a recorder would.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use latchprof_metrics::groups::Group;
use latchprof_symbols::is_collective;
use latchprof_wire::{
    CountedGpu, CounterBoard, LaunchedOn, Lent, LentCounts, Listener, Miss, NO_COUNTERS, PlanState,
    RUNTIME_KERNELS, Verdict,
};

use crate::event::Event;
use crate::layout::planned_events;
use crate::ledger::{Ledger, Thread};
use crate::program::{ADMITTED, Question};

const NO_SELFTEST: &str = "LATCHPROF_NO_SELFTEST";

const SKIPPED: &str = "a launch could not be counted, as a graph with a barrier in it cannot";
const COMMUNICATES: &str =
    "a kernel that communicates is never counted, since other GPUs may be waiting for it";
pub const UNSEEN: &str = "launches went unseen, as they do while a recorder attaches or leaves, or \
    another tool has ROCr's table of functions";

enum Admission {
    Testing(Question),
    Decided(Result<(), String>),
}

/// What the agent's calls and the sets share.
#[derive(Default)]
pub struct State {
    pub ledger: Ledger,
    /// An event of the set that was last started. A launch may ask for a GPU after that has stopped.
    pub latest_event: Option<Event>,
    /// By the GPU's model.
    admissions: BTreeMap<u64, Admission>,
    /// Why some GPU has no counters.
    obstacle: Option<String>,
}

/// One process's counting. A forked child has its own, since another thread may have held the lock.
pub struct Process {
    pid: u32,
    pub listener: Listener,
    state: Mutex<State>,
}

impl Process {
    pub fn current() -> &'static Self {
        static CURRENT: AtomicPtr<Process> = AtomicPtr::new(std::ptr::null_mut());
        loop {
            let known = CURRENT.load(Acquire);
            // SAFETY: only leaked boxes are stored.
            match unsafe { known.as_ref() }.filter(|process| process.is_caller_s()) {
                Some(process) => return process,
                None => {
                    _ = CURRENT.compare_exchange(known, Box::leak(Self::new()), AcqRel, Acquire)
                }
            }
        }
    }

    fn new() -> Box<Self> {
        // SAFETY: a board is atomic integers, and zeros are one that has nothing on it.
        let board = Box::leak(unsafe { Box::<CounterBoard>::new_zeroed().assume_init() });
        let listener = Listener {
            board,
            answer,
            judge,
            is_counting,
            choose,
            launched,
            counted,
            missed,
            closed,
            explain,
        };
        Box::new(Self { pid: std::process::id(), listener, state: Mutex::default() })
    }

    pub fn is_caller_s(&self) -> bool {
        self.pid == std::process::id()
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

thread_local! {
    pub static IS_WORKER: Cell<bool> = const { Cell::new(true) };
}

pub fn this_thread() -> Thread {
    // SAFETY: no preconditions.
    Thread { handle: unsafe { libc::pthread_self() }, is_worker: IS_WORKER.get() }
}

impl State {
    /// Whether `gpu` may be counted, once its self-test has ended.
    fn admit(&mut self, gpu: CountedGpu) -> Option<Result<(), String>> {
        let target = String::from_utf8_lossy(&gpu.target).trim_end_matches('\0').to_owned();
        let expected = self.latest_event.as_ref()?.machine.arch.name();
        if target != expected {
            return Some(Err(format!(
                "the events are those of a {expected}, and a kernel ran on a {target}"
            )));
        }
        let begun = self.admissions.remove(&gpu.model).unwrap_or_else(|| {
            if std::env::var_os(NO_SELFTEST).is_some() {
                return Admission::Decided(Ok(()));
            }
            let words = ["admit", &std::process::id().to_string(), &gpu.model.to_string()];
            Question::ask(&words)
                .map_or_else(|why| Admission::Decided(Err(why)), Admission::Testing)
        });
        let outcome = match begun {
            Admission::Testing(mut question) => {
                if !question.is_answered() {
                    self.admissions.insert(gpu.model, Admission::Testing(question));
                    return None;
                }
                match String::from_utf8_lossy(&question.answer()).trim_end_matches(['.', '\n']) {
                    ADMITTED => Ok(()),
                    "" => Err("the self-test of counters ended with no result".into()),
                    refusal => Err(refusal.replace("--no-selftest", &format!("{NO_SELFTEST}=1"))),
                }
            }
            Admission::Decided(outcome) => outcome,
        };
        self.admissions.insert(gpu.model, Admission::Decided(outcome.clone()));
        Some(outcome)
    }
}

extern "C" fn answer() {
    let process = Process::current();
    let board = process.listener.board;
    board.heartbeat.fetch_add(1, Relaxed);
    for (plan, place) in board.gpus.iter().zip(0..).filter(|(it, _)| it.state() == PlanState::Asked)
    {
        let mut state = process.lock();
        // Any event will do for a start, since each launch chooses its own group.
        let Some(event) = &state.latest_event else { return };
        let group = Group(event.needs.clone());
        match state.admit(plan.gpu()) {
            Some(Ok(())) => {
                plan.grant([&planned_events(&group)[..]].into_iter());
                state.ledger.begin_with(place, group);
            }
            Some(Err(why)) => {
                state.obstacle = Some(why);
                plan.refuse();
            }
            None => {}
        }
    }
}

extern "C" fn judge(number: u32, symbol: Lent<u8>) {
    let verdict = match &*String::from_utf8_lossy(symbol.get()) {
        symbol if symbol.starts_with(RUNTIME_KERNELS) => Verdict::Unwanted,
        symbol if is_collective(symbol) => Verdict::Communicates,
        _ => Verdict::Wanted,
    };
    Process::current().listener.board.judge(number, verdict);
}

extern "C" fn is_counting() -> bool {
    Process::current().lock().ledger.is_counting()
}

extern "C" fn choose(on: LaunchedOn) -> u32 {
    let process = Process::current();
    let chosen = process.lock().ledger.choose(this_thread(), on);
    let Some((number, new)) = chosen else { return Listener::NO_GROUP };
    if let Some((plan, group)) = process.listener.board.gpus.get(on.place as usize).zip(new) {
        plan.set_events(number as usize, &planned_events(&group));
    }
    number
}

extern "C" fn launched(on: LaunchedOn, bracket: u16, group: u32) {
    Process::current().lock().ledger.launched(this_thread(), on, bracket, group);
}

extern "C" fn counted(counts: &LentCounts) {
    let LentCounts { bracket, is_isolated, values } = counts;
    Process::current().lock().ledger.counted(*bracket, values.get(), *is_isolated);
}

extern "C" fn missed(device: u32, miss: Miss) {
    let State { ledger, obstacle, .. } = &mut *Process::current().lock();
    match miss {
        Miss::Skipped => {
            ledger.missed(Some(this_thread()), device, obstacle.as_deref().unwrap_or(SKIPPED))
        }
        Miss::Communicates => ledger.missed(Some(this_thread()), device, COMMUNICATES),
        Miss::Unseen => ledger.missed(None, device, UNSEEN),
    }
}

extern "C" fn closed() {
    let process = Process::current();
    process.lock().ledger.give_up(UNSEEN);
    process.listener.board.gpus.iter().for_each(|plan| plan.vacate());
}

extern "C" fn explain(sentence: Lent<u8>) {
    let sentence = String::from_utf8_lossy(sentence.get());
    let cause =
        sentence.strip_prefix(NO_COUNTERS).unwrap_or(&sentence).trim_matches([':', ' ', '.']);
    Process::current().lock().obstacle = Some(cause.into());
}
