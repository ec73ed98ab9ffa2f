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
    // SAFETY: zeros are a valid set, which the call only fills in. Its first word has all of Linux's signals.
    let blocked = unsafe {
        let mut blocked: libc::sigset_t = zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &raw mut blocked);
        (&raw const blocked).cast::<u64>().read()
    };
    was_in_handler(blocked, (&raw const blocked).addr())
}

/// Like [`is_in_handler`], for when the thread had a bit in `blocked` for each signal, and was at `stack_pointer`.
pub fn was_in_handler(blocked: u64, stack_pointer: usize) -> bool {
    // SAFETY: zeros are a valid action, which the call only fills in.
    let restorer = unsafe {
        SIGNALS.into_iter().find_map(|signal| {
            let mut action: libc::sigaction = zeroed();
            libc::sigaction(signal, ptr::null(), &raw mut action);
            let is_handled = action.sa_sigaction > libc::SIG_IGN;
            let may_be_running =
                blocked >> (signal - 1) & 1 == 1 || action.sa_flags & libc::SA_NODEFER != 0;
            action.sa_restorer.filter(|_| is_handled && may_be_running)
        })
    };
    restorer.is_some_and(|restorer| has_signal_frame(restorer as usize, stack_pointer))
}

/// Whether the stack above `start` has a signal frame that returns to `restorer`.
fn has_signal_frame(restorer: usize, start: usize) -> bool {
    /// A frame begins with the restorer, the flags of its context, and a null link.
    const BEGINNING_WORDS: usize = 3;
    const WORDS: usize = 64;
    let mut words = [0_usize; WORDS];
    let bytes = size_of_val(&words);
    let step = (WORDS - BEGINNING_WORDS) * size_of::<usize>();
    for address in (start..start + SEARCHED_BYTES).step_by(step) {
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
