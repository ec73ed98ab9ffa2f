//! The call that launched each kernel or copy of a timeline, and where in the program that was.
//!
//! A page may have to merge a thread's calls and regions while it keeps the GPU's work whole, so this
//! is looked up in the run, and not by the page.

use std::cmp::Reverse;

use latchprof_run::tables::{ApiCall, PythonSample, Region, Sample};
use latchprof_run::{Error, Name, Names, Part, Table};
use rustc_hash::FxHashMap;

use super::events::{Correlation, Detail, inputs_of};
use crate::call_sites::PythonLines;
use crate::{CallTree, CodePlace};

/// Only the innermost regions and frames are kept.
const MAX_REGIONS: usize = 8;
const MAX_FRAMES: usize = 12;

/// The call that launched a kernel or copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    /// When the call began, on the timeline.
    pub start_ns: i64,
    /// How long the call took.
    pub duration_ns: u64,
    /// An index of [`super::Tracks::sites`].
    pub site: usize,
}

/// What many launches have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LaunchSite {
    /// The function that was called.
    pub call: Name,
    /// The thread that called it.
    pub thread: Option<i64>,
    /// The innermost of PyTorch's operators around the call, and its inputs.
    pub operator: Option<(Name, Option<Detail>)>,
    /// The other regions around the call, outermost first.
    pub regions: Vec<Name>,
    /// The program's frames, innermost first, each with its file and line.
    pub stack: Vec<(Name, Option<(Name, i64)>)>,
    /// Whether `stack` is the commonest among other launches of the same work by this thread,
    /// because no sample fell in this one.
    pub is_stack_borrowed: bool,
}

/// A call that some work refers to, with what was found around it and in it.
struct Call {
    row: ApiCall,
    /// Outermost first.
    regions: Vec<Region>,
    stack_id: Option<i64>,
}

impl Call {
    fn end_ns(&self) -> i64 {
        self.row.start_ns.saturating_add(self.row.duration_ns)
    }

    fn order(&self) -> (Option<i64>, i64) {
        (self.row.thread, self.row.start_ns)
    }
}

/// The calls of one part that launched some chosen work.
pub(super) struct Launchers<'a> {
    /// By thread and start.
    calls: Vec<Call>,
    places: FxHashMap<i64, usize>,
    /// By the work's name and the launching thread, the stack that was sampled most.
    usual_stacks: FxHashMap<(Name, Option<i64>), i64>,
    lines: PythonLines,
    tree: &'a CallTree,
}

impl<'a> Launchers<'a> {
    /// `work` has the name and the ids of each chosen kernel or copy.
    pub fn read(
        part: &Part,
        tree: &'a CallTree,
        work: &[(Name, Correlation)],
        names: &mut Names,
    ) -> Result<Self, Error> {
        let ids = work.iter().flat_map(|(_, ids)| [ids.launch, ids.origin]);
        let mut wanted = rustc_hash::FxHashSet::from_iter(ids);
        let mut calls = Vec::new();
        part.scan(Table::ApiCalls, names, |row: ApiCall, _| {
            if row.correlation_id.is_some_and(|id| wanted.remove(&id)) {
                calls.push(Call { row, regions: Vec::new(), stack_id: None });
            }
        })?;
        calls.sort_by_key(Call::order);
        add_regions(&mut calls, part, names)?;
        add_stacks(&mut calls, part)?;
        let ids = calls.iter().filter_map(|call| call.row.correlation_id);
        let places = FxHashMap::from_iter(ids.zip(0..));

        let mut counts = FxHashMap::<_, u64>::default();
        for (name, ids) in work {
            let Some(&place) = places.get(&ids.launch) else { continue };
            let call: &Call = &calls[place];
            if let Some(stack_id) = call.stack_id {
                *counts.entry((*name, call.row.thread, stack_id)).or_default() += 1;
            }
        }
        let mut counts = Vec::from_iter(counts);
        // A later stack replaces an earlier one, so the commonest comes last.
        counts.sort_unstable_by_key(|&(key, count)| (count, key));
        let usual_stacks = counts.into_iter().map(|((name, thread, id), _)| ((name, thread), id));
        let (usual_stacks, lines) = (usual_stacks.collect(), PythonLines::of(part)?);
        Ok(Self { calls, places, usual_stacks, lines, tree })
    }

    /// The call that launched some work called `name`, and its site, if that call was traced.
    pub fn of(
        &self,
        name: Name,
        ids: Correlation,
        names: &mut Names,
    ) -> Option<(ApiCall, LaunchSite)> {
        let call = &self.calls[*self.places.get(&ids.launch)?];
        let origin = self.places.get(&ids.origin).map_or(call, |&place| &self.calls[place]);
        let is_operator = |region: &&Region| region.is_operator == Some(1);
        let operator = origin.regions.iter().rfind(is_operator);
        let callers = origin.regions.iter().rev().map(|region| region.caller_id);
        let line =
            [origin.row.caller_id].into_iter().chain(callers).find_map(|id| self.lines.get(id));
        let usual = self.usual_stacks.get(&(name, call.row.thread)).copied();
        let stack = match (line, call.stack_id.or(usual)) {
            (Some(CodePlace { function, source, .. }), _) => {
                let source = source.as_ref().map(|(file, line)| (names.intern(file), *line));
                vec![(names.intern(function), source)]
            }
            (None, Some(stack_id)) => self.frames(stack_id, names),
            (None, None) => Vec::new(),
        };
        let outer =
            origin.regions.iter().filter(|&region| Some(region.name) != operator.map(|it| it.name));
        let site = LaunchSite {
            call: call.row.name,
            thread: call.row.thread,
            operator: operator.map(|region| (region.name, inputs_of(region))),
            regions: outer.map(|region| region.name).collect(),
            is_stack_borrowed: line.is_none() && call.stack_id.is_none() && !stack.is_empty(),
            stack,
        };
        Some((call.row, site))
    }

    /// The frames of a stack that are outside the GPU's runtime and the system's libraries.
    fn frames(&self, stack_id: i64, names: &mut Names) -> Vec<(Name, Option<(Name, i64)>)> {
        let stack = Vec::from_iter(self.tree.stack(stack_id));
        let outside = stack.rsplit(|entry| entry.spinner.is_some()).next().unwrap_or_default();
        let own = outside.iter().filter(|entry| !entry.is_system && !entry.is_runtime);
        let mut rename = |name| names.intern(&self.tree.names[name]);
        own.take(MAX_FRAMES)
            .map(|entry| {
                (rename(entry.function), entry.source.map(|(file, line)| (rename(file), line)))
            })
            .collect()
    }
}

fn add_regions(calls: &mut [Call], part: &Part, names: &mut Names) -> Result<(), Error> {
    part.scan(Table::Regions, names, |region: Region, _| {
        let Some(start_ns) = region.start_ns.filter(|_| region.instances.is_none()) else { return };
        let end_ns = start_ns.saturating_add(region.duration_ns);
        let first = calls.partition_point(|call| call.order() < (region.thread, start_ns));
        let begun =
            calls[first..].iter_mut().take_while(|call| call.order() < (region.thread, end_ns));
        for call in begun {
            let order = |region: &Region| Reverse(region.duration_ns);
            let place = call.regions.partition_point(|outer| order(outer) < order(&region));
            call.regions.insert(place, region);
            if call.regions.len() > MAX_REGIONS {
                call.regions.remove(0);
            }
        }
    })
}

/// Gives each call a stack that was sampled while it went on. Python's replaces a native one.
fn add_stacks(calls: &mut [Call], part: &Part) -> Result<(), Error> {
    let mut add = |thread: i64, time_ns: i64, stack_id: i64| {
        let begun = calls.partition_point(|call| call.order() <= (Some(thread), time_ns));
        let holds = |call: &&mut Call| call.row.thread == Some(thread) && time_ns < call.end_ns();
        if let Some(call) = calls[..begun].last_mut().filter(holds) {
            call.stack_id = Some(stack_id);
        }
    };
    part.scan(Table::Samples, &mut Names::default(), |row: Sample, _| {
        add(row.thread, row.time_ns, row.stack_id);
    })?;
    part.scan(Table::PythonSamples, &mut Names::default(), |row: PythonSample, _| {
        add(row.thread, row.time_ns, row.stack_id);
    })
}
