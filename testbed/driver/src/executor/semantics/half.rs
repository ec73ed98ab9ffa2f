//! Half precision and bfloat16: the formats, and the instructions that take them.
//!
//! Arithmetic is done in double precision and rounded once more. A double has so many more bits
//! that the result is the correctly rounded one.

use std::cmp::Ordering;
use std::num::FpCategory;

use super::division::ldexp;
use super::vector::{self, Meaning, binary, ternary, unary};
use super::{Kind, Value};
use crate::executor::wave::Lanes;

const SIGN: u16 = 0x8000;

/// A floating-point number of 16 bits, of which `FRACTION` follow the exponent.
#[derive(Clone, Copy)]
pub struct Narrow<const FRACTION: i32>(pub u16);

pub type F16 = Narrow<10>;
pub type Bf16 = Narrow<7>;

impl<const FRACTION: i32> Narrow<FRACTION> {
    const MIN_EXPONENT: i32 = 2 - (1 << (14 - FRACTION));
    const LEADING_ONE: u16 = 1 << FRACTION;
    const INFINITY: u16 = SIGN - Self::LEADING_ONE;

    pub fn widen(self) -> f64 {
        let bits = self.0 & !SIGN;
        let magnitude = match bits.cmp(&Self::INFINITY) {
            Ordering::Greater => f64::NAN,
            Ordering::Equal => f64::INFINITY,
            Ordering::Less => {
                let doublings = (bits >> FRACTION).saturating_sub(1);
                let digits = f64::from(bits - (doublings << FRACTION));
                digits * power_of_two(Self::MIN_EXPONENT + i32::from(doublings) - FRACTION)
            }
        };
        if self.0 & SIGN == 0 { magnitude } else { -magnitude }
    }

    pub fn nearest(value: f64) -> Self {
        Self::rounded(value, f64::round_ties_even, Self::INFINITY)
    }

    fn toward_zero(value: f64) -> Self {
        Self::rounded(value, f64::trunc, Self::INFINITY - 1)
    }

    /// `overflow` is the magnitude that a finite value gets if it is too large.
    fn rounded(value: f64, round: fn(f64) -> f64, overflow: u16) -> Self {
        let magnitude = match value.classify() {
            FpCategory::Nan => Self::INFINITY | Self::LEADING_ONE >> 1,
            FpCategory::Infinite => Self::INFINITY,
            _ => {
                let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
                let exponent = exponent.max(Self::MIN_EXPONENT);
                let digits = round(value.abs() * power_of_two(FRACTION - exponent)) as i32;
                // The leading digit, and a carry out of it, add to the exponent's field.
                let bits = ((exponent - Self::MIN_EXPONENT) << FRACTION) + digits;
                bits.min(overflow.into()) as u16
            }
        };
        Self(if value.is_sign_negative() { SIGN | magnitude } else { magnitude })
    }

    pub fn classify(self) -> FpCategory {
        match self.widen().classify() {
            FpCategory::Normal if self.0 & !SIGN < Self::LEADING_ONE => FpCategory::Subnormal,
            category => category,
        }
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl PartialEq for F16 {
    fn eq(&self, other: &Self) -> bool {
        self.widen() == other.widen()
    }
}

impl PartialOrd for F16 {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.widen().partial_cmp(&other.widen())
    }
}

/// `name` has no `v_`.
pub fn meaning(name: &str) -> Option<Meaning> {
    let pair = |low: u16, high: u16| u32::from(low) | u32::from(high) << 16;
    let convert_two = |convert: fn(f64) -> u16| {
        binary(move |a: f32, b: f32| pair(convert(a.into()), convert(b.into())))
    };
    Some(match name {
        "cvt_f16_f32" => unary(|a: f32| F16::nearest(a.into())),
        "cvt_f32_f16" => unary(|a: F16| a.widen() as f32),
        "cvt_f16_u16" => unary(|a: u16| F16::nearest(a.into())),
        "cvt_f16_i16" => unary(|a: i16| F16::nearest(a.into())),
        "cvt_u16_f16" => unary(|a: F16| a.widen() as u16),
        "cvt_i16_f16" => unary(|a: F16| a.widen() as i16),
        "cvt_pkrtz_f16_f32" | "cvt_pk_rtz_f16_f32" => convert_two(|a| F16::toward_zero(a).0),
        "cvt_pk_f16_f32" => convert_two(|a| F16::nearest(a).0),
        "cvt_pk_bf16_f32" => convert_two(|a| Bf16::nearest(a).0),
        "pack_b32_f16" => binary(move |a: F16, b: F16| pair(a.0, b.0)),
        "ldexp_f16" => binary(|a: F16, b: i16| F16::nearest(ldexp(a.widen(), b.into()))),
        "dot2_f32_f16" | "dot2c_f32_f16" | "dot2acc_f32_f16" => dot_product::<10>(),
        "dot2_f32_bf16" | "dot2c_f32_bf16" | "dot2acc_f32_bf16" => dot_product::<7>(),
        _ => match name.strip_suffix("_f16")? {
            verb @ ("add" | "sub" | "subrev" | "mul" | "fma" | "fmac" | "fmaak" | "fmamk"
            | "min" | "max" | "min3" | "max3" | "minmax" | "maxmin" | "med3" | "trunc"
            | "floor" | "ceil" | "rndne" | "rcp" | "sqrt" | "rsq" | "exp" | "log"
            | "sin" | "cos" | "div_fixup") => narrowed(vector::meaning(&format!("v_{verb}_f64"))?),
            _ => return None,
        },
    })
}

/// The half-precision form of an operation whose operands are all doubles.
fn narrowed(double: Meaning) -> Meaning {
    let sources = double.sources.map(|kind| if kind == Kind::Absent { kind } else { F16::KIND });
    let apply = move |halves: &[Lanes; 3], mask: u64, results: &mut [u64]| {
        let doubles = halves.map(|lanes| lanes.map(|bits| F16::unpack(bits).widen().pack()));
        let mask = (double.apply)(&doubles, mask, results);
        results.iter_mut().for_each(|bits| *bits = F16::nearest(f64::unpack(*bits)).pack());
        mask
    };
    Meaning { sources, result: F16::KIND, apply: Box::new(apply), ..double }
}

fn dot_product<const FRACTION: i32>() -> Meaning {
    let element =
        |pair: u32, first_bit: u32| Narrow::<FRACTION>((pair >> first_bit) as u16).widen();
    let meaning = ternary(move |a: u32, b: u32, c: f32| {
        (f64::from(c) + element(a, 0) * element(b, 0) + element(a, 16) * element(b, 16)) as f32
    });
    Meaning { sources: [Kind::Packed, Kind::Packed, Kind::Float32], ..meaning }
}

/// `v_fma_mix`: in single precision, where each source and the result may also be a half.
pub fn mixed_fma(sources: [Kind; 3], result: Kind) -> Meaning {
    let single = |kind: Kind, bits: u32| match kind {
        Kind::Float16 => F16::unpack(bits.into()).widen() as f32,
        _ => f32::from_bits(bits),
    };
    let meaning = ternary(move |a: u32, b: u32, c: u32| {
        let sum = single(sources[0], a).mul_add(single(sources[1], b), single(sources[2], c));
        if result == Kind::Float16 { F16::nearest(sum.into()).0.into() } else { sum.to_bits() }
    });
    Meaning { sources, result, ..meaning }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_bfloat16_is_the_top_of_a_single() {
        for bits in 0..=u16::MAX {
            let (ours, single) = (Narrow::<7>(bits).widen(), f32::from_bits(u32::from(bits) << 16));
            assert!(ours.pack() == f64::from(single).pack() || ours.is_nan() && single.is_nan());
        }
    }

    #[test]
    fn a_value_between_two_halves_is_rounded_as_asked() {
        for bits in 0..F16::INFINITY - 1 {
            let middle = (Narrow::<10>(bits).widen() + Narrow::<10>(bits + 1).widen()) / 2.0;
            assert_eq!(F16::nearest(middle.next_down()).0, bits);
            assert_eq!(F16::nearest(middle).0, bits.next_multiple_of(2));
            assert_eq!(F16::nearest(-middle.next_up()).0, SIGN | (bits + 1));
            assert_eq!(F16::toward_zero(middle.next_up()).0, bits);
        }
        assert_eq!(F16::nearest(65519.9).widen(), 65504.0);
        assert_eq!(F16::nearest(65520.0).widen(), f64::INFINITY);
        assert_eq!(F16::toward_zero(1e300).widen(), 65504.0);
    }
}
