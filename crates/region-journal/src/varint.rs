//! Reading LEB128 numbers, which a run's journal has too.

/// Takes a number from the front of `bytes`. `None` if it is cut short or too long.
#[inline]
pub fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    // Lengths cannot be predicted, so a number of up to 4 bytes takes no branch on its own.
    if let Some(word) = bytes.first_chunk().copied().map(u32::from_le_bytes)
        && let ends @ 1.. = !word & 0x8080_8080
    {
        let word = word & (ends ^ (ends - 1));
        *bytes = &bytes[ends.trailing_zeros() as usize / 8 + 1..];
        let packed =
            word & 0x7f | word >> 1 & 0x3f80 | word >> 2 & 0x1f_c000 | word >> 3 & 0xfe0_0000;
        return Some(packed.into());
    }
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// Takes a signed number, in zigzag form, from the front of `bytes`.
#[inline]
pub fn take_signed(bytes: &mut &[u8]) -> Option<i64> {
    take_number(bytes).map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
}
