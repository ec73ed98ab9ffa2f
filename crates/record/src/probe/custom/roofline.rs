//! A kernel's operations and bytes, from the counts of its blocks.

use std::collections::BTreeMap;

use latchprof_amdgpu::isa::{Amount, Class, Instruction};
use latchprof_amdgpu::manifest::Counted;
use latchprof_amdgpu::{CodeObject, Need};
use latchprof_run::tables::KernelWork;

use super::CustomProbes;
use crate::probe::module::Module;
use crate::probe::rows::original;
use crate::store::Part;

/// Each [`KernelWork::quantity`] that `instruction` adds to, with its precision and its amount.
fn quantities(
    instruction: &Instruction,
) -> impl Iterator<Item = (&'static str, Option<&'static str>, Amount)> + use<> {
    let class = instruction.class();
    let unit = if class == Class::Matrix { KernelWork::MATRIX } else { KernelWork::PLAIN };
    let bytes = instruction.bytes().map(|amount| match class {
        _ if amount == Amount::Unknown => (KernelWork::UNSIZED, None, Amount::EachWave(1)),
        Class::Lds => (KernelWork::LDS_BYTES, None, amount),
        Class::ScalarMemory => (KernelWork::SCALAR_BYTES, None, amount),
        _ => (KernelWork::VECTOR_BYTES, None, amount),
    });
    instruction.arithmetic().map(move |it| (unit, Some(it.precision), it.amount)).chain(bytes)
}

/// What a roofline has to know of `instruction`.
pub(super) fn need(instruction: &Instruction) -> Need {
    let need = |(_, _, amount)| match amount {
        Amount::EachLane(_) => Need::Lanes,
        Amount::EachWave(_) | Amount::Unknown => Need::Waves,
    };
    quantities(instruction).map(need).max().unwrap_or_default()
}

/// Writes the work of each kernel of `module` that has run, if `custom` has a roofline.
pub fn write(custom: &CustomProbes, module: &Module, object: &CodeObject, part: &Part) {
    let kernels = module.manifest.kernels.iter().zip(&module.counts);
    for (kernel, counts) in kernels.filter(|(_, counts)| custom.has_roofline && !counts.is_empty())
    {
        let mut sums = BTreeMap::<_, f64>::new();
        for (&Counted(offset, length, _), &(waves, lanes)) in kernel.blocks.iter().zip(counts) {
            if kernel.entry_block == Some(offset) {
                sums.insert((KernelWork::WAVES, None), waves as f64);
            }
            for instruction in original(object, kernel, offset, length) {
                for (quantity, precision, amount) in quantities(&instruction) {
                    let sum = sums.entry((quantity, precision)).or_default();
                    *sum += amount.of(waves, lanes).unwrap_or(0.0);
                }
            }
        }
        let mut writer = part.writer();
        for ((quantity, precision), amount) in sums.into_iter().filter(|&(_, amount)| amount > 0.0)
        {
            let row = KernelWork {
                name: writer.name(&kernel.symbol),
                quantity: writer.name(quantity),
                precision: precision.map(|precision| writer.name(precision)),
                amount,
            };
            writer.push(row);
        }
    }
}
