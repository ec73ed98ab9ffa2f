//! What a probe says.

use std::fmt;
use std::ops::RangeInclusive;

use regex::Regex;

/// One probe.
#[derive(Clone, Debug)]
pub struct UserProbe {
    /// As it was written.
    pub text: String,
    /// Where it goes.
    pub place: Place,
    /// It is met if all the comparisons of any one list hold, or if there is no list.
    pub condition: Vec<Vec<Comparison>>,
    /// What is added up.
    pub actions: Vec<Action>,
    /// What the results are kept apart by.
    pub keys: Vec<Value>,
}

/// Where a probe goes.
#[derive(Clone, Debug)]
pub enum Place {
    /// The CPU functions whose names, without parameters, match this glob, in the files that match the other.
    Function(String, Option<String>),
    /// The GPU kernels whose names contain this pattern.
    Kernel(Regex, KernelSite),
}

/// Where in a kernel a probe goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KernelSite {
    /// Where each wave begins.
    Entry,
    /// The instructions whose mnemonics match this glob.
    Op(String),
    /// The instructions that are from these lines of the files whose paths end so.
    Lines(String, RangeInclusive<u32>),
}

/// How the bits of an argument or a result are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// An integer of so many bits.
    Signed(u8),
    /// An integer of so many bits that is never negative.
    Unsigned(u8),
    /// A floating-point number of 32 or 64 bits.
    Float(u8),
    /// An address.
    Pointer,
}

/// Something that is known at each hit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// An argument by its place from 0, with a type if the user gave one.
    Argument(u8, Option<Type>),
    /// A function's result.
    Result(Option<Type>),
    /// How long it took, in nanoseconds.
    Time,
    /// The calling thread's id.
    Thread,
    /// The process's rank.
    Rank,
    /// Which of the matching functions it is.
    Function,
    /// The function and line that called.
    Caller,
    /// The callers, innermost first.
    Stack,
    /// Which of the matching kernels it is.
    Kernel,
    /// The instruction's mnemonic.
    Op,
    /// The instruction's file and line.
    Line,
    /// What the instruction's active lanes ask of memory.
    Bytes,
    /// How many lanes are active.
    Lanes,
    /// The floating-point operations of the instruction's active lanes.
    Flops,
}

/// What is added up over the hits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Action {
    Count,
    Time,
    Sum(Value),
    Min(Value),
    Max(Value),
    Hist(Value),
}

/// How a value is compared with a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Operator {
    Less,
    AtMost,
    Equal,
    Unequal,
    AtLeast,
    Greater,
}

/// Like `arg1 > 1M`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs)]
pub struct Comparison {
    pub value: Value,
    pub operator: Operator,
    pub number: f64,
    /// The number to its last bit, if it was written as an integer.
    pub whole: Option<i128>,
}

impl Comparison {
    /// Whether it holds where its value is `found`.
    pub fn holds(&self, found: f64) -> bool {
        self.compare(found, self.number)
    }

    /// Whether it holds for the value of this `kind` that is in a register's `bits`.
    pub fn holds_for(&self, kind: Type, bits: u64) -> bool {
        let (width, found) = match kind {
            Type::Float(32) => {
                return self.compare(f32::from_bits(bits as u32), self.number as f32);
            }
            Type::Float(_) => return self.holds(kind.number(bits)),
            Type::Signed(width) => (width, i128::from(kind.extended(bits) as i64)),
            Type::Unsigned(width) => (width, kind.extended(bits).into()),
            Type::Pointer => (64, bits.into()),
        };
        let Some(whole) = self.whole else { return self.holds(found as f64) };
        // As in C, -1 equals the highest unsigned number.
        let is_of_bits = matches!(self.operator, Operator::Equal | Operator::Unequal)
            && (-1 << (width - 1)..1 << width).contains(&whole);
        let mask = if is_of_bits { (1 << width) - 1 } else { -1 };
        self.compare(found & mask, whole & mask)
    }

    fn compare<T: PartialOrd>(&self, found: T, number: T) -> bool {
        match self.operator {
            Operator::Less => found < number,
            Operator::AtMost => found <= number,
            Operator::Equal => found == number,
            Operator::Unequal => found != number,
            Operator::AtLeast => found >= number,
            Operator::Greater => found > number,
        }
    }
}

impl Type {
    /// The number that a register with these `bits` holds.
    pub fn number(self, bits: u64) -> f64 {
        match self {
            Self::Float(32) => f32::from_bits(bits as u32).into(),
            Self::Float(_) => f64::from_bits(bits),
            Self::Signed(_) => self.extended(bits) as i64 as f64,
            Self::Unsigned(_) | Self::Pointer => self.extended(bits) as f64,
        }
    }

    /// A register's `bits` without those that are no part of the value, which can be anything.
    pub fn extended(self, bits: u64) -> u64 {
        match self {
            Self::Signed(width) => ((bits << (64 - width)) as i64 >> (64 - width)) as u64,
            Self::Unsigned(width) | Self::Float(width) => bits << (64 - width) >> (64 - width),
            Self::Pointer => bits,
        }
    }

    /// The value as a key shows it.
    pub fn text(self, bits: u64) -> String {
        match self {
            Self::Signed(_) => (self.extended(bits) as i64).to_string(),
            Self::Unsigned(_) => self.extended(bits).to_string(),
            Self::Float(32) => f32::from_bits(bits as u32).to_string(),
            Self::Float(_) => f64::from_bits(bits).to_string(),
            Self::Pointer => format!("{bits:#x}"),
        }
    }
}

impl Action {
    /// The value that it needs, if any.
    pub fn value(self) -> Option<Value> {
        match self {
            Self::Count => None,
            Self::Time => Some(Value::Time),
            Self::Sum(value) | Self::Min(value) | Self::Max(value) | Self::Hist(value) => {
                Some(value)
            }
        }
    }
}

impl UserProbe {
    /// Every value that it uses, some perhaps twice.
    pub fn values(&self) -> impl Iterator<Item = Value> {
        let compared = self.condition.iter().flatten().map(|comparison| comparison.value);
        let added = self.actions.iter().filter_map(|action| action.value());
        compared.chain(added).chain(self.keys.iter().copied())
    }

    /// Whether its condition is met by a hit whose values `number` gives. One that is not known meets nothing.
    pub fn is_met(&self, number: impl Fn(Value) -> Option<f64>) -> bool {
        self.is_met_where(|it| number(it.value).is_some_and(|found| it.holds(found)))
    }

    /// Whether its condition is met by a hit for which each comparison `holds` or not.
    pub fn is_met_where(&self, holds: impl Fn(&Comparison) -> bool) -> bool {
        self.condition.is_empty() || self.condition.iter().any(|all| all.iter().all(&holds))
    }

    /// Whether the number of a function's calls is enough for its count.
    pub fn counts_all(&self) -> bool {
        self.condition.is_empty()
            && self.keys.iter().all(|key| matches!(key, Value::Function | Value::Rank))
    }

    /// Whether that is enough for all of it.
    pub fn only_counts(&self) -> bool {
        self.counts_all() && self.actions == [Action::Count]
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Signed(bits) => write!(formatter, "i{bits}"),
            Self::Unsigned(bits) => write!(formatter, "u{bits}"),
            Self::Float(bits) => write!(formatter, "f{bits}"),
            Self::Pointer => formatter.write_str("ptr"),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let suffix = |kind: &Option<Type>| kind.map(|kind| format!(".{kind}")).unwrap_or_default();
        match self {
            Self::Argument(place, kind) => write!(formatter, "arg{place}{}", suffix(kind)),
            Self::Result(kind) => write!(formatter, "ret{}", suffix(kind)),
            other => formatter.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Count => formatter.write_str("count"),
            Self::Time => formatter.write_str("time"),
            Self::Sum(value) => write!(formatter, "sum({value})"),
            Self::Min(value) => write!(formatter, "min({value})"),
            Self::Max(value) => write!(formatter, "max({value})"),
            Self::Hist(value) => write!(formatter, "hist({value})"),
        }
    }
}
