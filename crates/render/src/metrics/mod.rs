//! Metrics from hardware counters, which reports and comparisons both show.

pub mod data;
pub mod list;
pub mod words;
