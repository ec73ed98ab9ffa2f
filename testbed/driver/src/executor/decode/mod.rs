//! From words to instructions. It shares nothing with latchprof's decoder, which it has to check.

mod matrix;
mod memory;
mod opcodes;
mod operands;
mod packed;
mod rdna4;
mod scalar;
mod shuffle;
mod vector;

use super::Isa;
use super::descriptor::Descriptor;
use super::instruction::Instruction;
use super::mix::Kinds;
use super::registers::{RegisterSet, Span, VECTORS};
use crate::address_space::View;
pub use opcodes::Encoding;

/// Enough for the longest instruction.
pub type Words = [u32; 3];

type Decoded<T> = Result<T, String>;

/// One instruction on its way. Decoding an operand notes its registers and its literal here.
struct Decoder {
    isa: Isa,
    lanes: usize,
    words: Words,
    encoding: Encoding,
    /// The length without a literal.
    fixed_length: usize,
    has_literal: bool,
    reads: RegisterSet,
    named: RegisterSet,
    uses_floats: bool,
}

pub fn read_words(address: u64, memory: &mut View) -> Decoded<Words> {
    if !address.is_multiple_of(4) {
        return Err("the PC is not aligned".to_owned());
    }
    let first = memory.read_word(address)?;
    // A short instruction may be the last thing in its mapping.
    let [second, third] = [4, 8].map(|offset| memory.read_word(address + offset).unwrap_or(0));
    Ok([first, second, third])
}

pub fn instruction(kernel: &Descriptor, words: Words) -> Decoded<Instruction> {
    use Encoding::*;
    let (encoding, name) = opcodes::identify(kernel.isa, words[0]).ok_or("unknown opcode")?;
    let is_rdna4 = kernel.isa == Isa::Gfx1201;
    let name = &if is_rdna4 { rdna4::earlier_name(name) } else { name.to_owned() };
    let is_short = matches!(encoding, Sop1 | Sop2 | Sopc | Sopk | Sopp | Vop1 | Vop2 | Vopc);
    let mut decoder = Decoder {
        isa: kernel.isa,
        lanes: kernel.lanes,
        words,
        encoding,
        fixed_length: if is_short { 1 } else { 2 },
        has_literal: false,
        reads: RegisterSet::default(),
        named: RegisterSet::default(),
        uses_floats: false,
    };
    let operation = match encoding {
        Sop1 | Sop2 | Sopc => decoder.scalar_alu(name),
        Sopk => decoder.scalar_with_constant(name),
        Sopp => decoder.program_control(name),
        Vop1 | Vop2 | Vopc => decoder.short_vector(name),
        Vop3 => decoder.long_vector(name),
        Vop3p => decoder.packed_vector(name),
        Vopd => decoder.dual_vector(name),
        Smem if is_rdna4 => decoder.rdna4_scalar_memory(name),
        Flat if is_rdna4 => decoder.rdna4_flat(name),
        Mubuf if is_rdna4 => decoder.rdna4_buffer(name),
        Smem => decoder.scalar_memory(name),
        Ds => decoder.lds(name),
        Flat => decoder.flat(name),
        Mubuf => decoder.buffer(name),
    }?;
    let Decoder { fixed_length, has_literal, reads, named, uses_floats, .. } = decoder;
    let mut vectors = RegisterSet::default();
    vectors.insert(Span::vector(0, VECTORS as u32));
    let (length, names_vectors) = (fixed_length + usize::from(has_literal), named.meets(&vectors));
    let kinds = Kinds::of(encoding, name);
    Ok(Instruction { length, operation, reads, named, names_vectors, uses_floats, kinds })
}

/// The name and the words of an instruction, for a fault. Two words, if its length is not known.
pub fn describe(kernel: &Descriptor, address: u64, memory: &mut View) -> String {
    let Ok(words) = read_words(address, memory) else { return "no instruction".to_owned() };
    let length = instruction(kernel, words).map_or(2, |instruction| instruction.length);
    let digits: Vec<_> = words[..length].iter().map(|word| format!("{word:08x}")).collect();
    let name = opcodes::identify(kernel.isa, words[0]).map_or("words", |(_, name)| name);
    format!("{name} [{}]", digits.join(" "))
}

fn unimplemented() -> String {
    "unimplemented opcode".to_owned()
}

fn refuse_if(is_present: bool, modifier: &str) -> Decoded<()> {
    if is_present { Err(format!("unsupported modifier {modifier}")) } else { Ok(()) }
}
