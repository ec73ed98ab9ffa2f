//! One process's part of each look.

use std::collections::BTreeMap;
use std::sync::Arc;

use latchprof_inject::Process;
use latchprof_loaded_elf::ProcessAddress;
use latchprof_run::snapshot::{self, Awaited, AwaitedKind, Frame, Position, State};
use latchprof_symbols::{WaitReason, demangle};
use latchprof_wire::{GpuId, UNNAMED_KERNEL};
use nix::errno::Errno;
use rustc_hash::FxHashMap;

use super::capture::Capture;
use super::locks::FutexWait;
use super::native::NativeStack;
use super::task::Task;
use super::{Shared, python_frames};
use crate::code::AddressSpace;
use crate::gpu_queues::{Head, QueueState, Queues};
use crate::permission::why_ptrace_is_denied;
use crate::python::{PythonLocks, PythonThread, ThreadStacks, lock_name};
use crate::sample::Breakpoint;
use crate::trace::Devices;

type PythonThreads = FxHashMap<Process, PythonThread>;

pub struct Inspected {
    process: Process,
    /// One of its threads that has not ended, through which its memory shows.
    living: Process,
    space: AddressSpace,
    python: Option<Result<ThreadStacks, String>>,
    /// Python's stacks as they were before this look caught the native ones.
    python_before: PythonThreads,
    /// A thread has no stack until it has been caught.
    threads: BTreeMap<Process, (Task, Option<NativeStack>)>,
    /// At the instruction to which each thread was first seen to be going to return from MPI.
    returns: FxHashMap<Process, Breakpoint>,
}

impl Inspected {
    pub fn new(process: Process) -> Self {
        Self {
            process,
            living: process,
            space: AddressSpace::default(),
            python: None,
            python_before: PythonThreads::default(),
            threads: BTreeMap::new(),
            returns: FxHashMap::default(),
        }
    }

    /// Reads the threads that are blocked, and returns whether the process lives. It fails with the
    /// cause if we may not read it.
    pub fn begin_look(&mut self, shared: &mut Shared) -> Result<bool, String> {
        self.living = self.process.living();
        match self.living.read(ProcessAddress(0), &mut [0]) {
            Err(Errno::ESRCH) => return Ok(false),
            Err(Errno::EPERM | Errno::ENOSYS) => return Err(why_ptrace_is_denied(self.living)),
            _ => {}
        }
        shared.names.note_preloaded(self.living);
        let mappings = self.living.mappings().unwrap_or_default();
        for mapping in mappings.into_iter().filter(|mapping| mapping.executable) {
            self.space.map(self.living, mapping, &mut shared.binaries);
        }
        if self.space.has_python && self.python.is_none() {
            self.python = Some(ThreadStacks::find(self.living));
        }
        self.python_before = self.python_threads();

        let mut earlier = std::mem::take(&mut self.threads);
        for thread in self.process.threads().unwrap_or_default() {
            let Some(task) = Task::read(thread) else { continue };
            let has_slept =
                |(before, _): &(Task, _)| *before == task && task.state != State::Running;
            let kept = earlier.remove(&thread).filter(has_slept).and_then(|(_, stack)| stack);
            let capture = kept.is_none().then(|| Capture::of_blocked(thread, task.clone()));
            self.threads.insert(thread, (task, kept));
            if let Some(Some(capture)) = capture {
                self.take(thread, capture, shared);
            }
        }
        Ok(!self.threads.is_empty())
    }

    /// The process with each thread that has yet to be caught.
    pub fn running(&self) -> impl Iterator<Item = (Process, Process)> {
        let uncaught = self.threads.iter().filter(|(_, (_, stack))| stack.is_none());
        uncaught.map(|(&thread, _)| (self.process, thread))
    }

    pub fn take(&mut self, thread: Process, capture: Capture, shared: &mut Shared) {
        let mut stack = NativeStack::walk(self.living, &self.space, &capture, shared);
        // A loop whose variables are not on its stack looks the same in each of its MPI calls.
        match self.returns.get(&thread) {
            Some(breakpoint) if breakpoint.was_hit() => stack.caller_checksum = None,
            Some(_) => {}
            None => {
                let set =
                    stack.mpi_return.and_then(|address| Breakpoint::set(thread, address).ok());
                self.returns.extend(set.map(|breakpoint| (thread, breakpoint)));
            }
        }
        self.threads.insert(thread, (capture.task, Some(stack)));
    }

    fn python_threads(&mut self) -> PythonThreads {
        match &mut self.python {
            Some(Ok(stacks)) => stacks.all(),
            _ => PythonThreads::default(),
        }
    }

    pub fn end_look(&mut self, warnings: &mut Vec<String>) -> snapshot::Process {
        let python = self.python_threads();
        let mut stacks = self.threads.values().filter_map(|(_, stack)| stack.as_ref());
        if let Some(Err(cause)) = &self.python
            && stacks.any(|stack| python_frames::runs_python(&stack.frames))
        {
            warnings.push(format!("No Python frames: {cause}."));
        }
        let futex_of = |(&thread, (_, stack)): (&Process, &(Task, Option<NativeStack>))| {
            Some((thread, stack.as_ref()?.futex.as_ref()?.address))
        };
        let waits = self.threads.iter().filter_map(futex_of).collect();
        let mut python_locks = PythonLocks::new(self.living, &python, &waits);

        let mut threads = Vec::new();
        for (&thread, (task, stack)) in &self.threads {
            if stack.is_none() && Task::read(thread).is_none() {
                continue;
            }
            let (frames, is_cut) = self.frames(thread, stack.as_ref(), python.get(&thread));
            let awaited = stack.as_ref().and_then(|stack| {
                let futex = stack.futex.as_ref()?;
                self.native_lock(futex, stack).or_else(|| {
                    let line = python.get(&thread).and_then(|it| it.trace.frames.last());
                    let (kind, owner, name) = match stack.reason? {
                        WaitReason::Gil => {
                            (AwaitedKind::Gil, python_locks.gil_holder(futex.address), None)
                        }
                        WaitReason::Lock => {
                            let holder = python_locks.holder(thread)?;
                            (AwaitedKind::PythonLock, holder, lock_name(self.living, line?))
                        }
                        _ => return None,
                    };
                    // A thread that wants the GIL wakes now and then, but only to ask for it again.
                    let has_timeout = futex.has_timeout && kind != AwaitedKind::Gil;
                    Some(Awaited { kind, address: futex.address.0, name, owner, has_timeout })
                })
            });
            threads.push(snapshot::Thread {
                tid: thread.0,
                name: task.name.clone(),
                state: task.state.clone(),
                switches: task.switches,
                reason: stack.as_ref().and_then(|stack| stack.reason),
                awaited,
                frames,
                is_cut,
                caller_checksum: stack.as_ref().and_then(|stack| stack.caller_checksum),
            });
        }
        let parent = self.process.status().ok().and_then(|it| it.numbers("PPid").next());
        let place = crate::job::place_of(self.process);
        snapshot::Process {
            pid: self.process.0,
            parent: parent.unwrap_or(0),
            rank: place.map(|(rank, _)| rank),
            ranks: place.and_then(|(_, ranks)| ranks),
            threads,
            queues: self.queues(),
        }
    }

    /// The thread's one stack, and whether it is cut.
    fn frames(
        &self,
        thread: Process,
        native: Option<&NativeStack>,
        python: Option<&PythonThread>,
    ) -> (Vec<Arc<Frame>>, bool) {
        let trace = python.map(|python| &python.trace).filter(|trace| !trace.frames.is_empty());
        let before = self.python_before.get(&thread).map(|before| &before.trace.frames);
        match (native, trace) {
            (Some(native), Some(trace)) if before == Some(&trace.frames) => {
                (python_frames::merged(&native.frames, trace), false)
            }
            // Python has moved on, and a stack spliced from two moments would show false calls.
            (_, Some(trace)) => (python_frames::alone(trace), false),
            (Some(native), None) => (native.frames.clone(), native.is_cut),
            (None, None) => (Vec::new(), false),
        }
    }

    fn native_lock(&self, futex: &FutexWait, stack: &NativeStack) -> Option<Awaited> {
        let awaited = futex.awaited(self.living, &stack.frames)?;
        let name = || self.space.variable_at(ProcessAddress(awaited.address));
        Some(Awaited { name: latchprof_panics::catch(name).flatten(), ..awaited })
    }

    fn queues(&self) -> Vec<snapshot::Queue> {
        let Some(mut queues) = Queues::find(self.living) else { return Vec::new() };
        let mut devices = Devices::default();
        devices.learn_nodes(self.living);
        let name = |symbol: Option<String>| {
            symbol.map_or(UNNAMED_KERNEL.into(), |symbol| demangle(&symbol).into_owned())
        };
        let describe = |queue: QueueState| snapshot::Queue {
            gpu: queue.node.map(|node| devices.number(GpuId::KfdNode(node), &mut Vec::new())),
            id: queue.id,
            dispatch_id: queue.dispatch_id,
            position: match queue.head {
                Head::Empty => Position::Empty,
                Head::Kernel(symbol) => Position::Kernel(name(symbol)),
                Head::Barrier => Position::Barrier,
                Head::Fence { after } => Position::After(after.map(|it| name(Some(it)))),
            },
            waiting: queue.waiting,
            kernels_behind: queue.kernels_behind.into_iter().map(name).collect(),
        };
        queues.read().into_iter().map(describe).collect()
    }
}
