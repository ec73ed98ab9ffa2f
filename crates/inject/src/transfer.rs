//! System calls that a stop cuts short, and what is left of them.
//!
//! The kernel restarts a call that a stop interrupts, unless it has done part of its work. Then it
//! returns early with that part, and most programs do not expect this of a blocking call.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use latchprof_loaded_elf::{Memory, ProcessAddress};
use libc::*;

use crate::{Process, Registers};

/// No call moves more bytes than this, whatever it is asked for.
const MAX_RW_COUNT: u64 = 0x7fff_f000;
const MAX_VECTORS: u64 = 1024;
const VECTOR_BYTES: u64 = size_of::<iovec>() as u64;
const SYS_IO_PGETEVENTS: i64 = 333;
const IO_EVENT_BYTES: u64 = 32;
const IORING_ENTER_GETEVENTS: u64 = 1;
const IORING_ENTER_EXT_ARG: u64 = 8;

/// A system call's number and arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub number: i64,
    pub arguments: [u64; 6],
}

impl Call {
    /// The one that a stopped thread is in, or is just returning from.
    pub fn of(registers: &Registers) -> Option<Self> {
        let Registers { orig_rax, rdi, rsi, rdx, r10, r8, r9, .. } = *registers;
        (orig_rax as i64 >= 0)
            .then_some(Self { number: orig_rax as i64, arguments: [rdi, rsi, rdx, r10, r8, r9] })
    }

    /// From the line of `/proc/PID/syscall`.
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split(' ');
        let number = words.next()?.parse().ok().filter(|&number| number >= 0)?;
        let arguments =
            words.take(6).map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        Some(Self { number, arguments: arguments.collect::<Option<Vec<_>>>()?.try_into().ok()? })
    }
}

/// How the arguments of a call that works in parts describe its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// The argument with this index points to items of this size, and the next one counts them.
    Array { pointer: usize, item_bytes: u64 },
    /// Only the count is an argument, with this index. The kernel keeps the position.
    Count(usize),
    /// The second and third arguments are an array of `iovec`.
    Vectors,
    /// The second argument is a `msghdr`.
    Message,
    /// `io_getevents`, which waits for a least number of events.
    Events,
    /// `io_uring_enter`, which submits requests and then waits.
    Ring,
    /// It cannot be taken up again from outside.
    Unfinishable,
}

/// What a descriptor is open on, as far as that decides how calls on it end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Channel {
    Pipe,
    Terminal,
    /// `/dev/zero`, `/dev/urandom` and their like.
    MemoryDevice,
    StreamSocket,
    MessageSocket,
    File,
}

/// `None` for a descriptor that does not block, where a short transfer is what the program asked for.
fn channel(thread: Process, descriptor: u64) -> Option<Channel> {
    let descriptor = descriptor as u32;
    let info = fs::read_to_string(thread.path(&format!("fdinfo/{descriptor}"))).ok()?;
    let flags = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
    if i32::from_str_radix(flags.trim(), 8).ok()? & O_NONBLOCK != 0 {
        return None;
    }
    let path = thread.path(&format!("fd/{descriptor}"));
    let status = fs::metadata(&path).ok()?;
    let kind = status.file_type();
    Some(match (major(status.rdev()), minor(status.rdev())) {
        _ if kind.is_fifo() => Channel::Pipe,
        _ if kind.is_file() => Channel::File,
        _ if kind.is_socket() && is_stream(thread, &path, status.ino()) => Channel::StreamSocket,
        _ if kind.is_socket() => Channel::MessageSocket,
        (1, 5 | 7 | 8 | 9) if kind.is_char_device() => Channel::MemoryDevice,
        (4 | 5 | 136..=143, _) if kind.is_char_device() => Channel::Terminal,
        _ => return None,
    })
}

fn is_stream(thread: Process, path: &std::path::Path, inode: u64) -> bool {
    let mut name = [0_u8; 32];
    let length = nix::NixPath::with_nix_path(path, |path| {
        // SAFETY: both names are C strings, and `name` has the length given.
        unsafe {
            getxattr(
                path.as_ptr(),
                c"system.sockprotoname".as_ptr(),
                name.as_mut_ptr().cast(),
                name.len(),
            )
        }
    });
    // Before Linux 5.15 every local socket is only called UNIX, and its type is in this table.
    let is_local_stream = || {
        let table = fs::read(thread.path("net/unix")).unwrap_or_default();
        let inode = inode.to_string();
        String::from_utf8_lossy(&table).lines().any(|line| {
            matches!(Vec::from_iter(line.split_whitespace())[..], [_, _, _, _, "0001", _, listed, ..] if listed == inode)
        })
    };
    let streams = [&b"TCP"[..], b"MPTCP", b"UNIX-STREAM"];
    length.is_ok_and(|length| length > 0)
        && (streams.iter().any(|stream| name.starts_with(stream))
            || name.starts_with(b"UNIX\0") && is_local_stream())
}

fn message_at(thread: Process, address: u64) -> Option<msghdr> {
    let bytes: [u8; size_of::<msghdr>()] = thread.bytes(ProcessAddress(address))?;
    // SAFETY: it is integers and raw pointers, for which any bits are valid.
    Some(unsafe { std::mem::transmute::<[u8; size_of::<msghdr>()], msghdr>(bytes) })
}

impl Transfer {
    /// `None` for a call that does all its work or none, or that may do only a part in any case.
    pub fn of(call: Call, thread: Process) -> Option<Self> {
        use Channel::*;
        const BYTES: Transfer = Transfer::Array { pointer: 1, item_bytes: 1 };
        const MESSAGES: Transfer =
            Transfer::Array { pointer: 1, item_bytes: size_of::<mmsghdr>() as u64 };
        let [first, second, third, fourth, fifth, sixth] = call.arguments;
        let has = |flags: u64, wanted: i32| flags as i32 & wanted != 0;
        let on = |descriptor, wanted: &[Channel]| {
            channel(thread, descriptor).is_some_and(|found| wanted.contains(&found))
        };
        let writable = [Pipe, Terminal, MemoryDevice, StreamSocket];
        let is_plain_v2 = fourth as i64 == -1 && sixth == 0;
        let unless =
            |is_special: bool, transfer| if is_special { Self::Unfinishable } else { transfer };
        let sends = |flags, transfer| {
            let is_special = has(flags, MSG_OOB | MSG_FASTOPEN | MSG_ZEROCOPY);
            (!has(flags, MSG_DONTWAIT) && on(first, &[StreamSocket]))
                .then(|| unless(is_special, transfer))
        };
        let receives = |flags, transfer| {
            let waits = has(flags, MSG_WAITALL) && !has(flags, MSG_DONTWAIT);
            (waits && on(first, &[StreamSocket]))
                .then(|| unless(has(flags, MSG_PEEK | MSG_OOB), transfer))
        };
        #[expect(non_upper_case_globals, reason = "they are the kernel's names")]
        match call.number {
            SYS_write => on(first, &writable).then_some(BYTES),
            SYS_writev => on(first, &writable).then_some(Self::Vectors),
            SYS_pwritev2 => (is_plain_v2 && on(first, &writable)).then_some(Self::Vectors),
            SYS_read | SYS_pread64 => on(first, &[MemoryDevice]).then_some(BYTES),
            SYS_readv | SYS_preadv | SYS_preadv2 => {
                on(first, &[MemoryDevice]).then_some(Self::Vectors)
            }
            SYS_getrandom => Some(Self::Array { pointer: 0, item_bytes: 1 }),
            SYS_sendto => sends(fourth, BYTES),
            SYS_sendmsg => sends(third, Self::Message),
            SYS_recvfrom => receives(fourth, BYTES),
            SYS_recvmsg => {
                // The kernel has overwritten the room that there was for more ancillary data.
                let has_control = !message_at(thread, second)?.msg_control.is_null();
                receives(third, unless(has_control, Self::Message))
            }
            SYS_sendmmsg | SYS_recvmmsg if has(fourth, MSG_DONTWAIT | MSG_WAITFORONE) => None,
            SYS_sendmmsg | SYS_recvmmsg => {
                let has_timeout = call.number == SYS_recvmmsg && fifth != 0;
                Some(unless(has_timeout || channel(thread, first)? != MessageSocket, MESSAGES))
            }
            SYS_sendfile => on(first, &[StreamSocket, File]).then_some(Self::Count(3)),
            SYS_copy_file_range => Some(Self::Count(4)),
            SYS_splice => on(third, &[StreamSocket]).then_some(Self::Unfinishable),
            SYS_io_getevents | SYS_IO_PGETEVENTS => {
                (second > 1).then(|| unless(fifth != 0, Self::Events))
            }
            SYS_io_uring_enter => {
                let waits = fourth & IORING_ENTER_GETEVENTS != 0 && third as u32 > 0;
                let has_timeout = fourth & IORING_ENTER_EXT_ARG != 0;
                (waits && second as u32 > 0).then(|| unless(has_timeout, Self::Ring))
            }
            // A socket that lingers would stop waiting for its data to be sent.
            SYS_close => Some(Self::Unfinishable),
            _ => None,
        }
    }

    /// What is left of `call` once it has returned `done`, if anything is.
    pub fn rest(self, call: Call, done: u64, thread: Process) -> Option<Rest> {
        let mut arguments = call.arguments;
        let left =
            |wanted: u64| wanted.min(MAX_RW_COUNT).checked_sub(done).filter(|&left| left > 0);
        let (mut vectors, mut message) = (Vec::new(), None);
        match self {
            Self::Array { pointer, item_bytes } => {
                let wanted = arguments[pointer + 1];
                arguments[pointer + 1] =
                    left(if item_bytes == 1 { wanted } else { wanted.min(MAX_VECTORS) })?;
                arguments[pointer] += done * item_bytes;
            }
            Self::Count(count) => arguments[count] = left(arguments[count])?,
            Self::Vectors => vectors = vectors_after(thread, arguments[1], arguments[2], done)?,
            Self::Message => {
                let whole = message_at(thread, arguments[1])?;
                vectors =
                    vectors_after(thread, whole.msg_iov as u64, whole.msg_iovlen as u64, done)?;
                message = Some(whole);
            }
            Self::Events => {
                (arguments[1], arguments[2]) = (left(arguments[1])?, left(arguments[2])?);
                arguments[3] += done * IO_EVENT_BYTES;
            }
            // It does not wait unless it has submitted all.
            Self::Ring if done == u64::from(arguments[1] as u32) => arguments[1] = 0,
            Self::Ring | Self::Unfinishable => return None,
        }
        Some(Rest { call: Call { arguments, ..call }, vectors, has_message: message.is_some() })
    }
}

/// The addresses and lengths of an array of `iovec`, without its first `done` bytes.
fn vectors_after(thread: Process, address: u64, count: u64, done: u64) -> Option<Vec<[u64; 2]>> {
    let mut bytes = vec![0; (count.min(MAX_VECTORS) * VECTOR_BYTES) as usize];
    thread.read(ProcessAddress(address), &mut bytes).ok().filter(|&read| read == bytes.len())?;
    let words: Vec<_> = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
    let (mut skipped, mut room, mut rest) = (done, MAX_RW_COUNT.saturating_sub(done), Vec::new());
    for &[base, length] in words.as_chunks().0 {
        let skip = skipped.min(length);
        let kept = (length - skip).min(room);
        (skipped, room) = (skipped - skip, room - kept);
        rest.extend((kept > 0).then_some([base + skip, kept]));
    }
    (!rest.is_empty()).then_some(rest)
}

/// The call that finishes a transfer.
pub struct Rest {
    call: Call,
    vectors: Vec<[u64; 2]>,
    has_message: bool,
}

impl Rest {
    /// How many words of the target's memory its arguments need.
    pub fn words(&self) -> usize {
        self.at(0).1.len()
    }

    /// The call, and the words that have to be at `address` for it.
    pub fn at(&self, address: u64) -> (Call, Vec<u64>) {
        let (mut call, mut words) = (self.call, self.vectors.concat());
        let count = self.vectors.len() as u64;
        if self.has_message {
            // The first part has dealt with the peer's address and the ancillary data.
            call.arguments[1] = address + count * VECTOR_BYTES;
            words.extend([0, 0, address, count, 0, 0, 0]);
        } else if count > 0 {
            (call.arguments[1], call.arguments[2]) = (address, count);
        }
        (call, words)
    }
}
