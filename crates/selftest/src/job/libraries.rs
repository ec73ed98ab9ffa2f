//! The files of a job's GPU runtime, and of the libraries that it needs.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use latchprof_inject::{Mapping, Process, open_regular};
use object::elf::{self, FileHeader64};
use object::read::elf::FileHeader;
use object::{LittleEndian as Le, ReadCache};

use crate::protocol::Vendor;

pub const HIP: &str = "libamdhip64";
pub const HSA: &str = "libhsa-runtime64";
/// HIP loads this itself, to read code objects.
const COMGR: &str = "libamd_comgr";

fn libraries(process: Process) -> Result<Vec<Mapping>> {
    let mut all = process.mappings().context("cannot see the job's libraries")?;
    all.retain(|mapping| mapping.executable && mapping.path.is_absolute());
    all.dedup_by(|a, b| a.path == b.path);
    Ok(all)
}

fn open(process: Process, path: &Path) -> Result<File> {
    let inside = process.path("root").join(path.strip_prefix("/")?);
    open_regular(&inside).with_context(|| {
        format!(
            "the job's {} can no longer be read",
            path.file_name().unwrap_or_default().display()
        )
    })
}

/// The files of HSA and HIP, as far as `process` has loaded them.
pub fn runtime_files(process: Process) -> Result<Vec<File>> {
    let mut all = libraries(process)?;
    all.retain(|mapping| mapping.is_named(&[HSA, HIP]));
    all.sort_by_key(|mapping| mapping.is_named(&[HIP]));
    all.iter().map(|mapping| open(process, &mapping.path)).collect()
}

struct Library {
    path: PathBuf,
    needed: Vec<String>,
}

/// A library's own name, if it states one, and those of the libraries that it needs.
fn names_in(file: &File) -> object::Result<(Option<String>, Vec<String>)> {
    let data = &ReadCache::new(file);
    let table = FileHeader64::<Le>::parse(data)?.sections(Le, data)?.dynamic_table(Le, data)?;
    let named = |tag| {
        let entries = table.iter().filter(move |entry| entry.tag == tag);
        entries.filter_map(|entry| Some(String::from_utf8_lossy(table.string(entry).ok()?).into()))
    };
    Ok((named(elf::DT_SONAME).next(), named(elf::DT_NEEDED).collect()))
}

/// Moves the library `name` from `loaded` to the end of `ordered`, after all that it needs.
fn add(name: &str, loaded: &mut BTreeMap<String, Library>, ordered: &mut Vec<(String, PathBuf)>) {
    if let Some(library) = loaded.remove(name) {
        library.needed.iter().for_each(|needed| add(needed, loaded, ordered));
        ordered.push((name.into(), library.path));
    }
}

/// The job's runtime and all that it needs, each after those that it needs. The job may have found
/// them by its program's search path or in a wheel, where the test program would not.
pub fn to_preload(job: Process, vendor: Vendor) -> Result<Vec<(String, PathBuf)>> {
    let roots: &[&str] = match vendor {
        Vendor::Amd => &[HSA, COMGR, HIP],
        Vendor::Nvidia => &["libcuda.so", "libcupti.so"],
    };
    let (mut loaded, mut wanted) = (BTreeMap::new(), Vec::new());
    for mapping in libraries(job)? {
        let file = match open(job, &mapping.path) {
            Err(error) if mapping.is_named(roots) => return Err(error),
            Err(_) => continue,
            Ok(file) => file,
        };
        let (name, needed) = names_in(&file).unwrap_or_default();
        let file_name = mapping.path.file_name().unwrap_or_default().to_string_lossy();
        let name = name.unwrap_or_else(|| file_name.into());
        wanted.extend(mapping.is_named(roots).then(|| name.clone()));
        loaded.insert(name, Library { path: mapping.path, needed });
    }
    let mut ordered = Vec::new();
    wanted.iter().for_each(|name| add(name, &mut loaded, &mut ordered));
    Ok(ordered)
}
