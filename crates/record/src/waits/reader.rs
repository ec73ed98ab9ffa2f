//! Choosing which threads to read, and when.
//!
//! Threads that have lately run are read at every wakeup. Those that have long been in one wait are
//! *dormant*, and are read in turn within a fixed share of the time, so their number does not matter.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use latchprof_inject::{Process, ask_for_prompt_wakeups};
use nix::sys::resource::{Resource, getrlimit};
use rustc_hash::FxHashMap;

use super::thread::Thread;
use super::{About, Change, News};
use crate::clock::{by_chance, now_ns, own_cpu_time};
use crate::permission::why_ptrace_is_denied;
use crate::python::ThreadStacks;
use crate::store::Part;

const USUAL_PERIOD: Duration = Duration::from_millis(10);
/// A recording is read this often at first, so that a short one has enough readings for its shares.
const EARLY_PERIOD: Duration = Duration::from_millis(2);
const EARLY_NS: i64 = 2_000_000_000;
/// Reading takes no more than this part of a processor, and reading dormant threads this.
const READING_SHARE: u32 = 20;
const DORMANT_SHARE: u32 = 200;
/// The period follows the mean cost of about this many wakeups.
const COST_MEMORY: u32 = 16;
const DORMANT_AFTER_NS: i64 = 1_000_000_000;
/// So many dormant threads are read at each wakeup, however long that takes.
const LEAST_DORMANT: usize = 8;
/// At most this part of the recorder's descriptors is kept open here, two for each thread.
const DESCRIPTOR_SHARE: u64 = 16;
/// An interpreter that is still starting cannot be read. Each wait is twice the last.
const FIRST_RETRY_NS: i64 = 20_000_000;
const ATTEMPTS: u32 = 8;
/// Looking for interpreters takes no more than this part of the time, after a job's first few.
const FINDING_SHARE: i64 = 4;
const FREE_FINDING_NS: i64 = 500_000_000;

#[derive(Default)]
struct Python {
    is_mapped: bool,
    stacks: Option<Box<ThreadStacks>>,
    attempts: u32,
    next_attempt_ns: i64,
}

#[derive(Default)]
struct Followed {
    python: Python,
    is_forbidden: bool,
}

pub struct Reader {
    start_ns: i64,
    shortest_period: Duration,
    reads_python: bool,
    root: Arc<Part>,
    news: Receiver<About<News>>,
    changes: Sender<About<Change>>,
    processes: FxHashMap<Process, Followed>,
    threads: Vec<(Process, Thread)>,
    /// The place of each thread in `threads`.
    places: FxHashMap<Process, usize>,
    /// The place from which dormant threads are next read.
    turn: usize,
    threads_with_files: usize,
    mean_cost: Duration,
    next_finding_ns: i64,
    has_begun: bool,
}

impl Reader {
    pub fn new(
        start_ns: i64,
        shortest_period: Duration,
        reads_python: bool,
        root: Arc<Part>,
        (news, changes): (Receiver<About<News>>, Sender<About<Change>>),
    ) -> Self {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
        Self {
            start_ns,
            shortest_period,
            reads_python,
            root,
            news,
            changes,
            processes: FxHashMap::default(),
            threads: Vec::new(),
            places: FxHashMap::default(),
            turn: 0,
            threads_with_files: (descriptors / DESCRIPTOR_SHARE / 2) as usize,
            mean_cost: Duration::ZERO,
            next_finding_ns: 0,
            has_begun: false,
        }
    }

    fn follow(&mut self, process: Process, id: Process, since_ns: i64, is_new: bool) {
        if !self.places.contains_key(&id) && !self.processes[&process].is_forbidden {
            let is_new = is_new && since_ns >= self.start_ns;
            let keeps_files = self.threads.len() < self.threads_with_files;
            let thread = Thread::new(process, id, since_ns.max(self.start_ns), is_new, keeps_files);
            self.places.insert(id, self.threads.len());
            self.threads.push((process, thread));
        }
    }

    fn forget(&mut self, id: Process) {
        let Some(place) = self.places.remove(&id) else { return };
        let (process, mut thread) = self.threads.swap_remove(place);
        thread.pass_on_ready_time(sender(&self.changes, process, id));
        if let Some((_, moved)) = self.threads.get(place) {
            self.places.insert(moved.id, place);
        }
    }

    fn take(&mut self, About { time_ns, process, thread, what }: About<News>) {
        let has_python =
            |process| self.processes.get(&process).is_some_and(|it| it.python.is_mapped);
        let inherits_python = matches!(what, News::Started { parent } if has_python(parent));
        let followed = self.processes.entry(process).or_default();
        match what {
            News::Exists { has_python } => {
                followed.python.is_mapped |= has_python;
                for id in process.threads().unwrap_or_default() {
                    self.follow(process, id, time_ns, false);
                }
            }
            News::Started { parent } => {
                if parent != process {
                    *followed = Followed::default();
                    followed.python.is_mapped = inherits_python;
                }
                self.follow(process, thread, time_ns, true);
            }
            News::MappedPython => followed.python.is_mapped = true,
            News::ReplacedProgram => {
                *followed = Followed::default();
                self.follow(process, process, time_ns, false);
            }
            News::Exited => self.forget(thread),
        }
    }

    /// Looks for the interpreters of processes in which a thread waits.
    fn find_interpreters(&mut self) {
        for place in 0..self.threads.len() {
            let (process, ref thread) = self.threads[place];
            let Some(Followed { python, .. }) = self.processes.get_mut(&process) else { continue };
            let began_ns = now_ns();
            let is_due = python.is_mapped
                && python.stacks.is_none()
                && python.attempts < ATTEMPTS
                && began_ns >= python.next_attempt_ns.max(self.next_finding_ns);
            if !is_due || !thread.may_wait() {
                continue;
            }
            python.stacks = ThreadStacks::find(process).ok().map(Box::new);
            python.next_attempt_ns = now_ns() + (FIRST_RETRY_NS << python.attempts);
            python.attempts += 1;
            let allowed_ns = self.next_finding_ns.max(began_ns - FINDING_SHARE * FREE_FINDING_NS);
            self.next_finding_ns = allowed_ns + FINDING_SHARE * (now_ns() - began_ns);
            let is_found = python.stacks.is_some();
            let threads = self.threads.iter_mut().filter(|(of, _)| *of == process && is_found);
            threads.for_each(|(_, thread)| thread.read_anew());
        }
    }

    /// Returns whether the thread at `place` can be read again.
    fn read(&mut self, place: usize) -> bool {
        let (process, thread) = &mut self.threads[place];
        let Some(followed) = self.processes.get_mut(process) else { return false };
        let mut send = sender(&self.changes, *process, thread.id);
        let python = followed.python.stacks.as_deref_mut();
        let is_allowed = !followed.is_forbidden;
        let Some(Err(error)) = is_allowed.then(|| thread.read(python, &mut send)) else {
            return is_allowed;
        };
        // A process that is ending has no memory, which the kernel reports in the same way.
        if error.kind() == ErrorKind::PermissionDenied && !process.is_ending() {
            followed.is_forbidden = true;
            let cause = why_ptrace_is_denied(*process);
            self.root.writer().warn(format!("Waits are missing: {cause}."));
            thread.end_wait(send);
        }
        false
    }

    /// Reads threads, and returns the processor time that those which are not dormant took.
    fn read_all(&mut self, dormant_time: Duration) -> Duration {
        let is_dormant = |thread: &Thread| thread.waited_ns() >= DORMANT_AFTER_NS;
        let (began, mut gone) = (own_cpu_time(), Vec::new());
        let count = self.threads.len();
        let (dormant, lively): (Vec<_>, Vec<_>) = (0..count)
            .map(|step| (self.turn + step) % count)
            .partition(|&place| is_dormant(&self.threads[place].1));
        gone.extend(lively.into_iter().filter(|&place| !self.read(place)));
        let (cost, began) = (own_cpu_time().saturating_sub(began), Instant::now());
        for (done, place) in dormant.into_iter().enumerate() {
            if done >= LEAST_DORMANT && began.elapsed() >= dormant_time {
                self.turn = place;
                break;
            }
            gone.extend((!self.read(place)).then_some(place));
        }
        let gone = Vec::from_iter(gone.into_iter().map(|place| self.threads[place].1.id));
        gone.into_iter().for_each(|id| self.forget(id));
        cost
    }

    pub fn step(&mut self) -> Duration {
        if !std::mem::replace(&mut self.has_begun, true) {
            // A reading is a fair draw only if it is taken at the moment that we chose.
            ask_for_prompt_wakeups();
            let _ = nix::sys::prctl::set_timerslack(1);
        }
        while let Ok(news) = self.news.try_recv() {
            self.take(news);
        }
        if self.processes.len() > 2 * self.threads.len() {
            let living = rustc_hash::FxHashSet::from_iter(self.threads.iter().map(|(of, _)| *of));
            self.processes.retain(|process, _| living.contains(process));
        }
        let elapsed_ns = now_ns() - self.start_ns;
        if elapsed_ns < 0 {
            return USUAL_PERIOD.min(Duration::from_nanos(elapsed_ns.unsigned_abs()));
        }
        let wanted = if elapsed_ns < EARLY_NS { EARLY_PERIOD } else { USUAL_PERIOD };
        let period = wanted.max(self.shortest_period).max(READING_SHARE * self.mean_cost);
        if self.reads_python {
            self.find_interpreters();
        }
        let cost = self.read_all(period / DORMANT_SHARE);
        self.mean_cost = (self.mean_cost * (COST_MEMORY - 1) + cost) / COST_MEMORY;
        // A steady beat could fall in step with the program's loop.
        period / 2 + by_chance(period)
    }

    pub fn finish(mut self) {
        if now_ns() >= self.start_ns {
            self.read_all(Duration::MAX);
        }
        while let Some((_, thread)) = self.threads.last() {
            self.forget(thread.id);
        }
    }
}

fn sender(to: &Sender<About<Change>>, process: Process, thread: Process) -> impl FnMut(Change) {
    move |what| _ = to.send(About { time_ns: now_ns(), process, thread, what })
}
