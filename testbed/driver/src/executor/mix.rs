//! Sorts instructions into the kinds that SQ counts. docs/testbed.md lists the rules.

use super::decode::Encoding;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Any,
    Valu,
    AddF32,
    MulF32,
    FmaF32,
    TransF32,
    AddF64,
    MulF64,
    FmaF64,
    TransF64,
    Int32,
    Int64,
    Cvt,
    Salu,
    Smem,
    Vmem,
    VmemRead,
    VmemWrite,
    Flat,
    Lds,
    Branch,
    Sendmsg,
}

const KINDS: usize = Kind::Sendmsg as usize + 1;

/// The kinds that one instruction belongs to.
#[derive(Clone, Copy)]
pub struct Kinds(u32);

impl Kinds {
    pub fn of(encoding: Encoding, name: &str) -> Self {
        use Encoding::*;
        let kinds: &[Kind] = match encoding {
            Vop1 | Vop2 | Vopc | Vop3 | Vop3p | Vopd => {
                &[Kind::Valu, arithmetic(name).unwrap_or(Kind::Valu)]
            }
            Sop1 | Sop2 | Sopc | Sopk => &[Kind::Salu],
            Sopp if name.contains("branch") => &[Kind::Branch],
            // An MI300X counts one for each wave of a kernel whose only candidate is `s_endpgm`.
            Sopp if name == "s_endpgm" || name == "s_sendmsg" => &[Kind::Sendmsg],
            Sopp => &[],
            Smem => &[Kind::Smem],
            Ds => &[Kind::Lds],
            Flat if name.contains("load") => &[Kind::Vmem, Kind::Flat, Kind::VmemRead],
            Flat => &[Kind::Vmem, Kind::Flat, Kind::VmemWrite],
            Mubuf => &[Kind::Vmem],
        };
        Self(kinds.iter().fold(1 << Kind::Any as u32, |bits, &kind| bits | 1 << kind as u32))
    }

    pub fn contains(self, kind: Kind) -> bool {
        self.0 >> kind as u32 & 1 != 0
    }
}

fn arithmetic(name: &str) -> Option<Kind> {
    let words: Vec<_> = name.split('_').filter(|&word| word != "pk").collect();
    let operation = *words.get(1)?;
    if operation == "cvt" {
        return Some(Kind::Cvt);
    }
    // A name with two types, such as `v_mad_u64_u32`, gives that of its result first.
    let types = ["f32", "f64", "i32", "u32", "i64", "u64"];
    let [add, mul, fma, trans] = match *words.iter().find(|word| types.contains(word))? {
        "f32" => [Kind::AddF32, Kind::MulF32, Kind::FmaF32, Kind::TransF32],
        "f64" => [Kind::AddF64, Kind::MulF64, Kind::FmaF64, Kind::TransF64],
        "i32" | "u32" => return Some(Kind::Int32),
        _ => return Some(Kind::Int64),
    };
    match operation {
        "add" | "sub" | "subrev" => Some(add),
        "mul" => Some(mul),
        "fma" | "fmac" | "fmaak" | "fmamk" => Some(fma),
        "exp" | "log" | "rcp" | "rsq" | "sqrt" | "sin" | "cos" => Some(trans),
        _ => None,
    }
}

/// How many instructions of each kind were executed, summed over waves.
#[derive(Clone, Default)]
pub struct InstructionMix([u64; KINDS]);

impl InstructionMix {
    pub fn count(&self, kind: Kind) -> u64 {
        self.0[kind as usize]
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(count, more)| *count += more);
    }

    pub(super) fn add_executions(&mut self, kinds: Kinds, waves: u64) {
        for (kind, count) in self.0.iter_mut().enumerate() {
            *count += waves * u64::from(kinds.0 >> kind & 1);
        }
    }
}
