//! Runs the PM4 commands that a vendor packet points to. Any that is not known here is an error.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use super::Gpu;
use super::pacer::{Pacer, Stopped};
use super::packet::IndirectBuffer;
use crate::address_space::View;
use crate::counters::Unit;

const NOP: u32 = 0x10;
const ATOMIC_MEM: u32 = 0x1e;
const PRED_EXEC: u32 = 0x23;
const WRITE_DATA: u32 = 0x37;
const WAIT_REG_MEM: u32 = 0x3c;
const COPY_DATA: u32 = 0x40;
const EVENT_WRITE: u32 = 0x46;
const DMA_DATA: u32 = 0x50;
const ACQUIRE_MEM: u32 = 0x58;
const SET_SH_REG: u32 = 0x76;
const SET_UCONFIG_REG: u32 = 0x79;

const CS_PARTIAL_FLUSH: u32 = 0x407;
const ATOMIC_SWAP_RTN_64: u32 = 0x27;
const WAIT_UNTIL_MEMORY_EQUALS: u32 = 0x13;
const UCONFIG_SPACE_START: u32 = 0xc000;
/// These two count from the start of their spaces, as the commands that set them do.
const GRBM_GFX_INDEX: u32 = 0x200;
const COMPUTE_PERFCOUNT_ENABLE: u32 = 0x20b;

/// The values of `SRC_SEL` and `DST_SEL`.
const SELECT_REGISTER: u32 = 0;
const SELECT_L2: u32 = 2;
const SELECT_MEMORY: u32 = 5;
const SELECT_ATOMIC_RETURN_DATA: u32 = 6;

pub enum Error {
    Stopped,
    Fault(String),
}

impl From<Stopped> for Error {
    fn from(Stopped: Stopped) -> Self {
        Self::Stopped
    }
}

impl From<String> for Error {
    fn from(problem: String) -> Self {
        Self::Fault(problem)
    }
}

/// The state of one buffer of commands, while it runs.
pub struct Interpreter<'a> {
    gpu: &'a Gpu,
    pacer: &'a Pacer,
    memory: View<'a>,
    /// The queue's `COMPUTE_PERFCOUNT_ENABLE`, which outlasts the buffer.
    is_counted: &'a mut bool,
    unit: Unit,
    /// How many more words run only on `unit.xcc`.
    predicated_words: usize,
    atomic_return_data: u64,
}

impl<'a> Interpreter<'a> {
    pub fn new(gpu: &'a Gpu, pacer: &'a Pacer, memory: View<'a>, is_counted: &'a mut bool) -> Self {
        let unit = Unit::default();
        Self { gpu, pacer, memory, is_counted, unit, predicated_words: 0, atomic_return_data: 0 }
    }

    pub fn run(mut self, buffer: &IndirectBuffer) -> Result<(), Error> {
        let addresses = (0..u64::from(buffer.words)).map(|index| buffer.address + 4 * index);
        let words = addresses.map(|address| self.memory.read_word(address));
        let words: Vec<u32> = words.collect::<Result<_, _>>()?;
        let mut rest = &words[..];
        while let [header, following @ ..] = rest {
            let length = (header >> 16 & 0x3fff) as usize + 1;
            let split = following.split_at_checked(length).filter(|_| header >> 30 == 3);
            let (body, next) = split.ok_or_else(|| format!("bad PM4 header {header:#x}"))?;
            if self.predicated_words == 0 {
                self.unit.xcc = None;
            }
            self.predicated_words = self.predicated_words.saturating_sub(1 + length);
            self.command(header >> 8 & 0xff, body)?;
            rest = next;
        }
        Ok(())
    }

    fn command(&mut self, opcode: u32, body: &[u32]) -> Result<(), Error> {
        match (opcode, body) {
            // Caches are not simulated, and a queue's earlier kernels have always ended.
            (NOP | ACQUIRE_MEM, _) | (EVENT_WRITE, [CS_PARTIAL_FLUSH]) => {}
            (PRED_EXEC, &[control]) if (control >> 24).is_power_of_two() => {
                self.unit.xcc = Some((control >> 24).trailing_zeros().into());
                self.predicated_words = (control & 0x3fff) as usize;
            }
            (SET_SH_REG, &[COMPUTE_PERFCOUNT_ENABLE, value]) => *self.is_counted = value & 1 != 0,
            (SET_UCONFIG_REG, &[GRBM_GFX_INDEX, value]) => {
                let index = |first_bit: u32, broadcast_bit: u32| {
                    (value >> broadcast_bit & 1 == 0).then(|| u64::from(value >> first_bit & 0xff))
                };
                self.unit.instance = index(0, 30);
                self.unit.engine = index(16, 31);
            }
            (SET_UCONFIG_REG, &[offset, value]) => {
                self.gpu.counters().write(UCONFIG_SPACE_START + offset, value, self.unit)?;
            }
            (COPY_DATA, &[control, source, _, low, high]) => {
                self.copy_data(control, source, join(low, high))?;
            }
            (ATOMIC_MEM, &[ATOMIC_SWAP_RTN_64, low, high, data_low, data_high, 0, 0, 0]) => {
                let cell: &AtomicU64 = self.memory.atomic(join(low, high))?;
                self.atomic_return_data = cell.swap(join(data_low, data_high), Ordering::SeqCst);
            }
            (WAIT_REG_MEM, &[WAIT_UNTIL_MEMORY_EQUALS, low, high, reference, mask, _]) => {
                let cell: &AtomicU32 = self.memory.atomic(join(low, high))?;
                self.pacer.poll(|| cell.load(Ordering::SeqCst) & mask == reference)?;
            }
            (WRITE_DATA, &[control, low, high, value]) if is_memory(control >> 8 & 0xf) => {
                self.memory.atomic::<AtomicU32>(join(low, high))?.store(value, Ordering::SeqCst);
            }
            (DMA_DATA, &[_, source_low, source_high, low, high, control]) => {
                let bytes = (control & 0x3ff_ffff) as usize;
                let source = self.memory.locate(join(source_low, source_high), bytes)?;
                let destination = self.memory.locate(join(low, high), bytes)?;
                // SAFETY: both ranges are mapped, and the runtime has handed them to the GPU.
                unsafe { std::ptr::copy(source, destination, bytes) };
            }
            _ => return Err(format!("PM4 command {opcode:#x} {body:x?} is not simulated").into()),
        }
        Ok(())
    }

    fn copy_data(&mut self, control: u32, register: u32, address: u64) -> Result<(), String> {
        let is_wide = control >> 16 & 1 != 0;
        match (control & 0xf, is_memory(control >> 8 & 0xf), is_wide) {
            (SELECT_REGISTER, true, false) => {
                let value = self.gpu.counters().read(register, self.unit)?;
                self.memory.atomic::<AtomicU32>(address)?.store(value, Ordering::Release);
            }
            (SELECT_ATOMIC_RETURN_DATA, true, true) => {
                let cell: &AtomicU64 = self.memory.atomic(address)?;
                cell.store(self.atomic_return_data, Ordering::Release);
            }
            _ => return Err(format!("COPY_DATA with control {control:#x} is not simulated")),
        }
        Ok(())
    }
}

fn is_memory(select: u32) -> bool {
    matches!(select, SELECT_L2 | SELECT_MEMORY)
}

fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}
