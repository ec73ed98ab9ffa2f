//! Finding the copies of NVTX in a running program. They export nothing, but each has a structure
//! in its data that begins with known numbers and holds pointers to its own fields.
//!
//! `tests/programs/cuda/layouts.c` holds these offsets against NVIDIA's headers.

use core::ptr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};

use latchprof_loaded_elf::{Image, ProcessAddress, Segment};

use super::calls::{CORE, FUNCTIONS, Function};
use crate::libraries::{self, Cursor, OwnMemory};

/// Places and values, in words: the sizes of two inner structures, and NVTX's version.
const SIGNATURE: [(u64, u64); 3] = [(1, 16), (3, 24), (4, 3)];
const INITIALISED: u32 = 2;
const FIRST_SLOT: u64 = 6;
const SLOTS: u64 = 64;
/// Where the lists of pointers to slots begin.
const CORE_LIST: u64 = FIRST_SLOT + SLOTS;
const DOMAIN_LIST: u64 = 121;
const WORDS: u64 = DOMAIN_LIST + 16;
/// More initialised data than this is tables of numbers or GPU code.
const MAX_SEARCHED_BYTES: u64 = 64 << 20;

static SEARCHED: Cursor = Cursor::new();
/// The addresses of the copies, and then zeros. Each is checked at each use: its library may be gone.
static FOUND: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];

/// Some words of a library's data, while the library is held.
#[derive(Clone, Copy)]
struct Globals(ProcessAddress);

impl Globals {
    fn within(data: &Segment, at: ProcessAddress) -> Option<Self> {
        let end = data.range.start + data.file_bytes;
        (data.is_data() && at >= data.range.start && at + WORDS * 8 <= end).then_some(Self(at))
    }

    fn word(&self, index: u64) -> &AtomicU64 {
        let address = (self.0 + index * 8).0 as usize;
        // SAFETY: `within` checked that all `WORDS` are in the data, and they are aligned.
        unsafe { AtomicU64::from_ptr(ptr::with_exposed_provenance_mut(address)) }
    }

    fn has_signature(&self) -> bool {
        SIGNATURE.iter().all(|&(index, value)| self.word(index).load(Relaxed) == value)
            && self.word(CORE_LIST + 1).load(Relaxed) == (self.0 + FIRST_SLOT * 8).0
    }

    fn slot(&self, function: &Function) -> Option<&AtomicU64> {
        let list = if function.module == CORE { CORE_LIST } else { DOMAIN_LIST };
        let address = self.word(list + u64::from(function.number)).load(Relaxed);
        let index = address.checked_sub(self.0.0)? / 8;
        (FIRST_SLOT..CORE_LIST).contains(&index).then(|| self.word(index))
    }

    /// Before its first use a copy has yet to empty its slots, and afterwards never touches them.
    fn is_unused(&self) -> bool {
        self.word(0).load(Relaxed) as u32 == INITIALISED
            && (FIRST_SLOT..CORE_LIST).all(|index| self.word(index).load(Relaxed) == 0)
    }
}

fn search(image: &Image<OwnMemory>) {
    for data in
        image.segments().filter(|data| data.is_data() && data.file_bytes <= MAX_SEARCHED_BYTES)
    {
        let places = (data.range.start.0.next_multiple_of(8)..).step_by(8).map(ProcessAddress);
        for found in
            places.map_while(|at| Globals::within(&data, at)).filter(Globals::has_signature)
        {
            let is_free = |cell: &&AtomicU64| [0, found.0.0].contains(&cell.load(Relaxed));
            FOUND.iter().find(is_free).inspect(|cell| cell.store(found.0.0, Relaxed));
        }
    }
}

fn each_copy(visit: impl Fn(Globals)) {
    let found = || FOUND.iter().map(|cell| cell.load(Relaxed)).take_while(|&address| address != 0);
    if found().next().is_some() {
        libraries::named(b"", |image| {
            for data in image.segments().filter(Segment::is_data) {
                let copies = found().filter_map(|at| Globals::within(&data, ProcessAddress(at)));
                copies.filter(Globals::has_signature).for_each(&visit);
            }
        });
    }
}

/// Puts the agent's functions into each copy of NVTX that has no tool.
pub fn fill() {
    SEARCHED.advance(|_, image| search(image));
    each_copy(|copy| {
        if !copy.is_unused() {
            return;
        }
        for function in FUNCTIONS {
            copy.slot(function).inspect(|slot| slot.store(function.address() as u64, Release));
        }
    });
}

/// Takes the agent's functions out of each copy of NVTX.
pub fn empty() {
    each_copy(|copy| {
        for function in FUNCTIONS {
            let ours = function.address() as u64;
            copy.slot(function)
                .inspect(|slot| _ = slot.compare_exchange(ours, 0, Relaxed, Relaxed));
        }
    });
}
