//! The ring's tests with real atomics. They are apart from it since `tests/loom.rs` includes it too.

use crate::ring::{Control, Corrupt, Ring};
use crate::sync::AtomicU64;

fn with_ring(test: impl FnOnce(Ring, &Control)) {
    let (control, words) = (Control::default(), [0; 16].map(AtomicU64::new));
    test(Ring::new(&control, &words), &control);
}

#[test]
fn a_full_ring_refuses_the_whole_event() {
    with_ring(|ring, _| {
        assert_eq!((0..9).filter(|&n| ring.push(3, [n; 3])).count(), 5);
        let mut words = Vec::new();
        ring.drain(&mut words).unwrap();
        assert_eq!(words, [[0; 3], [1; 3], [2; 3], [3; 3], [4; 3]].concat());
    });
}

#[test]
fn words_cross_threads_in_order_over_many_laps() {
    with_ring(|ring, _| {
        let mut words = Vec::new();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for n in (0..3000).step_by(3) {
                    while !ring.push(3, [n, n + 1, n + 2]) {
                        std::thread::yield_now();
                    }
                }
            });
            while words.len() < 3000 {
                ring.drain(&mut words).unwrap();
                std::thread::yield_now();
            }
        });
        assert!(words.into_iter().eq(0..3000));
    });
}

#[test]
fn a_wild_position_is_reported_and_the_ring_recovers() {
    with_ring(|ring, control| {
        control.overwrite_head(u64::MAX - 1);
        let mut words = Vec::new();
        assert_eq!(ring.drain(&mut words), Err(Corrupt));
        assert!(ring.push(3, [7, 8, 9]));
        ring.drain(&mut words).unwrap();
        assert_eq!(words, [7, 8, 9]);
    });
}
