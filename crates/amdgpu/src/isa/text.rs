//! An instruction as text: the start of what LLVM prints for it, less any suffix for its encoding.
//!
//! The operands are spelled out for GFX9's usual forms, and the modifiers after them are left off,
//! except for offsets. Where an operand could come out wrong, the mnemonic stands alone.

use super::instruction::{SHORT_SOURCE, is_extended};
use super::tables::{Bits, Field, Form};
use super::{Instruction, LITERAL, Role, VECTOR};
use crate::Family;

const FLOATS: [&str; 8] = ["0.5", "-0.5", "1.0", "-1.0", "2.0", "-2.0", "4.0", "-4.0"];
const SCALAR_REGISTERS: u32 = 102;

fn registers(file: char, first: u32, count: u32) -> String {
    match count {
        1 => format!("{file}{first}"),
        _ => format!("{file}[{first}:{}]", first + count - 1),
    }
}

fn scalar(value: u32, count: u32) -> Option<String> {
    let name = match (value, count) {
        (..SCALAR_REGISTERS, _) => return Some(registers('s', value, count)),
        (128..=192, _) => return Some((value - 128).to_string()),
        (193..=208, _) => return Some(format!("-{}", value - 192)),
        (106, 2) => "vcc",
        (106, 1) => "vcc_lo",
        (107, 1) => "vcc_hi",
        (124, 1) => "m0",
        (126, 2) => "exec",
        (126, 1) => "exec_lo",
        (127, 1) => "exec_hi",
        (240..=247, _) => FLOATS[value as usize - 240],
        _ => return None,
    };
    Some(name.into())
}

fn counters_waited_for(immediate: u32) -> String {
    let vmcnt = immediate & 15 | (immediate >> 14 & 3) << 4;
    let all = [
        ("vmcnt", vmcnt, 63),
        ("expcnt", immediate >> 4 & 7, 7),
        ("lgkmcnt", immediate >> 8 & 15, 15),
    ];
    let waited = all.iter().filter(|(_, count, most)| count != most);
    Vec::from_iter(waited.map(|(name, count, _)| format!("{name}({count})"))).join(" ")
}

impl Instruction<'_> {
    /// Such as `global_load_dword v1, v[2:3], off offset:16`.
    pub fn text(&self) -> String {
        let is_plain = self.opcode.family == Family::Gfx9 && self.parts().0.is_empty();
        match is_plain.then(|| self.operands()).flatten().filter(|text| !text.is_empty()) {
            Some(operands) => format!("{} {operands}", self.mnemonic()),
            None => self.mnemonic().into(),
        }
    }

    fn operand(&self, field: &Field, (kind, count): (u8, u32)) -> Option<String> {
        let value = field.bits.of(self.bits()) * field.scale;
        let has_acc_bit = field.acc_bit.is_some_and(|bit| self.bits() >> bit & 1 == 1);
        if kind != b's' && (field.bits.width < 9 || value >= VECTOR) {
            let file = if kind == b'a' || kind == b'm' && has_acc_bit { 'a' } else { 'v' };
            return Some(registers(file, value % VECTOR, count));
        }
        match value {
            // LLVM spells these by the operand's type, which the tables do not have.
            240.. if self.mnemonic().contains("16") => None,
            LITERAL => {
                let literal = u32::from_le_bytes(*self.words.get(self.opcode.encoding.words)?);
                (!(-16..=64).contains(&(literal as i32))).then(|| format!("{literal:#x}"))
            }
            _ => scalar(value, count),
        }
    }

    /// The name and the text of each field that the opcode uses.
    fn used_fields(&self) -> Option<Vec<(&'static str, String)>> {
        let all = self.opcode.encoding.fields.iter().zip(&self.opcode.operands);
        let used = all.filter(|(_, (_, count))| *count > 0);
        used.map(|(field, &operand)| Some((field.name, self.operand(field, operand)?))).collect()
    }

    fn operands(&self) -> Option<String> {
        let immediate = u32::from(self.immediate() as u16);
        let is_one_of = |starts: &[&str]| starts.iter().any(|it| self.mnemonic().starts_with(it));
        let listed = || Some(self.used_fields()?.into_iter().map(|(_, text)| text).collect());
        let operands: Vec<String> = match self.opcode.encoding.form {
            _ if self.opcode.meaning.has_constant || self.mnemonic().contains("gpr_idx") => {
                return None;
            }
            Form::Sopp if self.mnemonic() == "s_waitcnt" => vec![counters_waited_for(immediate)],
            Form::Sopp if matches!(self.role(), Role::Jump | Role::Branch) => {
                vec![immediate.to_string()]
            }
            Form::Sopp if is_one_of(&["s_nop", "s_sleep", "s_setprio"]) && immediate <= 64 => {
                vec![immediate.to_string()]
            }
            Form::Sopk if is_one_of(&["s_movk", "s_cmpk", "s_addk", "s_mulk"]) => {
                [listed()?, vec![format!("{immediate:#x}")]].concat()
            }
            Form::Scalar => listed()?,
            Form::Short if !is_extended(SHORT_SOURCE.of(self.bits()), Family::Gfx9) => {
                self.with_implied_vcc(listed()?)
            }
            Form::Long => self.long_operands()?,
            Form::Smem if is_one_of(&["s_load", "s_buffer_load"]) && self.bits() >> 14 & 9 == 8 => {
                let offset = Bits::new(52, 32).signed(self.bits());
                [listed()?, vec![format!("{:#x}", u32::try_from(offset).ok()?)]].concat()
            }
            Form::Ds if self.access().is_some() => {
                return Some(listed()?.join(", ") + &self.lds_offsets());
            }
            Form::Flat | Form::Global | Form::Buffer => return self.memory_operands(),
            _ => return None,
        };
        Some(operands.join(", "))
    }

    fn with_implied_vcc(&self, mut operands: Vec<String>) -> Vec<String> {
        let has = |parts: &[&str]| parts.iter().any(|part| self.mnemonic().contains(part));
        if self.opcode.encoding.name == "vopc" {
            operands.insert(0, "vcc".into());
        } else if has(&["_co_"]) && !operands.is_empty() {
            operands.insert(1, "vcc".into());
        }
        if has(&["cndmask", "addc", "subb"]) {
            operands.push("vcc".into());
        }
        operands
    }

    fn long_operands(&self) -> Option<Vec<String>> {
        let fields = self.used_fields()?;
        // `v_bitop3` keeps its truth table in the bits of the modifiers.
        let has_modifiers =
            self.opcode.encoding.name == "vop3" && !self.mnemonic().contains("bitop3");
        let has_carry = fields.iter().any(|(name, _)| *name == "carry");
        if self.mnemonic().contains("_mix") || self.mnemonic().contains("interp") {
            return None;
        }
        let modified = |(name, text): (&str, String)| {
            let source = name.strip_prefix("src").and_then(|number| number.parse::<u32>().ok());
            let Some(source) = source.filter(|_| has_modifiers) else { return Some(text) };
            let is_absolute = !has_carry && self.bits() >> (8 + source) & 1 == 1;
            let is_negated = self.bits() >> (61 + source) & 1 == 1;
            let is_register = text.starts_with(char::is_alphabetic);
            match (is_negated, is_absolute) {
                (false, false) => Some(text),
                (false, true) => Some(format!("|{text}|")),
                (true, true) => Some(format!("-|{text}|")),
                (true, false) => is_register.then(|| format!("-{text}")),
            }
        };
        fields.into_iter().map(modified).collect()
    }

    fn lds_offsets(&self) -> String {
        let has_two = self.access().is_some_and(|access| access.offsets.len() == 2);
        let fields: &[_] = match has_two {
            true => &[("offset0", Bits::new(7, 0)), ("offset1", Bits::new(15, 8))],
            false => &[("offset", Bits::new(15, 0))],
        };
        let values = fields.iter().map(|(name, bits)| (name, bits.of(self.bits())));
        values
            .filter(|&(_, value)| value != 0)
            .map(|(name, value)| format!(" {name}:{value}"))
            .collect()
    }

    fn memory_operands(&self) -> Option<String> {
        let (access, form) = (self.access()?, self.opcode.encoding.form);
        let is_atomic = self.mnemonic().contains("atomic");
        let is_set = |bit: u32| self.bits() >> bit & 1 == 1;
        // These have fewer or wider operands than the tables say. Bit 55 is `tfe` or `acc`.
        let goes_to_lds =
            self.mnemonic().contains("lds") || is_set(if form == Form::Buffer { 16 } else { 13 });
        let is_unusual = match form {
            Form::Buffer => is_atomic || is_set(55) || self.mnemonic().contains("format"),
            _ => is_atomic && is_set(55),
        };
        if goes_to_lds || is_unusual {
            return None;
        }
        let field = |wanted: &str| {
            let mut all = self.opcode.encoding.fields.iter().zip(&self.opcode.operands);
            let (field, &operand) =
                all.find(|(field, (_, count))| field.name == wanted && *count > 0)?;
            self.operand(field, operand)
        };
        let span = |file, numbers: std::ops::Range<u32>| match numbers.len() {
            0 => Some("off".to_owned()),
            count if file == 's' => scalar(numbers.start, count as u32),
            count => Some(registers(file, numbers.start, count as u32)),
        };
        let returns = !is_atomic || is_set(16);
        let mut operands = Vec::from_iter(field("dst").filter(|_| returns));
        operands.push(span('v', access.vectors)?);
        operands.extend(field("src0"));
        if form != Form::Flat {
            operands.push(span('s', access.scalars)?);
        }
        let offset = match (form, &access.offsets[..]) {
            (Form::Buffer, _) => {
                operands.push(field("offset")?);
                String::new()
            }
            (_, [0]) => String::new(),
            (_, offsets) => format!(" offset:{}", offsets.first()?),
        };
        Some(operands.join(", ") + &offset)
    }
}
