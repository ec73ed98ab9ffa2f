//! Which kernels and copies a summary counts, and what it takes for a step.

use std::ops::RangeInclusive;
use std::str::FromStr;

use latchprof_symbols::demangle;
use regex::Regex;

/// The default keeps everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Found anywhere in a kernel's demangled name, as a pattern or, if it was pasted, as it is.
    pub kernel: Option<Regex>,
    /// Kernels' places in their process's order.
    pub dispatches: Option<Dispatches>,
    /// A GPU's number in the run.
    pub gpu: Option<i64>,
    /// The region, call or kernel that is a step. Without it, the step is found by itself.
    pub step: Option<Regex>,
}

impl Filter {
    /// Whether it keeps only some kernels or GPUs.
    pub fn narrows(&self) -> bool {
        self.kernel.is_some() || self.dispatches.is_some() || self.gpu.is_some()
    }

    /// Whether it keeps kernels of this name.
    pub fn keeps_kernel(&self, name: &str) -> bool {
        let is_pasted = |text: &str| name.contains(text) || name == demangle(text);
        self.kernel
            .as_ref()
            .is_none_or(|pattern| pattern.is_match(name) || is_pasted(pattern.as_str()))
    }

    pub(crate) fn keeps_gpu(&self, gpu: Option<i64>) -> bool {
        self.gpu.is_none() || self.gpu == gpu
    }

    pub(crate) fn keeps_dispatch(&self, id: Option<i64>) -> bool {
        self.dispatches.as_ref().is_none_or(|wanted| {
            id.is_some_and(|id| wanted.0.iter().any(|range| range.contains(&id)))
        })
    }
}

/// Dispatch numbers, written like `5`, `5-9`, `5:9`, `5-` or `1,5-9`. Both ends count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dispatches(Vec<RangeInclusive<i64>>);

impl FromStr for Dispatches {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |item: &str| {
            let (first, last) = item.split_once(['-', ':']).unwrap_or((item, item));
            let number = |text: &str, open| {
                if text.trim().is_empty() { Some(open) } else { text.trim().parse().ok() }
            };
            let range = number(first, 0)?..=number(last, i64::MAX)?;
            (!range.is_empty() && item.contains(|letter: char| letter.is_ascii_digit()))
                .then_some(range)
        };
        let ranges = text.split(',').map(range).collect::<Option<_>>();
        ranges
            .map(Self)
            .ok_or_else(|| "expected numbers or rising ranges, like 5, 5-9, 5- or 1,5-9".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_read_as_people_write_them() {
        assert_eq!(
            "1, 5-9,20:30,100-".parse(),
            Ok(Dispatches(vec![1..=1, 5..=9, 20..=30, 100..=i64::MAX]))
        );
        for wrong in ["", "-", "9-5", "1,,2", "five", "1-2-3"] {
            assert!(wrong.parse::<Dispatches>().is_err(), "{wrong}");
        }
    }
}
