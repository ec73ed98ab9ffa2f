//! Finding the bytes that can end a cell, 64 at a time.

use std::arch::x86_64::{
    _mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_or_si128, _mm_set1_epi8,
};

const WINDOW: usize = 64;

/// Goes forwards through a text, with a bit for each byte of a window of it.
pub struct Marks<'a> {
    text: &'a [u8],
    separator: u8,
    start: usize,
    /// The quotes and line breaks.
    stops: u64,
    /// The quotes, line breaks and separators.
    ends: u64,
}

impl<'a> Marks<'a> {
    #[inline(always)]
    pub fn new(text: &'a [u8], separator: u8) -> Self {
        let mut marks = Self { text, separator, start: 0, stops: 0, ends: 0 };
        marks.move_to(0);
        marks
    }

    #[inline(always)]
    fn move_to(&mut self, start: usize) {
        let (rest, mut padded) = (&self.text[start..], None);
        let window: &[u8; WINDOW] = rest.first_chunk().unwrap_or_else(|| {
            padded.insert(std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)))
        });
        (self.start, self.stops, self.ends) = (start, 0, 0);
        for (part, bytes) in window.as_chunks::<16>().0.iter().enumerate() {
            // SAFETY: every x86-64 processor has SSE2, and the load is of these 16 bytes.
            let (stops, separators) = unsafe {
                let bytes = _mm_loadu_si128(bytes.as_ptr().cast());
                let equal = |byte: u8| _mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte as i8));
                let stops = _mm_or_si128(equal(b'"'), _mm_or_si128(equal(b'\n'), equal(b'\r')));
                (_mm_movemask_epi8(stops), _mm_movemask_epi8(equal(self.separator)))
            };
            self.stops |= (stops as u64) << (16 * part);
            self.ends |= ((stops | separators) as u64) << (16 * part);
        }
    }

    #[inline(always)]
    fn next(&mut self, mut from: usize, bits: impl Fn(&Self) -> u64) -> Option<usize> {
        loop {
            let passed = from - self.start;
            if passed < WINDOW {
                match bits(self) >> passed {
                    0 => from = self.start + WINDOW,
                    later => return Some(from + later.trailing_zeros() as usize),
                }
            }
            if from >= self.text.len() {
                return None;
            }
            self.move_to(from);
        }
    }

    /// The first quote or line break that is not before `from`.
    #[inline(always)]
    pub fn next_stop(&mut self, from: usize) -> Option<usize> {
        self.next(from, |marks| marks.stops)
    }

    /// The first separator, quote or line break that is not before `from`.
    #[inline(always)]
    pub fn next_end(&mut self, from: usize) -> Option<usize> {
        self.next(from, |marks| marks.ends)
    }
}
