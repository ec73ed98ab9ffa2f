//! Making rows of one process's waits.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use latchprof_inject::Process;
use latchprof_loaded_elf::ProcessAddress;
use latchprof_run::tables::Wait;
use latchprof_symbols::WAITING_FOR_CORE;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::binding;
use super::namer::Unnamed;
use super::stacks::Stacks;
use super::stitching::CUT;
use crate::blocked::Blocked;
use crate::code::{AddressSpace, LiveStack, StackFrame, UnwindCache, WalkEnd};
use crate::python::{self, Line};
use crate::store::Part;
use crate::trace::returns_of;
use crate::waits::WaitingAt;

/// Above the ids of the Python stacks that are samples of their own.
const FIRST_PYTHON_ID: i64 = 2 << 40;
/// An open wait is written in pieces, in case the recorder is killed. Each is a quarter of the
/// wait so far, within these lengths, so that idle threads take little room.
const SHORTEST_PIECE_NS: i64 = 100_000_000;
const LONGEST_PIECE_NS: i64 = 10_000_000_000;
/// A piece leaves out this part of the wait's latest time, in which it may have ended unnoticed.
const UNSURE_SHARE: i64 = 8;
const MOST_UNSURE_NS: i64 = 1_000_000_000;
const REMEMBERED_PLACES: usize = 4096;

struct Open {
    since_ns: i64,
    written_until_ns: i64,
    blocked: Blocked,
    /// Innermost first.
    frames: Option<Arc<[ProcessAddress]>>,
    python: Option<Arc<[Line]>>,
}

/// Where rows and their stacks go.
pub struct Destination<'a> {
    pub part: &'a Arc<Part>,
    pub stacks: &'a mut Stacks,
    pub space: &'a AddressSpace,
    pub to_name: &'a Sender<Unnamed>,
}

/// The waits of one process.
#[derive(Default)]
pub struct Waiting {
    open: FxHashMap<u32, Open>,
    /// The last stack that was read at each pair of stack pointer and instruction. It stands in for
    /// one that could not be read because its thread woke.
    by_place: FxHashMap<(ProcessAddress, ProcessAddress), Arc<[ProcessAddress]>>,
    python: Arc<Mutex<(python::Stacks, i64)>>,
    /// How many cores the process could use, once a thread has had to wait for one.
    usable_cores: Option<u32>,
}

/// The frames of a waiting thread, innermost first, and whether they go out to its first function.
pub fn walk(
    (process, thread): (Process, Process),
    place: &WaitingAt,
    space: &AddressSpace,
    cache: &mut UnwindCache,
) -> Option<(Vec<StackFrame>, bool)> {
    place.stack.as_ref()?;
    let returns = returns_of(process);
    let Blocked { instruction, stack_pointer, .. } = place.blocked;
    let mut is_cut = false;
    let from_copy = |address| {
        let word = place.word(address);
        is_cut |= word.is_none();
        word.map(|word| returns.restore(word))
    };
    let (frames, end) = space.walk_blocked(instruction, stack_pointer, from_copy, cache);
    is_cut &= !matches!(end, WalkEnd::Outermost);
    if is_cut {
        place.ask_for_more();
    }
    if is_cut && place.still_holds(thread) {
        let mut live = LiveStack::of(thread);
        let read = |address| live.word(address).map(|word| returns.restore(word));
        let (frames, end) = space.walk_blocked(instruction, stack_pointer, read, cache);
        if place.still_holds(thread) {
            return Some((space.with_tail_calls(&frames), matches!(end, WalkEnd::Outermost)));
        }
    }
    Some((space.with_tail_calls(&frames), matches!(end, WalkEnd::Outermost)))
}

/// Whether these are the frames of a thread that an attach has borrowed. Its code is in the padding
/// of glibc, which has no unwind information.
pub fn is_borrowed(frames: &[StackFrame], space: &AddressSpace) -> bool {
    let is_in_padding = |frame: &StackFrame| {
        space.place(frame.address).is_some_and(|place| place.mapping.is_libc())
            && space.function_at(frame.address).is_none()
    };
    frames.last().is_some_and(is_in_padding)
}

impl Waiting {
    /// Writes that `thread` had no core for the stretch `ready_ns`, and to which cores it is bound.
    pub fn write_ready_time(
        &mut self,
        part: &Part,
        process: Process,
        thread: u32,
        ready_ns: Range<i64>,
    ) {
        let usable_cores = *self.usable_cores.get_or_insert_with(|| binding::usable_cores(process));
        let bound_to = binding::bound_to(thread, usable_cores);
        part.write_later(move |writer| {
            let (start_ns, duration_ns) = (ready_ns.start, ready_ns.end - ready_ns.start);
            let call = writer.name(WAITING_FOR_CORE);
            let bound_to = bound_to.map(|cores| writer.name(&cores));
            if bound_to.is_some() {
                writer.info.usable_cores = Some(usable_cores);
            }
            let thread = thread.into();
            writer.push(Wait { start_ns, duration_ns, thread, call, bound_to, ..Wait::default() });
        });
    }

    /// Whether any thread is waiting.
    pub fn has_any(&self) -> bool {
        !self.open.is_empty()
    }

    /// Makes the next rows store their Python stacks anew.
    pub fn store_afresh(&mut self) {
        self.python.lock().0 = python::Stacks::default();
    }

    /// For when addresses have changed their meaning.
    pub fn forget(&mut self) {
        self.by_place.clear();
    }

    /// `walked` is what [`walk`] gives for `place`.
    pub fn begin(
        &mut self,
        thread: u32,
        since_ns: i64,
        place: WaitingAt,
        walked: Option<&(Vec<StackFrame>, bool)>,
    ) {
        let key = (place.blocked.stack_pointer, place.blocked.instruction);
        if let Some((frames, is_whole)) = walked {
            if self.by_place.len() == REMEMBERED_PLACES {
                self.by_place.clear();
            }
            let addresses = frames.iter().map(|frame| frame.address);
            self.by_place.insert(key, addresses.chain((!is_whole).then_some(CUT)).collect());
        }
        let open = Open {
            since_ns,
            written_until_ns: since_ns,
            blocked: place.blocked,
            frames: self.by_place.get(&key).cloned(),
            python: place.python.map(Arc::from),
        };
        self.open.insert(thread, open);
    }

    /// Ends the wait of `thread`, if it has one. With no destination, it is left out.
    pub fn end(&mut self, thread: u32, end_ns: i64, to: Option<&mut Destination>) {
        if let Some((mut open, to)) = self.open.remove(&thread).zip(to) {
            open.write(thread, end_ns, &self.python, to);
        }
    }

    /// Writes the pieces of open waits that are due by `now_ns`.
    pub fn write_pieces(&mut self, now_ns: i64, to: &mut Destination) {
        for (&thread, open) in &mut self.open {
            let age_ns = now_ns - open.since_ns;
            let until_ns = now_ns - (age_ns / UNSURE_SHARE).min(MOST_UNSURE_NS);
            let piece_ns = (age_ns / 4).clamp(SHORTEST_PIECE_NS, LONGEST_PIECE_NS);
            if until_ns - open.written_until_ns >= piece_ns {
                open.write(thread, until_ns, &self.python, to);
            }
        }
    }
}

impl Open {
    fn write(
        &mut self,
        thread: u32,
        until_ns: i64,
        python_stacks: &Arc<Mutex<(python::Stacks, i64)>>,
        to: &mut Destination,
    ) {
        let (start_ns, duration_ns) = (self.written_until_ns, until_ns - self.written_until_ns);
        if duration_ns <= 0 {
            return;
        }
        let continues = i64::from(start_ns > self.since_ns);
        self.written_until_ns = until_ns;
        let intern = |frames: &Arc<[_]>| to.stacks.intern(frames, to.space, to.part, to.to_name);
        let stack_id = self.frames.as_ref().map(intern);
        let (call, python) = (self.blocked.call_name(), self.python.clone());
        let python_stacks = python_stacks.clone();
        to.part.write_later(move |writer| {
            let (stacks, last_id) = &mut *python_stacks.lock();
            *last_id = FIRST_PYTHON_ID.max(*last_id);
            let python_stack_id = python.map(|lines| stacks.intern(&lines, last_id, writer));
            let (thread, call) = (thread.into(), writer.name(&call));
            writer.push(Wait {
                start_ns,
                duration_ns,
                thread,
                call,
                stack_id,
                python_stack_id,
                continues,
                bound_to: None,
            });
        });
    }
}
