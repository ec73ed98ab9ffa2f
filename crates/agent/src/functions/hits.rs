//! Hits and returns of every kind. This can run anywhere in the program, so nothing here may touch
//! `errno`, take a lock or call libc's string functions.

use core::arch::asm;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use latchprof_wire::functions::{
    FIRST_STACK_SLOT, FIRST_VECTOR_SLOT, FunctionBoard, Hit, MAX_SLOTS, STACK_WORDS, Wanted, load,
};
use latchprof_wire::{Event, FUNCTION_COUNT, RING_COUNT};

use super::side_stack::{self, Origin};
use super::stubs::{self, Saved};
use super::table::{self, Entry};
use crate::calls::{self, frame_name};
use crate::pages::Pages;
use crate::writer::{self, Output, Writer};
use crate::{libraries, markers, own_imports, recording, session, signals, threads, watcher};

const RED_ZONE_BYTES: usize = 128;
/// How far the word with the patch's number is before the trampoline's return address.
const NUMBER_BEFORE_RETURN: usize = 19;

/// Room for each thread to copy its stack to.
// SAFETY: they are atomic integers.
pub static STACK_COPIES: Pages<[[AtomicU64; STACK_WORDS]; RING_COUNT]> = unsafe { Pages::new() };
/// Whether this is a forked child whose inherited jumps have yet to be ordered again.
pub static NEEDS_PROBES: AtomicBool = AtomicBool::new(false);

/// A call, as it is at the function's site.
pub struct Call<'a> {
    saved: &'a Saved,
    stack_pointer: usize,
    /// Where its return address is.
    slot: *mut u64,
}

impl<'a> Call<'a> {
    /// The call for which the entry stub has `saved` the registers, and its patch.
    #[inline(always)]
    pub fn of(saved: &'a Saved) -> Option<(Self, &'static Entry)> {
        let address = saved.return_address as usize - NUMBER_BEFORE_RETURN;
        // SAFETY: only trampolines call the entry, and that is a word of the trampoline's head.
        let word = unsafe { ptr::with_exposed_provenance::<u64>(address).read() };
        let entry = table::get(word as u32).filter(|_| !session::is_forking())?;
        let stack_pointer = ptr::from_ref(saved).addr() + size_of::<Saved>() + RED_ZONE_BYTES;
        let slot = ptr::with_exposed_provenance_mut(stack_pointer + (word >> 32) as usize);
        Some((Self { saved, stack_pointer, slot }, entry))
    }

    #[inline(always)]
    pub fn return_address(&self) -> u64 {
        // SAFETY: the recorder has worked out the size of the frame at the site.
        unsafe { self.slot.read_volatile() }
    }

    /// The address that it has to return to for what is `wanted`, if there is room for a stub.
    #[inline(always)]
    pub fn detour(&self, wanted: Wanted, board: &FunctionBoard) -> Option<u64> {
        let caller = self.return_address();
        match wanted.has(Wanted::RETURNS) && !stubs::is_in_return_stub(caller) {
            true => stubs::return_stub(caller, board),
            false => Some(caller),
        }
    }

    /// # Safety
    /// `address` is from [`Self::detour`].
    #[inline(always)]
    pub unsafe fn return_to(&self, address: u64) {
        // SAFETY: a stub goes on to the address that the slot had.
        unsafe { self.slot.write_volatile(address) }
    }

    /// Its hit, with no time or words yet.
    #[inline(always)]
    pub fn hit(&self, function: u32) -> Hit<'static> {
        let (caller, frame) = (self.return_address(), frame_name(self.slot.addr()));
        let is_jumped_to = stubs::is_in_return_stub(caller);
        Hit { function, frame, is_jumped_to, time: 0, caller: stubs::caller(caller), words: &[] }
    }

    #[inline(always)]
    pub fn in_register(&self, slot: usize) -> Option<u64> {
        let in_vector = || Some(self.saved.vectors.get(slot - FIRST_VECTOR_SLOT)?[0]);
        self.saved.arguments.get(slot).copied().or_else(in_vector)
    }

    #[inline(always)]
    fn argument(&self, slot: usize, tid: u32) -> u64 {
        // The function may have no such argument, and its stack may end there.
        let on_stack = || read_word(self.slot.addr() + 8 * (1 + slot - FIRST_STACK_SLOT), tid);
        self.in_register(slot).unwrap_or_else(on_stack)
    }
}

/// The word at `address`, with zeros for what is not mapped.
#[inline(always)]
fn read_word(address: usize, tid: u32) -> u64 {
    let word = [AtomicU64::new(0)];
    read_memory(&word, address, tid);
    word[0].load(Relaxed)
}

/// Copies the memory at `address` as far as it goes, and returns how many words that is.
#[inline(never)]
fn read_memory(to: &[AtomicU64], address: usize, tid: u32) -> usize {
    let (local, remote) =
        ([to.as_ptr().expose_provenance(), size_of_val(to)], [address, size_of_val(to)]);
    let result: isize;
    // SAFETY: the kernel checks the source, and writes only `to`. libc's wrapper would set `errno`.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") libc::SYS_process_vm_readv as isize => result,
            in("rdi") tid as usize, in("rsi") &raw const local, in("rdx") 1_usize,
            in("r10") &raw const remote, in("r8") 1_usize, in("r9") 0_usize,
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
    }
    result.max(0) as usize / 8
}

/// Has a forked child join the recording, unless that could deadlock here.
#[cold]
#[inline(never)]
fn resume_after_fork(wanted: Wanted) {
    fn resume(&Origin { blocked, stack_pointer, .. }: &Origin) {
        threads::keeping_errno(|| {
            // Joining starts a thread, which allocates.
            let is_safe = !signals::was_in_handler(blocked, stack_pointer)
                && !own_imports::has_allocator_in_program();
            if is_safe && NEEDS_PROBES.swap(false, Relaxed) && session::is_recording() {
                super::await_probes();
            }
        });
    }
    if !wanted.has(Wanted::IS_LOW_LEVEL)
        && (recording::is_active() || session::is_forked_with_hooks())
    {
        side_stack::run(resume);
    }
}

/// A writer for a thread that has none, unless it may be past the point at which it gives that back.
#[cold]
#[inline(never)]
fn new_writer(wanted: Wanted, caller: u64) -> Option<&'static Writer> {
    fn claim(_: &Origin) {
        if !writer::is_claiming_or_gone() {
            Writer::current();
        }
    }
    let is_in = |range: &[AtomicU64; 2]| matches!(load(range), [start, end] if (start..end).contains(&caller));
    // As libc takes a thread down, it calls only itself and the allocator.
    let may_be_ending = wanted.has(Wanted::IS_LOW_LEVEL) || own_imports::has_allocator_in_program();
    if !(may_be_ending && recording::current()?.arena().functions().low_level.iter().any(is_in)) {
        side_stack::run(claim);
    }
    Writer::claimed()
}

/// Whether the call is one that the agent makes for itself.
#[inline(always)]
pub fn is_agent_s(wanted: Wanted, caller: u64) -> bool {
    let thread = threads::handle();
    let is_direct = || {
        libraries::is_in_agent(caller)
            && !stubs::is_in_return_stub(caller)
            && calls::caller(caller) == caller
    };
    thread == watcher::handle()
        || thread == super::AWAITER.load(Relaxed)
        || wanted.has(Wanted::IS_LOW_LEVEL) && is_direct()
}

/// Runs when a thread has come to a site.
pub extern "C" fn on_hit(saved: &Saved) {
    let Some((call, entry)) = Call::of(saved) else { return };
    let (mut wanted, mut is_current) = entry.wanted();
    if !is_current && NEEDS_PROBES.load(Relaxed) && !is_agent_s(wanted, call.return_address()) {
        resume_after_fork(wanted);
        (wanted, is_current) = entry.wanted();
    }
    if !is_current || is_agent_s(wanted, call.return_address()) {
        return;
    }
    let writer = Writer::claimed().or_else(|| new_writer(wanted, call.return_address()));
    if writer.is_some_and(markers::is_paused_for) {
        return;
    }
    let writer = writer.filter(|writer| !writer.hazard.is_in_use());
    let is_done = writer.and_then(|writer| {
        writer.with_output(|out| {
            if !(wanted.has(Wanted::HITS | Wanted::CALLS)
                && send(&call, entry, wanted, writer, out))
            {
                out.arena.functions().count(wanted.function, writer.ring());
            }
        })
    });
    if is_done.is_none() {
        count_without_ring(wanted);
    }
}

#[cold]
#[inline(never)]
fn count_without_ring(wanted: Wanted) {
    recording::current().inspect(|it| it.arena().functions().count(wanted.function, 0));
}

/// Sends a hit and awaits its return, as far as that is wanted. Returns false if there is no room.
#[inline(always)]
fn send(call: &Call, entry: &Entry, wanted: Wanted, writer: &Writer, out: Output) -> bool {
    if wanted.has(Wanted::IS_FILTERED)
        && let filter = entry.filter()
        && !filter.passes(call.argument(filter.slot.into(), writer.tid()))
    {
        return true;
    }
    let stub = call.detour(wanted, out.arena.functions());
    // The other half of the ring is left to returns, and to the thread's other events.
    let Some((stub, ring)) = stub.zip(out.ring_if_half_empty()) else { return false };
    let hit @ Hit { frame, is_jumped_to, .. } = call.hit(wanted.function);
    if wanted.has(Wanted::HITS) {
        let (mut words, mut count, mut slots) = ([0; MAX_SLOTS + 2], 0, wanted.slots);
        while let Some(word) = words.get_mut(count).filter(|_| slots != 0) {
            *word = call.argument(slots.trailing_zeros() as usize, writer.tid());
            if u32::from(wanted.references) >> count & 1 == 1 {
                *word = read_word(*word as usize, writer.tid());
            }
            (count, slots) = (count + 1, slots & (slots - 1));
        }
        let mut stack = &[][..];
        if wanted.has(Wanted::STACK)
            && let Some([stack_pointer, frame_pointer, ..]) = words.get_mut(count..)
        {
            (*stack_pointer, *frame_pointer, count) =
                (call.stack_pointer as u64, call.saved.rbp, count + 2);
            let room = STACK_COPIES
                .get()
                .and_then(|all| all.get(writer.ring()))
                .map_or(&[][..], |room| room);
            stack =
                room.get(..read_memory(room, call.stack_pointer, writer.tid())).unwrap_or_default();
        }
        let hit = Hit { time: out.now(), words: words.get(..count).unwrap_or_default(), ..hit };
        if !ring.push_hit(hit, stack) {
            return false;
        }
    }
    if wanted.has(Wanted::CALLS) {
        let (function, sequence) = (
            (FUNCTION_COUNT as u32 + wanted.function) as u16,
            writer.next_correlation().sequence(),
        );
        out.send(Event::Enter { function, sequence, frame, is_jumped_to, time: out.now() });
    }
    // SAFETY: it is the call's detour.
    unsafe { call.return_to(stub) };
    true
}

/// The return for which a stub has `saved` the registers.
#[inline(always)]
pub fn returned(saved: &Saved, time: u64) -> Event<'static> {
    let frame = frame_name((&raw const saved.return_address).addr());
    Event::Return { frame, time, result: [saved.rax, saved.vectors[0][0]] }
}

/// Runs when a probed function has returned to its stub.
pub extern "C" fn on_return(saved: &Saved) {
    let is_ready = |writer: &&Writer| !session::is_forking() && !writer.hazard.is_in_use();
    if let Some(writer) = Writer::claimed().filter(is_ready) {
        writer.with_output(|out| out.send(returned(saved, out.now())));
    }
}
