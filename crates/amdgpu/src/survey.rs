//! What `inspect` says of a kernel.

use crate::isa::{Class, Role};
use crate::{CodeObject, Descriptor, Function, Kernel, Occupancy, Refusal};

/// A basic block.
#[derive(Clone, Debug)]
pub struct SurveyedBlock {
    /// In bytes from the kernel's entry.
    pub offset: i64,
    /// How many it has.
    pub instructions: u32,
    /// By their places among the blocks.
    pub successors: Vec<usize>,
}

/// One kernel. What depends on a GPU that we do not know is `None`.
#[derive(Clone, Debug)]
#[expect(missing_docs)]
pub struct Survey {
    pub symbol: String,
    pub target: String,
    pub features: Vec<&'static str>,
    pub descriptor: Descriptor,
    /// As [`Kernel`] has them, or else as they are allocated.
    pub vgprs: Option<u32>,
    pub agprs: Option<u32>,
    pub sgprs: Option<u32>,
    pub workgroup_size: u32,
    pub occupancy: Option<Occupancy>,
    /// How many instructions each of [`Class::ALL`] has, less the padding at the end.
    pub mix: Option<[u32; Class::ALL.len()]>,
    /// Or why they are not known.
    pub blocks: Result<Vec<SurveyedBlock>, Refusal>,
}

fn mix(object: &CodeObject, kernel: &Kernel) -> Option<[u32; Class::ALL.len()]> {
    let (mut mix, mut nops) = ([0; Class::ALL.len()], 0);
    for instruction in kernel.code?.sweep(object.target?).flatten() {
        match instruction.role() {
            Role::Padding => {}
            _ if instruction.mnemonic() == "s_nop" => nops += 1,
            _ => {
                mix[instruction.class() as usize] += 1;
                mix[Class::Other as usize] += std::mem::take(&mut nops);
            }
        }
    }
    Some(mix)
}

fn blocks(object: &CodeObject, kernel: &Kernel) -> Result<Vec<SurveyedBlock>, Refusal> {
    let function = Function::discover(
        object.target.ok_or(Refusal::Target)?,
        kernel.code.ok_or(Refusal::Entry)?,
    )?;
    let block = |found: crate::Block| SurveyedBlock {
        offset: function.instructions[found.instructions.start].address.since(kernel.entry),
        instructions: found.instructions.len() as u32,
        successors: found.successors,
    };
    Ok(function.blocks.into_iter().map(block).collect())
}

impl Survey {
    /// Of one of `object`'s kernels.
    pub fn of(object: &CodeObject, kernel: &Kernel) -> Self {
        let (target, descriptor) = (object.target, kernel.descriptor);
        Self {
            symbol: kernel.symbol.clone(),
            target: object.target_name.clone(),
            features: object.features(),
            descriptor,
            vgprs: kernel.vgprs.or(target.map(|target| descriptor.allocated_vgprs(target))),
            agprs: kernel.agprs.or(target
                .map(|known| descriptor.allocated_vgprs(known) - descriptor.plain_vgprs(known))),
            sgprs: kernel.sgprs.or(target.map(|target| descriptor.allocated_sgprs(target))),
            workgroup_size: kernel.workgroup_size,
            occupancy: target.map(|target| kernel.occupancy(target)),
            mix: mix(object, kernel),
            blocks: blocks(object, kernel),
        }
    }

    /// How many it has.
    pub fn instructions(&self) -> Option<u32> {
        self.mix.map(|mix| mix.iter().sum())
    }
}
