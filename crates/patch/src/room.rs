//! Finding places for trampolines in a process's address space.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use latchprof_wire::functions::{MAX_TRAMPOLINE_PAGES, PAGE_BYTES, TRAMPOLINE_BYTES};

const PAGE: u64 = PAGE_BYTES as u64;
const SLOT: u64 = TRAMPOLINE_BYTES as u64;
/// Linux maps nothing lower, and a program's addresses end there.
const USABLE: Range<u64> = 0x1_0000..0x7fff_ffff_f000;

/// The pages of trampolines that a process has, and the gaps where more can go.
#[derive(Default)]
pub struct Room {
    /// For each page, a bit for each place in it that is taken.
    pages: BTreeMap<u64, u64>,
    /// The pages that have a place left.
    open: BTreeSet<u64>,
    /// The end of each gap, by its start.
    gaps: BTreeMap<u64, u64>,
}

impl Room {
    /// Says which addresses the process uses now, or may grow into.
    pub fn set_taken(&mut self, taken: impl IntoIterator<Item = Range<u64>>) {
        let own = self.pages.keys().map(|&page| page..page + PAGE);
        let mut taken =
            Vec::from_iter(taken.into_iter().chain(own).chain([USABLE.end..u64::MAX; 1]));
        taken.sort_unstable_by_key(|range| range.start);
        self.gaps.clear();
        let mut start = USABLE.start;
        for range in taken {
            if start < range.start.min(USABLE.end) {
                self.gaps.insert(start, range.start);
            }
            start = start.max(range.end);
        }
    }

    /// Takes note of a trampoline that is there.
    pub fn add(&mut self, trampoline: u64) {
        let page = trampoline & !(PAGE - 1);
        let taken = self.pages.entry(page).or_default();
        *taken |= 1 << (trampoline % PAGE / SLOT);
        if *taken == u64::MAX {
            self.open.remove(&page)
        } else {
            self.open.insert(page)
        };
    }

    /// Forgets the page of a `trampoline`, which could not be mapped.
    pub fn give_up(&mut self, trampoline: u64) {
        self.pages.remove(&(trampoline & !(PAGE - 1)));
        self.open.remove(&(trampoline & !(PAGE - 1)));
    }

    fn place_in(&self, page: u64, reach: &RangeInclusive<u64>) -> Option<u64> {
        let taken = self.pages.get(&page).copied().unwrap_or(0);
        let vacant = (0..PAGE / SLOT).filter(|slot| taken >> slot & 1 == 0);
        vacant.map(|slot| page + slot * SLOT).find(|place| reach.contains(place))
    }

    /// Takes a place within `reach` in a page that there is already.
    pub fn take_in_old_page(&mut self, reach: &RangeInclusive<u64>) -> Option<u64> {
        let mut pages = self.open.range(reach.start() & !(PAGE - 1)..=*reach.end());
        pages.find_map(|&page| self.place_in(page, reach)).inspect(|&place| self.add(place))
    }

    /// Takes a place within `reach` in a new page. That is beside one of ours, so that the kernel joins
    /// them, or else in the middle of the widest gap, away from where the program's mappings come and go.
    pub fn take_in_new_page(&mut self, reach: &RangeInclusive<u64>) -> Option<u64> {
        (self.pages.len() < MAX_TRAMPOLINE_PAGES).then_some(())?;
        let (low, high) =
            (reach.start().next_multiple_of(SLOT) & !(PAGE - 1), (reach.end() | (PAGE - 1)) + 1);
        let gaps = self.gaps.range(..high).rev().take_while(|&(_, &end)| end > low);
        let (start, end, usable) = gaps
            .map(|(&start, &end)| (start, end, start.max(low)..end.min(high)))
            .max_by_key(|(start, _, usable)| {
                let is_beside = usable.start == *start && self.pages.contains_key(&(start - PAGE));
                (is_beside, usable.end.saturating_sub(usable.start))
            })?;
        let is_beside = usable.start == start && self.pages.contains_key(&(start - PAGE));
        let page =
            if is_beside { start } else { usable.start.midpoint(usable.end - 1) & !(PAGE - 1) };
        let place = self.place_in(page, reach).filter(|_| (start..end).contains(&page))?;
        self.gaps.remove(&start);
        self.gaps.extend(
            [(start, page), (page + PAGE, end)].into_iter().filter(|(start, end)| start < end),
        );
        self.add(place);
        Some(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_are_apart_within_reach_and_in_gaps() {
        let (mut room, reach) = (Room::default(), 0x10_0010..=0x10_6000);
        room.set_taken([0..0x10_2000, 0x10_5000..0x20_0000]);
        let take = || room.take_in_old_page(&reach).or_else(|| room.take_in_new_page(&reach));
        let places = BTreeSet::from_iter(std::iter::from_fn(take));
        assert_eq!(places, BTreeSet::from_iter((0x10_2000..0x10_5000).step_by(TRAMPOLINE_BYTES)));
    }
}
