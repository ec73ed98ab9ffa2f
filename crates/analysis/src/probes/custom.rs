//! What a reader has to know about the probes of `-e` and `--roofline` in kernels.

use crate::Summary;

/// How a process ends its warning about a probe, if it had no GPU code at all.
const NO_CODE: &str = "there was no code for an AMD GPU that could take it.";

/// The probe that a process's `warning` says has matched nothing there, if it says that.
fn unmatched_probe(warning: &str) -> Option<&str> {
    Some(warning.split_once("The probe `")?.1.rsplit_once("` matches nothing: ")?.0)
}

/// Adds the warnings about such probes' counts. It removes a process's complaint that a probe matches
/// nothing, if another process of the job had a match, or has more to say.
pub(crate) fn revise_warnings(summary: &mut Summary) {
    let all = std::mem::take(&mut summary.warnings);
    let is_outdone = |warning: &str| {
        let Some(text) = unmatched_probe(warning) else { return false };
        let says_more = |it: &String| unmatched_probe(it) == Some(text) && !it.contains(NO_CODE);
        summary.measures.0.iter().any(|probe| probe.text == text)
            || warning.contains(NO_CODE) && all.iter().any(says_more)
    };
    let mut warnings = Vec::from_iter(all.iter().filter(|it| !is_outdone(it)).cloned());
    for name in summary.kernels().iter().map(|row| &row.name) {
        let kernel = summary.probes.0.get(name);
        let Some(kernel) = kernel.filter(|it| it.probe.as_deref() == Some("custom")) else {
            continue;
        };
        if kernel.has_long_custom_launch {
            warnings.push(format!(
                "The results of the probes in {name} may be too low: a launch took over 4.29 s, in \
                which a wave's count of a block can wrap at 2^32, as its timers do after 42 s. Beside \
                a probe with sum(lanes), counts have 64 bits."
            ));
        }
        if kernel.has_unprobed_calls {
            warnings.push(format!(
                "{name} calls functions through pointers, and its probes do not count in those."
            ));
        }
    }
    summary.warnings = warnings;
}
