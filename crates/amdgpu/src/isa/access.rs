//! How a vector memory or LDS instruction forms its addresses.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Instruction;
use super::tables::{Bits, Form};
use crate::Family;

/// What is addressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Space {
    /// Memory, by a 64-bit address.
    Global,
    /// Memory, LDS or scratch, as the address has it.
    Flat,
    /// Memory, through a resource in four scalar registers.
    Buffer,
    /// The workgroup's LDS.
    Lds,
}

/// What is done there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs)]
pub enum Operation {
    Load,
    Store,
    Atomic,
}

/// The part of an access that is the same each time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// Where.
    pub space: Space,
    /// What.
    pub operation: Operation,
    /// For each lane and offset.
    pub bytes: u32,
    /// Added to each lane's address. LDS instructions can have two.
    pub offsets: Vec<i32>,
    /// The registers with each lane's part of the address.
    pub vectors: Range<u32>,
    /// Those with the base or the resource.
    pub scalars: Range<u32>,
    /// For a buffer: the field of its scalar offset.
    pub scalar_offset: Option<u32>,
    /// For a buffer: whether the first of `vectors` is an index.
    pub is_indexed: bool,
}

const NOT_ADDRESSED: [&str; 10] =
    ["permute", "swizzle", "gws", "append", "consume", "addtid", "ordered", "nop", "gs_reg", "bvh"];

pub(super) fn bytes_in(mnemonic: &str) -> u32 {
    let words = mnemonic.split('_').skip(1);
    let size = |word: &str| match word {
        "byte" | "ubyte" | "sbyte" => Some(1),
        "short" | "ushort" | "sshort" => Some(2),
        "dword" | "x" | "pk" => Some(4),
        "x2" | "xy" => Some(8),
        "xyz" => Some(12),
        "xyzw" => Some(16),
        _ if let Some(count) = word.strip_prefix("dwordx") => {
            count.parse::<u32>().ok().map(|count| 4 * count)
        }
        _ => word.strip_prefix(['b', 'u', 'i', 'f'])?.parse::<u32>().ok().map(|bits| bits / 8),
    };
    words.filter_map(size).next().unwrap_or(4)
}

impl Instruction<'_> {
    /// The bits that say that a buffer is addressed by an index, and by an offset.
    fn buffer_modes(&self) -> [bool; 2] {
        let bits = match self.opcode.family {
            Family::Gfx9 | Family::Gfx10 => [13, 12],
            Family::Gfx11 => [55, 54],
            Family::Gfx12 => [63, 62],
        };
        bits.map(|bit| self.bits() >> bit & 1 == 1)
    }

    /// The vector and scalar registers of its address, where their number depends on other fields.
    pub(super) fn addressing(&self) -> Option<(Range<u32>, Range<u32>)> {
        let form = self.opcode.encoding.form;
        if !matches!(form, Form::Flat | Form::Scratch | Form::Global | Form::Buffer) {
            return None;
        }
        let (address, base) = (self.field("address")?, self.field("base").unwrap_or(u32::MAX));
        let has_base = base < 124 && form != Form::Flat;
        let (vectors, scalars) = match form {
            Form::Buffer => (self.buffer_modes().into_iter().map(u32::from).sum(), 4),
            Form::Scratch => (1, has_base.into()),
            _ if has_base => (1, 2),
            _ => (2, 0),
        };
        Some((address..address + vectors, if scalars > 0 { base..base + scalars } else { 0..0 }))
    }

    fn offsets(&self, bytes: u32) -> Vec<i32> {
        let (bits, mnemonic) = (self.bits(), self.mnemonic());
        let has = |parts: &[&str]| parts.iter().any(|part| mnemonic.contains(part));
        vec![match (self.opcode.encoding.form, self.opcode.family) {
            (Form::Ds, _) if has(&["read2", "write2", "xchg2", "2addr"]) => {
                let step = bytes * if has(&["st64", "stride64"]) { 64 } else { 1 };
                return [Bits::new(7, 0), Bits::new(15, 8)]
                    .map(|offset| (offset.of(bits) * step) as i32)
                    .into();
            }
            (Form::Ds, _) => Bits::new(15, 0).of(bits) as i32,
            (_, Family::Gfx12) => Bits::new(95, 72).signed(bits),
            (Form::Buffer | Form::Flat, _) => Bits::new(11, 0).of(bits) as i32,
            (_, Family::Gfx10) => Bits::new(11, 0).signed(bits),
            _ => Bits::new(12, 0).signed(bits),
        }]
    }

    /// `None` also for scratch, whose lanes the hardware interleaves whatever the address.
    pub fn access(&self) -> Option<Access> {
        let (form, mnemonic) = (self.opcode.encoding.form, self.mnemonic());
        let space = match form {
            Form::Global => Space::Global,
            Form::Flat => Space::Flat,
            Form::Buffer => Space::Buffer,
            Form::Ds => Space::Lds,
            _ => return None,
        };
        let has = |parts: &[&str]| parts.iter().any(|part| mnemonic.contains(part));
        let operation = match () {
            _ if has(&NOT_ADDRESSED) => return None,
            _ if has(&["atomic", "cmpst", "xchg"]) => Operation::Atomic,
            _ if has(&["load", "read"]) => Operation::Load,
            _ if has(&["store", "write"]) => Operation::Store,
            _ if space == Space::Lds => Operation::Atomic,
            _ => return None,
        };
        let address = self.field("address")?;
        let (vectors, scalars) = self.addressing().unwrap_or((address..address + 1, 0..0));
        let (bytes, is_buffer) = (bytes_in(mnemonic), space == Space::Buffer);
        Some(Access {
            space,
            operation,
            bytes,
            offsets: self.offsets(bytes),
            vectors,
            scalars,
            scalar_offset: self.field("offset").filter(|_| is_buffer),
            is_indexed: is_buffer && self.buffer_modes()[0],
        })
    }
}
