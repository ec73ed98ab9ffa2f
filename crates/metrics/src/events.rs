//! The hardware events behind counters' names, by the numbers in `catalogue/events.table`.

use crate::Arch;

const TABLE: &str = include_str!("../catalogue/events.table");

/// The counters that AMD names after something other than their event.
const ALIASES: [(&str, &str); 2] =
    [("TA_BUSY", "TA_TA_BUSY"), ("TCC_WRREQ_STALL", "TCC_EA_WRREQ_STALL")];

/// What one register of a block can be set to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// The block, such as `TCC`.
    pub block: &'static str,
    /// The event's number in that block.
    pub number: u16,
    /// Whether the event is a level, such as the waves in flight, which is added up every cycle.
    pub is_accumulated: bool,
}

/// How a counter is made from an event's value in each unit of its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Reduction {
    Sum,
    Mean,
    Min,
    Max,
    /// There is a counter for each L2 channel, with its number in brackets after the name.
    Channels,
}

/// A counter that can be collected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Collected {
    /// The name under which it is stored.
    pub name: String,
    /// What the hardware counts for it.
    pub event: Event,
    /// How it is made from that.
    pub reduction: Reduction,
}

/// The block that counts the event with this `name`, and how many registers it has. They are the
/// same from gfx908 to gfx950.
pub(crate) fn block_of(name: &str) -> Option<(&'static str, u32)> {
    Some(match name.split('_').next()? {
        "SQ" | "SQC" => ("SQ", 8),
        "SPI" => ("SPI", 6),
        "TCC" => ("TCC", 4),
        "TCP" => ("TCP", 4),
        "TCA" => ("TCA", 4),
        "GDS" => ("GDS", 4),
        "TA" => ("TA", 2),
        "TD" => ("TD", 2),
        "CPC" => ("CPC", 2),
        "CPF" => ("CPF", 2),
        "GRBM" => ("GRBM", 2),
        _ => return None,
    })
}

/// Every event of `arch` with its name, in the order of the names.
pub fn events(arch: Arch) -> impl Iterator<Item = (&'static str, Event)> {
    let column = match arch {
        Arch::Gfx908 => 0,
        Arch::Gfx90a => 1,
        Arch::Gfx940 | Arch::Gfx941 | Arch::Gfx942 => 2,
        Arch::Gfx950 => 3,
    };
    TABLE.lines().filter_map(move |line| {
        let (name, numbers) = line.split_once(' ')?;
        let (block, _) = block_of(name)?;
        let number = numbers.split(' ').nth(column)?.parse().ok()?;
        Some((name, Event { block, number, is_accumulated: false }))
    })
}

/// The event with this `name`, and the name as `arch` spells it. The fabric is `EA` or `EA0`.
fn event_named(arch: Arch, name: &str) -> Option<(&'static str, Event)> {
    let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, event)| event);
    let find = |name: &str| events(arch).find(|(known, _)| *known == name);
    find(name).or_else(|| find(&name.replace("TCC_EA_", "TCC_EA0_")))
}

impl Collected {
    /// The counter of `arch` that is written like `SQ_WAVES`, `TCC_HIT_sum`, `TA_BUSY_max`,
    /// `SQ_LEVEL_WAVES_ACCUM` or, for every channel, `TCC_HIT[i]`.
    pub fn named(arch: Arch, name: &str) -> Option<Self> {
        if let Some((stem, _)) = name.split_once('[') {
            let (spelt, event) = event_named(arch, stem).filter(|(_, it)| it.block == "TCC")?;
            return Some(Self { name: spelt.into(), event, reduction: Reduction::Channels });
        }
        let endings = [
            ("", Reduction::Sum),
            ("_sum", Reduction::Sum),
            ("_avr", Reduction::Mean),
            ("_min", Reduction::Min),
            ("_max", Reduction::Max),
            ("_ACCUM", Reduction::Sum),
        ];
        endings.into_iter().find_map(|(ending, reduction)| {
            let (spelt, mut event) = event_named(arch, name.strip_suffix(ending)?)?;
            event.is_accumulated = ending == "_ACCUM";
            if event.is_accumulated && event.block != "SQ" {
                return None;
            }
            let is_respelt = name.starts_with("TCC_EA_");
            let name = if is_respelt { format!("{spelt}{ending}") } else { name.into() };
            Some(Self { name, event, reduction })
        })
    }
}
