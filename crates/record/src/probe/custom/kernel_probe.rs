//! One user's probe in kernels: whether it can be had, what it matches, and what has to be counted.
//!
//! A hit is either a wave's execution of an instruction, or a whole wave. The first has the values
//! `bytes`, `flops`, `op` and `line`, and the second has `time` and the arguments.

use std::ops::Range;

use latchprof_amdgpu::isa::{Amount, Instruction, all_mnemonics};
use latchprof_amdgpu::{Kernel, Need};
use latchprof_loaded_elf::glob_matches;
use latchprof_notation::{Action, KernelSite, Place, Type, UserProbe, Value};
use latchprof_symbols::demangle;

use super::trail::nearest_glob;
use crate::functions::parameters;
use crate::probe::sources::Sources;

pub struct KernelProbe {
    pub written: UserProbe,
    pub site: KernelSite,
}

fn is_of_wave(value: Value) -> bool {
    matches!(value, Value::Time | Value::Argument(..))
}

fn is_of_instruction(value: Value) -> bool {
    matches!(value, Value::Bytes | Value::Flops | Value::Op | Value::Line)
}

/// Whether `path` is the `file` that a user named, with as many of its directories as they gave.
pub fn is_file(path: &str, file: &str) -> bool {
    let before = path.strip_suffix(file.trim_start_matches("./"));
    before.is_some_and(|before| before.is_empty() || before.ends_with('/'))
}

/// The operations of `instruction`, in all precisions, or `None` if it has none.
pub fn flops(instruction: &Instruction) -> Option<Amount> {
    instruction.arithmetic().map(|it| it.amount).reduce(|one, other| match (one, other) {
        (Amount::EachLane(one), Amount::EachLane(other)) => Amount::EachLane(one + other),
        _ => Amount::Unknown,
    })
}

impl KernelProbe {
    pub fn new(written: UserProbe) -> Result<Self, String> {
        let Place::Kernel(_, site) = written.place.clone() else {
            return Err(format!("`{}` is not a probe in kernels", written.text));
        };
        let probe = Self { written, site };
        match probe.fault() {
            Some(fault) => Err(format!("in the probe `{}`: {fault}", probe.written.text)),
            None => Ok(probe),
        }
    }

    /// The values of its condition and its keys.
    fn selectors(&self) -> impl Iterator<Item = Value> {
        let compared = self.written.condition.iter().flatten().map(|comparison| comparison.value);
        compared.chain(self.written.keys.iter().copied())
    }

    fn fault(&self) -> Option<String> {
        let (values, mut actions) = (|| self.written.values(), self.written.actions.iter());
        match &self.site {
            KernelSite::Entry => values().find(|&it| is_of_instruction(it)).map(|value| {
                format!("`{value}` belongs to an instruction. Use `op *` for them all")
            }),
            KernelSite::Op(_) if let Some(value) = values().find(|&it| is_of_wave(it)) => {
                Some(format!("`{value}` belongs to a whole wave, and not to an instruction. Use `entry`"))
            }
            KernelSite::Op(glob) => {
                let matches = |name: &str| glob_matches(glob.as_bytes(), name.as_bytes());
                let hint = || nearest_glob(glob, all_mnemonics());
                (!all_mnemonics().any(matches))
                    .then(|| format!("no AMD GPU has an instruction `{glob}`{}", hint()))
            }
            KernelSite::Lines(..) => actions.find_map(|&action| match action.value() {
                Some(value @ Value::Argument(..)) => {
                    Some(format!("`{value}` can be added up only at `entry`"))
                }
                Some(Value::Time) => {
                    let mut others = self.selectors();
                    let value = others.find(|&it| is_of_instruction(it) || it == Value::Lanes)?;
                    Some(format!(
                        "`{action}` is a wave's time in all these lines, which has no `{value}`. Write a probe for each range of lines"
                    ))
                }
                _ => self.selectors().find(|&it| is_of_wave(it)).map(|value| {
                    format!(
                        "in lines, `{action}` is of instructions, and `{value}` belongs to a whole wave. It goes with `time`, or with `entry`"
                    )
                }),
            }),
        }
    }

    /// The pattern for the kernels' names.
    pub fn pattern(&self) -> &str {
        if let Place::Kernel(pattern, _) = &self.written.place { pattern.as_str() } else { "" }
    }

    pub fn chooses(&self, symbol: &str) -> bool {
        let Place::Kernel(pattern, _) = &self.written.place else { return false };
        pattern.is_match(symbol) || pattern.is_match(&demangle(symbol))
    }

    /// Whether its site has `instruction`. The `sources` are asked for only if lines matter.
    pub fn matches<'a>(
        &self,
        instruction: &Instruction,
        sources: impl FnOnce() -> &'a Sources,
    ) -> bool {
        match &self.site {
            KernelSite::Entry => false,
            KernelSite::Op(glob) => {
                instruction.mnemonics().any(|name| glob_matches(glob.as_bytes(), name.as_bytes()))
            }
            KernelSite::Lines(file, lines) => (sources().lines_at(instruction.address))
                .any(|(path, line)| lines.contains(&line) && is_file(path, file)),
        }
    }

    pub fn has_timer(&self) -> bool {
        self.written.values().any(|value| value == Value::Time)
    }

    /// Whether each wave has to write a record, since no sum of all of them would do.
    pub fn has_records(&self) -> bool {
        let is_of_each_time = |action: &Action| {
            action.value() == Some(Value::Time) && !matches!(action, Action::Time | Action::Sum(_))
        };
        self.written.values().any(|value| matches!(value, Value::Argument(..)))
            || self.written.actions.iter().any(is_of_each_time)
            || self.has_timer()
                && self.selectors().any(|it| matches!(it, Value::Time | Value::Lanes))
    }

    /// Whether `action` follows from counts of blocks, and not from timers or records.
    pub fn is_from_blocks(&self, action: Action) -> bool {
        action.value() != Some(Value::Time)
            && !(self.site == KernelSite::Entry && self.has_records())
    }

    /// What has to be counted at an `instruction` that it matches, or with none at the entry.
    pub fn need(&self, instruction: Option<&Instruction>) -> Need {
        // Whether a value changes with the active lanes, or `None` if the hit does not have it.
        let varies = |value: Value| {
            let amount = match value {
                Value::Bytes => instruction?.bytes()?,
                Value::Flops => flops(instruction?)?,
                _ => return Some(value == Value::Lanes),
            };
            Some(matches!(amount, Amount::EachLane(_)))
        };
        let of_action =
            |&action: &Action| match (action, action.value().map_or(Some(false), varies)) {
                (_, None) => Need::Nothing,
                _ if !self.is_from_blocks(action) => Need::Nothing,
                _ if self.selectors().any(|value| varies(value) == Some(true)) => {
                    Need::LaneHistogram
                }
                (_, Some(false)) => Need::Waves,
                (Action::Sum(_), Some(true)) => Need::Lanes,
                (_, Some(true)) => Need::LaneHistogram,
            };
        self.written.actions.iter().map(of_action).max().unwrap_or_default()
    }

    /// Whether it takes some argument of `kernel` for a signed integer with nothing to go by.
    pub fn guesses_a_type(&self, kernel: &Kernel) -> bool {
        let is_guessed = |number| {
            declared_type(kernel, number).is_none()
                && argument_type(kernel, number, None) != Some(Type::Pointer)
        };
        self.written
            .values()
            .any(|value| matches!(value, Value::Argument(number, None) if is_guessed(number)))
    }

    /// The arguments of `kernel` that it reads, with their bytes, or why they cannot be read.
    pub fn arguments(&self, kernel: &Kernel) -> Result<Vec<(u8, Range<u32>)>, String> {
        let mut all = Vec::new();
        for value in self.written.values() {
            let Value::Argument(number, kind) = value else { continue };
            let found = kernel.argument(number).ok_or(format!("it has no arg{number}"))?;
            let (start, size) = (found.bytes.start, found.bytes.len() as u32);
            match argument_type(kernel, number, kind).map(bytes_of) {
                Some(wanted)
                    if wanted < size
                        && matches!(declared_type(kernel, number), Some(Type::Float(_))) =>
                {
                    return Err(format!("its arg{number} is a double"));
                }
                Some(wanted) if wanted <= size => all.push((number, start..start + size.min(8))),
                Some(_) => return Err(format!("its arg{number} has only {size} bytes")),
                None => {
                    return Err(format!(
                        "its arg{number} is a structure of {size} bytes; a type, as in arg{number}.i32, reads its first member"
                    ));
                }
            }
        }
        Ok(all)
    }
}

fn bytes_of(kind: Type) -> u32 {
    match kind {
        Type::Signed(bits) | Type::Unsigned(bits) | Type::Float(bits) => u32::from(bits) / 8,
        Type::Pointer => 8,
    }
}

/// The type of an argument that is a number, if the kernel's mangled name has it.
fn declared_type(kernel: &Kernel, number: u8) -> Option<Type> {
    let bytes = u8::try_from(kernel.argument(number)?.bytes.len())
        .ok()
        .filter(|it| [1, 2, 4, 8].contains(it))?;
    let name = demangle(&kernel.symbol);
    match *parameters(&name).get(usize::from(number))? {
        "float" if bytes == 4 => Some(Type::Float(32)),
        "double" if bytes == 8 => Some(Type::Float(64)),
        "bool" | "unsigned char" | "unsigned short" | "unsigned int" | "unsigned long"
        | "unsigned long long" => Some(Type::Unsigned(8 * bytes)),
        "char" | "signed char" | "short" | "int" | "long" | "long long" => {
            Some(Type::Signed(8 * bytes))
        }
        _ => None,
    }
}

/// The type that the user has `given`, or else that which the kernel's name or its metadata suggests.
pub fn argument_type(kernel: &Kernel, number: u8, given: Option<Type>) -> Option<Type> {
    let found = kernel.argument(number)?;
    given.or_else(|| declared_type(kernel, number)).or(match found.bytes.len() {
        8 if found.is_pointer => Some(Type::Pointer),
        size @ (1 | 2 | 4 | 8) => Some(Type::Signed(8 * size as u8)),
        _ => None,
    })
}
