//! What has been loaded and switched. Nothing is touched unless the code object that it belongs to
//! is still there.

use latchprof_wire::{Loaded, Start, Switch};

use super::hsa::{Hsa, INVALID_ARGUMENT, NOT_INITIALIZED, OUT_OF_RESOURCES, Result};

const MOST_LISTED: usize = 8192;
const MOST_HELD: usize = 4096;
const MOST_SWITCHES: usize = 1 << 17;
/// Between two steps of a switch, for a dispatch that was reading the descriptor at the first.
const PAUSE_MICROSECONDS: u32 = 1000;

/// A copy of some kernels, or a buffer. A kernel may still be running in it after any detach, so
/// it stays, for later recordings too, until its owner is unloaded.
#[derive(Clone, Copy)]
struct Held {
    owner: Loaded,
    key: u64,
    /// 0 for a buffer.
    executable: u64,
    address: u64,
}

/// The first entries of an array.
struct List<T, const N: usize> {
    count: usize,
    entries: [T; N],
}

impl<T: Copy, const N: usize> List<T, N> {
    fn all(&self) -> &[T] {
        self.entries.get(..self.count).unwrap_or_default()
    }

    fn is_full(&self) -> bool {
        self.count == N
    }

    /// Does nothing if the list is full.
    fn push(&mut self, entry: T) {
        if let Some(slot) = self.entries.get_mut(self.count) {
            *slot = entry;
            self.count += 1;
        }
    }

    fn retain(&mut self, mut is_kept: impl FnMut(&T) -> bool) {
        for place in 0..core::mem::take(&mut self.count) {
            if let Some(entry) = self.entries.get(place).copied().filter(&mut is_kept) {
                self.push(entry);
            }
        }
    }
}

pub struct State {
    pub hsa: Option<Hsa>,
    pub is_exiting: bool,
    /// The program's code objects that the recorder has been told of.
    listed: List<Loaded, MOST_LISTED>,
    last_serial: u64,
    held: List<Held, MOST_HELD>,
    /// Each with its executable.
    switches: List<(u64, Switch), MOST_SWITCHES>,
}

fn pause() {
    // SAFETY: no preconditions.
    unsafe { libc::usleep(PAUSE_MICROSECONDS) };
}

/// Changes a field of a descriptor that dispatches may be reading.
///
/// The runtime's copy kernel moves single bytes until the destination is aligned to 256, and whole
/// words from there (`amd_blit_kernel.cpp`). So the copy begins at that boundary, with the read-only
/// bytes that are there already, and the field is stored as aligned words of one cache line.
///
/// # Safety
/// `address` is in a descriptor of a loaded code object, and so is the whole of `field`.
unsafe fn write_field(hsa: &Hsa, address: u64, field: &[u8]) -> Result<()> {
    const BOUNDARY: usize = 256;
    #[repr(align(256))]
    struct Block([u8; BOUNDARY]);
    let mut block = Block([0; BOUNDARY]);
    let offset = address as usize % BOUNDARY;
    let (start, length) = (address - offset as u64, offset + field.len());
    let bytes = block.0.get_mut(..length).ok_or(INVALID_ARGUMENT)?;
    // SAFETY: the range is in the descriptor's page, and the block has room for it.
    unsafe { hsa.copy(bytes.as_mut_ptr().expose_provenance() as u64, start, length) }?;
    bytes.iter_mut().skip(offset).zip(field).for_each(|(old, new)| *old = *new);
    // SAFETY: the range is the same, and only the field changes.
    unsafe { hsa.copy(start, bytes.as_ptr().expose_provenance() as u64, length) }
}

/// Whether the runtime still has this code object, or one that it describes in the same way.
fn is_loaded(hsa: &Hsa, wanted: &Loaded) -> Result<bool> {
    let mut is_found = false;
    hsa.each_loaded(|loaded| is_found |= *wanted == Loaded { serial: wanted.serial, ..loaded })?;
    Ok(is_found)
}

fn start_of(hsa: &Hsa, descriptor: u64) -> Result<Start> {
    let mut bytes = [0; 64];
    // SAFETY: the descriptor is in a loaded code object.
    unsafe { hsa.copy(bytes.as_mut_ptr().expose_provenance() as u64, descriptor, bytes.len()) }?;
    Ok(Start::of(&bytes))
}

/// Between any two steps, a descriptor is right for the code that it points to.
#[derive(Clone, Copy)]
enum Step {
    Registers,
    Accumulators,
    Entry,
}

impl Step {
    fn take(self, hsa: &Hsa, descriptor: u64, from: &Start, to: &Start) -> Result<()> {
        let (offset, old, new, bytes) = match self {
            Self::Registers => (Start::REGISTERS, from.registers.into(), to.registers.into(), 4),
            Self::Accumulators => {
                (Start::ACCUMULATORS, from.accumulators.into(), to.accumulators.into(), 4)
            }
            Self::Entry => (Start::ENTRY, from.entry, to.entry, 8),
        };
        if old == new {
            return Ok(());
        }
        let new = new.to_le_bytes();
        // SAFETY: the descriptor is in a loaded code object, and was found to be the expected one.
        unsafe { write_field(hsa, descriptor + offset, new.get(..bytes).unwrap_or_default()) }
    }
}

impl State {
    /// Its lists are zeros, which keeps it out of the library's file.
    pub const EMPTY: Self = Self {
        hsa: None,
        is_exiting: false,
        // SAFETY: a list holds only integers.
        listed: unsafe { core::mem::zeroed() },
        last_serial: 0,
        // SAFETY: a list holds only integers.
        held: unsafe { core::mem::zeroed() },
        // SAFETY: a list holds only integers.
        switches: unsafe { core::mem::zeroed() },
    };

    pub fn runtime(&self) -> Result<Hsa> {
        self.hsa.filter(|hsa| hsa.is_open() && !self.is_exiting).ok_or(NOT_INITIALIZED)
    }

    /// The program's own code objects, without our copies. What belongs to those that were unloaded
    /// while nobody was listening is freed.
    pub fn list(&mut self) -> Result<&[Loaded]> {
        let hsa = self.runtime()?;
        self.listed.retain(|loaded| is_loaded(&hsa, loaded) != Ok(false));
        self.release_orphans();
        hsa.each_loaded(|loaded| {
            let is_ours = self.held.all().iter().any(|held| held.executable == loaded.executable);
            let is_same = |known: &Loaded| *known == Loaded { serial: known.serial, ..loaded };
            if !is_ours && !self.listed.all().iter().any(is_same) {
                self.last_serial += 1;
                self.listed.push(Loaded { serial: self.last_serial, ..loaded });
            }
        })?;
        Ok(self.listed.all())
    }

    /// Fails if that code object has been unloaded, which the recorder may not have heard yet.
    pub fn owner(&self, serial: u64) -> Result<Loaded> {
        let hsa = self.runtime()?;
        match self.listed.all().iter().find(|loaded| loaded.serial == serial) {
            Some(owner) if is_loaded(&hsa, owner)? => Ok(*owner),
            _ => Err(INVALID_ARGUMENT),
        }
    }

    pub fn find(&self, owner: Loaded, key: u64) -> Option<u64> {
        self.held
            .all()
            .iter()
            .find(|held| held.owner == owner && held.key == key)
            .map(|held| held.address)
    }

    /// `make` returns an executable, or 0, and an address.
    pub fn hold(
        &mut self,
        owner: Loaded,
        key: u64,
        make: impl FnOnce() -> Result<(u64, u64)>,
    ) -> Result<u64> {
        if self.held.is_full() {
            return Err(OUT_OF_RESOURCES);
        }
        let (executable, address) = make()?;
        self.held.push(Held { owner, key, executable, address });
        Ok(address)
    }

    /// Frees what is held for code objects that are no longer listed.
    fn release_orphans(&mut self) {
        let Ok(hsa) = self.runtime() else { return };
        self.held.retain(|held| {
            if self.listed.all().contains(&held.owner) {
                return true;
            }
            // SAFETY: no kernel of an unloaded code object runs, so none of its copies does.
            unsafe {
                if held.executable == 0 {
                    (hsa.free)(held.address)
                } else {
                    (hsa.destroy)(held.executable)
                }
            };
            false
        });
    }

    /// The executable is about to be unloaded.
    pub fn forget(&mut self, executable: u64) {
        self.switches.retain(|(owner, _)| *owner != executable);
        self.listed.retain(|loaded| loaded.executable != executable);
        self.release_orphans();
    }

    /// Registers first and the entry last. Each is noted before it is touched.
    pub fn switch(&mut self, owner: Loaded, wanted: &[Switch]) -> Result<()> {
        let (hsa, first) = (self.runtime()?, self.switches.count);
        let slots =
            self.switches.entries.get_mut(first..first + wanted.len()).ok_or(OUT_OF_RESOURCES)?;
        for (slot, &own) in slots.iter_mut().zip(wanted) {
            let is_inside = own
                .descriptor
                .checked_sub(owner.base)
                .is_some_and(|offset| offset.saturating_add(64) <= owner.bytes);
            if !is_inside || start_of(&hsa, own.descriptor)? != own.old {
                return Err(INVALID_ARGUMENT);
            }
            *slot = (owner.executable, own);
        }
        self.switches.count += wanted.len();
        for step in [Step::Registers, Step::Accumulators, Step::Entry] {
            slots
                .iter()
                .try_for_each(|(_, own)| step.take(&hsa, own.descriptor, &own.old, &own.new))?;
            pause();
        }
        Ok(())
    }

    /// The reverse. If a step fails, the rest are left: more registers than needed do no harm.
    pub fn restore(&mut self) -> Result<()> {
        let count = core::mem::take(&mut self.switches.count);
        let Some(all) = self.switches.entries.get_mut(..count).filter(|all| !all.is_empty()) else {
            return Ok(());
        };
        let hsa = self.hsa.filter(|_| !self.is_exiting).ok_or(NOT_INITIALIZED)?;
        let mut last = Loaded::default();
        for (executable, switch) in all.iter_mut() {
            let holds = |own: &Loaded| {
                own.executable == *executable
                    && switch.descriptor.wrapping_sub(own.base) < own.bytes
            };
            if !holds(&last) {
                hsa.each_loaded(|own| last = if holds(&own) { own } else { last })?;
            }
            if !holds(&last) {
                switch.new = switch.old;
            }
        }
        for step in [Step::Entry, Step::Accumulators, Step::Registers] {
            all.iter()
                .try_for_each(|(_, own)| step.take(&hsa, own.descriptor, &own.new, &own.old))?;
            pause();
        }
        Ok(())
    }

    /// A child has no GPU of its parent's.
    pub fn in_forked_child(&mut self) {
        if self.hsa.is_some_and(|hsa| hsa.is_open()) {
            (self.is_exiting, self.switches.count) = (true, 0);
        }
    }
}
