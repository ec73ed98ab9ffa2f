//! Advice from why the busiest GPU had no work. A job is never faster than that GPU.

use latchprof_run::EventKind;
use latchprof_symbols::{Library, WaitReason, is_collective};

use super::input::is_input;
use super::recurring::Recurring;
use super::{Advice, Calls, Fault, HOST_NOISE, Holdup};
use crate::{Activity, CallSite, CodePlace, GpuUse, IdleCause, Summary, Timed};

/// A function that is called less often than this is not in a loop.
const FEWEST_CALLS: u64 = 5;
/// Of the calls that synchronise, at least one in this many leaves the GPU idle if they are a fault.
const CALLS_FOR_EACH_GAP: u64 = 20;
/// Calls that copy for less than this part of their time are there to wait for the GPU's results.
const COPYING_SHARE: u64 = 5;
const FEWEST_LAUNCHES: u64 = 50;
/// A kernel is small if it takes about as long as a framework needs to launch it.
const SMALL_KERNEL_NS: f64 = 25_000.0;
/// A longer gap has more in it than the work of launching.
const LAUNCH_GAP_NS: f64 = 250_000.0;
/// The most that a GPU takes to begin and end a kernel that does nothing.
const EMPTY_KERNEL_NS: u64 = 5000;
/// Some work on the host is part of any job, so it is a fault only from this share of the wall time.
const HOST_WORK_SHARE: f64 = 0.5;
/// Memory is allocated in a loop if all that was allocated is this many times the most held at once.
const TURNOVER: u64 = 3;

/// What a call into HIP or CUDA is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Launch,
    Synchronise,
    Allocate,
    BlockingCopy,
    AsynchronousCopy,
}

impl Purpose {
    fn of(call: &str) -> Option<Self> {
        let has = |words: &[&str]| words.iter().any(|word| call.contains(word));
        let is_asynchronous = has(&["Async"]);
        Some(match Library::of_call(call)? {
            Library::Hip | Library::Cuda if has(&["Launch"]) => Self::Launch,
            Library::Hip | Library::Cuda if has(&["Synchronize"]) => Self::Synchronise,
            Library::Hip | Library::Cuda if has(&["Memcpy"]) => match is_asynchronous {
                true => Self::AsynchronousCopy,
                false => Self::BlockingCopy,
            },
            Library::Hip | Library::Cuda
                if has(&["Malloc", "Alloc", "Free", "HostRegister", "HostUnregister"])
                    && !is_asynchronous =>
            {
                Self::Allocate
            }
            _ => return None,
        })
    }
}

struct Job<'a> {
    summary: &'a Summary,
    gpu: &'a GpuUse,
    idle: Recurring<'a>,
    /// How many processes of one repeat used a GPU. The tables of calls add them all up.
    processes: u64,
}

pub fn advise(summary: &Summary) -> Vec<Advice> {
    let busiest = summary.gpus.iter().max_by_key(|gpu| gpu.split.compute_ns);
    let Some(gpu) = busiest.filter(|gpu| gpu.doubt.is_none()) else { return Vec::new() };
    let with_kernels = summary.each_process.iter().filter(|it| it.kernels > Some((0, u64::MAX)));
    let job = Job {
        summary,
        gpu,
        idle: Recurring::of(gpu, summary.steps.as_ref()),
        processes: (with_kernels.count() / summary.repeats.max(1)).max(1) as u64,
    };
    let is_sure = |advice: &Advice| advice.outweighs_load(summary);
    let copies = job.copies().filter(is_sure);
    let synchronisation = job.synchronisation(copies.is_some()).filter(is_sure);
    let launches = job.small_launches(synchronisation.as_ref());
    let of_calls = [job.allocation(), job.communication()].map(|it| it.filter(is_sure));
    let of_places = [job.input(), job.host_wait(), job.host_work()];
    let all = of_places.into_iter().chain([copies, synchronisation, launches]).chain(of_calls);
    all.flatten().collect()
}

/// The function and line of a cause, if it has them.
fn code_of(cause: &IdleCause, summary: &Summary) -> Option<CodePlace> {
    let (function, source) = match &cause.activity {
        Activity::WaitingAt(code) => return Some(code.clone()),
        Activity::Python(code) => (&code.function, code.file.clone().zip(cause.line)),
        Activity::Function(name) => {
            let row = summary.functions.iter().find(|row| row.name == *name && !row.is_python);
            (name, row.and_then(|row| row.hottest_line.clone()))
        }
        _ => return None,
    };
    Some(CodePlace { function: function.clone(), source, is_own: true })
}

fn is_wait(cause: &IdleCause) -> bool {
    match &cause.activity {
        Activity::Python(code) => !code.is_running,
        other => matches!(other, Activity::WaitingAt(_)),
    }
}

/// Whether the thread ran the program's own code, and not an operator's way to its launch.
fn is_own_work(cause: &IdleCause) -> bool {
    match &cause.activity {
        Activity::Python(code) => code.is_running,
        other => matches!(other, Activity::Function(_)),
    }
}

impl Job<'_> {
    fn advice(&self, fault: Fault, cost_ns: u64, also_ns: u64) -> Advice {
        Advice::on_host(fault, cost_ns, self.gpu.idle_ns.saturating_add(also_ns), self.summary)
    }

    fn is_for_input(&self, cause: &IdleCause) -> bool {
        if matches!(cause.activity, Activity::Call(_) | Activity::Queued) {
            return false;
        }
        let code = code_of(cause, self.summary);
        let waits_there = self
            .summary
            .wall_time
            .waits()
            .filter(|(_, place)| is_wait(cause) && Some(&place.code) == code.as_ref());
        let mut names = cause.region.iter().chain(&cause.callers);
        names.any(|name| is_input(name))
            || code.as_ref().is_some_and(|code| is_input(&code.function))
            || waits_there.take(1).any(|(_, place)| {
                place.reason == WaitReason::Input || place.call.as_deref().is_some_and(is_input)
            })
    }

    /// Advice on the causes that are `wanted`, at the place of the longest of them.
    fn holdup(
        &self,
        fault: fn(Holdup) -> Fault,
        wanted: impl Fn(&IdleCause) -> bool,
    ) -> Option<Advice> {
        let sound = || self.idle.causes.iter().filter(|it| wanted(it) && !it.has_few_samples());
        let longest = sound().next()?;
        let code = sound().take(2).find_map(|cause| code_of(cause, self.summary));
        let holdup = Holdup { code, region: longest.region.clone(), idles_gpu: true };
        let mut advice = self.advice(fault(holdup), self.idle.ns_of(&wanted), 0);
        // Time that has no place may have been spent there too.
        let has_no_place =
            |it: &IdleCause| matches!(it.activity, Activity::Unplaced | Activity::WaitingForCore);
        let unplaced_ns = self.idle.ns_of(|cause| has_no_place(cause) && !wanted(cause));
        advice.gain_ns = advice.gain_ns.saturating_add(unplaced_ns).min(self.gpu.idle_ns);
        Some(advice)
    }

    fn input(&self) -> Option<Advice> {
        self.holdup(Fault::Input, |cause| self.is_for_input(cause))
    }

    /// Advice on the one place with most idle time, among the causes that are `wanted`.
    fn longest_place(
        &self,
        fault: fn(Holdup) -> Fault,
        wanted: fn(&IdleCause) -> bool,
    ) -> Option<Advice> {
        let longest = self.idle.causes.iter().find(|it| wanted(it) && !self.is_for_input(it))?;
        self.holdup(fault, |cause| cause.activity == longest.activity)
    }

    fn host_wait(&self) -> Option<Advice> {
        let advice = self.longest_place(Fault::HostWait, is_wait)?;
        let Fault::HostWait(Holdup { code: Some(code), .. }) = &advice.fault else { return None };
        // Other rules answer for waits for ranks and GPUs.
        let is_for_others = |reason| matches!(reason, WaitReason::Mpi | WaitReason::Gpu);
        let wait = self.summary.wall_time.waits().find(|(_, place)| place.code == *code);
        (code.is_own && !wait.is_some_and(|(_, place)| is_for_others(place.reason)))
            .then_some(advice)
    }

    fn host_work(&self) -> Option<Advice> {
        let advice = self.longest_place(Fault::HostWork, is_own_work)?;
        (advice.cost_ns as f64 >= HOST_WORK_SHARE * advice.whole_ns as f64).then_some(advice)
    }

    fn rows(&self, purposes: &[Purpose]) -> impl Iterator<Item = &Timed> {
        let is_wanted =
            |row: &&Timed| Purpose::of(&row.name).is_some_and(|it| purposes.contains(&it));
        self.summary.events[EventKind::ApiCall].iter().filter(is_wanted)
    }

    /// A process's calls for these `purposes`, if it makes them in a loop.
    fn calls(&self, purposes: &[Purpose]) -> Option<Calls> {
        let runs = self.processes * self.summary.repeats.max(1) as u64;
        // Each process's longest call may have started the runtime, or waited for all the work.
        let steady_ns = |row: &Timed| {
            let (total_ns, longest_ns) = (row.timed_ns.unwrap_or(0), row.figures.max.unwrap_or(0));
            let usual_ns = row.figures.median.unwrap_or(0.0) as u64;
            let is_lone = longest_ns > total_ns / (runs * FEWEST_CALLS);
            let lone_ns = if is_lone { longest_ns.saturating_sub(usual_ns) } else { 0 };
            total_ns.saturating_sub(lone_ns.saturating_mul(runs))
        };
        let rows = || self.rows(purposes).filter(|row| row.figures.calls >= FEWEST_CALLS * runs);
        let longest = rows().max_by_key(|row| steady_ns(row))?;
        Some(Calls {
            name: longest.name.clone(),
            count: longest.figures.calls / self.processes,
            total_ns: rows().map(steady_ns).fold(0, u64::saturating_add) / self.processes,
            site: self.summary.call_sites.of(&longest.name).cloned(),
        })
    }

    /// The idle time that comes back about as often as `calls` do.
    fn idle_beside(&self, calls: &Calls) -> u64 {
        self.idle.ns_in_gaps_that_come((calls.count / CALLS_FOR_EACH_GAP).max(1))
    }

    /// Without these waits, the host's work and the GPU's overlap. The gain is the shorter of the two.
    fn synchronisation(&self, copies_are_advised: bool) -> Option<Advice> {
        let purposes = [Purpose::Synchronise, Purpose::BlockingCopy];
        let calls = self.calls(if copies_are_advised { &purposes[..1] } else { &purposes })?;
        let cost_ns = calls.total_ns.min(self.idle_beside(&calls));
        Some(self.advice(Fault::Synchronisation(calls), cost_ns, 0))
    }

    /// The function that allocated most often, if the run has the callers of its allocations.
    fn commonest_allocator(&self) -> Option<CallSite> {
        let callers = self.summary.memory.iter().flat_map(|memory| &memory.callers);
        let caller = callers.max_by_key(|caller| caller.held.allocations)?;
        let source = Some(CodePlace::parse_source(caller.source.as_ref()?)?);
        let code = CodePlace { function: caller.name.clone()?, source, is_own: true };
        let is_native = self.summary.operators.each.is_empty();
        (is_native && caller.held.allocations >= FEWEST_CALLS)
            .then_some(CallSite { code: Some(code), operator: None })
    }

    /// A free also waits for the GPU, so it can cost more than the idle time inside it.
    fn allocation(&self) -> Option<Advice> {
        let mut calls = self.calls(&[Purpose::Allocate])?;
        let is_free = |row: &&Timed| row.name.contains("Free") || row.name.contains("Unregister");
        let frees = self.rows(&[Purpose::Allocate]).filter(is_free).map(|row| row.figures.calls);
        let holds_all = self.summary.memory.first().is_some_and(|memory| {
            memory.total.allocations >= calls.count
                && memory.total.allocated_bytes < TURNOVER.saturating_mul(memory.total.peak_bytes)
        });
        if frees.sum::<u64>() < FEWEST_CALLS * self.processes || holds_all {
            return None;
        }
        // The line that allocates is the one to move, and a free is often in a destructor.
        let allocating = self.rows(&[Purpose::Allocate]).find(|row| !is_free(row));
        let sampled = || self.summary.call_sites.of(&allocating?.name).cloned();
        let site = self.commonest_allocator().or_else(sampled);
        if let Some((row, site)) = allocating.zip(site) {
            (calls.name, calls.site) = (row.name.clone(), Some(site));
        }
        let cost_ns = calls.total_ns.min(self.idle_beside(&calls));
        Some(self.advice(Fault::Allocation(calls), cost_ns, 0))
    }

    fn copies(&self) -> Option<Advice> {
        let (copies, exposed_ns) = (self.summary.host_copies, self.gpu.split.exposed_copy_ns);
        // Where the kind of memory is not recorded, calls that last as long as their copies show it.
        let waited_ns = self.calls(&[Purpose::AsynchronousCopy]).map_or(0, |calls| calls.total_ns);
        let is_pageable = copies.pageable_ns > copies.total_ns / 2
            || copies.pinned_ns < copies.total_ns / 2
                && waited_ns >= copies.total_ns / self.processes;
        let purposes = [Purpose::BlockingCopy, Purpose::AsynchronousCopy];
        let calls = self.calls(if is_pageable { &purposes } else { &purposes[..1] })?;
        let only_wait = copies.total_ns / self.processes < calls.total_ns / COPYING_SHARE;
        if copies.count < FEWEST_CALLS * self.processes || only_wait {
            return None;
        }
        // The GPU loses the copy's own time, and the time in which the host could have gone on.
        let cost_ns = exposed_ns.saturating_add(calls.total_ns.min(self.idle_beside(&calls)));
        let copying_ns = calls.total_ns.max(copies.total_ns / self.processes);
        let is_blocking = Purpose::of(&calls.name) == Some(Purpose::BlockingCopy);
        let fault = if is_blocking { Fault::SynchronousCopies } else { Fault::PageableCopies };
        Some(self.advice(fault(calls), cost_ns.min(copying_ns), exposed_ns))
    }

    /// The line that launches most of the small kernels.
    fn launch_site(&self, small: &[&Timed]) -> Option<CallSite> {
        let commonest = small.iter().max_by_key(|row| row.figures.calls)?;
        if let Some(launchers) = self.summary.operators.of_kernel(&commonest.name) {
            let operator = Some(launchers.operator.clone());
            return Some(CallSite { code: launchers.source.clone(), operator });
        }
        let call = self.rows(&[Purpose::Launch]).max_by_key(|row| row.figures.calls)?;
        self.summary.call_sites.of(&call.name).cloned()
    }

    fn small_launches(&self, synchronisation: Option<&Advice>) -> Option<Advice> {
        let count = |rows: &[&Timed]| rows.iter().map(|row| row.figures.calls).sum::<u64>();
        let all = Vec::from_iter(self.summary.kernels());
        let mut small = all.clone();
        small.retain(|row| row.figures.median.is_some_and(|ns| ns <= SMALL_KERNEL_NS));
        let launches = count(&small) / self.processes;
        let calls = count(&Vec::from_iter(self.rows(&[Purpose::Launch])));
        let are_in_graphs = calls > 0 && calls < count(&all) / 2;
        // A wait after each launch is the fault then, and fusing would only hide it.
        let are_waited_for = matches!(
            synchronisation.map(|advice| &advice.fault),
            Some(Fault::Synchronisation(waits)) if waits.count >= launches / 2
        );
        if launches < FEWEST_LAUNCHES || count(&small) < count(&all) / 2 {
            return None;
        }
        if are_in_graphs || are_waited_for {
            return None;
        }
        let has_operators = !self.summary.operators.each.is_empty();
        let is_other_time = |cause: &IdleCause| match &cause.activity {
            Activity::Call(name) => {
                Library::of_call(name) == Some(Library::Mpi)
                    || matches!(Purpose::of(name), Some(Purpose::Allocate | Purpose::BlockingCopy))
            }
            Activity::Function(_) => !has_operators,
            _ => is_wait(cause) || self.is_for_input(cause),
        };
        let of_launching_ns = self.idle.total_ns - self.idle.ns_of(is_other_time);
        let gaps_ns = self.idle.ns_in_gaps_up_to(LAUNCH_GAP_NS).min(of_launching_ns);
        small.sort_by_key(|row| row.figures.median.map(|ns| ns as u64));
        let mut before = 0;
        let middle = small.iter().find(|row| {
            before += row.figures.calls;
            before >= count(&small) / 2
        });
        let kernel_ns = middle?.figures.median?;
        let site = self.launch_site(&small);
        // Fused kernels also begin and end fewer times.
        let empty_ns = small[0].figures.min.unwrap_or(0).min(EMPTY_KERNEL_NS) * launches;
        let mut advice =
            self.advice(Fault::SmallLaunches { launches, kernel_ns, site }, gaps_ns, 0);
        // A runtime that falls behind hands its launches over in batches, with longer gaps between.
        let is_launching = |cause: &IdleCause| match &cause.activity {
            Activity::Call(name) => Purpose::of(name) == Some(Purpose::Launch),
            other => *other == Activity::Queued,
        };
        let most_ns = gaps_ns.saturating_add(self.idle.ns_of(is_launching)).min(of_launching_ns);
        let gain_ns = (most_ns.saturating_add(empty_ns) as f64 * HOST_NOISE) as u64;
        advice.gain_ns =
            gain_ns.min(self.gpu.idle_ns.saturating_add(empty_ns)).min(advice.whole_ns);
        Some(advice)
    }

    /// Every rank has the least exposed time of any. The rest of a rank's is its wait for later ones.
    fn communication(&self) -> Option<Advice> {
        let working = self.summary.gpus.iter().filter(|gpu| gpu.split.compute_ns > 0);
        let in_kernels_ns = working.map(|gpu| gpu.split.exposed_communication_ns).min()?;
        let mpi_call = |cause: &IdleCause| match &cause.activity {
            Activity::Call(name) if Library::of_call(name) == Some(Library::Mpi) => {
                Some(name.clone())
            }
            _ => None,
        };
        let in_mpi_ns = self.idle.ns_of(|cause| mpi_call(cause).is_some());
        let (name, site) = if in_mpi_ns > in_kernels_ns {
            let name = self.idle.causes.iter().find_map(mpi_call)?;
            let site = self.summary.call_sites.of(&name).cloned();
            (name, site)
        } else {
            let kernel = self.summary.kernels().iter().find(|row| is_collective(&row.name))?;
            let launchers = self.summary.operators.of_kernel(&kernel.name);
            let site = launchers.and_then(|it| it.source.clone());
            let site = site.map(|code| CallSite { code: Some(code), operator: None });
            let is_rccl = |row: &&Timed| Library::of_call(&row.name) == Some(Library::Rccl);
            let call = self.summary.events[EventKind::ApiCall].iter().find(is_rccl);
            let of_call = || self.summary.call_sites.of(&call?.name).cloned();
            (kernel.name.clone(), site.or_else(of_call))
        };
        let lacks_ranks = self.summary.gpus.len() == 1 && self.summary.ranks.each.is_empty();
        let fault = Fault::ExposedCommunication { name, site, lacks_ranks };
        Some(self.advice(fault, in_kernels_ns.saturating_add(in_mpi_ns), in_kernels_ns))
    }
}
