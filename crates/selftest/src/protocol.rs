//! What passes between a trial and its test program: an argument, and then lines of JSON.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A reply's line begins so, which sets it apart from what a runtime prints.
pub const REPLY_PREFIX: &str = "latchprof-selftest: ";

/// The kernel that is launched directly, and probed.
pub const KERNEL: &str = "selftest_kernel";
/// The kernels of the graph, in order.
pub const GRAPH: [&str; 3] = ["selftest_first", "selftest_second", "selftest_first"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Vendor {
    Amd,
    Nvidia,
}

/// The error of a machine that has no such runtime, or of a runtime that lacks a GPU or a feature.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Absent(pub String);

/// The test program's argument.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub vendor: Vendor,
    /// The [`Gpu::model`] to run on. With none, the program only lists the GPUs.
    pub model: Option<u64>,
    /// A process to whose user, environment and libraries the program has yet to change.
    pub job: Option<u32>,
    /// Libraries to load first, with the names by which others ask for them.
    pub libraries: Vec<(String, PathBuf)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Gpu {
    /// Equal for GPUs of one model, as [`latchprof_wire::model_key`] has it.
    pub model: u64,
    /// The product's name, which may be empty.
    pub product: String,
    /// Such as `gfx942` or `sm_90`.
    pub architecture: String,
    pub compute_units: u32,
}

impl Gpu {
    pub fn name(&self) -> String {
        match self.product.trim() {
            "" => self.architecture.clone(),
            product => format!("{product} ({})", self.architecture),
        }
    }

    /// The workgroups of each launch of [`KERNEL`]. They cover the GPU, so that all its parts add to the counts.
    pub fn workgroups(&self) -> u32 {
        self.compute_units.clamp(1, 1024)
    }
}

/// What the runtime has.
#[derive(Clone, Serialize, Deserialize)]
pub struct Survey {
    /// The versions of its parts.
    pub runtime: String,
    /// One of each model.
    pub gpus: Vec<Gpu>,
}

/// Each has a copy to the GPU before its launches and one back after them, which is checked.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    /// Launch [`KERNEL`] so many times.
    Launch(u32),
    /// Launch [`KERNEL`] so many times, on two streams in turn, once each has run another kernel.
    Alternate(u32),
    /// Launch [`KERNEL`] again and again for so long, with `scale` times its usual workgroups.
    Busy { milliseconds: u32, scale: u32 },
    /// Launch [`GRAPH`] so many times.
    Graph(u32),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Ready(Survey),
    Done,
    Absent(String),
    Failed(String),
}
