//! Writing the rows of probes in functions, on a thread of its own, since naming callers takes long.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use latchprof_notation::Total;
use latchprof_run::PartWriter;
use latchprof_run::tables::{INLINED, MeasureSite};

use super::finder::{Finder, Found};
use super::keys::{Frame, Piece};
use super::names::without_parameters;
use super::plan::Plan;
use crate::code::{Binary, SourceFrame, Symbols};
use crate::measures::{site, write_totals, write_zeros};
use crate::store::Part;
use crate::workers::spawn;

/// How long one file is searched for inlined copies.
const INLINED_PATIENCE: Duration = Duration::from_secs(2);
const MOST_FRAMES: usize = 32;
/// Every file has these, which only the loader calls.
const LOADER_S: [&str; 3] = ["_init", "_fini", "_start"];
const UNKNOWN: &str = "[unknown]";

pub enum Job {
    /// A process has loaded a file that has chosen functions.
    File(Arc<Part>, Arc<Found>),
    /// A function has its probes, or for this cause has not.
    Site(Arc<Part>, Arc<Plan>, Option<&'static str>),
    /// The new totals of the probe with this number.
    Totals(Arc<Part>, usize, Vec<(Option<Vec<Piece>>, Vec<Total>)>),
    /// How many calls of each function were only counted.
    Unrecorded(Arc<Part>, Vec<(Arc<Plan>, u64)>),
}

struct Writing {
    finder: Arc<Finder>,
    symbols: HashMap<*const Binary, Symbols>,
    /// The files that have been searched for inlined copies. One process's rows speak for all.
    searched: Vec<Arc<Found>>,
}

impl Writing {
    fn frames(&mut self, frame: &Frame) -> Vec<SourceFrame> {
        let Some((binary, address)) =
            frame.as_ref().filter(|(binary, _)| !binary.was_overwritten())
        else {
            return vec![SourceFrame { function: UNKNOWN.into(), file: None, line: None }];
        };
        self.symbols
            .entry(Arc::as_ptr(binary))
            .or_insert_with(|| Symbols::load(binary.clone()))
            .frames(*address)
    }

    fn text(&mut self, piece: &Piece) -> String {
        match piece {
            Piece::Text(text) => text.clone(),
            Piece::Caller(frame) => {
                let SourceFrame { function, file, line } = self.frames(frame).swap_remove(0);
                let place = file.zip(line).map(|(file, line)| {
                    format!(" at {}:{line}", file.rsplit('/').next().unwrap_or(&file))
                });
                format!("{}{}", without_parameters(&function), place.unwrap_or_default())
            }
            Piece::Stack(frames) => {
                let all = frames.iter().flat_map(|frame| self.frames(frame)).take(MOST_FRAMES);
                let names =
                    Vec::from_iter(all.map(|it| without_parameters(&it.function).to_owned()));
                let end = names
                    .iter()
                    .position(|name| name == "main")
                    .map_or(names.len(), |main| main + 1);
                names[..end].join(" < ")
            }
        }
    }

    fn site(
        &self,
        probe: usize,
        plan: &Plan,
        refusal: Option<&str>,
        writer: &mut PartWriter,
    ) -> MeasureSite {
        let module = Some(writer.name(&plan.module));
        MeasureSite {
            module,
            ..site(&self.finder.probes[probe].written.text, &plan.name, refusal, writer)
        }
    }

    fn describe(&self, found: &Found, writer: &mut PartWriter) {
        for plan in &found.plans {
            for (probe, reason) in &plan.refusals {
                let row = self.site(*probe, plan, Some(reason), writer);
                writer.push(row);
            }
        }
        let used =
            BTreeSet::from_iter(found.plans.iter().flat_map(|plan| &plan.uses).map(|it| it.probe));
        used.into_iter().for_each(|probe| write_zeros(&self.finder.probes[probe].written, writer));
        let mut untraced = found
            .plans
            .iter()
            .filter(|plan| !LOADER_S.contains(&&*plan.name))
            .filter_map(|plan| Some((plan, plan.untraced.as_ref()?)));
        if let Some((Plan { name, module, .. }, cause)) =
            untraced.next().map(|(plan, cause)| (&**plan, cause))
        {
            let more = Some(untraced.count())
                .filter(|&it| it > 0)
                .map(|it| format!(" Nor can it {it} more of {module}."));
            writer
                .warn(format!("--calls cannot trace {name}: {cause}.{}", more.unwrap_or_default()));
        }
    }

    fn write_inlined(&mut self, part: &Part, found: Arc<Found>) {
        if found.plans.iter().all(|plan| plan.uses.is_empty())
            || self.searched.iter().any(|it| Arc::ptr_eq(it, &found))
        {
            return;
        }
        let copies = self.finder.inlined(&found.binary, Instant::now() + INLINED_PATIENCE);
        let writer = &mut *part.writer();
        for (probe, name, host) in copies {
            let row = MeasureSite {
                state: writer.name(INLINED),
                ..site(&self.finder.probes[probe].written.text, &host, Some(&name), writer)
            };
            writer.push(row);
        }
        self.searched.push(found);
    }

    fn write_unrecorded(&self, functions: &[(Arc<Plan>, u64)], writer: &mut PartWriter) {
        for (plan, count) in functions {
            for placed in
                plan.uses.iter().filter(|it| !self.finder.probes[it.probe].written.only_counts())
            {
                let row = MeasureSite {
                    unrecorded: Some(*count as i64),
                    ..self.site(placed.probe, plan, None, writer)
                };
                writer.push(row);
            }
        }
        let traced = functions.iter().filter(|(plan, _)| plan.call.is_some());
        if let Some((plan, most)) = traced.clone().max_by_key(|(_, count)| *count) {
            let all = traced.map(|(_, count)| *count).fold(0, u64::saturating_add);
            writer.warn(format!("Calls that came too fast for --calls are left out: {all}, of which {most} were of {}.", plan.name));
        }
    }

    fn carry_out(&mut self, job: Job) {
        match job {
            Job::File(part, found) => {
                self.describe(&found, &mut part.writer());
                self.write_inlined(&part, found);
            }
            Job::Site(part, plan, refusal) => {
                let writer = &mut *part.writer();
                for placed in &plan.uses {
                    let row = self.site(placed.probe, &plan, refusal, writer);
                    writer.push(row);
                }
                if let Some(cause) = refusal.filter(|_| plan.call.is_some()) {
                    writer.warn(format!(
                        "--calls cannot trace some functions of {}: {cause}.",
                        plan.module
                    ));
                }
            }
            Job::Totals(part, probe, rows) => {
                for (pieces, totals) in rows {
                    let key = pieces
                        .map(|all| Vec::from_iter(all.iter().map(|it| self.text(it))).join(", "));
                    write_totals(
                        &self.finder.probes[probe].written,
                        key.as_deref(),
                        &totals,
                        &mut part.writer(),
                    );
                }
            }
            Job::Unrecorded(part, functions) => {
                self.write_unrecorded(&functions, &mut part.writer())
            }
        }
    }
}

/// Dropping it waits until every sender is gone and all that they sent is written.
pub struct Reporter(Option<JoinHandle<()>>);

impl Reporter {
    pub fn start(finder: Arc<Finder>) -> io::Result<(Self, Sender<Job>)> {
        let (sender, queue) = mpsc::channel();
        let thread = spawn("report probes", move || {
            let mut writing = Writing { finder, symbols: HashMap::new(), searched: Vec::new() };
            queue.iter().for_each(|job| writing.carry_out(job));
        })?;
        Ok((Self(Some(thread)), sender))
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}
