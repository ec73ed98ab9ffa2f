//! Memory with no address of its own, which the runtime maps where it likes: in `hipMemMap`, and
//! for HIP 7's pools. A file in memory plays the kernel's dma-buf.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};

use super::Driver;
use crate::address_space::Region;

pub struct Buffer(File);

impl Buffer {
    pub fn new(size: u64) -> io::Result<Self> {
        // SAFETY: the name is a C string.
        let fd = unsafe { libc::memfd_create(c"testbed-buffer".as_ptr(), libc::MFD_CLOEXEC) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so nobody else owns it.
        let file = unsafe { File::from_raw_fd(fd) };
        file.set_len(size)?;
        Ok(Self(file))
    }

    pub fn share(&self) -> io::Result<File> {
        self.0.try_clone()
    }

    pub fn import(shared: BorrowedFd) -> io::Result<Self> {
        Ok(Self(shared.try_clone_to_owned()?.into()))
    }
}

impl Driver {
    /// Puts `size` bytes of `buffer`, from `offset` on, at `address`.
    ///
    /// # Safety
    /// The runtime has reserved that range of addresses for the purpose.
    pub unsafe fn map_buffer(
        &self,
        buffer: &Buffer,
        offset: u64,
        address: u64,
        size: u64,
    ) -> io::Result<()> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        // SAFETY: the caller's promise.
        let mapped = unsafe {
            libc::mmap(address as _, size as _, access, flags, buffer.0.as_raw_fd(), offset as _)
        };
        if mapped == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        self.space.insert(Region { start: address, size, backing: address });
        Ok(())
    }

    /// Leaves a range that was given to [`map_buffer`](Self::map_buffer) reserved and closed.
    ///
    /// # Safety
    /// The runtime still has that range reserved.
    pub unsafe fn unmap_buffer(&self, address: u64, size: u64) -> io::Result<()> {
        self.space.remove(address);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
        // SAFETY: the caller's promise.
        match unsafe { libc::mmap(address as _, size as _, libc::PROT_NONE, flags, -1, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}
