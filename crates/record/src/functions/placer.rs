//! Having a process's agent put jumps into the functions that are chosen, as their libraries are loaded.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use latchprof_inject::{Mapping, Process};
use latchprof_loaded_elf::ProcessAddress;
use latchprof_patch::{Jump, Room};
use latchprof_wire::functions::{
    FunctionBoard, MAX_PATCHES, ORDERS_AT_ONCE, Order, Outcome, Patch, Wanted, store,
};
use latchprof_wire::{FUNCTION_COUNT, futex};
use rustc_hash::{FxHashMap, FxHashSet};

use super::finder::{Finder, Found};
use super::hits::Hits;
use super::plan::{Plan, wants_callers};
use super::reporter::{Job, Reporter};
use super::shared::{Numbered, Shared, Space};
use crate::clock::now_ns;
use crate::limits;
use crate::store::Part;
use crate::trace::SharedMemory;
use crate::workers::spawn;

const REST: Duration = Duration::from_millis(20);
/// How long a recording waits for its first probes before it begins without them.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// What the heap is left to grow into, at each attempt to place a trampoline. Beyond that, `malloc` maps
/// its memory. The last attempt is for a page that the program took meanwhile.
const HEAP_ROOMS: [u64; 3] = [256 << 20, 1 << 20, 1 << 20];
const KEPT_SPACES: usize = 256;
const MOST_STACK_ROOM: u64 = 1 << 40;

const NO_ROOM: &str = "the process has no free address near enough for the probe's code";
const TOO_MANY: &str = "too many functions are chosen";
const DENIED: &str = "the system does not let the process change its code";
const CHANGED: &str = "its code is not that of its file, as under a debugger or another tool";

/// A function in a file that is loaded.
struct Target {
    plan: Arc<Plan>,
    bias: u64,
    number: u32,
}

struct Placer {
    process: Process,
    finder: Arc<Finder>,
    memory: Arc<SharedMemory>,
    part: Arc<Part>,
    shared: Arc<Shared>,
    jobs: Sender<Job>,
    room: Room,
    /// The number and the trampoline of each patch in the agent's table, by its site and identity.
    patches: FxHashMap<(u64, u64), (u32, u64)>,
    /// How long that table is.
    patch_count: u32,
    /// The mappings that need nothing more, by their starts and inodes.
    done: FxHashSet<(ProcessAddress, u64)>,
    /// The files that have been seen at each bias, with the number of their first function.
    files: Vec<(Arc<Found>, u64, u32)>,
    /// For each function, whether it has had its jump, or else why not so far.
    outcomes: Vec<Result<(), &'static str>>,
}

impl Placer {
    fn board(&self) -> &FunctionBoard {
        self.memory.arena().functions()
    }

    fn has_ended(&self) -> bool {
        self.shared.has_ended.load(Relaxed)
    }

    /// An earlier recording's trampolines are used again, and a forked child has its parent's jumps.
    fn read_table(&mut self) {
        let count = self.board().patches.load(Relaxed).min(MAX_PATCHES as u32);
        let mut entries = vec![[[0; 8]; Patch::ENTRY_WORDS]; count as usize];
        let table = ProcessAddress(self.board().table.load(Relaxed));
        let _ = self.process.living().read(table, entries.as_flattened_mut().as_flattened_mut());
        for (entry, number) in entries.iter().zip(0..) {
            let patch = Patch::of(std::array::from_fn(|word| u64::from_le_bytes(entry[word])));
            if patch.address != 0 {
                self.patches.insert((patch.address, patch.identity), (number, patch.trampoline));
                self.room.add(patch.trampoline);
            }
        }
        self.patch_count = count;
    }

    fn survey(&mut self, mappings: &[Mapping], heap_room: u64) {
        let stack_room = limits::soft_limit(self.process, "Max stack size")
            .unwrap_or(u64::MAX)
            .min(MOST_STACK_ROOM);
        let stat = std::fs::read_to_string(self.process.path("stat")).unwrap_or_default();
        // The heap has no mapping until it is first used. Its start is the 45th field after the name.
        let heap = stat
            .rsplit(") ")
            .next()
            .and_then(|fields| fields.split(' ').nth(44)?.parse::<u64>().ok());
        let taken = mappings.iter().map(|Mapping { range, path, .. }| match path.to_str() {
            Some("[stack]") => range.start.0.saturating_sub(stack_room)..range.end.0,
            Some("[heap]") => range.start.0..range.end.0.saturating_add(heap_room),
            _ => range.start.0..range.end.0,
        });
        self.room.set_taken(taken.chain(
            heap.map(|start| start & !0xfff..(start | 0xfff).saturating_add(1 + heap_room)),
        ));
    }

    fn order(
        &mut self,
        Target { plan, bias, number: function }: &Target,
    ) -> Result<Order, &'static str> {
        let most =
            if plan.call.is_some() { usize::from(u16::MAX) - FUNCTION_COUNT } else { MAX_PATCHES };
        (most > *function as usize).then_some(()).ok_or(TOO_MANY)?;
        let jumps = || plan.sites.iter().map(|site| Jump { site, bias: *bias });
        let (known, count) = (&mut self.patches, &mut self.patch_count);
        let key = |jump: &Jump| (jump.address(), jump.identity());
        let (jump, (number, trampoline)) = match jumps()
            .find_map(|jump| Some((jump, *known.get(&key(&jump))?)))
        {
            Some(old) => old,
            None if *count as usize >= MAX_PATCHES => return Err(TOO_MANY),
            None => {
                let mut take = |reach| {
                    self.room
                        .take_in_old_page(&reach)
                        .or_else(|| self.room.take_in_new_page(&reach))
                };
                let (jump, place) =
                    jumps().find_map(|jump| Some((jump, take(jump.reach()?)?))).ok_or(NO_ROOM)?;
                *count += 1;
                (jump, *known.entry(key(&jump)).or_insert((*count - 1, place)))
            }
        };
        let ([old, new], address) = (jump.old_and_new(trampoline), jump.address());
        let code = jump.trampoline(trampoline, self.board().entry.load(Acquire), number);
        self.shared.functions.lock()[*function as usize].site = address;
        Ok(Order {
            number,
            patch: Patch { address, trampoline, old, new, identity: jump.identity() },
            wanted: Wanted { function: *function, ..plan.wanted },
            filter: plan.filter,
            code: std::array::from_fn(|word| u64::from_le_bytes(code.as_chunks().0[word])),
        })
    }

    fn wake_agent(&self) {
        self.board().news.fetch_add(1, Release);
        futex::wake(&self.board().news);
        futex::wake(&self.memory.arena().header().lease);
    }

    /// `None` if the recording ends first.
    fn send(&self, orders: &[Order]) -> Option<Vec<Outcome>> {
        let board = self.board();
        board.orders.iter().zip(orders).for_each(|(cell, order)| cell.set(*order));
        board.pending.store(orders.len() as u32, Release);
        while let pending @ 1.. = board.pending.load(Acquire) {
            (!self.has_ended()).then_some(())?;
            self.wake_agent();
            futex::wait(&board.pending, pending, REST / 10);
        }
        Some(board.orders[..orders.len()].iter().map(|cell| cell.outcome()).collect())
    }

    /// Returns those of `targets` that have found no room.
    fn patch(&mut self, mut targets: Vec<Target>) -> Vec<Target> {
        let mut orders = Vec::new();
        for target in &targets {
            match self.order(target) {
                Ok(order) => orders.push(order),
                Err(cause) => self.note(target.number, Err(cause)),
            }
        }
        orders.sort_unstable_by_key(|order| order.patch.trampoline);
        for orders in orders.chunks(ORDERS_AT_ONCE) {
            let Some(outcomes) = self.send(orders) else { break };
            for (Order { patch, wanted, .. }, outcome) in orders.iter().zip(outcomes) {
                self.note(
                    wanted.function,
                    match outcome {
                        Outcome::Placed => Ok(()),
                        Outcome::Changed => Err(CHANGED),
                        Outcome::Denied => Err(DENIED),
                        Outcome::NoRoom => Err(NO_ROOM),
                    },
                );
                if outcome == Outcome::NoRoom {
                    self.patches.remove(&(patch.address, patch.identity));
                    self.room.give_up(patch.trampoline);
                }
            }
        }
        targets.retain(|target| self.outcomes[target.number as usize] == Err(NO_ROOM));
        targets
    }

    fn note(&mut self, function: u32, outcome: Result<(), &'static str>) {
        let known = &mut self.outcomes[function as usize];
        if known.is_err() && outcome.is_ok() {
            let plan = self.shared.functions.lock()[function as usize].plan.clone();
            plan.uses
                .iter()
                .for_each(|it| self.finder.probes[it.probe].was_placed.store(true, Relaxed));
            let _ = self.jobs.send(Job::Site(self.part.clone(), plan, None));
        }
        *known = known.or(outcome);
    }

    /// The number of the first function of a file that is loaded with this `bias`.
    fn first_number(&mut self, found: &Arc<Found>, bias: u64) -> u32 {
        if let Some(&(.., first)) =
            self.files.iter().find(|it| Arc::ptr_eq(&it.0, found) && it.1 == bias)
        {
            return first;
        }
        let first = self.outcomes.len() as u32;
        self.shared
            .functions
            .lock()
            .extend(found.plans.iter().map(|plan| Numbered { plan: plan.clone(), site: 0 }));
        self.outcomes.resize(first as usize + found.plans.len(), Err(""));
        self.files.push((found.clone(), bias, first));
        let _ = self.jobs.send(Job::File(self.part.clone(), found.clone()));
        first
    }

    /// Patches the files that are new.
    fn place(&mut self, unloads: u32) {
        let mappings = self.process.living().mappings().unwrap_or_default();
        let span = |is_it: fn(&Mapping) -> bool| {
            let mut all = mappings.iter().filter(|it| it.executable && is_it(it));
            all.next().map_or([0; 2], |first| [first.range.start.0, first.range.end.0])
        };
        let spans = [span(Mapping::is_libc), span(Mapping::is_loader)];
        self.board().low_level.iter().zip(spans).for_each(|(cells, span)| store(cells, span));
        let has_callers = self.finder.probes.iter().any(|probe| wants_callers(&probe.written));
        let mut space =
            has_callers.then(|| self.shared.spaces.lock().back().cloned().unwrap_or_default().code);
        let (mut targets, mut files) = (Vec::new(), Vec::new());
        for mapping in mappings.iter().filter(|it| it.executable) {
            let key = (mapping.range.start, mapping.inode);
            if !self.done.insert(key) {
                continue;
            }
            if let Some(space) = &mut space {
                Arc::make_mut(space)
                    .map_file(mapping.clone(), self.finder.open(self.process, mapping));
            }
            let found =
                self.finder.in_mapping(self.process, mapping).filter(|it| !it.plans.is_empty());
            let Some((bias, found)) = found.and_then(|it| Some((it.binary.bias(mapping)?, it)))
            else {
                continue;
            };
            let first = self.first_number(&found, bias);
            let is_in_it = |plan: &Plan| {
                plan.sites.first().is_some_and(|it| {
                    mapping.range.contains(&ProcessAddress(it.address.wrapping_add(bias)))
                })
            };
            let plans = found.plans.iter().zip(first..).filter(|(plan, _)| is_in_it(plan));
            targets.extend(plans.map(|(plan, number)| Target { plan: plan.clone(), bias, number }));
            files.push((key, first as usize..first as usize + found.plans.len()));
        }
        if let Some(code) = space {
            let mut spaces = self.shared.spaces.lock();
            let from_ns = spaces
                .pop_back_if(|last| last.unloads == unloads)
                .map_or_else(now_ns, |last| last.from_ns);
            spaces.push_back(Space { from_ns, unloads, code });
            if spaces.len() > KEPT_SPACES {
                spaces.pop_front();
            }
        }
        for heap_room in HEAP_ROOMS {
            if !targets.is_empty() {
                self.survey(&self.process.living().mappings().unwrap_or_default(), heap_room);
                targets = self.patch(targets);
            }
        }
        // The loader may not have finished with a file, and then the agent does not know it yet.
        for (key, _) in files
            .into_iter()
            .filter(|(_, numbers)| self.outcomes[numbers.clone()].contains(&Err(CHANGED)))
        {
            self.done.remove(&key);
        }
    }

    /// `starting` is dropped once the code that was loaded at first has its probes.
    fn run(mut self, starting: Arc<()>) {
        let (mut starting, mut seen, mut unloads) = (Some(starting), None, 0);
        while !self.has_ended() {
            let loads = self.board().loads.load(Acquire);
            if self.board().entry.load(Acquire) == 0 || seen == Some(loads) {
                futex::wait(
                    &self.board().loads,
                    loads,
                    if seen.is_some() { REST } else { REST / 10 },
                );
                continue;
            }
            if seen.replace(loads).is_none() {
                self.read_table();
            }
            // A library that is loaded again, in the same place, has its own bytes back.
            let latest = self.board().unloads.load(Relaxed);
            if std::mem::replace(&mut unloads, latest) != latest {
                self.done.clear();
            }
            self.place(unloads);
            self.board().loads_seen.store(loads, Release);
            self.wake_agent();
            starting.take();
        }
        for (function, outcome) in self.shared.functions.lock().iter().zip(&self.outcomes) {
            if let Some(cause) = outcome.err().filter(|cause| !cause.is_empty()) {
                let _ = self.jobs.send(Job::Site(
                    self.part.clone(),
                    function.plan.clone(),
                    Some(cause),
                ));
            }
        }
    }
}

/// Starts the work on each process of a recording. Dropping it waits until all results are written.
pub struct Placers {
    finder: Arc<Finder>,
    starting: Arc<()>,
    jobs: Sender<Job>,
    /// It waits for every sender to be dropped, so comes after them.
    _reporter: Reporter,
}

impl Placers {
    pub fn new(finder: Arc<Finder>) -> io::Result<Self> {
        let (reporter, jobs) = Reporter::start(finder.clone())?;
        Ok(Self { finder, starting: Arc::default(), jobs, _reporter: reporter })
    }

    /// Has probes put into `process` for as long as the result is kept. Hits before `start_ns` are left out.
    pub fn follow(
        &self,
        process: Process,
        memory: &Arc<SharedMemory>,
        part: &Arc<Part>,
        start_ns: i64,
    ) -> io::Result<Hits> {
        let shared = Arc::<Shared>::default();
        let (finder, jobs, starting) =
            (self.finder.clone(), self.jobs.clone(), self.starting.clone());
        let hits = Hits::new(
            process,
            finder.clone(),
            shared.clone(),
            (part.clone(), jobs.clone()),
            start_ns,
        );
        let (room, patches, patch_count, done, files, outcomes) = Default::default();
        let (memory, part) = (memory.clone(), part.clone());
        let placer = Placer {
            process,
            finder,
            memory,
            part,
            shared,
            jobs,
            room,
            patches,
            patch_count,
            done,
            files,
            outcomes,
        };
        spawn("place probes", move || placer.run(starting)).map(|_| hits)
    }

    /// Waits until the code that is loaded has its probes.
    pub fn wait_until_ready(&self) {
        let began = Instant::now();
        while Arc::strong_count(&self.starting) > 1 && began.elapsed() < LONGEST_WAIT {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}
