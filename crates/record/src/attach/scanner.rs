//! Watching a process from outside until it has something for the agent to trace.

use std::cell::RefCell;
use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;

use latchprof_inject::{Mapping, Process};
use latchprof_loaded_elf::{Image, Memory, ProcessAddress};
use latchprof_wire::{
    GPU_LIBRARIES, KOKKOS_LIBRARIES, PYTORCH_LIBRARY, is_exempt_caller, is_traced_by_default,
    matches_patterns,
};
use rustc_hash::FxHashMap;

use crate::Tracing;

const PAGE_BYTES: usize = 4096;
/// A longer name of a function is matched by its beginning.
const MAX_NAME_BYTES: u64 = 4096;
/// Every library of markers defines this.
const MARKER: &std::ffi::CStr = c"roctxRangePushA";

/// Why a process is worth entering, from the weakest reason to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// It cannot be looked into. An attempt to enter does not touch it, and says why.
    Unknown,
    /// It calls or has a function that the user named.
    AskedFor,
    /// It has a GPU runtime, MPI, Kokkos, markers, or a function for a probe.
    Known,
}

/// A process's memory, read a page at a time, since a library has thousands of imports.
struct Pages {
    process: Process,
    read: RefCell<FxHashMap<u64, Option<Box<[u8; PAGE_BYTES]>>>>,
}

impl Memory for Pages {
    fn bytes<const N: usize>(&self, address: ProcessAddress) -> Option<[u8; N]> {
        let offset = address.0 as usize % PAGE_BYTES;
        if offset + N > PAGE_BYTES {
            return self.process.bytes(address);
        }
        let (start, mut read) = (address.0 - offset as u64, self.read.borrow_mut());
        let page = read
            .entry(start)
            .or_insert_with(|| self.process.bytes(ProcessAddress(start)).map(Box::new));
        page.as_ref()?[offset..].first_chunk().copied()
    }
}

/// For one program of one process.
#[derive(Default)]
pub struct Scanner {
    /// How much code the process had mapped at the last look.
    code_kb: Option<u32>,
    /// Where the libraries begin that have been searched once. They may have been half mapped.
    fresh: HashSet<(ProcessAddress, u64)>,
    /// Where the libraries begin that have been searched twice, and are not searched again.
    searched: HashSet<(ProcessAddress, u64)>,
    found: Option<Subject>,
    /// Whether the last look could not see into the process, as none can in the middle of an `exec`.
    pub was_blind: bool,
}

impl Scanner {
    /// What the process has so far. This is quick unless it has loaded something.
    pub fn look(&mut self, process: Process, tracing: &Tracing) -> Option<Subject> {
        let process = process.living();
        let code_kb = process.status().ok()?.numbers("VmLib").next();
        let is_unchanged = code_kb == self.code_kb && self.fresh.is_empty() && !self.was_blind;
        if self.found == Some(Subject::Known) || is_unchanged {
            return self.found;
        }
        self.code_kb = code_kb;
        let was_blind = std::mem::take(&mut self.was_blind);
        let mappings = process.mappings().unwrap_or_default();
        let is_known = |mapping: &Mapping| {
            mapping.is_named(&GPU_LIBRARIES)
                || mapping.is_named(&KOKKOS_LIBRARIES)
                || mapping.is_named(&[PYTORCH_LIBRARY]) && !tracing.omits_operators
        };
        if mappings.iter().any(|mapping| mapping.executable && is_known(mapping)) {
            self.found = Some(Subject::Known);
            return self.found;
        }
        // What a static program links cannot be seen, and ptrace's rules also guard reading memory.
        let loader = mappings.iter().find(|mapping| mapping.is_loader());
        if loader.is_none_or(|loader| process.u32(loader.range.start).is_none()) {
            self.was_blind = true;
            return was_blind.then_some(Subject::Unknown);
        }
        let has_code: HashSet<_> = mappings
            .iter()
            .filter(|mapping| mapping.executable)
            .map(|mapping| mapping.inode)
            .collect();
        let seen_once = std::mem::take(&mut self.fresh);
        for mapping in
            mappings.iter().filter(|mapping| mapping.file_offset == 0 && mapping.inode != 0)
        {
            let key = (mapping.range.start, mapping.inode);
            if !has_code.contains(&mapping.inode) || self.searched.contains(&key) {
                continue;
            }
            if seen_once.contains(&key) { &mut self.searched } else { &mut self.fresh }.insert(key);
            let subject =
                if tracing.functions.has_probes() { Subject::Known } else { Subject::AskedFor };
            let is_chosen = tracing.functions.has_any_in(process, mapping).then_some(subject);
            self.found = self.found.max(search(process, mapping, tracing)).max(is_chosen);
        }
        self.found
    }
}

fn search(process: Process, mapping: &Mapping, tracing: &Tracing) -> Option<Subject> {
    let file = mapping.path.file_name().unwrap_or_default().as_bytes();
    if is_exempt_caller(file)
        || mapping.is_named(&["memfd:latchprof-agent", crate::launch::AGENT_NAME])
    {
        return None;
    }
    let memory = Pages { process, read: RefCell::default() };
    let image = Image::at(&memory, mapping.range.start)?;
    let mut found = image.export(MARKER).map(|_| Subject::Known);
    let (patterns, mut name) = (tracing.patterns(), Vec::new());
    for import in image.imports() {
        let letters = (0..MAX_NAME_BYTES).map_while(|place| memory.bytes(import.name + place));
        name.clear();
        name.extend(letters.map(|[letter]| letter).take_while(|&letter| letter != 0));
        if is_traced_by_default(&name) && !tracing.omits_known_libraries
            || name.starts_with(b"roctx")
        {
            found = Some(Subject::Known);
        } else if matches_patterns(patterns.as_bytes(), &name) {
            found = found.max(Some(Subject::AskedFor));
        }
    }
    found
}
