//! Where a function's arguments and its result are, and what their types are.

use addr2line::gimli::{self, AttributeValue, Operation};
use latchprof_notation::Type;
use latchprof_wire::functions::{FIRST_STACK_SLOT, FIRST_VECTOR_SLOT, SLOT_COUNT};

use super::dwarf::{Die, MOST_REFERENCES};

/// DWARF's numbers for the registers of integer arguments, and for the first vector register.
const INTEGER_REGISTERS: [u16; 6] = [5, 4, 1, 2, 8, 9];
const XMM0: u16 = 17;
/// A larger result goes to an address that the caller passes first.
const MOST_RETURNED_BYTES: u64 = 16;

const NOT_A_NUMBER: &str = "it is not a number or a pointer";
const NOT_PASSED: &str =
    "it is not passed in the usual way, and the debug information does not settle where it is";
const REARRANGED: &str =
    "the compiler has changed its parameters, and has left no debug information on them";

/// Where an argument is at the function's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Passed {
    /// As the agent numbers them.
    pub slot: usize,
    /// Whether the slot has the argument's address, as in Fortran.
    pub is_by_reference: bool,
}

#[derive(Clone, Copy)]
enum Shape {
    Void,
    Number(Type),
    /// With its size, if that is known, and whether all its members are numbers in aligned places.
    Other(Option<u64>, bool),
}

/// What debug information says of one function.
pub struct Signature {
    arguments: Vec<(Shape, Option<Passed>)>,
    result: Shape,
    is_rearranged: bool,
}

fn number(die: &Die, name: gimli::DwAt) -> Option<u64> {
    die.entry.attr(name)?.udata_value()
}

fn is_aligned_number(member: &Die) -> bool {
    let bits = match shape(member, false) {
        Shape::Number(Type::Signed(bits) | Type::Unsigned(bits) | Type::Float(bits)) => bits,
        Shape::Number(Type::Pointer) => 64,
        _ => return false,
    };
    number(member, gimli::DW_AT_data_member_location)
        .unwrap_or(0)
        .is_multiple_of(u64::from(bits) / 8)
}

/// The type of a parameter or of a function's result, if it `is_outermost`, or else of a member.
fn shape(of: &Die, is_outermost: bool) -> Shape {
    let Some(mut die) = of.with(gimli::DW_AT_type) else { return Shape::Void };
    for _ in 0..MOST_REFERENCES {
        let Some(kind) = die.follow(gimli::DW_AT_type) else { break };
        let bytes = number(&kind, gimli::DW_AT_byte_size);
        let bits = bytes.filter(|bytes| [1, 2, 4, 8].contains(bytes)).map(|bytes| 8 * bytes as u8);
        let is_derived = kind.entry.attr(gimli::DW_AT_type).is_some();
        let encoding = number(&kind, gimli::DW_AT_encoding).map(|it| gimli::DwAte(it as u8));
        return match (kind.entry.tag(), encoding, bits) {
            (
                gimli::DW_TAG_pointer_type
                | gimli::DW_TAG_reference_type
                | gimli::DW_TAG_rvalue_reference_type,
                ..,
            ) => Shape::Number(Type::Pointer),
            (
                gimli::DW_TAG_typedef
                | gimli::DW_TAG_const_type
                | gimli::DW_TAG_volatile_type
                | gimli::DW_TAG_restrict_type
                | gimli::DW_TAG_atomic_type
                | gimli::DW_TAG_enumeration_type,
                ..,
            ) if is_derived => {
                die = kind;
                continue;
            }
            (gimli::DW_TAG_typedef, ..) => Shape::Void,
            (gimli::DW_TAG_enumeration_type, _, Some(bits)) => Shape::Number(Type::Signed(bits)),
            (_, Some(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char), Some(bits)) => {
                Shape::Number(Type::Signed(bits))
            }
            (
                _,
                Some(gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF),
                Some(bits),
            ) => Shape::Number(Type::Unsigned(bits)),
            (_, Some(gimli::DW_ATE_boolean), Some(_)) => Shape::Number(Type::Unsigned(8)),
            (_, Some(gimli::DW_ATE_float), Some(bits @ (32 | 64))) => {
                Shape::Number(Type::Float(bits))
            }
            (
                gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type,
                ..,
            ) => Shape::Other(
                bytes,
                is_outermost && kind.children(gimli::DW_TAG_member).iter().all(is_aligned_number),
            ),
            _ => Shape::Other(None, false),
        };
    }
    Shape::Other(None, false)
}

fn slot_of(register: gimli::Register) -> Option<usize> {
    let vector = register.0.checked_sub(XMM0).map(|it| FIRST_VECTOR_SLOT + usize::from(it));
    INTEGER_REGISTERS
        .iter()
        .position(|&it| it == register.0)
        .or(vector.filter(|&it| it < FIRST_STACK_SLOT))
}

/// What a parameter's location says: the slot, if it is in one at the function's `start`, and whether it
/// is reached through an address.
fn location(parameter: &Die, start: u64, is_from_cfa: bool) -> Option<(Option<usize>, bool)> {
    let value = parameter.entry.attr_value(gimli::DW_AT_location)?;
    let (expression, is_at_start) = match value.exprloc_value() {
        Some(expression) => (expression, true),
        None => {
            let mut list = parameter.unit.attr_locations(value).ok()??;
            let all = Vec::from_iter(std::iter::from_fn(|| list.next().ok()?));
            let first = all.iter().find(|it| it.range.begin == start);
            (first.or(all.first())?.data, first.is_some())
        }
    };
    let mut operations = expression.operations(parameter.unit.encoding());
    let operations = Vec::from_iter(std::iter::from_fn(|| operations.next().ok()?).take(3));
    let on_stack = |offset: i64| {
        Some(FIRST_STACK_SLOT + usize::try_from(offset).ok()? / 8).filter(|_| is_from_cfa)
    };
    let (slot, is_by_reference) = match operations[..] {
        [Operation::Register { register }] => (slot_of(register), false),
        [Operation::RegisterOffset { register, offset: 0, .. }]
            if register.0 != gimli::X86_64::RSP.0 =>
        {
            (slot_of(register), true)
        }
        [Operation::FrameOffset { offset }] => (on_stack(offset), false),
        [Operation::FrameOffset { offset }, Operation::Deref { .. }] => (on_stack(offset), true),
        [Operation::EntryValue { .. }] => (None, true),
        _ => return None,
    };
    Some((slot.filter(|_| is_at_start), is_by_reference))
}

/// Gives out slots as the System V ABI does.
struct Slots([usize; 3]);

impl Slots {
    fn take(&mut self, kind: Type) -> usize {
        let Self([integer, vector, stack]) = self;
        let next = match kind {
            Type::Float(_) if *vector < FIRST_STACK_SLOT => vector,
            Type::Signed(_) | Type::Unsigned(_) | Type::Pointer if *integer < FIRST_VECTOR_SLOT => {
                integer
            }
            _ => stack,
        };
        std::mem::replace(next, *next + 1)
    }
}

impl Signature {
    /// The signature of the `function` at `start`. It `is_variant` if the compiler has renamed it.
    pub fn of(function: &Die, start: u64, is_variant: bool) -> Option<Self> {
        use gimli::{
            DW_LANG_Fortran03, DW_LANG_Fortran08, DW_LANG_Fortran77, DW_LANG_Fortran90,
            DW_LANG_Fortran95,
        };
        let is_in = |languages: &[gimli::DwLang]| {
            function.lineage().any(|die| {
                let language = die
                    .unit
                    .entries()
                    .next_dfs()
                    .ok()
                    .flatten()
                    .and_then(|root| root.attr_value(gimli::DW_AT_language));
                matches!(language, Some(AttributeValue::Language(it)) if languages.contains(&it))
            })
        };
        let is_fortran = is_in(&[
            DW_LANG_Fortran77,
            DW_LANG_Fortran90,
            DW_LANG_Fortran95,
            DW_LANG_Fortran03,
            DW_LANG_Fortran08,
        ]);
        let is_c = is_in(&[
            gimli::DW_LANG_C89,
            gimli::DW_LANG_C,
            gimli::DW_LANG_C99,
            gimli::DW_LANG_C11,
            gimli::DW_LANG_C17,
        ]);
        let is_rearranged = is_variant
            || function.lineage().any(|it| {
                number(&it, gimli::DW_AT_calling_convention)
                    .is_some_and(|it| it >= gimli::DW_CC_nocall.0.into())
            });
        let frame_base =
            function.entry.attr(gimli::DW_AT_frame_base).and_then(|it| it.exprloc_value());
        let is_from_cfa =
            frame_base.is_some_and(|it| it.0.slice() == [gimli::DW_OP_call_frame_cfa.0]);
        let (own, result) =
            (function.children(gimli::DW_TAG_formal_parameter), shape(function, true));
        let declared = function
            .follow(gimli::DW_AT_abstract_origin)
            .map_or(own.clone(), |it| it.children(gimli::DW_TAG_formal_parameter));
        // With only lines, as from -g1, every function seems to take and return nothing.
        if declared.is_empty() && matches!(result, Shape::Void)
            || is_in(&[gimli::DW_LANG_Mips_Assembler])
        {
            return None;
        }
        // How a small structure is passed depends on its members, and in C++ on its constructors.
        let first = match result {
            Shape::Void | Shape::Number(_) => Some(0),
            Shape::Other(Some(bytes), true) if is_c && bytes <= MOST_RETURNED_BYTES => Some(0),
            Shape::Other(Some(bytes), _) if !is_fortran && bytes > MOST_RETURNED_BYTES => Some(1),
            Shape::Other(..) => None,
        };
        let mut slots = first
            .filter(|_| !is_rearranged)
            .map(|first| Slots([first, FIRST_VECTOR_SLOT, FIRST_STACK_SLOT]));
        let is_prototyped = !is_c || function.with(gimli::DW_AT_prototyped).is_some();
        let (mut arguments, mut follows_rule) = (Vec::new(), true);
        for parameter in &declared {
            let instance =
                own.iter().find(|it| it.lineage().any(|it| it.identity() == parameter.identity()));
            if instance.is_none()
                && parameter.with(gimli::DW_AT_artificial).is_some()
                && !is_rearranged
            {
                continue;
            }
            let (found, mut shape) =
                (instance.and_then(|it| location(it, start, is_from_cfa)), shape(parameter, true));
            let mut is_by_reference = is_fortran && found.is_none_or(|(_, it)| it);
            if is_fortran && !matches!(shape, Shape::Number(_)) {
                (shape, is_by_reference) = (Shape::Number(Type::Pointer), false);
            }
            if !is_prototyped && matches!(shape, Shape::Number(Type::Float(_))) {
                shape = Shape::Number(Type::Float(64));
            }
            let by_rule = match shape {
                Shape::Number(kind) => slots
                    .as_mut()
                    .map(|it| it.take(if is_by_reference { Type::Pointer } else { kind })),
                _ => slots.take().and(None),
            };
            let located =
                found.and_then(|(slot, is_indirect)| slot.filter(|_| is_fortran || !is_indirect));
            follows_rule &= by_rule.zip(located).is_none_or(|(ruled, located)| ruled == located);
            let slot = by_rule.or(located).filter(|&slot| slot < SLOT_COUNT);
            arguments.push((shape, slot.map(|slot| Passed { slot, is_by_reference })));
        }
        // It has another convention, such as Microsoft's, and GCC does not say which.
        if !follows_rule {
            arguments.iter_mut().for_each(|(_, passed)| *passed = None);
        }
        Some(Self { arguments, result, is_rearranged })
    }

    /// Where the argument at `place` is, and its type unless the user has `given` one. It fails with the cause.
    pub fn argument(&self, place: u8, given: Option<Type>) -> Result<(Passed, Type), String> {
        let count = self.arguments.len();
        match *self
            .arguments
            .get(usize::from(place))
            .ok_or_else(|| format!("it has only {count} parameters"))?
        {
            (Shape::Number(_), Some(passed)) if given == Some(Type::Pointer) => {
                Ok((Passed { is_by_reference: false, ..passed }, Type::Pointer))
            }
            (Shape::Number(kind), Some(passed)) => Ok((passed, given.unwrap_or(kind))),
            (Shape::Number(_), None) => Err(NOT_PASSED.into()),
            _ => Err(NOT_A_NUMBER.into()),
        }
    }

    pub fn result(&self, given: Option<Type>) -> Result<Type, String> {
        match (self.result, given) {
            (Shape::Void, _) => Err("it returns nothing".into()),
            _ if self.is_rearranged => {
                Err("the compiler has changed how it is called, and may have dropped its result"
                    .into())
            }
            (_, Some(kind)) | (Shape::Number(kind), None) => Ok(kind),
            (Shape::Other(..), None) => Err(NOT_A_NUMBER.into()),
        }
    }
}

/// Where the argument at `place` of the function `symbol` is taken to be, with no debug information.
pub fn assumed_argument(
    symbol: &str,
    is_variant: bool,
    place: u8,
    given: Option<Type>,
) -> Result<(Passed, Type), String> {
    let is_fortran = symbol.contains("_MOD_")
        || symbol.starts_with("_Q")
        || symbol.ends_with('_') && !symbol.starts_with('_');
    let kind = match given {
        _ if is_variant => return Err(REARRANGED.into()),
        None if is_fortran => {
            return Err(format!(
                "Fortran passes its address, and there is no debug information; give its type, as in arg{place}.i32"
            ));
        }
        kind => kind.unwrap_or(Type::Signed(64)),
    };
    let is_by_reference = is_fortran && kind != Type::Pointer;
    let mut slots = Slots([0, FIRST_VECTOR_SLOT, FIRST_STACK_SLOT]);
    let taken =
        (0..=place).map(|_| slots.take(if is_by_reference { Type::Pointer } else { kind })).last();
    let slot = taken.filter(|&slot| slot < SLOT_COUNT).ok_or("it is too far up the stack")?;
    Ok((Passed { slot, is_by_reference }, kind))
}
