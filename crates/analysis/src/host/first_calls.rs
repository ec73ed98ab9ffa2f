//! Telling the work that was launched before a window began, whose calls are not in the window.

use latchprof_run::{Error, Names, Part, Table, row};
use rustc_hash::FxHashMap;

use crate::busy::{Launcher, NO_LAUNCH};

row! {
    struct Call {
        thread: Option<i64>,
        correlation_id: Option<i64>,
    }
}

/// For each part that lacks its start, the lowest correlation id of each thread's calls.
pub struct FirstCalls(Vec<Option<FxHashMap<u32, i64>>>);

impl FirstCalls {
    pub fn of(parts: &[Part]) -> Result<Self, Error> {
        let of_part = |part: &Part| {
            if !part.info.excerpt.lacks_start || !part.whole().has(Table::ApiCalls) {
                return Ok(None);
            }
            let mut ids = FxHashMap::<u32, i64>::default();
            part.scan(Table::ApiCalls, &mut Names::default(), |call: Call, _| {
                let lowest = ids.entry(call.thread.unwrap_or(0) as u32).or_insert(NO_LAUNCH);
                *lowest = call.correlation_id.unwrap_or(NO_LAUNCH).min(*lowest);
            })?;
            Ok(Some(ids))
        };
        parts.iter().map(of_part).collect::<Result<_, _>>().map(Self)
    }

    /// A thread's ids rise, so its work with a lower id than this was launched before the window.
    pub fn id_of(&self, launcher: Launcher) -> i64 {
        match &self.0[launcher.part as usize] {
            Some(ids) if launcher.thread != 0 => {
                ids.get(&launcher.thread).copied().unwrap_or(NO_LAUNCH)
            }
            _ => i64::MIN,
        }
    }
}
