//! Putting a thread's Python frames in the place of the interpreter's own.

use std::sync::Arc;

use latchprof_run::snapshot::Frame;
use latchprof_symbols::is_python_module;
use latchprof_text::file_name;

use crate::python::{Line, Trace};

/// Each call of one of these runs one Python frame, and from 3.11 also the frames that it calls.
const EVALUATORS: [&str; 2] = ["_PyEval_EvalFrameDefault", "PyEval_EvalFrameEx"];

fn is_interpreter(frame: &Frame) -> bool {
    frame.module.as_deref().is_some_and(|path| is_python_module(file_name(path)))
}

/// Whether these native frames are those of a thread that runs Python.
pub fn runs_python(native: &[Arc<Frame>]) -> bool {
    native.iter().any(|frame| EVALUATORS.contains(&&*frame.function))
}

fn frame(line: &Line) -> Arc<Frame> {
    Arc::new(Frame {
        function: line.function.clone(),
        module: None,
        is_preloaded: false,
        file: Some(line.file.clone()).filter(|file| !file.is_empty()),
        line: u32::try_from(line.number).ok().filter(|&number| number > 0),
    })
}

/// The Python frames alone, innermost first.
pub fn alone(trace: &Trace) -> Vec<Arc<Frame>> {
    trace.frames.iter().rev().map(frame).collect()
}

/// One stack, innermost first, from a `native` one and a `trace` of the same moment.
pub fn merged(native: &[Arc<Frame>], trace: &Trace) -> Vec<Arc<Frame>> {
    let python = Vec::from_iter(alone(trace).into_iter().zip(trace.entries.iter().rev()));
    let mut runs = python.split_inclusive(|(_, is_entry)| **is_entry);
    // Python 3.6 to 3.9 has both functions, and one calls the other.
    let has = |name: &&str| native.iter().any(|frame| frame.function == *name);
    let evaluator = EVALUATORS.into_iter().find(has);
    let evaluates = |frame: &Frame| Some(&*frame.function) == evaluator;
    // A cut stack, or a nameless cold part of the evaluator, leaves the runs without their places.
    let is_matched = native.iter().filter(|frame| evaluates(frame)).count() == runs.clone().count();

    let mut merged = Vec::new();
    let python_of = |run: &[(Arc<Frame>, &bool)]| Vec::from_iter(run.iter().map(|it| it.0.clone()));
    for frame in native {
        if is_matched && evaluates(frame) {
            merged.extend(runs.next().into_iter().flat_map(python_of));
        } else if !is_interpreter(frame) {
            merged.push(frame.clone());
        } else if !is_matched {
            // The native callers from here on could only be put in a wrong order.
            break;
        }
    }
    merged.extend(runs.flat_map(python_of));
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stacks are innermost first. `*` marks a Python frame that native code entered.
    fn merge(native: &str, python: &str) -> String {
        let native_frame = |word: &str| {
            let (function, module) = match word {
                "eval" => (EVALUATORS[0], "python3.12"),
                "call" => (word, "python3.12"),
                _ => (word, "libother.so"),
            };
            let module = Some(module.into());
            Arc::new(Frame { function: function.into(), module, ..Frame::default() })
        };
        let line = |word: &str| Line { function: word[..1].into(), file: "a.py".into(), number: 1 };
        let trace = Trace {
            handle: 0,
            system_id: None,
            frames: python.rsplit(' ').map(line).collect(),
            entries: python.rsplit(' ').map(|word| word.ends_with('*')).collect(),
        };
        let frames = merged(&Vec::from_iter(native.split(' ').map(native_frame)), &trace);
        Vec::from_iter(frames.iter().map(|frame| &*frame.function)).join(" ")
    }

    #[test]
    fn a_native_function_that_calls_back_stays_between_its_python_frames() {
        let native = "read call eval call qsort call eval start";
        assert_eq!(merge(native, "a b* c d*"), "read a b qsort c d start");
    }

    #[test]
    fn frames_that_cannot_be_placed_are_not_guessed() {
        assert_eq!(merge("read call qsort eval start", "a b* c d*"), "read a b c d");
        assert_eq!(merge("read", "a*"), "read a");
    }
}
