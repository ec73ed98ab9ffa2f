//! The parallel job that a process is a rank of, as its launcher's variables tell.

use std::env;

use latchprof_inject::Process;
use latchprof_region_journal::rank_in;
use latchprof_run::Rank;

/// Each is the same in all of a job's ranks, and differs from one job to the next.
const JOB_IDS: [&str; 8] = [
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
    "PMI_JOBID",
    "I_MPI_HYDRA_UUID",
    "PALS_APID",
    "ALPS_APP_ID",
    "FLUX_JOB_ID",
    "TORCHELASTIC_RESTART_COUNT",
];
/// These hold only where `srun` started the ranks. Under another launcher, the first host's may
/// run outside the step that starts the others.
const SLURM_IDS: [&str; 3] = ["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"];
const OTHER_LAUNCHERS: [&str; 3] =
    ["OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID", "TORCHELASTIC_RUN_ID"];

/// Each gives the number of ranks on this node. Slurm's lists all nodes, as in `8(x2),4`.
const LOCAL_SIZES: [&str; 7] = [
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
    "PMI_LOCAL_SIZE",
    "LOCAL_WORLD_SIZE",
    "SLURM_STEP_TASKS_PER_NODE",
];

/// How many recorders this job may have on this node, which has so many `processors`.
pub fn recorders_on_node(processors: usize) -> usize {
    let Some(rank) = own_rank() else { return 1 };
    let largest = |list: String| {
        list.split(',').filter_map(|entry| entry.split('(').next()?.trim().parse().ok()).max()
    };
    let stated = LOCAL_SIZES.iter().find_map(|name| largest(env::var(name).ok()?));
    let at_most = rank.of.map_or(processors, |ranks| processors.min(ranks as usize));
    stated.unwrap_or(at_most).max(1)
}

/// The recorder's own place in a job of several ranks, if it was started as one.
pub fn own_rank() -> Option<Rank> {
    let value = |name: &str| env::var(name).ok();
    let (number, of) = rank_in(value).filter(|&(number, of)| number > 0 || of != Some(1))?;
    let is_by_srun = OTHER_LAUNCHERS.iter().all(|name| value(name).is_none());
    let names = JOB_IDS.iter().chain(SLURM_IDS.iter().filter(|_| is_by_srun));
    let ids: Vec<_> = names.filter_map(|name| Some((name, value(name)?))).collect();
    Some(Rank {
        number,
        of,
        // Runs hold nothing from the environment.
        job: crc32fast::hash(format!("{ids:?} {of:?}").as_bytes()),
        is_job_unique: ids.iter().any(|(name, _)| !name.ends_with("_COUNT")),
    })
}

/// A way to look up the variables that `process` was started with.
pub fn environment_of(process: Process) -> Option<impl Fn(&str) -> Option<String>> {
    let environment = std::fs::read(process.living().path("environ")).ok()?;
    Some(move |name: &str| {
        let mut entries = environment.split(|&byte| byte == 0);
        let value =
            entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        Some(String::from_utf8_lossy(value?).into())
    })
}

pub fn rank_of(process: Process) -> Option<u32> {
    place_of(process).map(|(rank, _)| rank)
}

/// The rank of `process` and the number of ranks, also where PyTorch's were started with no launcher.
pub fn place_of(process: Process) -> Option<(u32, Option<u32>)> {
    let value = environment_of(process)?;
    let number = |name| value(name)?.parse().ok();
    let by_hand = || Some((value("MASTER_ADDR").and(number("RANK"))?, Some(number("WORLD_SIZE")?)));
    rank_in(&value).or_else(by_hand)
}
