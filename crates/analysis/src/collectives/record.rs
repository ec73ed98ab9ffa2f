//! What is kept of one process's communication. Its size does not grow with the run.

use latchprof_run::tables::Pattern;
use latchprof_run::{Name, Origin};
use serde::{Deserialize, Serialize};

use super::activity::Activity;
use super::waits::Waits;
use crate::busy::length;

/// Where ranks wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Transport {
    /// In communication kernels.
    Gpu,
    /// In calls, such as MPI's.
    Host,
}

/// What a call does with an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// It carries it out.
    Whole,
    /// It only starts it, as `MPI_Isend` does.
    Start,
    /// It ends one that another call started, as `MPI_Wait` does.
    End,
}

/// One rank's part in a collective or message, in one call or kernel. Times are on its own clock.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "Fields", into = "Fields")]
pub struct Operation {
    pub start_ns: i64,
    pub end_ns: i64,
    /// When the call that started it was entered.
    pub posted_ns: i64,
    /// When the last collective ended that held together the same members, or the largest group.
    pub since_ns: i64,
    /// The time in other calls of MPI between that and this one's start.
    pub other_waits_ns: u64,
    /// [`Self::UNKNOWN_BYTES`] if the input does not say.
    pub bytes: u64,
    /// Its index in [`Record::places`].
    pub place: u32,
    /// Its index in [`Record::streams`], or [`Self::NO_STREAM`].
    pub stream: u32,
    /// How many operations of its stream were started before it.
    pub ordinal: u32,
    /// How many of those had its tag.
    pub ordinal_in_tag: u32,
    /// A message's tag, folded into a small range.
    pub tag: u16,
    pub pattern: Pattern,
    pub stage: Stage,
    /// Whether the operation before it is of the same call.
    pub continues_call: bool,
}

/// An operation with its times counted from its start, which halves its size when packed.
#[derive(Serialize, Deserialize)]
struct Fields([i64; 4], [u64; 2], [u32; 4], u16, Pattern, Stage, bool);

impl From<Operation> for Fields {
    fn from(it: Operation) -> Self {
        let before = |ns: i64| it.start_ns.wrapping_sub(ns);
        Self(
            [it.start_ns, before(it.end_ns), before(it.posted_ns), before(it.since_ns)],
            [it.other_waits_ns, it.bytes],
            [it.place, it.stream, it.ordinal, it.ordinal_in_tag],
            it.tag,
            it.pattern,
            it.stage,
            it.continues_call,
        )
    }
}

impl From<Fields> for Operation {
    fn from(Fields(times, amounts, numbers, tag, pattern, stage, continues_call): Fields) -> Self {
        let [start_ns, end, posted, since] = times;
        let [other_waits_ns, bytes] = amounts;
        let [place, stream, ordinal, ordinal_in_tag] = numbers;
        Self {
            start_ns,
            end_ns: start_ns.wrapping_sub(end),
            posted_ns: start_ns.wrapping_sub(posted),
            since_ns: start_ns.wrapping_sub(since),
            other_waits_ns,
            bytes,
            place,
            stream,
            ordinal,
            ordinal_in_tag,
            tag,
            pattern,
            stage,
            continues_call,
        }
    }
}

impl Operation {
    pub const UNKNOWN_BYTES: u64 = u64::MAX;
    /// The stream of an operation whose other side is not known.
    pub const NO_STREAM: u32 = u32::MAX;

    pub fn duration_ns(&self) -> u64 {
        length(self.start_ns, self.end_ns)
    }

    pub fn known_bytes(&self) -> Option<u64> {
        Some(self.bytes).filter(|&bytes| bytes != Self::UNKNOWN_BYTES)
    }

    /// Whether the call returned only after all the members had started the operation.
    pub fn holds_all_together(&self) -> bool {
        self.pattern == Pattern::All && self.stage != Stage::Start
    }
}

/// What tells a calling place from the others, on any rank.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    pub name: Name,
    pub function: Option<Name>,
    pub file: Option<Name>,
    pub line: Option<i64>,
}

/// A calling place, with the totals of all its calls, whether they were kept or not.
#[derive(Serialize, Deserialize)]
pub struct Place {
    pub site: Site,
    pub calls: u64,
    pub total_ns: u64,
    /// The part of that in calls that only start operations.
    pub starting_ns: u64,
    /// The sizes that are known, but for those of receives.
    pub bytes: Option<u64>,
    /// The room that its receives gave, which messages need not fill.
    pub room_bytes: u64,
}

/// What all the members of a communicator know it by. Duplicates of one are the same group.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Group {
    pub size: Option<u32>,
    pub members: Option<Name>,
    pub name: Option<Name>,
    /// Where the input has no communicators, each kind of collective is counted apart.
    pub collective: Option<Name>,
}

/// Which of a group's operations a stream has. A peer is numbered as in the table of messages.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Route {
    Collectives,
    To(u32),
    From(u32),
}

/// A stream, with the totals of all its operations.
#[derive(Serialize, Deserialize)]
pub struct Stream {
    /// Its index in [`Record::groups`].
    pub group: u32,
    pub route: Route,
    pub count: u32,
    pub bytes: u64,
    /// Whether the tag of one of its messages is not known.
    pub lacks_tags: bool,
}

/// A process's place in a group.
#[derive(Serialize, Deserialize)]
pub struct Membership {
    pub group: Group,
    pub group_rank: Option<u32>,
    /// Whether it received a message without learning from whom.
    pub lacks_sources: bool,
    /// Whether its times are those of calls that queued kernels which were not traced.
    pub lacks_kernels: bool,
}

/// One process's communication in one transport.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub transport: Transport,
    pub rank: Option<u32>,
    pub repeat: u32,
    pub host: String,
    /// A window of a launched run counts as a delayed launch.
    pub origin: Origin,
    pub has_losses: bool,
    /// Adding this to a time puts it on the system's clock.
    pub clock_offset_ns: i64,
    /// What the process's clock read at the start of the run.
    pub run_start_ns: i64,
    /// When the process's recording began and ended.
    pub recorded_ns: (i64, i64),
    pub places: Vec<Place>,
    pub groups: Vec<Membership>,
    pub streams: Vec<Stream>,
    /// The level of `sampling` that chose the operations. At 0 they are all there.
    pub level: u32,
    /// In order of their starts.
    pub operations: Vec<Operation>,
    /// Missing if the process is not one of several ranks.
    pub waits: Option<Waits>,
    pub activity: Activity,
}

impl Record {
    /// Replaces each name, for a move to another table of names.
    pub fn rename(&mut self, mut new: impl FnMut(Name) -> Name) {
        for Place { site, .. } in &mut self.places {
            site.name = new(site.name);
            site.function = site.function.map(&mut new);
            site.file = site.file.map(&mut new);
        }
        for Membership { group, .. } in &mut self.groups {
            for name in [&mut group.members, &mut group.name, &mut group.collective] {
                *name = name.map(&mut new);
            }
        }
        self.activity.rename(&mut new);
    }

    pub fn name_of(&self, operation: &Operation) -> Name {
        self.places[operation.place as usize].site.name
    }

    pub fn calls(&self) -> u64 {
        self.places.iter().map(|place| place.calls).sum()
    }

    pub fn on_system_clock(&self, ns: i64) -> i64 {
        ns.saturating_add(self.clock_offset_ns)
    }

    /// Whether the two are known to read the same clock.
    pub fn shares_clock_with(&self, other: &Self) -> bool {
        !self.host.is_empty() && self.host == other.host
    }
}
