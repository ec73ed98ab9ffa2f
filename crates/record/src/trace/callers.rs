//! Naming the functions that allocated GPU memory, on a thread of its own.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use latchprof_inject::{Process, open_regular};
use latchprof_loaded_elf::ProcessAddress;
use latchprof_run::tables::Caller;
use latchprof_wire::CallSite;

use crate::code::{Binaries, Binary, FileAddress, SourceFrame, Symbols};
use crate::store::Part;
use crate::workers::spawn;

/// New callers soon become rare, and debug information is dropped once none has come for so long.
const KEEP_SYMBOLS: Duration = Duration::from_secs(2);
/// HIP's header has templates with such names, which pass typed pointers on to the runtime.
const WRAPPERS: [&str; 4] = ["hipMalloc", "hipExtMalloc", "hipHostMalloc", "hipHostAlloc"];

/// A caller whose name is not known yet.
pub struct Unnamed {
    pub caller_id: i64,
    /// Innermost first, each with the path by which its file was loaded. There is at least one.
    pub sites: Vec<(CallSite, PathBuf)>,
}

/// Callers of one process, and where their names go.
pub type Batch = (Process, Arc<Part>, Vec<Unnamed>);

#[derive(Default)]
struct Files {
    binaries: Binaries,
    by_path: HashMap<PathBuf, Option<Arc<Binary>>>,
    symbols: HashMap<*const Binary, Symbols>,
}

fn is_wrapper(function: &str) -> bool {
    let name = function.split_once('<').and_then(|(start, _)| start.rsplit(' ').next());
    name.is_some_and(|name| WRAPPERS.iter().any(|wrapper| name.starts_with(wrapper)))
}

impl Files {
    /// The very file that is mapped at `site`, or the one at `path` if the process or the library is gone.
    fn binary(&mut self, process: Process, site: CallSite, path: &Path) -> Option<Arc<Binary>> {
        let mappings = process.living().mappings().unwrap_or_default();
        let mapping =
            mappings.iter().find(|mapping| mapping.range.contains(&ProcessAddress(site.address)));
        let mapped = mapping.filter(|mapping| mapping.executable).and_then(|mapping| {
            let binary = self.binaries.open(process, mapping)?;
            (binary.bias(mapping) == Some(site.bias)).then_some(binary)
        });
        let by_path = || Binary::new(open_regular(path)?, path.into(), "/".into()).map(Arc::new);
        let sees_our_files = mappings.is_empty() || process.shares_namespace("mnt");
        mapped.or_else(|| {
            self.by_path
                .entry(path.into())
                .or_insert_with(by_path)
                .clone()
                .filter(|_| sees_our_files)
        })
    }

    /// The functions at `site`, innermost first. There is at least one.
    fn frames(
        &mut self,
        process: Process,
        part: &Part,
        (site, path): &(CallSite, PathBuf),
    ) -> Vec<SourceFrame> {
        // A return address may be the start of the next line, or of the next function.
        let address = FileAddress(site.address.wrapping_sub(site.bias).wrapping_sub(1));
        let binary = self.binary(process, *site, path).filter(|binary| !binary.was_overwritten());
        let Some(binary) = binary else {
            let function =
                format!("{}+{:#x}", path.file_name().unwrap_or_default().display(), address.0);
            return vec![SourceFrame { function, file: None, line: None }];
        };
        let symbols = self.symbols.entry(Arc::as_ptr(&binary));
        let symbols = symbols.or_insert_with(|| Symbols::load(binary));
        if let Some(file) = symbols.stripped_file(address) {
            part.writer().info.stripped_files.insert(file);
        }
        symbols.frames(address)
    }

    fn name(&mut self, process: Process, part: &Part, Unnamed { caller_id, sites }: Unnamed) {
        let mut frames = sites.iter().flat_map(|site| self.frames(process, part, site));
        if let Some(SourceFrame { function, file, line }) =
            frames.find(|frame| !is_wrapper(&frame.function))
        {
            let mut writer = part.writer();
            let (function, file) = (writer.name(&function), file.map(|file| writer.name(&file)));
            writer.push(Caller { caller_id, function, file, line: line.map(i64::from) });
        }
    }
}

fn serve(queue: &Receiver<Batch>) {
    while let Ok(first) = queue.recv() {
        let (mut files, mut next) = (Files::default(), Ok::<_, RecvTimeoutError>(first));
        while let Ok((process, part, callers)) = next {
            callers.into_iter().for_each(|caller| files.name(process, &part, caller));
            drop(part);
            next = queue.recv_timeout(KEEP_SYMBOLS);
        }
    }
}

/// Dropping it waits until every sender is gone and all that they sent is named.
pub struct CallerNamer(Option<JoinHandle<()>>);

impl CallerNamer {
    pub fn start() -> io::Result<(Self, Sender<Batch>)> {
        let (sender, queue) = mpsc::channel();
        Ok((Self(Some(spawn("name callers", move || serve(&queue))?)), sender))
    }
}

impl Drop for CallerNamer {
    fn drop(&mut self) {
        // Had it failed, allocations would be left with no caller.
        let _ = self.0.take().map(JoinHandle::join);
    }
}
