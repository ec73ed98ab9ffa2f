//! Telling the recorder how graphs are made by stream capture, so that it can tie a graph's kernels to
//! the launches that were captured.
//!
//! Several threads can launch into one capture, as PyTorch's backward pass does. So the steps are
//! numbered across threads, and a number that never arrives shows the recorder that it missed one.

use core::ptr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_wire::{CaptureStep, Event, GpuEvent};

use crate::writer::Writer;

/// How many steps there have been in this recording.
static STEPS: AtomicU64 = AtomicU64::new(0);

/// What a call does to captures and graphs. The words are those of the runtime's union of arguments.
#[derive(Clone, Copy)]
pub enum Change {
    /// Word 0 is the stream.
    Begins,
    /// Word 0 is the stream, and word 1 points to the graph.
    Ends,
    /// Word 0 points to the executable graph, and word 2 is the graph.
    Instantiates,
    /// Word 0 is a graph, executable or not, whose nodes are no longer those that were captured.
    Replaces,
    Reorders,
}

/// Forgets the last recording's steps.
pub fn forget() {
    STEPS.store(0, Relaxed);
}

/// Whether this recording has seen any step. If not, no launch has been seen to be captured.
#[inline]
pub fn has_begun() -> bool {
    STEPS.load(Relaxed) != 0
}

/// Takes a number for a step. One that goes unsent, as in a pause, makes the recorder forget all graphs.
pub fn next_number() -> u64 {
    STEPS.fetch_add(1, Relaxed).wrapping_add(1)
}

impl Change {
    /// Runs as the call returns.
    ///
    /// # Safety
    /// `arguments` is the filled-in union of a call that makes this change.
    pub unsafe fn send(self, writer: &Writer, arguments: *const u8) {
        // SAFETY: the union is longer, and only words that the call has set are used. A result's
        // place is the program's own, which the runtime has just written unless it is null.
        let step = unsafe {
            let word = |index| arguments.cast::<u64>().add(index).read();
            let result = |index| match word(index) as usize {
                0 => 0,
                address => ptr::with_exposed_provenance::<u64>(address).read_unaligned(),
            };
            match self {
                Self::Begins => CaptureStep::Began { stream: word(0) },
                Self::Ends => CaptureStep::Ended { stream: word(0), graph: result(1) },
                Self::Instantiates => {
                    CaptureStep::Instantiated { graph: word(2), executable: result(0) }
                }
                Self::Replaces => CaptureStep::Forgotten { handle: word(0) },
                Self::Reorders => CaptureStep::Reordered,
            }
        };
        let number = next_number();
        writer.with_output(|out| out.send(Event::Gpu(GpuEvent::Capture { number, step })));
    }
}

/// Call number `sequence` has launched `kernel` on `stream`, and has queued nothing.
pub fn send_launch(writer: &Writer, sequence: u64, stream: u64, kernel: &[u8]) {
    let number = next_number();
    let event = |name_key| {
        let step = CaptureStep::Launch { stream, sequence, name_key };
        Event::Gpu(GpuEvent::Capture { number, step })
    };
    writer.with_output(|out| out.send_named(kernel, event));
}

/// Call number `sequence` has launched the graph `executable`.
pub fn send_graph_launch(writer: &Writer, sequence: u64, executable: u64) {
    let event = GpuEvent::GraphLaunched { sequence, executable, steps: STEPS.load(Relaxed) };
    writer.with_output(|out| out.send(Event::Gpu(event)));
}
