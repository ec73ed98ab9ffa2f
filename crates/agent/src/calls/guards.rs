//! The calls that a second thread would spoil, before which the agent leaves the process.
//!
//! The kernel lets only a process with one thread enter a user, mount or time namespace. And a
//! seccomp filter may kill the process for a call that the agent's thread or its hooks make.

use libc::{CLONE_NEWNS, CLONE_NEWUSER, CLONE_SIGHAND, CLONE_THREAD, CLONE_VM};

use crate::hook::Hook;
use crate::{session, threads};

const CLONE_NEWTIME: i32 = 0x80;

/// The functions of glibc through which a program makes such a call.
pub const GUARDS: &[Hook] = &[
    Hook::observe(c"unshare", |[a, b, c, _]| before(libc::SYS_unshare, [a, b, c])),
    Hook::observe(c"setns", |[a, b, c, _]| before(libc::SYS_setns, [a, b, c])),
    Hook::observe(c"prctl", |[a, b, c, _]| before(libc::SYS_prctl, [a, b, c])),
    Hook::observe(c"syscall", |[call, a, b, c]| before(call as i64, [a, b, c])),
];

/// Looks at a system call that is about to be made with these arguments.
fn before(call: i64, arguments: [u64; 3]) {
    if is_spoiled(call, arguments) {
        threads::keeping_errno(session::step_aside);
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
