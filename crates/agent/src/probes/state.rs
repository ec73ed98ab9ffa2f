//! What has been loaded and switched. Nothing is touched unless the code object that it belongs to
//! is still there.

use core::time::Duration;

use arrayvec::ArrayVec;
use latchprof_wire::{DescriptorFields, LoadedObject, Switch};

use super::hsa::{Hsa, INVALID_ARGUMENT, NOT_INITIALIZED, OUT_OF_RESOURCES, Result};
use super::pc_samples::Sessions;
use crate::lock::Lock;
use crate::threads;

const MOST_LISTED: usize = 8192;
const MOST_HELD: usize = 4096;
const MOST_SWITCHES: usize = 1 << 17;
/// The pause between two steps of a switch, for a dispatch that was reading the descriptor at the first.
const PAUSE: Duration = Duration::from_millis(1);

/// A copy of some kernels, or a buffer. A kernel may still be running in it after any detach, so
/// it stays, for later recordings too, until its owner is unloaded.
#[derive(Clone, Copy)]
struct Held {
    owner: LoadedObject,
    key: u64,
    /// The runtime's handle of the copy, or 0 for a buffer.
    executable: u64,
    address: u64,
}

/// What the agent knows of the GPU's code, across recordings.
pub struct State {
    pub hsa: Option<Hsa>,
    pub is_exiting: bool,
    pub sampling: Sessions,
    /// The program's code objects that the recorder has been told of.
    listed: ArrayVec<LoadedObject, MOST_LISTED>,
    last_serial: u64,
    held: ArrayVec<Held, MOST_HELD>,
    /// The switches that are in force, each with its executable.
    switches: ArrayVec<(u64, Switch), MOST_SWITCHES>,
}

pub static STATE: Lock<State> = Lock::new(State {
    hsa: None,
    is_exiting: false,
    sampling: Sessions::NONE,
    listed: ArrayVec::new_const(),
    last_serial: 0,
    held: ArrayVec::new_const(),
    switches: ArrayVec::new_const(),
});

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
fn is_loaded(hsa: &Hsa, wanted: &LoadedObject) -> Result<bool> {
    let mut is_found = false;
    hsa.each_loaded(|loaded| {
        is_found |= *wanted == LoadedObject { serial: wanted.serial, ..loaded }
    })?;
    Ok(is_found)
}

fn read_fields(hsa: &Hsa, descriptor: u64) -> Result<DescriptorFields> {
    let mut bytes = [0; 64];
    // SAFETY: the descriptor is in a loaded code object.
    unsafe { hsa.copy(bytes.as_mut_ptr().expose_provenance() as u64, descriptor, bytes.len()) }?;
    Ok(DescriptorFields::of(&bytes))
}

/// Between any two steps, a descriptor is right for the code that it points to.
#[derive(Clone, Copy)]
enum Step {
    Rsrc1,
    Rsrc3,
    Entry,
}

impl Step {
    /// The offset, the length and the value of the field that this step changes.
    fn field(self, fields: &DescriptorFields) -> (usize, usize, u64) {
        match self {
            Self::Rsrc1 => (DescriptorFields::RSRC1_OFFSET, 4, fields.compute_pgm_rsrc1.into()),
            Self::Rsrc3 => (DescriptorFields::RSRC3_OFFSET, 4, fields.compute_pgm_rsrc3.into()),
            Self::Entry => {
                (DescriptorFields::ENTRY_OFFSET, 8, fields.kernel_code_entry_byte_offset)
            }
        }
    }

    /// Changes this step's field in each descriptor, and lets the dispatches that read them start.
    fn take(self, hsa: &Hsa, switches: impl Iterator<Item = Switch>) -> Result<()> {
        for switch in switches.filter(|switch| self.field(&switch.old) != self.field(&switch.new)) {
            let (offset, length, value) = self.field(&switch.new);
            let bytes = value.to_le_bytes();
            let bytes = bytes.get(..length).unwrap_or_default();
            // SAFETY: the descriptor is in a loaded code object, and was found to be the expected one.
            unsafe { write_field(hsa, switch.descriptor + offset as u64, bytes) }?;
        }
        threads::sleep(PAUSE);
        Ok(())
    }
}

impl State {
    /// The runtime, from when it has been opened until the process begins to exit.
    pub fn runtime(&self) -> Result<Hsa> {
        self.hsa.filter(|hsa| hsa.is_open() && !self.is_exiting).ok_or(NOT_INITIALIZED)
    }

    /// The program's own code objects, without our copies. What belongs to those that were unloaded
    /// while nobody was listening is freed.
    pub fn list(&mut self) -> Result<&[LoadedObject]> {
        let hsa = self.runtime()?;
        self.listed.retain(|loaded| is_loaded(&hsa, loaded) != Ok(false));
        self.release_orphans();
        hsa.each_loaded(|loaded| {
            let is_ours = self.held.iter().any(|held| held.executable == loaded.executable);
            let is_same =
                |known: &LoadedObject| *known == LoadedObject { serial: known.serial, ..loaded };
            if !is_ours && !self.listed.iter().any(is_same) {
                self.last_serial += 1;
                _ = self.listed.try_push(LoadedObject { serial: self.last_serial, ..loaded });
            }
        })?;
        Ok(&self.listed)
    }

    /// The code object with this `serial`, unless it has been unloaded since the recorder heard of it.
    pub fn owner(&self, serial: u64) -> Result<LoadedObject> {
        let hsa = self.runtime()?;
        match self.listed.iter().find(|loaded| loaded.serial == serial) {
            Some(owner) if is_loaded(&hsa, owner)? => Ok(*owner),
            _ => Err(INVALID_ARGUMENT),
        }
    }

    /// The address of what is held for `owner` under `key`.
    pub fn find(&self, owner: LoadedObject, key: u64) -> Option<u64> {
        self.held
            .iter()
            .find(|held| held.owner == owner && held.key == key)
            .map(|held| held.address)
    }

    /// Keeps for `owner` what `make` gives, which is an executable or 0, and an address.
    pub fn hold(
        &mut self,
        owner: LoadedObject,
        key: u64,
        make: impl FnOnce() -> Result<(u64, u64)>,
    ) -> Result<u64> {
        if self.held.is_full() {
            return Err(OUT_OF_RESOURCES);
        }
        let (executable, address) = make()?;
        _ = self.held.try_push(Held { owner, key, executable, address });
        Ok(address)
    }

    /// Frees what is held for code objects that are no longer listed.
    fn release_orphans(&mut self) {
        let Ok(hsa) = self.runtime() else { return };
        self.held.retain(|held| {
            if self.listed.contains(&held.owner) {
                return true;
            }
            // SAFETY: no kernel of an unloaded code object runs, so none of its copies does.
            unsafe {
                match held.executable {
                    0 => (hsa.api.free)(held.address),
                    executable => (hsa.api.destroy)(executable),
                }
            };
            false
        });
    }

    /// Lets go of all that belongs to an `executable` which is about to be unloaded.
    pub fn forget(&mut self, executable: u64) {
        self.switches.retain(|(owner, _)| *owner != executable);
        self.listed.retain(|loaded| loaded.executable != executable);
        self.release_orphans();
    }

    /// Makes the switches, registers first and the entry last. Each is noted before it is touched.
    pub fn switch(&mut self, owner: LoadedObject, wanted: &[Switch]) -> Result<()> {
        let hsa = self.runtime()?;
        if wanted.len() > self.switches.remaining_capacity() {
            return Err(OUT_OF_RESOURCES);
        }
        for switch in wanted {
            let offset = switch.descriptor.checked_sub(owner.base);
            let is_inside = offset.is_some_and(|offset| offset.saturating_add(64) <= owner.bytes);
            if !is_inside || read_fields(&hsa, switch.descriptor)? != switch.old {
                return Err(INVALID_ARGUMENT);
            }
        }
        wanted.iter().for_each(|&switch| _ = self.switches.try_push((owner.executable, switch)));
        for step in [Step::Rsrc1, Step::Rsrc3, Step::Entry] {
            step.take(&hsa, wanted.iter().copied())?;
        }
        Ok(())
    }

    /// Undoes those of the `wanted` switches that are in force, the entry first. If a step fails they
    /// stay noted, for [`Self::restore`].
    pub fn undo(&mut self, owner: LoadedObject, wanted: &[Switch]) -> Result<()> {
        let hsa = self.runtime()?;
        let is_meant = |&(executable, switch): &(u64, Switch)| {
            executable == owner.executable
                && switch.descriptor.wrapping_sub(owner.base) < owner.bytes
                && wanted.binary_search_by_key(&switch.descriptor, |it| it.descriptor).is_ok()
        };
        let reversed = |&(_, it): &(u64, Switch)| Switch { old: it.new, new: it.old, ..it };
        for step in [Step::Entry, Step::Rsrc3, Step::Rsrc1] {
            step.take(&hsa, self.switches.iter().filter(|it| is_meant(it)).map(reversed))?;
        }
        self.switches.retain(|it| !is_meant(it));
        Ok(())
    }

    /// Undoes all switches. If a step fails, the rest are left: spare registers do no harm.
    pub fn restore(&mut self) -> Result<()> {
        if self.switches.is_empty() {
            return Ok(());
        }
        let result = self.switch_back();
        self.switches.clear();
        result
    }

    fn switch_back(&mut self) -> Result<()> {
        let (hsa, all) = (self.runtime()?, &mut self.switches);
        let mut last = LoadedObject::default();
        for (executable, switch) in all.iter_mut() {
            let holds = |object: &LoadedObject| {
                object.executable == *executable
                    && switch.descriptor.wrapping_sub(object.base) < object.bytes
            };
            if !holds(&last) {
                hsa.each_loaded(|object| last = if holds(&object) { object } else { last })?;
            }
            // A descriptor that has been unloaded gets a change that changes nothing.
            let new = if holds(&last) { switch.old } else { switch.new };
            *switch = Switch { old: switch.new, new, ..*switch };
        }
        for step in [Step::Entry, Step::Rsrc3, Step::Rsrc1] {
            step.take(&hsa, all.iter().map(|&(_, switch)| switch))?;
        }
        Ok(())
    }

    /// Keeps a forked child off its parent's GPU.
    pub fn in_forked_child(&mut self) {
        if self.hsa.is_some_and(|hsa| hsa.is_open()) {
            self.is_exiting = true;
            self.sampling = Sessions::NONE;
            self.switches.clear();
        }
    }
}
