//! What the frames of a stack say: whose code each is, and which call the thread is in.

use std::sync::Arc;

use latchprof_run::snapshot::Frame;
use latchprof_symbols::{
    Library, is_python_library, is_runtime_module, is_system_module, is_system_source,
};
use latchprof_text::file_name;

/// The module of PyTorch whose functions are its collectives.
const TORCH_DISTRIBUTED: &str = "torch/distributed/distributed_c10d.py";

/// Whose code a frame is, from the most telling to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Author {
    Program,
    Library,
    /// A language's standard library, a tool, or a runtime that waits on its caller's behalf.
    Runtime,
}

pub fn author(frame: &Frame) -> Author {
    let Some(path) = &frame.module else {
        let is_own = |file: &str| !is_python_library(file) && file != "<string>";
        let is_own = frame.file.as_deref().is_some_and(is_own);
        return if is_own { Author::Program } else { Author::Library };
    };
    let module = file_name(path);
    if is_runtime_module(module)
        || frame.is_preloaded
        || is_system(frame)
        || frame.file.as_deref().is_some_and(is_system_source)
    {
        Author::Runtime
    } else if is_python_library(path) || frame.file.is_none() && module.contains(".so") {
        Author::Library
    } else {
        Author::Program
    }
}

/// Whether `frame` is of a language's standard library, or is the program's entry point.
pub fn is_system(frame: &Frame) -> bool {
    let is_standard = |path: &str| is_system_module(file_name(path));
    frame.module.as_deref().is_some_and(|path| frame.function == "_start" || is_standard(path))
}

/// Whether `frame` is known only by its file and address.
pub fn is_nameless(frame: &Frame) -> bool {
    frame.module.is_some() && frame.function.contains("+0x")
}

/// A call in which a thread waits for something outside its process.
#[derive(Clone, Copy)]
pub struct Call {
    /// The place of its frame in the stack. What is inside it changes as the thread spins.
    pub depth: usize,
    pub is_for_gpu: bool,
}

fn is_opencl(frame: &Frame) -> bool {
    matches!(frame.function.as_bytes(), [b'c', b'l', b'A'..=b'Z', ..])
        && author(frame) == Author::Runtime
}

/// The outermost call that a program has made to MPI, a GPU's runtime or PyTorch's collectives.
pub fn call(frames: &[Arc<Frame>], is_main: bool) -> Option<Call> {
    let library_of = |frame: &Frame| {
        let library = Library::of_call(frame.function.strip_prefix('P').unwrap_or(&frame.function));
        // A program's own function may have a name like a GPU runtime's, but not like MPI's.
        let is_runtime = is_runtime_module(file_name(frame.module.as_deref()?));
        library.filter(|&library| is_runtime || library == Library::Mpi)
    };
    // A runtime's own threads call its functions too.
    let caller = frames.iter().rposition(|frame| author(frame) != Author::Runtime)?;
    let runs_python = frames.iter().any(|frame| frame.module.is_none());
    let is_torch = |frame: &Frame| match frame.module {
        None => frame.file.as_deref().is_some_and(|file| file.ends_with(TORCH_DISTRIBUTED)),
        Some(_) => (is_main || runs_python) && frame.function.starts_with("c10d::"),
    };
    frames[..caller].iter().enumerate().rev().find_map(|(depth, frame)| {
        let is_for_gpu = match library_of(frame) {
            Some(library) => !matches!(library, Library::Mpi | Library::Rccl),
            None if is_torch(frame) => false,
            None if is_opencl(frame) => true,
            None => return None,
        };
        Some(Call { depth, is_for_gpu })
    })
}

/// The outer frames that all `stacks` share. A function in which they are at different lines is the
/// innermost, and has no line.
pub fn common<'a>(stacks: impl IntoIterator<Item = &'a [Arc<Frame>]>) -> Vec<Arc<Frame>> {
    let mut stacks = stacks.into_iter();
    let mut common = stacks.next().unwrap_or_default().to_vec();
    for stack in stacks {
        let pairs = || common.iter().rev().zip(stack.iter().rev());
        let equal = pairs().take_while(|(one, other)| one == other).count();
        let parting = pairs().nth(equal).map(|(one, other)| (lineless(one), lineless(other)));
        let parting = parting.filter(|(one, other)| one == other).map(|(one, _)| Arc::new(one));
        common.splice(..common.len() - equal, parting);
    }
    common
}

pub fn lineless(frame: &Frame) -> Frame {
    Frame { line: None, ..frame.clone() }
}

/// Where a thread is, in a few words.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// Its innermost frame in the program's own source or, failing that, outside the runtimes.
    pub frame: Option<Arc<Frame>>,
    /// The function of MPI, a GPU's runtime or PyTorch that it has called.
    pub call: Option<String>,
}

impl Place {
    pub(super) fn of(frames: &[Arc<Frame>], is_main: bool) -> Self {
        let call = call(frames, is_main);
        let outside = &frames[call.map_or(0, |call| call.depth + 1)..];
        // With no source lines, a program's `main` says less than the library that it has called.
        let vagueness = |frame: &&Arc<Frame>| {
            (author(frame) != Author::Program || frame.file.is_none(), is_nameless(frame))
        };
        let callers = outside.iter().filter(|frame| author(frame) != Author::Runtime);
        // A runtime's own thread is best known by the function that it was started for.
        let is_entry = |frame: &&Arc<Frame>| {
            !is_system(frame) && !frame.file.as_deref().is_some_and(is_system_source)
        };
        let entry = || outside.iter().rfind(is_entry).or(outside.first());
        let frame = callers.min_by_key(vagueness).or_else(entry).cloned();
        Self { frame, call: call.map(|call| frames[call.depth].function.clone()) }
    }
}
