//! The calls that were in progress when a recording began or ended. Each counts up to that edge.

mod kernels;

use latchprof_run::tables::{ApiCall, UNFINISHED_CALL, Unfinished};
use latchprof_run::{Name, Origin, PartWriter};
use latchprof_symbols::Library;
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::kernels::{Launch, RunningKernel};

/// Stacks cannot tell a briefer call from its neighbours. Any healthy program is in some such call.
pub const MIN_EDGE_NS: i64 = 10_000_000;
/// Calls are traced within this time of an agent's or CUPTI's start. Until then, many may look like one.
const UNTRACED_NS: i64 = 100_000_000;
/// The threads of a process that is killed end within this time of each other.
const LAST_MOMENTS_NS: i64 = 200_000_000;
/// A limit on what a target, which is not trusted, can make the recorder hold.
const MAX_KEPT: usize = 1 << 16;

/// A function that was on all of a thread's stacks from one time to another.
pub struct SeenCall {
    pub thread: i64,
    /// Its symbol, or `None` if it was called through a pointer.
    pub name: Option<String>,
    pub first_ns: i64,
    pub last_ns: i64,
    /// Whether it was on the thread's first stack, and on its last.
    pub is_first: bool,
    pub is_open: bool,
}

/// A call that the agent saw begin and not end.
pub struct EnteredCall {
    pub thread: i64,
    pub name: Name,
    pub start_ns: i64,
}

/// For each thread and function, when its first whole call began and its last ended.
#[derive(Default)]
pub struct WholeCalls(FxHashMap<(Option<i64>, Name), (i64, i64)>);

impl WholeCalls {
    #[inline]
    pub fn add(&mut self, thread: Option<i64>, name: Name, start_ns: i64, end_ns: i64) {
        if let Some((_, last_ns)) = self.0.get_mut(&(thread, name)) {
            *last_ns = end_ns.max(*last_ns);
        } else if self.0.len() < MAX_KEPT {
            self.0.insert((thread, name), (start_ns, end_ns));
        }
    }

    /// Whether the thread called another function of the same library as it was last `seen` in
    /// `symbol`. A process may end before its thread's return is noticed.
    fn show_return(&self, seen: &SeenCall, symbol: &str, writer: &PartWriter) -> bool {
        let since_ns = (seen.first_ns + MIN_EDGE_NS).max(seen.last_ns - LAST_MOMENTS_NS);
        let is_sibling =
            |name: &str| name != symbol && Library::of_call(name) == Library::of_call(symbol);
        self.0.iter().any(|(&(thread, name), &(_, last_ns))| {
            thread == Some(seen.thread) && last_ns > since_ns && is_sibling(&writer.text(name))
        })
    }
}

/// What the agent of a process's latest program traced.
pub struct Traced {
    pub start_ns: i64,
    pub end_ns: i64,
    /// Whether it was the process that ended then, and not only the recording.
    pub has_died: bool,
    /// The launches that no runtime had reported.
    pub launches: Vec<Launch>,
    /// The outermost of each thread.
    pub entered: Vec<EnteredCall>,
    /// `None` if events were lost, so that whole calls may be missing.
    pub whole: Option<WholeCalls>,
    /// The symbols of the functions that were rebound.
    pub rebound: FxHashSet<String>,
}

/// What the sampler and the tracer know of one process's edges.
#[derive(Default)]
pub struct Edges {
    /// Each with the time until which its thread was followed.
    seen: Vec<(SeenCall, i64)>,
    pub traced: Option<Traced>,
    pub running: Vec<RunningKernel>,
}

/// A call that crosses an edge, as far as it is within the recording.
struct Crossing {
    thread: i64,
    name: Name,
    start_ns: i64,
    end_ns: i64,
    is_open: bool,
}

impl Edges {
    /// Adds those of one thread, outermost first. It was followed until `end_ns`.
    pub fn add_seen(&mut self, calls: Vec<SeenCall>, end_ns: i64) {
        if self.seen.len() == MAX_KEPT {
            self.seen.retain(|&(_, until_ns)| until_ns >= end_ns - LAST_MOMENTS_NS);
        }
        let room = MAX_KEPT - self.seen.len();
        self.seen.extend(calls.into_iter().take(room).map(|call| (call, end_ns)));
    }

    /// Whether `call` was open at the end. The agent does not see one being left by an exception,
    /// or by its thread's end.
    fn is_still_in(
        &self,
        call: &EnteredCall,
        traced: &Traced,
        end_ns: i64,
        writer: &PartWriter,
    ) -> bool {
        let name = writer.text(call.name);
        if writer.info.sample_period_ns.is_none() {
            // A runtime's own threads wait in ROCr for as long as it lives.
            let is_inner = Library::of_call(&name) == Some(Library::Hsa);
            return !is_inner && (!traced.has_died || writer.info.exit_signal.is_some());
        }
        let is_it = |seen: &SeenCall| match &seen.name {
            Some(symbol) => *symbol == name,
            None => seen.first_ns >= call.start_ns - MIN_EDGE_NS,
        };
        let mut at_end =
            self.seen.iter().filter(|&(_, until_ns)| *until_ns >= end_ns - LAST_MOMENTS_NS);
        at_end.any(|(seen, _)| seen.thread == call.thread && seen.is_open && is_it(seen))
    }

    /// Call this once the sampler and the tracer have finished with the process.
    pub fn write(self, writer: &mut PartWriter) {
        let Some(traced) = &self.traced else { return };
        let (start_ns, end_ns) = (writer.info.start_ns, writer.info.end_ns.min(traced.end_ns));
        let hooked_ns = traced.start_ns.max(writer.info.gpu_start_ns.unwrap_or(0)) + UNTRACED_NS;
        let has_cupti = writer.info.gpu_start_ns.is_some();
        let mut crossings = Vec::new();
        // For each thread and edge, only the outermost call counts.
        let mut taken = FxHashSet::default();
        let whole = traced.whole.as_ref().filter(|whole| whole.0.len() < MAX_KEPT);
        let entered = FxHashMap::from_iter(traced.entered.iter().map(|it| (it.thread, it)));
        for (seen, until_ns) in &self.seen {
            let Some(symbol) = seen.name.as_ref().filter(|symbol| traced.traces(symbol, has_cupti))
            else {
                continue;
            };
            let is_open = seen.is_open
                && *until_ns >= end_ns - LAST_MOMENTS_NS
                && !whole.is_some_and(|whole| whole.show_return(seen, symbol, writer));
            let name = writer.name(symbol);
            let Some(whole) = whole.map(|whole| whole.0.get(&(Some(seen.thread), name))) else {
                break;
            };
            let entered = entered.get(&seen.thread).filter(|call| call.name == name);
            let next_ns = whole.map(|&(first_ns, _)| first_ns).or(entered.map(|it| it.start_ns));
            let came_late = writer.info.origin != Origin::Launch;
            let is_leading =
                came_late && seen.is_first && next_ns.is_none_or(|next_ns| seen.first_ns < next_ns);
            let mut add = |start_ns, end_ns, is_open| {
                if end_ns - start_ns >= MIN_EDGE_NS && taken.insert((seen.thread, is_open)) {
                    crossings.push(Crossing {
                        thread: seen.thread,
                        name,
                        start_ns,
                        end_ns,
                        is_open,
                    });
                }
            };
            match next_ns {
                None if is_leading && is_open => {
                    add(start_ns, end_ns, true);
                    taken.insert((seen.thread, false));
                    continue;
                }
                Some(next_ns) if next_ns < seen.last_ns && next_ns < hooked_ns => {}
                _ if is_leading => {
                    add(start_ns, seen.last_ns.min(next_ns.unwrap_or(end_ns)), false)
                }
                _ => {}
            }
            let since_ns = whole.map_or(seen.first_ns, |&(_, last_ns)| last_ns.max(seen.first_ns));
            if is_open && entered.is_none() && seen.last_ns - since_ns >= MIN_EDGE_NS {
                add(since_ns, end_ns, true);
            }
        }
        for call in
            traced.entered.iter().filter(|call| self.is_still_in(call, traced, end_ns, writer))
        {
            let &EnteredCall { thread, name, .. } = call;
            let start_ns = call.start_ns.max(start_ns);
            if end_ns - start_ns >= MIN_EDGE_NS && taken.insert((thread, true)) {
                crossings.push(Crossing { thread, name, start_ns, end_ns, is_open: true });
            }
        }
        let waits_for_gpu = |call: &Crossing| {
            let library = Library::of_call(&writer.text(call.name));
            call.is_open
                && matches!(library, Some(Library::Hip | Library::Hsa))
                && call.end_ns - call.start_ns >= LAST_MOMENTS_NS
        };
        let is_awaited = crossings.iter().any(waits_for_gpu);
        kernels::write(&self.running, traced, is_awaited, end_ns, writer);
        crossings.into_iter().for_each(|crossing| crossing.write(writer));
    }
}

impl Traced {
    fn traces(&self, symbol: &str, has_cupti: bool) -> bool {
        match Library::of_call(symbol) {
            Some(Library::Hip) => true,
            Some(Library::Cuda) if has_cupti => true,
            _ => self.rebound.contains(symbol),
        }
    }
}

impl Crossing {
    fn write(self, writer: &mut PartWriter) {
        let Self { name, start_ns, .. } = self;
        let (duration_ns, thread) = (self.end_ns - start_ns, Some(self.thread));
        writer.push(ApiCall { name, start_ns, duration_ns, thread, ..ApiCall::default() });
        if self.is_open {
            let kind = writer.name(UNFINISHED_CALL);
            writer.push(Unfinished { kind, name, start_ns, duration_ns, thread });
        }
    }
}
