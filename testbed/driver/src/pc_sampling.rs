//! PC sampling on one GPU: the driver's session, and the trap handler's way into ROCr's buffers.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::address_space::{AddressSpace, View};
use crate::gpu::Signal;
use crate::kfd::Driver;
use crate::kfd::events::Events;

/// The executor is far slower than a GPU, so one instruction of one wave stands for this much.
const CYCLES_PER_INSTRUCTION: u64 = 1 << 16;
const MICROSECONDS_PER_INSTRUCTION: u64 = 32;

/// Offsets in ROCr's `pcs_sampling_data_t`, after which come its two buffers.
const CAPACITY: u64 = 8;
const FIRST_SIDE: u64 = 16;
const SIDE_BYTES: u64 = 16;
const HEADER_BYTES: u64 = 64;
const SAMPLE_BYTES: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// Its interval is in microseconds.
    HostTrap,
    /// Its interval is in cycles.
    Stochastic,
}

#[derive(Clone, Copy)]
pub struct Session {
    pub id: u32,
    pub method: Method,
    pub interval: u64,
}

#[derive(Default)]
struct State {
    /// The address that ROCr gave with its trap handler. It holds a pointer for each method.
    trap_memory: u64,
    session: Option<Session>,
}

#[derive(Default)]
pub struct PcSampler {
    /// The mean number of instructions from one sample to the next, or 0 while sampling is off.
    stride: AtomicU64,
    /// It is held while a sample is written, so none is written after a stop.
    state: Mutex<State>,
}

impl PcSampler {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_trap_memory(&self, address: u64) {
        self.state().trap_memory = address;
    }

    pub fn session(&self) -> Option<Session> {
        self.state().session
    }

    pub fn set_session(&self, session: Option<Session>) {
        self.switch(false);
        self.state().session = session;
    }

    /// Starts or stops the session, and returns whether that changed anything.
    pub fn switch(&self, is_on: bool) -> bool {
        let state = self.state();
        let stride = state.session.filter(|_| is_on).map_or(0, |session| {
            let per_instruction = match session.method {
                Method::HostTrap => MICROSECONDS_PER_INSTRUCTION,
                Method::Stochastic => CYCLES_PER_INSTRUCTION,
            };
            (session.interval / per_instruction).max(1)
        });
        self.stride.swap(stride, Relaxed) != stride
    }

    #[inline]
    pub fn stride(&self) -> u64 {
        self.stride.load(Relaxed)
    }

    /// Does what the trap handler does with the sample that `make` gives. A fault aborts.
    pub fn deliver(&self, make: impl FnOnce(Method) -> [u64; 8]) {
        let state = self.state();
        if let Some(session) = state.session.filter(|_| self.stride() != 0)
            && let Some(driver) = Driver::current()
        {
            let pointer = state.trap_memory + 8 * session.method as u64;
            write(pointer, make(session.method), &driver.space, &driver.events)
                .unwrap_or_else(|fault| panic!("testbed: {fault}, in the trap handler"));
        }
    }
}

fn write(
    pointer: u64,
    sample: [u64; 8],
    space: &AddressSpace,
    events: &Events,
) -> Result<(), String> {
    let mut memory = View::new(space);
    let header = u64::from_le_bytes(memory.read(pointer)?);
    let cursor = memory.atomic::<AtomicU64>(header)?.fetch_add(1, SeqCst);
    let (side, index) = (cursor >> 63, cursor & u64::MAX >> 1);
    let capacity = u64::from(memory.read_word(header + CAPACITY)?);
    if index >= capacity {
        return Ok(());
    }
    let address = header + HEADER_BYTES + (side * capacity + index) * SAMPLE_BYTES;
    let place = memory.locate(address, SAMPLE_BYTES as usize)?;
    // SAFETY: the bytes are mapped, and the cursor has given them to this sample alone.
    unsafe { place.cast::<[u64; 8]>().write_unaligned(sample) };

    // Each side has a count of written samples, a watermark, and a signal for reaching that.
    let side = header + FIRST_SIDE + side * SIDE_BYTES;
    let written = memory.atomic::<AtomicU32>(side)?.fetch_add(1, SeqCst) + 1;
    if written == memory.read_word(side + 4)? {
        // SAFETY: ROCr keeps the signal until it destroys the session, which it stops first.
        let signal = unsafe { Signal::from_handle(u64::from_le_bytes(memory.read(side + 8)?)) };
        signal.ok_or("a buffer of samples has no signal")?.raise(0, events);
    }
    Ok(())
}
