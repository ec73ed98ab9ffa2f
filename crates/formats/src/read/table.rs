//! Turning the rows of rocprof's tables into ours.

use std::borrow::Cow;

use latchprof_run::tables::{Allocation, Kernel, MemoryCopy, SummaryRow};
use latchprof_run::{Gpu, Name};
use rustc_hash::FxHashSet;

use super::layout::{Field, Layout, Rows};
use super::omissions::Reason;
use super::sink::{Sink, Subject};
use crate::vocabulary::{AGENT_KEYS, Api, allocation_name, copy_direction};

/// The categories of rocprofiler-systems whose rows are parts of the program, and not calls.
const REGION_CATEGORIES: [&str; 6] =
    ["rocm_marker_api", "host", "user", "python", "kokkos", "ompt"];
/// The categories in which rocprofiler-systems draws each frame of a sampled stack as a range.
const SAMPLED_CATEGORIES: [&str; 3] = ["sampling", "timer_sampling", "overflow_sampling"];

/// Says what is wrong with a value, to follow its column's heading.
pub type Value<T> = Result<Option<T>, String>;

/// One row, from any source.
pub trait Cells {
    fn text(&self, place: usize) -> Cow<'_, str>;
    fn integer(&self, place: usize) -> Value<i64>;
    fn real(&self, place: usize) -> Value<f64>;
}

pub struct Row<'a, C> {
    pub layout: &'a Layout,
    pub cells: &'a C,
}

impl<C: Cells> Row<'_, C> {
    #[cold]
    fn fault(&self, place: usize, what: String) -> String {
        format!("{} {what}", self.layout.headings[place])
    }

    #[inline]
    pub fn real(&self, place: Option<usize>) -> Value<f64> {
        let Some(place) = place else { return Ok(None) };
        self.cells.real(place).map_err(|what| self.fault(place, what))
    }

    #[inline(always)]
    pub fn integer(&self, field: Field) -> Value<i64> {
        let Some(place) = self.layout.place(field) else { return Ok(None) };
        self.cells.integer(place).map_err(|what| self.fault(place, what))
    }

    pub fn text(&self, field: Field) -> Cow<'_, str> {
        self.layout.place(field).map_or("".into(), |place| self.cells.text(place))
    }

    #[inline]
    pub fn name(&self) -> Cow<'_, str> {
        let Some(place) = self.layout.name_place() else { return "".into() };
        self.cells.text(place)
    }

    /// Adds none of them if it fails.
    fn add_counters(&self, kernel: &Kernel, sink: &mut Sink) -> Result<(), String> {
        let Layout { headings, counters, .. } = self.layout;
        let columns = counters.iter().map(|&place| (Cow::from(&headings[place]), Some(place)));
        let named = (self.text(Field::CounterName), self.layout.place(Field::CounterValue));
        let counts =
            columns.chain([named]).map(|(counter, place)| Ok((counter, self.real(place)?)));
        for (counter, value) in counts.collect::<Result<Vec<_>, String>>()? {
            value.into_iter().for_each(|value| sink.counter(kernel, counter.trim(), value));
        }
        Ok(())
    }

    #[inline]
    pub fn kernel(&self, name: Name) -> Result<Kernel, String> {
        Ok(Kernel {
            name,
            gpu: self.integer(Field::Gpu)?,
            queue: self.integer(Field::Queue)?,
            stream: self.integer(Field::Stream)?,
            thread: self.integer(Field::Thread)?,
            correlation_id: self.integer(Field::Correlation)?,
            dispatch_id: self.integer(Field::Dispatch)?,
            grid_x: self.integer(Field::GridX)?,
            grid_y: self.integer(Field::GridY)?,
            grid_z: self.integer(Field::GridZ)?,
            workgroup_x: self.integer(Field::WorkgroupX)?,
            workgroup_y: self.integer(Field::WorkgroupY)?,
            workgroup_z: self.integer(Field::WorkgroupZ)?,
            lds_bytes: self.integer(Field::Lds)?,
            scratch_bytes: self.integer(Field::Scratch)?,
            vgprs: self.integer(Field::Vgprs)?,
            agprs: self.integer(Field::Agprs)?,
            sgprs: self.integer(Field::Sgprs)?,
            ..Default::default()
        })
    }
}

pub struct TableReader {
    pub layout: Layout,
    rows: Rows,
    /// What a file of statistics is about, if its name says.
    pub subject: Option<Subject>,
    /// Kernels that have had a row of counters: process, dispatch and start.
    counted: FxHashSet<[Option<i64>; 3]>,
    /// The calls and nanoseconds in the statistics so far.
    sums: [i128; 2],
}

impl TableReader {
    pub fn new(layout: Layout, rows: Rows) -> Self {
        Self { layout, rows, subject: None, counted: FxHashSet::default(), sums: [0; 2] }
    }

    /// Adds nothing if it fails. `is_suspect` says that the row may have lost its last digits.
    #[inline]
    pub fn add(
        &mut self,
        cells: &impl Cells,
        is_suspect: bool,
        sink: &mut Sink,
    ) -> Result<(), String> {
        let row = Row { layout: &self.layout, cells };
        let (start_ns, end_ns) = (row.integer(Field::Start)?, row.integer(Field::End)?);
        if is_suspect && end_ns < start_ns {
            return Err("it ends before it starts".into());
        }
        let process = row.integer(Field::Process)?;
        if sink.info().pid.is_none() {
            sink.info().pid = process.and_then(|pid| pid.try_into().ok());
        }
        match self.rows {
            Rows::Kernels | Rows::Counters | Rows::CountersAlone => {
                let kernel = row.kernel(sink.name(&row.name()))?;
                if self.rows != Rows::Kernels || !self.layout.counters.is_empty() {
                    row.add_counters(&kernel, sink)?;
                }
                let is_new = match self.rows {
                    Rows::Counters => self.counted.insert([process, kernel.dispatch_id, start_ns]),
                    rows => rows == Rows::Kernels,
                };
                if !is_new {
                    return Ok(());
                }
                if self.layout.place(Field::Start).is_none()
                    || end_ns == Some(0) && start_ns == end_ns
                {
                    sink.untimed_kernel(kernel.name);
                } else {
                    sink.timed_kernel(kernel, start_ns, end_ns);
                }
            }
            Rows::Calls | Rows::Markers => {
                let (thread, correlation_id) =
                    (row.integer(Field::Thread)?, row.integer(Field::Correlation)?);
                let domain = row.text(Field::Domain);
                if SAMPLED_CATEGORIES.contains(&&*domain) {
                    sink.omissions.add(Reason::UnreadRecord, "frames of sampled stacks", 1);
                    return Ok(());
                }
                let is_marker = self.rows == Rows::Markers || is_marker_domain(&domain);
                match sink.times(start_ns, end_ns) {
                    Some(times) if is_marker => sink.range(&row.name(), times, thread),
                    Some(times) => sink.call(&row.name(), times, thread, correlation_id),
                    None => sink.leave_out_untimed(&row.name()),
                }
            }
            Rows::Copies => {
                let direction =
                    copy_direction(&row.text(if self.layout.place(Field::Direction).is_some() {
                        Field::Direction
                    } else {
                        Field::Name
                    }));
                let copy = MemoryCopy {
                    name: sink.name(direction),
                    gpu: row.integer(Field::Gpu)?.or(gpu_of_copy(
                        direction,
                        row.integer(Field::Source)?,
                        row.integer(Field::Destination)?,
                    )),
                    queue: row.integer(Field::Stream)?.or(row.integer(Field::Queue)?),
                    thread: row.integer(Field::Thread)?,
                    correlation_id: row.integer(Field::Correlation)?,
                    bytes: row.integer(Field::Bytes)?,
                    ..Default::default()
                };
                if let Some((start_ns, duration_ns)) = sink.times(start_ns, end_ns) {
                    sink.copy(MemoryCopy { start_ns, duration_ns, ..copy });
                } else {
                    sink.leave_out_untimed(direction);
                }
            }
            Rows::Allocations => {
                let allocation = Allocation {
                    name: sink.name(allocation_name(row.text(Field::Operation).trim())),
                    // What is freed has no agent, which each writer shows in its own way.
                    gpu: row.integer(Field::Gpu).ok().flatten().filter(|&gpu| gpu >= 0),
                    thread: row.integer(Field::Thread)?,
                    correlation_id: row.integer(Field::Correlation)?,
                    bytes: row.integer(Field::Bytes)?,
                    address: row.integer(Field::Address).ok().flatten(),
                    ..Default::default()
                };
                if let Some((start_ns, duration_ns)) = sink.times(start_ns, end_ns) {
                    sink.allocation(Allocation { start_ns, duration_ns, ..allocation });
                } else {
                    sink.leave_out_untimed(allocation_name(row.text(Field::Operation).trim()));
                }
            }
            Rows::Statistics => {
                let name = row.name();
                let subject = subject_of_domain(&name)
                    .or(self.subject)
                    .unwrap_or_else(|| subject_of_name(&name));
                let (subject, name) = match subject {
                    _ if subject_of_domain(&name).is_some() => (subject, &*name),
                    Subject::Copies => (subject, copy_direction(&name)),
                    Subject::Allocations => (subject, allocation_name(&name)),
                    Subject::Calls(api) => (Subject::Calls(Api::of(&name).unwrap_or(api)), &*name),
                    _ => (subject, &*name),
                };
                let summary = SummaryRow {
                    name: sink.name(name),
                    calls: row
                        .integer(Field::Calls)?
                        .filter(|&calls| calls >= 0)
                        .ok_or("it has no count of calls")?,
                    total_ns: row.integer(Field::Total)?,
                    min_ns: row.integer(Field::Min)?,
                    max_ns: row.integer(Field::Max)?,
                    stddev_ns: row.real(self.layout.place(Field::Deviation))?,
                    ..Default::default()
                };
                // A region may be called Total too, so its figures have to agree.
                let figures = [summary.calls, summary.total_ns.unwrap_or(-1)].map(i128::from);
                if !(is_total(name.as_bytes()) && figures == self.sums) {
                    self.sums = [0, 1].map(|place| self.sums[place] + figures[place]);
                    sink.summary(subject, summary);
                }
            }
            Rows::Agents => {
                let clock_mhz = row.integer(Field::Clock)?.and_then(|clock| clock.try_into().ok());
                if let Some(id) = row
                    .integer(Field::Node)?
                    .filter(|_| row.text(Field::AgentType).trim().eq_ignore_ascii_case("GPU"))
                {
                    let figure = |(heading, key): (&str, &str)| {
                        Some((key.into(), row.real(self.layout.place_of(heading)).ok()??))
                    };
                    sink.gpus.push(Gpu {
                        id,
                        name: Some(row.name().into()).filter(|name: &String| !name.is_empty()),
                        clock_mhz,
                        hardware: AGENT_KEYS.into_iter().filter_map(figure).collect(),
                        ..Default::default()
                    });
                }
            }
        }
        Ok(())
    }
}

/// The label of a row of sums that was added in a spreadsheet.
#[inline]
pub fn is_total(label: &[u8]) -> bool {
    ["total", "totals", "grand total", "sum"]
        .iter()
        .any(|word| label.eq_ignore_ascii_case(word.as_bytes()))
}

pub fn is_marker_domain(domain: &str) -> bool {
    domain.trim_start().get(..6).is_some_and(|start| start.eq_ignore_ascii_case("MARKER"))
        || REGION_CATEGORIES.contains(&domain)
}

/// The GPU that a copy keeps busy.
pub fn gpu_of_copy(direction: &str, source: Option<i64>, destination: Option<i64>) -> Option<i64> {
    match direction {
        "HostToHost" => None,
        "DeviceToHost" | "DeviceToDevice" => source,
        _ => destination,
    }
}

/// A row of `domain_stats.csv` sums up a whole table.
pub fn subject_of_domain(name: &str) -> Option<Subject> {
    Some(match name {
        "KERNEL_DISPATCH" => Subject::Kernels,
        "MEMORY_COPY" => Subject::Copies,
        "MEMORY_ALLOCATION" | "SCRATCH_MEMORY" => Subject::Allocations,
        "MARKER_API" => Subject::Regions,
        "HIP_API" => Subject::Calls(Api::Runtime),
        "HSA_API" => Subject::Calls(Api::Hsa),
        "RCCL_API" => Subject::Calls(Api::Rccl),
        "ROCDECODE_API" => Subject::Calls(Api::Decode),
        "ROCJPEG_API" => Subject::Calls(Api::Jpeg),
        _ => return None,
    })
}

/// For statistics in a file that has been renamed.
fn subject_of_name(name: &str) -> Subject {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match Api::of(name) {
        Some(api) if !name.contains('(') => Subject::Calls(api),
        _ if starts(&["MEMORY_COPY_", "CopyHostTo", "CopyDeviceTo", "HOST_TO_", "DEVICE_TO_"]) => {
            Subject::Copies
        }
        _ if starts(&["MEMORY_ALLOCATION_", "SCRATCH_MEMORY_"]) => Subject::Allocations,
        _ => Subject::Kernels,
    }
}
