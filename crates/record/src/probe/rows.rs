//! What a code object's probes found, as rows.

use latchprof_amdgpu::isa::{Class, Instruction, Role, Space};
use latchprof_amdgpu::manifest::{Counted, KernelProbes};
use latchprof_amdgpu::{CodeAddress, CodeObject, Function};
use latchprof_run::tables::{AccessSite, Block, Wave};

use super::module::Module;
use super::sources::Sources;
use crate::store::Part;

/// A run of instructions of the original `kernel`, from `offset` on.
pub fn original<'a>(
    object: &CodeObject<'a>,
    kernel: &KernelProbes,
    offset: i64,
    count: u32,
) -> Vec<Instruction<'a>> {
    let start = CodeAddress(kernel.original_entry).plus(offset);
    let code = object
        .sections_of_code
        .iter()
        .find_map(|code| code.from(start).filter(|rest| !rest.words.is_empty()));
    let all = code.zip(object.target).into_iter().flat_map(|(code, target)| code.sweep(target));
    all.map_while(Result::ok).take(count as usize).collect()
}

fn leads_to_itself(function: &Function, block: usize) -> bool {
    let (mut is_seen, mut open) = (vec![false; function.blocks.len()], vec![block]);
    while let Some(next) = open.pop().filter(|_| !is_seen[block]) {
        let successors = function.blocks[next].successors.iter();
        open.extend(successors.filter(|&&later| !std::mem::replace(&mut is_seen[later], true)));
    }
    is_seen[block]
}

/// The backward branches that close no loop, as those of blocks that lie out of line, in order.
fn outside_loops(object: &CodeObject, kernel: &KernelProbes) -> Option<Vec<CodeAddress>> {
    let start = CodeAddress(kernel.original_entry).plus(kernel.blocks.first()?.0);
    let function = Function::discover(object.target?, object.function_at(start)?).ok()?;
    let branch = |(place, block): (usize, &latchprof_amdgpu::Block)| {
        let is_backward = block.successors.iter().any(|&next| next <= place);
        (is_backward && !leads_to_itself(&function, place))
            .then(|| function.instructions[block.instructions.end - 1].address)
    };
    Some(function.blocks.iter().enumerate().filter_map(branch).collect())
}

pub fn write(module: &Module, part: &Part) {
    let has_any = module.counts.iter().any(|counts| !counts.is_empty())
        || !module.costs.is_empty()
        || !module.waves.is_empty();
    let Some(object) = CodeObject::parse(&module.file).ok().filter(|_| has_any) else { return };
    let (kernels, sources) = (&module.manifest.kernels, Sources::of(&module.file));
    for (kernel, counts) in
        kernels.iter().zip(&module.counts).filter(|(_, counts)| !counts.is_empty())
    {
        let described = object
            .kernels
            .iter()
            .find(|other| other.descriptor_address.0 == kernel.descriptor_address);
        let wave_size = described.map_or(64, |found| found.descriptor.wave_size()).into();
        let straight = outside_loops(&object, kernel).unwrap_or_default();
        for (&Counted(offset, count, _), &(waves, lanes)) in kernel.blocks.iter().zip(counts) {
            let instructions = original(&object, kernel, offset, count);
            let of = |class| {
                instructions.iter().filter(|instruction| instruction.class() == class).count()
                    as i64
            };
            let target = instructions
                .last()
                .filter(|last| last.role() != Role::Call)
                .and_then(Instruction::target);
            let back_to = target
                .map(|target| target.since(CodeAddress(kernel.original_entry)))
                .filter(|&target| {
                    target <= offset
                        && instructions
                            .last()
                            .is_some_and(|last| straight.binary_search(&last.address).is_err())
                });
            let (lines, mut writer) = (sources.of_block(&instructions), part.writer());
            let [source, last_source] = lines.map(|line| line.map(|line| writer.name(&line)));
            let name = writer.name(&kernel.symbol);
            writer.push(Block {
                name,
                offset,
                instructions: count.into(),
                waves: waves as i64,
                lanes: lanes.map(|lanes| lanes as i64),
                wave_size,
                source,
                last_source,
                back_to,
                is_exit: instructions.last().is_some_and(|last| last.role() == Role::End).into(),
                valu: of(Class::VectorAlu),
                matrix: of(Class::Matrix),
                salu: of(Class::ScalarAlu),
                vmem: of(Class::VectorMemory),
                smem: of(Class::ScalarMemory),
                lds: of(Class::Lds),
                branch: of(Class::Branch),
            });
        }
    }
    for (&(kernel, site), (executions, cost)) in &module.costs {
        let (kernel, (offset, access)) = (&kernels[kernel], &kernels[kernel].sites[site]);
        let Some(instruction) = original(&object, kernel, *offset, 1).pop() else { continue };
        let (line, mut writer) = (sources.at(instruction.address), part.writer());
        let row = AccessSite {
            name: writer.name(&kernel.symbol),
            offset: *offset,
            instruction: writer.name(instruction.mnemonic()),
            source: line.map(|line| writer.name(&line)),
            is_lds: (access.space == Space::Lds).into(),
            executions: *executions as i64,
            lanes: cost.lanes as i64,
            transactions: cost.transactions as i64,
            least_transactions: cost.least as i64,
        };
        writer.push(row);
    }
    for (kernel, wave) in &module.waves {
        let mut writer = part.writer();
        let name = writer.name(&kernels[*kernel].symbol);
        writer.push(Wave {
            name,
            start_ns: wave.start_ns as i64,
            duration_ns: wave.duration_ns as i64,
            place: wave.place.into(),
        });
    }
}
