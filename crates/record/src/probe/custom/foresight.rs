//! Saying that a probe has no kernel to go into before the job is touched, where its files show that.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use latchprof_amdgpu::{CodeObject, Error, container, instrument};
use latchprof_inject::Process;
use latchprof_symbols::demangle;
use object::{Object, ObjectSection};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{CustomProbes, Search};
use crate::code::{Binaries, Binary, linked_binaries};

/// How long the search may take. After that the job is recorded, and a warning comes at the end.
const PATIENCE: Duration = Duration::from_secs(2);
/// HIP's runtime imports much, but runs no kernel that the program has not given it.
const RUNTIME: &[u8] = b"libamdhip64";
/// A program that imports one of these may run kernels that are in none of its files.
const LOADS_KERNELS: [&[u8]; 8] = [
    b"hipModule*",
    b"hipLibrary*",
    b"hsa_executable_*",
    b"clCreateProgram*",
    // These give it any of the others with no import.
    b"dlsym",
    b"dlvsym",
    b"hipGetProcAddress*",
    b"hipGetDriverEntryPoint*",
];

/// A library's name without its version.
fn stem(name: &[u8]) -> &[u8] {
    memchr::memmem::find(name, b".so").map_or(name, |end| &name[..end])
}

/// Whether `program`, and the `files` that it needs beside HIP, can run no kernels but their own.
fn is_closed(program: &Arc<Binary>, files: &[Arc<Binary>]) -> Option<bool> {
    let (mut seen, mut pending) = (FxHashSet::default(), vec![program]);
    while let Some(file) = pending.pop() {
        if file.brings_more() || file.imports_any(&LOADS_KERNELS) {
            return Some(false);
        }
        for library in file.elf().import_libraries().ok()? {
            let name = stem(library.ok()?.name());
            if name != RUNTIME && !name.starts_with(b"ld-") && seen.insert(name.to_vec()) {
                let is_named = |it: &&Arc<Binary>| {
                    it.path.file_name().is_some_and(|own| stem(own.as_encoded_bytes()) == name)
                };
                pending.push(files.iter().find(is_named)?);
            }
        }
    }
    Some(true)
}

/// The files that `process` runs code from, with its program last.
fn mapped_binaries(process: Process) -> Option<Vec<Arc<Binary>>> {
    let (program, mut binaries) = (process.path("exe").read_link().ok()?, Binaries::default());
    let mappings = process.mappings().ok()?;
    let code = mappings.iter().filter(|it| it.executable && it.inode != 0);
    let mut files = Vec::from_iter(code.filter_map(|it| binaries.open(process, it)));
    files.sort_by_key(|it| it.path == program);
    (files.last()?.path == program).then_some(files)
}

impl CustomProbes {
    /// Fails with a sentence for the user if a probe is sure to have no place in the process `pid`,
    /// or else in the `command` that has yet to start.
    pub fn check_job(
        self: &Arc<Self>,
        pid: Option<u32>,
        command: &[OsString],
    ) -> Result<(), String> {
        let files = || match pid {
            Some(pid) => mapped_binaries(Process(pid).living()),
            None => command.first().map(|program| linked_binaries(program)),
        };
        let files = self.has_users().then(files).flatten().unwrap_or_default();
        let is_closed = files.last().and_then(|program| is_closed(program, &files));
        is_closed.filter(|&it| it).and_then(|_| self.obstacle(&files)).map_or(Ok(()), Err)
    }

    /// Why some probe has a place in none of `files`, if they could all be searched.
    fn obstacle(self: &Arc<Self>, files: &[Arc<Binary>]) -> Option<String> {
        let (search, deadline) = (Search::new(self.clone()), Instant::now() + PATIENCE);
        let (mut placed, mut refusals) = (FxHashSet::default(), FxHashMap::default());
        let mut look = |object: &CodeObject| {
            let done = search.with_insertion(object, |insertion| {
                instrument(object, insertion, |kernel| {
                    self.probes.iter().any(|it| it.chooses(&kernel.symbol))
                        && Instant::now() < deadline
                })
            })?;
            for (text, symbol, refusal) in search.sites(&done.outcomes) {
                match refusal {
                    Some(why) => _ = refusals.entry(text).or_insert((symbol, why)),
                    None => _ = placed.insert(text),
                }
            }
            match placed.len() < self.probes.len() && Instant::now() < deadline {
                true => Ok(None),
                false => Err(Error::from(io::Error::from(io::ErrorKind::Interrupted))),
            }
        };
        for file in files {
            let elf = file.elf();
            let mut names = elf.sections().filter_map(|section| section.name().ok());
            if names.any(|name| [".hip_fatbin", ".llvm.offloading"].contains(&name)) {
                container::visit(&File::open(file.handle()).ok()?, &file.path, &mut look, None)
                    .ok()?;
            }
        }
        let texts = self.probes.iter().map(|probe| probe.written.text.as_str());
        let mut refused = texts.filter(|text| !placed.contains(text)).filter_map(|text| {
            let (symbol, why) = refusals.get(text)?;
            Some(format!("the probe `{text}` cannot go into {}: {why}", demangle(symbol)))
        });
        search.complaints().into_iter().next().or_else(|| refused.next())
    }
}
