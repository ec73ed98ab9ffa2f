//! The events that the kernel names alike on every CPU, in libpfm4's spellings.

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_SOFTWARE};

use super::{Counter, Modes};

/// A row's index is its `config`. It has names, the last of which is the kernel's constant, and a
/// description.
type Table = [(&'static str, &'static str)];

const SOFTWARE: [(&str, &str); 12] = [
    ("CPU-CLOCK PERF_COUNT_SW_CPU_CLOCK", "Time on a CPU, by that CPU's clock"),
    ("TASK-CLOCK PERF_COUNT_SW_TASK_CLOCK", "Time on a CPU"),
    ("PAGE-FAULTS FAULTS PERF_COUNT_SW_PAGE_FAULTS", "Page faults"),
    ("CONTEXT-SWITCHES CS PERF_COUNT_SW_CONTEXT_SWITCHES", "Context switches; 0 without :u:k"),
    ("CPU-MIGRATIONS MIGRATIONS PERF_COUNT_SW_CPU_MIGRATIONS", "Changes of CPU; 0 without :u:k"),
    ("MINOR-FAULTS PERF_COUNT_SW_PAGE_FAULTS_MIN", "Page faults that needed no I/O"),
    ("MAJOR-FAULTS PERF_COUNT_SW_PAGE_FAULTS_MAJ", "Page faults that needed I/O"),
    ("", ""),
    ("", ""),
    ("", ""),
    ("", ""),
    ("CGROUP-SWITCHES PERF_COUNT_SW_CGROUP_SWITCHES", "Switches of cgroup; 0 without :u:k"),
];

const HARDWARE: [(&str, &str); 10] = [
    ("CYCLES CPU-CYCLES PERF_COUNT_HW_CPU_CYCLES", "Cycles"),
    ("INSTRUCTIONS PERF_COUNT_HW_INSTRUCTIONS", "Instructions retired"),
    ("CACHE-REFERENCES PERF_COUNT_HW_CACHE_REFERENCES", "Accesses to an outer cache"),
    ("CACHE-MISSES PERF_COUNT_HW_CACHE_MISSES", "Misses in an outer cache"),
    ("BRANCHES BRANCH-INSTRUCTIONS PERF_COUNT_HW_BRANCH_INSTRUCTIONS", "Branches retired"),
    ("BRANCH-MISSES PERF_COUNT_HW_BRANCH_MISSES", "Mispredicted branches"),
    ("BUS-CYCLES PERF_COUNT_HW_BUS_CYCLES", "Bus cycles"),
    (
        "STALLED-CYCLES-FRONTEND IDLE-CYCLES-FRONTEND PERF_COUNT_HW_STALLED_CYCLES_FRONTEND",
        "Cycles that issued nothing",
    ),
    (
        "STALLED-CYCLES-BACKEND IDLE-CYCLES-BACKEND PERF_COUNT_HW_STALLED_CYCLES_BACKEND",
        "Cycles that retired nothing",
    ),
    ("REF-CYCLES PERF_COUNT_HW_REF_CPU_CYCLES", "Cycles at the nominal frequency"),
];

const TABLES: [(u32, &Table); 2] =
    [(PERF_TYPE_SOFTWARE, &SOFTWARE), (PERF_TYPE_HARDWARE, &HARDWARE)];

/// In the kernel's order, each with the rows of `ACCESSES` that apply to it.
const CACHES: [(&str, &str, &[usize]); 7] = [
    ("L1-DCACHE", "L1 data cache", &[0, 1, 2]),
    ("L1-ICACHE", "L1 instruction cache", &[0, 2]),
    ("LLC", "Last-level cache", &[0, 1, 2]),
    ("DTLB", "Data TLB", &[0, 1, 2]),
    ("ITLB", "Instruction TLB", &[0]),
    ("BRANCH", "Branch predictor", &[0]),
    ("NODE", "Local memory", &[0, 1, 2]),
];
/// Loads, stores and prefetches: all of them, and those that miss.
const ACCESSES: [[&str; 2]; 3] =
    [["LOADS", "LOAD-MISSES"], ["STORES", "STORE-MISSES"], ["PREFETCHES", "PREFETCH-MISSES"]];

struct Generic {
    names: String,
    about: String,
    kind: u32,
    config: u32,
}

fn all() -> Vec<Generic> {
    let mut all = Vec::new();
    for (kind, table) in TABLES {
        let rows = table.iter().zip(0..).filter(|((names, _), _)| !names.is_empty());
        all.extend(rows.map(|(&(names, about), config)| Generic {
            names: names.into(),
            about: about.into(),
            kind,
            config,
        }));
    }
    for ((cache, title, operations), cache_id) in CACHES.into_iter().zip(0..) {
        let accesses = ACCESSES.iter().enumerate().filter(|(id, _)| operations.contains(id));
        for (operation, results) in accesses {
            all.extend(results.iter().zip(0..).map(|(access, result)| Generic {
                names: format!("{cache}-{access}"),
                about: format!("{title} {}", access.to_ascii_lowercase().replace('-', " ")),
                kind: PERF_TYPE_HW_CACHE,
                config: cache_id | (operation as u32) << 8 | result << 16,
            }));
        }
    }
    all
}

pub fn names() -> impl Iterator<Item = String> {
    all().into_iter().filter_map(|event| Some(format!("perf::{}", event.names.split(' ').next()?)))
}

/// An event's description and counter.
pub fn lookup(name: &str, modes: Modes) -> Option<(String, Counter)> {
    let (name, modes) = modes.split(name);
    let name = name.to_ascii_uppercase();
    let name = name.strip_prefix("PERF::").unwrap_or(&name);
    let event =
        all().into_iter().find(|event| event.names.split(' ').any(|alias| alias == name))?;
    Some((event.about, Counter::new(event.kind, event.config, modes)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perf::libpfm;

    #[test]
    fn every_spelling_means_what_it_means_to_libpfm() {
        if libpfm::encode("perf::FAULTS", Modes::USER).is_err() {
            return eprintln!("skipped: needs libpfm4");
        }
        for name in all().iter().flat_map(|event| event.names.split(' ')) {
            for modifiers in ["", ":u=1:k=1", ":k", ":u=0:k=1", ":k=0", ":u"] {
                let name = format!("perf::{}{modifiers}", name.to_lowercase());
                let ours = lookup(&name, Modes::USER).map(|(_, counter)| counter);
                assert_eq!(ours, libpfm::encode(&name, Modes::USER).ok(), "{name}");
            }
        }
    }
}
