//! Paths and sentences, put together without an allocator.

use core::ffi::{CStr, c_char};

const BYTES: usize = libc::PATH_MAX as usize;

/// A string on the stack. What does not fit is left off.
#[derive(Clone)]
pub struct Text {
    /// The text, which ends in a zero.
    bytes: [u8; BYTES],
    length: usize,
}

impl Text {
    pub fn new(start: impl AsRef<[u8]>) -> Self {
        let mut text = Self { bytes: [0; BYTES], length: 0 };
        text.add(start);
        text
    }

    /// Appends `more`.
    pub fn add(&mut self, more: impl AsRef<[u8]>) -> &mut Self {
        let room = self.bytes.get_mut(self.length..BYTES - 1).unwrap_or_default();
        for (cell, &byte) in room.iter_mut().zip(more.as_ref()) {
            *cell = byte;
            self.length += 1;
        }
        self
    }

    /// Appends `number` in decimal.
    pub fn number(&mut self, number: u32) -> &mut Self {
        if number >= 10 {
            self.number(number / 10);
        }
        self.add([b'0' + (number % 10) as u8])
    }

    /// The text, without its last zero.
    pub fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }

    pub fn as_ptr(&self) -> *const c_char {
        self.bytes.as_ptr().cast()
    }
}

/// The bytes of a C string, or none for null.
///
/// # Safety
/// `text` is null, or a C string that lasts for `'a`.
pub unsafe fn bytes_at<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller vouches for it.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}
