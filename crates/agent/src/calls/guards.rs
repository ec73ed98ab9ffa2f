//! The calls that a second thread would spoil, before which the agent leaves the process.
//!
//! The kernel lets only a process with one thread enter a user, mount or time namespace. And a
//! seccomp filter may kill the process for a call that the agent's thread or its hooks make.

use libc::{CLONE_NEWNS, CLONE_NEWUSER, CLONE_SIGHAND, CLONE_THREAD, CLONE_VM};

use crate::{session, threads};

const CLONE_NEWTIME: i32 = 0x80;

/// A function of glibc through which a program makes such a call.
#[derive(Clone, Copy)]
pub enum Guard {
    Unshare = 1,
    Setns = 2,
    Prctl = 3,
    Syscall = 4,
}

impl Guard {
    pub fn of_name(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"unshare" => Self::Unshare,
            b"setns" => Self::Setns,
            b"prctl" => Self::Prctl,
            b"syscall" => Self::Syscall,
            _ => return None,
        })
    }

    #[inline]
    pub fn of_number(number: u8) -> Option<Self> {
        let all = [Self::Unshare, Self::Setns, Self::Prctl, Self::Syscall];
        all.get(usize::from(number).wrapping_sub(1)).copied()
    }

    /// Looks at a call that is about to be made with these arguments.
    #[inline(never)]
    pub fn before(self, [first, second, third, fourth]: [u64; 4]) {
        let (call, arguments) = match self {
            Self::Unshare => (libc::SYS_unshare, [first, second, third]),
            Self::Setns => (libc::SYS_setns, [first, second, third]),
            Self::Prctl => (libc::SYS_prctl, [first, second, third]),
            Self::Syscall => (first as i64, [second, third, fourth]),
        };
        if is_spoiled(call, arguments) {
            threads::keeping_errno(session::step_aside);
        }
    }
}

fn is_spoiled(call: i64, [first, second, third]: [u64; 3]) -> bool {
    let (first, second) = (first as i32, second as i32);
    // With threads of the program's own, such a call fails whether the agent is there or not.
    let is_alone = || threads::keeping_errno(threads::count).is_none_or(|threads| threads <= 2);
    // Libraries ask for a filter that is null, to learn from the error whether the kernel has them.
    let has_filter = third != 0;
    match call {
        libc::SYS_unshare => {
            first & (CLONE_NEWUSER | CLONE_THREAD | CLONE_SIGHAND | CLONE_VM) != 0 && is_alone()
        }
        libc::SYS_setns => {
            let needs_one_thread = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWTIME;
            (second == 0 || second & needs_one_thread != 0) && is_alone()
        }
        libc::SYS_prctl if first == libc::PR_SET_SECCOMP => {
            second as u32 == libc::SECCOMP_MODE_STRICT || has_filter
        }
        libc::SYS_seccomp => match first as u32 {
            libc::SECCOMP_SET_MODE_STRICT => second == 0,
            libc::SECCOMP_SET_MODE_FILTER => has_filter,
            _ => false,
        },
        _ => false,
    }
}
