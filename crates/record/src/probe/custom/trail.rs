//! How near a probe has come to matching, so that one which matches nothing can say why.

use std::collections::BTreeSet;

use latchprof_amdgpu::CodeObject;
use latchprof_amdgpu::isa::Instruction;
use latchprof_notation::{KernelSite, nearest};
use latchprof_symbols::demangle;
use latchprof_text::file_name;

use super::kernel_probe::{KernelProbe, is_file};
use crate::probe::sources::Sources;

fn suggestion(name: Option<impl AsRef<str>>) -> String {
    name.map_or(String::new(), |name| format!("; did you mean `{}`?", name.as_ref()))
}

/// The end of a sentence that suggests one of `mnemonics` in place of `glob`, or nothing.
pub fn nearest_glob<'a>(glob: &str, mnemonics: impl Iterator<Item = &'a str>) -> String {
    let mut candidates = BTreeSet::new();
    for name in mnemonics {
        let stems = name.match_indices('_').map(|(end, _)| &name[..end]).chain([name]);
        candidates.extend(stems.map(|stem| format!("{stem}*")));
        candidates.insert(name.to_owned());
    }
    // A disassembler adds the encoding to some mnemonics.
    let wrong = glob.trim_end_matches("_e32").trim_end_matches("_e64");
    suggestion(nearest(wrong, candidates))
}

/// What one probe has met so far.
#[derive(Default)]
pub struct Trail {
    /// Whether some kernel has taken it, or has refused it for a reason.
    pub has_matched: bool,
    /// Whether it has read an argument whose type is not known.
    pub has_guessed: bool,
    /// Whether some code was instrumented already.
    pub has_met_probes: bool,
    has_code: bool,
    has_name: bool,
    has_kernel: bool,
    nearest_kernel: Option<String>,
    /// The mnemonics of its kernels.
    mnemonics: BTreeSet<&'static str>,
    /// The files that its kernels are from, and the lines that they have of the file that it names.
    files: BTreeSet<String>,
    lines: BTreeSet<u32>,
}

impl Trail {
    /// Notes the names of the kernels of `object`, unless the probe has chosen one already.
    pub fn pass_object(&mut self, probe: &KernelProbe, object: &CodeObject) {
        self.has_code = true;
        if self.has_kernel || self.has_matched {
            return;
        }
        let mut names = BTreeSet::from_iter(self.nearest_kernel.take());
        for kernel in &object.kernels {
            self.has_name |= probe.chooses(&kernel.symbol);
            let whole = demangle(&kernel.symbol);
            let name = whole.split(['(', '<']).next().unwrap_or_default();
            let name = name.rsplit(' ').next().unwrap_or_default();
            // A pattern needs to match only a part of a name.
            names.extend(name.split(['_', ':']).chain([name]).map(String::from));
        }
        self.nearest_kernel = nearest(probe.pattern(), names);
    }

    /// Notes a kernel that the probe has chosen, and in whose `instructions` it matches nothing.
    pub fn pass_kernel<'a>(
        &mut self,
        probe: &KernelProbe,
        instructions: &[Instruction],
        sources: impl Fn() -> &'a Sources,
    ) {
        self.has_kernel = true;
        for instruction in instructions.iter().filter(|_| !self.has_matched) {
            let KernelSite::Lines(file, _) = &probe.site else {
                self.mnemonics.extend(instruction.mnemonics());
                continue;
            };
            for (path, line) in sources().lines_at(instruction.address) {
                self.files.insert(file_name(path).into());
                self.lines.extend(is_file(path, file).then_some(line));
            }
        }
    }

    /// A sentence on why the probe is nowhere, if it has matched nothing.
    pub fn complaint(&self, probe: &KernelProbe) -> Option<String> {
        let why = match &probe.site {
            _ if self.has_matched => return None,
            _ if self.has_met_probes && !self.has_kernel => "code that is instrumented takes no more probes; record the original".into(),
            _ if self.has_name && !self.has_kernel => "its kernels are left out by -k, or are the runtime's own".into(),
            _ if !self.has_code => "there was no code for an AMD GPU that could take it".into(),
            KernelSite::Op(glob) if self.has_kernel => {
                let hint = nearest_glob(glob, self.mnemonics.iter().copied());
                format!("its kernels have no instruction `{glob}`{hint}")
            }
            KernelSite::Lines(..) if self.has_kernel && self.files.is_empty() => {
                "its kernels have no source lines. Compile with -g, and keep a module's file in memory".into()
            }
            KernelSite::Lines(file, wanted) if self.has_kernel => {
                match self.lines.iter().min_by_key(|line| line.abs_diff(*wanted.start())) {
                    Some(line) => format!("no instruction is from those lines. The nearest is from line {line}"),
                    None => {
                        let hint = suggestion(nearest(file_name(file), &self.files));
                        format!("no instruction of its kernels is from {file}{hint}")
                    }
                }
            }
            _ => {
                let hint = suggestion(self.nearest_kernel.as_ref());
                format!("no kernel's name contains `{}`{hint}", probe.pattern())
            }
        };
        let stop = if why.ends_with('?') { "" } else { "." };
        Some(format!("The probe `{}` matches nothing: {why}{stop}", probe.written.text))
    }
}
