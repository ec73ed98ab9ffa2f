//! How long each frame of a thread has been on its stack, as far as its samples and waits show.
//!
//! A tracer hears nothing of a call that began before it came, and HIP tells of a call only as it
//! returns. So a call that crosses an edge of the recording is known by the frame that made it.

use latchprof_symbols::{Library, is_system_module};

use crate::code::{AddressSpace, Callee, FileAddress, StackFrame};
use crate::edges::{MIN_EDGE_NS, SeenCall};

/// A frame that has been at one instruction in every stack from one time to another.
#[derive(Clone, Copy)]
struct Stay {
    frame: StackFrame,
    first_ns: i64,
    last_ns: i64,
    /// Whether no earlier stack reached out to it, so that it was there when recording began.
    is_first: bool,
}

/// The stays of one thread.
#[derive(Default)]
pub struct Lasting {
    /// Those that have not ended, outermost first.
    current: Vec<Stay>,
    /// Those that were in the thread's first stack and have ended, outermost first.
    left: Vec<Stay>,
    /// The highest stack pointer in any of its stacks.
    reached: u64,
}

/// Each of `stays`, which are outermost first, with the one that it has called and `is_open`.
fn with_callees(
    stays: &[Stay],
    is_open: bool,
) -> impl Iterator<Item = (&Stay, Option<&Stay>, bool)> {
    stays.iter().enumerate().map(move |(place, stay)| (stay, stays.get(place + 1), is_open))
}

impl Lasting {
    /// For a thread that starts during the recording, and so has no frame from before.
    pub fn of_new_thread() -> Self {
        Self { reached: u64::MAX, ..Self::default() }
    }

    /// Adds the stack at `time_ns`. Its `frames` are innermost first, and may lack the outer ones.
    pub fn add(&mut self, time_ns: i64, frames: &[StackFrame]) {
        let Some(outermost) = frames.last() else { return };
        let unseen =
            self.current.partition_point(|stay| stay.frame.stack_pointer > outermost.stack_pointer);
        let pairs = self.current[unseen..].iter().zip(frames.iter().rev());
        let same = pairs.take_while(|(stay, frame)| stay.frame == **frame).count();
        let ended = self.current.drain(unseen + same..);
        self.left.splice(..0, ended.take_while(|stay| stay.is_first));
        let new = frames.iter().rev().skip(same);
        self.current.extend(new.map(|&frame| {
            let is_first = frame.stack_pointer.0 > self.reached;
            Stay { frame, first_ns: time_ns, last_ns: time_ns, is_first }
        }));
        self.reached = self.reached.max(outermost.stack_pointer.0);
        self.last_until(time_ns);
    }

    /// The thread's stack was still its latest at `time_ns`.
    pub fn last_until(&mut self, time_ns: i64) {
        self.current.iter_mut().for_each(|stay| stay.last_ns = stay.last_ns.max(time_ns));
    }

    /// The calls out of their binary that the thread was in at first, or has been in for a while by
    /// `end_ns`, outermost first.
    pub fn calls(&self, thread: u32, end_ns: i64, space: &AddressSpace) -> Vec<SeenCall> {
        let lasting = with_callees(&self.current, true);
        let lasting = lasting.filter(|(stay, ..)| end_ns - stay.first_ns >= MIN_EDGE_NS);
        let stays = lasting.chain(with_callees(&self.left, false));
        let call = |(stay, callee, is_open): (&Stay, Option<&Stay>, bool)| {
            let place = space.place(stay.frame.address)?;
            let module = place.mapping.path.file_name()?.to_string_lossy();
            // A runtime's own threads wait in such calls for as long as it lives.
            if is_system_module(&module) || Library::of_module(&module).is_some() {
                return None;
            }
            let (binary, address) = place.in_file?;
            let exported = || {
                let (library, address) = space.place(callee?.frame.address)?.in_file?;
                Library::of_module(library.path.file_name()?.to_str()?)?;
                library.exported_call(address)
            };
            let name = binary.imported_callee(address).or_else(exported);
            let is_computed =
                || binary.callee(FileAddress(address.0 + 1)) == Some(Callee::Computed);
            let Stay { first_ns, last_ns, is_first, .. } = *stay;
            let thread = thread.into();
            (name.is_some() || is_computed()).then_some(SeenCall {
                thread,
                name,
                first_ns,
                last_ns,
                is_first,
                is_open,
            })
        };
        stays.filter_map(call).collect()
    }
}
