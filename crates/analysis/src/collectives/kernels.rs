//! Giving communication kernels the arguments of the calls, or of PyTorch's ranges, that queued them.

use latchprof_run::tables::{Message, Pattern};
use latchprof_run::{Error, Name, Names, Part, Table, row};
use latchprof_symbols::is_collective;
use rustc_hash::FxHashMap;

use super::reading::Reader;
use crate::per_name::PerName;

/// A process's kernels are held until their calls are found. With more, they go by their names alone.
const MAX_HELD: usize = 1 << 20;
/// A kernel's call is looked for among so many of those that began before its launch.
const MAX_LOOK_BACK: usize = 64;

row! {
    struct Work {
        name: Name,
        start_ns: i64,
        duration_ns: i64,
        correlation_id: Option<i64>,
    }
}

row! {
    struct Launch {
        start_ns: i64,
        thread: Option<i64>,
        correlation_id: Option<i64>,
    }
}

row! {
    struct Range {
        name: Name,
        start_ns: Option<i64>,
        duration_ns: i64,
        thread: Option<i64>,
        input_dims: Option<Name>,
        input_types: Option<Name>,
        caller_id: Option<i64>,
    }
}

/// The size of the first tensor among a range's inputs, which are lists in JSON.
fn first_input_bytes(dims: &str, types: &str) -> Option<i64> {
    let element_bytes = match types.split('"').nth(1)? {
        "double" | "long int" => 8,
        "float" | "int" => 4,
        "c10::Half" | "c10::BFloat16" | "short int" => 2,
        "unsigned char" | "signed char" | "bool" => 1,
        _ => return None,
    };
    let (shape, _) = dims.strip_prefix("[[")?.split_once(']')?;
    let mut lengths = shape.split(',').map(str::trim).filter(|length| !length.is_empty());
    lengths.try_fold(element_bytes, |bytes: i64, length| bytes.checked_mul(length.parse().ok()?))
}

/// The ranges that PyTorch puts around the collectives of one `backend`, such as `gloo:`, in order.
pub fn pytorch_ranges(
    part: &Part,
    backend: &str,
    names: &mut Names,
) -> Result<Vec<Message>, Error> {
    row! {
        struct Named {
            name: Name,
        }
    }
    // Most processes have none, which one column can show.
    let mut all = Names::default();
    part.scan(Table::Regions, &mut all, |_: Named, _| {})?;
    if !all.texts().any(|name| name.starts_with(backend)) {
        return Ok(Vec::new());
    }
    let (mut ranges, mut is_wanted) = (Vec::new(), PerName::default());
    part.scan(Table::Regions, &mut all, |range: Range, all| {
        let is_wanted = is_wanted.get(range.name, all, |name| name.starts_with(backend));
        let Some(start_ns) = range.start_ns.filter(|_| is_wanted && ranges.len() < MAX_HELD) else {
            return;
        };
        let inputs = range.input_dims.zip(range.input_types);
        ranges.push(Message {
            name: names.intern(&all[range.name]),
            start_ns,
            duration_ns: range.duration_ns,
            thread: range.thread,
            caller_id: range.caller_id,
            pattern: names.intern(Pattern::of_pytorch(&all[range.name]).name()),
            bytes: inputs.and_then(|(dims, types)| first_input_bytes(&all[dims], &all[types])),
            ..Message::default()
        });
    })?;
    ranges.sort_by_key(|range| range.start_ns);
    Ok(ranges)
}

/// The rows of the call during which `launch` was made. `calls` are in order.
fn calls_around<'a>(calls: &'a [Message], launch: &Launch) -> &'a [Message] {
    let earlier = &calls[..calls.partition_point(|call| call.start_ns <= launch.start_ns)];
    let same_call = |a: &Message, b: &Message| (a.start_ns, a.thread) == (b.start_ns, b.thread);
    let mut each = earlier.chunk_by(same_call).rev().take(MAX_LOOK_BACK);
    let latest = each.find(|rows| rows[0].thread == launch.thread).unwrap_or_default();
    let is_open =
        |call: &Message| launch.start_ns <= call.start_ns.saturating_add(call.duration_ns);
    if latest.first().is_some_and(is_open) { latest } else { &[] }
}

/// Gives `reader` a row for each operation of each communication kernel.
pub fn read(part: &Part, reader: &mut Reader, names: &mut Names) -> Result<(), Error> {
    let all = names.intern(Pattern::All.name());
    let mut communicates = PerName::default();
    let mut kernels = Vec::new();
    part.scan(Table::Kernels, names, |kernel: Work, names| {
        if kernels.len() <= MAX_HELD && communicates.get(kernel.name, names, is_collective) {
            kernels.push(kernel);
        }
    })?;
    if kernels.len() > MAX_HELD {
        let keep = |event: &crate::in_order::Event, names: &Names| {
            communicates.get(event.interval.name, names, is_collective)
        };
        let add = |event, names: &Names| reader.add_bare(event, all, names);
        return crate::in_order::scan(part, &[Table::Kernels], names, keep, add);
    }
    kernels.sort_by_key(|kernel| kernel.start_ns);

    let mut calls = Vec::new();
    part.scan(Table::Messages, names, |row: Message, _| {
        calls.extend(Some(row).filter(|_| row.is_queued == Some(1) && calls.len() < MAX_HELD));
    })?;
    calls.sort_by_key(|call| (call.start_ns, call.thread));
    let has_only_ranges = calls.is_empty();
    if has_only_ranges {
        calls = pytorch_ranges(part, "nccl:", names)?;
    }
    // An import's rows have their kernels' ids. A recorded call is known by the launch inside it.
    let by_id = FxHashMap::from_iter(calls.iter().map(|call| (call.correlation_id, call)));
    let ids = kernels.iter().filter_map(|kernel| kernel.correlation_id);
    let mut launches = FxHashMap::from_iter(ids.map(|id| (Some(id), None)));
    if !calls.is_empty() {
        part.scan(Table::ApiCalls, names, |call: Launch, _| {
            launches.entry(call.correlation_id).and_modify(|launch| *launch = Some(call));
        })?;
    }
    for Work { name, start_ns, duration_ns, correlation_id } in kernels {
        let own = by_id.get(&correlation_id).filter(|_| correlation_id.is_some());
        let bare = [Message { name, pattern: all, ..Message::default() }];
        let rows = match (own, launches.get(&correlation_id)) {
            (Some(call), _) => std::slice::from_ref(*call),
            (None, Some(Some(launch))) => calls_around(&calls, launch),
            _ => &[],
        };
        for &row in if rows.is_empty() { &bare } else { rows } {
            let row = Message { start_ns, duration_ns, correlation_id, thread: None, ..row };
            // A range does not name the group or the root, so only times can confirm its match.
            reader.add(&if has_only_ranges { Message { pattern: all, ..row } } else { row }, names);
        }
    }
    Ok(())
}
