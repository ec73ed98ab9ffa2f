//! How long each frame of a thread has been on its stack, as far as its samples and waits show.
//!
//! A tracer hears nothing of a call that began before it came, and HIP tells of a call only as it
//! returns. So a call that crosses an edge of the recording is known by the frame that made it.

use crate::code::{AddressSpace, StackFrame};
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

    /// The imported functions that the thread was in for long at first, or is in now, outermost first.
    pub fn calls(&self, thread: u32, space: &AddressSpace) -> Vec<SeenCall> {
        let stays = self.current.iter().map(|stay| (stay, true));
        let stays = stays.chain(self.left.iter().map(|stay| (stay, false)));
        let call = |(stay, is_open): (&Stay, bool)| {
            let place = space.place(stay.frame.address)?;
            let module = place.mapping.path.file_name()?.to_string_lossy();
            // A runtime's own threads wait in such calls for as long as it lives.
            if latchprof_symbols::is_runtime_module(&module) {
                return None;
            }
            let (binary, address) = place.in_file?;
            Some(SeenCall {
                thread: thread.into(),
                name: binary.imported_callee(address)?,
                first_ns: stay.first_ns,
                last_ns: stay.last_ns,
                is_first: stay.is_first,
                is_open,
            })
        };
        stays
            .filter(|(stay, _)| stay.is_first || stay.last_ns - stay.first_ns >= MIN_EDGE_NS)
            .filter_map(call)
            .collect()
    }
}
