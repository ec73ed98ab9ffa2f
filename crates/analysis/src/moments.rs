//! The least that says how much time some durations took, and how sure that is.

/// The count, sum and sum of squares of some durations.
#[derive(Clone, Copy, Default)]
pub struct Moments {
    pub count: u64,
    pub ns: u64,
    squares: f64,
}

impl Moments {
    #[inline]
    pub fn add(&mut self, duration_ns: i64) {
        let ns = duration_ns.max(0) as u64;
        self.count += 1;
        self.ns = self.ns.saturating_add(ns);
        self.squares += (ns as f64).powi(2);
    }

    /// How far their sum would scatter if they were drawn again.
    pub fn variance(&self) -> f64 {
        (self.squares - (self.ns as f64).powi(2) / self.count as f64).max(0.0)
    }
}
