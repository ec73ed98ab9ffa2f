//! The source lines of a code object's instructions.

use std::io::Write;

use addr2line::Loader;
use latchprof_amdgpu::CodeAddress;
use latchprof_amdgpu::isa::Instruction;
use latchprof_symbols::is_system_header;

pub struct Sources(Option<Loader>);

impl Sources {
    pub fn of(file: &[u8]) -> Self {
        let load = || {
            let mut copy = tempfile::NamedTempFile::new().ok()?;
            copy.write_all(file).ok()?;
            Loader::new(copy.path()).ok()
        };
        Self(load())
    }

    /// Like `kernel.hip:12`.
    pub fn at(&self, address: CodeAddress) -> Option<String> {
        let (mut frames, mut innermost) = (self.0.as_ref()?.find_frames(address.0).ok()?, None);
        while let Ok(Some(frame)) = frames.next() {
            let Some((file, line @ 1..)) =
                frame.location.and_then(|location| location.file.zip(location.line))
            else {
                continue;
            };
            if !is_system_header(file) {
                return Some(format!("{file}:{line}"));
            }
            innermost = innermost.or(Some(format!("{file}:{line}")));
        }
        innermost
    }

    /// The line that most of some instructions are from, and the last that any is.
    pub fn of_block(&self, instructions: &[Instruction]) -> [Option<String>; 2] {
        let mut lines: Vec<_> =
            instructions.iter().filter_map(|instruction| self.at(instruction.address)).collect();
        let last = lines.last().cloned();
        lines.sort_unstable();
        [lines.chunk_by(String::eq).max_by_key(|same| same.len()).map(|same| same[0].clone()), last]
    }
}
