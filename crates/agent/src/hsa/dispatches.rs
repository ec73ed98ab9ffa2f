//! From a packet to an event.

use latchprof_wire::{Correlation, Event, GpuEvent, Submitter};

use super::abi::{Packet, Queue};
use super::kernels::{self, Kernel};
use super::signals;
use crate::hip::{self, Origin};
use crate::writer::Writer;
use crate::{markers, recording, threads};

const EXTENDED: &str = "The GPU takes kernels in a form of packet that this latchprof cannot read. So \
    those that do not go through HIP are missing, and HIP's have no registers.";

/// The kernel that `packet` launches, if it is a dispatch.
#[inline]
fn kernel_of(writer: &Writer, queue: &Queue, packet: &Packet) -> Option<Kernel> {
    // The GPU clears the type of a packet that it has taken, but only a dispatch names a kernel.
    if !packet.is_dispatch() && !packet.is_invalid() {
        if packet.is_extended_dispatch() {
            recording::current()?.arena().warn(EXTENDED);
        }
        return None;
    }
    let object = packet.kernel_object();
    kernels::known(object).or_else(|| kernels::learn(writer, object, queue, packet.is_dispatch()))
}

/// Takes a packet that this thread has written inside HIP.
#[inline]
pub fn of_hip(writer: &Writer, queue: &Queue, packet: &Packet) {
    let Some(kernel) = kernel_of(writer, queue, packet) else { return };
    match hip::origin_of_packet(writer, kernel.is_internal) {
        Some(Origin::Call { sequence, stream }) => {
            let dispatch = packet.dispatch(kernel.number, queue);
            let event = GpuEvent::Launched { sequence, stream, dispatch };
            writer.with_output(|out| out.send(Event::Gpu(event)));
        }
        // HIP loses and mispairs the times of a graph's kernels, so they are read from their signals.
        Some(Origin::Graph(by)) => submit(writer, queue, packet, kernel, Some(by)),
        None => {}
    }
}

/// Takes a packet that no runtime is going to report. It has a `cause` if it is about to be rung for.
pub fn of_others(writer: &Writer, queue: &Queue, packet: &Packet, cause: Option<Correlation>) {
    match kernel_of(writer, queue, packet).filter(|_| !markers::is_paused_for(writer)) {
        Some(kernel) => submit(writer, queue, packet, kernel, cause.map(Submitter::of)),
        None => signals::before_sharing(packet.completion()),
    }
}

#[inline(never)]
fn submit(writer: &Writer, queue: &Queue, packet: &Packet, kernel: Kernel, by: Option<Submitter>) {
    let (dispatch, time_ns) = (packet.dispatch(kernel.number, queue), threads::boot_time_ns());
    // Once the packet may have run, the program may have destroyed its signal, or used it again.
    let signal = if by.is_some() && packet.is_dispatch() { packet.completion() } else { 0 };
    let by = by.unwrap_or(Submitter::of(Correlation(0)));
    // SAFETY: the signal of a packet that has not been rung for is alive.
    unsafe {
        signals::watch_kernel(signal, kernel.agent, |ticket| {
            let event = GpuEvent::Submitted { ticket, time_ns, by, dispatch };
            writer.with_output(|out| out.send(Event::Gpu(event))) == Some(true)
        });
    }
}
