//! Putting jumps into loaded libraries, and taking them out. All of it runs under the agent's lock, so
//! no child is forked while a gate is shut.

use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use latchprof_wire::functions::{
    FunctionBoard, JUMP_BYTES, Order, OrderCell, Outcome, Patch, Wanted,
};
use latchprof_wire::futex;

use super::code::{Changes, Writable, bytes_at};
use super::pages::Trampolines;
use super::{hits, side_stack, table};
use crate::libraries;
use crate::lock::Guard;

/// Gives each of `items` whose site is in a loaded library and has the bytes `from` the bytes `to`, and
/// tells `note` how that went. Libraries are not unloaded meanwhile.
fn change<T>(
    items: impl Iterator<Item = (T, Patch)> + Clone,
    from_and_to: fn(Patch) -> (u64, u64),
    note: impl Fn(T, Outcome),
) {
    libraries::named(b"", |image| {
        for segment in image.segments().filter(|segment| segment.is_code()) {
            let (start, end) = (segment.range.start.0, segment.range.end.0);
            let is_in_it = |(_, patch): &(T, Patch)| {
                (start..end.saturating_sub(JUMP_BYTES as u64 - 1)).contains(&patch.address)
            };
            let mut inside = items.clone().filter(is_in_it).peekable();
            if inside.peek().is_none() {
                continue;
            }
            // SAFETY: the loader has mapped the segment as code, and holds it.
            let writable =
                (!segment.is_data()).then(|| unsafe { Writable::new(start..end) }).flatten();
            let mut changes = Changes::default();
            for (item, patch) in inside {
                // SAFETY: the site is in the segment, and a patch changes the bytes of one instruction.
                note(
                    item,
                    match (unsafe { bytes_at(patch.address) }, from_and_to(patch)) {
                        (found, (_, to)) if found == to => Outcome::Placed,
                        _ if writable.is_none() => Outcome::Denied,
                        (found, (from, _)) if found != from => Outcome::Changed,
                        (_, (_, to)) => {
                            // SAFETY: as above, and `changes` is dropped before `writable`.
                            unsafe { changes.set(patch.address, to) };
                            Outcome::Placed
                        }
                    },
                );
            }
        }
    });
}

/// Runs `work` with no signal handler able to come to a gate that this thread has yet to open.
fn without_signals(work: impl FnOnce()) {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled in before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        work();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
    }
}

/// Gives an order its trampoline and its entry.
fn prepare(order: &Order, trampolines: &mut Trampolines) -> Result<(), Outcome> {
    let entry = table::entry(order.number).ok_or(Outcome::NoRoom)?;
    side_stack::prepare();
    if order.wanted.has(Wanted::STACK) {
        hits::STACK_COPIES.get_or_map();
    }
    if entry.patch().address == 0 {
        trampolines.write(order.patch.trampoline, order.code)?;
    } else if entry.patch() != order.patch {
        return Err(Outcome::Changed);
    }
    entry.set(order);
    entry.is_in.store(1, Relaxed);
    Ok(())
}

/// Carries out the orders that are waiting.
pub fn carry_out(_: &Guard, board: &FunctionBoard) {
    let cells = board.orders.get(..board.pending.load(Acquire) as usize).unwrap_or_default();
    if cells.is_empty() {
        return;
    }
    let mut trampolines = Trampolines::default();
    for cell in cells {
        cell.set_outcome(prepare(&cell.get(), &mut trampolines).err().unwrap_or(Outcome::Changed));
    }
    drop(trampolines);
    // What goes in is what the table has, which the recorder cannot change meanwhile.
    let prepared = cells.iter().filter_map(|cell: &OrderCell| {
        let order = cell.get();
        let entry = table::get(order.number).filter(|entry| entry.wanted().1)?;
        Some((cell, entry.patch())).filter(|(_, patch)| *patch == order.patch)
    });
    without_signals(|| change(prepared, |it| (it.old, it.new), OrderCell::set_outcome));
    table::describe(board);
    board.pending.store(0, Release);
    futex::wake(&board.pending);
}

/// Gives every site its own bytes back.
pub fn take_all_out() {
    let patched = table::all().filter(|entry| entry.is_in.load(Relaxed) == 1);
    if patched.clone().next().is_some() {
        let patches = patched.clone().map(|entry| ((), entry.patch()));
        without_signals(|| change(patches, |it| (it.new, it.old), |(), _| {}));
        patched.for_each(|entry| entry.is_in.store(0, Relaxed));
    }
}
