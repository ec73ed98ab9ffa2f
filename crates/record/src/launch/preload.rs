//! Getting the agent into a launched program and its children, and receiving each one's arena.

use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;

use latchprof_inject::Process;
use latchprof_wire::{
    ArenaSize, DRIVER_TOOL_VARIABLE, Greeting, Headroom, LaunchSettings, NVTX_VARIABLE,
    RECORDER_VARIABLE,
};
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, getsockopt, recvmsg, sockopt};
use nix::unistd::geteuid;

use super::cache::{install, preloading};
use crate::clock::{AgentClock, now_ns};
use crate::session::Session;
use crate::{Options, limits};

/// How the name of the agent's file begins.
pub const AGENT_NAME: &str = "latchprof-agent";
/// Anyone on the machine can keep connecting, which must not hold up the recording.
const CALLERS_AT_ONCE: usize = 64;

pub struct Preload {
    library: PathBuf,
    socket_name: String,
    listener: UnixListener,
    /// Agents that have connected, and whose greetings are on their way.
    callers: Vec<(Process, UnixStream)>,
}

impl Preload {
    /// Fails with a warning for the user.
    pub fn new(agent: &[u8], options: &Options) -> Result<Self, String> {
        let library =
            install(AGENT_NAME, agent).map_err(|cause| format!("No GPU data: {cause}."))?;
        // The program will be in this recorder's control group. Its other limits it checks itself.
        let room = Headroom {
            address_space: u64::MAX,
            file_size: u64::MAX,
            ..limits::room_in(Process::own())
        };
        let size = room
            .size()
            .map_err(|obstacle| format!("No GPU data: {}.", limits::explain(obstacle)))?;
        let settings = LaunchSettings {
            clock: AgentClock::choose(),
            omits_known: options.tracing.omits_known_libraries,
            omits_kokkos: options.tracing.omits_kokkos,
            omits_operators: options.tracing.omits_operators,
            starts_paused: options.tracing.starts_paused,
            is_probed: options.probing.is_asked_for(),
            is_counted: options.counting.is_some(),
            has_function_probes: options.tracing.functions.is_needed_by_launch(),
            omits_children: !options.children,
            is_short_of_memory: size == ArenaSize::Small,
        };
        let socket_name = format!(
            "latchprof-{}-{}-{}",
            Process::own(),
            now_ns(),
            settings.letters().escape_ascii()
        );
        let listen = || {
            let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&socket_name)?)?;
            listener.set_nonblocking(true).map(|()| listener)
        };
        let listener = listen().map_err(|error| {
            format!("No GPU data: cannot open a local socket for the agent: {error}.")
        })?;
        Ok(Self { library, socket_name, listener, callers: Vec::new() })
    }

    /// What to set in the program's environment.
    pub fn variables(&self) -> impl Iterator<Item = (&'static OsStr, OsString)> {
        let named = |name: &'static CStr| OsStr::from_bytes(name.to_bytes());
        // Each names one tool, and one that the user has chosen stays.
        let as_tool = [DRIVER_TOOL_VARIABLE, NVTX_VARIABLE]
            .map(named)
            .into_iter()
            .filter(|name| std::env::var_os(name).is_none_or(|tool| tool.is_empty()))
            .map(|name| (name, self.library.clone().into()));
        let recorder = (named(RECORDER_VARIABLE), self.socket_name.clone().into());
        preloading(&self.library).into_iter().chain([recorder]).chain(as_tool)
    }

    /// Whether an agent's greeting is about to come, which the listener will not announce.
    pub fn expects_more(&self) -> bool {
        !self.callers.is_empty()
    }

    /// Takes over the arenas that agents have sent. Returns whether more may be waiting.
    pub fn serve(&mut self, session: &Session) -> bool {
        let mut accepted = 0;
        for (stream, _) in std::iter::from_fn(|| self.listener.accept().ok()).take(CALLERS_AT_ONCE)
        {
            let Ok(peer) = getsockopt(&stream, sockopt::PeerCredentials) else { continue };
            let process = Process(peer.pid() as u32);
            // Anyone on the machine can connect to an abstract name.
            if peer.uid() == geteuid().as_raw() {
                accepted += 1;
                self.callers.extend(session.wants(process).then_some((process, stream)));
            }
        }
        self.callers.retain(|(process, stream)| {
            let cause = match receive(stream) {
                Err(Errno::EAGAIN) => return true,
                Ok(Some((Greeting { obstacle: Some(obstacle), .. }, _))) => {
                    limits::explain(obstacle)
                }
                Ok(Some((Greeting { start_ns, .. }, arena))) => {
                    let arena = arena.ok_or(io::Error::from(Errno::EMFILE));
                    match arena
                        .and_then(|arena| session.tracer.adopt(*process, &arena, start_ns as i64))
                    {
                        Ok(()) => return false,
                        Err(error) => format!("cannot share memory with it: {error}"),
                    }
                }
                Ok(None) | Err(_) => return false,
            };
            session.root.writer().warn(format!("No GPU data for one process: {cause}."));
            false
        });
        accepted == CALLERS_AT_ONCE
    }
}

impl AsFd for Preload {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// `None` if the agent hung up without a greeting.
fn receive(stream: &UnixStream) -> nix::Result<Option<(Greeting, Option<File>)>> {
    let (mut words, mut control) = ([[0; 8]; 2], nix::cmsg_space!(RawFd));
    let mut data = [IoSliceMut::new(words.as_flattened_mut())];
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(stream.as_raw_fd(), &mut data, Some(&mut control), flags)?;
    let mut files = Vec::new();
    for part in message.cmsgs().into_iter().flatten() {
        if let ControlMessageOwned::ScmRights(descriptors) = part {
            // SAFETY: the kernel has just made these descriptors, and nothing else has them.
            files.extend(
                descriptors.into_iter().map(|descriptor| unsafe { File::from_raw_fd(descriptor) }),
            );
        }
    }
    let is_whole = message.bytes == size_of::<[u64; 2]>();
    Ok(is_whole.then(|| (Greeting::of(words.map(u64::from_ne_bytes)), files.pop())))
}
