//! Decodes each ioctl and hands it to the part of the driver that answers it.

use std::ffi::{c_ulong, c_void};
use std::os::fd::IntoRawFd;
use std::slice;

use super::{Driver, Errno, INVALID, abi, lock, pc_sample, topology};
use crate::clock;
use crate::gpu::{CopyEngine, DOORBELLS, Doorbell, Gpu, Processor, Queue, Ring};

const MIN_RING_BYTES: u32 = 1024;

#[derive(Clone, Copy)]
pub struct Request {
    number: u8,
    size: usize,
}

impl Request {
    /// `None` unless this is one of KFD's. The console uses the same letter, but never with a size.
    pub fn decode(request: c_ulong) -> Option<Self> {
        let [number, letter, ..] = request.to_le_bytes();
        let size = (request >> 16 & 0x3fff) as usize;
        (letter == b'K' && size > 0).then_some(Self { number, size })
    }
}

/// The argument of an ioctl: `size` bytes of integers that are ours until it returns.
struct Argument {
    address: *mut c_void,
    size: usize,
}

impl Argument {
    fn get<T>(&mut self) -> Result<&mut T, Errno> {
        if size_of::<T>() > self.size {
            return Err(INVALID);
        }
        // SAFETY: it fits, and `T` is the type that goes with the request, or the start of it.
        unsafe { self.address.cast::<T>().as_mut() }.ok_or(Errno(libc::EFAULT))
    }
}

impl Driver {
    /// # Safety
    /// `address` points to the argument that goes with `request`. The pointers in that are valid,
    /// and those of a queue stay valid until it is destroyed.
    pub unsafe fn ioctl(
        &'static self,
        request: Request,
        address: *mut c_void,
    ) -> Result<(), Errno> {
        let mut argument = Argument { address, size: request.size };
        match request.number {
            // 1.14 brought event ages, without which the runtime polls when two threads wait.
            // 1.15 brought virtual memory management, without which HIP 7 has no managed memory.
            // From 1.16, the runtime asks for PC sampling.
            abi::GET_VERSION => *argument.get()? = abi::Version { major: 1, minor: 16 },
            abi::GET_CLOCK_COUNTERS => *argument.get()? = clock_counters(),
            // SAFETY: the caller's promise.
            abi::GET_PROCESS_APERTURES_NEW => unsafe { self.get_apertures(argument.get()?) },
            abi::SET_XNACK_MODE => set_xnack_mode(argument.get()?)?,

            // SAFETY: the caller's promise.
            abi::CREATE_QUEUE => unsafe { self.create_queue(argument.get()?)? },
            abi::DESTROY_QUEUE => self.destroy_queue(*argument.get()?)?,

            abi::CREATE_EVENT => self.events.create(argument.get()?)?,
            abi::DESTROY_EVENT => self.events.destroy(*argument.get()?)?,
            abi::SET_EVENT => self.events.set(*argument.get()?)?,
            abi::RESET_EVENT => self.events.reset(*argument.get()?)?,
            // SAFETY: the caller's promise.
            abi::WAIT_EVENTS => unsafe { self.wait_events(argument.get()?)? },

            abi::ALLOC_MEMORY_OF_GPU => lock(&self.memory).allocate(argument.get()?)?,
            abi::FREE_MEMORY_OF_GPU => lock(&self.memory).free(*argument.get()?, &self.space)?,
            abi::MAP_MEMORY_TO_GPU => {
                let args: &mut abi::MapMemory = argument.get()?;
                lock(&self.memory).map(args.handle, &self.space, self.settings)?;
                args.n_success = args.n_devices;
            }
            abi::UNMAP_MEMORY_FROM_GPU => {
                let args: &mut abi::MapMemory = argument.get()?;
                args.n_success = args.n_devices;
            }
            abi::EXPORT_DMABUF => {
                let args: &mut abi::ExportDmabuf = argument.get()?;
                args.dmabuf_fd = lock(&self.memory).export(args.handle)?.into_raw_fd();
            }
            // Host memory is always within reach and never migrates, so attributes are not kept.
            abi::SVM if argument.get::<abi::Svm>()?.op == abi::SVM_SET_ATTRIBUTES => {}
            abi::AVAILABLE_MEMORY => {
                let args: &mut abi::AvailableMemory = argument.get()?;
                args.available = lock(&self.memory).available(args.gpu_id);
            }

            abi::SET_TRAP_HANDLER => {
                let args: &mut abi::SetTrapHandler = argument.get()?;
                self.gpu(args.gpu_id)?.pc_sampler.set_trap_memory(args.tma_addr);
            }
            abi::PC_SAMPLE if self.settings.has_pc_sampling => {
                let args: &mut abi::PcSample = argument.get()?;
                let sampler = &self.gpu(args.gpu_id)?.pc_sampler;
                // SAFETY: the caller's promise.
                unsafe { pc_sample::ioctl(args, sampler, self.settings.target)? }
            }

            // These configure things that are not simulated.
            abi::ACQUIRE_VM
            | abi::ALLOC_QUEUE_GWS
            | abi::GET_TILE_CONFIG
            | abi::RUNTIME_ENABLE
            | abi::SET_CU_MASK
            | abi::SET_MEMORY_POLICY
            | abi::SET_SCRATCH_BACKING_VA
            | abi::UPDATE_QUEUE => {}

            _ => return Err(Errno(libc::ENOTTY)),
        }
        Ok(())
    }

    /// # Safety
    /// The array has room for `num_of_nodes` entries.
    unsafe fn get_apertures(&self, args: &mut abi::GetApertures) {
        let room = args.num_of_nodes as usize;
        let count = self.settings.visible_gpus().count();
        for (place, gpu) in self.settings.visible_gpus().take(room).enumerate() {
            let four_gib_at = |base: u64| [base, base + u64::from(u32::MAX)];
            let apertures = abi::Apertures {
                lds: four_gib_at(topology::LDS_APERTURE),
                scratch: four_gib_at(topology::SCRATCH_APERTURE),
                gpuvm: [1 << 16, (1 << 47) - 1],
                gpu_id: topology::gpu_id(gpu),
            };
            // SAFETY: the caller's promise.
            unsafe { args.apertures_ptr.add(place).write(apertures) };
        }
        // A call with no room asks how much is needed.
        if room == 0 || room > count {
            args.num_of_nodes = count as u32;
        }
    }

    /// # Safety
    /// The addresses are those of a queue of that type, and stay valid until it is destroyed.
    unsafe fn create_queue(&'static self, args: &mut abi::CreateQueue) -> Result<(), Errno> {
        let abi::CreateQueue {
            ring_base_address: base,
            ring_size: bytes,
            read_pointer_address: read_pointer,
            write_pointer_address: write_pointer,
            ..
        } = *args;
        if !bytes.is_power_of_two() || bytes < MIN_RING_BYTES {
            return Err(INVALID);
        }
        let mut queues = lock(&self.queues);
        let id = (0..DOORBELLS).find(|id| !queues.contains_key(id)).ok_or(Errno(libc::ENOMEM))?;
        let doorbell = Doorbell::new(lock(&self.memory).doorbell_page(args.gpu_id).clone(), id);
        args.queue_id = id;
        args.doorbell_offset = doorbell.offset();
        let queue = match args.queue_type {
            abi::QUEUE_TYPE_COMPUTE_AQL => {
                // SAFETY: the caller's promise.
                let ring = unsafe { Ring::new(base, bytes, read_pointer) };
                let gpu = self.gpu(args.gpu_id)?;
                Queue::start(format!("testbed-aql{id}"), |pacer| {
                    let Self { events, space, settings, .. } = self;
                    Processor::new(ring, doorbell, gpu, events, space, settings, pacer).run();
                })
            }
            abi::QUEUE_TYPE_SDMA | abi::QUEUE_TYPE_SDMA_BY_ENG_ID => {
                // SAFETY: the caller's promise.
                let engine = unsafe {
                    CopyEngine::new(
                        base,
                        bytes,
                        read_pointer,
                        write_pointer,
                        &self.events,
                        &self.space,
                    )
                };
                Queue::start(format!("testbed-sdma{id}"), |pacer| engine.run(pacer))
            }
            _ => return Err(Errno(libc::ENOTSUP)),
        };
        queues.insert(id, queue?);
        Ok(())
    }

    fn gpu(&self, id: u32) -> Result<&Gpu, Errno> {
        self.gpus.get(&id).ok_or(INVALID)
    }

    fn destroy_queue(&self, id: u32) -> Result<(), Errno> {
        let queue = lock(&self.queues).remove(&id);
        queue.map(Queue::stop).ok_or(INVALID)
    }

    /// # Safety
    /// The array has `num_events` entries.
    unsafe fn wait_events(&self, args: &mut abi::WaitEvents) -> Result<(), Errno> {
        let entries = match args.num_events {
            0 => &mut [],
            // SAFETY: the caller's promise.
            count => unsafe { slice::from_raw_parts_mut(args.events_ptr, count as usize) },
        };
        let needed = if args.wait_for_all == 0 { entries.len().min(1) } else { entries.len() };
        args.wait_result = self.events.wait(entries, needed, args.timeout_ms)?;
        Ok(())
    }
}

fn clock_counters() -> abi::ClockCounters {
    let now = clock::now();
    abi::ClockCounters {
        gpu_clock_counter: now,
        cpu_clock_counter: now,
        system_clock_counter: now,
        system_clock_freq: clock::TICKS_PER_SECOND,
    }
}

/// A negative mode asks for the current one. XNACK is always off.
fn set_xnack_mode(mode: &mut i32) -> Result<(), Errno> {
    if *mode > 0 {
        return Err(Errno(libc::EPERM));
    }
    *mode = 0;
    Ok(())
}
