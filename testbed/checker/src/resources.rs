//! The kernel descriptor and the metadata note.

use std::collections::HashMap;

use rmpv::Value;

use crate::elf::{self, Elf, Part, number};
use crate::gpu::Gpu;
use crate::manifest::Manifest;
use crate::preserved::Named;
use crate::usage::Usage;
use crate::{Checked, ensure};

const NOTE_SEGMENT: u64 = 4;
const METADATA_NOTE: u64 = 32;
/// On CDNA the allocation also holds VCC, XNACK_MASK and FLAT_SCRATCH.
const SPECIAL_SGPRS: u32 = 6;
const COUNTS: [&str; 2] = [".sgpr_count", ".vgpr_count"];

pub struct Descriptor {
    address: u64,
    bytes: [u8; 64],
}

impl Descriptor {
    pub fn of(elf: &Elf, kernel: &str) -> Checked<Self> {
        let read = || {
            let address = *elf.symbols.get(&format!("{kernel}.kd"))?.first()?;
            Some(Self { address, bytes: *elf.loaded_at(address)?.first_chunk()? })
        };
        read().ok_or_else(|| "there is no descriptor".into())
    }

    fn bits(&self, byte: u64, first: u32, count: u32) -> u32 {
        number(&self.bytes, byte, 4).unwrap_or(0) as u32 >> first & ((1 << count) - 1)
    }

    pub fn entry(&self) -> u64 {
        self.address.wrapping_add(number(&self.bytes, 16, 8).unwrap_or(0))
    }

    pub fn wave_size(&self) -> u32 {
        64 >> self.bits(56, 10, 1)
    }

    /// The first of the registers that a launch fills with the arguments' address, and their size.
    /// Hand-written kernels state that only in their `note`.
    pub fn arguments(&self, note: Option<&Value>) -> Option<(u32, u32)> {
        // The private segment's buffer and the addresses of the packet and the queue come before it.
        let before = [4, 2, 2].into_iter().zip(0..).map(|(size, bit)| size * self.bits(56, bit, 1));
        let bytes = Some(self.bits(8, 0, 31)).filter(|&bytes| bytes > 0);
        let bytes = bytes.or_else(|| stated(note, ".kernarg_segment_size"))?;
        (self.bits(56, 3, 1) == 1).then(|| (before.sum(), bytes))
    }

    pub fn preloads(&self) -> bool {
        self.bits(58, 0, 7) > 0
    }

    fn vgpr_step(&self, gpu: Gpu) -> u32 {
        if gpu.is_unified || self.wave_size() == 32 { 8 } else { 4 }
    }

    fn vgprs(&self, gpu: Gpu) -> u32 {
        (self.bits(48, 0, 6) + 1) * self.vgpr_step(gpu)
    }

    /// Those below the accumulators.
    pub fn plain_vgprs(&self, gpu: Gpu) -> u32 {
        self.vgprs(gpu).min(if gpu.is_unified { 4 * (self.bits(44, 0, 6) + 1) } else { 256 })
    }

    pub fn sgprs(&self, gpu: Gpu) -> u32 {
        if gpu.generation == 9 { 8 * (self.bits(48, 6, 4) + 1) } else { 128 }
    }

    /// With the fields that may change cleared.
    fn rest(&self, gpu: Gpu) -> (u64, [u8; 64]) {
        let mut bytes = self.bytes;
        bytes[16..24].fill(0);
        bytes[44] &= if gpu.is_unified { 0xc0 } else { 0xff };
        bytes[48] &= if gpu.generation == 9 { 0 } else { 0xc0 };
        bytes[49] &= if gpu.generation == 9 { 0xfc } else { 0xff };
        (self.address, bytes)
    }
}

pub fn check_descriptor(gpu: Gpu, old: &Descriptor, new: &Descriptor) -> Checked {
    ensure(old.rest(gpu) == new.rest(gpu), || {
        "the descriptor changed in more than its entry and registers".into()
    })?;
    let counts = [Descriptor::sgprs, Descriptor::vgprs, Descriptor::plain_vgprs];
    let is_kept = counts.iter().all(|count| count(new, gpu) >= count(old, gpu));
    ensure(is_kept, || "the descriptor has fewer registers than it had".into())
}

fn stated(kernel: Option<&Value>, key: &str) -> Option<u32> {
    kernel?[key].as_u64()?.try_into().ok()
}

fn check_metadata_agrees(
    gpu: Gpu,
    [old, new]: [&Descriptor; 2],
    notes: [Option<&Value>; 2],
) -> Checked {
    let kinds = [
        (8, [old, new].map(|own| own.sgprs(gpu))),
        (new.vgpr_step(gpu), [old, new].map(|own| own.vgprs(gpu))),
    ];
    for (key, (step, [had, has])) in COUNTS.into_iter().zip(kinds) {
        let [Some(before), Some(after)] = notes.map(|own| stated(own, key)) else { continue };
        // Hand-written kernels disagree with themselves to begin with.
        let agrees = (before..=has.max(before)).contains(&after)
            && (has == had || after.next_multiple_of(step) >= has);
        ensure(agrees, || {
            format!(
                "the metadata's {key} went from {before} to {after}, the descriptor's from {had} to {has}"
            )
        })?;
    }
    Ok(())
}

/// `notes` are the kernel's entries in the metadata.
pub fn check_room(
    gpu: Gpu,
    both @ [old, new]: [&Descriptor; 2],
    notes: [Option<&Value>; 2],
    usage: &Usage,
    named: Named,
) -> Checked {
    let outside = |kind: char, end: u32| {
        format!("probes name {kind}{}, outside the descriptor's allocation", end - 1)
    };
    ensure(named.vgprs <= new.plain_vgprs(gpu), || outside('v', named.vgprs))?;
    ensure(named.sgprs + SPECIAL_SGPRS <= new.sgprs(gpu), || outside('s', named.sgprs))?;
    if gpu.is_unified {
        let [had, has] = both.map(|own| own.vgprs(gpu) - own.plain_vgprs(gpu));
        let used = usage.accumulators_end.max(stated(notes[0], ".agpr_count").unwrap_or(0));
        let needed = if usage.is_open_ended { had } else { had.min(used) };
        ensure(has >= needed, || format!("the descriptor leaves {has} accumulators of {needed}"))?;
        let is_aliased = used > 0 && usage.whole_vectors.span().end > old.plain_vgprs(gpu);
        let is_moved = old.plain_vgprs(gpu) != new.plain_vgprs(gpu);
        ensure(!(is_aliased && is_moved), || {
            "accumulators that it names as vector registers have moved".into()
        })?;
    }
    let (lanes, wave) =
        (stated(notes[0], ".max_flat_workgroup_size").unwrap_or(1024), old.wave_size());
    let simds = if gpu.generation == 9 || old.bits(48, 29, 1) == 1 { 4 } else { 2 };
    let [could, can] = both.map(|own| gpu.waves_with(own.vgprs(gpu), wave));
    let fits = can >= could.min(lanes.div_ceil(wave).div_ceil(simds));
    ensure(fits, || format!("a workgroup of {lanes} no longer fits"))?;
    check_metadata_agrees(gpu, both, notes)
}

/// Its type, its owner and its body.
type Note = (u64, Vec<u8>, Vec<u8>);

fn notes<'a>(elf: &Elf, parts: impl Iterator<Item = &'a Part>) -> Option<Vec<Note>> {
    let mut all = Vec::new();
    for part in parts {
        let mut rest = elf.contents(part)?;
        while !rest.is_empty() {
            let [owner, body] = [number(rest, 0, 4)? as usize, number(rest, 4, 4)? as usize];
            let start = 12 + owner.next_multiple_of(4);
            all.push((
                number(rest, 8, 4)?,
                rest.get(12..12 + owner)?.into(),
                rest.get(start..start + body)?.into(),
            ));
            rest = rest.get(start + body.next_multiple_of(4)..).unwrap_or_default();
        }
    }
    Some(all)
}

#[derive(Default)]
pub struct Metadata {
    /// By symbol, without `.kd`.
    kernels: HashMap<String, Value>,
    /// All else in the notes, with each kernel's symbol in its place.
    rest: Vec<Value>,
}

impl Metadata {
    pub fn of(elf: &Elf) -> Checked<Self> {
        let in_sections = notes(elf, elf.sections.iter().filter(|own| own.kind == elf::NOTES));
        let in_segments = notes(elf, elf.segments.iter().filter(|own| own.kind == NOTE_SEGMENT));
        ensure(in_sections == in_segments, || "sections and segments have different notes".into())?;
        let mut metadata = Self::default();
        for (kind, owner, body) in in_sections.ok_or("the notes are damaged")? {
            if kind != METADATA_NOTE {
                metadata.rest.extend([kind.into(), owner.into(), body.into()]);
                continue;
            }
            let mut whole = rmpv::decode::read_value(&mut &body[..])
                .map_err(|error| format!("the metadata: {error}"))?;
            if let Value::Map(pairs) = &mut whole
                && let Some((_, Value::Array(kernels))) =
                    pairs.iter_mut().find(|own| own.0.as_str() == Some("amdhsa.kernels"))
            {
                for kernel in kernels {
                    let symbol =
                        kernel[".symbol"].as_str().unwrap_or("").trim_end_matches(".kd").to_owned();
                    metadata
                        .kernels
                        .insert(symbol.clone(), std::mem::replace(kernel, symbol.into()));
                }
            }
            metadata.rest.push(whole);
        }
        Ok(metadata)
    }

    pub fn kernel(&self, symbol: &str) -> Option<&Value> {
        self.kernels.get(symbol)
    }

    /// Only the counts of registers may differ, and only those of rewritten kernels.
    pub fn check_is_kept(&self, new: &Self, manifest: &Manifest) -> Checked {
        ensure(self.rest == new.rest, || "the metadata changed outside its kernels".into())?;
        for (symbol, before) in
            self.kernels.iter().filter(|(symbol, own)| new.kernel(symbol) != Some(own))
        {
            let is_alike = |(one, other): (&(Value, Value), &(Value, Value))| {
                one == other
                    || one.0 == other.0
                        && other.1.is_u64()
                        && one.0.as_str().is_some_and(|key| COUNTS.contains(&key))
            };
            let is_kept =
                before.as_map().zip(new.kernel(symbol).and_then(Value::as_map)).is_some_and(
                    |(one, other)| one.len() == other.len() && one.iter().zip(other).all(is_alike),
                );
            let is_rewritten = manifest.kernels.iter().any(|own| own.symbol == *symbol);
            ensure(is_kept && is_rewritten, || {
                format!("the metadata of {symbol} changed in more than its registers")
            })?;
        }
        Ok(())
    }
}
