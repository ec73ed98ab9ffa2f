//! Following the journals in which programs keep their regions. No agent is needed for that.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use latchprof_inject::{Process, is_memfd, open_regular};
use latchprof_region_journal::{EXTENSION, MEMORY_NAME, RECORDER_VARIABLE, Reader};
use latchprof_run::RegionRows;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, getsockopt, recvmsg, sockopt};

use crate::attach::Members;
use crate::clock::now_ns;
use crate::store::{Part, Store, Watermark, has_ended};
use crate::trace::our_thread_id;
use crate::workers::Periodic;

const REST: Duration = Duration::from_millis(20);
/// Looking through a process's descriptors takes no more than this part of a processor.
const SEARCH_SHARE: u32 = 50;
/// Anyone on the machine can keep connecting.
const CALLERS_AT_ONCE: usize = 4096;
const BYTES_AT_ONCE: u64 = 256 << 10;
/// How far a journal in memory may get ahead of us. It is the target's memory.
const ROOM_BYTES: u64 = 64 << 20;
/// Beyond this, reading waits for the disk.
const MAX_PENDING_BYTES: usize = 16 << 20;

const UNWRITTEN: &str = "Some regions are lost, since the program could not write its journal. Free \
    some space there, or name another place in PAPI_OUTPUT_DIRECTORY.";

/// Where journals come from.
pub enum Origin {
    /// Launched programs send them.
    Sent(UnixListener),
    /// They are among these processes' descriptors.
    Found(Members),
}

impl Origin {
    /// With what to set in the launched program's environment.
    pub fn listening() -> io::Result<(Self, (&'static str, String))> {
        let name = format!("latchprof-regions-{}-{}", Process::own(), now_ns());
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        Ok((Self::Sent(listener), (RECORDER_VARIABLE, name)))
    }
}

fn receive(stream: &UnixStream) -> Option<(Process, File)> {
    let peer = getsockopt(stream, sockopt::PeerCredentials).ok()?;
    // Anyone on the machine can connect to an abstract name.
    if peer.uid() != nix::unistd::geteuid().as_raw() {
        return None;
    }
    stream.set_read_timeout(Some(Duration::from_secs(1))).ok()?;
    let (mut byte, mut control) = ([0], nix::cmsg_space!(RawFd));
    let (mut data, flags) = ([IoSliceMut::new(&mut byte)], MsgFlags::MSG_CMSG_CLOEXEC);
    let message = recvmsg::<()>(stream.as_raw_fd(), &mut data, Some(&mut control), flags).ok()?;
    let ControlMessageOwned::ScmRights(descriptors) = message.cmsgs().ok()?.next()? else {
        return None;
    };
    // SAFETY: the descriptor has just arrived, and nothing else owns it.
    let sent = unsafe { File::from_raw_fd(*descriptors.first()?) };
    // Opened anew, so that the journal's lock goes when its process does.
    let file = open(format!("/proc/self/fd/{}", sent.as_raw_fd()).as_ref()).unwrap_or(sent);
    Some((Process(peer.pid() as u32), file))
}

/// Only a journal in memory is written to, and nothing but a plain file is opened.
fn open(path: &Path) -> Option<File> {
    let file = open_regular(path)?;
    if !is_memfd(&file, MEMORY_NAME) {
        return Some(file);
    }
    File::options().read(true).write(true).open(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()
}

fn search(process: Process) -> impl Iterator<Item = (Process, File)> {
    let entries = fs::read_dir(process.living().path("fd")).into_iter().flatten().flatten();
    entries.filter_map(move |entry| {
        let target = fs::read_link(entry.path()).ok()?;
        let name = target.file_name()?.to_str()?.trim_end_matches(" (deleted)");
        let is_on_disk = name.starts_with("rank_") && name.ends_with(EXTENSION);
        let is_in_memory = name.strip_prefix("memfd:") == MEMORY_NAME.to_str().ok();
        Some((process, (is_on_disk || is_in_memory).then(|| open(&entry.path()))??))
    })
}

struct Followed {
    process: Process,
    part: Arc<Part>,
    rows: RegionRows,
    is_in_memory: bool,
    lost: u64,
}

impl Followed {
    /// Returns whether there is more to take at once.
    fn step(&mut self, most_bytes: u64, store: &Store, threads: &mut u32) -> io::Result<bool> {
        let (pieces, process) = (self.rows.reader.pieces(most_bytes)?, self.process);
        for piece in pieces.iter().take_while(|_| !store.has_failed()) {
            while self.part.writer().pending_bytes() > MAX_PENDING_BYTES && !store.has_failed() {
                std::thread::sleep(Duration::from_millis(1));
            }
            let new_thread =
                |tid| (std::mem::replace(threads, *threads + 1), our_thread_id(process, tid));
            let added = self.rows.add(piece, &mut *self.part.writer(), new_thread)?;
            store.events.fetch_add(added, Relaxed);
        }
        let (lost, mut writer) = (self.rows.reader.lost()?.max(self.lost), self.part.writer());
        self.rows.pass_warnings(&mut writer);
        let newly_lost = lost - std::mem::replace(&mut self.lost, lost);
        if self.is_in_memory {
            store.count_lost(&mut writer, newly_lost);
        } else {
            store.count_over_limit(&mut writer, newly_lost, UNWRITTEN);
        }
        drop(writer);
        if self.is_in_memory {
            self.rows.reader.make_room(ROOM_BYTES)?;
        }
        Ok(pieces.last().is_some_and(|last| !last.is_tail()))
    }
}

struct Follower {
    store: Arc<Store>,
    origin: Origin,
    followed: Vec<Followed>,
    seen: HashSet<(u64, u64)>,
    /// How many threads each process has had, in all of its journals.
    threads: HashMap<Process, u32>,
    next_search: Instant,
    watermark: Watermark,
}

impl Follower {
    fn follow(&mut self, process: Process, file: File) -> io::Result<()> {
        let (metadata, is_in_memory) = (file.metadata()?, is_memfd(&file, MEMORY_NAME));
        let inode = (metadata.dev(), metadata.ino());
        let is_searched = matches!(self.origin, Origin::Found(_));
        if !self.store.wants(process) || is_searched && self.seen.contains(&inode) {
            return Ok(());
        }
        let mut reader = Reader::open(file)?;
        // A child may have its parent's open.
        if is_searched && reader.description.pid != process.inner_id() {
            return Ok(());
        }
        self.seen.extend(is_searched.then_some(inode));
        let start_ns = reader.description.start.ns as i64;
        let since_ns = self.store.template.start_ns;
        if start_ns < since_ns {
            reader.skip_history()?;
        }
        let part = self.store.part(process, start_ns);
        let mut rows = RegionRows::new(reader, &mut part.writer());
        rows.window_ns.start = since_ns;
        self.followed.push(Followed { process, part, rows, is_in_memory, lost: 0 });
        Ok(())
    }

    fn look_for_journals(&mut self) {
        let (began, began_ns) = (Instant::now(), now_ns());
        let journals: Vec<_> = match &self.origin {
            Origin::Sent(listener) => std::iter::from_fn(|| listener.accept().ok())
                .take(CALLERS_AT_ONCE)
                .filter_map(|(stream, _)| receive(&stream))
                .collect(),
            Origin::Found(_) if began < self.next_search => return,
            Origin::Found(members) => {
                let members = members.lock().clone();
                members.into_iter().flat_map(search).collect()
            }
        };
        self.next_search = began + SEARCH_SHARE * began.elapsed();
        for (process, file) in journals {
            // One that is found may be only half made, and is found again.
            if let (Err(error), Origin::Sent(_)) = (self.follow(process, file), &self.origin) {
                self.store
                    .part(process, self.store.template.start_ns)
                    .writer()
                    .warn(unreadable(&error));
            }
        }
        self.watermark.advance(began_ns);
    }

    /// Returns whether there is more to take at once.
    fn take(&mut self, most_bytes: u64) -> bool {
        let mut is_behind = false;
        self.followed.retain_mut(|one| {
            let had_ended = has_ended(one.process);
            if had_ended {
                one.part.ended_by(now_ns());
            }
            let has_more =
                one.step(most_bytes, &self.store, self.threads.entry(one.process).or_default());
            let has_more = has_more.inspect_err(|error| one.part.writer().warn(unreadable(error)));
            is_behind |= matches!(has_more, Ok(true));
            has_more.is_ok_and(|has_more| has_more || !had_ended)
        });
        is_behind
    }

    fn step(&mut self) -> Duration {
        self.look_for_journals();
        if self.take(BYTES_AT_ONCE) { Duration::ZERO } else { REST }
    }
}

fn unreadable(error: &io::Error) -> String {
    format!("Some of the program's regions cannot be read: {error}.")
}

/// The thread that follows them.
pub struct Regions(Periodic<Follower>);

impl Regions {
    pub fn start(origin: Origin, store: &Arc<Store>) -> io::Result<Self> {
        let mut follower = Follower {
            store: store.clone(),
            origin,
            followed: Vec::new(),
            seen: HashSet::new(),
            threads: HashMap::new(),
            next_search: Instant::now(),
            watermark: store.watermark(),
        };
        follower.step();
        Periodic::start("regions", follower, Follower::step).map(Self)
    }

    /// Takes the regions that had ended by `end_ns`.
    pub fn finish(self, end_ns: i64) {
        let mut follower = self.0.finish();
        follower.next_search = Instant::now();
        follower.look_for_journals();
        follower.followed.iter_mut().for_each(|one| one.rows.window_ns.end = end_ns);
        follower.take(u64::MAX);
        for mut one in follower.followed.into_iter().filter(|one| one.is_in_memory) {
            let _ = one.rows.reader.make_room(0);
        }
    }
}
