//! Runs the ring and the hand-over between recordings under every interleaving that the memory
//! model allows. The modules are compiled again here, with loom's atomics in place of the real ones.

#![expect(dead_code, reason = "each module has more in it than its concurrent part")]

#[path = "../src/hazard.rs"]
mod hazard;
#[path = "../src/ring.rs"]
mod ring;

/// The agent's `membarrier` turns each compiler fence of a hook into a real fence.
mod sync {
    pub use loom::sync::atomic::{
        AtomicU32, AtomicU64, AtomicUsize, Ordering, fence, fence as compiler_fence,
    };
}

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

use crate::hazard::{Hazard, Published, Refusal};
use crate::ring::{Control, Ring};

#[test]
fn the_reader_gets_whole_events_in_order_while_the_ring_wraps() {
    loom::model(|| {
        let memory = Arc::new((Control::default(), [0; 4].map(sync::AtomicU64::new)));
        // With the roles the other way round, loom sees no conflict and tries only one order.
        let reader = thread::spawn({
            let memory = memory.clone();
            move || {
                let (ring, mut read) = (Ring::new(&memory.0, &memory.1), Vec::new());
                for _ in 0..2 {
                    ring.drain(&mut read).unwrap();
                    assert_eq!(read.len() % 2, 0);
                }
                read
            }
        });
        let (ring, events) = (Ring::new(&memory.0, &memory.1), [[1, 2], [3, 4], [5, 6]]);
        let accepted: Vec<_> =
            events.into_iter().filter(|&event| ring.push(2, event)).flatten().collect();
        let mut read = reader.join().unwrap();
        ring.drain(&mut read).unwrap();
        assert_eq!(read, accepted);
        assert!(accepted.len() >= 4);
    });
}

/// Two arenas, at the addresses 1 and 2. loom fails a test in which two threads race on one.
#[derive(Default)]
struct Process {
    published: Published,
    hazard: Hazard,
    is_mapped: [UnsafeCell<bool>; 2],
}

impl Process {
    fn set_mapped(&self, address: usize, is_mapped: bool) {
        // SAFETY: loom checks that no other thread uses the cell meanwhile.
        self.is_mapped[address - 1].with_mut(|cell| unsafe { *cell = is_mapped });
    }

    fn write_to(&self, address: usize) {
        // SAFETY: loom checks that no other thread changes the cell meanwhile.
        assert!(self.is_mapped[address - 1].with(|cell| unsafe { *cell }));
    }

    fn begin(&self, address: usize) {
        self.set_mapped(address, true);
        self.published.publish(address);
    }

    fn end(&self) {
        let address = self.published.withdraw();
        if !self.published.is_in_use(address, [&self.hazard].into_iter()) {
            self.set_mapped(address, false);
        }
    }
}

fn during_a_hand_over(hook: fn(&Process)) {
    loom::model(move || {
        let process = Arc::new(Process::default());
        process.begin(1);
        let program = thread::spawn({
            let process = process.clone();
            move || (0..2).for_each(|_| hook(&process))
        });
        process.end();
        process.begin(2);
        process.end();
        program.join().unwrap();
        assert!(!process.published.is_in_use(2, [&process.hazard].into_iter()));
    });
}

#[test]
fn an_arena_is_never_unmapped_under_a_hook() {
    during_a_hand_over(|process| {
        if let Ok(protected) = process.hazard.protect(&process.published) {
            assert_eq!(process.hazard.protect(&process.published).err(), Some(Refusal::Nested));
            process.write_to(protected.address);
        }
    });
}

#[test]
fn an_arena_is_never_unmapped_under_a_hold() {
    during_a_hand_over(|process| {
        if let Some(hold) = process.published.hold() {
            process.write_to(hold.address);
        }
    });
}
