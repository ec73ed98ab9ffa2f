//! Which ranks the others wait for, in words.

use latchprof_analysis::{Delay, Excess, Measure, Ranks, Summary, Waiting};

use super::{causes, doubts};
use crate::units::{count, duration};

const MAX_PHASES: usize = 4;
const MAX_LISTED_RANKS: usize = 6;
/// Ranks that wait for less than this share of their time are said to keep pace.
pub const SLIGHT_WAITING: f64 = 0.05;

/// The sentences with which a report of several ranks opens.
pub fn opening(summary: &Summary) -> Vec<String> {
    let ranks = &summary.ranks;
    match ranks.findings() {
        [] => no_straggler(summary).into_iter().collect(),
        [delay] if delay.spread.measure != Measure::Phase => {
            let headline =
                format!("{} is the straggler: {}", slowest(ranks, delay), figures(ranks, delay));
            let says_more =
                delay.collectives.is_some() || !delay.causes.is_empty() || delay.ranks.len() > 1;
            let subject = if delay.ranks.len() > 1 { listed(delay) } else { "It".into() };
            [headline].into_iter().chain(says_more.then(|| lateness(&subject, delay))).collect()
        }
        [delay] => vec![
            format!(
                "{} is the straggler in one phase: {}",
                slowest(ranks, delay),
                figures(ranks, delay)
            ),
            lateness(&listed(delay), delay),
        ],
        delays => {
            let headline = format!(
                "The {} ranks have stragglers in {} phases:",
                ranks.each.len(),
                delays.len()
            );
            let phases =
                delays.iter().take(MAX_PHASES).map(|delay| lateness(&listed(delay), delay));
            [headline].into_iter().chain(phases).collect()
        }
    }
}

/// A marked sentence for each delay that the opening leaves out for a doubt.
pub fn unsure(ranks: &Ranks) -> Vec<String> {
    let sentence = |delay: &Delay| {
        let reason = doubts::reason(delay.doubt?);
        Some(format!(
            "Unsure, because {reason}: rank {} has {}",
            delay.spread.slowest,
            figures(ranks, delay)
        ))
    };
    ranks.delays.iter().filter_map(sentence).take(MAX_PHASES).collect()
}

fn no_straggler(summary: &Summary) -> Option<String> {
    let ranks = &summary.ranks;
    let count = ranks.each.len();
    if ranks.spreads.is_empty() && ranks.waiting == Waiting::Unknown {
        return None;
    }
    if let Some(doubt) = ranks.doubt.or(ranks.delays.first().and_then(|delay| delay.doubt)) {
        let reason = doubts::reason(doubt);
        return Some(format!("Whether one of the {count} ranks lags is unsure, because {reason}"));
    }
    let knows_waits = summary.collectives.iter().any(|place| !place.late.is_empty());
    Some(match ranks.waiting {
        Waiting::Unknown if knows_waits => {
            format!("No straggler shows in the totals of the {count} ranks")
        }
        Waiting::Unknown => format!(
            "No straggler shows in the totals of the {count} ranks, which cannot tell who waited for whom"
        ),
        Waiting::Polling => format!(
            "Whether one of the {count} ranks lags is unsure, because they poll, and a loop that polls looks like work"
        ),
        Waiting::Unmatched => format!(
            "Whether one of the {count} ranks lags is unsure, because their collectives do not pair up"
        ),
        Waiting::Matched { share, unpaired_share } if unpaired_share >= SLIGHT_WAITING => format!(
            "No rank stands out as late, but the {count} ranks spend {:.1}% of the time in MPI waiting or exchanging messages",
            100.0 * (share + unpaired_share).min(1.0)
        ),
        Waiting::Matched { share, .. } if share < SLIGHT_WAITING => {
            format!(
                "The {count} ranks wait for each other for only {:.1}% of the time",
                100.0 * share
            )
        }
        Waiting::Matched { share, .. } => format!(
            "The {count} ranks wait for each other for {:.1}% of the time, but no rank stands out as the cause",
            100.0 * share
        ),
    })
}

fn slowest(ranks: &Ranks, delay: &Delay) -> String {
    let number = delay.spread.slowest;
    let several_hosts = ranks.each.iter().any(|rank| rank.host != ranks.each[0].host);
    match ranks.each.iter().find(|rank| rank.rank == number) {
        Some(rank) if several_hosts => format!("Rank {number} on {}", rank.host),
        _ => format!("Rank {number}"),
    }
}

fn listed(delay: &Delay) -> String {
    let mut numbers: Vec<_> = delay.ranks.iter().take(MAX_LISTED_RANKS).collect();
    numbers.sort_unstable();
    let mut words: Vec<_> = numbers.into_iter().map(u32::to_string).collect();
    if delay.ranks.len() > words.len() {
        words.push(format!("{} more", count((delay.ranks.len() - words.len()) as u64)));
    }
    let last = words.pop().unwrap_or_default();
    if words.is_empty() {
        format!("Rank {last}")
    } else {
        format!("Ranks {} and {last}", words.join(", "))
    }
}

pub fn is_sampled(delay: &Delay) -> bool {
    delay.collectives.as_ref().is_some_and(|collectives| collectives.is_sampled)
}

fn figures(ranks: &Ranks, delay: &Delay) -> String {
    let spread = delay.spread;
    let has_mpi = ranks.each.iter().any(|rank| rank.mpi_ns > Some(0));
    let what = match spread.measure {
        Measure::Gpu => "in kernels",
        Measure::Cpu => "of CPU work",
        Measure::OutsideMpi if has_mpi => "outside MPI",
        Measure::OutsideMpi => "of wall time",
        Measure::OutsideCommunication => "outside collectives",
        Measure::Phase => "of work",
    };
    format!(
        "{}{} {what}, {:.2}x the mean of {} ranks",
        if is_sampled(delay) && spread.measure != Measure::Gpu { "about " } else { "" },
        duration(spread.max_ns as f64),
        spread.max_over_mean(),
        ranks.each.len()
    )
}

/// How late the ranks of `subject` are, and why.
fn lateness(subject: &str, delay: &Delay) -> String {
    let about = if is_sampled(delay) { "about " } else { "" };
    let mut text = match &delay.collectives {
        None => format!("{subject} took {} longer than the others", duration(delay.late_ns as f64)),
        Some(collectives) => {
            // A communication kernel's name says little, and is long.
            let call = collectives
                .name
                .as_ref()
                .filter(|name| name.to_ascii_lowercase().starts_with("mpi_"));
            format!(
                "{subject} came {about}{} late on average to {about}{} {}",
                duration(delay.late_ns as f64 / collectives.count as f64),
                count(collectives.count),
                call.map_or("collectives".into(), |call| format!("calls of {call}")),
            )
        }
    };
    let causes: Vec<_> =
        delay.causes.iter().map(|cause| format!("{about}{}", cause_text(cause))).collect();
    if !causes.is_empty() {
        let who = if delay.ranks.len() > 1 {
            format!("rank {}", delay.spread.slowest)
        } else {
            "it".into()
        };
        text += &format!(". In all, {who} spent {}", causes.join(" and "));
    }
    text
}

fn cause_text(cause: &Excess) -> String {
    format!("{} more {}", duration(cause.excess_ns as f64), causes::of_excess(cause))
}
