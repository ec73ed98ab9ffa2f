//! The sizes of loads and stores, and what atomics compute.

use super::Value;
use super::half::Narrow;

#[derive(Clone, Copy)]
pub struct Transfer {
    pub bytes: usize,
    pub is_signed: bool,
    /// For a 16-bit value in a register, the first bit of its half.
    pub half: Option<u32>,
}

impl Transfer {
    pub fn words(&self) -> u32 {
        self.bytes.div_ceil(4) as u32
    }
}

/// From the end of an instruction's name, such as `dwordx2`, `u8` or `short_d16_hi`.
pub fn transfer(suffix: &str) -> Option<Transfer> {
    let mut words = suffix.split('_').filter(|&word| word != "d16" && word != "hi");
    let (Some(size), None) = (words.next(), words.next()) else { return None };
    let bytes = match size {
        "ubyte" | "sbyte" | "byte" | "u8" | "i8" | "b8" => 1,
        "ushort" | "sshort" | "short" | "u16" | "i16" | "b16" => 2,
        "dword" | "b32" => 4,
        "dwordx2" | "b64" => 8,
        "dwordx3" | "b96" => 12,
        "dwordx4" | "b128" => 16,
        _ => return None,
    };
    let half = suffix.contains("d16").then_some(if suffix.contains("hi") { 16 } else { 0 });
    Some(Transfer { bytes, is_signed: matches!(size, "sbyte" | "sshort" | "i8" | "i16"), half })
}

#[derive(Clone, Copy)]
pub struct Atomic {
    pub words: u32,
    /// Whether it only takes effect if memory holds an expected value.
    pub compares: bool,
    /// From the old value and the data to the new value.
    pub apply: fn(u64, u64) -> u64,
}

pub fn atomic(verb: &str, size: &str) -> Option<Atomic> {
    let words = match size {
        "b32" | "u32" | "i32" | "f32" | "f16" | "bf16" => 1,
        "b64" | "u64" | "i64" | "f64" | "x2" => 2,
        _ => return None,
    };
    let is_signed = size.starts_with('i') || verb == "smin" || verb == "smax";
    let compares = matches!(verb, "cmpswap" | "cmpst" | "cmpstore");
    let apply: fn(u64, u64) -> u64 = match (verb, size) {
        ("add", "f32") => |old, data| (f32::unpack(old) + f32::unpack(data)).pack(),
        ("min", "f32") => |old, data| f32::unpack(old).min(f32::unpack(data)).pack(),
        ("max", "f32") => |old, data| f32::unpack(old).max(f32::unpack(data)).pack(),
        ("add", "f64") => |old, data| (f64::unpack(old) + f64::unpack(data)).pack(),
        ("min", "f64") => |old, data| f64::unpack(old).min(f64::unpack(data)).pack(),
        ("max", "f64") => |old, data| f64::unpack(old).max(f64::unpack(data)).pack(),
        ("pk_add", "f16") => add_pairs::<10>,
        ("pk_add", "bf16") => add_pairs::<7>,
        (_, "f16" | "bf16" | "f32" | "f64") => return None,
        ("swap" | "wrxchg" | "storexchg", _) => |_, data| data,
        _ if compares => |_, data| data,
        ("add", _) => u64::wrapping_add,
        ("sub", _) => u64::wrapping_sub,
        ("and", _) => |old, data| old & data,
        ("or", _) => |old, data| old | data,
        ("xor", _) => |old, data| old ^ data,
        ("inc", _) => |old, limit| if old >= limit { 0 } else { old + 1 },
        ("dec", _) => |old, limit| if old == 0 || old > limit { limit } else { old - 1 },
        ("min" | "smin" | "umin", _) => match (is_signed, words) {
            (false, _) => u64::min,
            (true, 1) => |old, data| i32::unpack(old).min(i32::unpack(data)).pack(),
            (true, _) => |old, data| i64::unpack(old).min(i64::unpack(data)).pack(),
        },
        ("max" | "smax" | "umax", _) => match (is_signed, words) {
            (false, _) => u64::max,
            (true, 1) => |old, data| i32::unpack(old).max(i32::unpack(data)).pack(),
            (true, _) => |old, data| i64::unpack(old).max(i64::unpack(data)).pack(),
        },
        _ => return None,
    };
    Some(Atomic { words, compares, apply })
}

fn add_pairs<const FRACTION: i32>(old: u64, data: u64) -> u64 {
    let sum_at = |first_bit: u32| {
        let [a, b] = [old, data].map(|pair| Narrow::<FRACTION>((pair >> first_bit) as u16).widen());
        u64::from(Narrow::<FRACTION>::nearest(a + b).0) << first_bit
    };
    sum_at(0) | sum_at(16)
}
