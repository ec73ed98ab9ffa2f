//! The calls that make a process run a library's entry point on a new thread.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::Write;
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use latchprof_loaded_elf::{Image, Memory, ProcessAddress};
use latchprof_wire::AGENT_STACK_BYTES;
use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::borrowed::Borrowed;
use crate::files::open_new_memfd;
use crate::heap::{Glibc, Loading};
use crate::search::{Disturbance, Search, check_enterable};
use crate::stubs::{LoadRequest, Stubs};
use crate::turn::Turn;
use crate::{Error, Mapping, Process, SafePoints};

const SEARCH_TIMEOUT: Duration = Duration::from_secs(5);
/// How long one reading of the memory map is trusted.
const SEARCH_ROUND: Duration = Duration::from_millis(50);
/// A process that has only just started may not have mapped libc yet.
const STARTUP_TIMEOUT: Duration = Duration::from_millis(300);
/// The borrowed thread is held while the library loads, so that it cannot fork a half-loaded
/// child, but no longer than this: the loader may be waiting for it.
const HOLD_WHILE_LOADING: Duration = Duration::from_millis(20);
const LOAD_TIMEOUT: Duration = Duration::from_secs(30);
/// Below this, programs and shells choose descriptors by number.
const FIRST_UNCLAIMED_DESCRIPTOR: u64 = 10;

/// What to start.
pub struct Payload<'a> {
    /// A shared library.
    pub library: &'a [u8],
    /// Its name in the memory map, by which a copy that is already there is found and reused.
    pub name: &'a CStr,
    /// A thread routine in it that detaches its thread. Its argument is the descriptor of the
    /// shared memory, which it closes.
    pub entry: &'a CStr,
    /// A word in it, and the value that its initialiser stores there. Before that, it cannot run.
    pub initialised: (&'a CStr, u64),
    /// The name of the shared memory.
    pub memory_name: &'a CStr,
    /// Its size, which is sealed.
    pub memory_bytes: u64,
    /// Whether the shared memory shows that the routine runs.
    pub is_running: &'a dyn Fn(&File) -> bool,
    /// Whether there is still reason to start it.
    pub is_wanted: &'a dyn Fn() -> bool,
}

/// The routine runs.
pub struct Started {
    /// The memory shared with it.
    pub memory: File,
    /// How long the borrowed thread was kept from its own work.
    pub pause: Duration,
}

/// The addresses that we need in the target.
struct Plan {
    stubs: Stubs,
    errno_location: ProcessAddress,
    syscall: ProcessAddress,
    pthread_create: ProcessAddress,
    /// It says how much of a thread's stack glibc takes for thread-local data.
    least_stack: Option<ProcessAddress>,
    glibc: Glibc,
    routine: Routine,
}

enum Routine {
    Resident(ProcessAddress),
    ToLoad {
        mmap: ProcessAddress,
        dlopen: ProcessAddress,
        dlsym: ProcessAddress,
        dlerror: ProcessAddress,
    },
}

impl Plan {
    fn new(process: Process, mappings: &[Mapping], payload: &Payload) -> Result<Self, Error> {
        let images = |wanted: &dyn Fn(&Mapping) -> bool| process.images(mappings, wanted);
        if let Some(first) = mappings.first() {
            process
                .read(first.range.start, &mut [0])
                .or_else(|errno| if errno == Errno::EFAULT { Ok(0) } else { Err(errno) })?;
        }
        let libc = images(&Mapping::is_libc);
        if libc.is_empty() {
            return Err(Error::NoGlibc);
        }
        let function = |name: &CStr| {
            libc.iter()
                .find_map(|image| image.symbol(name))
                .ok_or_else(|| Error::MissingFunction(name.to_string_lossy().into()))
        };
        let name = payload.name.to_string_lossy();
        let copies = images(&|mapping| mapping.path.to_string_lossy().contains(&*name));
        let (word, initialised) = payload.initialised;
        let readiness = |image: &Image<Process>| {
            let is_ready = process.u64(image.symbol(word)?) == Some(initialised);
            Some((is_ready, image.symbol(payload.entry)?))
        };
        let routine = match copies.iter().filter_map(readiness).max() {
            Some((true, entry)) => Routine::Resident(entry),
            Some((false, _)) => return Err(Error::HalfLoaded),
            None => Routine::ToLoad {
                mmap: function(c"mmap")?,
                dlopen: function(c"dlopen")?,
                dlsym: function(c"dlsym")?,
                dlerror: function(c"dlerror")?,
            },
        };
        Ok(Self {
            stubs: Stubs::find(process, mappings)?,
            errno_location: function(c"__errno_location")?,
            syscall: function(c"syscall")?,
            pthread_create: function(c"pthread_create")?,
            least_stack: function(c"__pthread_get_minstack").ok(),
            glibc: Glibc::among(mappings),
            routine,
        })
    }
}

/// Finds what would keep `payload` out of `process`, without touching it.
pub fn check(process: Process, payload: &Payload) -> Result<(), Error> {
    let _turn = Turn::take(process)?;
    check_enterable(process)?;
    // Looking into a process that we do not trace fails in any case, and a sandbox fails it first.
    match nix::sys::ptrace::getregs(process.pid()) {
        Ok(_) | Err(Errno::ESRCH) => Plan::new(process, &process.mappings()?, payload).map(drop),
        Err(errno) => Err(errno.into()),
    }
}

/// Starts `payload` in `process`.
///
/// Call it from a single-threaded process that exits soon after: it waits for `SIGCHLD`, and a
/// thread that does not answer in time is only freed by that exit.
pub fn start_thread(
    process: Process,
    payload: &Payload,
    safe_points: &mut impl SafePoints,
) -> Result<Started, Error> {
    let _turn = Turn::take(process)?;
    check_enterable(process)?;
    // The borrowed thread waits for us at each of its stops.
    ask_for_prompt_wakeups();
    let began = Instant::now();
    let mut search = Search::new(process);
    let check_wanted = || if (payload.is_wanted)() { Ok(()) } else { Err(Error::Unwanted) };
    let mut obstacle = Error::NoSafePoint;
    let mut copy = None;
    while began.elapsed() < SEARCH_TIMEOUT {
        check_wanted()?;
        let mappings = process.mappings()?;
        let plan = match Plan::new(process, &mappings, payload) {
            Err(Error::NoGlibc | Error::MissingFunction(_))
                if began.elapsed() < STARTUP_TIMEOUT =>
            {
                std::thread::sleep(Duration::from_millis(10));
                continue;
            }
            Err(Error::HalfLoaded) => {
                obstacle = Error::HalfLoaded;
                std::thread::sleep(Duration::from_millis(10));
                continue;
            }
            Err(Error::NoGlibc) if mappings.is_empty() => return Err(Error::Gone),
            plan => plan?,
        };
        safe_points.prepare(&mappings);
        if copy.is_none() && matches!(plan.routine, Routine::ToLoad { .. }) {
            copy = own_copy(payload);
        }
        let deadline = Instant::now() + SEARCH_ROUND;
        if let Some((stopped, since)) =
            search.find_thread(&mappings, plan.stubs, safe_points, deadline)?
        {
            check_wanted()?;
            match Borrowed::new(stopped, plan.stubs, plan.glibc.clone(), plan.errno_location) {
                Err(Error::NoSafePoint) => {}
                thread => {
                    return Visit { process, thread: thread?, plan, opened: Vec::new() }
                        .run(payload, copy, since);
                }
            }
        }
        (search.tolerated, obstacle) = (Disturbance::Restart, Error::NoSafePoint);
    }
    Err(obstacle)
}

/// The library in a file of ours. Copying it would otherwise be the longest step of the pause.
fn own_copy(payload: &Payload) -> Option<File> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let file = File::from(memfd_create(payload.name, flags).ok()?);
    fill(&file, payload.library).ok().map(|()| file)
}

fn fill(mut file: &File, library: &[u8]) -> Result<(), Error> {
    file.write_all(library)?;
    seal(file, libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_WRITE)
}

/// From Linux 6.12, a thread that asks for short turns gets the processor as soon as it wakes, and
/// it needs no privilege to ask.
pub fn ask_for_prompt_wakeups() {
    const SHORTEST_TURN_NS: u64 = 100_000;
    // SAFETY: zeros are valid for the structure, and the kernel touches only the size that it is given.
    unsafe {
        let mut settings: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut settings, size_of_val(&settings), 0)
            == 0
        {
            settings.sched_runtime = SHORTEST_TURN_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const settings, 0);
        }
    }
}

struct Visit {
    process: Process,
    thread: Borrowed,
    plan: Plan,
    /// Descriptors in the target that nothing has taken over yet.
    opened: Vec<u64>,
}

impl Visit {
    fn run(
        mut self,
        payload: &Payload,
        copy: Option<File>,
        since: Instant,
    ) -> Result<Started, Error> {
        let (descriptor, memory) = self.create_memory(payload.memory_name)?;
        memory.set_len(payload.memory_bytes)?;
        seal(&memory, libc::F_SEAL_SHRINK | libc::F_SEAL_GROW)?;
        let request = match self.plan.routine {
            Routine::Resident(entry) => self.create_thread(entry, descriptor).map(|()| None)?,
            Routine::ToLoad { mmap, dlopen, dlsym, dlerror } => {
                let (library_descriptor, path) = self.create_library(payload, copy)?;
                let request = LoadRequest {
                    dlopen: dlopen.0,
                    dlsym: dlsym.0,
                    dlerror: dlerror.0,
                    syscall: self.plan.syscall.0,
                    library_descriptor,
                    argument: descriptor,
                    path: padded(path.as_bytes()),
                    entry: padded(payload.entry.to_bytes()),
                    failed: 0,
                    error: [0; _],
                };
                let (access, kind) =
                    (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
                let arguments =
                    [0, size_of::<LoadRequest>() as u64, access as u64, kind as u64, u64::MAX, 0];
                let address = ProcessAddress(self.thread.checked_call("mmap", mmap, &arguments)?);
                self.thread.thread().write(address, request.bytes())?;
                self.thread.hold_next_thread()?;
                self.create_thread(self.plan.stubs.load(), address.0)?;
                Some(address)
            }
        };
        let process = self.process;
        let settle =
            |timeout| wait_for_routine(process, request, || (payload.is_running)(&memory), timeout);
        let started = self.thread.started.take();
        let mut loading =
            started.map(|thread| Loading::new(thread, self.plan.glibc.clone(), descriptor));
        // Whatever ends the following early, the thread then runs on by itself.
        let mut follow = |timeout| {
            loading.take_if(|loading| loading.follow(timeout).unwrap_or(true));
            loading.is_none()
        };
        // A forked child may be about to close the descriptors that it does not know.
        if (request.is_some() || !process.has_own_program()) && follow(HOLD_WHILE_LOADING) {
            let _ = settle(HOLD_WHILE_LOADING);
        }
        drop(self);
        let pause = since.elapsed();
        settle(if follow(LOAD_TIMEOUT) { LOAD_TIMEOUT } else { Duration::ZERO })?;
        Ok(Started { memory, pause })
    }

    fn syscall(
        &mut self,
        name: &'static str,
        number: i64,
        arguments: &[u64],
    ) -> Result<u64, Error> {
        self.thread.checked_call(name, self.plan.syscall, &[&[number as u64], arguments].concat())
    }

    /// A file made inside the target is within its reach whatever its user, root and mounts.
    fn create_memory(&mut self, name: &CStr) -> Result<(u64, File), Error> {
        let arguments = [
            self.thread.scratch(name.to_bytes_with_nul())?.0,
            (libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING).into(),
        ];
        let descriptor = self.syscall("memfd_create", libc::SYS_memfd_create, &arguments)?;
        self.opened.push(descriptor);
        let path = self.thread.thread().path(&format!("fd/{descriptor}"));
        Ok((descriptor, open_new_memfd(&path, name)?))
    }

    /// Whether `path` leads the target to `file`, given its root and its process ids.
    fn leads_to(&self, path: &str, file: &File) -> bool {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        let reached = fs::metadata(self.thread.thread().path(&format!("root{path}")));
        reached.is_ok_and(|reached| file.metadata().map(identity).ok() == Some(identity(reached)))
    }

    /// Has the target open a `file` of ours. It cannot if it is another user's, or in a container.
    fn hand_over(&mut self, file: File) -> Option<(u64, File)> {
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        if !self.leads_to(&path, &file) {
            return None;
        }
        let path = self.thread.scratch(format!("{path}\0").as_bytes()).ok()?;
        let arguments = [libc::AT_FDCWD as u64, path.0, (libc::O_RDONLY | libc::O_CLOEXEC) as u64];
        let descriptor = self.syscall("openat", libc::SYS_openat, &arguments).ok()?;
        self.opened.push(descriptor);
        Some((descriptor, file))
    }

    /// The library's descriptor stays open for good, since debuggers and the program's own
    /// backtraces open the path that it was loaded by.
    fn create_library(
        &mut self,
        payload: &Payload,
        copy: Option<File>,
    ) -> Result<(u64, String), Error> {
        let (low, file) = match copy.and_then(|copy| self.hand_over(copy)) {
            Some(opened) => opened,
            None => {
                let (low, file) = self.create_memory(payload.name)?;
                fill(&file, payload.library)?;
                (low, file)
            }
        };
        let arguments = [low, libc::F_DUPFD_CLOEXEC as u64, FIRST_UNCLAIMED_DESCRIPTOR];
        let descriptor = self.syscall("fcntl", libc::SYS_fcntl, &arguments)?;
        self.opened.retain(|&opened| opened != low);
        self.opened.push(descriptor);
        self.syscall("close", libc::SYS_close, &[low])?;
        // A debugger would take `self` to mean itself, so the id is better where it works.
        let inner_pid = self.process.inner_id();
        let by_id = format!("/proc/{inner_pid}/fd/{descriptor}");
        let works = self.leads_to(&by_id, &file);
        Ok((descriptor, if works { by_id } else { format!("/proc/thread-self/fd/{descriptor}") }))
    }

    /// The thread starts with the borrowed thread's signal mask, which blocks what can be blocked.
    fn create_thread(&mut self, routine: ProcessAddress, argument: u64) -> Result<(), Error> {
        // glibc keeps an ended thread's stack, and by default that is as large as `ulimit -s`.
        let mut stack_bytes = None;
        if let Some(least_stack) = self.plan.least_stack {
            let attributes = self.thread.scratch(&thread_attributes(None))?;
            let least = self.thread.call(least_stack, &[attributes.0])? as usize;
            stack_bytes = least.checked_add(AGENT_STACK_BYTES);
        }
        let attributes = self.thread.scratch(&thread_attributes(stack_bytes))?;
        let handle = attributes + size_of::<libc::pthread_attr_t>() as u64;
        let opened = std::mem::take(&mut self.opened);
        match self
            .thread
            .call(self.plan.pthread_create, &[handle.0, attributes.0, routine.0, argument])?
            as i32
        {
            0 => Ok(()),
            errno => {
                self.opened = opened;
                Err(Error::Call { call: "pthread_create", errno: Errno::from_raw(errno) })
            }
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        while let Some(descriptor) = self.opened.pop() {
            let _ = self.syscall("close", libc::SYS_close, &[descriptor]);
        }
    }
}

/// A `pthread_attr_t`, which has the same layout in every glibc.
fn thread_attributes(stack_bytes: Option<usize>) -> [u8; size_of::<libc::pthread_attr_t>()] {
    // SAFETY: the attributes are initialised before they are used, and they hold no pointer.
    unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_attr_init(&raw mut attributes);
        if let Some(bytes) = stack_bytes {
            libc::pthread_attr_setstacksize(&raw mut attributes, bytes);
        }
        std::mem::transmute(attributes)
    }
}

fn seal(file: &File, seals: i32) -> Result<(), Error> {
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe {
        libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals | libc::F_SEAL_SEAL)
    })?;
    Ok(())
}

fn padded<const N: usize>(text: &[u8]) -> [u8; N] {
    assert!(text.len() < N);
    std::array::from_fn(|index| text.get(index).copied().unwrap_or(0))
}

fn wait_for_routine(
    process: Process,
    request: Option<ProcessAddress>,
    is_running: impl Fn() -> bool,
    timeout: Duration,
) -> Result<(), Error> {
    let began = Instant::now();
    while !is_running() {
        if let Some(request) = request
            && process.u64(request + offset_of!(LoadRequest, failed) as u64) == Some(1)
        {
            let text: [u8; 1024] = process
                .bytes(request + offset_of!(LoadRequest, error) as u64)
                .ok_or(Error::Gone)?;
            let text = CStr::from_bytes_until_nul(&text).unwrap_or_default();
            return Err(Error::Loader(text.to_string_lossy().into()));
        }
        if process.status()?.state() == Some('Z') {
            return Err(Error::Gone);
        }
        if began.elapsed() > timeout {
            return Err(Error::Loader(
                "its thread did not start; the loader is busy or memory is short".into(),
            ));
        }
        std::thread::sleep(Duration::from_micros(20) + began.elapsed() / 8);
    }
    Ok(())
}
