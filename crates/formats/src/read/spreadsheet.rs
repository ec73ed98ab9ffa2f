//! Undoing what a spreadsheet and its user do to rocprof's CSV. A number comes here only once the
//! fast path in `numbers.rs` has refused it.

use std::sync::LazyLock;

use regex::Regex;

use super::error::{CellError, CellValue};

/// A spreadsheet keeps 15 digits.
const LARGEST_EXACT: i64 = 999_999_999_999_999;
/// If this many timestamps in a row end in 0, that is no chance.
const ROUND_TIMES_BEYOND_CHANCE: u64 = 8;
const BLANKS: [&str; 7] = ["", "-", "na", "n/a", "nan", "null", "none"];

static GROUPED: LazyLock<Regex> = LazyLock::new(|| {
    let groups = [",", r"\.", "[ '’_\u{a0}\u{202f}]"]
        .map(|mark| format!(r"[1-9]\d{{0,2}}(?:{mark}\d{{3}})+"));
    Regex::new(&format!(r"^(-?(?:{}))(?:[.,](\d+))?$", groups.join("|"))).expect("it is valid")
});

/// The cell without what keeps a spreadsheet from changing it, or `None` if it has no value.
fn bare(cell: &str) -> Option<&str> {
    let text = cell.trim_matches(|letter: char| letter.is_whitespace() || "='\"".contains(letter));
    let is_blank = BLANKS.iter().any(|blank| text.eq_ignore_ascii_case(blank));
    if is_blank { None } else { Some(text) }
}

/// As much of a cell as a message quotes.
fn shown(text: &str) -> String {
    text[..text.floor_char_boundary(40)].into()
}

/// `1,234,567.5` or `1.234.567,5` as `1234567.5`.
fn ungrouped(text: &str) -> Option<String> {
    let parts = GROUPED.captures(text)?;
    let whole: String =
        parts[1].chars().filter(|&letter| letter.is_ascii_digit() || letter == '-').collect();
    Some(format!("{whole}.{}", parts.get(2).map_or("", |fraction| fraction.as_str())))
}

/// Like `4.096`.
fn may_be_thousands(text: &str) -> bool {
    text.split_once('.').is_some_and(|(whole, rest)| {
        (1..=3).contains(&whole.len())
            && rest.len() == 3
            && !whole.starts_with('0')
            && whole.bytes().chain(rest.bytes()).all(|letter| letter.is_ascii_digit())
    })
}

/// A whole number that may be grouped, in hexadecimal or in scientific notation.
#[cold]
pub fn repair_integer(cell: &[u8]) -> CellValue<i64> {
    let cell = String::from_utf8_lossy(cell);
    let Some(text) = bare(&cell) else { return Ok(None) };
    let lower = text.to_ascii_lowercase();
    let unlabelled = ["agent", "gpu", "cpu"].iter().find_map(|word| lower.strip_prefix(word));
    let plain = unlabelled.unwrap_or(&lower).trim_start();
    if let Some(Ok(address)) = plain.strip_prefix("0x").map(|hex| u64::from_str_radix(hex, 16)) {
        return Ok(Some(address as i64));
    }
    let plain = ungrouped(plain).unwrap_or_else(|| plain.replace(',', "."));
    let (mantissa, exponent) = plain.split_once('e').unwrap_or((&plain, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (Ok(exponent), Ok(_)) = (exponent.parse(), plain.parse::<f64>()) else {
        return Err(CellError::NotWhole(shown(text)));
    };
    let Some((shifted, decimals)) = fraction.split_at_checked(exponent) else {
        return Err(CellError::Rounded(text.into()));
    };
    match format!("{whole}{shifted}").parse() {
        Ok(number) if decimals.bytes().all(|digit| digit == b'0') => Ok(Some(number)),
        _ => Err(CellError::NotWhole(shown(text))),
    }
}

/// A number that may be grouped or have a decimal comma. `1,234` is a thousand and more only where
/// commas separate the cells too.
#[cold]
pub fn repair_real(cell: &[u8], separator: u8) -> CellValue<f64> {
    let cell = String::from_utf8_lossy(cell);
    let Some(text) = bare(&cell) else { return Ok(None) };
    if separator == b';' && may_be_thousands(text) {
        return Err(CellError::AmbiguousPoint(text.into()));
    }
    if let Ok(number) = text.parse() {
        return Ok(Some(number));
    }
    let is_decimal_comma = separator != b',' && text.matches([',', '.']).eq([","]);
    let plain = match ungrouped(text) {
        Some(plain) if !is_decimal_comma => plain,
        _ => text.replace(',', ".").replace([' ', '\u{a0}', '\u{202f}'], ""),
    };
    plain.parse().map(Some).map_err(|_| CellError::NotANumber(shown(text)))
}

/// Whether `label` is that of a row of sums which was added in a spreadsheet.
#[inline]
pub fn is_total(label: &[u8]) -> bool {
    ["total", "totals", "grand total", "sum"]
        .iter()
        .any(|word| label.eq_ignore_ascii_case(word.as_bytes()))
}

/// Whether `line` has neither a `name` nor a number, like a row of units under the header.
#[cold]
pub fn is_units(line: &[u8], name: &[u8]) -> bool {
    matches!(name, b"" | b"-") && !line.iter().any(u8::is_ascii_digit)
}

/// Finds out whether a file's timestamps have all lost their 16th digit. The first that has not
/// settles it, which in rocprof's own file is within a row or two.
#[derive(Default)]
pub struct RoundingCheck {
    round_times: u64,
    pub has_seen_exact: bool,
}

impl RoundingCheck {
    #[cold]
    pub fn note(&mut self, time_ns: i64) {
        self.round_times += 1;
        self.has_seen_exact |= time_ns <= LARGEST_EXACT || time_ns % 10 != 0;
    }

    pub fn warning(&self) -> Option<&'static str> {
        (!self.has_seen_exact && self.round_times >= ROUND_TIMES_BEYOND_CHANCE).then_some(
            "Every timestamp ends in 0, as when a spreadsheet has kept only 15 digits. Durations \
             may be off by 10 ns or more; the original file is exact.",
        )
    }
}
