//! Keeping a thread's waits within the time that it was really asleep.
//!
//! A reading stands for the time around it. On a loaded host the reader gets a core when the target
//! gives one up, so readings alone would find it asleep too often. The scheduler counts the time
//! that a thread ran and was ready to, and only the rest is there to be given to waits.

/// Time that a hypervisor takes looks like sleep, and must not pile up without end.
const MOST_UNGIVEN_NS: i64 = 1_000_000_000;

/// The numbers in a thread's `schedstat`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub cpu_ns: i64,
    /// The time that it was ready to run. The kernel adds to it when the thread gets a core.
    pub ready_ns: i64,
    /// How often it has got a core. A kernel that keeps no statistics gives 0.
    pub turns: u64,
}

impl Usage {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut numbers =
            str::from_utf8(text).ok()?.split_ascii_whitespace().map(str::parse::<i64>);
        let mut next = || numbers.next()?.ok();
        Some(Self { cpu_ns: next()?, ready_ns: next()?, turns: next()? as u64 })
    }
}

/// One thread's account.
#[derive(Default)]
pub struct Ledger {
    /// The time asleep that no wait has been given yet.
    ungiven_ns: i64,
}

impl Ledger {
    /// Adds a stretch of `wall_ns`, with the thread's usage `before` and `after` it.
    pub fn add(&mut self, wall_ns: i64, before: Usage, after: Usage) {
        let awake_ns = (after.cpu_ns - before.cpu_ns) + (after.ready_ns - before.ready_ns);
        self.ungiven_ns = self.ungiven_ns.min(MOST_UNGIVEN_NS) + wall_ns - awake_ns;
    }

    /// Gives a wait as much of `wanted_ns` as there is.
    pub fn give(&mut self, wanted_ns: i64) -> i64 {
        let given_ns = wanted_ns.min(self.ungiven_ns).max(0);
        self.ungiven_ns -= given_ns;
        given_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_reading_gives_a_wait_no_more_than_the_thread_slept() {
        let mut ledger = Ledger::default();
        let after = Usage::parse(b"70 25 3\n").unwrap();
        ledger.add(100, Usage::default(), after);
        assert_eq!([ledger.give(50), ledger.give(50)], [5, 0]);
    }
}
