//! A short cut for the commonest hits. The stubs leave the rest to [`hits`].
//!
//! Nothing here calls a function of Linux's convention, as the compiler would then save ten vector
//! registers at every hit.

use latchprof_wire::functions::{FIRST_VECTOR_SLOT, Hit, Wanted};

use super::hits::{self, Call};
use super::stubs::Saved;
use crate::writer::Writer;
use crate::{markers, recording, session, threads};

/// The slots of the registers that a stub has saved by now: six integers and six vectors.
const SAVED_SLOTS: u32 = (1 << (FIRST_VECTOR_SLOT + 6)) - 1;

/// Runs when a thread has come to a site, and returns whether it has dealt with the hit.
pub extern "win64" fn on_hit(saved: &Saved) -> bool {
    take_hit(saved).is_some()
}

/// Runs when a probed function has returned to its stub, and returns whether it has sent that.
pub extern "win64" fn on_return(saved: &Saved) -> bool {
    take_return(saved).is_some()
}

/// Counts the hit, or sends it with at most one register. Otherwise it leaves no trace.
#[inline(always)]
fn take_hit(saved: &Saved) -> Option<()> {
    let (call, entry) = Call::of(saved)?;
    let (wanted, is_current) = entry.wanted();
    let is_plain = !wanted.has(!(Wanted::HITS | Wanted::RETURNS))
        && wanted.references == 0
        && wanted.slots & !SAVED_SLOTS == 0
        && wanted.slots & wanted.slots.wrapping_sub(1) == 0;
    if !is_current || !is_plain || markers::was_ever_paused() || hits::is_agent_s(wanted, 0) {
        return None;
    }
    let writer = Writer::claimed_keeping_vectors()?;
    if !wanted.has(Wanted::HITS) {
        return recording::with_free_hazard(&writer.hazard, |arena| {
            arena.functions().count(wanted.function, writer.ring())
        });
    }
    writer.with_ready_ring(
        #[inline(always)]
        |arena, ring| {
            let stub = call.detour(wanted, arena.functions()).filter(|_| ring.is_half_empty())?;
            let hit = Hit { time: threads::ticks(), ..call.hit(wanted.function) };
            let is_sent = match wanted.slots {
                0 => ring.push_hit(hit, &[]),
                bit => {
                    let words = &[call.in_register(bit.trailing_zeros() as usize)?];
                    ring.push_hit(Hit { words, ..hit }, &[])
                }
            };
            // SAFETY: it is the call's detour.
            is_sent.then(|| unsafe { call.return_to(stub) })
        },
    )
}

#[inline(always)]
fn take_return(saved: &Saved) -> Option<()> {
    let writer = Writer::claimed_keeping_vectors().filter(|_| !session::is_forking())?;
    writer.with_ready_ring(
        #[inline(always)]
        |_, ring| ring.push_event(hits::returned(saved, threads::ticks())).then_some(()),
    )
}
