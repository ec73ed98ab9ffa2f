//! Why a file cannot be used, or a kernel rewritten.

use std::io::{self, ErrorKind};

use crate::CodeAddress;

/// What is wrong with a file.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Io(io::Error),
    #[error("in {0}: {1}")]
    Within(String, Box<Error>),
    #[error(
        "it is not a HIP or OpenMP program or library, an offload bundle or binary, a kpack archive, or an AMDGPU code object"
    )]
    Unknown,
    #[error(
        "it has no HIP or OpenMP code that is linked, in a section .hip_fatbin or .llvm.offloading. If it loads its kernels from a library or another file, name that"
    )]
    NoGpuCode,
    #[error(
        "its GPU code is LLVM bitcode, or is not linked yet. Name the program or library that it goes into. One that was built with -fopenmp-target-jit has kernels only while it runs"
    )]
    Unlinked,
    #[error(
        "its GPU code is kept in kpack archives, and none has it at {0}. Install the device package for your GPU, list the archives in ROCM_KPACK_PATH, or name one of them"
    )]
    NoArchive(String),
    #[error("cannot read its archive {0}: {1}")]
    Archive(String, io::Error),
    #[error("it is {0}, which is not known. If it is not damaged, it needs a newer latchprof")]
    Newer(String),
    #[error("no copy of it can be made: {0}")]
    Host(&'static str),
    #[error(
        "it is compressed in version {0} by method {1}, and only versions 1 to 3 by zlib or zstd are known"
    )]
    Compression(u16, u16),
    #[error("it is damaged: {0}. Copy or build it again")]
    Damaged(String),
    #[error(
        "code objects of version {0} are not supported, only of 3 to 6; rebuild it with a newer compiler"
    )]
    Version(u8),
    #[error("it has probes already; instrument the original")]
    Instrumented,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::UnexpectedEof => Self::damaged("it ends too soon"),
            // So it is from unpacking.
            _ if error.raw_os_error().is_none() => Self::damaged(error),
            _ => Self::Io(error),
        }
    }
}

impl Error {
    pub(crate) fn within(self, part: String) -> Self {
        if matches!(self, Self::Io(_) | Self::Instrumented) {
            self
        } else {
            Self::Within(part, self.into())
        }
    }

    pub(crate) fn damaged(what: impl std::fmt::Display) -> Self {
        Self::Damaged(what.to_string())
    }
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self::damaged(error)
    }
}

/// Why a kernel is left as it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs)]
pub enum Refusal {
    #[error("its GPU's instructions are not known")]
    Target,
    #[error("its entry is not in the code")]
    Entry,
    #[error("an unknown instruction at {0}")]
    Unknown(CodeAddress),
    #[error("{1} at {0} cannot be moved")]
    Unmovable(CodeAddress, &'static str),
    #[error("a branch at {0} leaves the kernel, or lands within an instruction")]
    WildBranch(CodeAddress),
    #[error("a computed jump at {0}")]
    ComputedJump(CodeAddress),
    #[error("the program counter is used in an unknown way at {0}")]
    ProgramCounter(CodeAddress),
    #[error("the loader patches its code at {0}")]
    Relocation(CodeAddress),
    #[error(
        "there is no place for a probe at {0}, where vector instructions are indexed or skipped"
    )]
    NoPlace(CodeAddress),
    #[error("it has too few registers to spare")]
    Registers,
    #[error(
        "the probe would lower its occupancy from {0} waves to {1}, which hangs a kernel whose workgroups wait for one another. If its own do not, add --allow-lower-occupancy"
    )]
    Occupancy(u32, u32),
    #[error(
        "it may be launched cooperatively, and the probe would lower its occupancy from {0} waves to {1}"
    )]
    Cooperative(u32, u32),
    #[error("its branches cannot be brought within reach")]
    TooLarge,
    #[error("{0}")]
    Planned(&'static str),
    #[error("nothing in it is to be probed")]
    Unwanted,
}
