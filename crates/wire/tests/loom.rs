//! Runs the ring under every interleaving that the memory model allows. The module is compiled again
//! here, with loom's atomics in place of the real ones.

#![expect(dead_code, reason = "the module has more in it than its concurrent part")]

#[path = "../src/ring.rs"]
mod ring;

use loom::sync::{Arc, atomic as sync};
use loom::thread;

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
