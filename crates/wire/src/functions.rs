//! How a recorder has the agent put probes into CPU functions, and what their hits say.
//!
//! The recorder works out each jump and its trampoline, and sends them as [`Order`]s. The agent only
//! writes them, and takes the jumps out again at the end. Trampolines stay for good, as a thread may
//! be in one, and the agent keeps a table of them for later recordings to use again.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::STUB_BYTES;

/// How many sites a process can have patched in its life, and how many functions in one recording.
pub const MAX_PATCHES: usize = 1 << 17;
/// How many places can call a function whose return is awaited.
pub const RETURN_COUNT: usize = 1 << 15;
/// How many pages of trampolines a process can have. Each may be a mapping, of which Linux allows 65,530.
pub const MAX_TRAMPOLINE_PAGES: usize = 1 << 13;
/// The size of a page.
pub const PAGE_BYTES: usize = 4096;
/// The length of the jump that goes into a function.
pub const JUMP_BYTES: usize = 5;
/// The room that each trampoline has.
pub const TRAMPOLINE_BYTES: usize = 64;
/// A trampoline's code comes after three words: the agent's entry, one more than the site's
/// address, and the patch's number below the size of the site's frame.
pub const TRAMPOLINE_HEAD_BYTES: usize = 24;
/// The slots below this are the six registers of integer arguments. Eight vector registers follow.
pub const FIRST_VECTOR_SLOT: usize = 6;
/// From this slot on they are the words above the return address.
pub const FIRST_STACK_SLOT: usize = 14;
/// How many slots there are.
pub const SLOT_COUNT: usize = 24;
/// How many slots one function's hits can carry.
pub const MAX_SLOTS: usize = 8;
/// How many words of the stack a hit carries for its callers.
pub const STACK_WORDS: usize = 1024;
/// How many orders go at once.
pub const ORDERS_AT_ONCE: usize = 512;

/// The first functions have a count for each of this many threads, which then share no cache line.
const STRIPES: usize = 64;
const STRIPED: usize = 256;

/// What a function's hits are to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    /// A bit for each slot whose word is sent.
    pub slots: u32,
    /// A bit for each of those words in turn, if what it points to is sent in its place.
    pub references: u8,
    /// Some of the constants below.
    pub flags: u8,
    /// The recorder's number for the function.
    pub function: u32,
}

impl Wanted {
    /// Each hit is sent as a [`Hit`], and not only counted.
    pub const HITS: u8 = 1;
    /// The call's return is sent too.
    pub const RETURNS: u8 = 2;
    /// A hit has a copy of the stack.
    pub const STACK: u8 = 4;
    /// Each hit is sent as a traced call, whose number is the function's above [`FUNCTION_COUNT`](crate::FUNCTION_COUNT).
    pub const CALLS: u8 = 8;
    /// The function is libc's or an allocator's, which the agent itself calls.
    pub const IS_LOW_LEVEL: u8 = 16;
    /// Only the hits that pass a [`Filter`] are wanted.
    pub const IS_FILTERED: u8 = 32;

    /// Whether it has any of these `flags`.
    #[inline]
    pub fn has(self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// All of it in one word.
    pub fn word(self) -> u64 {
        u64::from(self.slots)
            | u64::from(self.references) << SLOT_COUNT
            | u64::from(self.flags) << 32
            | u64::from(self.function) << 40
    }

    /// What has this `word`.
    #[inline]
    pub fn of(word: u64) -> Self {
        Self {
            slots: word as u32 % (1 << SLOT_COUNT),
            references: (word >> SLOT_COUNT) as u8,
            flags: (word >> 32) as u8,
            function: (word >> 40) as u32,
        }
    }
}

/// A test of one integer argument that a hit has to pass in order to be sent or counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// The argument's slot.
    pub slot: u8,
    /// The bits of that which count. With none, every hit passes.
    pub mask: u64,
    /// The least value that passes.
    pub low: u64,
    /// How many more do, going round from the highest value to zero.
    pub span: u64,
}

impl Filter {
    /// Whether a hit passes whose argument is in this `word`.
    #[inline]
    pub fn passes(self, word: u64) -> bool {
        word.wrapping_sub(self.low) & self.mask <= self.span
    }
}

/// One site that has been patched, as the agent's table has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Patch {
    /// The site's address.
    pub address: u64,
    /// Where its trampoline begins.
    pub trampoline: u64,
    /// The site's [`JUMP_BYTES`] without the jump.
    pub old: u64,
    /// The site's bytes with the jump.
    pub new: u64,
    /// The recorder knows by this whether the trampoline is the one that it needs.
    pub identity: u64,
}

impl Patch {
    /// How many words it takes. An entry of the agent's table begins with them.
    pub const WORDS: usize = 5;
    /// How many words an entry of the agent's table has.
    pub const ENTRY_WORDS: usize = 12;

    /// Its words.
    pub fn words(self) -> [u64; Self::WORDS] {
        [self.address, self.trampoline, self.old, self.new, self.identity]
    }

    /// The patch with these words.
    pub fn of([address, trampoline, old, new, identity]: [u64; Self::WORDS]) -> Self {
        Self { address, trampoline, old, new, identity }
    }
}

/// An order to put one jump in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Order {
    /// The patch's place in the agent's table.
    pub number: u32,
    /// The jump.
    pub patch: Patch,
    /// What its hits do.
    pub wanted: Wanted,
    /// Which hits do that.
    pub filter: Filter,
    /// Its trampoline. It is ignored if the table has the patch already.
    pub code: [u64; TRAMPOLINE_BYTES / 8],
}

/// How an order went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The site is not in a loaded library, or has other bytes than its file.
    Changed,
    /// The jump is in.
    Placed,
    /// The trampoline's page could not be mapped.
    NoRoom,
    /// The system does not let code be changed.
    Denied,
}

/// An [`Order`] in shared memory, with its [`Outcome`].
#[repr(C)]
pub struct OrderCell {
    outcome: AtomicU64,
    head: [AtomicU64; 5],
    patch: [AtomicU64; Patch::WORDS],
    code: [AtomicU64; TRAMPOLINE_BYTES / 8],
}

/// Stores `words` in as many `cells`.
pub fn store<const N: usize>(cells: &[AtomicU64; N], words: [u64; N]) {
    cells.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
}

/// What `cells` hold.
#[inline]
pub fn load<const N: usize>(cells: &[AtomicU64; N]) -> [u64; N] {
    cells.each_ref().map(|cell| cell.load(Relaxed))
}

impl OrderCell {
    /// Writes the order.
    pub fn set(&self, Order { number, patch, wanted, filter, code }: Order) {
        let Filter { slot, mask, low, span } = filter;
        store(
            &self.head,
            [u64::from(number) | u64::from(slot) << 32, wanted.word(), mask, low, span],
        );
        store(&self.patch, patch.words());
        store(&self.code, code);
        self.set_outcome(Outcome::Changed);
    }

    /// Reads it.
    pub fn get(&self) -> Order {
        let [first, wanted, mask, low, span] = load(&self.head);
        let (patch, filter) =
            (Patch::of(load(&self.patch)), Filter { slot: (first >> 32) as u8, mask, low, span });
        Order {
            number: first as u32,
            patch,
            wanted: Wanted::of(wanted),
            filter,
            code: load(&self.code),
        }
    }

    /// Says how it went.
    pub fn set_outcome(&self, outcome: Outcome) {
        self.outcome.store(outcome as u64, Relaxed);
    }

    /// How it went.
    pub fn outcome(&self) -> Outcome {
        let word = self.outcome.load(Relaxed);
        let all = [Outcome::Placed, Outcome::NoRoom, Outcome::Denied];
        all.into_iter().find(|&outcome| outcome as u64 == word).unwrap_or(Outcome::Changed)
    }
}

/// The shared state of probes in functions.
#[repr(C)]
pub struct FunctionBoard {
    /// 1 if any are wanted. Whoever makes the arena writes it, before tracing begins.
    pub is_wanted: AtomicU32,
    /// 1 if the program is to wait patiently for them as it loads a library.
    pub is_awaited: AtomicU32,
    /// It goes up for as long as the recorder is neither stopped nor starved.
    pub heartbeat: AtomicU32,
    /// A futex, which the agent raises when libraries have come or gone.
    pub loads: AtomicU32,
    /// The value of that for which the recorder has placed all probes.
    pub loads_seen: AtomicU32,
    /// How many libraries the process has unloaded.
    pub unloads: AtomicU32,
    /// 1 if a library has run before its probes were in.
    pub was_late: AtomicU32,
    /// 1 if the process has forked.
    pub has_forked: AtomicU32,
    /// A futex, which the recorder raises when it has written orders, or [`Self::loads_seen`].
    pub news: AtomicU32,
    /// How many orders wait. The agent makes it 0 when they are done, and wakes it as a futex.
    pub pending: AtomicU32,
    /// How many entries of the agent's table may be in use.
    pub patches: AtomicU32,
    /// The address of that table.
    pub table: AtomicU64,
    /// The address that trampolines call, or 0 until the agent has started.
    pub entry: AtomicU64,
    /// Where libc's code and the loader's begin and end.
    pub low_level: [[AtomicU64; 2]; 2],
    /// Where the stubs are that functions return to.
    pub return_stubs: AtomicU64,
    /// The orders.
    pub orders: [OrderCell; ORDERS_AT_ONCE],
    /// The address that each return stub goes on to, or 0.
    pub returns: [AtomicU64; RETURN_COUNT],
    striped_counts: [[AtomicU64; STRIPED]; STRIPES],
    counts: [AtomicU64; MAX_PATCHES],
}

impl FunctionBoard {
    /// Counts a hit that is not sent, by the thread that has this `ring`.
    #[inline]
    pub fn count(&self, function: u32, ring: usize) {
        let striped =
            self.striped_counts.get(ring % STRIPES).and_then(|it| it.get(function as usize));
        if let Some(count) = striped.or(self.counts.get(function as usize)) {
            count.fetch_add(1, Relaxed);
        }
    }

    /// How many hits of a function have not been sent.
    pub fn unsent(&self, function: usize) -> u64 {
        let striped = self.striped_counts.iter().filter_map(|stripe| stripe.get(function));
        let cells = striped.chain(self.counts.get(function));
        cells.fold(0, |sum, cell| sum.wrapping_add(cell.load(Relaxed)))
    }

    /// The address that a return to `address` goes on to, if that is in a return stub.
    pub fn caller(&self, address: u64) -> Option<u64> {
        let place = address.wrapping_sub(self.return_stubs.load(Relaxed)) / STUB_BYTES;
        Some(self.returns.get(place as usize)?.load(Relaxed)).filter(|&caller| caller != 0)
    }
}

/// A probed function has been called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hit<'a> {
    /// As [`Wanted::function`].
    pub function: u32,
    /// Tells the call's return address from the thread's others.
    pub frame: u32,
    /// Whether the probed function that had the frame jumped here, and so returns with this one.
    pub is_jumped_to: bool,
    /// When, on the arena's [`Clock`](crate::Clock).
    pub time: u64,
    /// The return address.
    pub caller: u64,
    /// The word of each slot that is wanted. With [`Wanted::STACK`], the site's stack pointer and frame
    /// pointer follow, and then the stack from there up.
    pub words: &'a [u64],
}

impl<'a> Hit<'a> {
    /// A number of up to 40 bits, and the words that precede [`Self::words`].
    #[inline]
    pub fn head(&self) -> (u64, [u64; 3]) {
        let frame = u64::from(self.frame) | u64::from(self.is_jumped_to) << 32;
        (self.function.into(), [frame, self.time, self.caller])
    }

    pub(crate) fn decode(number: u64, words: &'a [u64]) -> Option<Self> {
        let (&[frame, time, caller], words) = words.split_first_chunk()?;
        let is_jumped_to = frame >> 32 != 0;
        Some(Self {
            function: number as u32,
            frame: frame as u32,
            is_jumped_to,
            time,
            caller,
            words,
        })
    }
}
