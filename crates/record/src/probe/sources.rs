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
        let own = self.lines_at(address).find(|(file, _)| !is_system_header(file));
        let (file, line) = own.or_else(|| self.lines_at(address).next())?;
        Some(format!("{file}:{line}"))
    }

    /// The file and line of the instruction at `address`, and then those of each call that it is inlined by.
    pub fn lines_at(&self, address: CodeAddress) -> impl Iterator<Item = (&str, u32)> {
        let mut frames = self.0.as_ref().and_then(|loader| loader.find_frames(address.0).ok());
        let frames = std::iter::from_fn(move || frames.as_mut()?.next().ok()?);
        let lines = frames.filter_map(|frame| frame.location.and_then(|it| it.file.zip(it.line)));
        lines.filter(|&(_, line)| line > 0)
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
