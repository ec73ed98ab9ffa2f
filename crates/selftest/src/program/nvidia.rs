//! Starting NVIDIA's driver, which compiles the test kernel from PTX for whichever GPU it has.

use std::ffi::c_int;

use anyhow::Result;
use latchprof_wire::name_key;

use super::Runtime;
use super::api::{Api, Handle, call, text_in};
use crate::protocol::{Absent, GRAPH, Gpu, KERNEL, Vendor};

const MULTIPROCESSOR_COUNT: c_int = 16;
const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
const COMPUTE_CAPABILITY_MINOR: c_int = 76;

/// It computes what [`latchprof_amdgpu::Reference`] does.
const KERNEL_BODY: &str = "(.param .u64 sums)
{
    .reg .pred %narrow;
    .reg .u32 %id, %sum;
    .reg .u64 %base, %address;
    ld.param.u64 %base, [sums];
    cvta.to.global.u64 %base, %base;
    mov.u32 %id, %tid.x;
    mad.wide.u32 %address, %id, 256, %base;
    mul.lo.u32 %sum, %id, 5;
    setp.lt.u32 %narrow, %id, 16;
    @%narrow add.u32 %sum, %sum, 1;
    red.global.add.u32 [%address], %sum;
    ret;
}
";

/// The module, as a C string.
pub fn ptx() -> Vec<u8> {
    let kernels =
        [KERNEL, GRAPH[0], GRAPH[1]].map(|name| format!(".visible .entry {name}{KERNEL_BODY}"));
    format!(".version 6.0\n.target sm_50\n.address_size 64\n{}\0", kernels.concat()).into_bytes()
}

fn device(api: &Api, ordinal: c_int) -> Result<c_int> {
    let mut device: c_int = 0;
    // SAFETY: it takes room for a number.
    unsafe { call!(api, "cuDeviceGet", &raw mut device, ordinal) }.map(|()| device)
}

fn describe(api: &Api, ordinal: c_int) -> Result<Gpu> {
    let (device, mut name) = (device(api, ordinal)?, [0_u8; 256]);
    let attribute = |which: c_int| {
        let mut value = 0_u32;
        // SAFETY: it takes room for a number.
        unsafe { call!(api, "cuDeviceGetAttribute", &raw mut value, which, device) }.map(|()| value)
    };
    // SAFETY: the name has room for that many bytes.
    unsafe { call!(api, "cuDeviceGetName", name.as_mut_ptr(), 255 as c_int, device) }?;
    let (major, minor) =
        (attribute(COMPUTE_CAPABILITY_MAJOR)?, attribute(COMPUTE_CAPABILITY_MINOR)?);
    let product = text_in(&name);
    Ok(Gpu {
        model: name_key(product.as_bytes()),
        product,
        architecture: format!("sm_{major}{minor}"),
        compute_units: attribute(MULTIPROCESSOR_COUNT)?,
    })
}

pub fn start() -> Result<Runtime> {
    let api = Api::open(Vendor::Nvidia, "libcuda.so.1")
        .map_err(|_| Absent("there is no libcuda.so.1".into()))?;
    let gpus = (0..api.start()?).map(|ordinal| describe(&api, ordinal)).collect::<Result<_>>()?;
    let mut version: c_int = 0;
    // SAFETY: it takes room for a number.
    unsafe { call!(api, "cuDriverGetVersion", &raw mut version) }?;
    let versions = format!("NVIDIA's driver for CUDA {}.{}", version / 1000, version % 1000 / 10);
    Ok(Runtime { api, versions, gpus })
}

/// Makes a GPU the calling thread's.
pub fn choose(api: &Api, ordinal: c_int) -> Result<()> {
    let (device, mut context): (_, Handle) = (device(api, ordinal)?, 0);
    // SAFETY: the context has room, and is then the driver's own.
    unsafe {
        call!(api, "cuDevicePrimaryCtxRetain", &raw mut context, device)?;
        call!(api, "cuCtxSetCurrent", context)
    }
}
