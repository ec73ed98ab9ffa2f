//! The files around code objects: bundles, offload binaries, kpack archives and programs. Each is
//! written again as `instrument` does, and the copy is read.

#![no_main]

use latchprof_amdgpu::manifest::Probe;
use latchprof_amdgpu::{CodeObject, container, instrument};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (file, mut copy) = (latchprof_fuzz::file_with(bytes), latchprof_fuzz::file_with(&[]));
    let mut rewrite = |object: &CodeObject| Ok(instrument(object, Probe::None, |_| true)?.bytes);
    let original = file.reopen().unwrap();
    if container::visit(&original, file.path(), &mut rewrite, Some(copy.as_file_mut())).is_ok() {
        let _ = container::visit(&copy.reopen().unwrap(), copy.path(), &mut |_| Ok(None), None);
    }
});
