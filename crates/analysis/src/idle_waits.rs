//! Sharing out the idle time in which a launching thread did not run, between the places where it waited.

use std::collections::BTreeMap;

use latchprof_run::Names;
use latchprof_symbols::WaitReason;

use crate::waits::{WaitKey, WaitPlace};
use crate::{Activity, CallTree};

/// Waits are read about this often, so a wait of this length counts as one sample.
pub const READING_NS: u64 = 4_000_000;
/// A shorter row may stand for many brief waits between two readings. It then has their time, but not
/// their moments, so only some of it falls in the gaps that they caused.
pub const BRIEF_NS: i64 = 20_000_000;
/// Brief waits account for at most this many times the part of them that fell in gaps.
const MOST_STRETCH: f64 = 4.0;

/// The time of some rows of `waits` that fell in a GPU's gaps, by their place and whether they are brief.
#[derive(Default)]
pub struct IdleWaits(BTreeMap<(WaitKey, bool), u64>);

/// The idle time that one place accounts for.
pub struct IdleWait {
    pub activity: Activity,
    pub duration_ns: u64,
    /// How many readings that rests on.
    pub readings: f64,
    /// Innermost first.
    pub callers: Vec<String>,
}

impl IdleWaits {
    pub fn add(&mut self, key: WaitKey, is_brief: bool, ns: u64) {
        let sum = self.0.entry((key, is_brief)).or_default();
        *sum = sum.saturating_add(ns);
    }

    /// They come to `off_cpu_ns` at most. `names` has the system calls. If the thread `has_calls`
    /// that are traced, a wait for the GPU was in one of those, wherever its row may lie.
    pub fn share_out(
        &self,
        off_cpu_ns: u64,
        has_calls: bool,
        (tree, names): (&CallTree, &Names),
    ) -> Vec<IdleWait> {
        let mut waits = Vec::new();
        let mut sums_ns = [0.0; 2];
        for (&((call, native, python), is_brief), &ns) in &self.0 {
            let place = tree.wait_place(&names[call], native, python);
            if place.reason != WaitReason::Gpu || !has_calls {
                sums_ns[usize::from(is_brief)] += ns as f64;
                waits.push((place, python.or(native), is_brief, ns as f64));
            }
        }
        let ([long_ns, brief_ns], off_cpu_ns) = (sums_ns, off_cpu_ns as f64);
        let long_scale = (off_cpu_ns / long_ns).min(1.0);
        let brief_scale = ((off_cpu_ns - long_ns).max(0.0) / brief_ns).min(MOST_STRETCH);
        let row = |(place, stack_id, is_brief, ns): (WaitPlace, Option<i64>, bool, f64)| {
            let stack = stack_id.into_iter().flat_map(|id| tree.program_stack(id));
            let functions = stack.map(|entry| &tree.names[entry.function]);
            let callers = functions.skip_while(|&name| name != place.code.function).skip(1);
            let callers = callers.map(String::from).collect();
            let activity = match place.reason {
                WaitReason::Core => Activity::WaitingForCore,
                WaitReason::Gil => Activity::WaitingForGil,
                _ if !place.code.is_known() => Activity::Unplaced,
                _ => Activity::WaitingAt(place.code),
            };
            let has_place = matches!(activity, Activity::WaitingAt(_));
            IdleWait {
                activity,
                duration_ns: (ns * if is_brief { brief_scale } else { long_scale }) as u64,
                readings: ns / READING_NS as f64,
                callers: if has_place { callers } else { Vec::new() },
            }
        };
        waits.into_iter().map(row).collect()
    }
}
