//! Finding and starting HIP, and asking HSA beneath it which models its GPUs are.

use std::ffi::{c_int, c_void};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use latchprof_inject::Process;
use latchprof_wire::{HSA_AGENT_INFO_NAME, HSA_AMD_AGENT_INFO_CHIP_ID, model_key};

use super::Runtime;
use super::api::{Api, call, text_in};
use crate::job::{HIP, HSA};
use crate::protocol::{Absent, Gpu, Setup, Vendor};

const HSA_AGENT_INFO_DEVICE: u32 = 17;
const HSA_DEVICE_TYPE_GPU: u32 = 1;
const HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT: u32 = 0xa002;
const HSA_AMD_AGENT_INFO_BDFID: u32 = 0xa006;
const HSA_AMD_AGENT_INFO_PRODUCT_NAME: u32 = 0xa009;
const HSA_AMD_AGENT_INFO_DOMAIN: u32 = 0xa00f;

/// The job's own HIP, or the one beside its HSA, or the loader's, or an installation's.
fn open_hip(setup: &Setup) -> Result<Api> {
    let of_job = |prefix| setup.libraries.iter().find(|(name, _)| name.starts_with(prefix));
    if let Some((_, path)) = of_job(HIP) {
        return Api::open(Vendor::Amd, path);
    }
    let beside_hsa = of_job(HSA).map(|(_, path)| path.with_file_name(""));
    let installations = env::var_os("ROCM_PATH").map(PathBuf::from).into_iter();
    let installations = installations.chain(["/opt/rocm".into()]).map(|root| root.join("lib"));
    let mut cause = String::new();
    for directory in beside_hsa.into_iter().chain([PathBuf::new()]).chain(installations) {
        for file in ["so", "so.7", "so.6"].map(|ending| format!("{HIP}.{ending}")) {
            match Api::open(Vendor::Amd, directory.join(&file)).map_err(|e| format!("{e:#}")) {
                Ok(api) => return Ok(api),
                Err(text) if text.contains(&format!("{file}: cannot open shared")) => {}
                Err(text) => cause = format!(" that loads ({text})"),
            }
        }
    }
    Err(Absent(format!(
        "there is no {HIP}.so{cause}. Add its directory to LD_LIBRARY_PATH, or name a running \
        process that has loaded it"
    ))
    .into())
}

/// The HSA that HIP has loaded.
fn hsa_path() -> Result<PathBuf> {
    let mappings = Process::own().mappings()?;
    let found = mappings.into_iter().find(|mapping| mapping.is_named(&[HSA]));
    Ok(found.context("HIP has not loaded HSA")?.path)
}

/// Each GPU, by the PCI domain, bus and device that `hipDeviceGetPCIBusId` begins with.
fn agents(hsa: &Api) -> Result<Vec<(String, Gpu)>> {
    extern "C" fn add(agent: u64, all: *mut c_void) -> c_int {
        // SAFETY: the iteration below passes its vector.
        unsafe { (*all.cast::<Vec<u64>>()).push(agent) };
        0
    }
    let (mut all, mut gpus) = (Vec::<u64>::new(), Vec::new());
    let add: extern "C" fn(_, _) -> _ = add;
    // SAFETY: the vector outlives the call.
    unsafe { call!(hsa, "hsa_iterate_agents", add, (&raw mut all).cast::<c_void>()) }?;
    for agent in all {
        let info = |attribute: u32| {
            let mut value = [0_u8; 64];
            // SAFETY: none of these attributes has more than 64 bytes.
            unsafe { call!(hsa, "hsa_agent_get_info", agent, attribute, value.as_mut_ptr()) }
                .map(|()| value)
        };
        let number =
            |attribute| info(attribute).map(|value| u32::from_le_bytes(value.as_chunks().0[0]));
        if number(HSA_AGENT_INFO_DEVICE)? != HSA_DEVICE_TYPE_GPU {
            continue;
        }
        let (name, place) = (info(HSA_AGENT_INFO_NAME)?, number(HSA_AMD_AGENT_INFO_BDFID)?);
        let (domain, bus, device) =
            (number(HSA_AMD_AGENT_INFO_DOMAIN)?, place >> 8 & 0xff, place >> 3 & 0x1f);
        let gpu = Gpu {
            model: model_key(&name, number(HSA_AMD_AGENT_INFO_CHIP_ID)?),
            product: text_in(&info(HSA_AMD_AGENT_INFO_PRODUCT_NAME)?),
            architecture: text_in(&name),
            compute_units: number(HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT)?,
        };
        gpus.push((format!("{domain:04x}:{bus:02x}:{device:02x}"), gpu));
    }
    Ok(gpus)
}

fn versions(hip: &Api, hsa: &Path) -> Result<String> {
    let mut version: c_int = 0;
    // SAFETY: it takes room for a number.
    unsafe { call!(hip, "hipRuntimeGetVersion", &raw mut version) }?;
    let (major, minor, patch) = (version / 10_000_000, version / 100_000 % 100, version % 100_000);
    let hsa = hsa.file_name().unwrap_or_default().display();
    // Only the driver that AMD ships apart from Linux has a version of its own.
    let driver = fs::read_to_string("/sys/module/amdgpu/version");
    let driver = driver.map_or(String::new(), |version| format!(", amdgpu {}", version.trim()));
    Ok(format!("HIP {major}.{minor}.{patch}, {hsa}{driver}"))
}

pub fn start(setup: &Setup) -> Result<Runtime> {
    let api = open_hip(setup)?;
    let count = api.start()?;
    let hsa_path = hsa_path()?;
    let agents = agents(&Api::open(Vendor::Amd, &hsa_path)?)?;
    let gpu = |ordinal: c_int| {
        let mut place = [0_u8; 64];
        // SAFETY: the text has room for that many bytes.
        unsafe { call!(api, "hipDeviceGetPCIBusId", place.as_mut_ptr(), 63 as c_int, ordinal) }?;
        let agent = agents.iter().find(|(start, _)| text_in(&place).starts_with(start));
        Ok(agent.with_context(|| format!("HSA does not have HIP's GPU {ordinal}"))?.1.clone())
    };
    let gpus = (0..count).map(gpu).collect::<Result<_>>()?;
    Ok(Runtime { versions: versions(&api, &hsa_path)?, api, gpus })
}

/// Makes a GPU the calling thread's.
pub fn choose(api: &Api, ordinal: c_int) -> Result<()> {
    // SAFETY: it takes a number.
    unsafe { call!(api, "hipSetDevice", ordinal) }
}
