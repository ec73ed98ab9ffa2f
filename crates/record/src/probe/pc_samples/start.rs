//! Choosing how to sample a GPU, and saying why it cannot be.

use std::sync::Arc;

use latchprof_run::Origin;
use latchprof_wire::{LoadedObject, Request, SamplingMethod, SamplingObstacle, SamplingOffer};

use crate::probe::Admission;
use crate::probe::admitted::Admitted;
use crate::probe::agent::{Agent, Failure};

/// Both are about 2 ms, at which the 304 CUs of an MI300X give up to 150,000 samples a second.
const DEFAULT_CYCLES: u64 = 1 << 22;
const DEFAULT_MICROSECONDS: u64 = 2000;
const FLAG_POWER_OF_2: u64 = 1;

/// A warning begins so if the GPU, its driver or its runtime cannot be sampled as was asked.
pub const NO_PC_SAMPLES: &str = "No PC samples:";

const NO_OFFER: &str = "the driver offers none for this GPU. It takes a gfx90a, gfx942, gfx950 or \
    gfx12, and the amdgpu-dkms driver of ROCm 6.2 or later, since Linux's own has no PC sampling";

/// How to sample where the waves of AMD GPUs are.
#[derive(Clone, Default)]
pub struct PcSampling {
    /// With none, it is stochastic where that is offered.
    pub method: Option<SamplingMethod>,
    /// In the method's unit.
    pub interval: Option<u64>,
    /// It is asked before a GPU is sampled. With none, every GPU is.
    pub admission: Option<Arc<dyn Admission>>,
}

fn absence(cause: &str) -> String {
    format!("{NO_PC_SAMPLES} {cause}.")
}

fn explain(failure: Failure) -> String {
    let Failure::Runtime(status) = failure else {
        return format!("PC sampling did not start: {failure}.");
    };
    absence(match SamplingObstacle::of(status) {
        Some(SamplingObstacle::OldRuntime) => {
            "the program's ROCm has no PC sampling, which came with 6.2"
        }
        Some(SamplingObstacle::SmallBar) => {
            "the runtime needs the CPU to reach the GPU's memory. Turn on Resizable BAR"
        }
        Some(SamplingObstacle::Overrun) => {
            "before ROCm 7 the runtime writes past the end of its buffers, and the program's \
            memory could not be kept safe from that. Use ROCm 7, or leave \
            HSA_DISABLE_FRAGMENT_ALLOCATOR unset"
        }
        None => {
            return format!(
                "PC sampling did not start: {failure}. Another tool may be sampling that GPU."
            );
        }
    })
}

impl PcSampling {
    fn choose(&self, offers: &[SamplingOffer]) -> Result<(SamplingMethod, u64), String> {
        let offered = |method: SamplingMethod| {
            let is_it = |offer: &&SamplingOffer| [offer.method, offer.unit] == [method as u32; 2];
            Some((method, offers.iter().find(is_it)?))
        };
        let best = || offered(SamplingMethod::Stochastic).or(offered(SamplingMethod::HostTrap));
        let Some((method, offer)) = self.method.map_or_else(best, offered) else {
            return Err(match best() {
                None => NO_OFFER,
                Some((SamplingMethod::HostTrap, _)) => {
                    "stochastic sampling takes ROCm 7 and a gfx942 or gfx950. Use host traps"
                }
                Some((SamplingMethod::Stochastic, _)) => "this GPU offers only stochastic sampling",
            }
            .into());
        };
        let (default, unit) = match method {
            SamplingMethod::HostTrap => (DEFAULT_MICROSECONDS, "microseconds"),
            SamplingMethod::Stochastic => (DEFAULT_CYCLES, "cycles"),
        };
        let (least, most) = (offer.min_interval, offer.max_interval);
        let interval = self.interval.unwrap_or(default.max(least).min(most));
        let needs_power = offer.flags & FLAG_POWER_OF_2 != 0;
        if !(least..=most).contains(&interval) || needs_power && !interval.is_power_of_two() {
            let power = if needs_power { "a power of two, " } else { "" };
            return Err(format!("the interval has to be {power}from {least} to {most} {unit}"));
        }
        Ok((method, interval))
    }

    /// Starts to sample the GPU that `loaded` is on, and returns its node and the method. It fails
    /// with a warning for the user.
    pub(super) fn start(
        &self,
        agent: &mut Agent,
        loaded: &LoadedObject,
        admitted: &mut Admitted,
        origin: Origin,
    ) -> Result<(u64, SamplingMethod), String> {
        let offers = agent.sampling_offers(loaded).map_err(explain)?;
        let (method, interval) = self.choose(&offers).map_err(|cause| absence(&cause))?;
        if let Some(admission) = self.admission.as_deref() {
            admitted.check(admission, agent, loaded.model, origin)?;
        }
        let request = Request::StartSampling { owner: loaded.serial, method, interval };
        Ok((agent.ask(request).map_err(explain)?, method))
    }
}
