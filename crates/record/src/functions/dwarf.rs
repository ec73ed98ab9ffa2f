//! Walking a file's debug information for its functions.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::time::Instant;

use addr2line::gimli::{
    self, AttributeValue, DebuggingInformationEntry, DwAt, Dwarf, DwarfSections, EndianSlice,
    LittleEndian, Unit, UnitHeader, UnitRef,
};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use crate::code::{Binary, debug_file, is_too_large_to_unpack};

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// A damaged file can have references that lead in a circle.
pub const MOST_REFERENCES: usize = 32;

/// A unit's header, and the unit once it has been needed.
type LazyUnit<'a> = (UnitHeader<Reader<'a>>, OnceCell<Option<Unit<Reader<'a>>>>);

/// The debug information of one file, and then that of its supplement.
pub struct DebugInfo<'a>(Vec<(&'a Dwarf<Reader<'a>>, Vec<LazyUnit<'a>>)>);

/// One entry.
#[derive(Clone)]
pub struct Die<'b, 'a> {
    info: &'b DebugInfo<'a>,
    file: usize,
    pub unit: UnitRef<'b, Reader<'a>>,
    pub entry: DebuggingInformationEntry<Reader<'a>>,
}

fn sections(binary: &Binary) -> Option<DwarfSections<Cow<'_, [u8]>>> {
    let elf = binary.elf();
    let data = |id: gimli::SectionId| {
        elf.section_by_name(id.name()).map_or(Ok(Cow::default()), |it| it.uncompressed_data())
    };
    DwarfSections::load(data).ok()
}

/// Runs `work` on the debug information in `binary`, if it has some that can be read.
pub fn with_debug_info<T>(binary: &Binary, work: impl FnOnce(&DebugInfo) -> T) -> Option<T> {
    (binary.elf().has_debug_symbols() && !is_too_large_to_unpack(binary)).then_some(())?;
    let supplement = debug_file::supplement(binary);
    let (own, shared) = (sections(binary)?, supplement.as_ref().and_then(sections));
    let dwarf = own.borrow_with_sup(shared.as_ref(), |data| Reader::new(data, LittleEndian));
    let files = [&dwarf].into_iter().chain(dwarf.sup()).map(|dwarf| {
        let mut headers = dwarf.units();
        (dwarf, std::iter::from_fn(|| Some((headers.next().ok()??, OnceCell::new()))).collect())
    });
    Some(work(&DebugInfo(files.collect())))
}

impl<'a> DebugInfo<'a> {
    fn unit(&self, file: usize, place: usize) -> Option<UnitRef<'_, Reader<'a>>> {
        let (dwarf, units) = self.0.get(file)?;
        let (header, unit) = units.get(place)?;
        Some(unit.get_or_init(|| dwarf.unit(*header).ok()).as_ref()?.unit_ref(dwarf))
    }

    fn units(&self) -> impl Iterator<Item = UnitRef<'_, Reader<'a>>> {
        (0..self.0[0].1.len()).filter_map(|place| self.unit(0, place))
    }

    /// Calls `each` for the functions that begin at one of `addresses`, which are in order.
    pub fn functions_at<'b>(&'b self, addresses: &[u64], mut each: impl FnMut(u64, Die<'b, 'a>)) {
        let has_any = |it: &gimli::Range| {
            addresses
                .get(addresses.partition_point(|&at| at < it.begin))
                .is_some_and(|&at| at < it.end)
        };
        for unit in self.units().filter(|unit| ranges(unit.unit_ranges()).any(|it| has_any(&it))) {
            let mut entries = unit.entries();
            while let Ok(Some(entry)) = entries.next_dfs() {
                if entry.tag() == gimli::DW_TAG_subprogram
                    && let Some(range) = ranges(unit.die_ranges(entry))
                        .find(|it| addresses.binary_search(&it.begin).is_ok())
                {
                    each(range.begin, Die { info: self, file: 0, unit, entry: entry.clone() });
                }
            }
        }
    }

    /// The symbols of inlined functions that are `wanted`, each with that of a function which has a copy of it.
    pub fn inlined(
        &self,
        deadline: Instant,
        wanted: impl Fn(&str) -> bool,
    ) -> Vec<(String, String)> {
        let (mut found, mut symbols) = (Vec::new(), FxHashMap::default());
        for unit in self.units().take_while(|_| Instant::now() < deadline) {
            let (mut entries, mut host) = (unit.entries(), None);
            while let Ok(Some(entry)) = entries.next_dfs() {
                let die = |entry: &DebuggingInformationEntry<_>| Die {
                    info: self,
                    file: 0,
                    unit,
                    entry: entry.clone(),
                };
                if entry.tag() == gimli::DW_TAG_subprogram
                    && ranges(unit.die_ranges(entry)).any(|it| it.begin != 0)
                {
                    host = Some(die(entry));
                } else if entry.tag() == gimli::DW_TAG_inlined_subroutine
                    && ranges(unit.die_ranges(entry)).any(|it| it.begin != 0)
                    && let Some(origin) = die(entry).follow(gimli::DW_AT_abstract_origin)
                    && let Some(symbol) = symbols
                        .entry(origin.identity())
                        .or_insert_with(|| origin.symbol().filter(|it| wanted(it)))
                    && let Some(host) = host.as_ref().and_then(Die::symbol)
                {
                    found.push((symbol.clone(), host));
                }
            }
        }
        found
    }
}

fn ranges(all: gimli::Result<gimli::RangeIter<Reader>>) -> impl Iterator<Item = gimli::Range> {
    let mut all = all.ok();
    std::iter::from_fn(move || all.as_mut()?.next().ok()?)
}

impl<'b, 'a> Die<'b, 'a> {
    /// What tells it from all other entries.
    pub fn identity(&self) -> (usize, usize) {
        (self.file, self.unit.header.offset().0 + self.entry.offset().0)
    }

    /// The entry that its attribute `name` refers to.
    pub fn follow(&self, name: DwAt) -> Option<Self> {
        let (file, offset) = match self.entry.attr_value(name)? {
            AttributeValue::UnitRef(offset) => {
                return Some(Self { entry: self.unit.entry(offset).ok()?, ..*self });
            }
            AttributeValue::DebugInfoRef(offset) => (self.file, offset),
            AttributeValue::DebugInfoRefSup(offset) => (1, offset),
            _ => return None,
        };
        let after =
            self.info.0.get(file)?.1.partition_point(|(header, _)| header.offset().0 <= offset.0);
        let unit = self.info.unit(file, after.checked_sub(1)?)?;
        Some(Self {
            info: self.info,
            file,
            unit,
            entry: unit.entry(offset.to_unit_offset(&unit.header)?).ok()?,
        })
    }

    /// Itself, and the entries that it is an instance or the definition of.
    pub fn lineage(&self) -> impl Iterator<Item = Self> + use<'b, 'a> {
        let before = |it: &Self| {
            it.follow(gimli::DW_AT_abstract_origin)
                .or_else(|| it.follow(gimli::DW_AT_specification))
        };
        std::iter::successors(Some(self.clone()), before).take(MOST_REFERENCES)
    }

    /// The first of its [lineage](Self::lineage) that has the attribute `name`.
    pub fn with(&self, name: DwAt) -> Option<Self> {
        self.lineage().find(|it| it.entry.attr(name).is_some())
    }

    fn symbol(&self) -> Option<String> {
        [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name, gimli::DW_AT_name]
            .into_iter()
            .find_map(|name| {
                let owner = self.with(name)?;
                Some(
                    owner
                        .unit
                        .attr_string(owner.entry.attr_value(name)?)
                        .ok()?
                        .to_string_lossy()
                        .into(),
                )
            })
    }

    /// Its children with this `tag`. A function's parameters include those of its packs.
    pub fn children(&self, tag: gimli::DwTag) -> Vec<Self> {
        let Ok(mut entries) = self.unit.entries_at_offset(self.entry.offset()) else {
            return Vec::new();
        };
        let (mut found, mut is_in_pack, _) = (Vec::new(), false, entries.next_dfs().is_ok());
        while let Some(entry) = entries.next_dfs().ok().flatten().filter(|entry| entry.depth() > 0)
        {
            if entry.depth() == 1 {
                is_in_pack = entry.tag() == gimli::DW_TAG_GNU_formal_parameter_pack;
            }
            if entry.tag() == tag && (entry.depth() == 1 || is_in_pack) {
                found.push(Self { entry: entry.clone(), ..*self });
            }
        }
        found
    }
}
