//! The file of `TESTBED_COUNTER_VALUES`, which says what each kernel adds to an event.

use std::collections::BTreeMap;

use super::blocks::{BLOCKS, Block};
use super::share;
use crate::target::Target;

const LEVEL: &str = "SQ_LEVEL";

/// Each entry is either one total, or a value for each unit.
#[derive(Debug, Default, PartialEq)]
pub struct Replay {
    values: BTreeMap<(Block, u32), Vec<u64>>,
    levels: BTreeMap<u32, Vec<u64>>,
}

impl Replay {
    pub fn parse(text: &str, target: &Target) -> Result<Self, String> {
        let mut replay = Self::default();
        for (index, line) in text.lines().enumerate() {
            replay
                .add(line, target)
                .map_err(|problem| format!("{problem}, on line {}", index + 1))?;
        }
        Ok(replay)
    }

    fn add(&mut self, line: &str, target: &Target) -> Result<(), String> {
        let mut words = line.split_whitespace();
        let Some(name) = words.next() else { return Ok(()) };
        let block = match name {
            LEVEL => Some(Block::Sq),
            _ => BLOCKS.into_iter().find(|block| block.name() == name),
        };
        let block = block
            .ok_or_else(|| format!("expected {} or {LEVEL}", BLOCKS.map(Block::name).join(", ")))?;
        let event = words.next().and_then(|word| word.parse().ok());
        let event = event.ok_or("expected the number of an event")?;
        let values: Result<Vec<u64>, _> = words.map(str::parse).collect();
        let values = values.map_err(|_| "expected whole numbers")?;
        let units = block.units(target);
        if ![1, units].contains(&(values.len() as u64)) {
            return Err(format!("expected 1 value or {units}"));
        }
        match name {
            LEVEL => self.levels.insert(event, values),
            _ => self.values.insert((block, event), values),
        };
        Ok(())
    }

    /// What one kernel adds to an event in unit `number` of `units`.
    pub(super) fn value(&self, block: Block, event: u32, number: u64, units: u64) -> Option<u64> {
        self.values.get(&(block, event)).map(|values| of_unit(values, number, units))
    }

    /// What one kernel adds to the accumulated level of an SQ event in unit `number` of `units`.
    pub(super) fn level(&self, event: u32, number: u64, units: u64) -> Option<u64> {
        self.levels.get(&event).map(|values| of_unit(values, number, units))
    }
}

fn of_unit(values: &[u64], number: u64, units: u64) -> u64 {
    match values {
        [total] => share(*total, number, units),
        _ => values[number as usize],
    }
}
