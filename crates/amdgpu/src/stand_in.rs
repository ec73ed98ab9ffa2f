//! Probed kernels to load beside a code object that is running. They use its data and its other
//! functions where those are.

use crate::instrument::{Live, Outcome, Rewriting};
use crate::manifest::{KernelProbes, Manifest};
use crate::object::image::{CODE_START, standalone};
use crate::{CodeAddress, CodeObject, Descriptor, Error, Insertion, Kernel};

/// What a kernel's descriptor has to become.
pub struct Redirection {
    /// Where it is in the original.
    pub address: CodeAddress,
    /// As it is.
    pub old: Descriptor,
    /// But for its entry.
    pub new: Descriptor,
    /// In the stand-in.
    pub entry: CodeAddress,
}

/// A stretch of a stand-in whose instructions are the original's.
#[derive(Clone, Copy, Debug)]
pub struct Copied {
    pub(crate) start: CodeAddress,
    pub(crate) original: CodeAddress,
    pub(crate) bytes: i64,
}

impl Copied {
    /// Adds it to `all`, as more of the last one if it continues that.
    pub(crate) fn append_to(self, all: &mut Vec<Self>) {
        match all.last_mut() {
            Some(last)
                if last.start.plus(last.bytes) == self.start
                    && last.original.plus(last.bytes) == self.original =>
            {
                last.bytes += self.bytes
            }
            _ => all.push(self),
        }
    }

    /// Where in the original an `address` of a stand-in with `all` is from, unless it is in a probe.
    pub fn original_of(all: &[Self], address: CodeAddress) -> Option<CodeAddress> {
        let stretch = all[..all.partition_point(|stretch| stretch.start <= address)].last()?;
        let offset = address.since(stretch.start);
        (offset < stretch.bytes).then(|| stretch.original.plus(offset))
    }
}

/// The kernels, as a code object with no symbols.
pub struct StandIn {
    /// Its file.
    pub bytes: Vec<u8>,
    /// Its data is the stand-in's, and all other addresses are the original's.
    pub manifest: Manifest,
    /// One for each of the manifest's kernels.
    pub redirections: Vec<Redirection>,
    /// What it has of the original's code, by address.
    pub copied: Vec<Copied>,
}

/// For those kernels that `is_chosen` of an object that is loaded at `base`.
pub fn stand_in(
    object: &CodeObject,
    base: u64,
    insertion: Insertion,
    may_lower_occupancy: bool,
    is_chosen: impl Fn(&Kernel) -> bool,
) -> Result<(Option<StandIn>, Vec<Outcome>), Error> {
    let live = Live { base, may_lower_occupancy };
    let mut all =
        Rewriting::<KernelProbes>::of(object, insertion, Some(live), is_chosen, |probes| {
            KernelProbes { inserted: Vec::new(), ..probes }
        });
    let outcomes = std::mem::take(&mut all.outcomes);
    let (mut code, mut redirections, mut copied) = (Vec::new(), Vec::new(), Vec::new());
    let Some(manifest) = all.place(CODE_START, &mut code, |kernel, new, entry, moved| {
        let placed = |it: &Copied| Copied { start: entry.plus(it.start.0 as i64), ..*it };
        copied.extend(moved.copied.iter().map(placed));
        redirections.push(Redirection {
            address: kernel.descriptor_address,
            old: kernel.descriptor,
            new,
            entry,
        })
    }) else {
        return Ok((None, outcomes));
    };
    let bytes = standalone(object, &code, CodeAddress(manifest.data_address), manifest.data_bytes)?;
    Ok((Some(StandIn { bytes, manifest, redirections, copied }), outcomes))
}
