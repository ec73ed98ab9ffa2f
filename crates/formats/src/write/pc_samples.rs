//! PC samples as rocprofv3 writes them, in CSV and in JSON.

use latchprof_run::tables::{ISSUED, Kernel, PcSample};
use latchprof_run::{Error, Name, Names, Part, Table};
use latchprof_text::CsvText;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::vocabulary::{INSTRUCTION_TYPE_PREFIX, STALL_REASON_PREFIX};

const HOST_TRAP: &str =
    "Sample_Timestamp,Exec_Mask,Dispatch_Id,Instruction,Instruction_Comment,Correlation_Id";
const STOCHASTIC: &str = "Sample_Timestamp,Exec_Mask,Dispatch_Id,Instruction,Instruction_Comment,\
    Correlation_Id,Wave_Issued_Instruction,Instruction_Type,Stall_Reason,Wave_Count";

/// Gives `each` the samples. One that names no dispatch gets the last of its kernel to begin before
/// it on its GPU.
pub fn scan(part: &Part, mut each: impl FnMut(PcSample, &Names)) -> Result<(), Error> {
    if !part.has(Table::PcSamples) {
        return Ok(());
    }
    let (mut names, mut launches) = (Names::default(), FxHashMap::<_, Vec<_>>::default());
    part.scan(Table::Kernels, &mut names, |row: Kernel, _| {
        let launch = (row.start_ns, row.dispatch_id, row.correlation_id);
        launches.entry((row.symbol.unwrap_or(row.name), row.gpu)).or_default().push(launch);
    })?;
    launches.values_mut().for_each(|all| all.sort_unstable());
    part.scan(Table::PcSamples, &mut names, |mut row: PcSample, names| {
        if let Some(all) = launches.get(&(row.name, row.gpu)).filter(|_| row.dispatch_id.is_none())
            && let Some(launch) = all[..all.partition_point(|it| it.0 <= row.time_ns)].last()
        {
            (_, row.dispatch_id, row.correlation_id) = *launch;
        }
        each(row, names)
    })
}

/// The word for the sample's method in the names of files and lists.
pub fn method(row: &PcSample) -> &'static str {
    if row.state.is_some() { "stochastic" } else { "host_trap" }
}

fn text(name: Option<Name>, names: &Names) -> &str {
    name.map_or("", |name| &names[name])
}

/// Whether the wave issued, the instruction's type, and the reason for a stall.
fn snapshot(row: &PcSample, names: &Names) -> Option<(u8, String, String)> {
    let state = &names[row.state?];
    // Hardware leaves this reason in the samples of waves that did issue.
    let reason = if state == ISSUED { "other_wait" } else { state };
    let kind = row.instruction_type.map_or("none", |name| &names[name]);
    Some((
        (state == ISSUED).into(),
        format!("{INSTRUCTION_TYPE_PREFIX}{}", kind.to_uppercase()),
        format!("{STALL_REASON_PREFIX}{}", reason.to_uppercase()),
    ))
}

/// The headings of the sample's file, and its line there.
pub fn csv_line(row: &PcSample, names: &Names) -> (&'static str, String) {
    let line = format!(
        "{},{},{},{},{},{}",
        row.time_ns,
        row.exec().unwrap_or(0),
        row.dispatch_id.unwrap_or(0),
        CsvText(text(row.instruction, names)),
        CsvText(text(row.source, names)),
        row.correlation_id.unwrap_or(0)
    );
    let Some((has_issued, kind, reason)) = snapshot(row, names) else { return (HOST_TRAP, line) };
    let (kind, reason, waves) = (CsvText(&kind), CsvText(&reason), row.waves_on_cu.unwrap_or(0));
    (STOCHASTIC, format!("{line},{has_issued},{kind},{reason},{waves}"))
}

/// The instructions that a JSON file's samples refer to. Each kernel on each GPU is written as a code
/// object of its own, with its entry at 0.
#[derive(Default)]
pub struct Instructions {
    places: FxHashMap<(String, String), usize>,
    pub texts: Vec<String>,
    pub comments: Vec<String>,
}

impl Instructions {
    /// The place of the sample's instruction in the lists, if it is known.
    pub fn place(&mut self, row: &PcSample, names: &Names) -> Option<usize> {
        let key = (names[row.instruction?].to_owned(), text(row.source, names).to_owned());
        Some(*self.places.entry(key).or_insert_with_key(|(text, comment)| {
            self.texts.push(text.clone());
            self.comments.push(comment.clone());
            self.texts.len() - 1
        }))
    }

    pub fn record(&mut self, row: &PcSample, names: &Names, object: usize) -> Value {
        let offset = row.offset.filter(|&offset| offset >= 0);
        let mut record = json!({
            "pc": {
                "code_object_id": offset.map_or(0, |_| object),
                "code_object_offset": offset.unwrap_or(0),
            },
            "exec_mask": row.exec().unwrap_or(0),
            "timestamp": row.time_ns,
            "dispatch_id": row.dispatch_id.unwrap_or(0),
            "corr_id": {"internal": row.correlation_id.unwrap_or(0), "external": 0},
        });
        if let Some((has_issued, kind, reason)) = snapshot(row, names) {
            record["wave_issued"] = has_issued.into();
            record["inst_type"] = kind.into();
            record["wave_cnt"] = row.waves_on_cu.unwrap_or(0).into();
            record["snapshot"] = json!({"stall_reason": reason});
        }
        json!({"record": record, "inst_index": self.place(row, names).map_or(-1, |it| it as i64)})
    }
}
