//! The words that every form of a comparison uses.

use latchprof_analysis::compare::{
    Amount, Basis, Change, Comparison, Excuse, Gating, Kind, Measure, Note, Row, Verdict,
};

use crate::units::{bytes, count, duration, figure, signed_count};

/// As JSON and CSV give it.
pub fn kind(kind: Kind) -> &'static str {
    match kind {
        Kind::Kernel => "kernel",
        Kind::ApiCall => "api_call",
        Kind::Copy => "copy",
        Kind::Region => "region",
        Kind::Function => "function",
    }
}

pub fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Slower => "slower",
        Verdict::Faster => "faster",
        Verdict::Same => "same",
        Verdict::Unsure => "unsure",
        Verdict::New => "new",
        Verdict::Gone => "gone",
    }
}

/// As JSON and CSV give it.
pub fn total_key(measure: Measure) -> &'static str {
    match measure {
        Measure::Wall => "wall",
        Measure::Step => "step",
        Measure::ExposedCommunication => "exposed_communication",
        Measure::Rows(rows) => kind(rows),
    }
}

pub fn total_name(measure: Measure) -> &'static str {
    match measure {
        Measure::Wall => "wall time",
        Measure::Step => "step time",
        Measure::ExposedCommunication => "exposed communication",
        Measure::Rows(Kind::Kernel) => "GPU time",
        Measure::Rows(Kind::Function) => "CPU time",
        Measure::Rows(Kind::Region) => "time in regions",
        Measure::Rows(Kind::Copy) => "time in copies",
        Measure::Rows(Kind::ApiCall) => "time in API calls",
    }
}

/// `+12.3%`, or `12x` where a percentage would be hard to read.
pub fn change(fraction: Option<f64>) -> String {
    match fraction {
        None => "-".into(),
        Some(999.0..) => ">999x".into(),
        Some(fraction @ 9.0..) => format!("{:.0}x", fraction + 1.0),
        Some(fraction) if fraction.abs() >= 0.9995 => format!("{:+.0}%", 100.0 * fraction),
        // The sum turns a rounded -0.0 into 0.0.
        Some(fraction) => format!("{:+.1}%", (1000.0 * fraction).round() / 10.0 + 0.0),
    }
}

pub fn interval(interval: Option<(f64, f64)>) -> String {
    interval.map_or("-".into(), |(low, high)| {
        format!("{} to {}", change(Some(low)), change(Some(high)))
    })
}

pub fn time(ns: Option<f64>) -> String {
    ns.map_or("-".into(), duration)
}

pub fn added(ns: Option<f64>) -> String {
    // The sum turns a rounded -0.0 into 0.0.
    let ns = ns.map(|ns| ns.round() + 0.0);
    format!("{}{}", if ns > Some(0.0) { "+" } else { "" }, time(ns))
}

/// The figures that a row's verdict is about, in the baseline and the other side.
pub fn compared(row: &Row, change: &Change) -> [String; 2] {
    let each_ns = |amount: &Option<Amount>| amount.as_ref()?.each_ns;
    let values = change.judgement.values_ns.map(|values| values.map(Some));
    values.unwrap_or([each_ns(&row.baseline), each_ns(&change.amount)]).map(time)
}

/// Words to follow a sum of time or a number of calls.
pub fn on_basis(basis: Basis) -> &'static str {
    match basis {
        Basis::WholeRun => "",
        Basis::Step => " a step",
        Basis::Calls(_) => " for the same work",
        Basis::Second => " a second",
    }
}

pub fn excuse(excuse: Excuse) -> String {
    match excuse {
        Excuse::JobIsFaster => "the job as a whole is faster".into(),
        Excuse::TimeMoved => "other rows lost as much time".into(),
        Excuse::FewerCalls => "it is called less often".into(),
        Excuse::TooSmall => "it has too little of the time".into(),
        Excuse::OnlyExplains => "it only explains, unless --gate names it".into(),
        Excuse::NotNamed => "--gate does not name it".into(),
    }
}

pub fn note(note: &Note, kind: Option<Kind>, basis: Basis) -> String {
    let size = |size: &[Option<i64>; 2]| match (kind, size.map(|number| number.unwrap_or(0))) {
        (Some(Kind::Copy), [size, _]) => bytes(size as f64),
        (_, [items, workgroup]) => {
            format!("{} items in groups of {}", signed_count(items), signed_count(workgroup))
        }
    };
    let calls = |calls: f64| match basis {
        Basis::WholeRun => count(calls.round() as u64),
        _ => figure(calls),
    };
    let other = |what, fraction: Option<f64>| {
        fraction.map_or(String::new(), |_| format!("; {what} changed by {}", change(fraction)))
    };
    match *note {
        Note::CallsChanged(old, new) => {
            format!("calls changed from {} to {}{}", calls(old), calls(new), on_basis(basis))
        }
        Note::SizeChanged(old, new) => {
            format!("size changed from {} to {}", size(&old), size(&new))
        }
        Note::MixChanged(Some(share)) => format!(
            "mix of sizes changed; the sizes in both take {:.0}% of its time",
            100.0 * share
        ),
        Note::MixChanged(None) => {
            "mix of sizes changed, with too few in both to compare like with like".into()
        }
        Note::TypicalCall(typical) => format!(
            "judged by the mean, which slow calls or other sizes moved{}",
            other("the typical call", Some(typical))
        ),
        Note::MeanMoved(mean) => {
            format!("with warm-up and outliers, the mean changed by {}", change(Some(mean)))
        }
        Note::ByGpuTime(host) => {
            format!("judged by the GPU time that it launched{}", other("its host time", host))
        }
        Note::ByHostTime(gpu) => {
            format!("judged by its host time{}", other("the GPU time that it launched", gpu))
        }
        Note::ByAllItsTime => "judged by all its time, as --gate names it".into(),
        Note::MeansOnly => "means compared, since an input has only statistics".into(),
        Note::TooFew if kind == Some(Kind::Function) => "too few samples".into(),
        Note::TooFew => "too few calls".into(),
        Note::NotInEveryRun => "some runs do not have it".into(),
        Note::Probed => "times with probes are not compared".into(),
        Note::NotRecorded => "not recorded in this run".into(),
        Note::LostEvents => "not judged, as a run lost events and its sums are too low".into(),
        Note::RateOnly => "its time in each second changed, which may be more work or less".into(),
        Note::Unexplained(kind, wall_ns, ns) => {
            let (name, cause) = match kind {
                Kind::Kernel => ("GPU", "the GPU waited longer, or less of its work overlapped"),
                _ => ("CPU", "the job waited longer, or less of its work ran in parallel"),
            };
            let (wall, work) = (added(Some(wall_ns)), added(Some(ns)));
            format!("{wall}, against {work} of {name} time, so {cause}")
        }
        Note::ExposedCommunication(wall_ns, ns) => format!(
            "{}, with {} of exposed communication, during which the GPU computes nothing",
            added(Some(wall_ns)),
            added(Some(ns))
        ),
        Note::WithoutSpinning => {
            "judged without MPI and GPU runtimes, which spin while they wait".into()
        }
        Note::Window => "not judged, as it is only how long each side was recorded".into(),
        Note::RecordedOtherwise => {
            "not judged, as the sides were recorded in unlike ways, or with counters".into()
        }
    }
}

/// All that qualifies one side's change. `show` makes another name fit for the form.
pub fn notes(
    row: &Row,
    change: &Change,
    basis: Basis,
    show: impl Fn(&str) -> String,
) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(partner) = change.amount.as_ref().filter(|amount| amount.name != row.name) {
        notes.push(format!("paired with {}", show(&partner.name)));
    }
    for each in &change.notes {
        let mut text = note(each, Some(row.kind), basis);
        if let (Note::CallsChanged(..), Some(split)) = (each, change.split) {
            text += &format!(", which makes {}", added(Some(split.calls_ns)));
        }
        notes.push(text);
    }
    match change.gating {
        Gating::Fails => notes.push("fails the gate".into()),
        Gating::Excused(why) => notes.push(format!("does not fail the gate: {}", excuse(why))),
        Gating::Passes => {}
    }
    notes
}

/// Like `1 slower, 12 same`.
pub fn tally(comparison: &Comparison, side: usize) -> String {
    let mut verdicts: Vec<_> =
        shown_for(comparison, side).map(|(_, change)| change.judgement.verdict).collect();
    verdicts.sort();
    let counts: Vec<_> = verdicts
        .chunk_by(|a, b| a == b)
        .map(|alike| format!("{} {}", count(alike.len() as u64), verdict(alike[0])))
        .collect();
    if counts.is_empty() { "none".into() } else { counts.join(", ") }
}

/// The rows that the baseline or side number `side` has, where the first after the baseline is 0.
/// Stray functions would bury the rest.
pub fn shown_for(comparison: &Comparison, side: usize) -> impl Iterator<Item = (&Row, &Change)> {
    let rows = comparison.rows.iter().map(move |row| (row, &row.against[side]));
    rows.filter(move |(row, change)| {
        (row.baseline.is_some() || change.amount.is_some()) && !row.is_stray(side)
    })
}

/// Like `base (5 runs)`.
pub fn described((label, runs): &(String, usize)) -> String {
    if *runs > 1 { format!("{label} ({runs} runs)") } else { label.clone() }
}
