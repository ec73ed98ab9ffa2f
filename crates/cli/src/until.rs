//! The option `--until` of `latchprof record`.

use latchprof_record::{StepLimit, Until};

use crate::record::parse_duration;

/// Reads `gap>200ms`, `step>2x` or `step>1s`.
pub fn parse(text: &str) -> Result<Until, String> {
    const EXPECTED: &str = "expected 'gap>200ms', 'step>2x' or 'step>1s', in quotes, since a shell \
        takes > for a redirection";
    let text = text.to_lowercase();
    let (subject, limit) = text.split_once('>').ok_or(EXPECTED)?;
    let limit = limit.trim_start_matches('=').trim();
    let nanoseconds = || parse_duration(limit).map(|time| time.as_nanos().min(1 << 62) as i64);
    match (subject.trim(), limit.strip_suffix('x')) {
        ("gap", None) => Ok(Until::Gap(nanoseconds()?)),
        ("step", None) => Ok(Until::Step(StepLimit::Nanoseconds(nanoseconds()?))),
        ("step", Some(times)) => match times.trim().parse::<f64>() {
            Ok(times) if times > 1.0 => Ok(Until::Step(StepLimit::Times(times))),
            _ => Err("a step is set against the usual ones, so give more than 1x".into()),
        },
        _ => Err(EXPECTED.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn triggers_read_as_people_write_them() {
        assert_eq!(parse("gap>200ms"), Ok(Until::Gap(200_000_000)));
        assert_eq!(parse(" Step > 1.5X"), Ok(Until::Step(StepLimit::Times(1.5))));
        assert_eq!(parse("step>=1s"), Ok(Until::Step(StepLimit::Nanoseconds(1_000_000_000))));
        for wrong in ["gap", "gap>2x", "step>1x", "step>nanx", "step>", "idle>1s"] {
            assert!(parse(wrong).is_err(), "{wrong}");
        }
    }
}
