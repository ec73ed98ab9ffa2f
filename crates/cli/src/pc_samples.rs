//! The options of `latchprof record` for PC samples.

use std::sync::Arc;

use clap::{ValueEnum, value_parser};
use latchprof_record::{Admission, PcSampling, SamplingMethod};
use latchprof_selftest::{Feature, Gate};

#[derive(Clone, Copy, ValueEnum)]
enum Method {
    HostTrap,
    Stochastic,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct PcSampleOptions {
    /// Sample where an AMD GPU's waves are. So far it has run on a simulated GPU only
    #[arg(long, conflicts_with_all = ["no_gpu", "last"])]
    pc_samples: bool,
    /// How the GPU takes them [default: stochastic, which gives stall reasons, where it can]
    #[arg(long, value_name = "METHOD", requires = "pc_samples")]
    pc_method: Option<Method>,
    /// The interval of --pc-method: microseconds for host-trap, or a power of two of cycles [default: 2 ms]
    #[arg(long, value_name = "N", requires = "pc_method", value_parser = value_parser!(u64).range(1..))]
    pc_interval: Option<u64>,
}

impl PcSampleOptions {
    /// What the self-test has to prove first, if samples are asked for.
    pub fn feature(&self) -> Option<Feature> {
        self.pc_samples.then_some(Feature::PcSamples)
    }

    /// What is asked for. It ends the program if no GPU could do that.
    pub fn sampling(&self, gate: Option<Arc<Gate>>) -> Option<PcSampling> {
        let method = self.pc_method.map(|method| match method {
            Method::HostTrap => SamplingMethod::HostTrap,
            Method::Stochastic => SamplingMethod::Stochastic,
        });
        let interval = self.pc_interval;
        if method == Some(SamplingMethod::Stochastic) && !interval.unwrap_or(1).is_power_of_two() {
            crate::output::wrong_usage(
                "a stochastic --pc-interval is a power of two, like 1048576",
            );
        }
        let admission = gate.map(|gate| gate as Arc<dyn Admission>);
        self.pc_samples.then_some(PcSampling { method, interval, admission })
    }
}
