//! What the rewriter says that it did. A lie here only makes a check fail.

use std::ops::Range;

use serde_json::Value;

use crate::Checked;
use crate::elf::Elf;

/// The buffer's address, its capacity and the cursor come before the counters.
pub const HEADER_BYTES: u64 = 32;
pub const CAPACITY: u64 = 8;
pub const CURSOR: u64 = 16;

pub struct Manifest {
    pub probe: String,
    pub data: Range<u64>,
    pub kernels: Vec<Probed>,
}

pub struct Probed {
    pub symbol: String,
    pub counters: Range<u64>,
    /// From the new entry, in order.
    inserted: Vec<Range<u64>>,
}

impl Probed {
    fn parse(own: &Value, data: u64) -> Option<Self> {
        let stretch = |pair: &Value| {
            let start = pair[0].as_u64()?;
            Some(start..start.checked_add(pair[1].as_u64()?)?)
        };
        let first = data.checked_add(own["first_counter"].as_u64()?)?;
        Some(Self {
            symbol: own["symbol"].as_str()?.into(),
            counters: first..first.checked_add(own["counters"].as_u64()?.checked_mul(8)?)?,
            inserted: own["inserted"].as_array()?.iter().map(stretch).collect::<Option<_>>()?,
        })
    }

    pub fn is_inserted(&self, offset: u64) -> bool {
        let next = self.inserted.partition_point(|own| own.end <= offset);
        self.inserted.get(next).is_some_and(|own| own.contains(&offset))
    }
}

impl Manifest {
    pub fn of(elf: &Elf) -> Checked<Self> {
        let text = elf.contents(elf.section(".latchprof.manifest")?);
        text.and_then(Self::parse).ok_or_else(|| "the manifest cannot be read".into())
    }

    fn parse(text: &[u8]) -> Option<Self> {
        let all: Value = serde_json::from_slice(text).ok()?;
        let start = all["data_address"].as_u64()?;
        let kernels = all["kernels"].as_array()?.iter().map(|own| Probed::parse(own, start));
        Some(Self {
            probe: all["probe"].as_str()?.into(),
            data: start..start.checked_add(all["data_bytes"].as_u64()?)?,
            kernels: kernels.collect::<Option<_>>()?,
        })
    }

    /// The host makes its buffer of records of this size.
    pub fn record_bytes(&self) -> Option<u32> {
        match self.probe.as_str() {
            "waves" | "custom" => Some(64),
            "memory" => Some(64 + 2 * 4 * 64),
            _ => None,
        }
    }
}
