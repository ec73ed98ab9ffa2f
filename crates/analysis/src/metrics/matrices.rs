//! Each process's counters, with the passes of a rerun program joined.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use latchprof_run::counter_matrix::CounterMatrix;
use latchprof_run::{Error, Gpu, Run, Table};

use super::join_passes;
use super::recorded::{self, Notes, Uncounted};
use crate::Filter;

pub struct Counted {
    pub matrix: Arc<CounterMatrix>,
    pub gpus: Vec<Gpu>,
    /// The launches that have no counters, if this is a recording's matrix.
    pub uncounted: Option<Uncounted>,
    /// The rows that another process's work may have added to.
    pub shared_rows: BTreeSet<usize>,
}

impl Counted {
    fn imported(matrix: Arc<CounterMatrix>, gpus: Vec<Gpu>) -> Self {
        Self { matrix, gpus, uncounted: None, shared_rows: BTreeSet::new() }
    }

    /// What is known of a GPU, with no number, so that like ones are equal.
    pub fn kind_of(&self, id: Option<i64>) -> Gpu {
        let gpu = self.gpus.iter().find(|gpu| Some(gpu.id) == id || id.is_none());
        Gpu { id: 0, ..gpu.cloned().unwrap_or_default() }
    }
}

/// `filter` chooses only among the launches that have no counters.
pub fn of(run: &Run, filter: &Filter, warnings: &mut Vec<String>) -> Result<Vec<Counted>, Error> {
    let mut repeats = BTreeMap::<u32, Vec<_>>::new();
    let (mut matrices, mut notes) = (Vec::new(), Notes::default());
    for part in run.parts() {
        let part = part?;
        if part.has(Table::CountedLaunches) {
            let matrix = part.counter_matrix()?.unwrap_or_default();
            let shared_rows = recorded::shared_rows(run, &part, &matrix, &mut notes)?;
            let shared = shared_rows.iter().filter_map(|&row| matrix.dispatches[row].id).collect();
            let uncounted = Some(recorded::uncounted(&part, filter, &shared, &mut notes)?);
            matrices.push(Counted { matrix, gpus: part.info.gpus, uncounted, shared_rows });
        } else if let Some(matrix) = part.counter_matrix()? {
            let info = part.info;
            let order = (info.rank, info.host, info.gpus.first().map(|gpu| gpu.id), info.pid);
            repeats
                .entry(info.repeat)
                .or_default()
                .push((order, Counted::imported(matrix, info.gpus)));
        }
    }
    // A process is the same in every pass if it has the same place among that pass's processes.
    let mut processes = Vec::<Vec<Counted>>::new();
    for mut parts in repeats.into_values() {
        parts.sort_by(|a, b| a.0.cmp(&b.0));
        processes.resize_with(processes.len().max(parts.len()), Vec::new);
        processes.iter_mut().zip(parts).for_each(|(passes, (_, pass))| passes.push(pass));
    }
    warnings.extend(notes.warnings());
    for passes in processes {
        let counters = |pass: &Counted| {
            pass.matrix.counters.texts().map(String::from).collect::<BTreeSet<_>>()
        };
        if passes[1..].iter().all(|pass| counters(pass) == counters(&passes[0])) {
            matrices.extend(passes);
            continue;
        }
        let gpus = passes[0].gpus.clone();
        let passes = passes.into_iter().map(|pass| Arc::unwrap_or_clone(pass.matrix));
        let mut joined = join_passes(passes.collect());
        joined.average_durations();
        warnings.extend(joined.warning.filter(|warning| !warnings.contains(warning)));
        matrices.push(Counted::imported(joined.matrix.into(), gpus));
    }
    Ok(matrices)
}
