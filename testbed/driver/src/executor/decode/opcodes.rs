//! Which encoding a word starts, and the name of its opcode. `list_opcodes.py` makes the tables.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::executor::{Isa, field};

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Encoding {
    Sop1,
    Sop2,
    Sopc,
    Sopk,
    Sopp,
    Smem,
    Vop1,
    Vop2,
    Vopc,
    Vop3,
    Vop3p,
    Vopd,
    Ds,
    Flat,
    Mubuf,
}

use Encoding::*;

const ENCODINGS: [Encoding; 15] =
    [Sop1, Sop2, Sopc, Sopk, Sopp, Smem, Vop1, Vop2, Vopc, Vop3, Vop3p, Vopd, Ds, Flat, Mubuf];

type Names = HashMap<(Encoding, u32), &'static str>;

static GFX908: LazyLock<Names> = LazyLock::new(|| like_gfx942(include_str!("gfx908.txt")));
static GFX90A: LazyLock<Names> = LazyLock::new(|| like_gfx942(include_str!("gfx90a.txt")));
static GFX942: LazyLock<Names> = LazyLock::new(|| parse(include_str!("gfx942.txt")));
static GFX950: LazyLock<Names> = LazyLock::new(|| like_gfx942(include_str!("gfx950.txt")));
static GFX1100: LazyLock<Names> = LazyLock::new(|| parse(include_str!("gfx1100.txt")));
static GFX1201: LazyLock<Names> = LazyLock::new(|| parse(include_str!("gfx1201.txt")));

/// In a table of differences, the name `-` says that the GPU lacks an opcode.
fn like_gfx942(differences: &'static str) -> Names {
    let mut names = GFX942.clone();
    names.extend(parse(differences));
    names.retain(|_, name| *name != "-");
    names
}

fn parse(table: &'static str) -> Names {
    let labels = ENCODINGS.map(|encoding| (format!("{encoding:?}").to_lowercase(), encoding));
    let entry = |line: &'static str| {
        let mut words = line.split(' ');
        let label = words.next()?;
        let (_, encoding) = labels.iter().find(|(known, _)| known == label)?;
        Some(((*encoding, words.next()?.parse().ok()?), words.next()?))
    };
    table.lines().map(|line| entry(line).expect("testbed: a bad line of opcodes")).collect()
}

pub fn name(isa: Isa, encoding: Encoding, opcode: u32) -> Option<&'static str> {
    let names = match isa {
        Isa::Gfx908 => &GFX908,
        Isa::Gfx90a => &GFX90A,
        Isa::Gfx942 => &GFX942,
        Isa::Gfx950 => &GFX950,
        Isa::Gfx1100 => &GFX1100,
        Isa::Gfx1201 => &GFX1201,
    };
    names.get(&(encoding, opcode)).copied()
}

/// For a dual instruction, the name is that of its first half.
pub fn identify(isa: Isa, word: u32) -> Option<(Encoding, &'static str)> {
    // All of CDNA has the encodings of gfx942, and gfx1201 has those of gfx1100 but for memory.
    let family = if isa.is_cdna() { Isa::Gfx942 } else { Isa::Gfx1100 };
    let is_rdna4 = isa == Isa::Gfx1201;
    let (encoding, first_bit, bits) = match (family, word >> 23) {
        (_, 0x1e8..=0x1ef) if is_rdna4 => (Smem, 13, 6),
        (_, 0x1d8..=0x1dd) if is_rdna4 => (Flat, 14, 8),
        (_, 0x188..=0x18f) if is_rdna4 => (Mubuf, 14, 8),
        (_, 0x1b8..=0x1c7) if is_rdna4 => return None,
        (_, 0x0f8..=0x0fb) => (Vopc, 17, 8),
        (_, 0x0fc..=0x0ff) => (Vop1, 9, 8),
        (_, 0x000..=0x0f7) => (Vop2, 25, 6),
        (_, 0x100..=0x15f) => (Sop2, 23, 7),
        (_, 0x160..=0x17c) => (Sopk, 23, 5),
        (_, 0x17d) => (Sop1, 8, 8),
        (_, 0x17e) => (Sopc, 16, 7),
        (_, 0x17f) => (Sopp, 16, 7),
        (Isa::Gfx942, 0x180..=0x187) | (Isa::Gfx1100, 0x1e8..=0x1ef) => (Smem, 18, 8),
        (Isa::Gfx942, 0x1a7) | (Isa::Gfx1100, 0x198) => (Vop3p, 16, 7),
        (Isa::Gfx942, 0x1a0..=0x1a6) | (Isa::Gfx1100, 0x1a8..=0x1af) => (Vop3, 16, 10),
        (Isa::Gfx1100, 0x190..=0x197) => (Vopd, 22, 4),
        (Isa::Gfx942, 0x1b0..=0x1b7) => (Ds, 17, 8),
        (Isa::Gfx1100, 0x1b0..=0x1b7) => (Ds, 18, 8),
        (_, 0x1b8..=0x1bf) => (Flat, 18, 7),
        (Isa::Gfx942, 0x1c0..=0x1c7) => (Mubuf, 18, 7),
        (Isa::Gfx1100, 0x1c0..=0x1c7) => (Mubuf, 18, 8),
        _ => return None,
    };
    Some((encoding, name(isa, encoding, field(word, first_bit, bits))?))
}
