//! Handing a journal to the `latchprof record` that launched this program. One that attaches finds
//! it among the process's descriptors.

use std::fs::File;
use std::io::IoSlice;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;

use latchprof_region_journal::RECORDER_VARIABLE;
use nix::sys::socket::{
    AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr, connect, getsockopt,
    sendmsg, socket, sockopt,
};

/// It never waits. `None` if there is no recorder.
pub fn offer(journal: &File) -> Option<()> {
    let address = UnixAddr::new_abstract(std::env::var_os(RECORDER_VARIABLE)?.as_bytes()).ok()?;
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = socket(AddressFamily::Unix, SockType::Stream, flags, None).ok()?;
    connect(socket.as_raw_fd(), &address).ok()?;
    // Anyone can take an abstract name once its recorder is gone.
    let owner = getsockopt(&socket, sockopt::PeerCredentials).ok()?.uid();
    // SAFETY: no preconditions.
    if owner != 0 && owner != unsafe { libc::geteuid() } {
        return None;
    }
    let (data, descriptor) = ([IoSlice::new(&[0])], [journal.as_raw_fd()]);
    let rights = [ControlMessage::ScmRights(&descriptor)];
    sendmsg::<()>(socket.as_raw_fd(), &data, &rights, MsgFlags::MSG_NOSIGNAL, None).ok().map(drop)
}
