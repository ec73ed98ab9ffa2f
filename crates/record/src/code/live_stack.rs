//! Reading a thread's stack as it is now, without stopping the thread.

use latchprof_inject::Process;
use latchprof_loaded_elf::ProcessAddress;

/// How much is read at a time.
const WINDOW_BYTES: usize = 16 << 10;

pub struct LiveStack {
    thread: Process,
    window: Vec<u8>,
    /// The address of the window.
    start: u64,
}

impl LiveStack {
    pub fn of(thread: Process) -> Self {
        Self { thread, window: Vec::new(), start: 0 }
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        let end = address.checked_sub(self.start).map(|offset| offset.saturating_add(8));
        if end.is_none_or(|end| end > self.window.len() as u64) {
            self.window.resize(WINDOW_BYTES, 0);
            let length = self.thread.read(ProcessAddress(address), &mut self.window).unwrap_or(0);
            self.window.truncate(length);
            self.start = address;
        }
        let word = self.window.get((address - self.start) as usize..)?.first_chunk()?;
        Some(u64::from_le_bytes(*word))
    }
}
