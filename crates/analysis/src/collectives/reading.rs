//! Reading one process's operations into a [`Record`].

use latchprof_run::tables::{Caller, Message, Pattern};
use latchprof_run::{Error, Name, Names, Origin, Part, Table};
use latchprof_symbols::MpiCall;
use rustc_hash::FxHashMap;

use super::activity::{self, Activity};
use super::record::{
    Group, Membership, Operation, Place, Record, Route, Site, Stage, Stream, Transport,
};
use super::waits::Waits;
use super::{kernels, sampling};
use crate::in_order::{self, Event};
use crate::per_name::PerName;
use crate::processes::{Load, has_losses};

/// The operations kept over all processes, and the bounds for one process.
const KEPT_IN_ALL: usize = 1 << 21;
const MIN_KEPT: usize = 1 << 10;
const MAX_KEPT: usize = 1 << 19;
/// Tags are told apart only modulo this prime, since some programs use a new one in each step.
const TAGS: i64 = 1021;
/// Operations beyond so many streams, or so many that have started and not ended, are not matched.
const MAX_STREAMS: usize = 1 << 16;
const MAX_PENDING: usize = 1 << 18;

/// A call's thread, start and correlation id, which its rows have in common.
type CallKey = (Option<i64>, i64, Option<i64>);

/// Where an operation stands in its stream.
#[derive(Clone, Copy)]
struct Position {
    stream: u32,
    ordinal: u32,
    ordinal_in_tag: u32,
    tag: u16,
}

impl Position {
    const NONE: Self = Self { stream: Operation::NO_STREAM, ordinal: 0, ordinal_in_tag: 0, tag: 0 };
}

/// Takes a process's rows of [`Message`], with those of each thread in order.
pub struct Reader {
    record: Record,
    room: usize,
    callers: FxHashMap<i64, Caller>,
    patterns: PerName<Option<Pattern>>,
    places: FxHashMap<(Name, Option<i64>), u32>,
    groups: FxHashMap<Group, u32>,
    streams: FxHashMap<(u32, Route), u32>,
    counts_by_tag: FxHashMap<(u32, u16), u32>,
    /// By request, the operations that have started and not ended.
    pending: FxHashMap<i64, Position>,
    /// For each list of members, when their last collective ended.
    last_ends: FxHashMap<Option<Name>, i64>,
    /// The size of the largest group so far, and when its last collective ended.
    widest: (i64, i64),
    /// The call that the last row was of, and its place.
    last_call: Option<(CallKey, u32)>,
    ns_by_thread: FxHashMap<Option<i64>, u64>,
}

impl Reader {
    fn new(record: Record, room: usize, callers: FxHashMap<i64, Caller>) -> Self {
        Self {
            record,
            room,
            callers,
            patterns: PerName::default(),
            places: FxHashMap::default(),
            groups: FxHashMap::default(),
            streams: FxHashMap::default(),
            counts_by_tag: FxHashMap::default(),
            pending: FxHashMap::default(),
            last_ends: FxHashMap::default(),
            widest: (0, i64::MIN),
            last_call: None,
            ns_by_thread: FxHashMap::default(),
        }
    }

    fn place(&mut self, row: &Message) -> u32 {
        *self.places.entry((row.name, row.caller_id)).or_insert_with(|| {
            let caller = row.caller_id.and_then(|id| self.callers.get(&id));
            let site = Site {
                name: row.name,
                function: caller.map(|caller| caller.function),
                file: caller.and_then(|caller| caller.file),
                line: caller.and_then(|caller| caller.line),
            };
            let places = &mut self.record.places;
            places.push(Place {
                site,
                calls: 0,
                total_ns: 0,
                starting_ns: 0,
                bytes: None,
                room_bytes: 0,
            });
            places.len() as u32 - 1
        })
    }

    fn group(&mut self, row: &Message) -> u32 {
        let small = |number: Option<i64>| u32::try_from(number?).ok();
        let is_known = row.group_size.is_some() || row.group_name.is_some();
        let group = Group {
            size: small(row.group_size),
            members: row.communicator,
            name: row.group_name,
            collective: (!is_known).then_some(row.name),
        };
        *self.groups.entry(group).or_insert_with(|| {
            let group_rank = small(row.group_rank);
            let lacks_kernels =
                self.record.transport == Transport::Host && row.is_queued == Some(1);
            let membership = Membership { group, group_rank, lacks_sources: false, lacks_kernels };
            self.record.groups.push(membership);
            self.record.groups.len() as u32 - 1
        })
    }

    /// Counts the operation in its stream, if that is known.
    fn next_position(&mut self, row: &Message, pattern: Pattern) -> Option<Position> {
        let group = self.group(row);
        let peer = || u32::try_from(row.peer?).ok();
        let route = match pattern {
            Pattern::Send => Route::To(peer()?),
            Pattern::Receive | Pattern::Probe => Route::From(peer()?),
            _ => Route::Collectives,
        };
        let streams = &mut self.record.streams;
        if streams.len() >= MAX_STREAMS && !self.streams.contains_key(&(group, route)) {
            return None;
        }
        let number = *self.streams.entry((group, route)).or_insert_with(|| {
            streams.push(Stream { group, route, count: 0, bytes: 0, lacks_tags: false });
            streams.len() as u32 - 1
        });
        let stream = &mut streams[number as usize];
        let tag = row.tag.unwrap_or(0).rem_euclid(TAGS) as u16;
        let in_tag = self.counts_by_tag.entry((number, tag)).or_default();
        let position =
            Position { stream: number, ordinal: stream.count, ordinal_in_tag: *in_tag, tag };
        // A probe stands where the receive that follows it will.
        if pattern != Pattern::Probe {
            *in_tag = in_tag.saturating_add(1);
            stream.count = stream.count.saturating_add(1);
            stream.bytes = stream.bytes.saturating_add(row.bytes.unwrap_or(0).max(0) as u64);
            stream.lacks_tags |= row.tag.is_none();
        }
        Some(position)
    }

    fn position(&mut self, row: &Message, pattern: Pattern, stage: Stage) -> Position {
        let request = row.request_id.unwrap_or(0);
        if stage == Stage::End
            && let Some(position) = self.pending.remove(&request)
        {
            return position;
        }
        // A receive from any source, or with any tag, takes its place once it has ended.
        let is_wildcard = pattern == Pattern::Receive && (row.peer.is_none() || row.tag.is_none());
        if stage == Stage::Start && (is_wildcard || self.pending.len() >= MAX_PENDING) {
            return Position::NONE;
        }
        let Some(position) = self.next_position(row, pattern) else {
            let group = self.group(row);
            self.record.groups[group as usize].lacks_sources |= pattern == Pattern::Receive;
            return Position::NONE;
        };
        if stage == Stage::Start {
            self.pending.insert(request, position);
        }
        position
    }

    pub fn add(&mut self, row: &Message, names: &Names) {
        let Some(pattern) = self.patterns.get(row.pattern, names, Pattern::named) else { return };
        let stage = match (row.request_id, row.posted_ns) {
            (_, Some(_)) => Stage::End,
            (Some(_), None) => Stage::Start,
            (None, None) => Stage::Whole,
        };
        let duration_ns = row.duration_ns.max(0);
        let call = (row.thread, row.start_ns, row.correlation_id);
        let same_call = self.last_call.filter(|&(last, _)| last == call);
        let place = same_call.map_or_else(|| self.place(row), |(_, place)| place);
        self.last_call = Some((call, place));
        let totals = &mut self.record.places[place as usize];
        if same_call.is_none() {
            totals.calls += 1;
            totals.total_ns = totals.total_ns.saturating_add(duration_ns as u64);
            if stage == Stage::Start {
                totals.starting_ns = totals.starting_ns.saturating_add(duration_ns as u64);
            }
            let thread_ns = self.ns_by_thread.entry(row.thread).or_default();
            *thread_ns = thread_ns.saturating_add(duration_ns as u64);
        }
        let bytes = row.bytes.and_then(|bytes| u64::try_from(bytes).ok());
        match bytes {
            // NCCL's receives have just the size of their sends.
            Some(bytes) if pattern == Pattern::Receive && row.is_queued.is_none() => {
                totals.room_bytes = totals.room_bytes.saturating_add(bytes);
            }
            Some(bytes) => totals.bytes = Some(totals.bytes.unwrap_or(0).saturating_add(bytes)),
            None => {}
        }

        let Position { stream, ordinal, ordinal_in_tag, tag } = self.position(row, pattern, stage);
        let last_end_ns = self.last_ends.entry(row.communicator).or_insert(i64::MIN);
        let operation = Operation {
            start_ns: row.start_ns,
            end_ns: row.start_ns.saturating_add(duration_ns),
            posted_ns: row.posted_ns.unwrap_or(row.start_ns),
            since_ns: (*last_end_ns)
                .max(self.widest.1)
                .max(self.record.recorded_ns.0.min(row.start_ns)),
            other_waits_ns: 0,
            bytes: bytes.unwrap_or(Operation::UNKNOWN_BYTES),
            place,
            stream,
            ordinal,
            ordinal_in_tag,
            tag,
            pattern,
            stage,
            continues_call: same_call.is_some(),
        };
        if operation.holds_all_together() {
            *last_end_ns = operation.end_ns.max(*last_end_ns);
            self.widest = self.widest.max((row.group_size.unwrap_or(0), operation.end_ns));
        }
        self.keep(operation);
    }

    fn keep(&mut self, operation: Operation) {
        let Record { operations, level, clock_offset_ns, .. } = &mut self.record;
        let is_kept = |level: u32, it: &Operation| {
            let [start_ns, end_ns] =
                [it.start_ns, it.end_ns].map(|ns| ns.saturating_add(*clock_offset_ns));
            sampling::keeps(level, start_ns, end_ns)
        };
        if *level == 0 || is_kept(*level, &operation) {
            operations.push(operation);
        }
        while operations.len() > self.room {
            if *level == sampling::MAX_LEVEL {
                return operations.clear();
            }
            *level += 1;
            operations.retain(|operation| is_kept(*level, operation));
        }
    }

    /// Takes a collective of which only the name and the times are known.
    pub fn add_bare(&mut self, Event { interval, thread, .. }: Event, all: Name, names: &Names) {
        let row = Message {
            name: interval.name,
            start_ns: interval.start_ns,
            duration_ns: interval.ns() as i64,
            thread,
            pattern: all,
            ..Message::default()
        };
        self.add(&row, names);
    }
}

/// Runs that were recorded without arguments still have the calls of MPI's collectives.
fn read_mpi_calls(part: &Part, reader: &mut Reader, names: &mut Names) -> Result<(), Error> {
    let all = names.intern(Pattern::All.name());
    let mut kinds = PerName::default();
    let keep = |event: &Event, names: &Names| {
        kinds.get(event.interval.name, names, MpiCall::of) == Some(MpiCall::Synchronizing)
    };
    let mut reached = FxHashMap::<Option<i64>, i64>::default();
    in_order::scan(part, &[Table::ApiCalls], names, keep, |event, names| {
        // A call inside another, as where Fortran's interface calls C's, is part of the outer one.
        let reached_ns = reached.entry(event.thread).or_insert(i64::MIN);
        if *reached_ns <= event.interval.start_ns {
            *reached_ns = event.interval.end_ns;
            reader.add_bare(event, all, names);
        }
    })
}

fn read_host(
    part: &Part,
    load: &Load,
    reader: &mut Reader,
    names: &mut Names,
) -> Result<(), Error> {
    part.scan(Table::Messages, names, |row: Message, names| {
        // Where kernels were traced, their times stand for those of the calls that queued them.
        if row.is_queued != Some(1) || load.collective_ns == 0 {
            reader.add(&row, names);
        }
    })?;
    if reader.record.places.is_empty() && load.mpi_call_ns > 0 {
        read_mpi_calls(part, reader, names)?;
    }
    if reader.record.places.is_empty() && part.info.rank.is_some() {
        for row in kernels::pytorch_ranges(part, "gloo:", names)? {
            reader.add(&row, names);
        }
    }
    Ok(())
}

/// `None` if `part` has nothing in this transport. `processes` is the number in the whole run.
pub fn read(
    part: &Part,
    load: &Load,
    transport: Transport,
    processes: usize,
    names: &mut Names,
) -> Result<Option<Record>, Error> {
    let info = &part.info;
    let may_have_some = match transport {
        Transport::Gpu => load.collective_ns > 0,
        Transport::Host => load.mpi_call_ns > 0 || part.has(Table::Messages) || info.rank.is_some(),
    };
    if !may_have_some {
        return Ok(None);
    }
    let record = Record {
        run_start_ns: 0,
        transport,
        rank: info.rank,
        repeat: info.repeat,
        host: info.host.clone(),
        origin: if info.excerpt.is_window() { Origin::DelayedLaunch } else { info.origin },
        has_losses: has_losses(info, load),
        clock_offset_ns: info.clock_offset_ns.unwrap_or(0),
        recorded_ns: (info.start_ns, info.end_ns),
        places: Vec::new(),
        groups: Vec::new(),
        streams: Vec::new(),
        level: 0,
        operations: Vec::new(),
        waits: None,
        activity: Activity::default(),
    };
    let mut callers = FxHashMap::default();
    part.scan(Table::Callers, names, |row: Caller, _| _ = callers.insert(row.caller_id, row))?;
    let mut reader =
        Reader::new(record, (KEPT_IN_ALL / processes).clamp(MIN_KEPT, MAX_KEPT), callers);
    match transport {
        Transport::Gpu => kernels::read(part, &mut reader, names)?,
        Transport::Host => read_host(part, load, &mut reader, names)?,
    }
    let Reader { mut record, ns_by_thread, .. } = reader;
    if record.places.is_empty() && load.mpi_call_ns == 0 {
        return Ok(None);
    }
    record.operations.sort_by_key(|operation| operation.start_ns);
    record.operations.shrink_to_fit();
    if info.rank.is_some() && processes > 1 {
        // Gloo's collectives run on threads of its own, and a GPU's work comes from any thread.
        let is_mpi = transport == Transport::Host && load.mpi_call_ns > 0;
        let busiest = ns_by_thread.into_iter().max_by_key(|&(thread, ns)| (ns, thread));
        let thread = busiest.and_then(|(thread, _)| thread).filter(|_| is_mpi);
        add_surroundings(&mut record, part, (thread, is_mpi), processes, names)?;
    }
    Ok(Some(record))
}

/// Fills in how long the process waited in all, and what it did between its operations.
fn add_surroundings(
    record: &mut Record,
    part: &Part,
    (thread, is_mpi): (Option<i64>, bool),
    processes: usize,
    names: &mut Names,
) -> Result<(), Error> {
    let cuts = activity::cuts(record, processes);
    let collectives = record.operations.iter().filter(|operation| operation.holds_all_together());
    let mut moments = Vec::from_iter(collectives.flat_map(|it| [it.since_ns, it.start_ns]));
    moments.extend(&cuts);
    let (waits, progress) = match record.transport {
        Transport::Gpu => Waits::in_kernels(part, moments, names)?,
        Transport::Host if is_mpi => Waits::in_mpi(part, thread, moments, names)?,
        Transport::Host => Default::default(),
    };
    if let Some(waits) = waits.as_ref().filter(|_| is_mpi) {
        for it in record.operations.iter_mut().filter(|it| it.holds_all_together()) {
            it.since_ns = it.since_ns.max(waits.window_ns.0);
            it.other_waits_ns = progress.waited_between(it.since_ns, it.start_ns);
        }
    }
    let window_ns = waits.as_ref().map(|waits| waits.window_ns);
    // Only a thread that waits in calls shows when it was free to run.
    let progress = Some(&progress).filter(|_| is_mpi);
    record.activity = Activity::read(part, cuts, window_ns, progress, names)?;
    record.waits = waits;
    Ok(())
}
