//! A thread that is asleep in the kernel, as `/proc/PID/task/TID/syscall` shows it without a stop.

use std::borrow::Cow;

use latchprof_loaded_elf::ProcessAddress;
use latchprof_symbols::OUTSIDE_SYSTEM_CALLS;

/// Where a thread entered the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocked {
    /// The number of its system call. It has none in a page fault, or if it was stopped as it ran.
    pub call: Option<usize>,
    pub arguments: [u64; 6],
    pub stack_pointer: ProcessAddress,
    pub instruction: ProcessAddress,
}

impl Blocked {
    /// Reads the text of that file. It is `None` for a thread that runs, is ready to, or has ended.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(text).ok()?.split_ascii_whitespace();
        let call = usize::try_from(words.next()?.parse::<i64>().ok()?).ok();
        let mut next = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let mut arguments = [0; 6];
        for argument in arguments.iter_mut().filter(|_| call.is_some()) {
            *argument = next()?;
        }
        let (stack_pointer, instruction) = (ProcessAddress(next()?), ProcessAddress(next()?));
        (instruction.0 != 0).then_some(Self { call, arguments, stack_pointer, instruction })
    }

    /// The name of its system call, such as `futex`.
    pub fn call_name(&self) -> Cow<'static, str> {
        match self.call.map(|number| syscalls::Sysno::new(number).ok_or(number)) {
            Some(Ok(call)) => call.name().into(),
            Some(Err(number)) => format!("syscall_{number}").into(),
            None => OUTSIDE_SYSTEM_CALLS.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_s_three_forms_are_told_apart() {
        let asleep = Blocked::parse(b"202 0x10 0x80 0x2 0x0 0x0 0x0 0x7ffc0 0x401000\n").unwrap();
        assert_eq!((&*asleep.call_name(), asleep.arguments[2]), ("futex", 2));
        assert_eq!((asleep.stack_pointer.0, asleep.instruction.0), (0x7ffc0, 0x401000));
        assert_eq!(Blocked::parse(b"-1 0x7ffc0 0x401000\n").unwrap().call, None);
        assert_eq!(Blocked::parse(b"running\n"), None);
        assert_eq!(Blocked::parse(b"-1 0x0 0x0\n"), None);
    }
}
