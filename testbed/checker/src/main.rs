//! Confirms that rewritten kernels do what the originals did. It shares nothing with the rewriter:
//! all that it knows of an instruction comes from LLVM's disassembly.
//!
//! It prints a line of JSON for each rewritten file. Status 1 means a fault, and 2 that it could
//! not check.

mod elf;
mod gpu;
mod hazards;
mod image;
mod listing;
mod machine;
mod manifest;
mod operation;
mod preserved;
mod resources;
mod usage;
mod walk;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;

use elf::Elf;
use gpu::Gpu;
use listing::Listings;
use manifest::{Manifest, Probed};
use resources::{Descriptor, Metadata};
use usage::Usage;

const USAGE: &str = "usage: testbed-checker [--listing FILE] LLVM-OBJDUMP ORIGINAL REWRITTEN...
FILE has the original's disassembly, for the GPU's default size of wave.";

/// The error says what is wrong.
type Checked<T = ()> = Result<T, String>;

fn ensure(holds: bool, fault: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(fault()) }
}

/// The original or the rewritten code object.
struct Side {
    elf: Elf,
    listings: Listings,
    metadata: Metadata,
}

impl Side {
    fn read(objdump: &Path, path: &Path, section: Option<&'static str>) -> Checked<Self> {
        let elf = Elf::read(path)?;
        let listings = Listings::new(objdump, path, Gpu::of(elf.machine)?, section);
        Ok(Self { metadata: Metadata::of(&elf)?, elf, listings })
    }
}

/// Returns how many of its instructions were matched, and how many ways through inserted code.
fn check_kernel(old: &Side, new: &Side, manifest: &Manifest, own: &Probed) -> Checked<[usize; 2]> {
    let gpu = Gpu::of(old.elf.machine)?;
    let [before, after] = [old, new].map(|side| Descriptor::of(&side.elf, &own.symbol));
    let (before, after) = (before?, after?);
    resources::check_descriptor(gpu, &before, &after)?;
    image::check_entry(&old.elf, &new.elf, &own.symbol, after.entry())?;
    let wave = before.wave_size();
    let (old_code, new_code) = (old.listings.get(wave)?, new.listings.get(wave)?);
    let walk = walk::walk(&old.elf, [old_code, new_code], [&before, &after], manifest, own)?;
    let usage = Usage::of(gpu, &before, &walk);
    let arguments = before.arguments(old.metadata.kernel(&own.symbol));
    let kernel = machine::Kernel { gpu, wave, arguments, usage: &usage, manifest, probed: own };
    let named = preserved::check(&kernel, &walk, new_code)?;
    hazards::check(gpu, &walk, new_code)?;
    let stated = [old, new].map(|side| side.metadata.kernel(&own.symbol));
    resources::check_room(gpu, [&before, &after], stated, &usage, named)?;
    let units = walk.units.iter();
    Ok([
        units.clone().map(|unit| unit.nodes.len()).sum(),
        units.map(|own| own.passages.len()).sum(),
    ])
}

/// Returns whether it is free of faults.
fn check_file(objdump: &Path, old: &Side, path: &Path) -> Checked<bool> {
    let new = Side::read(objdump, path, Some(image::CODE_SECTION))?;
    let manifest = Manifest::of(&new.elf)?;
    let whole = [
        image::check(&old.elf, &new.elf, &manifest),
        old.metadata.check_is_kept(&new.metadata, &manifest),
    ];
    let mut faults: Vec<_> = whole.into_iter().filter_map(Result::err).collect();
    let (mut confirmed, mut instructions, mut stretches) = (0, 0, 0);
    for own in &manifest.kernels {
        match check_kernel(old, &new, &manifest, own) {
            Ok([matched, passed]) => {
                confirmed += 1;
                instructions += matched;
                stretches += passed;
            }
            Err(fault) => faults.push(format!("{fault}, in {}", own.symbol)),
        }
    }
    let summary = json!({
        "file": path.to_string_lossy(),
        "kernels": manifest.kernels.len(),
        "confirmed": confirmed,
        "instructions": instructions,
        "stretches": stretches,
        "faults": faults,
    });
    println!("{summary}");
    Ok(faults.is_empty())
}

fn run(arguments: &[PathBuf]) -> Checked<bool> {
    let (listing, arguments) = match arguments {
        [flag, listing, rest @ ..] if flag.as_os_str() == "--listing" => (Some(listing), rest),
        _ => (None, arguments),
    };
    let [objdump, original, rewritten @ ..] = arguments else { return Err(USAGE.into()) };
    ensure(!rewritten.is_empty(), || USAGE.into())?;
    let old = Side::read(objdump, original, None)?;
    listing.map_or(Ok(()), |path| old.listings.adopt(path))?;
    rewritten.iter().try_fold(true, |all, path| Ok(check_file(objdump, &old, path)? && all))
}

fn main() -> ExitCode {
    match run(&std::env::args_os().skip(1).map(PathBuf::from).collect::<Vec<_>>()) {
        Ok(is_sound) => ExitCode::from(u8::from(!is_sound)),
        Err(error) => {
            eprintln!("checker: {error}");
            ExitCode::from(2)
        }
    }
}
