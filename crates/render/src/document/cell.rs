//! One figure in a table, with its unit.

use std::fmt::{self, Display};

use crate::units;

/// It keeps its number, so that a page can sort by it and CSV can give it whole.
#[derive(Clone, Debug)]
pub enum Cell {
    /// Not known, which is not the same as zero.
    Missing,
    Words(String),
    Count(u64),
    /// A number that names something, such as a process id, and so has no separators.
    Id(i64),
    /// A count that can be below zero.
    SignedCount(i64),
    /// A quantity with no unit, to three significant digits.
    Number(f64),
    /// One quantity over another, to two decimals.
    Ratio(f64),
    /// Nanoseconds.
    Duration(f64),
    /// Nanoseconds gained or lost, always with a sign.
    DurationChange(f64),
    /// Nanoseconds from the start of the run.
    Moment(i64),
    Bytes(f64),
    BytesPerSecond(f64),
    /// Floating-point operations in a second.
    Flops(f64),
    /// A part and its whole.
    Share(u64, u64),
    /// A share that is only known to lie between these fractions.
    ShareRange(f64, f64),
    /// A share that is already in percent.
    Percent(f64),
    /// A relative change: 0.05 is 5% more.
    Change(f64),
    /// The ends of the interval of a relative change.
    Interval((f64, f64)),
    /// A figure between two signs that a note explains, like `≥12` or `3,200*`.
    Marked(&'static str, Box<Cell>, &'static str),
}

impl Cell {
    /// The cell that `make` makes of `value`, if that is known.
    pub fn known<T>(value: Option<T>, make: impl FnOnce(T) -> Self) -> Self {
        value.map_or(Self::Missing, make)
    }

    pub fn nanoseconds(ns: impl Into<Option<u64>>) -> Self {
        Self::known(ns.into(), |ns| Self::Duration(ns as f64))
    }

    pub fn words(words: impl Into<String>) -> Self {
        Self::Words(words.into())
    }

    /// The number that it stands for. For a range that is its middle.
    pub fn value(&self) -> Option<f64> {
        match *self {
            Self::Missing | Self::Words(_) | Self::Share(_, 0) => None,
            Self::Count(count) => Some(count as f64),
            Self::Id(number) | Self::SignedCount(number) | Self::Moment(number) => {
                Some(number as f64)
            }
            Self::Number(value)
            | Self::Ratio(value)
            | Self::Duration(value)
            | Self::DurationChange(value)
            | Self::Bytes(value)
            | Self::BytesPerSecond(value)
            | Self::Flops(value)
            | Self::Percent(value)
            | Self::Change(value) => Some(value),
            Self::Share(part, whole) => Some(part as f64 / whole as f64),
            Self::ShareRange(low, high) | Self::Interval((low, high)) => Some(low.midpoint(high)),
            Self::Marked(_, ref cell, _) => cell.value(),
        }
    }
}

impl Display for Cell {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&match *self {
            Self::Missing => "-".into(),
            Self::Words(ref words) => words.clone(),
            Self::Count(count) => units::count(count),
            Self::Id(number) => number.to_string(),
            Self::SignedCount(count) => units::signed_count(count),
            Self::Number(value) => units::figure(value),
            Self::Ratio(ratio) => format!("{ratio:.2}"),
            Self::Duration(ns) => units::duration(ns),
            Self::DurationChange(ns) => units::duration_change(ns),
            Self::Moment(ns) => units::moment(ns),
            Self::Bytes(bytes) => units::bytes(bytes),
            Self::BytesPerSecond(rate) => units::bytes(rate) + "/s",
            Self::Flops(rate) => units::flops(rate),
            Self::Share(part, whole) => units::percent(part, whole),
            Self::ShareRange(low, high) => {
                format!("{:.0}-{:.0}%", (100.0 * low).floor(), (100.0 * high).ceil())
            }
            Self::Percent(percent) => format!("{percent:.1}%"),
            Self::Change(fraction) => units::change(fraction),
            Self::Interval((low, high)) => {
                format!("{} to {}", units::change(low), units::change(high))
            }
            Self::Marked(before, ref cell, after) => format!("{before}{cell}{after}"),
        })
    }
}
