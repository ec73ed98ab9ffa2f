//! How launchers of parallel jobs tell a process its rank.

const TORCHRUN_RANK: &str = "RANK";

/// The variable for the rank, and those that may give the number of ranks. The first that is set
/// holds. Slurm's is last, since it also numbers the batch script that runs another launcher.
const VARIABLES: [(&str, &[&str]); 10] = [
    ("OMPI_COMM_WORLD_RANK", &["OMPI_COMM_WORLD_SIZE"]),
    ("ALPS_APP_PE", &[]),
    ("PMI_RANK", &["PMI_SIZE"]),
    ("PMIX_RANK", &["SLURM_STEP_NUM_TASKS"]),
    ("MV2_COMM_WORLD_RANK", &["MV2_COMM_WORLD_SIZE"]),
    ("PALS_RANKID", &[]),
    ("FLUX_TASK_RANK", &["FLUX_JOB_SIZE"]),
    ("JSM_NAMESPACE_RANK", &["JSM_NAMESPACE_SIZE"]),
    (TORCHRUN_RANK, &["WORLD_SIZE"]),
    ("SLURM_PROCID", &["SLURM_STEP_NUM_TASKS"]),
];

/// The rank of a process whose environment `value` looks into, and how many ranks there are.
pub fn rank_in(value: impl Fn(&str) -> Option<String>) -> Option<(u32, Option<u32>)> {
    let number = |name: &str| value(name)?.trim().parse().ok();
    let is_meant = |name: &str| name != TORCHRUN_RANK || value("TORCHELASTIC_RUN_ID").is_some();
    VARIABLES
        .into_iter()
        .filter(|(name, _)| is_meant(name))
        .find_map(|(name, sizes)| Some((number(name)?, sizes.iter().find_map(|size| number(size)))))
}
