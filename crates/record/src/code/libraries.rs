//! Libraries that are known by their names.

use latchprof_inject::Mapping;

pub fn is_gpu_runtime(mapping: &Mapping) -> bool {
    mapping.is_named(&["libamdhip64", "libhsa-runtime64", "libcuda.so", "libcudart"])
}

/// CPython, as a program or a library.
pub fn is_python(mapping: &Mapping) -> bool {
    latchprof_symbols::is_python_module(
        &mapping.path.file_name().unwrap_or_default().to_string_lossy(),
    )
}
