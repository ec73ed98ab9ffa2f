//! Runs the hand-over between recordings under every interleaving that the memory model allows. The
//! module is compiled again here, with loom's atomics in place of the real ones.

#![expect(dead_code, reason = "the module has more in it than its concurrent part")]

#[path = "../src/hazard.rs"]
mod hazard;

/// The agent's `membarrier` turns each compiler fence of a hook into a real fence.
mod sync {
    pub use loom::sync::atomic::{AtomicUsize, Ordering, fence, fence as compiler_fence};
}

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

use crate::hazard::{Hazard, Published, Refusal};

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
