//! The frames that addresses stand for, looked up once for all processes.

use std::collections::BTreeSet;
use std::sync::Arc;

use latchprof_inject::Process;
use latchprof_loaded_elf::ProcessAddress;
use latchprof_run::snapshot::Frame;
use latchprof_text::file_name;
use rustc_hash::FxHashMap;

use crate::code::{AddressSpace, Binary, FileAddress, StackFrame, Symbols};
use crate::job::environment_of;

const MAX_PRELOADED: usize = 64;

/// What is at one address.
#[derive(Clone)]
struct Named {
    /// Innermost first: the inlined functions, and then the one that has the address.
    frames: Vec<Arc<Frame>>,
    /// The imported function that is called there.
    callee: Option<String>,
}

#[derive(Default)]
pub struct Names {
    /// Each keeps its binary alive, so no other gets that address. Damaged files have `None`.
    symbols: FxHashMap<*const Binary, (Arc<Binary>, Option<Symbols>)>,
    named: FxHashMap<(*const Binary, FileAddress), Named>,
    /// The file names in any process's `LD_PRELOAD`.
    preloaded: BTreeSet<String>,
    warnings: BTreeSet<String>,
}

/// Whether two symbols are a library's aliases for one function, like `__open64` and `open`.
fn is_alias(one: &str, other: &str) -> bool {
    let stem = |name| str::trim_start_matches(name, ['_', 'P']).trim_end_matches("64");
    stem(one) == stem(other)
}

impl Names {
    /// Call this before any of the frames of `process` are named.
    pub fn note_preloaded(&mut self, process: Process) {
        let list = environment_of(process).and_then(|value| value("LD_PRELOAD"));
        let paths = list.iter().flat_map(|list| list.split([':', ' '])).take(MAX_PRELOADED);
        self.preloaded.extend(paths.map(|path| file_name(path).into()));
    }

    /// The frames of a stack, innermost first.
    pub fn frames(&mut self, space: &AddressSpace, stack: &[StackFrame]) -> Vec<Arc<Frame>> {
        let mut frames: Vec<Arc<Frame>> = Vec::new();
        for frame in stack {
            let named = self.at(space, frame.address);
            // A function that ends in a jump leaves no frame, but the call to it still names it.
            if let Some((function, inner)) = named.callee.zip(frames.last())
                && !is_alias(&function, &inner.function)
            {
                let frame = Frame { function, file: None, line: None, ..Frame::clone(inner) };
                frames.push(Arc::new(frame));
            }
            frames.extend(named.frames);
        }
        frames
    }

    fn at(&mut self, space: &AddressSpace, address: ProcessAddress) -> Named {
        let place = space.place(address);
        let module = place.as_ref().map(|place| place.mapping.path.to_string_lossy());
        let module = Some(module.unwrap_or_default().into_owned());
        let unknown = || {
            let frame =
                Frame { function: "[unknown]".into(), module: module.clone(), ..Frame::default() };
            Named { frames: vec![Arc::new(frame)], callee: None }
        };
        let Some((binary, address)) = place.and_then(|place| place.in_file) else {
            return unknown();
        };
        let key = (Arc::as_ptr(binary), address);
        if let Some(named) = self.named.get(&key) {
            return named.clone();
        }
        let (_, symbols) = self.symbols.entry(key.0).or_insert_with(|| {
            (binary.clone(), latchprof_panics::catch(|| Symbols::load(binary.clone())))
        });
        let Some(symbols) = symbols else { return unknown() };
        self.warnings.extend(symbols.warning());
        let is_preloaded = self.preloaded.contains(file_name(&binary.path.to_string_lossy()));
        let look_up = || {
            let frames = symbols.frames(address).into_iter().map(|frame| Frame {
                function: frame.function,
                module: module.clone(),
                is_preloaded,
                file: frame.file,
                line: frame.line,
            });
            Named { frames: frames.map(Arc::new).collect(), callee: symbols.callee(address) }
        };
        let named = latchprof_panics::catch(look_up).unwrap_or_else(unknown);
        self.named.insert(key, named.clone());
        named
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.warnings.iter().cloned()
    }
}
