//! What a dispatch does to memory, and how long it takes.

use std::io::{self, Write};
use std::process;

use super::pacer::{Pacer, Stopped};
use super::packet::Dispatch;
use super::ring::Ring;
use super::symbol;
use crate::address_space::{AddressSpace, View};
use crate::executor::{Executor, InstructionMix, Launch};
use crate::settings::Settings;

/// Executes the next packet of `ring`, and returns what its waves executed.
/// A fault aborts the process, as the runtime does on hardware.
pub fn run(
    executor: &mut Executor,
    packet: &Dispatch,
    ring: &Ring,
    pacer: &Pacer,
) -> Result<InstructionMix, Stopped> {
    let launch = Launch {
        packet,
        packet_address: ring.slot(ring.read_index()) as u64,
        queue_address: std::ptr::from_ref(ring.descriptor()) as u64,
        dispatch_id: ring.read_index(),
        is_cooperative: ring.descriptor().is_cooperative(),
    };
    let executed = executor.run(&launch, || pacer.check().is_err());
    let executed = executed.unwrap_or_else(|fault| abort(packet, &fault));
    pacer.check().map(|()| executed)
}

/// How long a dispatch that `executed` so many instructions occupies its queue.
pub fn duration_ns(
    packet: &Dispatch,
    executed: u64,
    settings: &Settings,
    space: &AddressSpace,
) -> u64 {
    let mut base_ns = settings.kernel_ns;
    if !settings.kernel_ns_by_name.is_empty() {
        let name = symbol::name_at(packet.kernel_object, &mut View::new(space));
        let name = name.unwrap_or_else(|fault| abort(packet, &fault));
        let entry = settings.kernel_ns_by_name.iter().find(|(text, _)| name.contains(text));
        base_ns = entry.map_or(base_ns, |&(_, ns)| ns);
    }
    // No kernel starts and ends on the same tick.
    (base_ns + executed * settings.instruction_ns).max(1)
}

fn abort(packet: &Dispatch, fault: &str) -> ! {
    let descriptor = packet.kernel_object;
    _ = writeln!(io::stderr(), "testbed: {fault}, in the kernel with descriptor {descriptor:#x}");
    process::abort()
}
