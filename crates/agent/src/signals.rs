//! Telling whether this thread is running a signal handler, where it must not start a thread.

use core::mem::zeroed;
use core::ptr;

use crate::threads;

const SIGNALS: core::ops::RangeInclusive<i32> = 1..=64;
/// A handler is taken to use less of the stack than this.
const SEARCHED_BYTES: usize = 128 << 10;

/// Whether a handler is running, or may be. The kernel blocks a signal while its handler runs, and
/// puts a frame on the stack. Neither alone will do: programs block signals, and old frames linger.
pub fn is_in_handler() -> bool {
    // SAFETY: zeros are valid for both structures, and the calls only fill them in.
    let restorer = unsafe {
        let mut blocked = zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &raw mut blocked);
        SIGNALS.into_iter().find_map(|signal| {
            let mut action: libc::sigaction = zeroed();
            libc::sigaction(signal, ptr::null(), &raw mut action);
            let is_handled = action.sa_sigaction > libc::SIG_IGN;
            let may_be_running = libc::sigismember(&raw const blocked, signal) == 1
                || action.sa_flags & libc::SA_NODEFER != 0;
            action.sa_restorer.filter(|_| is_handled && may_be_running)
        })
    };
    restorer.is_some_and(|restorer| has_signal_frame(restorer as usize))
}

/// Whether the stack above this function has a signal frame that returns to `restorer`.
fn has_signal_frame(restorer: usize) -> bool {
    /// A frame begins with the restorer, the flags of its context, and a null link.
    const BEGINNING_WORDS: usize = 3;
    const WORDS: usize = 64;
    let mut words = [0_usize; WORDS];
    let (start, bytes) = ((&raw const words).addr(), size_of_val(&words));
    let step = (WORDS - BEGINNING_WORDS) * size_of::<usize>();
    for address in (start + bytes..start + SEARCHED_BYTES).step_by(step) {
        // SAFETY: `words` has that length.
        if unsafe { threads::read_memory(words.as_mut_ptr().cast(), address, bytes) } == 0 {
            return false;
        }
        if words
            .array_windows()
            .any(|&[first, flags, link]| first == restorer && matches!(flags, 6 | 7) && link == 0)
        {
            return true;
        }
    }
    false
}
