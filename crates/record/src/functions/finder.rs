//! Finding, in each file, the functions that probes and `--calls` choose.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use latchprof_inject::{Mapping, Process};
use latchprof_loaded_elf::glob_matches;
use latchprof_notation::{Place, UserProbe, Value, nearest};
use latchprof_wire::functions::Wanted;
use latchprof_wire::is_exempt_caller;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::dwarf::with_debug_info;
use super::names::{Names, Pattern};
use super::plan::{Plan, Subject};
use super::signature::Signature;
use super::symbols::{Layout, Symbol, symbols};
use crate::code::{Binaries, Binary, debug_file};
use crate::launch::AGENT_NAME;

/// Beyond this many, files that no process uses any more are searched again if they come back.
const KEPT_FILES: usize = 1024;

/// One of the user's probes.
pub(super) struct Probe {
    pub written: UserProbe,
    pub glob: String,
    pattern: Pattern,
    pub file: Option<String>,
    pub has_matched: AtomicBool,
    pub was_placed: AtomicBool,
}

/// What one file has of them.
pub(super) struct Found {
    pub binary: Arc<Binary>,
    pub plans: Vec<Arc<Plan>>,
}

/// The probes in CPU functions and the patterns of `--calls`, for all the processes of a recording.
#[derive(Default)]
pub struct Finder {
    pub(super) probes: Vec<Probe>,
    calls: Vec<(String, Pattern, AtomicBool)>,
    binaries: Mutex<Binaries>,
    /// By the address of the [`Binary`].
    found: Mutex<FxHashMap<usize, Arc<Found>>>,
}

/// Who wants a function.
#[derive(Default)]
struct Chosen {
    symbol: String,
    name: String,
    is_variant: bool,
    probes: BTreeSet<usize>,
    /// The patterns of `--calls`, each with whether the imports of the function are rebound for it.
    calls: Vec<(usize, bool)>,
}

fn file_name(binary: &Binary) -> &[u8] {
    let name = binary.path.file_name().unwrap_or_default().as_bytes();
    name.strip_suffix(b" (deleted)").unwrap_or(name)
}

impl Found {
    pub fn is_program(&self) -> bool {
        !glob_matches(b"*.so*", file_name(&self.binary))
    }
}

impl Probe {
    pub fn applies_to(&self, binary: &Binary) -> bool {
        self.file.as_ref().is_none_or(|glob| {
            let path = binary.path.as_os_str().as_bytes();
            let tries = [
                (glob.clone(), file_name(binary)),
                (format!("{glob}.so*"), file_name(binary)),
                (glob.clone(), path),
            ];
            tries.iter().any(|(glob, name)| glob_matches(glob.as_bytes(), name))
        })
    }

    fn matches(&self, symbol: &str) -> bool {
        self.pattern.may_match(symbol.as_bytes())
            && self.pattern.matches(symbol, &Names::of(symbol))
    }
}

impl Finder {
    /// A finder for the `probes` that are in functions, and for the patterns of `calls`.
    pub fn new(probes: Vec<UserProbe>, calls: &[String]) -> Self {
        let probes = probes.into_iter().filter_map(|written| {
            let Place::Function(glob, file) = written.place.clone() else { return None };
            let (has_matched, was_placed) = Default::default();
            Some(Probe {
                written,
                pattern: Pattern::new(&glob),
                glob,
                file,
                has_matched,
                was_placed,
            })
        });
        let calls =
            calls.iter().map(|glob| (glob.clone(), Pattern::new(glob), AtomicBool::default()));
        Self { probes: probes.collect(), calls: calls.collect(), ..Self::default() }
    }

    /// Whether there are probes, and not only patterns of `--calls`.
    pub fn has_probes(&self) -> bool {
        !self.probes.is_empty()
    }

    /// Whether some probe has gone into no function.
    pub fn has_unplaced(&self) -> bool {
        self.probes.iter().any(|probe| !probe.was_placed.load(Relaxed))
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.has_probes() || !self.calls.is_empty()
    }

    /// Whether a pattern of `--calls` has matched a function that is not imported.
    pub(crate) fn has_matched_call(&self, glob: &str) -> bool {
        self.calls.iter().any(|(known, _, has_matched)| known == glob && has_matched.load(Relaxed))
    }

    /// Whether the file of `mapping` has a function to patch.
    pub(crate) fn has_any_in(&self, process: Process, mapping: &Mapping) -> bool {
        let found = self.is_wanted().then(|| self.in_mapping(process, mapping)).flatten();
        found.is_some_and(|found| !found.plans.is_empty())
    }

    pub(super) fn open(&self, process: Process, mapping: &Mapping) -> Option<Arc<Binary>> {
        self.binaries.lock().open(process, mapping)
    }

    pub(super) fn in_mapping(&self, process: Process, mapping: &Mapping) -> Option<Arc<Found>> {
        let is_ours = mapping.is_named(&["memfd:latchprof", AGENT_NAME]);
        (mapping.inode != 0 && !is_ours && !mapping.is_loader()).then_some(())?;
        Some(self.in_binary(self.open(process, mapping)?))
    }

    pub(super) fn in_binary(&self, binary: Arc<Binary>) -> Arc<Found> {
        let mut all = self.found.lock();
        if all.len() >= KEPT_FILES {
            all.retain(|_, found| Arc::strong_count(found) > 1);
        }
        let search = || Arc::new(Found { plans: self.search(&binary), binary: binary.clone() });
        all.entry(Arc::as_ptr(&binary).addr()).or_insert_with(search).clone()
    }

    /// The files that have been searched: programs first, and then libraries from the smallest.
    pub(super) fn files(&self) -> Vec<Arc<Found>> {
        let mut files = Vec::from_iter(self.found.lock().values().cloned());
        files.sort_by_key(|found| (!found.is_program(), found.binary.data().len()));
        files
    }

    fn choose(&self, symbols: &[Symbol], probes: &[usize], calls: usize) -> BTreeMap<u64, Chosen> {
        let mut all = BTreeMap::<_, Chosen>::new();
        let of_probes = probes.iter().map(|&number| &self.probes[number].pattern);
        let patterns = Vec::from_iter(of_probes.chain(self.calls[..calls].iter().map(|it| &it.1)));
        for symbol in
            symbols.iter().filter(|symbol| patterns.iter().any(|it| it.may_match(symbol.raw)))
        {
            let Some(text) = symbol.name() else { continue };
            let names = Names::of(&text);
            for (place, pattern) in patterns.iter().enumerate() {
                let call = place.checked_sub(probes.len());
                let is_by_symbol = call.is_some() && pattern.matches_symbol(&text);
                if is_by_symbol || pattern.matches(&text, &names) {
                    let chosen = all.entry(symbol.address).or_default();
                    // Of a function's aliases, the public one is the shortest.
                    if chosen.symbol.is_empty() || text.len() < chosen.symbol.len() {
                        (chosen.symbol, chosen.name) = (text.clone(), names.full.clone());
                    }
                    chosen.is_variant |= symbol.is_variant();
                    chosen.probes.extend(probes.get(place));
                    chosen
                        .calls
                        .extend(call.map(|call| (call, is_by_symbol && symbol.is_exported)));
                }
            }
        }
        all
    }

    fn signatures(&self, debug: &Binary, all: &BTreeMap<u64, Chosen>) -> FxHashMap<u64, Signature> {
        let has_values = |&number: &usize| {
            self.probes[number]
                .written
                .values()
                .any(|it| matches!(it, Value::Argument(..) | Value::Result(_)))
        };
        let addresses = Vec::from_iter(
            all.iter().filter(|(_, it)| it.probes.iter().any(has_values)).map(|(&at, _)| at),
        );
        let mut signatures = FxHashMap::default();
        if !addresses.is_empty() {
            with_debug_info(debug, |info| {
                info.functions_at(&addresses, |address, function| {
                    signatures.extend(
                        Signature::of(&function, address, all[&address].is_variant)
                            .map(|it| (address, it)),
                    );
                });
            });
        }
        signatures
    }

    fn search(&self, binary: &Binary) -> Vec<Arc<Plan>> {
        let is_low_level = is_exempt_caller(file_name(binary));
        let probes =
            Vec::from_iter((0..self.probes.len()).filter(|&it| self.probes[it].applies_to(binary)));
        let calls = if is_low_level { 0 } else { self.calls.len() };
        if probes.is_empty() && calls == 0 {
            return Vec::new();
        }
        let debug = debug_file::if_needed(binary);
        let symbols = symbols(binary, debug.as_ref());
        let mut all = self.choose(&symbols, &probes, calls);
        for chosen in all.values_mut() {
            if chosen.calls.iter().any(|&(_, is_rebound)| is_rebound) {
                chosen.calls.clear();
            }
        }
        all.retain(|_, chosen| !chosen.probes.is_empty() || !chosen.calls.is_empty());
        let signatures = self.signatures(debug.as_ref().unwrap_or(binary), &all);
        let layout = Layout::new(binary, if all.is_empty() { Vec::new() } else { symbols });
        let plan = |(address, Chosen { symbol, mut name, is_variant, probes, calls })| {
            let code = layout.function(address, is_low_level);
            let subject =
                Subject { symbol: &symbol, is_variant, code, signature: signatures.get(&address) };
            // Compilers and linkers give functions with the same code one address.
            let others = layout
                .aliases(address)
                .iter()
                .filter(|it| !is_low_level && it.raw != symbol.as_bytes());
            if let Some(other) =
                others.filter_map(|it| Some(Names::of(&it.name()?).full)).find(|it| *it != name)
            {
                name = format!("{name} (also {other})");
            }
            let mut plan = Plan {
                name,
                module: String::from_utf8_lossy(file_name(binary)).into(),
                ..Plan::default()
            };
            plan.wanted.flags = if is_low_level { Wanted::IS_LOW_LEVEL } else { 0 };
            calls.iter().for_each(|&(call, _)| self.calls[call].2.store(true, Relaxed));
            if !calls.is_empty() {
                plan.add_call(symbol.clone(), &subject);
            }
            for number in probes {
                self.probes[number].has_matched.store(true, Relaxed);
                plan.add(number, &self.probes[number].written, &subject);
            }
            Arc::new(plan)
        };
        let plans = all.into_iter().map(plan).collect();
        binary.release_pages();
        plans
    }

    /// For each probe, the functions that it chooses and that are inlined in `binary`, each with a function
    /// that has a copy. It gives up at the `deadline`.
    pub(super) fn inlined(
        &self,
        binary: &Binary,
        deadline: Instant,
    ) -> BTreeSet<(usize, String, String)> {
        let choosing = |symbol: &str| {
            Vec::from_iter((0..self.probes.len()).filter(|&it| {
                self.probes[it].applies_to(binary) && self.probes[it].matches(symbol)
            }))
        };
        let debug = debug_file::if_needed(binary);
        let copies = with_debug_info(debug.as_ref().unwrap_or(binary), |info| {
            info.inlined(deadline, |it| !choosing(it).is_empty())
        });
        let copies = BTreeSet::from_iter(
            copies.into_iter().flatten().filter(|(symbol, host)| symbol != host),
        );
        let named = |(symbol, host): (String, String)| {
            let (name, host) = (Names::of(&symbol).full, Names::of(&host).full);
            choosing(&symbol).into_iter().map(move |number| (number, name.clone(), host.clone()))
        };
        copies.into_iter().flat_map(named).collect()
    }

    /// The function that the user most likely meant by `probe`, among the files that were searched.
    pub(super) fn nearest(&self, probe: &Probe, deadline: Instant) -> Option<String> {
        let in_file = |found: Arc<Found>| {
            let debug = debug_file::if_needed(&found.binary);
            let symbols = symbols(&found.binary, debug.as_ref());
            let names = symbols
                .iter()
                .take_while(|_| Instant::now() < deadline)
                .filter_map(|it| Some(Names::of(&it.name()?).bare));
            nearest(&probe.glob, names)
        };
        let files = self.files();
        nearest(
            &probe.glob,
            files.into_iter().filter(|it| probe.applies_to(&it.binary)).filter_map(in_file),
        )
    }
}
