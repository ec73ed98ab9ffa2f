//! Why a process could not be entered.

use nix::errno::Errno;

/// In every case the process runs on as before.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs)]
pub enum Error {
    #[error("the process has ended")]
    Gone,
    #[error("ptrace is not permitted")]
    Denied,
    #[error("it is stopped; continue it with `kill -CONT` and attach again")]
    JobStopped,
    #[error("process {0} is already tracing it; detach that debugger or tracer first")]
    AlreadyTraced(u32),
    #[error("another latchprof is entering it; try again")]
    Occupied,
    #[error("nobody waits for the result any more")]
    Unwanted,
    #[error(
        "it has a half-loaded agent, from an attach or a fork at that moment; \
        try again, or record it by launch"
    )]
    HalfLoaded,
    #[error(
        "it has a seccomp filter of its own, which might kill it for starting a thread; \
        start it without the filter, or record it by launch"
    )]
    Seccomp,
    #[error("it shares its parent's memory until it starts its own program; try again")]
    InVfork,
    #[error("it put another file in the place of the one that was made for the agent")]
    Swapped,
    #[error("it runs with a shadow stack; start it with GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK")]
    ShadowStack,
    #[error(
        "it does not use 64-bit glibc as a shared library (it is static, musl or 32-bit); \
        build it so to have it traced"
    )]
    NoGlibc,
    #[error("it has no `{0}`; glibc before 2.34 needs -pthread and -ldl, or record it by launch")]
    MissingFunction(String),
    #[error("its C library has no room for a few instructions; record it by launch")]
    NoRoom,
    #[error(
        "no thread came to a point where it is safe to borrow; try again, or record it by launch"
    )]
    NoSafePoint,
    #[error("a thread did not answer in time, and was left to carry on by itself")]
    Timeout,
    #[error("the call made in it raised signal {0}, and was undone")]
    Fault(i32),
    #[error("{call} failed in it: {errno}")]
    Call { call: &'static str, errno: Errno },
    #[error("it could not load the agent: {0}")]
    Loader(String),
    #[error(transparent)]
    Io(std::io::Error),
}

impl Error {
    /// Whether the process may well be entered a moment later.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::NoSafePoint | Self::Occupied | Self::InVfork)
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        std::io::Error::from(errno).into()
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ESRCH | libc::ENOENT) => Self::Gone,
            Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => Self::Denied,
            _ => Self::Io(error),
        }
    }
}
