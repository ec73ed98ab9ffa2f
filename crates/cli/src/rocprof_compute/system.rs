//! The machine as a workload's `sysinfo.csv` describes it.

use latchprof_analysis::metrics::Machine;
use latchprof_run::PartInfo;

/// The tool reads every one of these, though no metric depends on them.
const NOT_RECORDED: [&str; 16] = [
    "timestamp",
    "cpu_model",
    "sbios",
    "linux_distro",
    "linux_kernel_version",
    "amd_gpu_kernel_version",
    "cpu_memory",
    "gpu_memory",
    "rocm_version",
    "vbios",
    "compute_partition",
    "memory_partition",
    "gpu_series",
    "gpu_chip_id",
    "gpu_l1",
    "gpu_l2",
];

/// The tool's names for the GPU's values, and ours.
const VALUES: [(&str, &str); 12] = [
    ("cu_per_gpu", "cus"),
    ("simd_per_cu", "simds_per_cu"),
    ("se_per_gpu", "shader_engines"),
    ("wave_size", "wave_size"),
    ("max_waves_per_cu", "waves_per_cu"),
    ("max_sclk", "clock_mhz"),
    ("cur_sclk", "clock_mhz"),
    ("total_l2_chan", "l2_channels"),
    ("lds_banks_per_cu", "lds_banks"),
    ("sqc_per_gpu", "scalar_caches"),
    ("pipes_per_gpu", "pipes"),
    ("num_xcd", "chiplets"),
];

/// The tool takes each memory channel to move this many bytes in a cycle.
const CHANNEL_BYTES: f64 = 32.0;

/// The columns for the workload called `name`, whose processes are `infos`.
pub fn columns(name: &str, infos: &[PartInfo], machine: &Machine) -> Vec<(&'static str, String)> {
    let first = infos.iter().min_by_key(|info| info.start_ns);
    let text = |value: Option<f64>| value.map(|value| value.to_string()).unwrap_or_default();
    let channels = machine.value("l2_channels");
    // The tool has no column for the memory's bandwidth, and multiplies these two to get it.
    let gbps = machine.value("memory_gbps").zip(channels);
    let memory_mhz =
        gbps.map(|(gbps, channels)| (1e6 * gbps / CHANNEL_BYTES / channels).round() / 1e3);
    let mut columns = vec![
        ("workload_name", name.into()),
        ("command", first.map(|info| info.command.join(" ")).unwrap_or_default()),
        ("ip_blocks", "SQ|LDS|SQC|TA|TD|TCP|TCC|SPI|CPC|CPF".into()),
        ("version", "3".into()),
        ("hostname", first.map(|info| info.host.clone()).unwrap_or_default()),
        ("gpu_model", machine.model.unwrap_or_default().into()),
        ("gpu_arch", machine.name.clone().unwrap_or_default()),
        ("workgroup_max_size", "1024".into()),
        ("max_mclk", text(memory_mhz)),
        ("cur_mclk", text(memory_mhz)),
        ("num_hbm_channels", text(channels)),
    ];
    columns.extend(VALUES.map(|(key, ours)| (key, text(machine.value(ours)))));
    columns.extend(NOT_RECORDED.map(|key| (key, String::new())));
    columns
}
