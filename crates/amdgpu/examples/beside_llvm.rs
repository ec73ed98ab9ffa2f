//! Compares the decoder with a listing from `llvm-objdump -d -z --show-all-symbols`: lengths,
//! mnemonics, branch targets, that no register in LLVM's text is missed, and in real code that our
//! text is the start of LLVM's. It prints JSON.
//!
//!     beside_llvm LISTING CODE-OBJECT    every instruction of the code object
//!     beside_llvm LISTING GPU            the first after each label, where LLVM knows it

use std::collections::{HashMap, HashSet};
use std::error::Error;
use std::ops::Range;

use latchprof_amdgpu::isa::Instruction;
use latchprof_amdgpu::{CodeAddress, CodeObject, Target};

/// An instruction, as LLVM has it.
struct Line<'a> {
    text: &'a str,
    address: u64,
    /// Its words, and then perhaps where it leads.
    rest: &'a str,
}

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

fn label(line: &str) -> Option<(&str, u64)> {
    let (address, name) = line.strip_suffix(">:")?.split_once(" <")?;
    Some((name, hexadecimal(address)?))
}

fn register(word: &str) -> Option<(char, Range<u32>)> {
    let file = word.chars().next().filter(|own| "sva".contains(*own))?;
    let numbers = word[1..].trim_matches(['[', ']']);
    let (first, last) = numbers.split_once(':').unwrap_or((numbers, numbers));
    Some((file, first.parse().ok()?..last.parse::<u32>().ok()? + 1))
}

/// Whether the operands of `ours` are the first words of `operands`. LLVM may name a branch's label.
fn begins_alike(ours: &Instruction, operands: &str) -> bool {
    let text = ours.text();
    let Some((_, our_operands)) = text.split_once(' ') else { return true };
    let is_label = ours.target().is_some() && operands.parse::<u16>().is_err();
    is_label || format!("{operands} ").starts_with(&format!("{our_operands} "))
}

impl<'a> Line<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (text, comment) = line.strip_prefix('\t')?.split_once("// ")?;
        let (address, rest) = comment.split_once(':')?;
        Some(Self { text: text.trim_ascii(), address: hexadecimal(address)?, rest })
    }

    fn words(&self) -> impl Iterator<Item = [u8; 4]> {
        let words = self.rest.split_ascii_whitespace().map_while(hexadecimal);
        words.map(|word| (word as u32).to_le_bytes())
    }

    fn is_instruction(&self) -> bool {
        !self.text.starts_with('.')
    }

    fn target(&self, labels: &HashMap<&str, u64>) -> Option<u64> {
        let Some((_, place)) = self.rest.split_once('<') else {
            let is_branch =
                ["s_branch", "s_cbranch", "s_call"].iter().any(|own| self.text.starts_with(own));
            return labels.get(self.text.rsplit(' ').next().filter(|_| is_branch)?).copied();
        };
        let place = place.strip_suffix('>')?;
        let (name, offset) = place.split_once("+0x").unwrap_or((place, "0"));
        Some(labels.get(name)? + hexadecimal(offset)?)
    }

    /// `labels` are `None` if branches lead nowhere.
    fn difference(
        &self,
        ours: Option<Instruction>,
        labels: Option<&HashMap<&str, u64>>,
    ) -> Option<String> {
        let Some(ours) = ours else { return self.is_instruction().then(|| "unknown".into()) };
        let (mnemonic, operands) = self.text.split_once(' ').unwrap_or((self.text, ""));
        let suffixes = ["_dpp", "_sdwa", "_e32", "_e64"];
        let stem = suffixes.iter().fold(mnemonic, |stem, suffix| stem.trim_end_matches(suffix));
        // Images are not told apart, and scales count as part of the instruction that they precede.
        let stem = if stem.starts_with("image_") {
            "image".into()
        } else {
            stem.replace("mfma_scale", "mfma")
        };
        let words =
            operands.split(|own: char| !own.is_ascii_alphanumeric() && !"_[:]".contains(own));
        let mut registers = words.filter_map(|word| register(word.trim_start_matches('[')));
        if ours.address.0 != self.address || ours.words.len() != self.words().count() {
            Some(format!("{} words at {}", ours.words.len(), ours.address))
        } else if ours.mnemonic() != stem {
            Some(ours.mnemonic().into())
        } else if labels.is_some_and(|labels| self.target(labels) != ours.target().map(|own| own.0))
        {
            Some(format!("leads to {:x?}", ours.target()))
        } else if labels.is_some() && !begins_alike(&ours, operands) {
            Some(format!("reads `{}`", ours.text()))
        } else {
            let missed = registers.find(|(file, numbers)| !ours.names(*file, numbers.clone()));
            missed.map(|(file, numbers)| format!("misses {file}{numbers:?}"))
        }
    }
}

#[derive(Default, serde::Serialize)]
struct Tally {
    instructions: usize,
    branches: usize,
    differences: usize,
    /// One for each of `mnemonics`.
    examples: Vec<String>,
    #[serde(skip)]
    mnemonics: HashSet<String>,
}

impl Tally {
    fn differ(&mut self, mnemonic: &str, how: String) {
        self.differences += 1;
        self.examples.extend(self.mnemonics.insert(mnemonic.into()).then_some(how));
    }

    fn add(&mut self, line: &Line, ours: Option<Instruction>, labels: Option<&HashMap<&str, u64>>) {
        self.instructions += 1;
        self.branches += usize::from(ours.is_some_and(|own| own.target().is_some()));
        if let Some(how) = line.difference(ours, labels) {
            let mnemonic = line.text.split(' ').next().unwrap_or_default();
            self.differ(
                mnemonic,
                format!("{:#x}:{} `{}`: {how}", line.address, line.rest, line.text),
            );
        }
    }

    fn add_object(&mut self, listing: &str, object: &CodeObject, target: &Target) {
        let labels = listing.lines().filter_map(label).collect();
        let mut ours =
            object.sections_of_code.iter().flat_map(|code| code.sweep(target)).peekable();
        let address = |own: &Result<Instruction, CodeAddress>| {
            own.map_or_else(|at| at.0, |own| own.address.0)
        };
        for line in listing.lines().filter_map(Line::parse) {
            while let Some(own) = ours.next_if(|own| address(own) < line.address) {
                self.differ("", format!("{:#x}: LLVM has no instruction", address(&own)));
            }
            let own = ours.next_if(|own| address(own) == line.address);
            self.add(&line, own.and_then(Result::ok), Some(&labels));
        }
        ours.for_each(|own| {
            self.differ("", format!("{:#x}: LLVM has no instruction", address(&own)))
        });
    }

    fn add_samples(&mut self, listing: &str, target: &Target) {
        let after_labels =
            listing.split(">:\n").skip(1).filter_map(|rest| Line::parse(rest.lines().next()?));
        for line in after_labels.filter(Line::is_instruction) {
            let words: Vec<_> = line.words().chain([[0; 4]; 4]).collect();
            self.add(&line, Instruction::decode(target, CodeAddress(line.address), &words), None);
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, listing, subject] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: beside_llvm LISTING CODE-OBJECT|GPU".into());
    };
    let (listing, mut tally) = (std::fs::read_to_string(listing)?, Tally::default());
    if let Some(target) = Target::named(subject) {
        tally.add_samples(&listing, target);
    } else {
        let bytes = std::fs::read(subject)?;
        let object = CodeObject::parse(&bytes)?;
        tally.add_object(&listing, &object, object.target.ok_or("its GPU is not known")?);
    }
    println!("{}", serde_json::to_string(&tally)?);
    Ok(())
}
