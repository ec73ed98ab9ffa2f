//! The ioctl for PC sampling, which AMD's own driver has and Linux's lacks.

use std::sync::atomic::{AtomicU32, Ordering};

use super::abi::{PcSample, PcSampleInfo};
use super::{Errno, INVALID};
use crate::pc_sampling::{Method, PcSampler, Session};
use crate::target::Target;

const QUERY_CAPABILITIES: u32 = 0;
const CREATE: u32 = 1;
const DESTROY: u32 = 2;
const START: u32 = 3;
const STOP: u32 = 4;
const FLAG_POWER_OF_2: u64 = 1;

static NEXT_ID: AtomicU32 = AtomicU32::new(1);

/// What `rocprofv3 -L` lists for the method, in AMD's manual.
fn capability(method: Method) -> PcSampleInfo {
    let (method, unit, interval_min, interval_max, flags) = match method {
        Method::HostTrap => (1, 0, 1, u64::MAX, 0),
        Method::Stochastic => (2, 1, 256, 1 << 31, FLAG_POWER_OF_2),
    };
    PcSampleInfo { interval: 0, interval_min, interval_max, flags, method, unit }
}

fn allows(offer: &PcSampleInfo, asked: &PcSampleInfo) -> bool {
    (offer.method, offer.unit) == (asked.method, asked.unit)
        && (offer.interval_min..=offer.interval_max).contains(&asked.interval)
        && (offer.flags & FLAG_POWER_OF_2 == 0 || asked.interval.is_power_of_two())
}

/// # Safety
/// The array has room for `num_sample_info` entries.
pub unsafe fn ioctl(
    args: &mut PcSample,
    sampler: &PcSampler,
    target: &Target,
) -> Result<(), Errno> {
    let methods = target.sampling_methods;
    let entries = match args.num_sample_info {
        0 => &mut [],
        // SAFETY: the caller's promise.
        count => unsafe { std::slice::from_raw_parts_mut(args.sample_info_ptr, count as usize) },
    };
    match (args.op, sampler.session()) {
        _ if methods.is_empty() => return Err(Errno(libc::EOPNOTSUPP)),
        (QUERY_CAPABILITIES, _) => {
            args.num_sample_info = methods.len() as u32;
            if (1..methods.len()).contains(&entries.len()) {
                return Err(Errno(libc::ENOSPC));
            }
            entries.iter_mut().zip(methods).for_each(|(entry, &it)| *entry = capability(it));
        }
        (CREATE, Some(_)) => return Err(Errno(libc::EBUSY)),
        (CREATE, None) => {
            let asked = entries.first().ok_or(INVALID)?;
            let method =
                *methods.iter().find(|&&it| allows(&capability(it), asked)).ok_or(INVALID)?;
            args.trace_id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
            sampler.set_session(Some(Session {
                id: args.trace_id,
                method,
                interval: asked.interval,
            }));
        }
        (DESTROY, Some(session)) if session.id == args.trace_id => sampler.set_session(None),
        (START | STOP, Some(session)) if session.id == args.trace_id => {
            if !sampler.switch(args.op == START) {
                return Err(Errno(libc::EALREADY));
            }
        }
        _ => return Err(INVALID),
    }
    Ok(())
}
