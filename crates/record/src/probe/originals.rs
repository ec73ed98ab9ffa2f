//! Getting the file of a code object that the target has loaded.

use latchprof_amdgpu::{CodeObject, Kernel, file_of_image, loaded_bytes};
use latchprof_wire::LoadedObject;

use super::agent::{Agent, Failure, Result};

const MOST_BYTES: u64 = 2 << 30;
/// With its headers and the start of its metadata.
const FIRST_BYTES: u64 = 1024;

/// The program may have freed the file, or put another in its place, so what matters of it is held
/// against what is loaded.
fn is_loaded(
    agent: &mut Agent,
    loaded: &LoadedObject,
    file: &[u8],
    is_chosen: &dyn Fn(&Kernel) -> bool,
) -> Result<bool> {
    let Ok(object) = CodeObject::parse(file) else { return Ok(false) };
    let length = object.first_segment_bytes().min(FIRST_BYTES).min(loaded.bytes);
    let first = &file[..file.len().min(length as usize)];
    let mut same = |address: u64, bytes: &[u8]| -> Result<bool> {
        let length = bytes.len() as u64;
        let is_inside = address.saturating_add(length) <= loaded.bytes;
        Ok(is_inside && agent.read_device(loaded, loaded.base + address, length)? == bytes)
    };
    let mut is_same = same(0, first)?;
    for code in object.sections_of_code.iter().filter(|_| object.kernels.iter().any(is_chosen)) {
        is_same = is_same && same(code.start.0, code.words.as_flattened())?;
    }
    Ok(is_same)
}

pub fn file_of(
    agent: &mut Agent,
    loaded: &LoadedObject,
    is_chosen: &dyn Fn(&Kernel) -> bool,
) -> Result<Vec<u8>> {
    match agent.read_host(loaded.file, loaded.file_bytes.min(MOST_BYTES)) {
        Ok(file) if is_loaded(agent, loaded, &file, is_chosen)? => return Ok(file),
        Ok(_) | Err(Failure::Runtime(_)) => {}
        Err(failure) => return Err(failure),
    }
    let start = agent.read_device(loaded, loaded.base, loaded.bytes.min(FIRST_BYTES))?;
    let bytes = loaded_bytes(&start)?.min(loaded.bytes).min(MOST_BYTES);
    Ok(file_of_image(agent.read_device(loaded, loaded.base, bytes)?)?)
}
