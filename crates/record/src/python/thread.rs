//! Reading one Python thread, and knowing whether it was on a processor at that moment.
//!
//! Only such a reading is a fair draw from its CPU time. A thread that waits for a processor stays
//! where it last gave way, so on a loaded host most readings find it at a `sleep` or a `sched_yield`.

use std::fs;
use std::time::{Duration, Instant};

use latchprof_inject::Process;
use latchprof_loaded_elf::{Memory, ProcessAddress};
use latchprof_run::tables::{PythonSample, UNREAD_PYTHON};
use nix::sys::resource::{UsageWho, getrusage};

use super::callers::{Callers, Line};
use super::spy::{Spy, ThreadState, Trace};
use crate::clock::{by_chance, now_ns};
use crate::sample::{Scheduled, Switches};
use crate::trace::our_thread_id;

/// Where glibc keeps a thread's id on x86-64, from the address that is its `pthread_t`.
const THREAD_ID_OFFSET: u64 = 0x2d0;
/// A stack that changes under the reader can fail to be read at all.
const TRIES: usize = 3;
/// A try that failed after longer than this was of a deep stack. Another would succeed only once the
/// program is in shallow code, and so give that code the time.
const QUICK_TRY: Duration = Duration::from_micros(200);
/// The deeper a stack, the likelier that its reading is interrupted. From this depth such readings
/// are kept, or a loaded host would leave mostly those of shallow stacks.
const DEEP_FRAMES: usize = 12;
/// A slower loop seldom changes its call within the reading of one stack.
const LONGEST_PAUSE: Duration = Duration::from_millis(1);
/// A thread that has slept for this long is not waited for in case it wakes during a reading.
const DORMANT_NS: i64 = 50_000_000;
/// If the reader gets its processor later than this, it is because somebody else gave way.
const PROMPT_NS: i64 = 100_000;
/// No reading stands for longer than this, however long the recorder was held up.
const LONGEST_GAP_NS: i64 = 1_000_000_000;

/// When and where the reader woke.
#[derive(Clone, Copy)]
pub struct Wakeup {
    /// The moment that it had chosen.
    pub due_ns: i64,
    pub processor: u32,
}

impl Wakeup {
    /// Whether the thread had our processor at the chosen moment, and has stood still since just after.
    fn has_displaced(self, thread: Scheduled, switch_cost_ns: i64) -> bool {
        // One that was in the kernel may have gone on to its sleep before it gave the processor up.
        let (Scheduled::Preempted(turn) | Scheduled::Asleep(turn)) = thread else { return false };
        turn.processor == self.processor
            && (turn.start_ns..turn.end_ns + switch_cost_ns).contains(&self.due_ns)
            && turn.end_ns - self.due_ns < PROMPT_NS
    }
}

#[derive(Default)]
enum Stack {
    /// It has no frames, or could not be read.
    #[default]
    Empty,
    /// Outermost first.
    Read(Vec<Line>),
    Stored(i64, Vec<Line>),
}

/// What a reading found besides the stack.
#[derive(Clone, Copy)]
struct Reading {
    time_ns: i64,
    is_running: bool,
    is_on_cpu: bool,
}

impl Reading {
    fn now(scheduled: Scheduled, is_on_cpu: bool) -> Self {
        let is_running = is_on_cpu || !matches!(scheduled, Scheduled::Asleep(_));
        Self { time_ns: now_ns(), is_running, is_on_cpu }
    }
}

pub struct Thread {
    pub state: ThreadState,
    /// As we number threads.
    pub id: Option<Process>,
    /// The ids from which that was found: glibc's, and Python's own.
    claimed_ids: [Option<u32>; 2],
    /// Only a thread that is watched has these, and is read at every wakeup.
    pub switches: Option<Switches>,
    /// When it was first listed.
    pub since_ns: i64,
    /// When it was last known to use a processor.
    pub ran_ns: i64,
    stack: Stack,
    /// If the stack was read while the thread stood still: what the scheduler or its statistics said.
    read_while: Option<Scheduled>,
    read_at_schedstat: Option<Vec<u8>>,
    reading: Option<Reading>,
    /// The time of the reading before.
    read_ns: i64,
}

/// The ids that glibc and Python have for the thread of `trace`, in the target's namespace.
pub fn claimed_ids(process: Process, trace: &Trace) -> [Option<u32>; 2] {
    // Python has the system's id only from 3.11, and some versions keep the parent's after a fork.
    let from_glibc = trace.handle.checked_add(THREAD_ID_OFFSET);
    let from_glibc = from_glibc.and_then(|address| process.u32(ProcessAddress(address)));
    [from_glibc, trace.system_id.map(|id| id as u32)]
}

/// The first of `claimed_ids` that is a living thread of `process`, as we number threads.
pub fn id_among(process: Process, claimed_ids: [Option<u32>; 2]) -> Option<Process> {
    let lives = |thread: &Process| process.path(&format!("task/{thread}")).exists();
    let ours = |id| our_thread_id(process, id).map(|id| Process(id as u32)).filter(lives);
    claimed_ids.into_iter().flatten().find_map(ours)
}

/// How often the reader has been taken off its processor.
fn own_interruptions() -> i64 {
    let usage = getrusage(UsageWho::RUSAGE_THREAD);
    usage.map_or(0, |usage| {
        usage.voluntary_context_switches() + usage.involuntary_context_switches()
    })
}

/// Waits for any time up to `longest`, since even gaps could fall in step with the program's loop.
/// Sleeping would take far longer.
fn pause(longest: Duration) {
    let end = Instant::now() + by_chance(longest.min(LONGEST_PAUSE));
    while Instant::now() < end {
        std::hint::spin_loop();
    }
}

impl Thread {
    pub fn new(state: ThreadState, since_ns: i64) -> Self {
        Self {
            state,
            id: None,
            claimed_ids: [None; 2],
            switches: None,
            since_ns,
            ran_ns: since_ns,
            stack: Stack::Empty,
            read_while: None,
            read_at_schedstat: None,
            reading: None,
            read_ns: since_ns,
        }
    }

    pub fn has_stack(&self) -> bool {
        !matches!(self.stack, Stack::Empty)
    }

    /// Whether it has a reading that is not yet a row.
    pub fn was_read(&self) -> bool {
        self.reading.is_some()
    }

    pub fn was_seen_running(&self) -> bool {
        self.reading.is_some_and(|reading| reading.is_running)
    }

    /// From now on it is read at every wakeup.
    pub fn watch(&mut self) -> std::io::Result<()> {
        if let Some(id) = self.id {
            self.switches = Some(Switches::of(id)?);
            self.read_while = None;
            self.ran_ns = now_ns();
            // Its next reading must not stand for the time that it spent unwatched.
            self.read_ns = if self.reading.is_some() { self.read_ns } else { self.ran_ns };
        }
        Ok(())
    }

    /// Takes a stack, and returns whether the state still belongs to the same thread.
    fn take(&mut self, process: Process, trace: Trace) -> bool {
        let claimed_ids = claimed_ids(process, &trace);
        let is_same = std::mem::replace(&mut self.claimed_ids, claimed_ids) == claimed_ids;
        if !is_same {
            self.id = id_among(process, claimed_ids);
            self.switches = None;
            self.since_ns = now_ns();
        }
        self.stack = if trace.frames.is_empty() { Stack::Empty } else { Stack::Read(trace.frames) };
        is_same
    }

    /// Reads a watched thread.
    pub fn read(&mut self, process: Process, spy: &mut Spy, callers: &mut Callers, wakeup: Wakeup) {
        let Some(switches) = &self.switches else { return };
        let scheduled = switches.latest();
        if let Scheduled::Asleep(turn) = scheduled
            && self.read_while == Some(scheduled)
            && wakeup.due_ns - turn.end_ns > DORMANT_NS
        {
            self.reading = Some(Reading::now(scheduled, false));
            return;
        }
        let mut read = || read_stack(self.state, switches, spy, callers, wakeup);
        let time_ns = now_ns();
        let mut result = read();
        for _ in 1..TRIES {
            if matches!(result, Err(Failure::WorthRetrying)) {
                result = read();
            }
        }
        let result = result.ok();
        self.read_while = result.as_ref().and_then(|(.., read_while)| *read_while);
        self.read_at_schedstat = None;
        let Some((trace, reading, _)) = result else {
            // Without a row, this time would go to the functions whose stacks can be read.
            let is_on_cpu = matches!(scheduled, Scheduled::Running { .. })
                || wakeup.has_displaced(scheduled, switches.switch_cost_ns());
            if is_on_cpu && spy.is_linked(self.state) {
                let unread =
                    Line { function: UNREAD_PYTHON.into(), file: String::new(), number: 0 };
                self.stack = Stack::Read(vec![unread]);
                self.reading = Some(Reading { time_ns, is_running: true, is_on_cpu });
            }
            return;
        };
        // A reading stands for the time since the last, which must not grow with its own length.
        let reading = Reading { time_ns, ..reading };
        self.ran_ns = if reading.is_running { reading.time_ns } else { self.ran_ns };
        self.reading = self.take(process, trace).then_some(reading);
    }

    /// Reads a thread that is not watched if it has run, and finds out if a watched one has ended.
    pub fn visit(&mut self, process: Process, spy: &mut Spy, callers: &mut Callers) {
        let read = |id: Option<Process>, file| {
            fs::read(process.path(&format!("task/{}/{file}", id?))).ok()
        };
        if let Some(switches) = &mut self.switches {
            switches.measure_switch_cost();
            // The state of a thread that has ended may be another's by now.
            if self.id.is_some_and(|id| process.path(&format!("task/{id}")).exists()) {
                return;
            }
            self.switches = None;
        }
        let schedstat = read(self.id, "schedstat");
        let mut reading = Reading { time_ns: now_ns(), is_running: false, is_on_cpu: false };
        if schedstat.is_none() || schedstat != self.read_at_schedstat || !self.has_stack() {
            let Some((first, mut second)) = spy.trace(self.state).zip(spy.trace(self.state)) else {
                return;
            };
            second.frames = callers.confirmed(second.frames, &first.frames);
            self.take(process, second);
            let stat = read(self.id, "stat").unwrap_or_default();
            let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
            reading.is_running = after_name.starts_with(b" R");
            // A kernel that keeps no statistics gives zeros.
            let tells_of_runs = |text: &Vec<u8>| !reading.is_running && !text.starts_with(b"0 ");
            self.read_at_schedstat = schedstat.filter(tells_of_runs);
        }
        self.reading = Some(reading);
    }

    /// Makes the next row store its stack anew.
    pub fn store_afresh(&mut self) {
        if let Stack::Stored(_, frames) = &mut self.stack {
            self.stack = Stack::Read(std::mem::take(frames));
        }
    }

    /// The row for the latest reading, if it has none yet. `store` gives a stack its id.
    pub fn take_sample(&mut self, store: impl FnOnce(&[Line]) -> i64) -> Option<PythonSample> {
        let Reading { time_ns, is_running, is_on_cpu } = self.reading.take()?;
        let duration_ns = time_ns - std::mem::replace(&mut self.read_ns, time_ns);
        let (stack_id, frames) = match std::mem::take(&mut self.stack) {
            Stack::Empty => return None,
            Stack::Read(frames) => (store(&frames), frames),
            Stack::Stored(id, frames) => (id, frames),
        };
        self.stack = Stack::Stored(stack_id, frames);
        Some(PythonSample {
            time_ns,
            duration_ns: duration_ns.clamp(0, LONGEST_GAP_NS),
            thread: self.id?.0.into(),
            stack_id,
            is_running: is_running.into(),
            is_on_cpu: Some(is_on_cpu.into()),
        })
    }
}

/// Why there is no reading of a stack.
enum Failure {
    WorthRetrying,
    TooDeep,
}

/// Whether a thread that the scheduler has just said this of is using a processor.
fn is_on_cpu(scheduled: Scheduled, switches: &Switches) -> bool {
    match scheduled {
        Scheduled::Running { .. } => true,
        // The cost of a switch belongs to the line that made it.
        Scheduled::Preempted(turn) | Scheduled::Asleep(turn) => {
            now_ns() - turn.end_ns < switches.switch_cost_ns()
        }
    }
}

/// Reads a stack once if its thread stands still meanwhile, and then also returns how it stands.
/// Otherwise it reads twice, and a third time if those differ. For a shallow stack that fails if we
/// are interrupted, since in a long gap a call can end and be made again.
fn read_stack(
    state: ThreadState,
    switches: &Switches,
    spy: &mut Spy,
    callers: &mut Callers,
    wakeup: Wakeup,
) -> Result<(Trace, Reading, Option<Scheduled>), Failure> {
    let (interruptions, at_first, began) = (own_interruptions(), switches.latest(), Instant::now());
    let was_displaced = wakeup.has_displaced(at_first, switches.switch_cost_ns());
    let was_running = matches!(at_first, Scheduled::Running { .. });
    let first_reading = Reading::now(at_first, was_displaced || was_running);
    let first = spy.trace(state);
    let one_reading = began.elapsed();
    let Some(mut first) = first else {
        return Err(if one_reading < QUICK_TRY {
            Failure::WorthRetrying
        } else {
            Failure::TooDeep
        });
    };
    let is_deep = first.frames.len() >= DEEP_FRAMES;
    let stands_still = |now| !was_running && now == at_first;
    if (was_displaced || is_deep) && stands_still(switches.latest()) {
        return Ok((first, first_reading, Some(at_first)));
    }
    // Whether the reading counts is decided at one instant, or brief bursts would count too little.
    pause(one_reading);
    let scheduled = switches.latest();
    let reading = Reading::now(scheduled, is_on_cpu(scheduled, switches));
    if stands_still(scheduled) {
        return Ok((first, reading, Some(scheduled)));
    }
    let second = spy.trace(state);
    let mut third = None;
    if second.as_ref().is_some_and(|second| Callers::have_changed(&first.frames, &second.frames)) {
        pause(one_reading);
        third = spy.trace(state);
    }
    let was_interrupted = own_interruptions() != interruptions;
    if let (Some(second), Some(third), false) = (&second, third, was_interrupted) {
        callers.doubt_recurring([&first.frames, &second.frames, &third.frames]);
    }
    match second {
        Some(mut second) if !is_deep && !was_interrupted => {
            second.frames = callers.confirmed(second.frames, &first.frames);
            Ok((second, reading, None))
        }
        // The innermost frame was read in the first moment, so it holds whatever happened after.
        _ if is_deep || !was_interrupted => {
            let later = second.map(|second| second.frames).unwrap_or_default();
            first.frames = callers.confirmed(first.frames, &later);
            Ok((first, first_reading, None))
        }
        _ => Err(Failure::WorthRetrying),
    }
}
