//! Moves the first source of a vector instruction between lanes.

use crate::executor::instruction::{Origin, Pattern, Shuffle};
use crate::executor::wave::{Lanes, POISON, Wave};

/// Rearranges `values`, and returns the lanes whose result may be written.
pub fn apply(shuffle: &Shuffle, wave: &Wave, values: &mut Lanes) -> u64 {
    let readable = if shuffle.reads_inactive { u64::MAX } else { wave.exec() };
    let before = *values;
    let mut written = shuffle.enabled;
    for (lane, value) in values[..wave.lanes].iter_mut().enumerate() {
        match origin(&shuffle.pattern, lane, wave) {
            Origin::Lane(from) if readable >> from & 1 != 0 => *value = before[usize::from(from)],
            Origin::Undefined => *value = POISON.into(),
            _ if shuffle.fills_with_zero => *value = 0,
            _ => written &= !(1 << lane),
        }
    }
    written
}

fn origin(pattern: &Pattern, lane: usize, wave: &Wave) -> Origin {
    match *pattern {
        Pattern::Fixed(ref origins) => origins[lane],
        Pattern::Selected { selectors, crosses_rows } => {
            let place = wave.get(selectors[lane / 8 % 2]) >> (lane % 8 * 4) & 15;
            let row = (lane / 16) ^ usize::from(crosses_rows);
            Origin::Lane(row as u8 * 16 + place as u8)
        }
    }
}
