//! Where the bytes behind a GPU address are.
//!
//! Most are at that same address in the process. Private video memory is elsewhere, so that the
//! address which the program knows can be left inaccessible to the CPU.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{PoisonError, RwLock};

const PAGE_BYTES: u64 = 4096;

#[derive(Clone, Copy, Default)]
pub struct Region {
    pub start: u64,
    pub size: u64,
    /// The address in the process of the byte at `start`.
    pub backing: u64,
}

impl Region {
    fn locate(&self, address: u64, bytes: u64) -> Option<*mut u8> {
        let offset = address.wrapping_sub(self.start);
        (offset < self.size && bytes <= self.size - offset).then(|| (self.backing + offset) as _)
    }
}

/// The allocations that are mapped to the GPUs.
#[derive(Default)]
pub struct AddressSpace {
    regions: RwLock<BTreeMap<u64, Region>>,
}

impl AddressSpace {
    pub fn insert(&self, region: Region) {
        self.regions.write().unwrap_or_else(PoisonError::into_inner).insert(region.start, region);
    }

    pub fn remove(&self, start: u64) {
        self.regions.write().unwrap_or_else(PoisonError::into_inner).remove(&start);
    }

    /// The place of an address that the caller knows to be valid.
    pub fn translate(&self, address: u64) -> *mut u8 {
        self.region(address, 1).and_then(|region| region.locate(address, 1)).unwrap_or(address as _)
    }

    fn region(&self, address: u64, bytes: u64) -> Option<Region> {
        let regions = self.regions.read().unwrap_or_else(PoisonError::into_inner);
        let (_, region) = regions.range(..=address).next_back()?;
        region.locate(address, bytes).map(|_| *region)
    }
}

/// The integers that [`View::atomic`] gives.
pub trait Atomic {}
impl Atomic for AtomicU32 {}
impl Atomic for AtomicU64 {}

/// Checked access for the length of one dispatch, during which its memory has to stay mapped.
pub struct View<'a> {
    space: &'a AddressSpace,
    recent: [Region; 8],
    oldest: usize,
}

impl<'a> View<'a> {
    pub fn new(space: &'a AddressSpace) -> Self {
        Self { space, recent: Default::default(), oldest: 0 }
    }

    /// The place of `bytes` at `address`, if they are mapped.
    #[inline]
    pub fn locate(&mut self, address: u64, bytes: usize) -> Result<*mut u8, String> {
        match self.recent.iter().find_map(|region| region.locate(address, bytes as u64)) {
            Some(place) => Ok(place),
            None => self.look_up(address, bytes as u64),
        }
    }

    pub fn read<const BYTES: usize>(&mut self, address: u64) -> Result<[u8; BYTES], String> {
        // SAFETY: the bytes are mapped, and an array of bytes needs no alignment.
        self.locate(address, BYTES).map(|place| unsafe { place.cast::<[u8; BYTES]>().read() })
    }

    pub fn read_word(&mut self, address: u64) -> Result<u32, String> {
        self.read(address).map(u32::from_le_bytes)
    }

    /// An integer in memory that others use at the same time.
    pub fn atomic<T: Atomic>(&mut self, address: u64) -> Result<&'a T, String> {
        if !address.is_multiple_of(size_of::<T>() as u64) {
            return Err(format!("memory fault: {address:#x} is not aligned"));
        }
        // SAFETY: the bytes are aligned and stay mapped, and any bytes are a valid atomic integer.
        self.locate(address, size_of::<T>()).map(|place| unsafe { &*place.cast() })
    }

    fn look_up(&mut self, address: u64, bytes: u64) -> Result<*mut u8, String> {
        let unmapped = || format!("memory fault: {bytes} bytes at {address:#x} are not mapped");
        let region = self.space.region(address, bytes).or_else(|| host_pages(address, bytes));
        let region = region.ok_or_else(unmapped)?;
        self.recent[self.oldest] = region;
        self.oldest = (self.oldest + 1) % self.recent.len();
        region.locate(address, bytes).ok_or_else(unmapped)
    }
}

/// Managed and registered memory is no allocation of the driver's, but is within the GPU's reach.
fn host_pages(address: u64, bytes: u64) -> Option<Region> {
    let [start, last] = [address, address.checked_add(bytes - 1)?].map(|at| at & !(PAGE_BYTES - 1));
    let region = Region { start, size: last - start + PAGE_BYTES, backing: start };
    (is_readable(start) && is_readable(last)).then_some(region)
}

fn is_readable(address: u64) -> bool {
    let mut byte = 0u8;
    let local = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    let remote = libc::iovec { iov_base: address as _, iov_len: 1 };
    // SAFETY: only `byte` is written, and the kernel checks the other address.
    let count = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
    // Where a sandbox forbids the call, a bad address ends in SIGSEGV instead of a message.
    count == 1 || io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}
