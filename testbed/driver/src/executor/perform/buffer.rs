//! The addresses of a buffer instruction, and which of them are within its resource.

use crate::executor::instruction::{Access, Resource};
use crate::executor::wave::{Lanes, Wave, lanes_of};
use crate::executor::{field, is_set};

/// RDNA's `OOB_SELECT` for a buffer whose size is in bytes.
const OOB_SELECT_RAW: u32 = 3;

/// Turns the lanes' `offsets` into addresses, and returns the active lanes that are in range.
pub fn locate(
    access: &Access,
    resource: Resource,
    offsets: &mut Lanes,
    wave: &Wave,
) -> Result<u64, String> {
    let word = |index: u32| wave.scalars[(resource.first_sgpr + index) as usize];
    check_is_raw(resource, word(1), word(3))?;
    let base = u64::from(word(0)) | u64::from(field(word(1), 0, 16)) << 32;
    let (size, scalar_offset) = (u64::from(word(2)), wave.get(access.base));
    let mut in_range = 0;
    for lane in lanes_of(wave.exec()) {
        let offset = u64::from((offsets[lane] as u32).wrapping_add(access.offsets[0] as u32));
        if offset >= size {
            continue;
        }
        // GPUs differ on whether the scalar offset and the later bytes count towards the range.
        if offset + scalar_offset + access.action.bytes() as u64 > size {
            return Err(format!("lane {lane} is only partly outside its buffer of {size} bytes"));
        }
        offsets[lane] = base + scalar_offset + offset;
        in_range |= 1 << lane;
    }
    Ok(in_range)
}

fn check_is_raw(resource: Resource, second: u32, fourth: u32) -> Result<(), String> {
    let is_cdna = resource.isa.is_cdna();
    // With CDNA's cache swizzle, the stride is a hint that changes no address.
    let is_hint = is_cdna && field(second, 30, 2) == 1;
    let format = if is_cdna { field(fourth, 15, 4) } else { field(fourth, 12, 6) };
    let problems = [
        (field(second, 16, 16) != 0 && !is_hint, "a stride or a swizzle"),
        (is_set(fourth, 23), "ADD_TID_ENABLE"),
        (format == 0, "no format"),
        (field(fourth, 30, 2) != 0, "the type of an image"),
        (!is_cdna && field(fourth, 28, 2) != OOB_SELECT_RAW, "an OOB_SELECT other than 3"),
    ];
    match problems.iter().find(|(applies, _)| *applies) {
        Some((_, problem)) => Err(format!("unsupported buffer resource with {problem}")),
        None => Ok(()),
    }
}
