//! Asking AMD's kernel driver whether it can take PC samples.

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::errno::Errno;

const MOST_GPUS: usize = 128;
const GET_PROCESS_APERTURES_NEW: u8 = 0x14;
const PC_SAMPLE: u8 = 0x85;
const METHOD_STOCHASTIC: u32 = 2;

/// `kfd_process_device_apertures`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Apertures {
    ranges: [u64; 6],
    gpu_id: u32,
}

/// `kfd_pc_sample_info`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct SampleInfo {
    intervals_and_flags: [u64; 4],
    method: u32,
    unit: u32,
}

/// An argument that begins with an array and its length, as both of ours do.
#[repr(C)]
struct Argument<T, const REST: usize> {
    entries: *mut T,
    count: u32,
    rest: [u32; REST],
}

/// Makes the ioctl `number`, and returns those of `entries` that it filled.
///
/// # Safety
/// That ioctl's argument is an array of `T`, its length, and `rest`.
unsafe fn list<'a, T, const REST: usize>(
    driver: &File,
    number: u8,
    entries: &'a mut [T],
    rest: [u32; REST],
) -> Result<&'a [T], Errno> {
    let mut argument =
        Argument { entries: entries.as_mut_ptr(), count: entries.len() as u32, rest };
    let request =
        3 << 30 | size_of_val(&argument) << 16 | usize::from(b'K') << 8 | usize::from(number);
    // SAFETY: the caller vouches for the layout, and the array has the length given.
    Errno::result(unsafe { libc::ioctl(driver.as_raw_fd(), request as _, &raw mut argument) })?;
    Ok(&entries[..entries.len().min(argument.count as usize)])
}

/// What the driver offers, or else the cause and the remedy. `None` where there is no AMD GPU.
pub fn pc_sampling() -> Option<Result<String, String>> {
    let driver = File::options().read(true).write(true).open("/dev/kfd").ok()?;
    let mut gpus = [Apertures::default(); MOST_GPUS];
    // SAFETY: the layout is that of `kfd_ioctl_get_process_apertures_new_args`.
    let gpus = unsafe { list(&driver, GET_PROCESS_APERTURES_NEW, &mut gpus, [0]) }.ok()?;
    let offers = gpus.iter().map(|gpu| {
        let (query, mut infos) = (0, [SampleInfo::default(); 16]);
        // SAFETY: the layout is that of `kfd_ioctl_pc_sample_args`, and a query changes nothing.
        let infos = unsafe { list(&driver, PC_SAMPLE, &mut infos, [query, gpu.gpu_id, 0, 0, 0]) }?;
        let is_stochastic = infos.iter().any(|info| info.method == METHOD_STOCHASTIC);
        if infos.is_empty() { Err(Errno::EOPNOTSUPP) } else { Ok(is_stochastic) }
    });
    Some(match offers.reduce(Result::or)? {
        Ok(true) => Ok("The driver offers PC samples, with stall reasons under ROCm 7".into()),
        Ok(false) => Ok("The driver offers PC samples by host trap".into()),
        Err(Errno::EOPNOTSUPP) => Err("The driver offers no PC sampling for this GPU. It takes a \
            gfx90a, gfx942, gfx950 or gfx12"
            .into()),
        Err(_) => Err("The driver has no PC sampling, as Linux's own amdgpu has none. For \
            --pc-samples, install amdgpu-dkms of ROCm 6.2 or later"
            .into()),
    })
}
