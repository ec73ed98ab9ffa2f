//! The text of a Python `str`, as the interpreter keeps it.

use super::keys::Describer;

/// The characters of a `str`, each of `width` bytes.
#[derive(Clone, Copy)]
pub struct Characters {
    pub bytes: &'static [u8],
    pub width: usize,
}

impl Characters {
    fn each(self) -> impl Iterator<Item = u32> + Clone {
        let code = |bytes: &[u8]| bytes.iter().rfold(0, |code, &byte| code << 8 | u32::from(byte));
        self.bytes.chunks_exact(self.width.max(1)).map(code)
    }

    /// Whether the text has `ascii` in it.
    #[inline]
    pub fn contains(self, ascii: &[u8]) -> bool {
        if self.width == 1 {
            let (text, part) = (self.bytes.as_ptr_range(), ascii.as_ptr().cast());
            let mut from = text.start;
            // SAFETY: both functions stay inside the two slices.
            unsafe {
                while let Some(&first) = ascii.first() {
                    let left = text.end.offset_from_unsigned(from);
                    let found =
                        libc::memchr(from.cast(), first.into(), left).cast_const().cast::<u8>();
                    if found.is_null() || text.end.offset_from_unsigned(found) < ascii.len() {
                        return false;
                    }
                    if libc::memcmp(found.cast(), part, ascii.len()) == 0 {
                        break;
                    }
                    from = found.add(1);
                }
            }
            return true;
        }
        let wanted = ascii.iter().map(|&byte| u32::from(byte));
        (0..self.bytes.len() / self.width.max(1))
            .any(|start| self.each().skip(start).take(ascii.len()).eq(wanted.clone()))
    }

    /// Sends the text as a name in UTF-8, and returns its key.
    #[cold]
    #[inline(never)]
    pub fn send(self, describer: Describer) -> Option<u64> {
        if self.width == 1 && self.bytes.is_ascii() {
            return describer.name(self.bytes);
        }
        let (mut room, mut length) = ([0; 2048], 0);
        for code in self.each() {
            let mut encoded = [0; 4];
            let character = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
            for &byte in character.encode_utf8(&mut encoded).as_bytes() {
                *room.get_mut(length)? = byte;
                length += 1;
            }
        }
        describer.name(room.get(..length)?)
    }
}
