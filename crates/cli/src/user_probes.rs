//! The option `-e`, for the probes that users write.

use std::sync::Arc;

use latchprof_notation::{Place, UserProbe};
use latchprof_record::CustomProbes;

use crate::output::wrong_usage;

const MOST_PROBES: usize = 64;

#[derive(clap::Args)]
#[group(skip)]
pub struct UserProbeOptions {
    /// Put in a probe of your own, like 'fn solver::step : time by arg1' or 'kernel gemm op global_load* : sum(bytes) by line'. Repeatable
    #[arg(short = 'e', long = "expression", value_name = "PROBE")]
    pub probes: Vec<String>,
}

impl UserProbeOptions {
    /// The probes in CPU functions, and those in kernels. It ends the program if one cannot be read.
    pub fn read(&self) -> (Vec<UserProbe>, Vec<UserProbe>) {
        if self.probes.len() > MOST_PROBES {
            wrong_usage(&format!(
                "there can be {MOST_PROBES} probes; use * to choose several functions"
            ));
        }
        let is_first = |(place, text): &(usize, &String)| !self.probes[..*place].contains(text);
        let read = |(_, text): (usize, &String)| {
            text.parse().unwrap_or_else(|error| wrong_usage(&format!("in a probe, at {error}")))
        };
        let all = self.probes.iter().enumerate().filter(is_first).map(read);
        all.partition(|probe: &UserProbe| matches!(probe.place, Place::Function(..)))
    }
}

/// What is to go into kernels, if anything. It ends the program if no kernel could give one of `probes`.
pub fn for_kernels(probes: Vec<UserProbe>, has_roofline: bool) -> Option<Arc<CustomProbes>> {
    let is_wanted = has_roofline || !probes.is_empty();
    let custom = CustomProbes::new(probes, has_roofline).unwrap_or_else(|why| wrong_usage(&why));
    is_wanted.then(|| Arc::new(custom))
}
