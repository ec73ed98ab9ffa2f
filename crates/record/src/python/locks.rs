//! Who holds the GIL, or one of the locks of `threading`, that a thread waits for.
//!
//! An `RLock` and the GIL record their owners. A `Lock` does not. But `with lock:` makes a bound
//! `__exit__` method that only the frame refers to, so the holder is the thread whose frames have one.
//! Frames are searched as plain words, which needs few of CPython's layouts. Their unused slots hold
//! old pointers, so a method that is found in two threads' frames proves nothing.

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;

use latchprof_inject::{Process, open_regular};
use latchprof_loaded_elf::{Memory, ProcessAddress};
use latchprof_run::snapshot::Owner;
use latchprof_symbols::is_python_library;
use rustc_hash::FxHashMap;

use super::callers::Line;
use super::spy::Trace;

/// Offsets in a `PyObject` and a `PyVarObject`.
const OB_TYPE: u64 = 8;
const OB_SIZE: u64 = 16;
/// In a `PyTypeObject`.
const TP_NAME: u64 = 24;
const TP_BASICSIZE: u64 = 32;
/// In both kinds of lock object. The owner is an `RLock`'s `pthread_t`.
const LOCK_SEMAPHORE: u64 = 16;
const RLOCK_OWNER: u64 = 24;
/// In a `PyThreadState` and a `PyFrameObject` of Python 3.4 to 3.10.
const TSTATE_FRAME: u64 = 24;
const F_BACK: u64 = 24;
/// The `data` of a `_PyStackChunk` follows `previous`, `size` and `top`.
const CHUNK_DATA: u64 = 24;
/// A `PyThreadState` has `datastack_chunk`, `datastack_top` and `datastack_limit` within this.
const TSTATE_BYTES: u64 = 512;
/// The GIL's `last_holder` and `locked` lie no further than this before its condition's futex.
const GIL_BYTES: u64 = 72;
/// Limits on what a target, which is not trusted, can make us read.
const MAX_FRAME_WORDS: usize = 1 << 15;
const MAX_PIECES: usize = 1024;
const MAX_SOURCE_BYTES: u64 = 4 << 20;

/// A thread of the interpreter.
pub struct PythonThread {
    /// Where its `PyThreadState` is.
    pub state: ProcessAddress,
    pub trace: Trace,
}

/// A lock that a frame refers to.
#[derive(Clone, Copy)]
struct Reference {
    lock: ProcessAddress,
    semaphore: ProcessAddress,
    /// The bound `__exit__` through which it does, if any.
    exit_method: Option<ProcessAddress>,
}

/// The locks of one process at one moment.
pub struct PythonLocks<'a> {
    process: Process,
    threads: &'a FxHashMap<Process, PythonThread>,
    /// The semaphore, or other futex, that each waiting thread is blocked on.
    waits: &'a FxHashMap<Process, ProcessAddress>,
    references: FxHashMap<Process, Vec<Reference>>,
}

impl<'a> PythonLocks<'a> {
    pub fn new(
        process: Process,
        threads: &'a FxHashMap<Process, PythonThread>,
        waits: &'a FxHashMap<Process, ProcessAddress>,
    ) -> Self {
        Self { process, threads, waits, references: FxHashMap::default() }
    }

    /// Who holds the GIL whose condition variable has this `futex`.
    pub fn gil_holder(&self, futex: ProcessAddress) -> Owner {
        let end = futex.0 & !7;
        let words = words(self.process, end.saturating_sub(GIL_BYTES)..end);
        let holder = words.array_windows().find_map(|&[last_holder, locked]| {
            let mut threads = self.threads.iter().filter(|_| locked as u32 == 1);
            threads.find(|(_, thread)| thread.state.0 == last_holder)
        });
        holder.map_or(Owner::Unknown, |(thread, _)| Owner::Thread(thread.0))
    }

    /// Who holds the lock that `waiter` is blocked on. It is `None` if the wait is for something
    /// else, like an `Event`, a queue or a thread, which the library also makes of locks.
    pub fn holder(&mut self, waiter: Process) -> Option<Owner> {
        let semaphore = *self.waits.get(&waiter)?;
        let line = self.threads.get(&waiter)?.trace.frames.last()?;
        if is_in_threading(line) && method(line) != "__enter__" {
            return None;
        }
        let mut references = self.references_of(waiter).iter();
        let lock = references.find(|reference| reference.semaphore == semaphore)?.lock;
        if has_type(self.process, lock, b"_thread.RLock\0") {
            let owner = self.process.u64(lock + RLOCK_OWNER)?;
            let mut threads = self.threads.iter();
            let holder = threads.find(|(_, thread)| thread.trace.handle == owner);
            return Some(holder.map_or(Owner::Unknown, |(thread, _)| Owner::Thread(thread.0)));
        }
        match self.thread_within(lock, semaphore) {
            Some(thread) => Some(Owner::Thread(thread.0)),
            None => (!is_python_library(&line.file)).then_some(Owner::Unknown),
        }
    }

    /// The one thread that is inside a `with` block of `lock`.
    fn thread_within(
        &mut self,
        lock: ProcessAddress,
        semaphore: ProcessAddress,
    ) -> Option<Process> {
        let mut methods = Vec::new();
        for &thread in self.threads.keys() {
            let of_lock = self.references_of(thread).iter().filter(|it| it.lock == lock);
            methods.extend(of_lock.filter_map(|it| Some((it.exit_method?, thread))));
        }
        methods.sort_unstable();
        methods.dedup();
        let unshared = methods.chunk_by(|one, other| one.0 == other.0).filter(|all| all.len() == 1);
        let unshared = Vec::from_iter(unshared.map(|all| all[0].1));
        let is_within = |thread: &&Process| {
            // A thread that waits at `with lock:` has made its method already.
            let entering = usize::from(self.waits.get(thread) == Some(&semaphore));
            unshared.iter().filter(|other| other == thread).count() > entering
        };
        let mut within = self.threads.keys().filter(is_within);
        let (thread, None) = (within.next()?, within.next()) else { return None };
        // `Condition.wait` releases a lock inside its `with` block.
        let frames = self.threads[thread].trace.frames.iter().rev();
        let entered = frames.take_while(|line| is_in_threading(line));
        let entered = Vec::from_iter(entered.map(method));
        (!matches!(entered[..], ["wait"] | ["wait", "wait_for"])).then_some(*thread)
    }

    fn references_of(&mut self, thread: Process) -> &[Reference] {
        let Self { process, threads, .. } = *self;
        self.references.entry(thread).or_insert_with(|| {
            let mut slots = frame_words(process, threads[&thread].state);
            slots.retain(|&word| word > 0xffff && word.is_multiple_of(8));
            slots.sort_unstable();
            slots.dedup();
            slots.into_iter().filter_map(|word| reference(process, ProcessAddress(word))).collect()
        })
    }
}

/// The name of its function, without the class that Python gives from 3.11 on.
fn method(line: &Line) -> &str {
    line.function.rsplit('.').next().unwrap_or_default()
}

fn is_in_threading(line: &Line) -> bool {
    line.file.ends_with("/threading.py")
}

fn words(process: Process, range: Range<u64>) -> Vec<u64> {
    let length = range.end.saturating_sub(range.start).min(8 * MAX_FRAME_WORDS as u64);
    let mut bytes = vec![0; length as usize];
    let length = process.read(ProcessAddress(range.start), &mut bytes).unwrap_or(0);
    bytes[..length].as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect()
}

fn is_text(process: Process, address: Option<u64>, text: &[u8]) -> bool {
    let mut found = vec![0; text.len()];
    address.is_some_and(|address| process.read(ProcessAddress(address), &mut found).is_ok())
        && found == text
}

fn has_type(process: Process, object: ProcessAddress, name: &[u8]) -> bool {
    let class = process.u64(object + OB_TYPE).map(ProcessAddress);
    is_text(process, class.and_then(|class| process.u64(class + TP_NAME)), name)
}

/// The lock that `object` is, or is a bound method of.
fn reference(process: Process, object: ProcessAddress) -> Option<Reference> {
    let is_lock = |object| {
        has_type(process, object, b"_thread.lock\0")
            || has_type(process, object, b"_thread.RLock\0")
    };
    let (lock, exit_method) = if has_type(process, object, b"builtin_function_or_method\0") {
        let [references, _, m_ml, m_self] =
            *words(process, object.0..(object + 32).0).as_array()?;
        let is_exit = is_text(process, process.u64(ProcessAddress(m_ml)), b"__exit__\0");
        (ProcessAddress(m_self), (is_exit && references == 1).then_some(object))
    } else {
        (object, None)
    };
    let semaphore = is_lock(lock).then(|| process.u64(lock + LOCK_SEMAPHORE))??;
    Some(Reference { lock, semaphore: ProcessAddress(semaphore), exit_method })
}

/// The words of all frames of the thread with this `state`. From 3.11, generators' are missing.
fn frame_words(process: Process, state: ProcessAddress) -> Vec<u64> {
    let word = |address: u64, offset| process.u64(ProcessAddress(address) + offset);
    let is_data_stack = |&&[chunk, top, limit]: &&[u64; 3]| {
        chunk < top && top <= limit && word(chunk, 8) == Some(limit - chunk)
    };
    let fields = words(process, state.0..(state + TSTATE_BYTES).0);
    let pieces: Vec<Range<u64>> = match fields.array_windows().find(is_data_stack) {
        Some(&[newest, top, _]) => {
            let older = |&(chunk, _): &(u64, u64)| {
                let previous = word(chunk, 0)?;
                let used = word(previous, 16)?.checked_mul(8)?;
                Some((previous, previous.checked_add(CHUNK_DATA)?.checked_add(used)?))
            };
            let chunks = std::iter::successors(Some((newest, top)), older).take(MAX_PIECES);
            chunks.map(|(chunk, top)| chunk.saturating_add(CHUNK_DATA)..top).collect()
        }
        None => {
            let extent = |frame: u64| {
                let fixed = word(word(frame, OB_TYPE)?, TP_BASICSIZE)?;
                let bytes = word(frame, OB_SIZE)?.checked_mul(8)?.checked_add(fixed)?;
                let is_frame = has_type(process, ProcessAddress(frame), b"frame\0");
                is_frame.then_some(frame..frame.checked_add(bytes)?)
            };
            let frames = std::iter::successors(word(state.0, TSTATE_FRAME), |&it| word(it, F_BACK));
            frames.take(MAX_PIECES).map_while(extent).collect()
        }
    };
    pieces.into_iter().flat_map(|piece| words(process, piece)).take(MAX_FRAME_WORDS).collect()
}

/// What the source of `line` calls the lock that it takes.
pub fn lock_name(process: Process, line: &Line) -> Option<String> {
    let path = match line.file.strip_prefix('/') {
        Some(relative) => process.path("root").join(relative),
        None => process.path("cwd").join(&line.file),
    };
    let source = BufReader::new(open_regular(&path)?.take(MAX_SOURCE_BYTES));
    let text = source.split(b'\n').nth(usize::try_from(line.number).ok()?.checked_sub(1)?)?.ok()?;
    name_in(str::from_utf8(&text).ok()?).map(String::from)
}

/// The lock in `with NAME:` or `NAME.acquire()`, if the line does nothing else that could wait.
fn name_in(line: &str) -> Option<&str> {
    let line = line.split('#').next()?.trim();
    let (name, rest) = match line.strip_prefix("with ") {
        Some(statement) => statement.split_once(':')?,
        None => line.split_once(".acquire(")?,
    };
    let is_name = name.chars().all(|letter| letter.is_alphanumeric() || "._".contains(letter));
    (is_name && (1..=80).contains(&name.len()) && !rest.contains("acquire")).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_is_named_only_by_a_line_that_takes_one() {
        assert_eq!(name_in("    with self._lock:  # guards a, b"), Some("self._lock"));
        assert_eq!(name_in("queue_lock.acquire(timeout=3)"), Some("queue_lock"));
        assert_eq!(name_in("with first, second:"), None);
        assert_eq!(name_in("a.acquire(); b.acquire()"), None);
        assert_eq!(name_in("password = 'with x:'"), None);
    }
}
