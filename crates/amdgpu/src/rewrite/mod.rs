//! Moving one kernel, and putting probes into it on the way.

pub(crate) mod assembler;
mod blocks;
mod borrowing;
mod callees;
mod direct;
mod junctions;
mod layout;
mod liveness;
mod per_wave;
mod planned;
mod points;
mod spares;
mod squeezed;
mod trace;

use self::assembler::{Assembler, Snippet};
pub use self::layout::Moved;
use self::points::Unit;
use self::spares::Spares;
use crate::isa::Role;
use crate::manifest::{KernelProbes, Probe};
use crate::{
    CodeAddress, CodeObject, Descriptor, Ending, Function, Insertion, Kernel, Refusal, Target,
};

/// With preloaded arguments, a kernel's own code starts here. Old firmware runs a stub before it.
const PRELOAD_STUB_BYTES: i64 = 256;

pub struct Rewritten {
    pub code: Moved,
    pub descriptor: Descriptor,
    /// One more than the highest of each kind that probes use.
    pub sgprs: u32,
    pub vgprs: u32,
    pub probes: KernelProbes,
}

/// A kernel and the functions that move with it, and what is to go into them.
struct Job<'a> {
    target: &'static Target,
    wave_size: u32,
    entry: CodeAddress,
    /// The kernel first.
    units: Vec<Unit<'a>>,
    prologue: Snippet,
    probes: KernelProbes,
}

impl Job<'_> {
    fn assembler(&self) -> Assembler {
        let mut vector_exec_writers = self.units.iter().map(|unit| unit.has_vector_exec_writer);
        Assembler::new(self.target, self.wave_size, vector_exec_writers.any(|has| has))
    }

    fn offset(&self, address: CodeAddress) -> i64 {
        address.since(self.entry)
    }

    /// Puts a probe at each of the kernel's exits. There every register is free, once what is in
    /// flight has landed.
    fn at_exits(&mut self, probe: impl FnOnce(&mut Assembler)) {
        let mut assembler = self.assembler();
        assembler.wait_for_all();
        if self.units.iter().any(|unit| unit.has_matrix) {
            assembler.wait_for_matrix_units();
        }
        probe(&mut assembler);
        let (snippet, kernel) = (assembler.finish(), &mut self.units[0]);
        for place in kernel.exits.clone() {
            kernel.insert(place, snippet.clone());
        }
    }
}

/// The stub is copied as it is, so it must lead only to the kernel's own code.
fn check_stub(target: &Target, kernel: &Kernel) -> Result<(), Refusal> {
    let body = kernel.entry.plus(PRELOAD_STUB_BYTES);
    let stub = Function::discover(target, kernel.code.ok_or(Refusal::Entry)?.until(body))?;
    match stub
        .instructions
        .iter()
        .find(|found| matches!(found.role(), Role::GetPc | Role::SetPc | Role::SwapPc | Role::Call))
    {
        Some(found) => Err(Refusal::Unmovable(found.address, found.mnemonic())),
        None => Ok(()),
    }
}

/// `number` is the kernel's place in the manifest.
pub fn rewrite(
    object: &CodeObject,
    kernel: &Kernel,
    insertion: Insertion,
    number: u32,
) -> Result<Rewritten, Refusal> {
    let target = object.target.ok_or(Refusal::Target)?;
    let whole = kernel.code.ok_or(Refusal::Entry)?;
    let mut code = whole;
    if kernel.descriptor.preloaded_words() > 0 {
        check_stub(target, kernel)?;
        code = whole.from(kernel.entry.plus(PRELOAD_STUB_BYTES)).ok_or(Refusal::Entry)?;
    }
    let function = Function::discover(target, code)?;
    if let Some(block) = function.blocks.iter().find(|block| block.ending == Ending::Return) {
        return Err(Refusal::ComputedJump(
            function.instructions[block.instructions.end - 1].address,
        ));
    }
    let probe = insertion.probe();
    let (units, has_unprobed_calls) = callees::gather(object, target, function, probe)?;
    let mut spares = Spares::of(target, kernel, &units, has_unprobed_calls);
    let probes = KernelProbes {
        symbol: kernel.symbol.clone(),
        descriptor_address: kernel.descriptor_address.0,
        original_entry: kernel.entry.0,
        has_unprobed_calls,
        ..Default::default()
    };
    let (wave_size, entry) = (kernel.descriptor.wave_size(), kernel.entry);
    let mut job = Job { target, wave_size, entry, units, prologue: Snippet::default(), probes };
    if let Insertion::Planned(planner, _) = insertion {
        let instructions = job.units.iter().flat_map(|unit| &unit.function.instructions);
        let plan = planner(kernel, &Vec::from_iter(instructions.copied()));
        if plan.is_empty() {
            return Err(Refusal::Unwanted);
        }
        planned::put_in(&mut job, &mut spares, kernel, &plan, number)?;
    }
    match probe {
        Probe::None | Probe::Custom => {}
        Probe::Blocks => blocks::put_in(&mut job, &mut spares)?,
        Probe::Lanes => direct::put_in_lanes(&mut job, &mut spares)?,
        Probe::Waves => trace::put_in_waves(&mut job, &mut spares, number)?,
        Probe::Memory => trace::put_in_memory(&mut job, &mut spares, number)?,
    }
    let code = layout::lay_out(&job, whole.until(code.start).words)?;
    let probes = KernelProbes { inserted: code.inserted.clone(), ..job.probes };
    Ok(Rewritten {
        code,
        descriptor: spares.descriptor(),
        sgprs: spares.sgprs_end,
        vgprs: spares.vgprs_end,
        probes,
    })
}
