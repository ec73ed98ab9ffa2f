//! When a run began, on the clock of each of its parts.

use std::collections::BTreeMap;

use crate::{Origin, PartInfo};

/// A clock that reads more than 30 years counts from the Unix epoch, and not from a boot.
const UNIX_TIME_NS: i64 = 30 * 365 * 86_400 * 1_000_000_000;

/// The parts of one repeat whose times are on one clock.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Clock<'a> {
    repeat: u32,
    host: &'a str,
    /// Each imported file may count from a base of its own.
    base_ns: Option<i64>,
}

impl<'a> Clock<'a> {
    fn of(info: &'a PartInfo) -> Self {
        let base_ns = info.clock_offset_ns.filter(|_| info.origin == Origin::Import);
        Self { repeat: info.repeat, host: &info.host, base_ns }
    }
}

/// From the first start to the last end of one clock's parts.
struct Span {
    start_ns: i64,
    end_ns: i64,
    /// What turns its times into Unix time, if that is known.
    offset_ns: Option<i64>,
}

/// For each of a run's parts, what its clock read when the first process of its repeat was first
/// recorded. Hosts are aligned by Unix time. One for which that is not known, or by which it did not
/// run together with the earlier hosts, counts from its own start.
pub fn run_starts<'a>(infos: impl IntoIterator<Item = &'a PartInfo> + Clone) -> Vec<i64> {
    let mut spans = BTreeMap::new();
    for info in infos.clone().into_iter().filter(|info| (info.start_ns, info.end_ns) != (0, 0)) {
        let &PartInfo { start_ns, end_ns, clock_offset_ns, .. } = info;
        let offset_ns = clock_offset_ns.or((start_ns > UNIX_TIME_NS).then_some(0));
        let span = spans.entry(Clock::of(info)).or_insert(Span { start_ns, end_ns, offset_ns });
        span.start_ns = span.start_ns.min(start_ns);
        span.end_ns = span.end_ns.max(end_ns);
    }
    let mut starts = BTreeMap::from_iter(spans.iter().map(|(&clock, span)| (clock, span.start_ns)));
    let mut aligned = Vec::from_iter(spans.iter().filter_map(|(&clock, span)| {
        let offset_ns = span.offset_ns?;
        let [start_ns, end_ns] =
            [span.start_ns, span.end_ns].map(|ns| ns.saturating_add(offset_ns));
        Some((clock, start_ns, end_ns, offset_ns))
    }));
    aligned.sort_by_key(|&(clock, start_ns, ..)| (clock.repeat, start_ns));
    for of_repeat in aligned.chunk_by(|a, b| a.0.repeat == b.0.repeat) {
        let (mut first_ns, mut reached_ns) = (of_repeat[0].1, i64::MIN);
        for &(clock, start_ns, end_ns, offset_ns) in of_repeat {
            if start_ns > reached_ns {
                first_ns = start_ns;
            }
            reached_ns = reached_ns.max(end_ns);
            starts.insert(clock, first_ns.saturating_sub(offset_ns));
        }
    }
    infos.into_iter().map(|info| starts.get(&Clock::of(info)).copied().unwrap_or(0)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_aligned_by_unix_time_where_that_can_be_right() {
        let part = |host: &str, repeat, start_ns, clock_offset_ns| PartInfo {
            host: host.into(),
            repeat,
            start_ns,
            end_ns: start_ns + 100,
            clock_offset_ns,
            ..PartInfo::default()
        };
        let infos = [
            part("first", 0, 1000, Some(5000)),
            part("first", 0, 1050, Some(5001)),
            part("30 later", 0, 30, Some(6000)),
            part("wrong clock", 0, 70, Some(9000)),
            part("unknown clock", 0, 1020, None),
            part("first", 1, 2000, Some(5000)),
        ];
        assert_eq!(run_starts(&infos), [1000, 1000, 0, 70, 1020, 2000]);
    }
}
