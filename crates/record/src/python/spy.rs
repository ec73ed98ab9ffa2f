//! Reading the stack of one Python thread with py-spy, which offers only all threads or the GIL's.
//!
//! py-spy follows the interpreter's list of thread states from its head, and can stop at the state
//! that holds the GIL. It takes both places from addresses that we may set. So it is told that the
//! list begins at the link to the wanted state, and that this link is the GIL's holder.

use std::fs;

use latchprof_inject::Process;
use latchprof_loaded_elf::{Memory, ProcessAddress};
use nix::errno::Errno;
use object::{Object, ObjectSection};
use py_spy::config::LockingStrategy;
use py_spy::{Config, Frame, PythonSpy, StackTrace};

use super::callers::Line;
use crate::code::{Binaries, is_python};
use crate::permission::why_ptrace_is_denied;

/// py-spy copies a whole `.bss`, of whatever size the file states.
const MAX_BSS_BYTES: u64 = 1 << 30;
/// The head of the list is within this many words of the start of a `PyInterpreterState`.
const INTERPRETER_WORDS: usize = 1 << 15;
/// A list that changes under the reader, or a hostile one, may have no end.
const MAX_THREADS: usize = 1 << 16;
const UNREADABLE: &str = "py-spy cannot read this interpreter";

/// Where a `PyThreadState` is, and its place in the interpreter's list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ThreadState {
    pub address: u64,
    /// The word that points to it: the head of the list, or the `next` of the state before.
    link: u64,
    /// The state after it, or 0.
    pub next: u64,
}

pub struct Trace {
    /// The thread's `pthread_t`.
    pub handle: u64,
    pub system_id: Option<u64>,
    /// Outermost first.
    pub frames: Vec<Line>,
    /// For each frame, whether native code called it, and so it has a native frame of its own.
    pub entries: Vec<bool>,
}

pub struct Spy {
    process: Process,
    spy: PythonSpy,
    /// The head of the list: its offset in the interpreter, and its address.
    head_offset: u64,
    head: u64,
}

impl Spy {
    /// Fails with the cause.
    pub fn find(process: Process) -> Result<Self, String> {
        if process.read(ProcessAddress(0), &mut [0]) == Err(Errno::EPERM) {
            return Err(why_ptrace_is_denied(process));
        }
        let program = fs::read_link(process.path("exe")).unwrap_or_default();
        let mut binaries = Binaries::default();
        let mappings = process.mappings().unwrap_or_default().into_iter();
        let is_too_large = mappings
            .filter(|code| code.executable && (is_python(code) || code.path == program))
            .filter_map(|mapping| binaries.open(process, &mapping))
            .any(|binary| {
                let elf = binary.elf();
                elf.sections()
                    .any(|section| section.address() != 0 && section.size() > MAX_BSS_BYTES)
            });
        if is_too_large {
            return Err("its program has too much static data to search".into());
        }
        let config = Config {
            blocking: LockingStrategy::NonBlocking,
            collect_thread_names: false,
            // Shortening them would look at paths of the target's choosing.
            full_filenames: true,
            ..Config::default()
        };
        let mut spy = latchprof_panics::catch(|| PythonSpy::new(process.0 as i32, &config))
            .ok_or(UNREADABLE)?
            .map_err(|error| format!("{UNREADABLE} ({error})"))?;
        let interpreter = spy.addresses.interpreter_address as u64;
        let head_offset = head_offset(&mut spy).ok_or(UNREADABLE)?;
        Ok(Self { process, spy, head_offset, head: interpreter.wrapping_add(head_offset) })
    }

    pub fn version(&self) -> String {
        self.spy.version.to_string()
    }

    fn is_at_least(&self, major: u64, minor: u64) -> bool {
        (self.spy.version.major, self.spy.version.minor) >= (major, minor)
    }

    fn word(&self, address: u64) -> Option<u64> {
        self.process.u64(ProcessAddress(address))
    }

    /// The address of the newest thread's state.
    pub fn newest(&self) -> Option<u64> {
        self.word(self.head)
    }

    /// Newest first, up to the first for which `is_enough` holds.
    pub fn thread_states(
        &self,
        is_enough: impl Fn(&ThreadState) -> bool,
    ) -> Option<Vec<ThreadState>> {
        // A state begins with `prev` and `next`, or before Python 3.4 with `next`.
        let next_offset = if self.is_at_least(3, 4) { 8 } else { 0 };
        let (mut states, mut link, mut address) = (Vec::new(), self.head, self.newest()?);
        while address != 0 {
            let next_link =
                address.checked_add(next_offset).filter(|_| states.len() < MAX_THREADS)?;
            let next = self.word(next_link)?;
            if is_enough(states.push_mut(ThreadState { address, link, next })) {
                break;
            }
            (link, address) = (next_link, next);
        }
        Some(states)
    }

    /// Whether the state is still where it was in the list.
    pub fn is_linked(&self, state: ThreadState) -> bool {
        self.word(state.link) == Some(state.address)
    }

    /// An address at which py-spy would find `state` to hold the GIL.
    fn as_gil(&self, state: ThreadState) -> Option<u64> {
        if !self.is_at_least(3, 12) {
            return Some(state.link);
        }
        // It looks for `last_holder` at offset 8, and for a `locked` that is not 0 after that.
        let is_locked = |&holder: &u64| {
            self.process.u32(ProcessAddress(holder.wrapping_add(8))).is_some_and(|word| word != 0)
        };
        // The `prev` of the next state points to it too.
        [state.link, state.next].into_iter().find(is_locked).map(|holder| holder.wrapping_sub(8))
    }

    /// `None` if the stack or the list changed too much while it was read.
    pub fn trace(&mut self, state: ThreadState) -> Option<Trace> {
        // Only one of the last two states can lack such an address, so little more is read then.
        let gil = self.as_gil(state);
        self.spy.config.gil_only = gil.is_some();
        self.spy.addresses.threadstate_address = gil.unwrap_or(0) as usize;
        self.spy.addresses.interpreter_address = state.link.wrapping_sub(self.head_offset) as usize;
        let traces = latchprof_panics::catch(|| self.spy.get_stack_traces())?.ok()?;
        let StackTrace { thread_id, os_thread_id, frames, .. } = traces.into_iter().next()?;
        let line =
            |frame: Frame| Line { function: frame.name, file: frame.filename, number: frame.line };
        let has_shims = self.is_at_least(3, 12);
        let is_entry = |frame: &Frame| frame.is_entry || has_shims && frame.is_shim_entry;
        let entries = frames.iter().rev().map(is_entry).collect();
        let frames = frames.into_iter().rev().map(line).collect();
        self.is_linked(state).then_some(Trace {
            handle: thread_id,
            system_id: os_thread_id,
            frames,
            entries,
        })
    }
}

/// Where py-spy looks for the head of the list in this version, which it keeps private. It is shown
/// a mock interpreter in our own memory, where it finds either an empty list or a bad pointer.
fn head_offset(spy: &mut PythonSpy) -> Option<u64> {
    let mock = [vec![0_u64; INTERPRETER_WORDS], vec![1; INTERPRETER_WORDS]].concat();
    let target = std::mem::replace(&mut spy.process.pid, Process::own().0 as i32);
    spy.config.gil_only = true;
    spy.addresses.threadstate_address = 0;
    let starts: Vec<_> = (0..=INTERPRETER_WORDS).collect();
    let empty_lists = starts.partition_point(|&start| {
        spy.addresses.interpreter_address = mock[start..].as_ptr().expose_provenance();
        latchprof_panics::catch(|| spy.get_stack_traces().is_ok()) == Some(true)
    });
    spy.process.pid = target;
    let words = INTERPRETER_WORDS.checked_sub(empty_lists).filter(|_| empty_lists > 0)?;
    Some(8 * words as u64)
}
