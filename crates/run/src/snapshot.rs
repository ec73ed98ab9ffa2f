//! Where a job's threads and GPU queues are at one moment, which `stacks` shows and nothing stores.

use std::sync::Arc;

use latchprof_symbols::WaitReason;

/// One look at a job.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// Parents come before their children.
    pub processes: Vec<Process>,
    /// What could not be seen, and why.
    pub warnings: Vec<String>,
}

/// One of its processes.
#[derive(Clone, Debug, Default)]
pub struct Process {
    /// Its id.
    pub pid: u32,
    /// Its parent's.
    pub parent: u32,
    /// The rank in its environment, which its workers inherit.
    pub rank: Option<u32>,
    /// How many ranks its environment says that there are.
    pub ranks: Option<u32>,
    /// Those that have not ended.
    pub threads: Vec<Thread>,
    /// Its queues on AMD GPUs.
    pub queues: Vec<Queue>,
}

/// One thread.
#[derive(Clone, Debug, Default)]
pub struct Thread {
    /// Its id.
    pub tid: u32,
    /// Its name in the kernel.
    pub name: String,
    /// What the scheduler says of it.
    pub state: State,
    /// How often it has left a processor. If this stays the same while it sleeps, it has not run.
    pub switches: u64,
    /// What it waits for, if it is asleep.
    pub reason: Option<WaitReason>,
    /// The lock or thread that it waits for, where that can be told.
    pub awaited: Option<Awaited>,
    /// Innermost first.
    pub frames: Vec<Arc<Frame>>,
    /// Whether the frames end before the thread's first function.
    pub is_cut: bool,
    /// In an MPI call, a checksum of its callers' variables. It tells one call from the next.
    pub caller_checksum: Option<u32>,
}

/// A thread's state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum State {
    /// On a processor, or ready for one.
    #[default]
    Running,
    /// In a wait that a signal can end.
    Sleeping,
    /// In one that a signal cannot.
    Uninterruptible {
        /// The kernel's function that it is in, if that is shown.
        wchan: Option<String>,
    },
    /// By a signal or a debugger.
    Stopped {
        /// The debugger's process.
        tracer: Option<u32>,
    },
}

/// A native or Python function that is in progress.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Its demangled name, or its file and address.
    pub function: String,
    /// The path of its program or library. A Python function has none.
    pub module: Option<String>,
    /// Whether that library is in `LD_PRELOAD`, and so is a tool's and not the program's.
    pub is_preloaded: bool,
    /// The path of its source.
    pub file: Option<String>,
    /// The line that it has reached.
    pub line: Option<u32>,
}

/// What a thread is blocked on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Awaited {
    /// What it is.
    pub kind: AwaitedKind,
    /// Where it is in the process.
    pub address: u64,
    /// Its symbol, or what the waiting line of Python calls it.
    pub name: Option<String>,
    /// Who has to act for the wait to end.
    pub owner: Owner,
    /// Whether the wait will end by itself.
    pub has_timeout: bool,
}

/// The things whose owners can be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AwaitedKind {
    /// A `pthread_mutex_t`, as in `std::mutex`.
    Mutex,
    /// A `pthread_rwlock_t`, as in `std::shared_mutex`.
    RwLock,
    /// The end of a thread, in `pthread_join`.
    Join,
    /// Python's `Lock` or `RLock`.
    PythonLock,
    /// Python's global interpreter lock.
    Gil,
}

/// Who holds a lock, or is being joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// The living thread with this id.
    Thread(u32),
    /// The lock has this thread's id, and the process has no such thread.
    Gone(u32),
    /// The lock does not say.
    Unknown,
}

/// A queue of an AMD GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Queue {
    /// The GPU's node in the host's driver.
    pub gpu: Option<i64>,
    /// Its number in the process.
    pub id: u64,
    /// The index of the packet that it is at.
    pub dispatch_id: u64,
    /// What that packet is.
    pub position: Position,
    /// How many packets are behind it.
    pub waiting: u64,
    /// The first kernels among those.
    pub kernels_behind: Vec<String>,
}

/// Where a queue is. Kernels' names are demangled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Position {
    /// It has no packets.
    Empty,
    /// In this kernel.
    Kernel(String),
    /// At a barrier that waits for another queue, a copy or the host.
    Barrier,
    /// At a packet that waits only for earlier work, of which this kernel was the last.
    After(Option<String>),
}
