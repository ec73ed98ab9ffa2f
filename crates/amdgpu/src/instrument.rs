//! A code object with its kernels rewritten.

use rustc_hash::FxHashMap;
use serde_json::value::to_raw_value;

use crate::isa::tables::Tables;
use crate::manifest::{HEADER_BYTES, KernelProbes, Manifest};
use crate::object::grow::{Grown, PAGE};
use crate::object::metadata::Number;
use crate::rewrite::{Moved, Rewritten, rewrite};
use crate::{
    CodeAddress, CodeObject, Descriptor, Error, Family, Insertion, Kernel, Occupancy, Refusal,
    Target,
};

pub(crate) const ENTRY_ALIGNMENT: usize = 256;
/// The GPU fetches this far past the last instruction.
pub(crate) const PREFETCHED_BYTES: usize = 1024;

/// The instruction that pads code.
pub(crate) fn filler(target: &'static Target) -> [u8; 4] {
    let name = if target.family == Family::Gfx9 { "s_nop" } else { "s_code_end" };
    let filler = Tables::of(target).named(name);
    (filler.encoding.leading | filler.number << filler.encoding.opcode.low).to_le_bytes()
}

/// What became of a kernel.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// Without `.kd`.
    pub symbol: String,
    /// Or why it was left as it was.
    pub result: Result<Success, Refusal>,
}

/// A kernel that was rewritten.
#[derive(Clone, Copy, Debug)]
pub struct Success {
    /// Before and after.
    pub occupancy: [Occupancy; 2],
    /// Whether it calls code that is not probed.
    pub has_unprobed_calls: bool,
}

/// The result for a code object.
pub struct Instrumented {
    /// `None` if no kernel was rewritten.
    pub bytes: Option<Vec<u8>>,
    /// For each kernel that was chosen.
    pub outcomes: Vec<Outcome>,
}

/// Its counts of scalar and of vector registers, as the metadata has to state them now.
fn counts(target: &Target, kernel: &Kernel, new: &Rewritten) -> [u32; 2] {
    let sgprs = if new.sgprs > 0 { new.sgprs + target.extra_sgprs() } else { 0 };
    let vgprs =
        match kernel.agprs.filter(|&agprs| agprs > 0 && target.is_unified() && new.vgprs > 0) {
            Some(agprs) => (new.descriptor.plain_vgprs(target).saturating_add(agprs))
                .min(new.descriptor.allocated_vgprs(target)),
            None => new.vgprs,
        };
    let allocated = new.descriptor.allocated_vgprs(target);
    let has_grown = allocated > kernel.descriptor.allocated_vgprs(target);
    // Accumulators that the metadata leaves out may have pushed it into another block.
    let vgprs =
        if has_grown && target.is_unified() && vgprs + 8 <= allocated { allocated } else { vgprs };
    [sgprs.max(kernel.sgprs.unwrap_or(0)), vgprs.max(kernel.vgprs.unwrap_or(0))]
}

/// A code object that is running. The runtime goes on sizing launches by its original registers.
#[derive(Clone, Copy)]
pub(crate) struct Live {
    /// Where it is loaded.
    pub base: u64,
    pub may_lower_occupancy: bool,
}

impl Live {
    /// Workgroups that wait for one another never end unless all fit the GPU at once.
    fn admit(self, kernel: &Kernel, [old, new]: [Occupancy; 2]) -> Result<(), Refusal> {
        if new.waves >= old.waves {
            Ok(())
        } else if kernel.stated.is_cooperative {
            Err(Refusal::Cooperative(old.waves, new.waves))
        } else if self.may_lower_occupancy {
            Ok(())
        } else {
            Err(Refusal::Occupancy(old.waves, new.waves))
        }
    }
}

/// Kernels that have been rewritten, and have no place yet. `K` is what a manifest has of each.
pub(crate) struct Rewriting<'a, K> {
    pub outcomes: Vec<Outcome>,
    target: Option<&'static Target>,
    /// What changes in the metadata.
    numbers: Vec<Number>,
    /// Each with the offset of its counters.
    kernels: Vec<(&'a Kernel<'a>, Moved, Descriptor, u64)>,
    manifest: Manifest<K>,
}

impl<'a, K> Rewriting<'a, K> {
    /// If the object is `live`, they are to be loaded apart from it.
    pub fn of(
        object: &'a CodeObject,
        insertion: Insertion,
        live: Option<Live>,
        is_chosen: impl Fn(&Kernel) -> bool,
        describe: impl Fn(KernelProbes) -> K,
    ) -> Self {
        let (mut outcomes, mut numbers, mut kernels) = (Vec::new(), Vec::new(), Vec::new());
        let (mut described, mut data_bytes) = (Vec::new(), HEADER_BYTES);
        for kernel in object.kernels.iter().filter(|kernel| is_chosen(kernel)) {
            let result =
                rewrite(object, kernel, insertion, kernels.len() as u32).and_then(|mut new| {
                    let target = object.target.ok_or(Refusal::Target)?;
                    let counts @ [sgprs, _] = counts(target, kernel, &new);
                    let sgprs = sgprs.max(kernel.sgprs_in_use(target));
                    let occupancy = [
                        kernel.occupancy(target),
                        Occupancy::of(target, &new.descriptor, sgprs, kernel.workgroup_size),
                    ];
                    if let Some(live) = live {
                        live.admit(kernel, occupancy)?;
                        new.code.pin(target, live.base)?;
                    }
                    let stated =
                        [&kernel.stated.sgprs, &kernel.stated.vgprs].into_iter().zip(counts);
                    numbers.extend(stated.filter_map(|(old, value)| {
                        Some(Number { value, bytes: old.as_ref()?.bytes.clone() })
                    }));
                    let has_unprobed_calls = new.probes.has_unprobed_calls;
                    kernels.push((kernel, new.code, new.descriptor, data_bytes));
                    new.probes.first_counter = data_bytes;
                    data_bytes += 8 * u64::from(new.probes.counters);
                    described.push(describe(new.probes));
                    Ok(Success { occupancy, has_unprobed_calls })
                });
            if !matches!(result, Err(Refusal::Unwanted)) {
                outcomes.push(Outcome { symbol: kernel.symbol.clone(), result });
            }
        }
        let texts =
            if let Insertion::Planned(_, texts) = insertion { texts.into() } else { Vec::new() };
        let probe = insertion.probe();
        let manifest =
            Manifest { version: 1, probe, data_address: 0, data_bytes, kernels: described, texts };
        Self { outcomes, target: object.target, numbers, kernels, manifest }
    }

    /// Adds their code to `bytes`, whose end is at `start`, with the probes' data on the next page
    /// after it. `placed` hears of each one's new descriptor, entry and code.
    pub fn place(
        self,
        start: CodeAddress,
        bytes: &mut Vec<u8>,
        mut placed: impl FnMut(&Kernel, Descriptor, CodeAddress, &Moved),
    ) -> Option<Manifest<K>> {
        let target = self.target.filter(|_| !self.kernels.is_empty())?;
        let padded = |code: &Moved| (4 * code.words.len()).next_multiple_of(ENTRY_ALIGNMENT);
        let code_bytes: usize = self.kernels.iter().map(|(_, code, ..)| padded(code)).sum();
        let data = CodeAddress(
            start.plus((code_bytes + PREFETCHED_BYTES) as i64).0.next_multiple_of(PAGE),
        );
        let filler = filler(target);
        let mut entry = start;
        for (kernel, mut code, descriptor, first_counter) in self.kernels {
            let size = 4 * code.words.len();
            code.place(entry, data, data.plus(first_counter as i64));
            bytes.extend(code.words.iter().flat_map(|word| word.to_le_bytes()));
            bytes.extend(filler.repeat((padded(&code) - size) / 4));
            placed(kernel, descriptor, entry, &code);
            entry = entry.plus(padded(&code) as i64);
        }
        bytes.extend(filler.repeat(PREFETCHED_BYTES / 4));
        Some(Manifest { data_address: data.0, ..self.manifest })
    }
}

/// Puts `insertion` into the kernels that `is_chosen`. One with an empty plan has no outcome.
pub fn instrument<'a>(
    object: &CodeObject,
    insertion: impl Into<Insertion<'a>>,
    is_chosen: impl Fn(&Kernel) -> bool,
) -> Result<Instrumented, Error> {
    if object.manifest().is_some() {
        return Err(Error::Instrumented);
    }
    let as_text = |probes| to_raw_value(&probes).expect("it is plain data");
    let mut all = Rewriting::of(object, insertion.into(), None, is_chosen, as_text);
    let outcomes = std::mem::take(&mut all.outcomes);
    if all.kernels.is_empty() {
        return Ok(Instrumented { bytes: None, outcomes });
    }
    let mut grown = Grown::new(object, std::mem::take(&mut all.numbers))?;
    let (mut moved, mut descriptors) = (FxHashMap::default(), Vec::new());
    let manifest = all.place(grown.address(), &mut grown.bytes, |kernel, mut new, entry, code| {
        new.set_entry_offset(entry.since(kernel.descriptor_address));
        descriptors.push((kernel.descriptor_offset, new));
        moved.insert(kernel.entry, (entry, 4 * code.words.len() as u64));
    });
    for (offset, Descriptor(new)) in descriptors {
        grown.bytes[offset..][..new.len()].copy_from_slice(&new);
    }
    let finish = |manifest: Manifest<_>| {
        let text = serde_json::to_vec(&manifest).expect("it is plain data");
        grown.finish(&moved, manifest.data_bytes, &text)
    };
    Ok(Instrumented { bytes: manifest.map(finish).transpose()?, outcomes })
}
