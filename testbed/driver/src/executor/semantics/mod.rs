//! What each instruction computes, by its name on any GPU.

mod division;
pub mod half;
pub mod matrix;
pub mod memory;
pub mod scalar;
pub mod vector;

use std::cmp::Ordering;

/// The type of an operand. It decides the number of registers, and how a constant is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Absent,
    Bits16,
    Bits32,
    Bits64,
    Signed64,
    Float16,
    Float32,
    Float64,
    /// Several narrow numbers in one register.
    Packed,
}

impl Kind {
    pub fn words(self) -> u32 {
        match self {
            Self::Absent => 0,
            Self::Bits16 | Self::Bits32 | Self::Float16 | Self::Float32 | Self::Packed => 1,
            Self::Bits64 | Self::Signed64 | Self::Float64 => 2,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float16 | Self::Float32 | Self::Float64)
    }

    pub fn is_half_a_register(self) -> bool {
        matches!(self, Self::Bits16 | Self::Float16)
    }
}

/// A Rust type that stands for a kind of operand, so that a closure's signature describes its own.
pub trait Value: Copy + PartialOrd + 'static {
    const KIND: Kind;
    fn unpack(bits: u64) -> Self;
    fn pack(self) -> u64;
}

macro_rules! values {
    ($($type:ty: $kind:ident, $unpack:expr, $pack:expr;)*) => {$(
        impl Value for $type {
            const KIND: Kind = Kind::$kind;
            fn unpack(bits: u64) -> Self {
                $unpack(bits)
            }
            fn pack(self) -> u64 {
                $pack(self)
            }
        }
    )*};
}

values! {
    (): Absent, |_| (), |()| 0;
    u16: Bits16, |bits| bits as u16, u64::from;
    i16: Bits16, |bits| bits as i16, |value| u64::from(value as u16);
    u32: Bits32, |bits| bits as u32, u64::from;
    i32: Bits32, |bits| bits as i32, |value| u64::from(value as u32);
    u64: Bits64, |bits| bits, |value| value;
    i64: Signed64, |bits| bits as i64, |value| value as u64;
    half::F16: Float16, |bits| half::Narrow(bits as u16), |value: half::F16| value.0.into();
    f32: Float32, |bits| f32::from_bits(bits as u32), |value: f32| value.to_bits().into();
    f64: Float64, f64::from_bits, f64::to_bits;
}

/// The outcomes for which a comparison is true: a bit each for less, equal, greater and unordered.
#[derive(Clone, Copy)]
struct Predicate(u8);

impl Predicate {
    fn named(name: &str) -> Option<Self> {
        const NAMES: [&str; 16] = [
            "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq",
            "nlt", "t",
        ];
        let name = match name {
            "ne" => "lg",
            "tru" => "t",
            other => other,
        };
        NAMES.iter().position(|&known| known == name).map(|bits| Self(bits as u8))
    }

    fn holds<T: Value>(self, a: T, b: T) -> bool {
        let outcome = match a.partial_cmp(&b) {
            Some(Ordering::Less) => 1,
            Some(Ordering::Equal) => 2,
            Some(Ordering::Greater) => 4,
            None => 8,
        };
        self.0 & outcome != 0
    }
}

/// `count` if a bit was found, or else all ones.
fn position(count: u32, bits: u32) -> u32 {
    if count < bits { count } else { u32::MAX }
}

/// The place of the first bit that differs from the sign.
fn first_unlike_sign(value: i32) -> u32 {
    position((value ^ value >> 31).leading_zeros(), 32)
}

/// `width` bits from `first_bit`, with the top one of them extended if `is_signed`.
fn extract(value: i64, first_bit: u32, width: u32, is_signed: bool) -> i64 {
    let unused = 64 - width.min(64);
    match width {
        0 => 0,
        _ if is_signed => value >> first_bit << unused >> unused,
        _ => ((value as u64) >> first_bit << unused >> unused) as i64,
    }
}
