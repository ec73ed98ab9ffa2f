//! The journal that a killed program leaves in `papi_hl_output`.

#![no_main]

use latchprof_fuzz::{file_with, report};

/// The header page is mostly unused, so the input has just its start and then the blocks.
const USED_HEADER_BYTES: usize = 56;
const PAGE: usize = 4096;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((header, blocks)) = bytes.split_at_checked(USED_HEADER_BYTES) else { return };
    let journal = [header, &[0; PAGE - USED_HEADER_BYTES], blocks].concat();
    report(file_with(&journal).path());
});
