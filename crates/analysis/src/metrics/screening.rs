//! Which of a kernel's dispatches cannot be believed, and which are too unlike to be averaged.

use std::collections::BTreeMap;

use latchprof_run::counter_matrix::{COUNTING_MARGIN_NS, Counts, Dispatch, Launch};
use latchprof_text::{abridged, some_of};
use rustc_hash::{FxHashMap, FxHashSet};

use super::columns::Columns;
use super::matrices::Counted;

/// A wild value is this many times its like's median, while the others are within `STEADY` times.
const WILD: f64 = 10.0;
const STEADY: f64 = 3.0;
/// Among fewer dispatches than `MANY`, the others have to be within this factor of the median.
const VERY_STEADY: f64 = 1.5;
const MANY: usize = 5;
/// Smaller counts vary widely for no reason that matters.
const SMALLEST_WILD_COUNT: f64 = 1000.0;
/// In a kernel that is shorter than this, a low count of cycles is the truest.
const MOST_OVERHEAD_NS: f64 = COUNTING_MARGIN_NS as f64;
/// Dispatches are judged apart where the next longer one takes this many times as long.
const UNLIKE: f64 = 5.0;
const NAMED: usize = 4;
const NAME_BYTES: usize = 40;

/// The counters behind a diagnosis that grow with a dispatch's time, whatever it does.
const CYCLES: [&str; 2] = ["GRBM_GUI_ACTIVE", "SQ_WAVE_CYCLES"];
/// The counters behind a diagnosis that grow with a dispatch's work.
const WORK: [&str; 9] = [
    "SQ_WAVES",
    "SQ_INSTS_VALU",
    "SQ_ACTIVE_INST_VALU",
    "SQ_ACTIVE_INST_SCA",
    "SQ_VALU_MFMA_BUSY_CYCLES",
    "SQ_LDS_IDX_ACTIVE",
    "TCC_REQ_sum",
    "TCC_EA_RDREQ_sum",
    "TCC_EA_WRREQ_sum",
];

/// Where a dispatch is among the matrices.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub matrix: usize,
    pub row: usize,
}

/// One quantity over some like dispatches. A missing value is NaN.
struct Series {
    values: Vec<f64>,
    median: f64,
}

impl Series {
    fn of(values: Vec<f64>) -> Option<Self> {
        let mut known: Vec<_> = values.iter().copied().filter(|value| !value.is_nan()).collect();
        if known.len() < 3 {
            return None;
        }
        let middle = known.len() / 2;
        let median = *known.select_nth_unstable_by(middle, f64::total_cmp).1;
        (median > 0.0).then_some(Self { values, median })
    }

    fn ratio(&self, index: usize) -> f64 {
        self.values[index] / self.median
    }

    /// The few values that are far from all the others, if the others agree.
    fn outliers(&self) -> Vec<usize> {
        let (mut outliers, mut known, mut widest) = (Vec::new(), 0, 1.0_f64);
        for index in (0..self.values.len()).filter(|&index| !self.values[index].is_nan()) {
            let distance = self.ratio(index).max(self.ratio(index).recip());
            known += 1;
            if distance > WILD {
                outliers.push(index);
            } else {
                widest = widest.max(distance);
            }
        }
        let allowed = if known < MANY { VERY_STEADY } else { STEADY };
        if widest > allowed || outliers.len() > (known / 4).max(1) {
            outliers.clear();
        }
        outliers
    }
}

fn times_the_usual(ratio: f64) -> String {
    if ratio > 1.0 {
        format!("{ratio:.0} times the usual")
    } else {
        format!("{:.1}% of the usual", 100.0 * ratio)
    }
}

pub struct Screen<'a> {
    matrices: &'a [Counted],
    columns: &'a [Columns<'a>],
    /// For each dispatch with a negative number, the name of the first.
    negative: FxHashMap<Place, &'a str>,
    /// Each dispatch that was left out, in words.
    left_out: Vec<String>,
}

impl<'a> Screen<'a> {
    /// `columns` are those of each of `matrices`.
    pub fn new(matrices: &'a [Counted], columns: &'a [Columns<'a>]) -> Self {
        let mut negative = FxHashMap::default();
        for (matrix, columns) in columns.iter().enumerate() {
            for (_, name, counts) in &columns.all {
                for row in counts.negative_rows() {
                    negative.entry(Place { matrix, row }).or_insert(&**name);
                }
            }
        }
        Self { matrices, columns, negative, left_out: Vec::new() }
    }

    pub fn dispatch(&self, place: Place) -> &'a Dispatch {
        &self.matrices[place.matrix].matrix.dispatches[place.row]
    }

    fn leave_out(&mut self, place: Place, kernel: &str, why: &str) {
        let number =
            self.dispatch(place).id.map_or("a dispatch".into(), |id| format!("dispatch {id}"));
        self.left_out.push(format!("{number} of {} ({why})", abridged(kernel, NAME_BYTES)));
    }

    /// Whether a dispatch has a negative number, in which case it is noted as left out.
    pub fn rejects_negative(&mut self, place: Place, kernel: &str) -> bool {
        let Some(name) = self.negative.get(&place).copied() else { return false };
        self.leave_out(place, kernel, &format!("{name} is negative"));
        true
    }

    /// The counter with this `name` in each of the dispatches at `places`, or NaN.
    fn values(&self, name: &str, places: &[Place]) -> Vec<f64> {
        let (mut matrix, mut counts) = (None, None::<&Counts>);
        let value = |place: &Place| {
            if matrix.replace(place.matrix) != Some(place.matrix) {
                let columns = &self.columns[place.matrix];
                counts = columns.counter(name).map(|column| columns.values(column));
            }
            counts.map_or(f64::NAN, |counts| counts.get(place.row))
        };
        places.iter().map(value).collect()
    }

    /// The most that the counter with this `name` is at any of `places`, over the least.
    pub fn spread(&self, name: &str, places: &[Place]) -> Option<f64> {
        let values = self.values(name, places).into_iter().filter(|value| !value.is_nan());
        Some(values.clone().reduce(f64::max)?.max(1.0) / values.reduce(f64::min)?.max(1.0))
    }

    /// The wild ones among dispatches of one kernel at one size, each with the reason.
    fn wild(&self, like: &[Place]) -> Vec<(usize, String)> {
        let durations = Series::of(like.iter().map(|&at| self.dispatch(at).duration_ns).collect());
        let series = |name: &'static str| Some((name, Series::of(self.values(name, like))?));
        let cycles: Vec<_> = CYCLES.into_iter().filter_map(series).collect();
        let work: Vec<_> = WORK.into_iter().filter_map(series).collect();

        let mut wild = Vec::new();
        if let Some(durations) = &durations {
            for index in durations.outliers() {
                wild.push((
                    index,
                    format!("its time is {}", times_the_usual(durations.ratio(index))),
                ));
            }
        }
        let is_long = durations.as_ref().is_some_and(|all| all.median >= MOST_OVERHEAD_NS);
        for (name, counts) in cycles.iter().chain(&work) {
            for index in counts.outliers() {
                if CYCLES.contains(name) && counts.ratio(index) < 1.0 && !is_long {
                    continue;
                }
                if counts.values[index].max(counts.median) >= SMALLEST_WILD_COUNT {
                    wild.push((
                        index,
                        format!("{name} is {}", times_the_usual(counts.ratio(index))),
                    ));
                }
            }
        }
        // Where time and work are off together, the dispatch had other arguments, and is real.
        wild.retain(|&(index, _)| {
            let time = durations.as_ref().map_or(1.0, |durations| durations.ratio(index));
            let mut ratios = work.iter().map(|(_, counts)| counts.ratio(index));
            !ratios.any(|work| {
                time > STEADY && work > STEADY || time < 1.0 / STEADY && work < 1.0 / STEADY
            })
        });
        wild.sort_by_key(|&(index, _)| index);
        wild.dedup_by_key(|&mut (index, _)| index);
        wild
    }

    /// Takes the wild dispatches out of those of one kernel, and notes them as left out.
    pub fn remove_wild(&mut self, places: &mut Vec<Place>, kernel: &str) {
        let mut by_size = BTreeMap::<_, Vec<Place>>::new();
        for &place in &*places {
            let Launch { grid, workgroup, .. } = self.dispatch(place).launch;
            by_size.entry([grid, workgroup].map(f64::to_bits)).or_default().push(place);
        }
        let mut removed = FxHashSet::default();
        for like in by_size.into_values().filter(|like| like.len() >= 3) {
            for (index, why) in self.wild(&like) {
                self.leave_out(like[index], kernel, &why);
                removed.insert(like[index]);
            }
        }
        places.retain(|place| !removed.contains(place));
    }

    /// One kernel's dispatches in sets that are far apart in time. Untimed ones join the largest.
    pub fn split_unlike(&self, places: Vec<Place>) -> Vec<Vec<Place>> {
        let ns = |place: &Place| self.dispatch(*place).duration_ns;
        let (mut timed, untimed): (Vec<_>, Vec<_>) = places.iter().partition(|at| ns(at) > 0.0);
        timed.sort_by(|a, b| ns(a).total_cmp(&ns(b)));
        let sets = timed.chunk_by(|shorter, longer| ns(longer) < UNLIKE * ns(shorter));
        let mut sets: Vec<_> = sets.map(<[Place]>::to_vec).collect();
        if sets.len() < 2 {
            return vec![places];
        }
        if let Some(largest) = sets.iter_mut().max_by_key(|set| set.len()) {
            largest.extend(untimed);
        }
        sets
    }

    pub fn warning(&self) -> Option<String> {
        let named = some_of(&self.left_out, NAMED);
        (!self.left_out.is_empty()).then(|| {
            format!("Left out of the metrics, as impossible or far from their like: {named}.")
        })
    }
}
