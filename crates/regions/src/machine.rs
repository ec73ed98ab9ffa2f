//! What the system says of this process and its processor.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::time::{Duration, SystemTime};

use latchprof_region_journal::{Clock, Cpu};

pub fn cpu() -> Cpu {
    let lines =
        File::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::new(file).lines());
    let first: Vec<_> = lines.map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let field = |key: &str| {
        first
            .iter()
            .filter_map(|line| line.split_once(':'))
            .find(|(name, _)| name.trim() == key)
            .map(|(_, value)| value.trim())
    };
    let now_mhz = field("cpu MHz").and_then(|mhz| mhz.parse::<f64>().ok()).unwrap_or(0.0) as u64;
    let [max_mhz, min_mhz] = ["max", "min"].map(|end| {
        let khz =
            fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_{end}_freq"));
        khz.ok().and_then(|khz| khz.trim().parse::<u64>().ok()).map_or(now_mhz, |khz| khz / 1000)
    });
    Cpu { name: field("model name").unwrap_or_default().into(), max_mhz, min_mhz }
}

/// In hundredths of a second since the machine started.
fn start_of(pid: u32) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit(')').next()?.split_whitespace().nth(19)?.parse().ok()
}

/// Tells this process from all others, and stays the same through an exec.
pub fn identity() -> String {
    let (host, pid) = (nix::unistd::gethostname().unwrap_or_default(), std::process::id());
    format!("{}-{pid}-{}", host.display(), start_of(pid).unwrap_or(0))
}

/// When the process that started this one began. In a parallel job, no rank ran before that.
pub fn launcher_start() -> Option<SystemTime> {
    let start = Duration::from_millis(10 * start_of(std::os::unix::process::parent_id())?);
    SystemTime::now().checked_sub(Duration::from_nanos(Clock::Boottime.ticks()).checked_sub(start)?)
}

/// Brings the pages of the library that holds this code into memory, so that no region counts the
/// faults of its first use.
pub fn touch_own_code() {
    const MOST_BYTES: u64 = 4 << 20;
    unsafe extern "C" fn each(
        info: *mut libc::dl_phdr_info,
        _: usize,
        _: *mut libc::c_void,
    ) -> i32 {
        // SAFETY: the loader describes an object that stays mapped meanwhile.
        let (base, headers) = unsafe {
            (
                (*info).dlpi_addr,
                std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into()),
            )
        };
        let is_readable = |header: &&libc::Elf64_Phdr| {
            header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_R != 0
        };
        let segments = headers
            .iter()
            .filter(is_readable)
            .map(|header| base + header.p_vaddr..base + header.p_vaddr + header.p_filesz);
        let here = touch_own_code as fn() as usize as u64;
        let is_own = segments.clone().any(|segment| segment.contains(&here));
        let pages = segments.filter(|_| is_own).flat_map(|segment| segment.step_by(4096));
        for address in pages.filter(|address| address.abs_diff(here) < MOST_BYTES) {
            // SAFETY: it is within a readable segment, and the value is not used.
            unsafe { std::ptr::with_exposed_provenance::<u8>(address as usize).read_volatile() };
        }
        is_own.into()
    }
    // SAFETY: the callback ignores its last argument.
    unsafe { libc::dl_iterate_phdr(Some(each), std::ptr::null_mut()) };
}
