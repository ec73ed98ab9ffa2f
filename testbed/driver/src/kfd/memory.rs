//! Allocations. The runtime reserves and maps the addresses itself, so this is mostly accounting.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::{io, ptr};

use super::buffer::Buffer;
use super::topology::VRAM_BYTES;
use super::{Errno, INVALID, abi};
use crate::address_space::{AddressSpace, Region};
use crate::gpu::{DOORBELLS, DoorbellPage};
use crate::settings::Settings;

struct Allocation {
    address: u64,
    size: u64,
    gpu_id: u32,
    flags: u32,
    /// Where the bytes really are, if this is private video memory.
    hidden: Option<HiddenPages>,
    /// The bytes of an allocation that has no address of its own, once it has been exported.
    buffer: Option<Buffer>,
}

struct HiddenPages {
    address: u64,
    size: usize,
}

impl HiddenPages {
    fn new(size: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a mapping at an address of the kernel's choice replaces nothing.
        match unsafe { libc::mmap(ptr::null_mut(), size, access, flags, -1, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            address => Ok(Self { address: address as u64, size }),
        }
    }
}

impl Drop for HiddenPages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and the runtime frees no memory that the GPU is using.
        unsafe { libc::munmap(self.address as *mut _, self.size) };
    }
}

impl Allocation {
    fn vram_bytes(&self) -> u64 {
        if self.flags & abi::ALLOC_VRAM == 0 { 0 } else { self.size }
    }
}

#[derive(Default)]
pub struct Memory {
    allocations: BTreeMap<u64, Allocation>,
    vram_used: BTreeMap<u32, u64>,
    doorbell_pages: BTreeMap<u32, Arc<DoorbellPage>>,
    last_handle: u64,
}

impl Memory {
    pub fn available(&self, gpu_id: u32) -> u64 {
        VRAM_BYTES - self.vram_used.get(&gpu_id).unwrap_or(&0)
    }

    pub fn doorbell_page(&mut self, gpu_id: u32) -> &Arc<DoorbellPage> {
        self.doorbell_pages.entry(gpu_id).or_default()
    }

    pub fn allocate(&mut self, args: &mut abi::AllocMemory) -> Result<(), Errno> {
        let allocation = Allocation {
            address: args.va_addr,
            size: args.size,
            gpu_id: args.gpu_id,
            flags: args.flags,
            hidden: None,
            buffer: None,
        };
        // For host memory, the offset is its address. The GPU cannot be given a different one.
        if args.flags & abi::ALLOC_USERPTR != 0 && args.mmap_offset != args.va_addr {
            return Err(Errno(libc::ENOTSUP));
        }
        if allocation.vram_bytes() > self.available(args.gpu_id) {
            return Err(Errno(libc::ENOMEM));
        }
        *self.vram_used.entry(args.gpu_id).or_default() += allocation.vram_bytes();
        self.last_handle += 1;
        self.allocations.insert(self.last_handle, allocation);
        args.handle = self.last_handle;
        args.mmap_offset = 0;
        Ok(())
    }

    pub fn free(&mut self, handle: u64, space: &AddressSpace) -> Result<(), Errno> {
        let allocation = self.allocations.remove(&handle).ok_or(INVALID)?;
        space.remove(allocation.address);
        *self.vram_used.entry(allocation.gpu_id).or_default() -= allocation.vram_bytes();
        if allocation.flags & abi::ALLOC_DOORBELL != 0 {
            self.doorbell_page(allocation.gpu_id).unmap();
        }
        Ok(())
    }

    /// A file that stands for an allocation made by the runtime's virtual memory management.
    pub fn export(&mut self, handle: u64) -> Result<File, Errno> {
        let allocation = self.allocations.get_mut(&handle).ok_or(INVALID)?;
        // Memory with an address is exported for other processes, which is not simulated.
        if allocation.address != 0 {
            return Err(Errno(libc::ENOTSUP));
        }
        let buffer = match &mut allocation.buffer {
            Some(buffer) => buffer,
            none => none.insert(Buffer::new(allocation.size)?),
        };
        Ok(buffer.share()?)
    }

    /// Lets the GPU reach an allocation. The runtime maps what is for the GPU alone with
    /// `PROT_NONE`, but our GPU is a thread of the process. Private video memory is the reverse: its
    /// address is closed to all, and the GPU is led to other pages.
    pub fn map(
        &mut self,
        handle: u64,
        space: &AddressSpace,
        settings: &Settings,
    ) -> Result<(), Errno> {
        let allocation = self.allocations.get_mut(&handle).ok_or(INVALID)?;
        let Allocation { address, size, gpu_id, flags, .. } = *allocation;
        let is_private = settings.has_private_vram && flags & abi::ALLOC_VRAM != 0;
        if is_private && allocation.hidden.is_none() {
            allocation.hidden = Some(HiddenPages::new(size as usize)?);
        }
        let backing = allocation.hidden.as_ref().map_or(address, |pages| pages.address);
        space.insert(Region { start: address, size, backing });
        if flags & abi::ALLOC_USERPTR != 0 {
            return Ok(());
        }
        let access = if is_private { libc::PROT_NONE } else { libc::PROT_READ | libc::PROT_WRITE };
        // SAFETY: the runtime reserved the range for this allocation, and it holds nothing of ours.
        if unsafe { libc::mprotect(address as *mut _, size as usize, access) } != 0 {
            return Err(io::Error::last_os_error().into());
        }
        if flags & abi::ALLOC_DOORBELL != 0 {
            if size < u64::from(DOORBELLS) * 8 {
                return Err(INVALID);
            }
            // SAFETY: the range is writable and large enough, and `free` unmaps the page.
            unsafe { self.doorbell_page(gpu_id).map(address) };
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allocate(memory: &mut Memory, gpu_id: u32, size: u64, flags: u32) -> Result<u64, Errno> {
        let mut args =
            abi::AllocMemory { va_addr: 0, size, handle: 0, mmap_offset: 0, gpu_id, flags };
        memory.allocate(&mut args).map(|()| args.handle)
    }

    #[test]
    fn each_gpu_runs_out_on_its_own() {
        let memory = &mut Memory::default();
        let all = allocate(memory, 1, VRAM_BYTES, abi::ALLOC_VRAM).unwrap();
        assert_eq!(allocate(memory, 1, 4096, abi::ALLOC_VRAM), Err(Errno(libc::ENOMEM)));
        assert!(allocate(memory, 1, 4096, abi::ALLOC_USERPTR).is_ok());
        assert!(allocate(memory, 2, 4096, abi::ALLOC_VRAM).is_ok());
        memory.free(all, &AddressSpace::default()).unwrap();
        assert_eq!(memory.available(1), VRAM_BYTES);
        assert_eq!(memory.free(all, &AddressSpace::default()), Err(INVALID));
    }
}
