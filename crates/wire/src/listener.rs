//! How a program's own region library has the agent count its kernels, with or without a recorder.
//!
//! Both are in one process. The library stands in for the recorder on a [`CounterBoard`] of its own,
//! and the agent calls it where it would otherwise send an event.

use core::ffi::CStr;

use crate::{CounterBoard, Counts};

/// The agent's function of the type [`Listen`]. The number is that of [`AGENT_ENTRY`](crate::AGENT_ENTRY).
pub const AGENT_LISTEN: &CStr = c"latchprof_agent_v8_listen";

/// Has the agent count for a listener from now on, and says whether it does. With the flag set, it
/// also looks at once for values that are ready. The caller must hold no lock that its listener takes.
pub type Listen = extern "C" fn(&'static Listener, bool) -> Listening;

/// Whether the agent sees the process's launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Listening {
    /// It does, or will once the program starts its runtime.
    Yes,
    /// A recorder has the counters, or has put probes or traps into the kernels.
    Recorded,
    /// It is not in the runtime.
    No,
}

/// A slice that lasts for one call.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Lent<'a, T> {
    start: *const T,
    length: usize,
    lifetime: core::marker::PhantomData<&'a [T]>,
}

impl<'a, T> Lent<'a, T> {
    /// Lends `items` to a function of another library.
    pub fn new(items: &'a [T]) -> Self {
        Self { start: items.as_ptr(), length: items.len(), lifetime: core::marker::PhantomData }
    }

    /// What was lent.
    pub fn get(&self) -> &'a [T] {
        // SAFETY: the parts are those of a slice that lives for `'a`.
        unsafe { core::slice::from_raw_parts(self.start, self.length) }
    }
}

/// [`Counts`], in a form that another library can take.
#[repr(C)]
pub struct LentCounts<'a> {
    /// As [`Counts::bracket`].
    pub bracket: u16,
    /// Whether nothing else of the process's can have run beside the launch.
    pub is_isolated: bool,
    /// As [`Counts::values`], or none if they could not be decoded.
    pub values: Lent<'a, u64>,
}

impl<'a> From<Counts<'a>> for LentCounts<'a> {
    fn from(counts: Counts<'a>) -> Self {
        let is_isolated = counts.isolation == crate::Isolation::Certain;
        Self { bracket: counts.bracket, is_isolated, values: Lent::new(counts.values) }
    }
}

/// A GPU that has a launch.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LaunchedOn {
    /// Its place in [`CounterBoard::gpus`].
    pub place: u32,
    /// Its place among the runtime's GPUs, which is PAPI's `device`.
    pub device: u32,
}

/// Why kernels went uncounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Miss {
    /// The calling thread has launched one that could have no bracket.
    Skipped,
    /// The calling thread has launched one that communicates.
    Communicates,
    /// The agent was not watching, or does not know which thread launched.
    Unseen,
}

/// The region library's side. Its functions may be called under the agent's locks.
#[repr(C)]
pub struct Listener {
    /// It takes the place of the arena's.
    pub board: &'static CounterBoard,
    /// Answers the board. The agent's thread calls it at each turn.
    pub answer: extern "C" fn(),
    /// Gives the board a verdict on the kernel with this number and symbol.
    pub judge: extern "C" fn(u32, Lent<u8>),
    /// Whether any launch is to be counted now.
    pub is_counting: extern "C" fn() -> bool,
    /// The group that the calling thread's launch is to have, or [`Self::NO_GROUP`].
    pub choose: extern "C" fn(LaunchedOn) -> u32,
    /// The calling thread's launch has got the bracket with this number, for that group.
    pub launched: extern "C" fn(LaunchedOn, u16, u32),
    /// A bracket has come back.
    pub counted: extern "C" fn(&LentCounts),
    /// Kernels on that device, or on [`Self::ANY_DEVICE`], have had no bracket.
    pub missed: extern "C" fn(u32, Miss),
    /// Counting has stopped: no bracket will come back, and the GPUs' places are vacant again.
    pub closed: extern "C" fn(),
    /// Says why counting fails, in a sentence for the user.
    pub explain: extern "C" fn(Lent<u8>),
}

impl Listener {
    /// The launch is not to be counted.
    pub const NO_GROUP: u32 = u32::MAX;
    /// The device is not known.
    pub const ANY_DEVICE: u32 = u32::MAX;
}
