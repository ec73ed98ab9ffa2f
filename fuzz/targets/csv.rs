//! rocprof's CSV, also as a spreadsheet has saved it.

#![no_main]

use latchprof_fuzz::{file_with, report};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| report(file_with(bytes).path()));
