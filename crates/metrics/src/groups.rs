//! Sharing counters out among groups, each of which the hardware can count in one launch.

use crate::events::{Collected, Event, block_of};
use crate::{Arch, Listing, Selection};

/// This counter is in every group of a rotation. If it differs between two launches of a kernel,
/// they did different work, and counters from one say little about the other.
pub const WITNESS: &str = "SQ_INSTS";

/// Launches whose [`WITNESS`] differs by more than this factor are not alike.
pub const ALIKE: f64 = 1.1;

/// Most metrics are shares of these cycles, which are best taken from the same launch.
const CYCLES: &str = "GRBM_GUI_ACTIVE";

/// Whatever else is chosen, this lets counts be given for each wave.
pub const WAVES: &str = "SQ_WAVES";

/// The metrics that a diagnosis rests on, whose counters come first.
const DIAGNOSIS: [&str; 10] = [
    "valu.utilization",
    "mfma.utilization",
    "lds.utilization",
    "limit",
    "roofline.hbm_bandwidth",
    "roofline.l2_bandwidth",
    "lds.conflicts_per_access",
    "salu.utilization",
    "valu.active_lanes",
    "roofline",
];

/// The counters of one launch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group(pub Vec<Collected>);

impl Group {
    /// The events that its counters are made from, each once.
    pub fn events(&self) -> Vec<Event> {
        let mut events = Vec::new();
        for counter in &self.0 {
            if !events.contains(&counter.event) {
                events.push(counter.event);
            }
        }
        events
    }

    /// Whether the hardware has registers for `more` events beside those of the group.
    fn has_room_for(&self, more: &[Event]) -> bool {
        let mut events = self.events();
        events.extend(Vec::from_iter(more.iter().filter(|event| !events.contains(event))));
        // An accumulated level takes a second register, and the plain level then reads the same.
        let registers_of = |block: &str| -> u32 {
            let in_block = events.iter().filter(|event| event.block == block);
            in_block.map(|event| 1 + u32::from(event.is_accumulated)).sum()
        };
        let levels = Vec::from_iter(events.iter().filter(|event| event.is_accumulated));
        let is_plain_too =
            |level: &&Event| events.contains(&Event { is_accumulated: false, ..**level });
        levels.len() <= 1
            && !levels.iter().any(is_plain_too)
            && events.iter().all(|event| {
                block_of(event.block).is_some_and(|(block, most)| registers_of(block) <= most)
            })
    }

    fn add(&mut self, counter: Collected) {
        if !self.0.contains(&counter) {
            self.0.push(counter);
        }
    }

    /// One group with all of `counters`. It fails with the first that the hardware has no room for.
    pub fn of(counters: impl IntoIterator<Item = Collected>) -> Result<Self, Collected> {
        let mut group = Self::default();
        for counter in counters {
            if !group.has_room_for(&[counter.event]) {
                return Err(counter);
            }
            group.add(counter);
        }
        Ok(group)
    }
}

/// The counters of the chosen metrics, as the catalogue writes them, and the most useful first.
fn by_usefulness(listing: &Listing, selection: &Selection) -> Vec<String> {
    let counters = |selection: &Selection| {
        Vec::from_iter(selection.list(listing).iter().flat_map(|listed| listed.counters()))
    };
    let chosen = counters(selection);
    let first = DIAGNOSIS.into_iter().flat_map(|id| counters(&Selection(vec![id.into()])));
    let mut ordered = Vec::from_iter(first.filter(|counter| chosen.contains(counter)));
    ordered.push(WAVES.into());
    // A level needs room for three registers, so levels go in before the groups fill up.
    ordered.extend(chosen.iter().filter(|counter| counter.contains('@')).cloned());
    ordered.extend(chosen);
    // A word of the selection may itself name a counter.
    ordered.extend(selection.0.iter().cloned());
    ordered
}

/// The groups that take turns to give the metrics and counters of `selection`, in the order of their turns. A
/// counter that `arch` has no event for is left out.
pub fn rotation(arch: Arch, listing: &Listing, selection: &Selection) -> Vec<Group> {
    let named = |name: &str| Collected::named(arch, name);
    let always = Group([WITNESS, CYCLES].into_iter().filter_map(named).collect());
    let mut groups = vec![always.clone()];
    for name in by_usefulness(listing, selection) {
        // `X@LEVEL` is to be counted in the same launch as that level.
        let together = match name.split_once('@') {
            Some((counter, level)) => vec![named(counter), named(&format!("{level}_ACCUM"))],
            None => vec![named(&name)],
        };
        let Some(together) = together.into_iter().collect::<Option<Vec<_>>>() else { continue };
        let events = Vec::from_iter(together.iter().map(|counter| counter.event));
        let has_them = |group: &Group| events.iter().all(|event| group.events().contains(event));
        let place = (groups.iter().position(has_them))
            .or_else(|| groups.iter().position(|group| group.has_room_for(&events)))
            .unwrap_or_else(|| {
                groups.push(always.clone());
                groups.len() - 1
            });
        together.into_iter().for_each(|counter| groups[place].add(counter));
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Catalogue;

    fn group(names: &str) -> Result<Group, String> {
        let counters = names.split(' ').map(|name| Collected::named(Arch::Gfx942, name).unwrap());
        Group::of(counters).map_err(|counter| counter.name)
    }

    #[test]
    fn every_counter_of_the_catalogue_has_a_turn() {
        for arch in Arch::ALL {
            let (listing, all) = (Catalogue::built_in().on(arch), Selection::default());
            let groups = rotation(arch, &listing, &all);
            for name in by_usefulness(&listing, &all) {
                let counter = Collected::named(arch, name.split('@').next().unwrap());
                let counter = counter.unwrap_or_else(|| panic!("{name} on {arch:?}"));
                assert!(groups.iter().any(|group| group.0.contains(&counter)), "{name}");
            }
            for group in groups {
                assert_eq!(Group::of(group.0.clone()), Ok(group));
            }
        }
    }

    #[test]
    fn a_block_holds_as_many_events_as_it_has_registers() {
        assert!(group("TA_BUSY_avr TA_BUSY_max TA_TA_BUSY TA_FLAT_WAVEFRONTS_sum").is_ok());
        let third = group("TA_BUSY_avr TA_FLAT_WAVEFRONTS_sum TA_BUFFER_WAVEFRONTS");
        assert_eq!(third, Err("TA_BUFFER_WAVEFRONTS".into()));
    }

    #[test]
    fn a_level_is_kept_from_its_accumulator_and_from_other_levels() {
        assert!(group("SQ_LEVEL_WAVES_ACCUM SQ_LEVEL_WAVES").is_err());
        assert!(group("SQ_LEVEL_WAVES_ACCUM SQ_IFETCH_LEVEL_ACCUM").is_err());
    }
}
