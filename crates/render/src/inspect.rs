//! The kernels in a file, for `inspect`.

use latchprof_amdgpu::isa::Class;
use latchprof_amdgpu::{Limit, Survey};
use latchprof_symbols::demangle;
use serde::Serialize;
use serde_json::{Value, json};

use crate::WIDTH;
use crate::back_end::text::{paragraph, table};
use crate::document::{Cell, Row, Table};
use crate::names::{printable, shorten};
use crate::streamed::Streamed;
use crate::units::{bytes, count};

/// With more kernels than these, each has just its row.
const MOST_IN_DETAIL: usize = 4;
const MOST_BLOCKS: usize = 40;

fn limit(limit: Limit) -> &'static str {
    match limit {
        Limit::Hardware => "hardware",
        Limit::Vgprs => "vgprs",
        Limit::Sgprs => "sgprs",
        Limit::Lds => "lds",
    }
}

fn kernel_json(kernel: &Survey) -> Value {
    let descriptor = &kernel.descriptor;
    let mix = |mix: [u32; 8]| Class::ALL.map(Class::name).into_iter().zip(mix).collect::<Value>();
    let blocks = kernel.blocks.as_ref().ok().map(|blocks| {
        let offsets = |places: &[usize]| places.iter().map(|&place| blocks[place].offset).collect::<Value>();
        let rows = blocks.iter().map(|block| json!({ "offset": block.offset, "instructions": block.instructions, "successors": offsets(&block.successors) }));
        rows.collect::<Value>()
    });
    json!({
        "name": demangle(&kernel.symbol),
        "symbol": kernel.symbol,
        "target": kernel.target,
        "features": kernel.features,
        "vgprs": kernel.vgprs,
        "agprs": kernel.agprs,
        "sgprs": kernel.sgprs,
        "lds_bytes": descriptor.lds_bytes(),
        "scratch_bytes": descriptor.scratch_bytes(),
        "waves_per_simd": kernel.occupancy.map(|fit| fit.waves),
        "limited_by": kernel.occupancy.map(|fit| limit(fit.limit)),
        "wave_size": descriptor.wave_size(),
        "workgroup_size": kernel.workgroup_size,
        "descriptor": descriptor.0.iter().map(|byte| format!("{byte:02x}")).collect::<String>(),
        "instructions": kernel.instructions(),
        "mix": kernel.mix.map(mix),
        "blocks": blocks,
    })
}

/// For programs.
pub fn inspect_json(kernels: &[Survey], warnings: &[String]) -> String {
    #[derive(Serialize)]
    struct Document<'a, K> {
        schema: u32,
        warnings: &'a [String],
        kernels: K,
    }
    let kernels = Streamed(|| kernels.iter().map(kernel_json));
    serde_json::to_string(&Document { schema: 1, warnings, kernels }).expect("it is plain data")
        + "\n"
}

fn known(number: Option<u32>) -> Cell {
    Cell::known(number, |number| Cell::Count(number.into()))
}

fn row(kernel: &Survey) -> Row {
    let waves = Cell::known(kernel.occupancy, |occupancy| {
        let limit = match occupancy.limit {
            Limit::Hardware => "",
            Limit::Vgprs => "v ",
            Limit::Sgprs => "s ",
            Limit::Lds => "lds ",
        };
        Cell::Marked(limit, Cell::Count(occupancy.waves.into()).into(), "")
    });
    let cells = [
        known(kernel.vgprs),
        known(kernel.sgprs),
        known(Some(kernel.descriptor.lds_bytes())),
        known(Some(kernel.descriptor.scratch_bytes())),
        waves,
        known(kernel.instructions()),
    ];
    Row::named(demangle(&kernel.symbol), cells)
}

fn detail(kernel: &Survey) -> String {
    let descriptor = &kernel.descriptor;
    let mut text = format!("\n{}\n", shorten(&demangle(&kernel.symbol), WIDTH));
    let mut facts = vec![
        format!("waves of {}", descriptor.wave_size()),
        format!("workgroups of up to {}", count(kernel.workgroup_size.into())),
        format!("{} AGPRs", known(kernel.agprs)),
        format!("{} user SGPRs", descriptor.user_sgprs()),
    ];
    facts.extend(
        (descriptor.kernarg_bytes() > 0)
            .then(|| format!("{} of arguments", bytes(descriptor.kernarg_bytes().into()))),
    );
    facts.extend(
        (descriptor.preloaded_words() > 0)
            .then(|| format!("{} words of them preloaded", descriptor.preloaded_words())),
    );
    facts.extend(descriptor.has_dynamic_stack().then(|| "a dynamic stack".into()));
    text += &paragraph("  Descriptor: ", &facts.join(", "));
    let classes =
        Class::ALL.into_iter().zip(kernel.mix.into_iter().flatten()).filter(|(_, all)| *all > 0);
    let classes: Vec<_> =
        classes.map(|(class, all)| format!("{} {}", count(all.into()), class.name())).collect();
    text.extend(kernel.mix.map(|_| paragraph("  Instructions: ", &classes.join(", "))));
    let blocks = match &kernel.blocks {
        Ok(blocks) => blocks,
        Err(why) => return text + &paragraph("  ", &format!("Its blocks are not known: {why}.")),
    };
    let row = |block: &latchprof_amdgpu::SurveyedBlock| {
        let next: Vec<_> =
            block.successors.iter().map(|&next| format!("{:#x}", blocks[next].offset)).collect();
        let next = if next.is_empty() { "the end".into() } else { next.join(", ") };
        Row::about(
            next,
            [Cell::Words(format!("{:#x}", block.offset)), known(Some(block.instructions))],
        )
    };
    let rows = blocks.iter().take(MOST_BLOCKS).map(row);
    text += &table(&Table::new("goes on to", &["block", "instructions"], rows));
    let more = blocks.len().checked_sub(MOST_BLOCKS).filter(|&more| more > 0);
    text + &more.map_or(String::new(), |more| {
        format!("  … and {} more (JSON has all)\n", count(more as u64))
    })
}

/// For people.
pub fn inspect_text(kernels: &[Survey]) -> String {
    let gpu = |kernel: &Survey| [&[&*kernel.target][..], &kernel.features].concat().join(":");
    let mut by_gpu: Vec<_> = kernels.iter().map(|kernel| (gpu(kernel), kernel)).collect();
    by_gpu.sort_by(|a, b| (a.1.target.len(), &a.0).cmp(&(b.1.target.len(), &b.0)));
    let mut text = String::new();
    for same in by_gpu.chunk_by(|a, b| a.0 == b.0) {
        let plural = if same.len() == 1 { "" } else { "s" };
        text +=
            &format!("{}: {} kernel{plural}\n", printable(&same[0].0), count(same.len() as u64));
        let rows = same.iter().map(|(_, kernel)| row(kernel));
        let headings = ["VGPR", "SGPR", "LDS", "scratch", "waves", "instr."];
        text += &table(&Table::new("kernel", &headings, rows));
        text.extend(
            same.iter()
                .filter(|_| kernels.len() <= MOST_IN_DETAIL)
                .map(|(_, kernel)| detail(kernel)),
        );
        text += "\n";
    }
    if !kernels.is_empty() {
        let mut notes = "Waves are the most in a SIMD; v, s or lds says that VGPRs, SGPRs or LDS \
                         limit them. VGPRs include AGPRs where the two share a file."
            .to_owned();
        if kernels.len() > MOST_IN_DETAIL {
            notes += " For instructions and blocks, choose a kernel with -k and --arch.";
        }
        text += &paragraph("", &notes);
    }
    text
}
