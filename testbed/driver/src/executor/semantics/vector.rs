//! Vector arithmetic. Where hardware approximates, as in `v_rcp` or `v_exp`, the result is the CPU's.

use std::f64::consts::TAU;

use super::division::{DOUBLE, SINGLE, frexp, ldexp};
use super::half::{self, F16};
use super::{Kind, Predicate, Value, extract, first_unlike_sign, position};
use crate::executor::wave::Lanes;

/// From the sources and a mask to a result for each of the lanes, and a mask.
type Apply = dyn Fn(&[Lanes; 3], u64, &mut [u64]) -> u64;

pub struct Meaning {
    pub sources: [Kind; 3],
    pub result: Kind,
    pub reads_mask: bool,
    pub writes_mask: bool,
    pub apply: Box<Apply>,
}

#[derive(Clone, Copy)]
struct Lane {
    index: usize,
    /// Its bit of the mask that is read.
    flag: bool,
}

fn per_lane<A: Value, B: Value, C: Value, R: Value>(
    f: impl Fn(A, B, C, Lane) -> (R, bool) + 'static,
) -> Meaning {
    let apply = move |[a, b, c]: &[Lanes; 3], mask_in: u64, results: &mut [u64]| {
        let mut mask_out = 0;
        for (index, result) in results.iter_mut().enumerate().take(64) {
            let lane = Lane { index, flag: mask_in >> index & 1 != 0 };
            let (value, flag) =
                f(A::unpack(a[index]), B::unpack(b[index]), C::unpack(c[index]), lane);
            *result = value.pack();
            mask_out |= u64::from(flag) << index;
        }
        mask_out
    };
    let (sources, apply) = ([A::KIND, B::KIND, C::KIND], Box::new(apply));
    Meaning { sources, result: R::KIND, reads_mask: false, writes_mask: false, apply }
}

pub fn unary<A: Value, R: Value>(f: impl Fn(A) -> R + 'static) -> Meaning {
    ternary(move |a, (), ()| f(a))
}

pub fn binary<A: Value, B: Value, R: Value>(f: impl Fn(A, B) -> R + 'static) -> Meaning {
    ternary(move |a, b, ()| f(a, b))
}

pub fn ternary<A: Value, B: Value, C: Value, R: Value>(
    f: impl Fn(A, B, C) -> R + 'static,
) -> Meaning {
    per_lane(move |a, b, c, _| (f(a, b, c), false))
}

fn with_mask_in<A: Value, C: Value>(f: impl Fn(A, A, C, bool) -> A + 'static) -> Meaning {
    Meaning { reads_mask: true, ..per_lane(move |a, b, c, lane| (f(a, b, c, lane.flag), false)) }
}

fn with_mask_out<A: Value, B: Value, C: Value, R: Value>(
    f: impl Fn(A, B, C) -> (R, bool) + 'static,
) -> Meaning {
    Meaning { writes_mask: true, ..per_lane(move |a, b, c, _| f(a, b, c)) }
}

fn with_carry(f: impl Fn(u32, u32, bool) -> (u32, bool) + 'static) -> Meaning {
    let meaning = per_lane(move |a, b, (), lane| f(a, b, lane.flag));
    Meaning { reads_mask: true, writes_mask: true, ..meaning }
}

pub fn meaning(name: &str) -> Option<Meaning> {
    let name = name.strip_prefix("v_")?.replace("_nc_", "_");
    match name.strip_prefix("cmp_").or(name.strip_prefix("cmpx_")) {
        Some(rest) => comparison(rest),
        None => integer(&name)
            .or_else(|| bits(&name))
            .or_else(|| float(&name))
            .or_else(|| half::meaning(&name)),
    }
}

/// What an integer instruction means with `clamp`.
pub fn saturating(name: &str) -> Option<Meaning> {
    Some(match name.replace("_nc_", "_").as_str() {
        "v_add_u32" => binary(u32::saturating_add),
        "v_sub_u32" => binary(u32::saturating_sub),
        "v_add_i32" => binary(i32::saturating_add),
        "v_sub_i32" => binary(i32::saturating_sub),
        _ => return None,
    })
}

fn comparison(name: &str) -> Option<Meaning> {
    fn of<T: Value>(predicate: &str) -> Option<Meaning> {
        let predicate = Predicate::named(predicate)?;
        Some(with_mask_out(move |a: T, b: T, ()| ((), predicate.holds(a, b))))
    }
    match name.split_once('_')? {
        ("class", "f16") => Some(with_mask_out(|a: F16, classes: u16, ()| {
            ((), classes >> class(a.classify(), a.0 >> 15 != 0, a.pack() >> 9) & 1 != 0)
        })),
        ("class", "f32") => Some(with_mask_out(|a: f32, classes: u32, ()| {
            ((), classes >> class(a.classify(), a.is_sign_negative(), a.pack() >> 22) & 1 != 0)
        })),
        ("class", "f64") => Some(with_mask_out(|a: f64, classes: u32, ()| {
            ((), classes >> class(a.classify(), a.is_sign_negative(), a.pack() >> 51) & 1 != 0)
        })),
        (predicate, "u16") => of::<u16>(predicate),
        (predicate, "i16") => of::<i16>(predicate),
        (predicate, "u32") => of::<u32>(predicate),
        (predicate, "i32") => of::<i32>(predicate),
        (predicate, "u64") => of::<u64>(predicate),
        (predicate, "i64") => of::<i64>(predicate),
        (predicate, "f16") => of::<F16>(predicate),
        (predicate, "f32") => of::<f32>(predicate),
        (predicate, "f64") => of::<f64>(predicate),
        _ => None,
    }
}

/// The two kinds of NaN, then the rest in order from minus to plus infinity.
fn class(category: std::num::FpCategory, is_negative: bool, quiet_bit: u64) -> u32 {
    use std::num::FpCategory::*;
    let magnitude = match category {
        Nan => return quiet_bit as u32 & 1,
        Zero => 0,
        Subnormal => 1,
        Normal => 2,
        Infinite => 3,
    };
    if is_negative { 5 - magnitude } else { 6 + magnitude }
}

fn integer(name: &str) -> Option<Meaning> {
    let product_u24 = |a: u32, b: u32| u64::from(a & 0xff_ffff) * u64::from(b & 0xff_ffff);
    let product_i24 = |a: i32, b: i32| i64::from(a << 8 >> 8) * i64::from(b << 8 >> 8);
    Some(match name {
        "add_u32" | "add_i32" => binary(u32::wrapping_add),
        "sub_u32" | "sub_i32" => binary(u32::wrapping_sub),
        "subrev_u32" => binary(|a, b: u32| b.wrapping_sub(a)),
        "add3_u32" => ternary(|a: u32, b, c| a.wrapping_add(b).wrapping_add(c)),
        "add_co_u32" => with_mask_out(|a: u32, b, ()| a.overflowing_add(b)),
        "sub_co_u32" => with_mask_out(|a: u32, b, ()| a.overflowing_sub(b)),
        "subrev_co_u32" => with_mask_out(|a, b: u32, ()| b.overflowing_sub(a)),
        "addc_co_u32" | "add_co_ci_u32" => with_carry(u32::carrying_add),
        "subb_co_u32" | "sub_co_ci_u32" => with_carry(u32::borrowing_sub),
        "subbrev_co_u32" | "subrev_co_ci_u32" => {
            with_carry(|a, b, borrow| b.borrowing_sub(a, borrow))
        }
        "mul_lo_u32" => binary(u32::wrapping_mul),
        "mul_hi_u32" => binary(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        "mul_hi_i32" => binary(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        "mul_u32_u24" => binary(move |a, b| product_u24(a, b) as u32),
        "mul_i32_i24" => binary(move |a, b| product_i24(a, b) as i32),
        "mul_hi_u32_u24" => binary(move |a, b| (product_u24(a, b) >> 32) as u32),
        "mul_hi_i32_i24" => binary(move |a, b| (product_i24(a, b) >> 32) as i32),
        "mad_u32_u24" => ternary(move |a, b, c| (product_u24(a, b) as u32).wrapping_add(c)),
        "mad_i32_i24" => ternary(move |a, b, c| (product_i24(a, b) as i32).wrapping_add(c)),
        "mad_u64_u32" => {
            with_mask_out(|a: u32, b: u32, c| (u64::from(a) * u64::from(b)).overflowing_add(c))
        }
        "mad_i64_i32" => with_mask_out(|a: i32, b: i32, c: i64| {
            let sum = i128::from(a) * i128::from(b) + i128::from(c);
            (sum as i64, sum < 0)
        }),
        "lshl_add_u32" => ternary(|a: u32, b, c| a.wrapping_shl(b).wrapping_add(c)),
        "lshl_add_u64" => ternary(|a: u64, b: u32, c| (a << (b % 8)).wrapping_add(c)),
        "add_lshl_u32" => ternary(|a: u32, b, c| a.wrapping_add(b).wrapping_shl(c)),
        "xad_u32" => ternary(|a: u32, b: u32, c| (a ^ b).wrapping_add(c)),
        "min_u32" => binary(u32::min),
        "max_u32" => binary(u32::max),
        "min_i32" => binary(i32::min),
        "max_i32" => binary(i32::max),
        "min3_u32" => ternary(|a: u32, b, c| a.min(b).min(c)),
        "max3_u32" => ternary(|a: u32, b, c| a.max(b).max(c)),
        "min3_i32" => ternary(|a: i32, b, c| a.min(b).min(c)),
        "max3_i32" => ternary(|a: i32, b, c| a.max(b).max(c)),
        "med3_u32" => ternary(|a: u32, b, c: u32| c.clamp(a.min(b), a.max(b))),
        "med3_i32" => ternary(|a: i32, b, c: i32| c.clamp(a.min(b), a.max(b))),
        "minmax_u32" => ternary(|a: u32, b, c| a.min(b).max(c)),
        "maxmin_u32" => ternary(|a: u32, b, c| a.max(b).min(c)),
        "minmax_i32" => ternary(|a: i32, b, c| a.min(b).max(c)),
        "maxmin_i32" => ternary(|a: i32, b, c| a.max(b).min(c)),
        "add_u16" | "add_i16" => binary(u16::wrapping_add),
        "sub_u16" | "sub_i16" => binary(u16::wrapping_sub),
        "subrev_u16" => binary(|a, b: u16| b.wrapping_sub(a)),
        "mul_lo_u16" => binary(u16::wrapping_mul),
        "min_u16" => binary(u16::min),
        "max_u16" => binary(u16::max),
        "min_i16" => binary(i16::min),
        "max_i16" => binary(i16::max),
        "mad_u16" | "mad_i16" => ternary(|a: u16, b, c| a.wrapping_mul(b).wrapping_add(c)),
        "cvt_u32_u16" => unary(|a: u16| u32::from(a)),
        "cvt_i32_i16" => unary(|a: i16| i32::from(a)),
        "dot4_i32_i8" | "dot4c_i32_i8" => dot_of_bytes([true; 2]),
        "dot4_u32_u8" => dot_of_bytes([false; 2]),
        _ => return None,
    })
}

/// `is_signed` is for each of the two factors.
pub fn dot_of_bytes(is_signed: [bool; 2]) -> Meaning {
    let meaning = ternary(move |a: u32, b: u32, c: u32| {
        let byte = |at: usize, index: u32| extract([a, b][at].into(), 8 * index, 8, is_signed[at]);
        c.wrapping_add((0..4).map(|index| byte(0, index) * byte(1, index)).sum::<i64>() as u32)
    });
    Meaning { sources: [Kind::Packed, Kind::Packed, Kind::Bits32], ..meaning }
}

/// `v_bitop3_b32`. Three bits of the sources, the first's highest, choose a bit of `table`.
pub fn truth_table(table: u32) -> Meaning {
    ternary(move |a: u32, b: u32, c: u32| {
        let matching = |bits: u32, wanted: u32| if wanted & 1 != 0 { bits } else { !bits };
        let rows = (0..8).filter(|row| table >> row & 1 != 0);
        rows.fold(0, |all, row| {
            all | matching(a, row >> 2) & matching(b, row >> 1) & matching(c, row)
        })
    })
}

fn bits(name: &str) -> Option<Meaning> {
    let joined = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    let count_below = |shift: u32| {
        per_lane(move |a: u32, b: u32, (), lane| {
            let below = u64::from(a) << shift & ((1 << lane.index) - 1);
            (b.wrapping_add(below.count_ones()), false)
        })
    };
    Some(match name {
        "mov_b32" => unary(|a: u32| a),
        "mov_b64" => unary(|a: u64| a),
        "cndmask_b32" => with_mask_in(|a: u32, b, (), flag| if flag { b } else { a }),
        "mov_b16" => unary(|a: u16| a),
        "cndmask_b16" => with_mask_in(|a: u16, b, (), flag| if flag { b } else { a }),
        "not_b16" => unary(|a: u16| !a),
        "and_b16" => binary(|a: u16, b: u16| a & b),
        "or_b16" => binary(|a: u16, b: u16| a | b),
        "xor_b16" => binary(|a: u16, b: u16| a ^ b),
        "not_b32" => unary(|a: u32| !a),
        "and_b32" => binary(|a: u32, b: u32| a & b),
        "or_b32" => binary(|a: u32, b: u32| a | b),
        "xor_b32" => binary(|a: u32, b: u32| a ^ b),
        "xnor_b32" => binary(|a: u32, b: u32| !(a ^ b)),
        "or3_b32" => ternary(|a: u32, b: u32, c: u32| a | b | c),
        "xor3_b32" => ternary(|a: u32, b: u32, c: u32| a ^ b ^ c),
        "and_or_b32" => ternary(|a: u32, b: u32, c: u32| a & b | c),
        "lshl_or_b32" => ternary(|a: u32, b, c: u32| a.wrapping_shl(b) | c),
        "lshlrev_b16" => binary(|a: u16, b: u16| b.wrapping_shl(a.into())),
        "lshrrev_b16" => binary(|a: u16, b: u16| b.wrapping_shr(a.into())),
        "ashrrev_i16" => binary(|a: u16, b: i16| b.wrapping_shr(a.into())),
        "lshlrev_b32" => binary(|a, b: u32| b.wrapping_shl(a)),
        "lshrrev_b32" => binary(|a, b: u32| b.wrapping_shr(a)),
        "ashrrev_i32" => binary(|a, b: i32| b.wrapping_shr(a)),
        "lshlrev_b64" => binary(|a, b: u64| b.wrapping_shl(a)),
        "lshrrev_b64" => binary(|a, b: u64| b.wrapping_shr(a)),
        "ashrrev_i64" => binary(|a, b: i64| b.wrapping_shr(a)),
        "bfe_u32" => {
            ternary(|a: u32, b: u32, c: u32| extract(a.into(), b % 32, c % 32, false) as u32)
        }
        "bfe_i32" => {
            ternary(|a: i32, b: u32, c: u32| extract(a.into(), b % 32, c % 32, true) as i32)
        }
        "bfi_b32" => ternary(|a: u32, b: u32, c: u32| a & b | !a & c),
        "bfm_b32" => binary(|a, b| (1u32.wrapping_shl(a) - 1).wrapping_shl(b)),
        "bfrev_b32" => unary(u32::reverse_bits),
        "alignbit_b32" => ternary(move |a, b, c: u32| (joined(a, b) >> (c % 32)) as u32),
        "alignbyte_b32" => ternary(move |a, b, c: u32| (joined(a, b) >> (c % 4 * 8)) as u32),
        "perm_b32" => ternary(move |a, b, c| permute(joined(a, b), c)),
        "bcnt_u32_b32" => binary(|a: u32, b: u32| b.wrapping_add(a.count_ones())),
        "mbcnt_lo_u32_b32" => count_below(0),
        "mbcnt_hi_u32_b32" => count_below(32),
        "ffbh_u32" | "clz_i32_u32" => unary(|a: u32| position(a.leading_zeros(), 32)),
        "ffbl_b32" | "ctz_i32_b32" => unary(|a: u32| position(a.trailing_zeros(), 32)),
        "ffbh_i32" | "cls_i32" => unary(first_unlike_sign),
        _ => return None,
    })
}

fn permute(bytes: u64, selectors: u32) -> u32 {
    let bytes = bytes.to_le_bytes();
    u32::from_le_bytes(selectors.to_le_bytes().map(|selector| match usize::from(selector) {
        index @ 0..8 => bytes[index],
        sign @ 8..12 => (bytes[(sign - 8) * 2 + 1] as i8 >> 7) as u8,
        12 => 0,
        _ => 0xff,
    }))
}

/// The instructions that come in single and double precision.
macro_rules! of_either_precision {
    ($verb:expr, $float:ty, $format:expr) => {{
        type F = $float;
        let wide = |value: F| -> f64 { value.into() };
        // Of two zeros, the negative one is the smaller.
        let min = |a: F, b: F| {
            if a == b && b.is_sign_negative() {
                b
            } else if a == b {
                a
            } else {
                a.min(b)
            }
        };
        let max = move |a: F, b: F| -min(-a, -b);
        Some(match $verb {
            "add" => binary(|a: F, b: F| a + b),
            "sub" => binary(|a: F, b: F| a - b),
            "subrev" => binary(|a: F, b: F| b - a),
            "mul" => binary(|a: F, b: F| a * b),
            "fma" | "fmac" | "fmaak" | "fmamk" => ternary(F::mul_add),
            "min" => binary(min),
            "max" => binary(max),
            "min3" => ternary(move |a, b, c| min(min(a, b), c)),
            "max3" => ternary(move |a, b, c| max(max(a, b), c)),
            "minmax" => ternary(move |a, b, c| max(min(a, b), c)),
            "maxmin" => ternary(move |a, b, c| min(max(a, b), c)),
            "med3" => {
                ternary(move |a: F, b: F, c: F| match a.is_nan() || b.is_nan() || c.is_nan() {
                    true => min(min(a, b), c),
                    false => max(min(a, b), min(max(a, b), c)),
                })
            }
            "trunc" => unary(F::trunc),
            "floor" => unary(F::floor),
            "ceil" => unary(F::ceil),
            "rndne" => unary(F::round_ties_even),
            "fract" => unary(|a: F| (a - a.floor()).clamp(0.0, F::next_down(1.0))),
            "rcp" | "rcp_iflag" => unary(F::recip),
            "sqrt" => unary(F::sqrt),
            "rsq" => unary(move |a: F| wide(a).sqrt().recip() as F),
            "exp" => unary(move |a: F| wide(a).exp2() as F),
            "log" => unary(move |a: F| wide(a).log2() as F),
            "sin" => unary(move |a: F| (wide(a).fract() * TAU).sin() as F),
            "cos" => unary(move |a: F| (wide(a).fract() * TAU).cos() as F),
            "ldexp" => binary(move |a: F, b: i32| ldexp(wide(a), b) as F),
            "frexp_mant" => unary(move |a: F| frexp(wide(a)).0 as F),
            "frexp_exp_i32" => unary(move |a: F| frexp(wide(a)).1),
            "cvt_i32" => unary(|a: F| a as i32),
            "cvt_u32" => unary(|a: F| a as u32),
            "div_scale" => with_mask_out(move |a: F, b: F, c: F| {
                let (scaled, is_off) = $format.scale(wide(a), wide(b), wide(c));
                (scaled as F, is_off)
            }),
            "div_fmas" => with_mask_in(move |a: F, b: F, c: F, is_off| match is_off {
                true => $format.unscale(wide(a), wide(b), wide(c)) as F,
                false => a.mul_add(b, c),
            }),
            "div_fixup" => {
                ternary(move |a: F, b: F, c: F| $format.fix_up(wide(a), wide(b), wide(c)) as F)
            }
            _ => return None,
        })
    }};
}

fn float(name: &str) -> Option<Meaning> {
    let byte = |index: usize| unary(move |a: u32| f32::from(a.to_le_bytes()[index]));
    Some(match name {
        "cvt_f32_i32" => unary(|a: i32| a as f32),
        "cvt_f32_u32" => unary(|a: u32| a as f32),
        "cvt_f32_f64" => unary(|a: f64| a as f32),
        "cvt_f64_i32" => unary(|a: i32| f64::from(a)),
        "cvt_f64_u32" => unary(|a: u32| f64::from(a)),
        "cvt_f64_f32" => unary(|a: f32| f64::from(a)),
        "cvt_f32_ubyte0" => byte(0),
        "cvt_f32_ubyte1" => byte(1),
        "cvt_f32_ubyte2" => byte(2),
        "cvt_f32_ubyte3" => byte(3),
        _ => match name.rsplit_once('_')? {
            (verb, "f32") => of_either_precision!(verb, f32, SINGLE)?,
            (verb, "f64") => of_either_precision!(verb, f64, DOUBLE)?,
            _ => return None,
        },
    })
}
