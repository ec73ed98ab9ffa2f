//! The machine's AMD GPUs, found without starting a runtime: the program may yet fork or choose its GPUs.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use latchprof_metrics::Arch;

/// The driver's files hold at most a page.
const FILE_BYTES: usize = 4096;

/// The GPUs that have counters.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// The architecture of the first GPU, whose sizes follow.
    pub arch: Arch,
    pub cus: u32,
    pub chiplets: u32,
    /// How many GPUs there are of any kind.
    pub devices: u32,
}

/// A node's properties, which are empty if its cgroup hides it. They are read through stdio, as ROCr
/// reads them, so that whatever stands in for the driver shows both the same GPUs.
fn properties(node: u32) -> Option<String> {
    let root = std::env::var_os("LATCHPROF_SYSFS").filter(|root| !root.is_empty());
    let path = PathBuf::from(root.unwrap_or_else(|| "/sys".into()))
        .join(format!("devices/virtual/kfd/kfd/topology/nodes/{node}/properties"));
    let (path, mut bytes) = (CString::new(path.into_os_string().into_vec()).ok()?, [0; FILE_BYTES]);
    // SAFETY: both are C strings, the buffer has the length given, and the stream is closed once.
    let length = unsafe {
        let stream = std::ptr::NonNull::new(libc::fopen(path.as_ptr(), c"re".as_ptr()))?.as_ptr();
        let length = libc::fread(bytes.as_mut_ptr().cast(), 1, bytes.len(), stream);
        libc::fclose(stream);
        length
    };
    Some(String::from_utf8_lossy(bytes.get(..length)?).into())
}

fn property(properties: &str, key: &str) -> Option<u32> {
    let value = properties.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
    value?.trim().parse().ok().filter(|&value| value != 0)
}

/// Fails with a sentence for the user.
pub fn machine() -> Result<Machine, String> {
    let name = |properties: &str| {
        let version = property(properties, "gfx_target_version")?;
        Some(format!("gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100))
    };
    let nodes = (0..).map_while(properties);
    let gpus = Vec::from_iter(nodes.filter_map(|node| Some((name(&node)?, node))));
    let (first, _) = gpus.first().ok_or("this machine has no AMD GPU")?;
    let counted = gpus.iter().find_map(|(name, node)| Some((name.parse::<Arch>().ok()?, node)));
    let (arch, node) = counted.ok_or_else(|| {
        let known = Arch::ALL.map(Arch::name).join(", ");
        format!("hardware counters need one of {known}, and the GPU is a {first}")
    })?;
    let visible = std::env::var("ROCR_VISIBLE_DEVICES").map(|list| list.split(',').count());
    let [simds, simds_per_cu, chiplets] =
        ["simd_count", "simd_per_cu", "num_xcc"].map(|key| property(node, key).unwrap_or(1));
    let devices = gpus.len().min(visible.unwrap_or(usize::MAX)) as u32;
    Ok(Machine { arch, cus: simds / simds_per_cu, chiplets, devices })
}
