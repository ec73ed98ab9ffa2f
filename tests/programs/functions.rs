//! A trait's method and a panic whose calls are known by construction.

use std::hint::black_box;

struct Grid(i64);

trait Stepper {
    fn step(&mut self, more: i32) -> i64;
}

impl Stepper for Grid {
    #[inline(never)]
    fn step(&mut self, more: i32) -> i64 {
        assert!(more != 0);
        self.0 += i64::from(more);
        self.0
    }
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    let mut grid = Grid(0);
    let stepper: &mut dyn Stepper = black_box(&mut grid);
    for more in [-1, 2, 2, 7] {
        black_box(stepper.step(black_box(more)));
    }
    assert!(std::panic::catch_unwind(|| Grid(0).step(black_box(0))).is_err());
    assert_eq!(grid.0, 10);
}
