//! A part's sampled stacks, as lists of functions.

use std::path::Path;

use latchprof_run::tables::{CUT_CALLERS, Frame, Location, PYTHON_MODULE, Stack};
use latchprof_run::{Error, Name, Names, Part, Table};
use latchprof_symbols::Library;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::python::Sampled;

/// Libraries and headers whose functions say less about a program than their callers do.
const SYSTEM_MODULES: [&str; 12] = [
    "libc.so",
    "libc-2.",
    "libm.so",
    "libm-2.",
    "libmvec.",
    "libstdc++.",
    "libc++.",
    "libgcc_s.",
    "libgfortran.",
    "libpthread",
    "ld-linux",
    "[vdso]",
];
const SYSTEM_SOURCES: [&str; 3] = ["/usr/include/", "/include/c++/", "/rustc/"];
/// Time in Python's standard library and installed packages goes to the function that called them.
const PYTHON_LIBRARIES: [&str; 5] =
    ["/lib/python2.", "/lib/python3", "/lib64/python", "-packages/", "<frozen "];

/// A library that spins while it waits, so that its processor time is not work.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Spinner {
    Gpu,
    Mpi,
}

impl Spinner {
    fn of(library: Library) -> Option<Self> {
        match library {
            Library::Hip | Library::Cuda | Library::Hsa | Library::Rccl => Some(Self::Gpu),
            Library::Mpi => Some(Self::Mpi),
            Library::RocDecode | Library::RocJpeg => None,
        }
    }
}

/// A function on a stack.
#[derive(Clone, Copy)]
pub struct Entry {
    /// Its name.
    pub function: Name,
    /// The file and line reached in it.
    pub source: Option<(Name, i64)>,
    /// Whether it is in a language's standard library.
    pub is_system: bool,
    pub(crate) spinner: Option<Spinner>,
}

/// All the stacks of one part.
#[derive(Default)]
pub struct CallTree {
    /// What entries refer to.
    pub names: Names,
    nodes: FxHashMap<i64, Stack>,
    /// Innermost first.
    entries: FxHashMap<i64, Vec<Entry>>,
}

impl CallTree {
    /// How many of `part`'s samples have each stack, which is Python's where that is known.
    pub fn samples_by_stack(part: &Part) -> Result<FxHashMap<i64, u64>, Error> {
        let Sampled { mut without_python, python, .. } = Sampled::of(part)?;
        without_python.extend(python);
        Ok(without_python)
    }

    /// Reads them.
    pub fn load(part: &Part) -> Result<Self, Error> {
        let Self { mut names, mut nodes, mut entries } = Self::default();
        let (mut frames, mut locations) = (Vec::<Frame>::new(), Vec::<Location>::new());
        part.scan(Table::Stacks, &mut names, |node: Stack, _| {
            _ = nodes.insert(node.stack_id, node)
        })?;
        part.scan(Table::Locations, &mut names, |location, _| locations.push(location))?;
        part.scan(Table::Frames, &mut names, |frame, _| frames.push(frame))?;

        let is_python = |location: &&Location| {
            location.module.is_some_and(|module| &names[module] == PYTHON_MODULE)
        };
        let in_python: FxHashSet<_> =
            locations.iter().filter(is_python).map(|frame| frame.location_id).collect();
        frames.sort_by_key(|frame| (frame.location_id, frame.depth));
        for Frame { location_id, function, file, line, .. } in frames {
            let is_in = |places: &[&str]| {
                file.map(|file| places.iter().any(|place| names[file].contains(place)))
            };
            let is_system = if in_python.contains(&location_id) {
                is_in(&PYTHON_LIBRARIES).unwrap_or(true)
            } else {
                is_in(&SYSTEM_SOURCES).unwrap_or(&names[function] == CUT_CALLERS)
            };
            entries.entry(location_id).or_default().push(Entry {
                function,
                source: file.zip(line),
                is_system,
                spinner: None,
            });
        }
        for Location { location_id, module, address } in locations {
            let module = module.and_then(|module| {
                Some(Path::new(&names[module]).file_name()?.to_str()?.to_owned())
            });
            let file = module.as_deref().unwrap_or_default();
            let in_system_module = SYSTEM_MODULES.iter().any(|start| file.starts_with(start));
            let spinner = Library::of_module(file).and_then(Spinner::of);
            // Made at run time, or the recorder was killed before it had named it.
            let unnamed = || {
                let name = match (&module, address) {
                    (Some(module), Some(address)) => format!("{module}+{address:#x}"),
                    (module, _) => format!("[{}]", module.as_deref().unwrap_or("unknown")),
                };
                vec![Entry {
                    function: names.intern(&name),
                    source: None,
                    is_system: false,
                    spinner,
                }]
            };
            entries.entry(location_id).or_insert_with(unnamed).iter_mut().for_each(|entry| {
                (entry.is_system, entry.spinner) = (entry.is_system || in_system_module, spinner)
            });
        }
        Ok(Self { names, nodes, entries })
    }

    /// The functions on a stack that are not a standard library's, innermost first. If all are, it
    /// is the innermost alone.
    pub(crate) fn program_stack(&self, stack_id: i64) -> impl Iterator<Item = &Entry> {
        let mut program = self.stack(stack_id).filter(|entry| !entry.is_system).peekable();
        let fallback = self.stack(stack_id).next().filter(|_| program.peek().is_none());
        program.chain(fallback)
    }

    /// The spinning library that a stack is in. MPI's counts over a GPU's runtime.
    pub(crate) fn spinner(&self, stack_id: i64) -> Option<Spinner> {
        self.stack(stack_id).filter_map(|entry| entry.spinner).max()
    }

    /// The functions on a stack, innermost first.
    pub fn stack(&self, stack_id: i64) -> impl Iterator<Item = &Entry> {
        // Parents have lower ids, so not even a damaged table can make this loop.
        let parent = |node: &&Stack| {
            self.nodes.get(&node.parent_id.filter(|&parent| parent < node.stack_id)?)
        };
        std::iter::successors(self.nodes.get(&stack_id), parent)
            .filter_map(|node| self.entries.get(&node.location_id))
            .flatten()
    }
}
