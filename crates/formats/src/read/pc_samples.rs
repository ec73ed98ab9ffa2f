//! rocprofv3's PC samples, from its CSV and its JSON. rocprof-compute's workloads hold the same files.

use latchprof_run::tables::{ISSUED, Kernel, PcSample, UNKNOWN_KERNEL};
use latchprof_run::{Name, Table};
use latchprof_symbols::is_system_header;
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::error::RowError;
use super::events::Fields;
use super::layout::Field;
use super::rocprofv3_records::{Correlation, Handle};
use super::sink::{Sink, Subject};
use crate::vocabulary::{INSTRUCTION_TYPE_PREFIX, STALL_REASON_PREFIX};

const NO_KERNELS: &str = "Some PC samples are of a dispatch that the input's kernel trace lacks, so \
    their kernel is not known. Record with --kernel-trace, or give the JSON file.";

const NO_DISPATCH: &str = "Some PC samples name no dispatch, as in a called function or the runtime's \
    own kernels, so their kernel is not known. The JSON file names more.";

/// What a stochastic sample adds, as rocprofv3 spells it.
struct Snapshot<'a> {
    has_issued: bool,
    instruction_type: &'a str,
    stall_reason: &'a str,
}

/// The line that an instruction's comment gives. An inlined one lists its callers after it.
fn source_of(comment: &str) -> Option<&str> {
    let is_line = |place: &&str| {
        let line = place.rsplit_once(':').and_then(|(_, line)| line.parse::<u32>().ok());
        line.is_some_and(|line| line > 0) && !place.starts_with("Unrecognized code object")
    };
    let mut places = comment.split(" -> ").map(str::trim).filter(is_line);
    places.clone().find(|place| !is_system_header(place)).or_else(|| places.next())
}

fn add(
    mut row: PcSample,
    [instruction, comment]: [&str; 2],
    exec: Option<u64>,
    snapshot: Option<Snapshot>,
    sink: &mut Sink,
) {
    if !sink.wants(Subject::Table(Table::PcSamples), row.time_ns, 0) {
        return;
    }
    let mut name = |text: &str| (!text.is_empty()).then(|| sink.name(text));
    let word = |text: &str, prefix| text.trim().to_uppercase().replace(prefix, "").to_lowercase();
    row.instruction = name(instruction.trim());
    row.source = source_of(comment).and_then(&mut name);
    if let Some(Snapshot { has_issued, instruction_type, stall_reason }) = snapshot {
        let state =
            if has_issued { ISSUED.into() } else { word(stall_reason, STALL_REASON_PREFIX) };
        row.state = name(&state);
        row.instruction_type = name(&word(instruction_type, INSTRUCTION_TYPE_PREFIX));
    }
    row.set_exec(exec);
    sink.pc_sample(row);
}

/// Adds the rows of one CSV file. They name only a dispatch, so the kernels have to be read first.
#[derive(Default)]
pub struct CsvSamples {
    /// The name and the GPU of each dispatch, once the first row has come.
    dispatches: Option<FxHashMap<i64, (Name, Option<i64>)>>,
}

impl CsvSamples {
    pub fn add(&mut self, row: &impl Fields, sink: &mut Sink) -> Result<(), RowError> {
        let dispatches = self.dispatches.get_or_insert_with(|| {
            let mut all = FxHashMap::default();
            sink.part.scan(|kernel: Kernel| {
                all.extend(kernel.dispatch_id.map(|id| (id, (kernel.name, kernel.gpu))));
            });
            all
        });
        let Some(time_ns) = row.integer(Field::SampleTime)? else {
            sink.times("PC samples", None, None);
            return Ok(());
        };
        let dispatch_id = row.integer(Field::Dispatch)?.filter(|&id| id != 0);
        let kernel = dispatch_id.and_then(|id| dispatches.get(&id)).copied();
        if kernel.is_none() {
            sink.warn(if dispatch_id.is_some() { NO_KERNELS } else { NO_DISPATCH });
        }
        let (name, gpu) = kernel.unwrap_or_else(|| (sink.name(UNKNOWN_KERNEL), None));
        let sample = PcSample {
            time_ns,
            name,
            gpu,
            dispatch_id,
            correlation_id: row.integer(Field::Correlation)?,
            waves_on_cu: row.integer(Field::WaveCount)?,
            ..PcSample::default()
        };
        let fields = [
            Field::Instruction,
            Field::Comment,
            Field::ExecMask,
            Field::InstructionType,
            Field::StallReason,
        ];
        let [instruction, comment, exec, instruction_type, stall_reason] =
            fields.map(|field| row.text(field).unwrap_or_default());
        // A spreadsheet keeps 15 digits of a mask, and the rest would be the wrong lanes.
        let exec =
            exec.trim().parse().ok().filter(|&mask: &u64| mask < 1 << 49 || mask % 1000 != 0);
        let snapshot = row.integer(Field::HasIssued)?.map(|has_issued| Snapshot {
            has_issued: has_issued != 0,
            instruction_type: &instruction_type,
            stall_reason: &stall_reason,
        });
        add(sample, [&instruction, &comment], exec, snapshot, sink);
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CodeObject {
    code_object_id: u64,
    agent_id: Handle,
    load_delta: i128,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pc {
    code_object_id: u64,
    code_object_offset: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stall {
    stall_reason: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Record {
    pc: Pc,
    exec_mask: Option<u64>,
    timestamp: Option<u64>,
    dispatch_id: i64,
    corr_id: Correlation,
    wave_issued: Option<i64>,
    inst_type: String,
    wave_cnt: Option<i64>,
    snapshot: Stall,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct JsonSample {
    record: Record,
    inst_index: Option<i64>,
}

/// A kernel, and the address of its entry in the process if the file gives that.
#[derive(Clone, Copy)]
pub struct KernelEntry {
    pub name: Name,
    pub code_object: u64,
    pub address: Option<u64>,
}

/// What the samples of one process in a JSON file refer to.
#[derive(Default)]
pub struct JsonSamples {
    pub instructions: Vec<String>,
    pub comments: Vec<String>,
    objects: FxHashMap<u64, CodeObject>,
    /// By the kernels' ids.
    pub kernels: FxHashMap<u64, KernelEntry>,
    /// The kernel's id of each dispatch.
    dispatches: FxHashMap<i64, u64>,
    /// What [`Self::kernel_before`] has found.
    nearest: FxHashMap<(u64, i128), Option<KernelEntry>>,
}

impl JsonSamples {
    /// Whether the file has samples, and has yet to list the code that they are in.
    pub fn awaits_code_objects(&self) -> bool {
        !self.instructions.is_empty() && self.objects.is_empty()
    }

    pub fn add_object(&mut self, object: CodeObject) {
        self.objects.insert(object.code_object_id, object);
    }

    /// Keeps a dispatch's kernel, unless the file has no samples to need it.
    #[inline]
    pub fn note_dispatch(&mut self, dispatch_id: Option<i64>, kernel_id: u64) {
        if !self.instructions.is_empty() {
            self.dispatches.extend(dispatch_id.map(|id| (id, kernel_id)));
        }
    }

    /// The last kernel of a code object that begins by `address`.
    fn kernel_before(&mut self, code_object: u64, address: i128) -> Option<KernelEntry> {
        let is_before = |kernel: &&KernelEntry| {
            kernel.code_object == code_object
                && kernel.address.is_some_and(|it| i128::from(it) <= address)
        };
        let find = || self.kernels.values().filter(is_before).max_by_key(|it| it.address).copied();
        *self.nearest.entry((code_object, address)).or_insert_with(find)
    }

    /// Returns `None` for a record that is no sample.
    pub fn add(
        &mut self,
        sample: JsonSample,
        agents: &FxHashMap<u64, i64>,
        sink: &mut Sink,
    ) -> Option<()> {
        let JsonSample { record, inst_index } = sample;
        let time_ns = i64::try_from(record.timestamp?).ok()?;
        let object_id = record.pc.code_object_id;
        // rocprofv3 gives the id 0 to code that it does not know.
        let object = self.objects.get(&object_id).filter(|_| object_id != 0);
        let gpu = object.and_then(|object| agents.get(&object.agent_id.handle)).copied();
        let address =
            object.and_then(|it| it.load_delta.checked_add(record.pc.code_object_offset.into()));
        let dispatched =
            self.dispatches.get(&record.dispatch_id).and_then(|id| self.kernels.get(id));
        let dispatched = dispatched.copied();
        let nearest = address.and_then(|address| self.kernel_before(object_id, address));
        // A file may list a kernel once for its launches, and again for each GPU's code object.
        let is_the_same = |near: &KernelEntry| {
            dispatched.is_none_or(|it| it.name == near.name && it.code_object != object_id)
        };
        let kernel = nearest.filter(is_the_same).or(dispatched);
        let entry = kernel.filter(|it| it.code_object == object_id).and_then(|it| it.address);
        let offset =
            address.zip(entry).and_then(|(address, entry)| address.checked_sub(entry.into()));
        let row = PcSample {
            time_ns,
            name: kernel.map_or_else(|| sink.name(UNKNOWN_KERNEL), |kernel| kernel.name),
            gpu,
            dispatch_id: Some(record.dispatch_id).filter(|&id| id != 0),
            correlation_id: record.corr_id.internal,
            offset: offset.and_then(|offset| offset.try_into().ok()),
            waves_on_cu: record.wave_cnt,
            ..PcSample::default()
        };
        let index = inst_index.and_then(|index| usize::try_from(index).ok());
        let texts = [&self.instructions, &self.comments]
            .map(|all| index.and_then(|index| all.get(index)).map_or("", String::as_str));
        let snapshot = record.wave_issued.map(|has_issued| Snapshot {
            has_issued: has_issued != 0,
            instruction_type: &record.inst_type,
            stall_reason: &record.snapshot.stall_reason,
        });
        add(row, texts, record.exec_mask, snapshot, sink);
        Some(())
    }
}
