//! The options that `inspect` and `instrument` share.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use latchprof_amdgpu::{CodeObject, Kernel};
use latchprof_analysis::Filter;
use latchprof_symbols::demangle;
use regex::Regex;

#[derive(clap::Args)]
pub struct KernelChoice {
    /// A HIP or OpenMP program or library, an offload bundle, a kpack archive, or a code object
    pub file: PathBuf,
    /// Only kernels whose symbol or demangled name contains this pattern
    #[arg(short, long, value_name = "REGEX")]
    kernel: Option<Regex>,
    /// Only the code for this GPU, like gfx942 or gfx90a:xnack-
    #[arg(long)]
    arch: Option<String>,
}

/// Says whether a symbol is one that `-k` asks for.
pub fn matcher(kernel: Option<Regex>) -> impl Fn(&str) -> bool {
    let filter = Filter { kernel, ..Filter::default() };
    move |symbol| filter.keeps_kernel(symbol) || filter.keeps_kernel(&demangle(symbol))
}

impl KernelChoice {
    pub fn open(&self) -> Result<File> {
        let (path, context): (&Path, _) =
            (&self.file, || format!("cannot read {}", self.file.display()));
        ensure!(
            path.metadata().with_context(context)?.is_file(),
            "{} is not a plain file",
            path.display()
        );
        File::open(path).with_context(context)
    }

    pub fn test<'a>(&self, object: &CodeObject) -> impl Fn(&Kernel) -> bool + 'a {
        let is_wanted = self.arch.as_ref().is_none_or(|arch| {
            let (arch, features) = (arch.to_ascii_lowercase(), object.features());
            let mut parts = arch.split(':');
            parts.next() == Some(&object.target_name)
                && parts.all(|feature| features.contains(&feature))
        });
        let matches = matcher(self.kernel.clone());
        move |kernel| is_wanted && matches(&kernel.symbol)
    }

    /// `targets` are those of the file's code objects.
    pub fn why_none(&self, targets: &BTreeSet<String>) -> String {
        let known = targets.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        match &self.arch {
            Some(arch) if !targets.contains(&arch.to_ascii_lowercase()) => {
                format!("it has no code for {arch}, only for: {known}")
            }
            _ if self.kernel.is_some() => "none of its kernels matches -k".into(),
            _ => "it has no kernels".into(),
        }
    }
}
