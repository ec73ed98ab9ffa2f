//! Code objects and the bundles that hold them, as `inspect` and `instrument` take them.

#![no_main]

use latchprof_amdgpu::manifest::Probe;
use latchprof_amdgpu::{CodeObject, Error, Survey, container, instrument};

fn survey_and_rewrite(object: &CodeObject) -> Result<Option<Vec<u8>>, Error> {
    for kernel in &object.kernels {
        Survey::of(object, kernel);
    }
    for probe in Probe::ALL {
        instrument(object, probe, |_| true)?;
    }
    Ok(None)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = latchprof_fuzz::file_with(bytes);
    let _ = container::visit(&file.reopen().unwrap(), file.path(), &mut survey_and_rewrite, None);
});
