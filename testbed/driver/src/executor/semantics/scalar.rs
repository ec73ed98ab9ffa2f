//! Scalar arithmetic.

use super::{Kind, Predicate, Value, extract, first_unlike_sign, position};

pub struct Meaning {
    pub sources: [Kind; 2],
    pub result: Kind,
    /// From the sources and SCC to the result and SCC.
    pub apply: Box<dyn Fn(u64, u64, bool) -> (u64, bool)>,
}

fn with_scc<A: Value, B: Value, R: Value>(
    f: impl Fn(A, B, bool) -> (R, bool) + 'static,
) -> Meaning {
    let apply = move |a, b, scc| {
        let (result, scc) = f(A::unpack(a), B::unpack(b), scc);
        (result.pack(), scc)
    };
    Meaning { sources: [A::KIND, B::KIND], result: R::KIND, apply: Box::new(apply) }
}

/// Leaves SCC alone.
fn quiet<A: Value, B: Value, R: Value>(f: impl Fn(A, B) -> R + 'static) -> Meaning {
    with_scc(move |a, b, scc| (f(a, b), scc))
}

/// Sets SCC if the result is not zero.
fn tested<A: Value, B: Value, R: Value>(f: impl Fn(A, B) -> R + 'static) -> Meaning {
    with_scc(move |a, b, _| (f(a, b), f(a, b).pack() != 0))
}

fn test<A: Value, B: Value>(f: impl Fn(A, B) -> bool + 'static) -> Meaning {
    with_scc(move |a, b, _| ((), f(a, b)))
}

fn bitwise<T: Value>(verb: &str) -> Option<Meaning> {
    let f: fn(u64, u64) -> u64 = match verb {
        "and" => |a, b| a & b,
        "or" => |a, b| a | b,
        "xor" => |a, b| a ^ b,
        "nand" => |a, b| !(a & b),
        "nor" => |a, b| !(a | b),
        "xnor" => |a, b| !(a ^ b),
        "andn1" | "and_not0" => |a, b| !a & b,
        "orn1" | "or_not0" => |a, b| !a | b,
        "andn2" | "and_not1" => |a, b| a & !b,
        "orn2" | "or_not1" => |a, b| a | !b,
        _ => return None,
    };
    Some(tested(move |a: T, b: T| T::unpack(f(a.pack(), b.pack()))))
}

/// The instructions that come in a 32-bit and a 64-bit form.
fn of_either_width<T: Value>(verb: &str) -> Option<Meaning> {
    let bits = 32 * T::KIND.words();
    let bit = move |index: u32| 1u64 << (index % bits);
    Some(match verb {
        "mov" => quiet(|a: T, ()| a),
        "cmov" | "cselect" => with_scc(|a: T, b: T, scc| (if scc { a } else { b }, scc)),
        "not" => tested(|a: T, ()| T::unpack(!a.pack())),
        "brev" => quiet(move |a: T, ()| T::unpack(a.pack().reverse_bits() >> (64 - bits))),
        "lshl" => tested(move |a: T, b: u32| T::unpack(a.pack() << (b % bits))),
        "lshr" => tested(move |a: T, b: u32| T::unpack(a.pack() >> (b % bits))),
        "bfm" => quiet(move |a: u32, b: u32| T::unpack((bit(a) - 1) << (b % bits))),
        "bcnt0_i32" => tested(move |a: T, ()| bits - a.pack().count_ones()),
        "bcnt1_i32" => tested(|a: T, ()| a.pack().count_ones()),
        "ff0_i32" => quiet(move |a: T, ()| position(a.pack().trailing_ones(), bits)),
        "ff1_i32" | "ctz_i32" => quiet(move |a: T, ()| position(a.pack().trailing_zeros(), bits)),
        "flbit_i32" | "clz_i32" => {
            quiet(move |a: T, ()| position(a.pack().leading_zeros() + bits - 64, bits))
        }
        "bitset0" => quiet(move |a: u32, old: T| T::unpack(old.pack() & !bit(a))),
        "bitset1" => quiet(move |a: u32, old: T| T::unpack(old.pack() | bit(a))),
        "bitcmp0" => test(move |a: T, b: u32| a.pack() & bit(b) == 0),
        "bitcmp1" => test(move |a: T, b: u32| a.pack() & bit(b) != 0),
        "bfe" => tested(move |a: T, b: u32| {
            T::unpack(extract(a.pack() as i64, b % bits, b >> 16 & 127, false) as u64)
        }),
        _ => return bitwise::<T>(verb).or_else(|| comparison::<T>(verb)),
    })
}

fn comparison<T: Value>(verb: &str) -> Option<Meaning> {
    let predicate = Predicate::named(verb.strip_prefix("cmp_")?)?;
    Some(test(move |a: T, b: T| predicate.holds(a, b)))
}

fn shifted_sum(shift: u32) -> Meaning {
    with_scc(move |a: u32, b: u32, _| {
        let sum = (u64::from(a) << shift) + u64::from(b);
        (sum as u32, sum >> 32 != 0)
    })
}

pub fn meaning(name: &str) -> Option<Meaning> {
    let name = name.strip_prefix("s_")?;
    Some(match name {
        "add_u32" => with_scc(|a: u32, b, _| a.overflowing_add(b)),
        "sub_u32" => with_scc(|a: u32, b, _| a.overflowing_sub(b)),
        "add_i32" => with_scc(|a: i32, b, _| a.overflowing_add(b)),
        "sub_i32" => with_scc(|a: i32, b, _| a.overflowing_sub(b)),
        "addc_u32" => with_scc(u32::carrying_add),
        "subb_u32" => with_scc(u32::borrowing_sub),
        "min_i32" => with_scc(|a: i32, b, _| (a.min(b), a < b)),
        "min_u32" => with_scc(|a: u32, b, _| (a.min(b), a < b)),
        "max_i32" => with_scc(|a: i32, b, _| (a.max(b), a >= b)),
        "max_u32" => with_scc(|a: u32, b, _| (a.max(b), a >= b)),
        "add_nc_u64" => quiet(u64::wrapping_add),
        "sub_nc_u64" => quiet(u64::wrapping_sub),
        "mul_u64" => quiet(u64::wrapping_mul),
        "add_f32" => quiet(|a: f32, b: f32| a + b),
        "sub_f32" => quiet(|a: f32, b: f32| a - b),
        "mul_f32" => quiet(|a: f32, b: f32| a * b),
        "cvt_f32_i32" => quiet(|a: i32, ()| a as f32),
        "cvt_f32_u32" => quiet(|a: u32, ()| a as f32),
        "cvt_i32_f32" => quiet(|a: f32, ()| a as i32),
        "cvt_u32_f32" => quiet(|a: f32, ()| a as u32),
        "mul_i32" => quiet(u32::wrapping_mul),
        "mul_hi_u32" => quiet(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        "mul_hi_i32" => quiet(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        "abs_i32" => tested(|a: i32, ()| a.wrapping_abs()),
        "absdiff_i32" => tested(|a: i32, b| a.wrapping_sub(b).wrapping_abs()),
        "ashr_i32" => tested(i32::wrapping_shr),
        "ashr_i64" => tested(i64::wrapping_shr),
        "bfe_i32" => tested(|a: i32, b: u32| extract(a.into(), b % 32, b >> 16 & 127, true) as i32),
        "bfe_i64" => tested(|a: i64, b: u32| extract(a, b % 64, b >> 16 & 127, true)),
        "sext_i32_i8" => quiet(|a: u32, ()| i32::from(a as i8)),
        "sext_i32_i16" => quiet(|a: u32, ()| i32::from(a as i16)),
        "flbit_i32" | "cls_i32" => quiet(|a: i32, ()| first_unlike_sign(a)),
        "lshl1_add_u32" => shifted_sum(1),
        "lshl2_add_u32" => shifted_sum(2),
        "lshl3_add_u32" => shifted_sum(3),
        "lshl4_add_u32" => shifted_sum(4),
        "pack_ll_b32_b16" => quiet(|a: u32, b: u32| a & 0xffff | b << 16),
        "pack_lh_b32_b16" => quiet(|a: u32, b: u32| a & 0xffff | b & 0xffff_0000),
        "pack_hl_b32_b16" => quiet(|a: u32, b: u32| a >> 16 | b << 16),
        "pack_hh_b32_b16" => quiet(|a: u32, b: u32| a >> 16 | b & 0xffff_0000),
        _ => match name.rsplit_once('_')? {
            (verb, "b32" | "u32") => of_either_width::<u32>(verb)?,
            (verb, "b64" | "u64") => of_either_width::<u64>(verb)?,
            (verb, "f32") => comparison::<f32>(verb)?,
            (verb, "i32") => comparison::<i32>(verb)?,
            _ => return None,
        },
    })
}
