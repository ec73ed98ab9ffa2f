//! A workload directory as rocprof-compute 3.3's `profile` leaves it, in that tool's `csv` format.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use latchprof_run::counter_matrix::{CounterMatrix, Launch};
use latchprof_symbols::demangle_for_rocprof;
use latchprof_text::CsvText;

const DISPATCH_COLUMNS: &str = "Dispatch_ID,GPU_ID,Grid_Size,Workgroup_Size,LDS_Per_Workgroup,\
    Scratch_Per_Workitem,Arch_VGPR,Accum_VGPR,SGPR,Wave_Size,Kernel_Name,Start_Timestamp,End_Timestamp";
/// The tool keeps each accumulated level in a file of its own, under this one name.
const ACCUMULATOR: &str = "SQ_ACCUM_PREV_HIRES";
const ACCUMULATED: &str = "_ACCUM";

/// What goes into a workload.
pub struct Workload<'a> {
    /// The counters of each process.
    pub matrices: &'a [CounterMatrix],
    /// The columns of `sysinfo.csv`, with an empty text for what is not known.
    pub system: &'a [(&'a str, String)],
    /// The blocks, tables and metrics that were asked for, by the tool's numbers. None means all.
    pub blocks: &'a [String],
}

fn cell(value: f64) -> String {
    if value.is_nan() { String::new() } else { value.to_string() }
}

impl Workload<'_> {
    /// Writes a row for each dispatch. Each of `columns` is a heading and the counter under it.
    fn write_table(&self, path: &Path, columns: &[(&str, &str)]) -> io::Result<()> {
        let mut file = BufWriter::new(File::create(path)?);
        let headings: String = columns.iter().map(|(heading, _)| format!(",{heading}")).collect();
        writeln!(file, "{DISPATCH_COLUMNS}{headings}")?;
        let mut number = 0;
        for matrix in self.matrices {
            let place = |counter| matrix.counters.texts().position(|name| name == counter);
            let places = Vec::from_iter(columns.iter().map(|&(_, counter)| place(counter)));
            for (row, dispatch) in matrix.dispatches.iter().enumerate() {
                let Launch { grid, workgroup, lds_bytes, scratch_bytes, vgprs, agprs, sgprs } =
                    dispatch.launch;
                let sizes =
                    [grid, workgroup, lds_bytes, scratch_bytes, vgprs, agprs, sgprs].map(cell);
                let name = demangle_for_rocprof(&matrix.names[dispatch.name]);
                let times = dispatch.start_ns.filter(|_| !dispatch.duration_ns.is_nan());
                let times = times.map(|ns| format!("{ns},{}", ns + dispatch.duration_ns as i64));
                let (gpu, times) = (dispatch.gpu.unwrap_or(0), times.unwrap_or(",".into()));
                write!(file, "{number},{gpu},{},64,{},{times}", sizes.join(","), CsvText(&name))?;
                for place in &places {
                    write!(
                        file,
                        ",{}",
                        cell(place.map_or(f64::NAN, |at| matrix.columns[at].get(row)))
                    )?;
                }
                writeln!(file)?;
                number += 1;
            }
        }
        file.flush()
    }

    /// Writes its files into `directory`, which is made if need be.
    pub fn write(&self, directory: &Path) -> io::Result<()> {
        fs::create_dir_all(directory)?;
        let all = BTreeSet::from_iter(self.matrices.iter().flat_map(|it| it.counters.texts()));
        let (levels, plain): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|it| it.ends_with(ACCUMULATED));
        let plain = Vec::from_iter(plain.into_iter().map(|counter| (counter, counter)));
        self.write_table(&directory.join("pmc_perf.csv"), &plain)?;
        for level in levels {
            // A formula with a level takes its other counters from the level's file too.
            let beside =
                plain.iter().filter(|(name, _)| name.starts_with("SQ") || name.starts_with("GRBM"));
            let columns = Vec::from_iter(beside.copied().chain([(ACCUMULATOR, level)]));
            let stem = level.trim_end_matches(ACCUMULATED);
            self.write_table(&directory.join(format!("{stem}.csv")), &columns)?;
        }
        let keys = Vec::from_iter(self.system.iter().map(|(key, _)| *key));
        let value = |(_, value): &(_, String)| match value.parse::<f64>() {
            Err(_) if !value.is_empty() => CsvText(value).to_string(),
            _ => value.clone(),
        };
        let values = Vec::from_iter(self.system.iter().map(value));
        fs::write(
            directory.join("sysinfo.csv"),
            format!("{}\n{}\n", keys.join(","), values.join(",")),
        )?;
        let blocks = serde_json::to_string(self.blocks)?;
        let settings = format!("format_rocprof_output: csv\nfilter_blocks: {blocks}\n");
        fs::write(directory.join("profiling_config.yaml"), settings)
    }
}
