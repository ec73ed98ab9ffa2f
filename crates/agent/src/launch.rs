//! How the agent makes its own arena, and in a launched program sends it to the recorder.
//!
//! Nothing here waits, so a recorder that is stopped or starved costs the program no time.

use core::ffi::{CStr, c_int};
use core::mem::{offset_of, zeroed};
use core::sync::atomic::Ordering::Relaxed;

use latchprof_wire::{
    ARENA_NAME, Arena, ArenaSize, CALLS_VARIABLE, Greeting, Headroom, LaunchSettings, Lease,
    Obstacle, RECORDER_VARIABLE,
};
use libc::{SOL_SOCKET, sockaddr_un, socklen_t};

use crate::environment::variable;
use crate::recording::{self, Recording};
use crate::threads;

const PAGE_BYTES: u64 = 4096;

/// Whether a recorder launched this process, or an ancestor of it.
pub fn has_recorder() -> bool {
    !variable(RECORDER_VARIABLE).is_empty()
}

/// Whether the recorder that launched this process has probes for its functions.
pub fn wants_function_probes() -> bool {
    LaunchSettings::of(variable(RECORDER_VARIABLE)).is_some_and(|it| it.has_function_probes)
}

/// Begins a recording, if the recorder wants this process and could be told of it.
pub fn join() -> Option<Recording> {
    let name = variable(RECORDER_VARIABLE);
    let settings = LaunchSettings::of(name)?;
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: no preconditions.
    let socket = Descriptor::new(unsafe { libc::socket(libc::AF_UNIX, kind, 0) })?;
    if !connect(&socket, name) || !is_wanted(&socket, settings) {
        return None;
    }
    let start_ns = threads::boot_time_ns();
    let size = room(settings.is_short_of_memory).size();
    let (arena, size) = match size.and_then(|size| Ok((new_arena(ARENA_NAME, size)?, size))) {
        Ok(made) => made,
        Err(obstacle) => {
            send(&socket, Greeting { start_ns, obstacle: Some(obstacle) }, None);
            return None;
        }
    };
    let mut is_sent = false;
    let recording = recording::activate(arena.0, size, |mapped| {
        apply(settings, mapped);
        is_sent = send(&socket, Greeting { start_ns, obstacle: None }, Some(&arena));
    })?;
    if !is_sent {
        recording.arena().header().lease.store(Lease::ABANDONED, Relaxed);
    }
    Some(recording)
}

/// Begins a recording that has no recorder, and traces no calls.
pub fn begin_alone() -> Option<Recording> {
    let size = room(false).size().ok()?;
    let arena = new_arena(c"latchprof-counting", size).ok()?;
    recording::activate(arena.0, size, |mapped| {
        mapped.calls().omits_known.store(1, Relaxed);
        mapped.header().lease.store(Lease::word(threads::tid()), Relaxed);
    })
}

/// Closed when it is dropped.
struct Descriptor(c_int);

impl Descriptor {
    fn new(result: c_int) -> Option<Self> {
        if result < 0 { None } else { Some(Self(result)) }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: nothing else has this descriptor.
        unsafe { libc::close(self.0) };
    }
}

fn connect(socket: &Descriptor, name: &[u8]) -> bool {
    let mut address = sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; _] };
    // The leading zero makes the name abstract.
    for (cell, &byte) in address.sun_path.iter_mut().skip(1).zip(name) {
        *cell = byte as _;
    }
    let length = (offset_of!(sockaddr_un, sun_path) + 1 + name.len()).min(size_of::<sockaddr_un>());
    // SAFETY: the pointer is to a local of at least that length.
    unsafe { libc::connect(socket.0, (&raw const address).cast(), length as socklen_t) == 0 }
}

/// Anyone can take an abstract name once its recorder is gone, so the user has to be the same.
fn is_wanted(socket: &Descriptor, settings: LaunchSettings) -> bool {
    let mut peer = libc::ucred { pid: 0, uid: !0, gid: !0 };
    let mut bytes = size_of::<libc::ucred>() as socklen_t;
    // SAFETY: `peer` has the size given.
    unsafe {
        let answer = (&raw mut peer).cast();
        libc::getsockopt(socket.0, SOL_SOCKET, libc::SO_PEERCRED, answer, &raw mut bytes);
        peer.uid == libc::geteuid() && (!settings.omits_children || peer.pid == libc::getppid())
    }
}

fn limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(resource, &raw mut limit) };
    limit.rlim_cur
}

fn mapped_bytes() -> Option<u64> {
    let mut text = [0_u8; 32];
    // SAFETY: the path ends in a zero, and `text` has the length given.
    unsafe {
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        let file = Descriptor::new(libc::open(c"/proc/self/statm".as_ptr(), flags))?;
        libc::read(file.0, text.as_mut_ptr().cast(), text.len());
    }
    let digits = text.iter().map_while(|&letter| char::from(letter).to_digit(10));
    let pages =
        digits.fold(0_u64, |pages, digit| pages.wrapping_mul(10).wrapping_add(digit.into()));
    Some(pages.wrapping_mul(PAGE_BYTES))
}

fn room(is_short_of_memory: bool) -> Headroom {
    let address_space = match limit(libc::RLIMIT_AS) {
        libc::RLIM_INFINITY => u64::MAX,
        limit => limit.saturating_sub(mapped_bytes().unwrap_or(0)),
    };
    // The recorder has seen that there is enough for a small arena.
    let memory = if is_short_of_memory { ArenaSize::Full.bytes() as u64 } else { u64::MAX };
    Headroom { address_space, memory, file_size: limit(libc::RLIMIT_FSIZE) }
}

fn new_arena(name: &CStr, size: ArenaSize) -> Result<Descriptor, Obstacle> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
    // SAFETY: the name is a C string, and the other calls take no pointer.
    unsafe {
        let made = libc::syscall(libc::SYS_memfd_create, name.as_ptr(), flags);
        let file = Descriptor::new(made as c_int).ok_or(Obstacle::Other)?;
        let is_ready = libc::ftruncate(file.0, size.bytes() as libc::off_t) == 0
            && libc::fcntl(file.0, libc::F_ADD_SEALS, seals) == 0;
        if is_ready { Ok(file) } else { Err(Obstacle::Other) }
    }
}

fn apply(settings: LaunchSettings, arena: Arena) {
    arena.header().set_clock(settings.clock);
    arena.calls().set_patterns(variable(CALLS_VARIABLE));
    arena.calls().omits_known.store(settings.omits_known.into(), Relaxed);
    arena.calls().omits_kokkos.store(settings.omits_kokkos.into(), Relaxed);
    arena.header().omits_operators.store(settings.omits_operators.into(), Relaxed);
    arena.calls().starts_paused.store(settings.starts_paused.into(), Relaxed);
    arena.mailbox().is_wanted.store(settings.is_probed.into(), Relaxed);
    let has_calls = !variable(CALLS_VARIABLE).is_empty();
    arena.functions().is_wanted.store((settings.has_function_probes || has_calls).into(), Relaxed);
    arena.functions().is_awaited.store(settings.has_function_probes.into(), Relaxed);
    arena.counters().is_wanted.store(settings.is_counted.into(), Relaxed);
}

fn send(socket: &Descriptor, greeting: Greeting, arena: Option<&Descriptor>) -> bool {
    #[repr(C)]
    struct OneDescriptor {
        header: libc::cmsghdr,
        descriptor: c_int,
    }
    let mut words = greeting.words();
    let mut data =
        libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words) };
    // SAFETY: zeros are valid for these C structures, and `message` points only at locals.
    unsafe {
        let (mut control, mut message): (OneDescriptor, libc::msghdr) = zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        if let Some(arena) = arena {
            control.header.cmsg_len = offset_of!(OneDescriptor, descriptor) + size_of::<c_int>();
            (control.header.cmsg_level, control.header.cmsg_type) = (SOL_SOCKET, libc::SCM_RIGHTS);
            control.descriptor = arena.0;
            message.msg_control = (&raw mut control).cast();
            message.msg_controllen = size_of::<OneDescriptor>();
        }
        libc::sendmsg(socket.0, &raw const message, libc::MSG_NOSIGNAL) > 0
    }
}
