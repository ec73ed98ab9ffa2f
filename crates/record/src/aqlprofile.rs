//! Whether an agent would find AMD's aqlprofile library, which hardware counters need.

use std::env::split_paths;
use std::path::{Path, PathBuf};

use latchprof_inject::Process;
use latchprof_wire::AQLPROFILE_LIBRARY;

use crate::job::environment_of;

/// Where `process` has the library or could load it, or else the remedy. Its ROCr is in `rocm_directory`.
pub fn find(process: Process, rocm_directory: &Path) -> Result<String, String> {
    let file = format!("{AQLPROFILE_LIBRARY}.so.1");
    let inside =
        |path: &Path| process.living().path("root").join(path.strip_prefix("/").unwrap_or(path));
    let mappings = process.living().mappings().unwrap_or_default();
    let loaded = mappings.into_iter().find(|mapping| mapping.is_named(&[AQLPROFILE_LIBRARY]));
    let searched = environment_of(process).and_then(|variable| variable("LD_LIBRARY_PATH"));
    let directories =
        [rocm_directory.into()].into_iter().chain(searched.iter().flat_map(split_paths));
    let on_disk = directories.map(|it: PathBuf| it.join(&file)).find(|path| inside(path).exists());
    let is_in_loader_s_cache = || {
        let cache = std::fs::read(inside(Path::new("/etc/ld.so.cache"))).unwrap_or_default();
        cache.windows(file.len()).any(|name| name == file.as_bytes())
    };
    match loaded.map(|mapping| mapping.path).or(on_disk) {
        Some(path) => Ok(format!("Hardware counters would use {}", path.display())),
        None if is_in_loader_s_cache() => {
            Ok(format!("Hardware counters would use the loader's {file}"))
        }
        None => Err(format!(
            "Hardware counters need {file}, which is neither in {} nor where the loader looks. \
            Install the package hsa-amd-aqlprofile",
            rocm_directory.display()
        )),
    }
}
