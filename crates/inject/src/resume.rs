//! Making the system call that a stop interrupted return what it would have.

use latchprof_loaded_elf::{Memory, ProcessAddress};

use crate::stubs::Stubs;
use crate::transfer::{Call, Transfer};
use crate::{Error, Process, Registers};

/// What the kernel leaves in `rax` of an interrupted call, to say how the call goes on.
pub const ERESTARTSYS: i64 = 512;
const ERESTARTNOINTR: i64 = 513;
const ERESTARTNOHAND: i64 = 514;
const ERESTART_RESTARTBLOCK: i64 = 516;

/// Below the stack pointer, a function may keep this much without moving it.
pub const RED_ZONE_BYTES: u64 = 128;
/// How many words the finishing stub pops.
const SAVED_WORDS: usize = 9;

/// Whether the kernel will make the thread's call again when it runs on.
pub fn will_restart(registers: &Registers) -> bool {
    let restarts = [ERESTARTSYS, ERESTARTNOINTR, ERESTARTNOHAND, ERESTART_RESTARTBLOCK];
    registers.orig_rax as i64 >= 0 && restarts.contains(&(registers.rax as i64).wrapping_neg())
}

/// How a stopped thread has to go on.
pub struct Resumption {
    /// The registers to give it.
    pub registers: Registers,
    /// Where it is in the program, as if the kernel were about to restart its call.
    pub place: Registers,
}

/// `has_signal` says whether a handler of the program's is about to run. That would have cut the
/// call short without us.
pub fn plan(
    thread: Process,
    mut registers: Registers,
    stubs: Stubs,
    has_signal: impl FnOnce() -> bool,
) -> Result<Resumption, Error> {
    // `epoll_wait`, `semop` and sockets with timeouts are among the calls that fail after any stop
    // (see signal(7)). This code fails only if a handler runs. `close` has closed in either case.
    if registers.rax as i64 == -i64::from(libc::EINTR)
        && Call::of(&registers).is_some_and(|call| call.number != libc::SYS_close)
    {
        registers.rax = -ERESTARTNOHAND as u64;
    }
    if registers.rip == stubs.finished().0 && Call::of(&registers).is_some() {
        registers = before_finishing(thread, registers).unwrap_or(registers);
    }
    let unchanged = Resumption { registers, place: registers };
    let done = registers.rax;
    let Some(call) = Call::of(&registers).filter(|_| done as i64 > 0) else { return Ok(unchanged) };
    let rest = Transfer::of(call, thread).and_then(|transfer| transfer.rest(call, done, thread));
    let Some(rest) = rest.filter(|_| !has_signal()) else { return Ok(unchanged) };

    // The thread makes the rest of the call in a stub, which then adds up the results and returns.
    let words = (SAVED_WORDS + rest.words()) as u64;
    let top = (registers.rsp - RED_ZONE_BYTES - 8 * words) & !15;
    let (call, arguments) = rest.at(top + 8 * SAVED_WORDS as u64);
    let Registers { rdi, rsi, rdx, r10, r8, eflags, rip, rsp, .. } = registers;
    let saved: [u64; SAVED_WORDS] = [done, rdi, rsi, rdx, r10, r8, eflags, rip, rsp];
    let bytes: Vec<_> = saved.into_iter().chain(arguments).flat_map(u64::to_le_bytes).collect();
    if thread.write(ProcessAddress(top), &bytes).is_err() {
        return Ok(unchanged);
    }
    // The process may have replaced its program since `stubs` was worked out.
    let stubs = Stubs::find(thread, &thread.mappings()?)?;
    stubs.install(thread)?;
    let [rdi, rsi, rdx, r10, r8, _] = call.arguments;
    let (rip, rax, orig_rax) = (stubs.finish().0, call.number as u64, u64::MAX);
    Ok(Resumption {
        registers: Registers { rdi, rsi, rdx, r10, r8, rip, rax, orig_rax, rsp: top, ..registers },
        place: Registers { rax: -ERESTARTSYS as u64, ..registers },
    })
}

/// For a thread that is stopped again in the stub: the program's own call, with all done so far.
fn before_finishing(thread: Process, registers: Registers) -> Option<Registers> {
    let more = match registers.rax as i64 {
        more @ 1.. => more as u64,
        _ if will_restart(&registers) => 0,
        _ => return None,
    };
    let word = |index: usize| thread.u64(ProcessAddress(registers.rsp) + 8 * index as u64);
    let saved: Vec<_> = (0..SAVED_WORDS).map(word).collect::<Option<_>>()?;
    let [done, rdi, rsi, rdx, r10, r8, eflags, rip, rsp] = saved.try_into().ok()?;
    Some(Registers { rax: done + more, rdi, rsi, rdx, r10, r8, eflags, rip, rsp, ..registers })
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::process::{Command, Stdio};
    use std::time::Duration;

    use super::*;
    use crate::stopped::Stopped;

    const PROGRAM: &str =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/programs/blocked_calls.c");
    const CALLS: &str = "write writev terminal send sendmsg sendfile recv recvmsg recvmmsg io_getevents \
        io_uring_enter";

    fn stop_twice(thread: Process) {
        let stubs = Stubs::find(thread, &thread.mappings().unwrap()).unwrap();
        for _ in 0..2 {
            while thread.status().unwrap().state() != Some('S') {
                std::thread::sleep(Duration::from_millis(1));
            }
            drop(Stopped::new(thread, stubs).unwrap());
        }
    }

    /// A search stops such a thread only if it slips into the call after the look at it.
    #[test]
    fn a_transfer_that_a_stop_cuts_short_returns_all_that_was_asked_for() {
        let directory = tempfile::tempdir().unwrap();
        let built = directory.path().join("blocked_calls");
        let compiled = Command::new("cc")
            .args(["-D_GNU_SOURCE", PROGRAM, "-lutil", "-o"])
            .arg(&built)
            .status();
        assert!(compiled.unwrap().success());
        for call in CALLS.split_whitespace() {
            let mut child =
                Command::new(&built).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let mut input = child.stdin.take().unwrap();
            let mut lines =
                BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
            writeln!(input, "{call}").unwrap();
            assert!(lines.any(|line| line.starts_with("blocking")));
            stop_twice(Process(child.id()));
            writeln!(input).unwrap();
            drop(input);
            for line in lines.filter(|line| line.starts_with("no ")) {
                eprintln!("skipped {call}: {line}");
            }
            assert!(child.wait().unwrap().success(), "{call}");
        }
    }
}
