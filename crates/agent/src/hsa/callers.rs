//! Which thread, and which of its calls, work outside HIP is put down to.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use latchprof_wire::{Arena, Correlation, Event, Header};

use crate::hook::Hook;
use crate::writer::Writer;
use crate::{calls, libraries, markers, session};

const OPENCL_LIBRARY: &[u8] = b"libamdocl";
const SEVERAL: u32 = u32::MAX;
/// The functions that ring a doorbell. They have the operations that HIP's leave free.
const DOORBELLS: [&[u8]; 2] = [b"hsa_signal_store_relaxed", b"hsa_signal_store_screlease"];
const FIRST_OPERATION: u16 = Header::HIP_OPERATIONS as u16;

/// OpenCL's own thread writes its packets, so these say which of the program's threads they are for.
pub const ENQUEUING: &[Hook] = &[
    Hook::observe(c"clEnqueueNDRangeKernel", note_enqueuing),
    Hook::observe(c"clEnqueueTask", note_enqueuing),
    Hook::observe(c"clEnqueueReadBuffer", note_enqueuing),
    Hook::observe(c"clEnqueueWriteBuffer", note_enqueuing),
];

/// Where OpenCL's code begins and ends.
static OPENCL_CODE: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
/// One more than the ring of the only thread that has enqueued work, or 0, or [`SEVERAL`].
static ENQUEUER: AtomicU32 = AtomicU32::new(0);

/// Gets ready for the callers that are loaded.
pub fn prepare(arena: Arena) {
    for (name, operation) in DOORBELLS.into_iter().zip(FIRST_OPERATION..) {
        arena.header().set_call_name(operation, name);
    }
    let code = libraries::find_in(OPENCL_LIBRARY, |image| image.segments().find(|it| it.is_code()));
    let ([start, end], range) = (&OPENCL_CODE, code.map(|code| code.range).unwrap_or_default());
    start.store(range.start.0, Relaxed);
    end.store(range.end.0, Relaxed);
}

pub fn forget() {
    ENQUEUER.store(0, Relaxed);
}

pub fn is_opencl(caller: u64) -> bool {
    let [start, end] = &OPENCL_CODE;
    (start.load(Relaxed)..end.load(Relaxed)).contains(&caller)
}

fn note_enqueuing(_: [u64; 4]) {
    if let Some(writer) = session::writer() {
        writer.with_output(|out| out.announce());
        let own = writer.ring() as u32 + 1;
        if ENQUEUER.compare_exchange(0, own, Relaxed, Relaxed).is_err_and(|other| other != own) {
            ENQUEUER.store(SEVERAL, Relaxed);
        }
    }
}

/// What caused the work of the HSA call that returns to `return_address`, unless that is the call
/// itself and it is not being traced.
pub fn cause(writer: &Writer, return_address: u64) -> Option<Correlation> {
    let caller = calls::caller(return_address);
    if is_opencl(caller) {
        return Some(match ENQUEUER.load(Relaxed) {
            0 | SEVERAL => Correlation(0),
            ring => Correlation::of_thread(ring as usize - 1),
        });
    }
    (caller != return_address).then(|| writer.last_correlation())
}

/// Runs `ring` with what its packets are put down to. Stores to signals are too many to trace, but
/// a doorbell's launches work, so it is recorded as a call of the function number `function`.
pub fn ringing(
    writer: &Writer,
    function: usize,
    return_address: u64,
    ring: impl FnOnce(Correlation),
) {
    if let Some(cause) = cause(writer, return_address) {
        return ring(cause);
    }
    let begun = writer.with_output(|out| {
        out.announce();
        (writer.next_correlation(), out.now())
    });
    let Some((call, begin)) = begun.filter(|_| !markers::is_paused_for(writer)) else {
        return ring(Correlation(0));
    };
    ring(call);
    let (operation, sequence) = (FIRST_OPERATION + function as u16, call.sequence());
    writer.with_output(|out| out.send(Event::Call { operation, sequence, begin, end: out.now() }));
}
