//! The note in which a code object describes its kernels, as MessagePack.

use std::ops::Range;

use rmpv::ValueRef;
use rustc_hash::FxHashMap;

use crate::Error;

/// What the note says of one kernel.
#[derive(Clone, Debug, Default)]
pub struct Stated {
    pub workgroup_size: Option<u32>,
    pub sgprs: Option<Number>,
    pub vgprs: Option<Number>,
    pub agprs: Option<Number>,
    /// Whether it takes the hidden argument through which a whole grid synchronises.
    pub is_cooperative: bool,
    /// The arguments that the program passes, in order.
    pub arguments: Vec<Argument>,
}

/// One of the arguments that a program passes to a kernel.
#[derive(Clone, Debug)]
pub struct Argument {
    /// Where it is among the kernel's arguments.
    pub bytes: Range<u32>,
    /// Whether it is the address of a buffer.
    pub is_pointer: bool,
}

/// A number, and where its bytes are in the file.
#[derive(Clone, Debug)]
pub struct Number {
    pub value: u32,
    pub bytes: Range<usize>,
}

const MOST_LEVELS: usize = 32;

struct Cursor<'a> {
    rest: &'a [u8],
    /// The offset in the file at which `rest` ends.
    end: usize,
}

fn has_grid_barrier(arguments: &ValueRef) -> bool {
    let is = |value: &ValueRef, wanted| matches!(value, ValueRef::String(text) if text.as_str() == Some(wanted));
    let is_barrier = |(key, value): &(ValueRef, ValueRef)| {
        is(key, ".value_kind") && is(value, "hidden_multigrid_sync_arg")
    };
    arguments.as_array().into_iter().flatten().any(
        |argument| matches!(argument, ValueRef::Map(members) if members.iter().any(is_barrier)),
    )
}

/// `None` for a hidden one, which comes after all others.
fn argument(described: &ValueRef) -> Option<Argument> {
    let ValueRef::Map(members) = described else { return None };
    let is = |key: &ValueRef, wanted| matches!(key, ValueRef::String(text) if text.as_str() == Some(wanted));
    let member = |wanted| members.iter().find(|(key, _)| is(key, wanted)).map(|(_, value)| value);
    let number = |wanted| u32::try_from(member(wanted)?.as_u64()?).ok();
    let ValueRef::String(kind) = member(".value_kind")? else { return None };
    let kind = kind.as_str().filter(|kind| !kind.starts_with("hidden"))?;
    let start = number(".offset")?;
    let bytes = start..start.checked_add(number(".size")?)?;
    Some(Argument { bytes, is_pointer: kind == "global_buffer" })
}

impl<'a> Cursor<'a> {
    fn offset(&self) -> usize {
        self.end - self.rest.len()
    }

    fn value(&mut self) -> Option<ValueRef<'a>> {
        rmpv::decode::read_value_ref_with_max_depth(&mut self.rest, MOST_LEVELS).ok()
    }

    fn text(&mut self) -> Option<&'a str> {
        if let ValueRef::String(text) = self.value()? { text.into_str() } else { None }
    }

    fn number(&mut self) -> Option<Number> {
        let start = self.offset();
        Some(Number {
            value: self.value()?.as_u64()?.try_into().ok()?,
            bytes: start..self.offset(),
        })
    }

    /// `each` has to take the value of the key that it is given.
    fn members(&mut self, mut each: impl FnMut(&str, &mut Self) -> Option<()>) -> Option<()> {
        (0..rmp::decode::read_map_len(&mut self.rest).ok()?)
            .try_for_each(|_| each(self.text()?, self))
    }

    fn kernel(&mut self) -> Option<(&'a str, Stated)> {
        let (mut symbol, mut stated) = ("", Stated::default());
        self.members(|key, cursor| {
            match key {
                ".symbol" => symbol = cursor.text()?,
                ".max_flat_workgroup_size" => stated.workgroup_size = Some(cursor.number()?.value),
                ".sgpr_count" => stated.sgprs = Some(cursor.number()?),
                ".vgpr_count" => stated.vgprs = Some(cursor.number()?),
                ".agpr_count" => stated.agprs = Some(cursor.number()?),
                ".args" => {
                    let all = cursor.value()?;
                    stated.is_cooperative = has_grid_barrier(&all);
                    stated.arguments =
                        all.as_array().into_iter().flatten().map_while(argument).collect();
                }
                _ => drop(cursor.value()?),
            }
            Some(())
        })?;
        Some((symbol, stated))
    }
}

/// Adds the kernels of the note at `bytes` of the file, by their descriptors' symbols.
pub fn read<'a>(
    file: &'a [u8],
    bytes: Range<usize>,
    all: &mut FxHashMap<&'a str, Stated>,
) -> Result<(), Error> {
    let mut cursor = Cursor { end: bytes.end, rest: &file[bytes] };
    let result = cursor.members(|key, cursor| match key {
        "amdhsa.kernels" => {
            (0..rmp::decode::read_array_len(&mut cursor.rest).ok()?).try_for_each(|_| {
                cursor.kernel().map(|(symbol, stated)| _ = all.insert(symbol, stated))
            })
        }
        _ => cursor.value().map(drop),
    });
    result.ok_or_else(|| {
        Error::damaged(format!("its metadata cannot be read at byte {}", cursor.offset()))
    })
}

/// The note at `bytes` with other numbers, which are in the order of the file. All else is kept as it is.
pub fn with_numbers(file: &[u8], bytes: Range<usize>, numbers: &[Number]) -> Vec<u8> {
    let (mut note, mut next) = (Vec::new(), bytes.start);
    for number in numbers.iter().filter(|number| bytes.contains(&number.bytes.start)) {
        note.extend(&file[next.min(number.bytes.start)..number.bytes.start]);
        let _ = rmp::encode::write_uint(&mut note, number.value.into());
        next = number.bytes.end;
    }
    note.extend(&file[next..bytes.end]);
    note
}
