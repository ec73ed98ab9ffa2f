//! What the agent takes from the arguments of launch and copy calls.

use latchprof_wire::{Direction, GpuEvent, LaunchSize, StreamKey};

/// Where a call's arguments keep what we want. Offsets are into the runtime's argument union.
#[derive(Clone, Copy)]
pub enum Layout {
    /// Three grid sizes at 8 and three block sizes at 20.
    Launch { lds_offset: usize, grid: GridUnit },
    /// A pointer at 0 to grid sizes, block sizes and shared bytes.
    LaunchConfig,
    /// A size at 16 and a `hipMemcpyKind` at 24.
    CopyOfKind,
    /// A width at 32, a height at 40 and a `hipMemcpyKind` at 48.
    Copy2D,
    /// The call's name gives the direction.
    Copy { direction: Direction, size_offset: usize },
}

/// What a launch's grid sizes count.
#[derive(Clone, Copy)]
pub enum GridUnit {
    Blocks,
    WorkItems,
}

/// Calls are matched by name, since some of their numbers have moved between releases.
pub const LAYOUTS: [(&[&[u8]], Layout); 11] = [
    (
        &[b"hipLaunchKernel", b"hipExtLaunchKernel", b"hipLaunchCooperativeKernel"],
        Layout::Launch { lds_offset: 48, grid: GridUnit::Blocks },
    ),
    (
        &[b"hipModuleLaunchKernel", b"hipModuleLaunchCooperativeKernel"],
        Layout::Launch { lds_offset: 32, grid: GridUnit::Blocks },
    ),
    (
        &[b"hipExtModuleLaunchKernel", b"hipHccModuleLaunchKernel"],
        Layout::Launch { lds_offset: 32, grid: GridUnit::WorkItems },
    ),
    (&[b"hipLaunchKernelExC", b"hipDrvLaunchKernelEx"], Layout::LaunchConfig),
    (&[b"hipMemcpy", b"hipMemcpyAsync", b"hipMemcpyWithStream"], Layout::CopyOfKind),
    (&[b"hipMemcpy2D", b"hipMemcpy2DAsync"], Layout::Copy2D),
    (
        &[b"hipMemcpyHtoD", b"hipMemcpyHtoDAsync"],
        Layout::Copy { direction: Direction::HostToDevice, size_offset: 16 },
    ),
    (
        &[b"hipMemcpyDtoH", b"hipMemcpyDtoHAsync"],
        Layout::Copy { direction: Direction::DeviceToHost, size_offset: 16 },
    ),
    (
        &[b"hipMemcpyDtoD", b"hipMemcpyDtoDAsync"],
        Layout::Copy { direction: Direction::DeviceToDevice, size_offset: 16 },
    ),
    (
        &[b"hipMemset", b"hipMemsetAsync"],
        Layout::Copy { direction: Direction::Fill, size_offset: 16 },
    ),
    (
        &[b"hipMemcpyPeer", b"hipMemcpyPeerAsync"],
        Layout::Copy { direction: Direction::DeviceToDevice, size_offset: 32 },
    ),
];

impl Layout {
    pub fn is_of_launch(self) -> bool {
        matches!(self, Self::Launch { .. } | Self::LaunchConfig)
    }

    /// The address of the host's side of a copy in this `direction`, if it has one.
    ///
    /// # Safety
    /// `arguments` is the filled-in union of a copy with this layout.
    pub unsafe fn host_address(self, arguments: *const u8, direction: Direction) -> Option<u64> {
        let offset = match (direction, self) {
            (Direction::DeviceToHost, _) => 0,
            (Direction::HostToDevice, Self::Copy2D) => 16,
            (Direction::HostToDevice, _) => 8,
            _ => return None,
        };
        // SAFETY: every such copy begins with its destination and its source.
        Some(unsafe { arguments.add(offset).cast::<u64>().read() }).filter(|&address| address != 0)
    }

    /// The sizes that a call asks for, if it is a launch.
    ///
    /// # Safety
    /// `arguments` is the filled-in union of a call with this layout.
    #[inline]
    pub unsafe fn launch_size(self, arguments: *const u8) -> Option<LaunchSize> {
        // SAFETY: the offsets are within the union. A configuration is the program's own, which
        // the runtime is about to read too.
        unsafe {
            match self {
                Self::Launch { lds_offset, grid } => {
                    Some(launch_size(arguments.add(8), arguments.add(lds_offset), grid))
                }
                Self::LaunchConfig => {
                    let config = arguments.cast::<*const u8>().read();
                    (!config.is_null())
                        .then(|| launch_size(config, config.add(24), GridUnit::Blocks))
                }
                _ => None,
            }
        }
    }

    /// What call number `sequence` asks of `stream`.
    ///
    /// # Safety
    /// `arguments` is the filled-in union of a call with this layout.
    pub unsafe fn read(
        self,
        arguments: *const u8,
        sequence: u64,
        stream: StreamKey,
    ) -> Option<GpuEvent> {
        let launch = |size| GpuEvent::Launch { sequence, size };
        let copy = |direction, bytes| GpuEvent::CopyRequest { sequence, direction, bytes, stream };
        // SAFETY: the offsets are within the union.
        unsafe {
            let size = |offset| arguments.add(offset).cast::<u64>().read();
            let kind = |offset| direction_of_kind(arguments.add(offset).cast::<u32>().read());
            Some(match self {
                Self::Launch { .. } | Self::LaunchConfig => launch(self.launch_size(arguments)?),
                Self::CopyOfKind => copy(kind(24), size(16)),
                Self::Copy2D => copy(kind(48), size(32).wrapping_mul(size(40))),
                Self::Copy { direction, size_offset } => copy(direction, size(size_offset)),
            })
        }
    }
}

fn direction_of_kind(kind: u32) -> Direction {
    match kind {
        0 => Direction::HostToHost,
        1 => Direction::HostToDevice,
        2 => Direction::DeviceToHost,
        3 | 1024 => Direction::DeviceToDevice,
        _ => Direction::Unknown,
    }
}

/// # Safety
/// `sizes` points to six 32-bit values, and `lds` to a value of 32 bits or more.
unsafe fn launch_size(sizes: *const u8, lds: *const u8, unit: GridUnit) -> LaunchSize {
    // SAFETY: the caller vouches for both.
    let ([grid, workgroup], dynamic_lds_bytes) =
        unsafe { (sizes.cast::<[[u32; 3]; 2]>().read(), lds.cast::<u32>().read()) };
    match unit {
        GridUnit::Blocks => LaunchSize::of_blocks(grid, workgroup, dynamic_lds_bytes),
        GridUnit::WorkItems => {
            LaunchSize { grid: grid.map(u64::from), workgroup, dynamic_lds_bytes }
        }
    }
}
