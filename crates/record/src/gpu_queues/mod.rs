//! What a process's AMD GPU queues hold now, read from outside it.
//!
//! A queue is a ring of AQL packets with a read and a write index. The GPU gives a packet's slot
//! back by making its header invalid, and later moves the read index. So the queue is *at* its
//! oldest valid packet, which is also the one that HIP blames for a fault. HSA lets a GPU give a slot
//! back before the kernel has ended. Such a kernel shows only as [`Head::Fence`], which is a guess.

mod discovery;
mod kernel_names;
mod memory;
mod packet;

use latchprof_inject::Process;
use latchprof_loaded_elf::{Memory, ProcessAddress};

use self::discovery::Queue;
use self::kernel_names::KernelNames;
use self::memory::DebuggerMemory;
use self::packet::{Packet, PacketKind};

/// The library that makes the queues.
const ROCR: [&str; 1] = ["libhsa-runtime64"];
/// A queue whose GPU passes the packets while we read them is read again, this many times at most.
const ATTEMPTS: usize = 4;
/// The kernel before a barrier is looked for among this many packets.
const LOOK_BACK: u64 = 16;
/// Kernels behind the head are named among this many packets.
const LOOK_AHEAD: usize = 256;

/// One queue at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueState {
    /// Its GPU's node in the driver, as the process numbers them, if ROCr's objects are as we know them.
    pub node: Option<u32>,
    /// `hsa_queue_t::id`, which no other queue of the process ever has.
    pub id: u64,
    /// The index of the packet that it is at, or of the next one if it is empty. It only grows.
    pub dispatch_id: u64,
    /// What that packet is.
    pub head: Head,
    /// How many packets are behind it.
    pub waiting: u64,
    /// The symbols of the first kernels among those, in order.
    pub kernels_behind: Vec<Option<String>>,
}

/// The oldest packet that the GPU has not given back. A symbol is mangled, and has no `.kd`. It is
/// `None` if no loaded code object names the kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Head {
    /// The queue is empty.
    Empty,
    /// A kernel that has not ended.
    Kernel(Option<String>),
    /// A barrier that waits for a signal, as from another queue or a copy.
    Barrier,
    /// A packet that waits only for the work before it. If the queue stays here, the last kernel
    /// before it has probably not ended.
    Fence {
        /// That kernel's symbol.
        after: Option<String>,
    },
}

/// The queues that a process had when they were found.
pub struct Queues {
    memory: DebuggerMemory,
    queues: Vec<Queue>,
    names: KernelNames,
}

impl Queues {
    /// `None` if `process` has not loaded ROCr, or we may not read its memory. Large mappings are
    /// never read, so this takes milliseconds whatever the size of the process.
    pub fn find(process: Process) -> Option<Self> {
        let process = process.living();
        let mappings = process.mappings().ok()?;
        let rocr: Vec<_> = mappings.iter().filter(|mapping| mapping.is_named(&ROCR)).collect();
        if rocr.is_empty() {
            return None;
        }
        let memory = DebuggerMemory::open(process).ok()?;
        let queues = discovery::queues(&memory, &mappings);
        let names = KernelNames::new(process, &rocr);
        Some(Self { memory, queues, names })
    }

    /// In order of their ids. One that has been destroyed, or whose ring is unreadable, is left out.
    pub fn read(&mut self) -> Vec<QueueState> {
        let Self { memory, queues, names } = self;
        let mut name = |kernel_object| names.symbol(memory, kernel_object);
        let read = |queue| (0..ATTEMPTS).find_map(|_| read_queue(memory, queue, &mut name));
        queues.iter().filter_map(read).collect()
    }
}

fn read_queue(
    memory: &impl Memory,
    queue: &Queue,
    name: &mut impl FnMut(ProcessAddress) -> Option<String>,
) -> Option<QueueState> {
    let indices = queue.indices(memory)?;
    // Producers reserve slots beyond a full ring, and then wait for them.
    let end = indices.end.min(indices.start.saturating_add(queue.size));
    let (mut dispatch_id, mut packets) = (end, Vec::new());
    for index in indices.start..end {
        let packet = Packet::read(memory, queue.slot(index))?;
        if packets.is_empty() && packet.kind() == PacketKind::Invalid {
            continue;
        }
        dispatch_id = dispatch_id.min(index);
        packets.push(packet);
        if packets.len() > LOOK_AHEAD {
            break;
        }
    }
    // A slot that has been filled again since holds a packet from a lap later.
    let is_lapped = |index: u64| {
        let now = queue.indices(memory)?;
        Some(now.start > index && now.end.saturating_sub(index) > queue.size)
    };
    if !packets.is_empty() && is_lapped(dispatch_id)? {
        return None;
    }

    let head = match packets.first() {
        None => Head::Empty,
        Some(packet) if packet.kind() == PacketKind::Dispatch => {
            Head::Kernel(name(packet.kernel_object()))
        }
        Some(packet) if packet.waits_for_a_signal(memory) => Head::Barrier,
        Some(_) => {
            // Only the header of a slot that was given back is gone, so each is tried as a dispatch.
            let oldest = dispatch_id.saturating_sub(LOOK_BACK).max(end.saturating_sub(queue.size));
            let mut earlier = (oldest..dispatch_id).rev();
            let kernel_of = |index| name(Packet::read(memory, queue.slot(index))?.kernel_object());
            Head::Fence { after: earlier.find_map(kernel_of) }
        }
    };
    let behind = packets.iter().skip(1).filter(|packet| packet.kind() == PacketKind::Dispatch);
    Some(QueueState {
        node: queue.node,
        id: queue.id,
        dispatch_id,
        head,
        waiting: (end - dispatch_id).saturating_sub(1),
        kernels_behind: behind.map(|packet| name(packet.kernel_object())).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const RING: u64 = 0x1000;
    const SIGNAL: u64 = 0x2000;
    const INVALID: u64 = 1;
    const DISPATCH: u64 = 2;
    const BARRIER_AND: u64 = 3;

    struct Words(Vec<u64>);

    impl Memory for Words {
        fn bytes<const N: usize>(&self, address: ProcessAddress) -> Option<[u8; N]> {
            let bytes: Vec<_> = self.0.iter().flat_map(|word| word.to_le_bytes()).collect();
            bytes.get(address.0 as usize..)?.first_chunk().copied()
        }
    }

    /// A ring of four slots, at address 0 as `amd_hsa_queue.h` lays it out. A packet is its type,
    /// and its kernel or the signal that it depends on. That signal's value is 1.
    fn state(read: u64, write: u64, slots: [(u64, u64); 4]) -> (u64, Head, u64, usize) {
        let mut words = vec![0; 0x3000 / 8];
        (words[1], words[3], words[4], words[7], words[16]) = (RING, 4, 9, write, read);
        words[SIGNAL as usize / 8 + 1] = 1;
        for (slot, (kind, address)) in slots.into_iter().enumerate() {
            let start = RING as usize / 8 + 8 * slot;
            (words[start], words[start + 4]) = (kind, address);
        }
        let (address, ring) = (ProcessAddress(0), ProcessAddress(RING));
        let queue = Queue { address, ring, size: 4, id: 9, node: None };
        let mut name = |kernel: ProcessAddress| (kernel.0 > 0).then(|| format!("k{}", kernel.0));
        let state = read_queue(&Words(words), &queue, &mut name).unwrap();
        (state.dispatch_id, state.head, state.waiting, state.kernels_behind.len())
    }

    #[test]
    fn a_read_index_that_lags_does_not_blame_a_kernel_that_has_ended() {
        let slots = [(BARRIER_AND, 0), (INVALID, 1), (DISPATCH, 2), (DISPATCH, 3)];
        assert_eq!(state(5, 9, slots), (6, Head::Kernel(Some("k2".into())), 2, 1));
        assert_eq!(state(5, 9, [(INVALID, 1); 4]), (9, Head::Empty, 0, 0));
    }

    #[test]
    fn a_read_index_that_runs_ahead_leaves_only_a_guess() {
        let slots = [(INVALID, 1), (INVALID, 2), (INVALID, 0), (BARRIER_AND, 0)];
        assert_eq!(state(3, 4, slots), (3, Head::Fence { after: Some("k2".into()) }, 0, 0));
    }

    #[test]
    fn a_kernel_behind_a_closed_barrier_is_not_running() {
        let slots = [(INVALID, 1), (BARRIER_AND, SIGNAL), (DISPATCH, 2), (INVALID, 0)];
        assert_eq!(state(1, 3, slots), (1, Head::Barrier, 1, 1));
    }

    #[test]
    fn slots_that_are_reserved_beyond_a_full_ring_hold_no_packets() {
        assert_eq!(state(4, u64::MAX, [(DISPATCH, 0); 4]), (4, Head::Kernel(None), 3, 3));
    }
}
