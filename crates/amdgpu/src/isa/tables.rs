//! Each GPU's encodings and opcodes.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::meaning::Meaning;
use crate::{Family, Generation, Target};

const ENCODINGS: &str = include_str!("../../tables/encodings.txt");
const OPCODES: &str = include_str!("../../tables/opcodes.txt");

/// Some bits of an instruction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bits {
    pub low: u32,
    pub width: u32,
}

impl Bits {
    pub const fn new(high: u32, low: u32) -> Self {
        Self { low, width: high + 1 - low }
    }

    #[inline]
    pub fn of(self, bits: u128) -> u32 {
        (bits >> self.low) as u32 & ((1_u64 << self.width) - 1) as u32
    }

    pub fn signed(self, bits: u128) -> i32 {
        (self.of(bits) << (32 - self.width)) as i32 >> (32 - self.width)
    }
}

#[derive(Debug)]
pub struct Field {
    pub name: &'static str,
    pub is_destination: bool,
    pub bits: Bits,
    pub scale: u32,
    pub acc_bit: Option<u32>,
}

/// What a field names in one opcode: `s`, `v`, `a` or `m`, and how many. 0 if nothing.
pub type Operand = (u8, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Sopp,
    Sopk,
    /// SOP1, SOP2 and SOPC.
    Scalar,
    /// VOP1, VOP2 and VOPC.
    Short,
    /// VOP3 and VOP3P.
    Long,
    Dual,
    Smem,
    Ds,
    Flat,
    Scratch,
    Global,
    Buffer,
    Image,
}

#[derive(Debug)]
pub struct Encoding {
    pub name: &'static str,
    pub form: Form,
    mask: u32,
    pub leading: u32,
    pub words: usize,
    pub opcode: Bits,
    pub fields: Vec<Field>,
}

impl Encoding {
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    fn parse(line: &'static str, family: Family) -> Option<Self> {
        let number = |text: &str| text.parse::<u32>().expect("the table has numbers there");
        let [families, name, pattern, words, opcode, ref specs @ ..] =
            line.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        families.split(',').find(|listed| listed.parse() == Ok(9 + family as u32))?;
        let acc_bit = |field: &str| {
            specs
                .iter()
                .find_map(|spec| spec.strip_prefix("acc:")?.strip_prefix(field)?.strip_prefix('='))
                .map(number)
        };
        let field = |spec: &&'static str| match spec.split([':', '*']).collect::<Vec<_>>()[..] {
            [name, _, high, low, ref scale @ ..] => Some(Field {
                name,
                is_destination: matches!(name, "dst" | "carry"),
                bits: Bits::new(number(high), number(low)),
                scale: scale.first().map_or(1, |scale| number(scale)),
                acc_bit: acc_bit(name),
            }),
            _ => None,
        };
        let bits = |wanted: &str| {
            pattern
                .chars()
                .zip((0..32).rev())
                .map(|(letter, bit)| u32::from(wanted.contains(letter)) << bit)
                .sum()
        };
        let form = match name {
            "sopp" => Form::Sopp,
            "sopk" => Form::Sopk,
            "sop1" | "sop2" | "sopc" => Form::Scalar,
            "vop1" | "vop2" | "vopc" => Form::Short,
            "vop3" | "vop3p" => Form::Long,
            "vopd" => Form::Dual,
            "smem" => Form::Smem,
            "ds" => Form::Ds,
            "flat" => Form::Flat,
            "scratch" => Form::Scratch,
            "global" => Form::Global,
            "buffer" | "tbuffer" => Form::Buffer,
            _ => Form::Image,
        };
        Some(Self {
            name,
            form,
            mask: bits("01"),
            leading: bits("1"),
            words: number(words) as usize,
            opcode: opcode
                .split_once(':')
                .map_or(Bits::default(), |(high, low)| Bits::new(number(high), number(low))),
            fields: specs.iter().filter_map(field).collect(),
        })
    }
}

#[derive(Debug)]
pub struct Opcode {
    pub mnemonic: &'static str,
    pub family: Family,
    pub encoding: &'static Encoding,
    pub number: u32,
    /// One for each of the encoding's fields.
    pub operands: Vec<Operand>,
    pub meaning: Meaning,
}

/// All that one GPU has.
pub struct Tables {
    /// Each with its opcodes, by number.
    encodings: Vec<(&'static Encoding, Vec<Option<&'static Opcode>>)>,
    by_mnemonic: FxHashMap<&'static str, &'static Opcode>,
}

impl Tables {
    pub fn of(target: &Target) -> &'static Self {
        static ALL: [OnceLock<Tables>; Generation::COUNT] = [const { OnceLock::new() }; _];
        ALL[target.generation as usize].get_or_init(|| Self::parse(target))
    }

    fn parse(&Target { family, generation, .. }: &Target) -> Self {
        let encodings = ENCODINGS.lines().filter_map(|line| Encoding::parse(line, family));
        let encodings = &*encodings.collect::<Vec<_>>().leak();
        let new = |encoding: &'static Encoding, number, mnemonic, operands| {
            let meaning = Meaning::of(mnemonic, encoding.form);
            &*Box::leak(Box::new(Opcode { mnemonic, family, encoding, number, operands, meaning }))
        };
        let blank = |encoding: &'static Encoding| {
            let only =
                (encoding.form == Form::Image).then(|| new(encoding, 0, "image", Vec::new()));
            (encoding, vec![only; 1 << encoding.opcode.width])
        };
        let mut tables = Self {
            encodings: encodings.iter().map(blank).collect(),
            by_mnemonic: FxHashMap::default(),
        };
        let rows = OPCODES
            .lines()
            .filter_map(|line| line.rsplit_once(' ').filter(|_| !line.starts_with('#')));
        for (row, _) in
            rows.filter(|(_, letters)| letters.as_bytes().contains(&generation.letter()))
        {
            let [name, number, mnemonic, operands] = row.split(' ').collect::<Vec<_>>()[..] else {
                continue;
            };
            let operand = |text: &str| (text.as_bytes()[0], text[1..].parse().unwrap_or(0));
            let (encoding, opcodes) = tables
                .encodings
                .iter_mut()
                .find(|(layout, _)| layout.name == name)
                .expect("the tables agree");
            let number = number.parse().expect("the table has a number there");
            let opcode =
                new(encoding, number, mnemonic, operands.split(',').map(operand).collect());
            opcodes[number as usize] = Some(opcode);
            // The short form of an instruction sorts first.
            tables.by_mnemonic.entry(mnemonic).or_insert(opcode);
        }
        tables
    }

    /// That of the instruction that begins with `word`.
    #[inline]
    pub fn opcode(&self, word: u32) -> Option<&'static Opcode> {
        let (encoding, opcodes) =
            self.encodings.iter().find(|(known, _)| word & known.mask == known.leading)?;
        opcodes[encoding.opcode.of(word.into()) as usize]
    }

    /// `spellings` are those of the families, with spaces between.
    pub fn named(&self, spellings: &str) -> &'static Opcode {
        let found = spellings.split(' ').find_map(|mnemonic| self.by_mnemonic.get(mnemonic));
        found.expect("probes use instructions that the GPU has")
    }
}

/// The mnemonics of all the GPUs, many of them several times.
pub fn all_mnemonics() -> impl Iterator<Item = &'static str> {
    let rows = OPCODES.lines().filter(|line| !line.starts_with('#'));
    // These are in no row, since they are only ever the second of a pair, or are not decoded.
    let others = ["v_dual_add_nc_u32", "v_dual_lshlrev_b32", "v_dual_and_b32", "image"];
    rows.filter_map(|row| row.split(' ').nth(2)).chain(others)
}
