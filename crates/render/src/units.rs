//! Quantities, to three significant digits.

fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value.abs() >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = match value.abs() {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", units[unit])
}

/// Nanoseconds, like `12.3 ms`.
pub fn duration(ns: f64) -> String {
    scaled(ns, &["ns", "us", "ms", "s"])
}

/// A time from the start of a run, with digits enough to give it to `--from`: `60.012 s` or `1.250 ms`.
pub fn moment(ns: i64) -> String {
    match ns as f64 / 1e6 {
        ms @ ..1000.0 => format!("{ms:.3} ms"),
        ms => format!("{:.3} s", ms / 1000.0),
    }
}

/// Nanoseconds gained or lost, like `+12.3 ms`.
pub fn duration_change(ns: f64) -> String {
    // Adding zero turns a rounded -0.0 into 0.0.
    let ns = ns.round() + 0.0;
    format!("{}{}", if ns > 0.0 { "+" } else { "" }, duration(ns))
}

/// A relative change, like `+12.3%`, or `12x` where a percentage would be hard to read.
pub fn change(fraction: f64) -> String {
    match fraction {
        999.0.. => ">999x".into(),
        9.0.. => format!("{:.0}x", fraction + 1.0),
        _ if fraction.abs() >= 0.9995 => format!("{:+.0}%", 100.0 * fraction),
        // Adding zero turns a rounded -0.0 into 0.0.
        _ => format!("{:+.1}%", (1000.0 * fraction).round() / 10.0 + 0.0),
    }
}

pub fn bytes(bytes: f64) -> String {
    scaled(bytes, &["B", "kB", "MB", "GB", "TB", "PB"])
}

/// Floating-point operations in a second, like `12.3 T`, under a heading that has the unit.
pub fn flops(rate: f64) -> String {
    scaled(rate, &["", "k", "M", "G", "T", "P", "E"]).trim_end().into()
}

/// A whole number, like `1,234,567`.
pub fn count(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", count(number / 1000), number % 1000)
    }
}

pub fn signed_count(number: i64) -> String {
    format!("{}{}", if number < 0 { "-" } else { "" }, count(number.unsigned_abs()))
}

/// Any number, like `0.0123`, `45.6`, `7,890` or `12.3M`.
pub fn figure(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        1e18.. | ..1e-4 => format!("{value:.1e}"),
        99_999.5.. => scaled(value, &["", "k", "M", "G", "T", "P"]).replace(' ', ""),
        size if size >= 99.95 || value.fract() == 0.0 => signed_count(value.round() as i64),
        size => format!("{value:.*}", (2.0 - (size * 1.0005).log10().floor()) as usize),
    }
}

/// Something is never shown as nothing, nor nearly all as all.
pub fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole as f64 {
        _ if whole == 0 => "-".into(),
        ..0.05 if part > 0 => "<0.1%".into(),
        99.95.. if part < whole => ">99.9%".into(),
        share => format!("{share:.1}%"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        assert_eq!(
            [999.0, 999.6, 9_996.0, 12_345_678.0, 7.2e12].map(duration),
            ["999 ns", "1.00 us", "10.0 us", "12.3 ms", "7200 s"]
        );
        assert_eq!(
            [0.012345, 9.999, -45.67, 64.0, 7890.4, 12_345_678.0].map(figure),
            ["0.0123", "10.0", "-45.7", "64", "7,890", "12.3M"]
        );
        assert_eq!([0, 999, 1_002_003].map(count), ["0", "999", "1,002,003"]);
        assert_eq!(
            [0, 1, 25_000, 99_999, 100_000].map(|part| percent(part, 100_000)),
            ["0.0%", "<0.1%", "25.0%", ">99.9%", "100.0%"]
        );
    }
}
