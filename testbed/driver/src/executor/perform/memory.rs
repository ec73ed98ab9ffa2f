//! Loads, stores and atomics.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use super::{Surroundings, buffer};
use crate::address_space::View;
use crate::executor::instruction::{Access, Action, Operand, Space};
use crate::executor::registers::{M0, Span};
use crate::executor::semantics::memory::{Atomic, Transfer};
use crate::executor::waits::Queue;
use crate::executor::wave::{Lanes, Wave, lanes_of};
use crate::executor::{field, sign_extend};
use crate::kfd::topology::{LDS_APERTURE, SCRATCH_APERTURE};

const LOW_WORD: u64 = u32::MAX as u64;

pub fn scalar_load(
    address: u64,
    narrow: Option<Transfer>,
    result: Operand,
    wave: &mut Wave,
    memory: &mut View,
) -> Result<(), String> {
    if let Operand::Scalar { first, count } = result {
        for word in 0..count {
            let address = (address & !3).wrapping_add(4 * u64::from(word));
            wave.scalars[(first + word) as usize] = memory.read_word(address)?;
        }
    }
    if let Some(Transfer { bytes, is_signed, .. }) = narrow {
        let (first_bit, bits) = (8 * (address as u32 & (4 - bytes as u32)), 8 * bytes as u32);
        let value = field(wave.get(result) as u32, first_bit, bits);
        wave.set(result, if is_signed { sign_extend(value, bits) as u64 } else { value.into() });
    }
    wave.waits.issue(Queue::Scalar, result.span());
    Ok(())
}

pub fn access(access: &Access, wave: &mut Wave, around: &mut Surroundings) -> Result<(), String> {
    let (exec, base) = (wave.exec(), wave.get(access.base));
    let is_narrow = matches!(access.space, Space::Lds | Space::Scratch);
    let address_bits = if is_narrow { LOW_WORD } else { u64::MAX };
    // Read once, since the result may replace them.
    let mut indices: Lanes = [0; 64];
    wave.get_lanes(access.index, &mut indices);
    if let Space::Buffer(resource) = access.space {
        let in_range = buffer::locate(access, resource, &mut indices, wave)?;
        around.counts.add_access(wave.pc, wave.number, access.space, in_range, &indices);
        for lane in lanes_of(exec) {
            let address = (in_range >> lane & 1 != 0).then_some(indices[lane]);
            access_lane(access, 0, lane, address, wave, around)?;
        }
    } else {
        for (part, &offset) in access.offsets.iter().enumerate() {
            let start = base.wrapping_add_signed(offset);
            let addresses = indices.map(|index| start.wrapping_add(index) & address_bits);
            around.counts.add_access(wave.pc, wave.number, access.space, exec, &addresses);
            for lane in lanes_of(exec) {
                access_lane(access, part, lane, Some(addresses[lane]), wave, around)?;
            }
        }
    }
    if let Action::LoadTransposed(_) = access.action {
        wave.require_all_lanes()?;
        transpose(&mut wave.vectors[access.result.vectors()]);
    }

    // A flat instruction counts twice, and its result arrives with the memory that it reached.
    let reaches = |queue| {
        let is_lds = |lane: usize| resolve(access.space, indices[lane]).0 == Space::Lds;
        access.space != Space::Flat
            || lanes_of(exec).any(|lane| is_lds(lane) == (queue == Queue::Lds))
    };
    let result = |queue| if reaches(queue) { access.result.span() } else { Span::default() };
    if matches!(access.space, Space::Lds | Space::Flat) {
        wave.waits.issue(Queue::Lds, result(Queue::Lds));
    }
    if access.space != Space::Lds && access.is_counted {
        wave.waits.issue(Queue::Vector, result(Queue::Vector));
    }
    Ok(())
}

/// With no `address`, the lane is outside its buffer.
fn access_lane(
    access: &Access,
    part: usize,
    lane: usize,
    address: Option<u64>,
    wave: &mut Wave,
    around: &mut Surroundings,
) -> Result<(), String> {
    let bytes = access.action.bytes();
    // Outside a buffer these stand in for memory: they read as zero, and are then forgotten.
    let mut nowhere = [0u64; 2];
    let place = match address.map(|address| resolve(access.space, address)) {
        None => nowhere.as_mut_ptr().cast(),
        Some((Space::Lds, offset)) => within(&mut around.lds, offset, bytes, "LDS")?,
        Some((Space::Scratch, offset)) => {
            let size = wave.scratch.len() / wave.lanes;
            within(&mut wave.scratch[lane * size..][..size], offset, bytes, "scratch")?
        }
        Some((_, address)) => around.memory.locate(address, bytes)?,
    };
    match access.action {
        Action::Load(transfer) | Action::LoadTransposed(transfer) => {
            let first = first_register(access.result) + part * transfer.words() as usize;
            // SAFETY: `place` has the bytes of the transfer.
            unsafe { load(place, transfer, &mut wave.vectors[first..], lane) };
        }
        Action::LoadToLds(_) => {
            let start = u64::from(wave.scalars[M0 as usize]).wrapping_add_signed(access.offsets[0]);
            let target = within(&mut around.lds, start + (lane * bytes) as u64, bytes, "LDS")?;
            // SAFETY: `place` and `target` both have the bytes of the transfer.
            unsafe { place.copy_to(target, bytes) };
        }
        Action::Store(transfer, sources) => {
            // SAFETY: `place` has the bytes of the transfer.
            unsafe { store(place, transfer, &wave.vectors[first_register(sources[part])..], lane) };
        }
        Action::Atomic { atomic, data, expected } => {
            if let Some(address) = address.filter(|it| !it.is_multiple_of(bytes as u64)) {
                return Err(format!("memory fault: an atomic at {address:#x} is misaligned"));
            }
            let [data, expected] = [data, expected].map(|operand| wave.get_lane(operand, lane));
            // SAFETY: `place` has the bytes of the atomic.
            let old = unsafe { update(place, atomic, data, expected) };
            if let Operand::Vector { first, count } = access.result {
                for word in 0..count {
                    wave.vectors[(first + word) as usize][lane] = (old >> (32 * word)) as u32;
                }
            }
        }
    }
    Ok(())
}

/// In each group of 16 lanes, four lanes have loaded a row of 16 halves. Gives each lane a column.
fn transpose(registers: &mut [[u32; 64]]) {
    let loaded = [registers[0], registers[1]];
    let half = |row: usize, lane: usize| {
        let (group, column) = (lane & !15, lane % 16);
        loaded[column / 2 % 2][group + 4 * row + column / 4] >> (column % 2 * 16) & 0xffff
    };
    for (register, row) in registers.iter_mut().zip([0, 2]) {
        *register = std::array::from_fn(|lane| half(row, lane) | half(row + 1, lane) << 16);
    }
}

fn resolve(space: Space, address: u64) -> (Space, u64) {
    match (space, address & !LOW_WORD) {
        (Space::Flat, LDS_APERTURE) => (Space::Lds, address & LOW_WORD),
        (Space::Flat, SCRATCH_APERTURE) => (Space::Scratch, address & LOW_WORD),
        _ => (space, address),
    }
}

fn within(memory: &mut [u8], offset: u64, bytes: usize, name: &str) -> Result<*mut u8, String> {
    let size = memory.len();
    let place = memory.get_mut(offset as usize..offset as usize + bytes).map(<[u8]>::as_mut_ptr);
    place.ok_or_else(|| {
        format!("memory fault: {bytes} bytes at {offset:#x} are outside the {size} of {name}")
    })
}

fn first_register(operand: Operand) -> usize {
    match operand {
        Operand::Vector { first, .. } => first as usize,
        _ => unreachable!("the data of a memory instruction is in vector registers"),
    }
}

/// # Safety
/// `transfer.bytes` can be read at `place`.
unsafe fn load(place: *const u8, transfer: Transfer, registers: &mut [[u32; 64]], lane: usize) {
    if transfer.bytes >= 4 {
        for (word, register) in registers[..transfer.bytes / 4].iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            register[lane] = unsafe { place.cast::<u32>().add(word).read_unaligned() };
        }
        return;
    }
    let mut bytes = [0; 4];
    // SAFETY: the caller's promise, and fewer than four are copied.
    unsafe { place.copy_to(bytes.as_mut_ptr(), transfer.bytes) };
    let mut value = u32::from_le_bytes(bytes);
    if transfer.is_signed {
        value = sign_extend(value, 8 * transfer.bytes as u32) as u32;
    }
    let register = &mut registers[0][lane];
    *register = match transfer.half {
        Some(first_bit) => *register & !(0xffff << first_bit) | (value & 0xffff) << first_bit,
        None => value,
    };
}

/// # Safety
/// `transfer.bytes` can be written at `place`.
unsafe fn store(place: *mut u8, transfer: Transfer, registers: &[[u32; 64]], lane: usize) {
    if transfer.bytes < 4 {
        let bytes = (registers[0][lane] >> transfer.half.unwrap_or(0)).to_le_bytes();
        // SAFETY: the caller's promise, and fewer than four are copied.
        unsafe { place.copy_from(bytes.as_ptr(), transfer.bytes) };
    }
    for (word, register) in registers[..transfer.bytes / 4].iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe { place.cast::<u32>().add(word).write_unaligned(register[lane]) };
    }
}

/// Returns the old value. It is atomic towards other queues and the host.
///
/// # Safety
/// `atomic.words` can be read and written at `place`.
unsafe fn update(place: *mut u8, atomic: Atomic, data: u64, expected: u64) -> u64 {
    let change = |old| (!atomic.compares || old == expected).then(|| (atomic.apply)(old, data));
    assert!(place.addr().is_multiple_of(4 * atomic.words as usize), "testbed: misaligned scratch");
    let (Ok(old) | Err(old)) = if atomic.words == 2 {
        // SAFETY: the caller's promise, and it is aligned.
        unsafe { AtomicU64::from_ptr(place.cast()) }.fetch_update(SeqCst, SeqCst, change)
    } else {
        let change = |old: u32| change(old.into()).map(|new| new as u32);
        // SAFETY: as above.
        let result =
            unsafe { AtomicU32::from_ptr(place.cast()) }.fetch_update(SeqCst, SeqCst, change);
        result.map(u64::from).map_err(u64::from)
    };
    old
}
