//! Python's own call stacks, which py-spy reads from outside while the program runs.
//!
//! They are samples of their own. The kernel's are taken at other moments, and a stack spliced from
//! both would show calls that never happened.

mod callers;
mod interpreter;
mod locks;
mod spy;
mod stacks;
mod thread;
mod thread_stacks;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use latchprof_inject::{Process, ask_for_prompt_wakeups};

pub use self::callers::Line;
pub use self::interpreter::Interpreter;
pub use self::locks::{PythonLocks, PythonThread, lock_name};
pub use self::spy::Trace;
pub use self::stacks::Stacks;
use self::thread::Wakeup;
pub use self::thread_stacks::ThreadStacks;
use crate::clock::{by_chance, nanoseconds, now_ns, own_cpu_time};
use crate::flight::Flight;
use crate::store::{Part, has_ended};
use crate::workers::Periodic;

/// How often the sampler says that a thread is still running.
pub const RUNNING_NEWS_EVERY_NS: i64 = 250_000_000;

const USUAL_PERIOD: Duration = Duration::from_millis(10);
/// A process is read this often at first, so that a short run has enough readings for its shares.
const EARLY_PERIOD: Duration = Duration::from_millis(2);
/// The early period holds for this many readings, which give shares to 3 points, or for this long.
const EARLY_READINGS: usize = 1000;
const EARLY_TIME: Duration = Duration::from_secs(10);
/// Reading threads that run takes no more than this part of a processor, and visiting the rest this.
const READING_SHARE: u32 = 10;
const VISITING_SHARE: u32 = 40;
/// The period follows the mean cost of about this many readings. If it followed the last one alone,
/// a program that alternates between deep and shallow stacks would be read mostly in the shallow.
const COST_MEMORY: u32 = 16;
/// An interpreter that is still starting cannot be read. Each wait is twice the last.
const FIRST_RETRY: Duration = Duration::from_millis(40);
const ATTEMPTS: u32 = 6;
/// How often processes are checked for having ended.
const REVIEW_EVERY: Duration = Duration::from_millis(40);

/// What the sampler has seen of a process.
pub enum News {
    /// It has mapped an interpreter, which it may never start.
    HasPython(Process, Arc<Part>),
    /// A thread was sampled, perhaps with the interpreter's code on its stack.
    Ran {
        process: Process,
        thread: Process,
        in_interpreter: bool,
    },
    ReplacedProgram(Process),
}

struct Followed {
    part: Arc<Part>,
    interpreter: Option<Interpreter>,
    attempts: u32,
    next_attempt: Instant,
    /// Many programs link libpython for a feature that is seldom used.
    has_run_interpreter: bool,
    early_readings_left: usize,
    stacks: Stacks,
}

struct Reader {
    /// The period of the kernel's samples, which Python's are never more frequent than.
    shortest_period: Duration,
    news: Receiver<News>,
    followed: HashMap<Process, Followed>,
    last_id: i64,
    /// When the next step is meant to begin, and the reader's CPU time at the end of the last.
    due_ns: i64,
    cpu_time: Duration,
    /// The CPU time that reading the watched threads has lately taken in a step.
    mean_cost: Duration,
    reviewed: Instant,
    flight: Option<Flight>,
    generation: i64,
}

impl Followed {
    fn new(part: Arc<Part>) -> Self {
        Self {
            part,
            interpreter: None,
            attempts: 0,
            next_attempt: Instant::now(),
            has_run_interpreter: false,
            early_readings_left: EARLY_READINGS,
            stacks: Stacks::default(),
        }
    }

    fn ran(&mut self, thread: Process, in_interpreter: bool) {
        if in_interpreter && !std::mem::replace(&mut self.has_run_interpreter, true) {
            self.attempts = 0;
            self.next_attempt = self.next_attempt.min(Instant::now());
        }
        self.interpreter.iter_mut().for_each(|interpreter| interpreter.ran(thread));
    }

    fn find_interpreter(&mut self, process: Process) {
        if self.interpreter.is_some()
            || self.attempts == ATTEMPTS
            || Instant::now() < self.next_attempt
        {
            return;
        }
        match Interpreter::find(process) {
            Ok(found) => self.interpreter = Some(found),
            Err(cause) => {
                self.next_attempt = Instant::now() + FIRST_RETRY * (1 << self.attempts);
                self.attempts += 1;
                if self.attempts == ATTEMPTS && self.has_run_interpreter && !process.is_ending() {
                    self.part.writer().warn(format!("No Python frames: {cause}."));
                }
            }
        }
    }

    /// How often it wants to be read, if at all. Its interpreter was found at `next_attempt` or soon after.
    fn period(&self) -> Option<Duration> {
        let is_early = self.early_readings_left > 0 && self.next_attempt.elapsed() < EARLY_TIME;
        self.interpreter.as_ref().map(|_| if is_early { EARLY_PERIOD } else { USUAL_PERIOD })
    }

    fn write_samples(&mut self, last_id: &mut i64) {
        let Some(interpreter) = &mut self.interpreter else { return };
        let mut writer = self.part.writer();
        for sample in
            interpreter.take_samples(|frames| self.stacks.intern(frames, last_id, &mut writer))
        {
            let counts = usize::from(sample.is_on_cpu == Some(1));
            self.early_readings_left = self.early_readings_left.saturating_sub(counts);
            writer.push(sample);
        }
        if let Some(error) = interpreter.watch_failure.take() {
            let remedy = match error.kind() {
                io::ErrorKind::PermissionDenied => {
                    ". Raise `ulimit -l` or kernel.perf_event_mlock_kb"
                }
                _ => "",
            };
            writer.warn(format!(
                "Some threads' time may be missing from the Python functions, since their context \
                switches could not be followed: {error}{remedy}."
            ));
        }
    }
}

impl Reader {
    fn interpreters(&mut self) -> impl Iterator<Item = &mut Interpreter> {
        self.followed.values_mut().filter_map(|followed| followed.interpreter.as_mut())
    }

    fn take_news(&mut self) {
        // With no Python there is nothing to poll, and waking would only disturb the target.
        let first = self.followed.is_empty().then(|| self.news.recv().ok()).flatten();
        for news in first.into_iter().chain(self.news.try_iter()) {
            match news {
                News::HasPython(process, part) => {
                    // A reading counts only if it is taken at the moment that we chose.
                    ask_for_prompt_wakeups();
                    let _ = nix::sys::prctl::set_timerslack(1);
                    self.followed.insert(process, Followed::new(part));
                }
                News::Ran { process, thread, in_interpreter } => {
                    self.followed.entry(process).and_modify(|one| one.ran(thread, in_interpreter));
                }
                News::ReplacedProgram(process) => _ = self.followed.remove(&process),
            }
        }
    }

    fn step(&mut self) -> Duration {
        // SAFETY: no preconditions.
        let processor = unsafe { libc::sched_getcpu() } as u32;
        let wakeup = Wakeup { due_ns: self.due_ns, processor };
        self.interpreters().for_each(|interpreter| interpreter.read_watched(wakeup));
        // Asking for our CPU time lets the kernel end our turn, so that is done only afterwards.
        let cost = own_cpu_time().saturating_sub(self.cpu_time);
        self.mean_cost = (self.mean_cost * (COST_MEMORY - 1) + cost) / COST_MEMORY;
        let wanted = self.followed.values().filter_map(Followed::period).min();
        let period = wanted
            .unwrap_or(REVIEW_EVERY)
            .max(self.shortest_period)
            .max(READING_SHARE * self.mean_cost);

        let each = period / VISITING_SHARE / self.followed.len().max(1) as u32;
        self.interpreters().for_each(|interpreter| interpreter.visit_others(Instant::now() + each));
        let generation = self.flight.map_or(0, |flight| flight.generation());
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.followed.values_mut().for_each(|one| one.stacks = Stacks::default());
            self.interpreters().for_each(Interpreter::store_afresh);
        }
        self.followed.values_mut().for_each(|one| one.write_samples(&mut self.last_id));
        if self.reviewed.elapsed() >= REVIEW_EVERY {
            self.reviewed = Instant::now();
            self.followed.retain(|&process, _| !has_ended(process));
        }
        self.take_news();
        self.followed.iter_mut().for_each(|(&process, one)| one.find_interpreter(process));

        // A steady beat could fall in step with the program's loop.
        let is_just_found = wanted.is_none() && self.interpreters().next().is_some();
        let rest = if is_just_found { Duration::ZERO } else { period / 2 + by_chance(period) };
        self.cpu_time = own_cpu_time();
        self.due_ns = now_ns() + nanoseconds(rest);
        rest
    }
}

/// The thread that reads them. It ends once the sender of its news is gone.
pub struct PythonSampler(Periodic<Reader>);

impl PythonSampler {
    /// `period` is that of the kernel's samples.
    pub fn start(period: Duration, flight: Option<Flight>) -> io::Result<(Self, Sender<News>)> {
        let (sender, news) = mpsc::channel();
        let reader = Reader {
            shortest_period: period,
            news,
            followed: HashMap::new(),
            last_id: stacks::FIRST_ID,
            due_ns: 0,
            cpu_time: Duration::ZERO,
            mean_cost: Duration::ZERO,
            reviewed: Instant::now(),
            flight,
            generation: 0,
        };
        Ok((Self(Periodic::start("python", reader, Reader::step)?), sender))
    }

    pub fn finish(self) {
        self.0.finish();
    }
}
