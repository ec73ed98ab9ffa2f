//! Users' probes in kernels, and the counts for a roofline. `docs/kernel-probes.md` describes them.
//!
//! [`Search`] turns them into a plan for each kernel. What the kernel then counts, times what each
//! instruction is known to do, gives the [`results`] and the [`roofline`].

mod foresight;
mod kernel_probe;
mod results;
mod roofline;
mod search;
mod trail;

use latchprof_amdgpu::manifest::{Manifest, Probe};
use latchprof_amdgpu::{CodeObject, Outcome};
use latchprof_notation::{UserProbe, Value};
use latchprof_symbols::demangle;

use self::kernel_probe::KernelProbe;
pub use self::search::Search;
use super::module::Module;
use crate::measures::site;
use crate::store::Part;

/// All that is to go into kernels beside the fixed probes.
#[derive(Default)]
pub struct CustomProbes {
    probes: Vec<KernelProbe>,
    has_roofline: bool,
}

impl CustomProbes {
    /// Fails with a sentence for the user if one of the `probes` asks for what no kernel can give.
    pub fn new(probes: Vec<UserProbe>, has_roofline: bool) -> Result<Self, String> {
        let probes = probes.into_iter().map(KernelProbe::new).collect::<Result<_, _>>()?;
        Ok(Self { probes, has_roofline })
    }

    /// The probes that a file was instrumented with.
    fn of_manifest(manifest: &Manifest) -> Result<Self, String> {
        let read = |text: &String| text.parse().map_err(|_| format!("`{text}` cannot be read"));
        Self::new(manifest.texts.iter().map(read).collect::<Result<_, _>>()?, false)
    }

    /// The fixed probe whose code is most like theirs, and whose self-test so speaks for them.
    pub fn most_alike(&self) -> Probe {
        let values = || self.probes.iter().flat_map(|probe| probe.written.values());
        if self.has_roofline
            || values().any(|value| matches!(value, Value::Lanes | Value::Bytes | Value::Flops))
        {
            Probe::Lanes
        } else if values().any(|value| matches!(value, Value::Time | Value::Argument(..))) {
            Probe::Waves
        } else {
            Probe::Blocks
        }
    }

    /// Whether any of them may go into the kernel with this `symbol`.
    pub fn chooses(&self, symbol: &str) -> bool {
        self.has_roofline || self.probes.iter().any(|probe| probe.chooses(symbol))
    }

    /// Whether a file with this `manifest` was instrumented with all of them.
    pub(super) fn are_all_in(&self, manifest: &Manifest) -> bool {
        let is_in = |probe: &KernelProbe| manifest.texts.contains(&probe.written.text);
        !self.has_roofline && self.probes.iter().all(is_in)
    }

    /// Whether the user has written any of them.
    pub(super) fn has_users(&self) -> bool {
        !self.probes.is_empty()
    }
}

fn note_site(text: &str, symbol: &str, refusal: Option<&str>, part: &Part) {
    let mut writer = part.writer();
    let row = site(text, &demangle(symbol), refusal, &mut writer);
    writer.push(row);
}

/// Writes which kernels of the code object that was last searched have which probes. With a
/// `failure` to load or switch them, none has any.
pub(super) fn note_sites(
    search: &Search,
    outcomes: &[Outcome],
    failure: Option<&str>,
    part: &Part,
) {
    for (text, symbol, refusal) in search.sites(outcomes) {
        note_site(text, &symbol, refusal.as_deref().or(failure), part);
    }
}

/// Writes which kernels of an instrumented file have which probes.
pub(super) fn note_built_in(search: &Search, manifest: &Manifest, part: &Part) {
    for (id, text) in (0..).zip(&manifest.texts) {
        for kernel in manifest.kernels.iter().filter(|kernel| kernel.planned.contains(&id)) {
            search.found_built_in(text);
            note_site(text, &kernel.symbol, None, part);
        }
    }
}

/// Writes what the probes of `module` have found. They are those that were `asked` for, unless the
/// program's file had its own.
pub(super) fn write(asked: &CustomProbes, module: &Module, part: &Part) {
    let Ok(object) = CodeObject::parse(&module.file) else { return };
    if module.is_unsettled {
        part.writer().warn("Kernels were running when their probes were last read, so some results are from an earlier reading, or are missing.");
    }
    if module.is_built_in() {
        match CustomProbes::of_manifest(&module.manifest) {
            Ok(own) => results::write(&own, module, &object, part),
            Err(why) => part.writer().warn(format!("A file's probes give no results: {why}.")),
        }
    } else if !module.switches.is_empty() {
        results::write(asked, module, &object, part);
        roofline::write(asked, module, &object, part);
    }
}
