//! Naming locations while the recording runs, so that a run needs no binary once it is written.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use latchprof_inject::Process;
use latchprof_run::tables::Frame;

use crate::code::{Binary, FileAddress, SourceFrame, Symbols};
use crate::store::Part;
use crate::workers::spawn;

/// When the recorder has grown past this, all debug information is dropped and read again.
const MEMORY_BUDGET_KIB: u32 = 190 << 10;
const CHECK_MEMORY_EVERY: usize = 16;
const MAX_OPEN_BINARIES: usize = 200;

pub struct Unnamed {
    pub part: Arc<Part>,
    pub location_id: i64,
    pub binary: Arc<Binary>,
    pub address: FileAddress,
}

/// Dropping it waits until every sender is gone and all that they sent is named.
pub struct Namer(Option<JoinHandle<()>>);

impl Namer {
    pub fn start() -> io::Result<(Self, Sender<Unnamed>)> {
        let (sender, queue) = mpsc::channel::<Unnamed>();
        let thread = spawn("name", move || {
            let mut loaded = HashMap::new();
            let mut floor_kib = 0;
            for (count, unnamed) in queue.iter().enumerate() {
                if unnamed.binary.was_overwritten() {
                    continue;
                }
                // If dropping them did not help last time, something else has the memory.
                let too_big =
                    || resident_kib() > MEMORY_BUDGET_KIB.max(floor_kib + MEMORY_BUDGET_KIB / 4);
                if count % CHECK_MEMORY_EVERY == 0
                    && (loaded.len() > MAX_OPEN_BINARIES || too_big())
                {
                    loaded.clear();
                    // SAFETY: no preconditions.
                    unsafe { libc::malloc_trim(0) };
                    floor_kib = resident_kib();
                }
                let symbols = loaded
                    .entry(Arc::as_ptr(&unnamed.binary))
                    .or_insert_with(|| Symbols::load(unnamed.binary.clone()));
                name(&unnamed, symbols);
            }
        })?;
        Ok((Self(Some(thread)), sender))
    }
}

impl Drop for Namer {
    fn drop(&mut self) {
        // Had it failed, locations would be left with their module and address.
        let _ = self.0.take().map(JoinHandle::join);
    }
}

fn resident_kib() -> u32 {
    Process::own().status().ok().and_then(|status| status.numbers("VmRSS").next()).unwrap_or(0)
}

fn name(unnamed: &Unnamed, symbols: &Symbols) {
    let frames = symbols.frames(unnamed.address);
    let mut callee = symbols.callee(unnamed.address);
    let stripped_file = symbols.stripped_file(unnamed.address);
    let mut writer = unnamed.part.writer();
    writer.info.stripped_files.extend(stripped_file);
    if let Some(warning) = symbols.warning() {
        writer.warn(warning);
    }
    for (SourceFrame { function, file, line }, depth) in frames.into_iter().zip(0..) {
        let (function, file) = (writer.name(&function), file.map(|file| writer.name(&file)));
        let callee = callee.take().map(|callee| writer.name(&callee));
        writer.push(Frame {
            location_id: unnamed.location_id,
            depth,
            function,
            file,
            line: line.map(i64::from),
            callee,
        });
    }
}
