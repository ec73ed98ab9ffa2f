//! Opening the very file that a process mapped, which it may have unmapped or replaced since.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use latchprof_inject::{Mapping, Process, open_regular};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::Binary;

/// Beyond this many, binaries that no process maps any more are closed.
const KEPT_OPEN: usize = 512;

/// Opens each file once, however many processes map it.
#[derive(Default)]
pub struct Binaries {
    files: HashMap<(u64, u64, Option<SystemTime>), Arc<Binary>>,
    vdso: Option<Arc<Binary>>,
}

impl Binaries {
    /// The file of a mapping that `process` has now.
    pub fn open(&mut self, process: Process, mapping: &Mapping) -> Option<Arc<Binary>> {
        self.open_past(process, mapping, Duration::ZERO)
    }

    /// The file of a mapping that `process` made `age` ago, unless its contents are gone.
    pub fn open_past(
        &mut self,
        process: Process,
        mapping: &Mapping,
        age: Duration,
    ) -> Option<Arc<Binary>> {
        if mapping.path == Path::new("[vdso]") {
            self.vdso = self.vdso.take().or_else(own_vdso);
            return self.vdso.clone();
        }
        let mapped = SystemTime::now().checked_sub(age)?;
        let process = (mapping.inode != 0).then(|| process.living())?;
        let file = open_mapped_file(process, mapping)?;
        let metadata = file.metadata().ok()?;
        let modified = metadata.modified().ok();
        // A time in the future is from a file server's clock, and says nothing.
        let is_rewritten = modified.is_some_and(|time| mapped < time && time <= SystemTime::now());
        if is_rewritten {
            return None;
        }
        let key = (metadata.dev(), metadata.ino(), modified);
        if !self.files.contains_key(&key) {
            if self.files.len() >= KEPT_OPEN {
                self.files.retain(|_, binary| Arc::strong_count(binary) > 1);
            }
            let root =
                if process.shares_namespace("mnt") { "/".into() } else { process.path("root") };
            self.files.insert(key, Arc::new(Binary::new(file, mapping.path.clone(), root)?));
        }
        self.files.get(&key).cloned()
    }
}

fn is_still_mapped(process: Process, mapping: &Mapping) -> bool {
    let is_it = |current: &Mapping| {
        current.range.contains(&mapping.range.start)
            && (current.inode, &current.path) == (mapping.inode, &mapping.path)
    };
    process.mappings().is_ok_and(|mappings| mappings.iter().any(is_it))
}

fn open_mapped_file(process: Process, mapping: &Mapping) -> Option<File> {
    let relative = mapping.path.strip_prefix("/").ok()?;
    // This needs privilege, and gives whatever is at those addresses now.
    let by_address = || {
        let (start, end) = (mapping.range.start.0, mapping.range.end.0);
        open_regular(&process.path(&format!("map_files/{start:x}-{end:x}")))
    };
    let by_name = || open_regular(&process.path("root").join(relative));
    let after_exit = || open_regular(&mapping.path);
    let deleted = || {
        let descriptors = fs::read_dir(process.path("fd")).into_iter().flatten().flatten();
        let descriptors = descriptors.map(|entry| entry.path());
        let mut links = [process.path("exe")].into_iter().chain(descriptors);
        open_regular(
            &links.find(|link| fs::read_link(link).is_ok_and(|target| target == mapping.path))?,
        )
    };
    // overlayfs may put the number of a layer into the high bits.
    let has_inode =
        |file: &File| file.metadata().is_ok_and(|found| found.ino() as u32 == mapping.inode as u32);
    let ways: [&dyn Fn() -> Option<File>; 4] = [&by_address, &by_name, &after_exit, &deleted];
    ways.iter().find_map(|open| open().filter(has_inode)).or_else(|| {
        // Some file systems show `stat` other numbers than they show in a memory map.
        let file = by_address().or_else(by_name).or_else(deleted)?;
        is_still_mapped(process, mapping).then_some(file)
    })
}

/// Every 64-bit process has the same one.
fn own_vdso() -> Option<Arc<Binary>> {
    let mapping = Process::own()
        .mappings()
        .ok()?
        .into_iter()
        .find(|mapping| mapping.path == Path::new("[vdso]"))?;
    let length = (mapping.range.end.0 - mapping.range.start.0) as usize;
    // SAFETY: the kernel keeps the vDSO mapped and unchanged.
    let code = unsafe {
        std::slice::from_raw_parts(
            std::ptr::with_exposed_provenance(mapping.range.start.0 as usize),
            length,
        )
    };
    let mut file = File::from(memfd_create(c"vdso", MFdFlags::MFD_CLOEXEC).ok()?);
    file.write_all(code).ok()?;
    Binary::new(file, mapping.path, "/".into()).map(Arc::new)
}
