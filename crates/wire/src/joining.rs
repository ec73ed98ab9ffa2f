//! How a launched process joins its recording, without ever waiting for the recorder.
//!
//! The agent takes its [`LaunchSettings`] from the environment, makes its own arena, and begins to trace.
//! It sends the arena to the recorder's socket with a [`Greeting`], and expects no answer.

use core::ffi::CStr;

use crate::Clock;

/// Names the recorder's abstract socket. The end of the name holds the [`LaunchSettings`].
pub const RECORDER_VARIABLE: &CStr = c"LATCHPROF_RECORDER_V3";

/// The bits of the settings are added to this digit, three at a time.
const NO_SETTINGS: u8 = b'0';

/// What a launched agent has to know before the recorder has seen it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchSettings {
    /// The clock that calls are timed on.
    pub clock: Clock,
    /// Whether known libraries are traced only where a pattern says so.
    pub omits_known: bool,
    /// Whether Kokkos is left alone.
    pub omits_kokkos: bool,
    /// Whether PyTorch is left alone.
    pub omits_operators: bool,
    /// Whether nothing is traced until the program resumes the profiler.
    pub starts_paused: bool,
    /// Whether kernels get probes.
    pub is_probed: bool,
    /// Whether hardware counters are collected.
    pub is_counted: bool,
    /// Whether CPU functions get the user's probes.
    pub has_function_probes: bool,
    /// Whether processes other than the recorder's own child stay out.
    pub omits_children: bool,
    /// Whether the job's control group has too little memory left for a full arena.
    pub is_short_of_memory: bool,
}

impl LaunchSettings {
    /// The settings as four letters, for the end of the socket's name.
    pub fn letters(self) -> [u8; 4] {
        let letter =
            |[a, b, c]: [bool; 3]| NO_SETTINGS + u8::from(a) + 2 * u8::from(b) + 4 * u8::from(c);
        [
            letter([self.has_function_probes, false, false]),
            letter([self.omits_kokkos, self.omits_operators, self.is_counted]),
            letter([self.clock == Clock::Tsc, self.omits_known, self.starts_paused]),
            letter([self.is_probed, self.omits_children, self.is_short_of_memory]),
        ]
    }

    /// The settings at the end of the socket's `name`.
    pub fn of(name: &[u8]) -> Option<Self> {
        let bits = |letter: u8| [1, 2, 4].map(|bit| letter.wrapping_sub(NO_SETTINGS) & bit != 0);
        let [[has_function_probes, ..], [omits_kokkos, omits_operators, is_counted], first, second] =
            name.last_chunk()?.map(bits);
        let [is_tsc, omits_known, starts_paused] = first;
        let [is_probed, omits_children, is_short_of_memory] = second;
        let clock = if is_tsc { Clock::Tsc } else { Clock::Boottime };
        Some(Self {
            clock,
            omits_known,
            omits_kokkos,
            omits_operators,
            starts_paused,
            is_probed,
            is_counted,
            has_function_probes,
            omits_children,
            is_short_of_memory,
        })
    }
}

/// The agent's one message. Unless it names an obstacle, the arena's descriptor comes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    /// When tracing began, on `CLOCK_BOOTTIME`.
    pub start_ns: u64,
    /// Why tracing did not begin, if it did not.
    pub obstacle: Option<Obstacle>,
}

/// The limit that left a process no room for an arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The limit on address space, `ulimit -v`.
    AddressSpace = 1,
    /// The limit on a file's size, `ulimit -f`, which applies to shared memory too.
    FileSize = 2,
    /// The limit on memory of the process's control group.
    Memory = 3,
    /// Another limit, such as that on open files.
    Other = 4,
}

impl Greeting {
    /// The greeting as it is sent.
    pub fn words(self) -> [u64; 2] {
        [self.start_ns, self.obstacle.map_or(0, |obstacle| obstacle as u64)]
    }

    /// The greeting that was sent as these words.
    pub fn of([start_ns, obstacle]: [u64; 2]) -> Self {
        let all = [Obstacle::AddressSpace, Obstacle::FileSize, Obstacle::Memory, Obstacle::Other];
        let obstacle = all.into_iter().find(|&known| known as u64 == obstacle);
        Self { start_ns, obstacle }
    }
}
