//! Writing what a user's probe has found as rows of the run.

use latchprof_notation::{Action, OTHER_KEYS, Total, UserProbe};
use latchprof_run::PartWriter;
use latchprof_run::tables::{Measure, MeasureSite, PLACED, REFUSED};

/// Writes the `totals` of one `key`, which is `None` for the hits beyond the most keys.
pub fn write_totals(
    probe: &UserProbe,
    key: Option<&str>,
    totals: &[Total],
    writer: &mut PartWriter,
) {
    let key = (!probe.keys.is_empty()).then(|| writer.name(key.unwrap_or(OTHER_KEYS)));
    let probe = writer.name(&probe.text);
    for &Total { action, bucket, hits, value } in totals {
        let (action, (low, high)) = (writer.name(&action.to_string()), bucket.unzip());
        writer.push(Measure { probe, action, key, low, high, hits: hits as i64, value });
    }
}

/// Writes that a `probe` with no keys has found nothing so far, so that one which is never hit has its zeros.
pub fn write_zeros(probe: &UserProbe, writer: &mut PartWriter) {
    let has_zero =
        |action: &&Action| matches!(action, Action::Count | Action::Time | Action::Sum(_));
    for action in probe.actions.iter().filter(has_zero).filter(|_| probe.keys.is_empty()) {
        let (probe, action) = (writer.name(&probe.text), writer.name(&action.to_string()));
        writer.push(Measure {
            probe,
            action,
            key: None,
            low: None,
            high: None,
            hits: 0,
            value: 0.0,
        });
    }
}

/// The row which says that the function or kernel `name` has `probe`, or else why not.
pub fn site(
    probe: &str,
    name: &str,
    refusal: Option<&str>,
    writer: &mut PartWriter,
) -> MeasureSite {
    MeasureSite {
        probe: writer.name(probe),
        name: writer.name(name),
        module: None,
        state: writer.name(refusal.map_or(PLACED, |_| REFUSED)),
        reason: refusal.map(|reason| writer.name(reason)),
        unrecorded: None,
    }
}
