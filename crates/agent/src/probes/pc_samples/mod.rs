//! ROCr's sessions of PC sampling, one for each GPU. The recorder starts them and takes their
//! samples by requests, and they end with the recording or the process.

mod api;
mod overrun;
pub mod queue;

use core::ptr;

use arrayvec::ArrayVec;
use latchprof_wire::{SamplingMethod, SamplingObstacle, SamplingOffer};

use self::api::Pcs;
use super::hsa::{INVALID_ARGUMENT, OUT_OF_RESOURCES, Result, check};

/// What ROCr is told to buffer. Each of its two buffers on the GPU has half of this.
const BUFFER_BYTES: usize = 384 << 10;
/// Room for one sample on each side, which is the least that ROCr takes.
const LEAST_BUFFER_BYTES: usize = 128;
const MOST_GPUS: usize = 64;

#[derive(Clone, Copy)]
struct Session {
    pcs: Pcs,
    agent: u64,
    handle: u64,
}

impl Session {
    fn create(pcs: Pcs, agent: u64, method: u32, interval: u64, bytes: usize) -> Result<Self> {
        let (node, mut handle) = (pcs.node_of(agent) as usize, 0);
        let node = ptr::without_provenance_mut(node);
        let unit = method;
        // SAFETY: the agent is live, the callback is never unloaded, and the handle has room.
        check(unsafe {
            let create = pcs.functions.create;
            create(agent, method, unit, interval, 0, bytes, queue::receive, node, &raw mut handle)
        })?;
        Ok(Self { pcs, agent, handle })
    }

    /// Has the runtime deliver all that it holds.
    ///
    /// Each flush swaps the two buffers on the GPU. ROCr's own thread waits for the one that was in
    /// use before, so that one has to be in use again afterwards.
    fn flush(self) -> Result<()> {
        // SAFETY: the session has not been destroyed.
        (0..2).try_for_each(|_| check(unsafe { (self.pcs.functions.flush)(self.handle) }))
    }

    fn start(self) -> Result<()> {
        // ROCr remembers which buffer an earlier session ended on, while the GPU always begins with
        // the first. If they differ, a flush waits for ever for samples in the wrong one. With no
        // samples yet there is nothing to wait for, and a flush makes the two agree.
        self.flush()?;
        // SAFETY: the session has not been destroyed.
        check(unsafe { (self.pcs.functions.start)(self.handle) })
    }

    fn destroy(self) {
        // SAFETY: the session is not used again.
        unsafe { (self.pcs.functions.destroy)(self.handle) };
    }
}

/// The sessions that are running.
pub struct Sessions(ArrayVec<Session, MOST_GPUS>);

/// Shows `visit` each way in which the GPU `agent` can be sampled.
pub fn each_offer(agent: u64, mut visit: impl FnMut(SamplingOffer)) -> Result<()> {
    let pcs = Pcs::find()?;
    pcs.each_offer(agent, |offer| {
        // An older runtime lists the driver's stochastic method, and crashes on its first flush.
        if offer.method == SamplingMethod::HostTrap as u32 || pcs.is_rocm_7() {
            visit(offer);
        }
    });
    Ok(())
}

impl Sessions {
    pub const NONE: Self = Self(ArrayVec::new_const());

    /// Starts to sample the GPU `agent`, and returns the process's number for its node.
    pub fn start(&mut self, agent: u64, method: u32, interval: u64) -> Result<u64> {
        // A runtime that is asked for what it does not offer may abort the program.
        let mut is_offered = false;
        each_offer(agent, |offer| is_offered |= (offer.method, offer.unit) == (method, method))?;
        if !is_offered || self.0.is_full() || self.0.iter().any(|session| session.agent == agent) {
            return Err(INVALID_ARGUMENT);
        }
        let pcs = Pcs::find()?;
        if !pcs.is_in_reach_of_cpu(agent) {
            return Err(SamplingObstacle::SmallBar as u32);
        }
        queue::open().ok_or(OUT_OF_RESOURCES)?;
        let create = |bytes| Session::create(pcs, agent, method, interval, bytes);
        let session = if pcs.is_rocm_7() {
            create(BUFFER_BYTES)?
        } else {
            // The first session makes queues, whose memory must not come between guard and buffer.
            create(LEAST_BUFFER_BYTES)?.destroy();
            overrun::guarded(pcs, agent, BUFFER_BYTES, || create(BUFFER_BYTES))?
        };
        session.start().inspect_err(|_| session.destroy())?;
        _ = self.0.try_push(session);
        Ok(pcs.node_of(agent).into())
    }

    /// Brings all samples so far into the queue.
    pub fn flush(&self) -> Result<()> {
        self.0.iter().try_for_each(|session| session.flush())
    }

    /// Ends every session. Its last samples stay in the queue.
    pub fn stop(&mut self) {
        while let Some(session) = self.0.pop() {
            // SAFETY: the session has not been destroyed.
            unsafe { (session.pcs.functions.stop)(session.handle) };
            // This also waits for any wave that is still writing to the buffers.
            _ = session.flush();
            session.destroy();
        }
    }
}
