//! Choosing a process's step among its regions, calls or kernels.

use std::collections::BTreeMap;

use latchprof_run::{Error, Name, Names, Part, Table};
use latchprof_symbols::demangle;
use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::kinds;
use super::names::{self, PROFILER_STEP};
use crate::innermost::Pass;

/// `step 1` to `step 9` may be the stages of a program, if any of them comes twice. From this many
/// numbers on they are steps anyway, as the batches of several epochs are.
const MANY_NUMBERS: usize = 10;
const FEW_NUMBERS: usize = 3;
/// A region with any other name is the step if it has this many passes, they follow each other
/// with almost no time between, and they last for much of the process's life.
const MIN_UNNAMED_PASSES: u64 = 5;
const BACK_TO_BACK: f64 = 0.95;
/// One long pass covers the gaps between brief ones, so the rest must be this near to back to back.
const BACK_TO_BACK_WITHOUT_LONGEST: f64 = 0.9;
const MUCH_OF_PROCESS: f64 = 0.5;
/// Passes that cover less of their own stretch of time only mark where the steps begin.
const MIN_COVERAGE: f64 = 0.5;

/// Why something is taken for the step, from the weakest reason to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reason {
    /// Its name is a step's, but it takes only part of the time, as `Optimizer.step` does.
    NamedPart,
    /// It comes again and again, and fills the run.
    FillsRun,
    /// Its name is a step's.
    Named,
    /// PyTorch's profiler marked it.
    Profiler,
    /// It comes in kinds, such as prefill and decode, which say more than the profiler's marks.
    Kinds,
    /// The user named it.
    Asked,
}

/// One thread's passes through something.
#[derive(Clone, Copy)]
struct Passes {
    count: u64,
    total_ns: f64,
    longest_ns: f64,
    first_ns: i64,
    last_ns: i64,
}

impl Passes {
    const NONE: Self =
        Self { count: 0, total_ns: 0.0, longest_ns: 0.0, first_ns: i64::MAX, last_ns: i64::MIN };

    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.total_ns += other.total_ns;
        self.longest_ns = self.longest_ns.max(other.longest_ns);
        self.first_ns = self.first_ns.min(other.first_ns);
        self.last_ns = self.last_ns.max(other.last_ns);
    }

    fn span_ns(&self) -> Option<f64> {
        (self.first_ns < self.last_ns).then_some(self.last_ns as f64 - self.first_ns as f64)
    }

    /// The share of the time from the first to the last that they take. PAPI keeps no such times.
    fn coverage(&self) -> Option<f64> {
        Some(self.total_ns / self.span_ns()?)
    }

    fn coverage_without_longest(&self) -> Option<f64> {
        Some((self.total_ns - self.longest_ns) / (self.span_ns()? - self.longest_ns))
    }
}

/// The passes that are a process's steps.
pub struct Choice {
    pub title: String,
    pub reason: Reason,
    pub names: FxHashSet<Name>,
    pub thread: Option<i64>,
    /// Whether a step lasts from one of them to the next, and not for the length of one.
    pub is_marker: bool,
    /// The names of each kind of step, if there are several kinds.
    pub kinds: BTreeMap<String, FxHashSet<Name>>,
}

/// How often each thread passed through each name of one table.
pub struct Survey {
    pub table: Table,
    pub names: Names,
    passes: FxHashMap<(Name, Option<i64>), Passes>,
}

impl Survey {
    pub fn of(part: &Part, table: Table) -> Result<Self, Error> {
        let (mut names, mut passes) = (Names::default(), FxHashMap::default());
        part.scan(table, &mut names, |pass: Pass, _| {
            if pass.instances.is_none() {
                let end_ns = pass.start_ns.map(|start| start.saturating_add(pass.duration_ns));
                passes.entry((pass.name, pass.thread)).or_insert(Passes::NONE).add(Passes {
                    count: 1,
                    total_ns: pass.duration_ns.max(0) as f64,
                    longest_ns: pass.duration_ns.max(0) as f64,
                    first_ns: pass.start_ns.unwrap_or(i64::MAX),
                    last_ns: end_ns.unwrap_or(i64::MIN),
                });
            }
        })?;
        Ok(Self { table, names, passes })
    }

    /// Whether any pass has a start time.
    pub fn has_timeline(&self) -> bool {
        self.passes.values().any(|passes| passes.first_ns != i64::MAX)
    }

    /// For each name that has its step's number in it, the name without.
    pub fn unnumbered(&self, asked: Option<&Regex>) -> FxHashMap<String, String> {
        let mut families = FxHashMap::<&str, (FxHashSet<Name>, bool)>::default();
        for (&(name, _), passes) in &self.passes {
            let text = &self.names[name];
            let is_asked = || asked.is_some_and(|pattern| pattern.is_match(text));
            if let Some(stem) = names::stem(text).filter(|s| names::is_counted(s) || is_asked()) {
                let (members, has_repeats) = families.entry(stem).or_default();
                members.insert(name);
                *has_repeats |= passes.count > 1;
            }
        }
        families.retain(|&stem, (members, has_repeats)| {
            let least = if *has_repeats { MANY_NUMBERS } else { FEW_NUMBERS };
            stem == PROFILER_STEP || members.len() >= least
        });
        let mut unnumbered = FxHashMap::default();
        for (stem, (members, _)) in families {
            unnumbered.extend(members.iter().map(|&name| (self.names[name].into(), stem.into())));
        }
        unnumbered
    }

    /// The thread that spent longest in `names`, and its passes.
    fn busiest_thread(&self, names: &FxHashSet<Name>) -> Option<(Option<i64>, Passes)> {
        let mut threads = BTreeMap::new();
        for (&(_, thread), &passes) in self.passes.iter().filter(|(key, _)| names.contains(&key.0))
        {
            threads.entry(thread).or_insert(Passes::NONE).add(passes);
        }
        threads.into_iter().max_by(|a, b| a.1.total_ns.total_cmp(&b.1.total_ns))
    }

    /// Each name's passes on each thread, with the numbered names of a step as one.
    fn by_title<'a>(
        &'a self,
        unnumbered: &'a FxHashMap<String, String>,
    ) -> FxHashMap<(&'a str, Option<i64>), Passes> {
        let mut titled = FxHashMap::default();
        for (&(name, thread), &passes) in &self.passes {
            let title = title(&self.names[name], unnumbered);
            titled.entry((title, thread)).or_insert(Passes::NONE).add(passes);
        }
        titled
    }

    fn names_where(&self, is_wanted: impl Fn(&str) -> bool) -> FxHashSet<Name> {
        let names = self.passes.keys().map(|&(name, _)| name);
        names.filter(|&name| is_wanted(&self.names[name])).collect()
    }

    /// The step that the user named.
    pub fn asked(&self, pattern: &Regex, unnumbered: &FxHashMap<String, String>) -> Option<Choice> {
        let matches = |name: &str| {
            let shown = demangle(title(name, unnumbered));
            pattern.is_match(name) || pattern.is_match(&shown) || shown == pattern.as_str()
        };
        let mut names = self.names_where(matches);
        let (thread, mut passes) = self.busiest_thread(&names)?;
        let mut titles = Vec::from_iter(self.by_title(unnumbered));
        let matched: FxHashSet<_> =
            names.iter().map(|&name| title(&self.names[name], unnumbered)).collect();
        titles.retain(|((title, on), _)| *on == thread && matched.contains(title));
        titles.sort_by(|a, b| b.1.total_ns.total_cmp(&a.1.total_ns).then(a.0.cmp(&b.0)));
        // Several names are kinds of step if they take turns. If they nest, the longest is the step.
        let take_turns = passes.coverage().is_some_and(|coverage| coverage <= 1.0);
        let ((longest, _), longest_passes) = *titles.first()?;
        if !take_turns {
            names = self.names_where(|name| title(name, unnumbered) == longest);
            passes = longest_passes;
        }
        let is_marker = match self.table {
            Table::Regions => passes.total_ns == 0.0,
            _ => passes.coverage().is_some_and(|coverage| coverage < BACK_TO_BACK),
        };
        let title = if take_turns && titles.len() > 1 { pattern.as_str() } else { longest };
        let mut kinds = BTreeMap::<_, FxHashSet<_>>::new();
        for &name in names.iter().filter(|_| !is_marker) {
            let text = &self.names[name];
            let plain = || demangle(self::title(text, unnumbered)).into_owned();
            kinds.entry(kinds::of_label(text).unwrap_or_else(plain)).or_default().insert(name);
        }
        Some(Choice {
            kinds,
            title: demangle(title).into(),
            reason: Reason::Asked,
            names,
            thread,
            is_marker,
        })
    }

    /// The region that is most likely the step of a process that was watched for `process_ns`.
    pub fn likeliest(
        &self,
        process_ns: f64,
        unnumbered: &FxHashMap<String, String>,
    ) -> Option<Choice> {
        let served = self.served();
        if served.as_ref().is_some_and(|choice| choice.reason == Reason::Kinds) {
            return served;
        }
        let candidates = self.by_title(unnumbered).into_iter().filter_map(|(key, passes)| {
            Some((reason(key.0, &passes, process_ns)?, passes.total_ns as u64, key))
        });
        let best = candidates.max();
        if served.is_some() && best.is_none_or(|(reason, ..)| reason <= Reason::Named) {
            return served;
        }
        let (reason, _, (chosen, thread)) = best?;
        let names = self.names_where(|name| title(name, unnumbered) == chosen);
        let is_marker = reason == Reason::NamedPart;
        let kinds = BTreeMap::new();
        Some(Choice { title: chosen.into(), reason, names, thread, is_marker, kinds })
    }

    /// The steps of a language model's server, whose names differ with their kind and their size.
    fn served(&self) -> Option<Choice> {
        let mut kinds = BTreeMap::<String, FxHashSet<Name>>::new();
        let mut plain = BTreeMap::<(bool, &str), (f64, FxHashSet<Name>)>::new();
        for (&(name, _), passes) in &self.passes {
            if let Some(kind) = kinds::of_label(&self.names[name]) {
                kinds.entry(kind).or_default().insert(name);
            } else if let Some((title, is_prefill)) = kinds::of_plain_name(&self.names[name]) {
                let (total_ns, names) = plain.entry((is_prefill, title)).or_default();
                *total_ns += passes.total_ns;
                names.insert(name);
            }
        }
        // A step may have parts that are named like it, and is the longest of them.
        let longest = |wanted: bool| {
            let of_kind = plain.iter().filter(|((is_prefill, _), _)| *is_prefill == wanted);
            let ((_, title), (_, names)) = of_kind.max_by(|a, b| a.1.0.total_cmp(&b.1.0))?;
            Some((title.to_string(), names.clone()))
        };
        if kinds.is_empty() {
            kinds.extend([longest(true)?, longest(false)?]);
        }
        let names = FxHashSet::from_iter(kinds.values().flatten().copied());
        let (thread, passes) = self.busiest_thread(&names).filter(|_| names.len() > 1)?;
        let take_turns = passes.coverage().is_some_and(|coverage| coverage <= 1.0);
        let reason = if kinds.len() > 1 { Reason::Kinds } else { Reason::Named };
        let title = Vec::from_iter(kinds.keys().map(String::as_str)).join(" or ");
        take_turns.then_some(Choice { title, reason, names, thread, is_marker: false, kinds })
    }
}

fn title<'a>(name: &'a str, unnumbered: &'a FxHashMap<String, String>) -> &'a str {
    unnumbered.get(name).map_or(name, String::as_str)
}

fn reason(title: &str, passes: &Passes, process_ns: f64) -> Option<Reason> {
    if title == PROFILER_STEP {
        return Some(Reason::Profiler);
    }
    if passes.count < 2 {
        return None;
    }
    let coverage = passes.coverage();
    // An operator, like `aten::mm`, fills a small trace without being the program's step.
    let fills_run = passes.count >= MIN_UNNAMED_PASSES
        && coverage.is_some_and(|coverage| (BACK_TO_BACK..=1.0).contains(&coverage))
        && passes.coverage_without_longest() >= Some(BACK_TO_BACK_WITHOUT_LONGEST)
        && passes.span_ns() >= Some(MUCH_OF_PROCESS * process_ns)
        && !title.starts_with("aten::");
    match names::is_step(title) {
        true if coverage.is_none_or(|coverage| coverage >= MIN_COVERAGE) => Some(Reason::Named),
        true => Some(Reason::NamedPart),
        false => fills_run.then_some(Reason::FillsRun),
    }
}
