//! The test program. It takes orders on its input, and checks what the GPU computes for each.

mod amd;
mod api;
mod nvidia;

use std::ffi::{CString, c_int};
use std::io::{Write, stdin, stdout};
use std::process::ExitCode;
use std::ptr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use latchprof_amdgpu::{Reference, Target};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;

use self::api::{Api, Handle, call};
use crate::job;
use crate::protocol::{
    Absent, GRAPH, Gpu, KERNEL, Order, REPLY_PREFIX, Reply, Setup, Survey, Vendor,
};

/// The program must call [`run_program`] when its arguments are this and one more.
pub const PROGRAM_ARGUMENT: &str = "--internal-selftest";

const WORDS_APART: usize = Reference::STRIDE / 4;
const SUMS_WORDS: usize = Reference::WORKGROUP as usize * WORDS_APART;

/// A vendor's runtime, once it has started.
struct Runtime {
    api: Api,
    versions: String,
    /// By their ordinals.
    gpus: Vec<Gpu>,
}

/// The code object that the test program loads on the AMD GPU `architecture`, if it has one.
pub fn code_object(architecture: &str) -> Option<Vec<u8>> {
    let target = Target::named(architecture).filter(|_| !architecture.ends_with("generic"))?;
    Some(Reference::new(target).code_object(&[KERNEL, GRAPH[0], GRAPH[1]]))
}

/// The kernels and their memory on one GPU.
struct Bench<'a> {
    api: &'a Api,
    workgroups: u32,
    /// The runtime may go on reading it for as long as the module is loaded.
    _code: Vec<u8>,
    module: Handle,
    stream: Handle,
    /// It is made when an order first needs it.
    second_stream: Handle,
    sums: u64,
    graph: Option<Handle>,
}

impl<'a> Bench<'a> {
    fn new(runtime: &'a Runtime, vendor: Vendor, model: u64) -> Result<Self> {
        let ordinal = runtime.gpus.iter().position(|gpu| gpu.model == model);
        let ordinal = ordinal.context("the runtime does not offer that model of GPU")?;
        let (api, gpu) = (&runtime.api, &runtime.gpus[ordinal]);
        let code = match vendor {
            Vendor::Amd => {
                amd::choose(api, ordinal as c_int)?;
                code_object(&gpu.architecture).with_context(|| {
                    format!("probes and the test kernel do not support {}", gpu.architecture)
                })?
            }
            Vendor::Nvidia => {
                nvidia::choose(api, ordinal as c_int)?;
                nvidia::ptx()
            }
        };
        let (mut module, mut stream, mut sums) = (0, 0, 0);
        // SAFETY: the code is a whole module, and each result has room.
        unsafe {
            call!(api, api::MODULE_LOAD_DATA, &raw mut module, code.as_ptr())?;
            call!(api, api::STREAM_CREATE, &raw mut stream, 0_u32)?;
            call!(api, api::ALLOCATE, &raw mut sums, 4 * SUMS_WORDS)?;
        }
        let workgroups = gpu.workgroups();
        Ok(Self {
            api,
            workgroups,
            _code: code,
            module,
            stream,
            second_stream: 0,
            sums,
            graph: None,
        })
    }

    fn launch(&self, kernel: &str, workgroups: u32, stream: Handle) -> Result<()> {
        let (name, mut function): (_, Handle) = (CString::new(kernel)?, 0);
        let (arguments, none) = ([&raw const self.sums], ptr::null::<u8>());
        // SAFETY: the kernel takes one pointer, to sums for a workgroup of this size.
        unsafe {
            call!(self.api, api::GET_FUNCTION, &raw mut function, self.module, name.as_ptr())?;
            call!(
                self.api,
                api::LAUNCH_KERNEL,
                function,
                workgroups,
                1_u32,
                1_u32,
                Reference::WORKGROUP,
                1_u32,
                1_u32,
                0_u32,
                stream,
                arguments.as_ptr(),
                none
            )
        }
    }

    fn capture_graph(&self) -> Result<Handle> {
        let (mut graph, mut executable): (Handle, Handle) = (0, 0);
        // SAFETY: the stream exists, and each result has room.
        unsafe {
            call!(self.api, api::BEGIN_CAPTURE, self.stream, 0_u32)?;
            GRAPH.iter().try_for_each(|kernel| self.launch(kernel, 1, self.stream))?;
            call!(self.api, api::END_CAPTURE, self.stream, &raw mut graph)?;
            call!(self.api, api::INSTANTIATE, &raw mut executable, graph, 0_u64)?;
        }
        Ok(executable)
    }

    /// Returns how many workgroups it launched.
    fn alternate(&mut self, count: u32) -> Result<u32> {
        if self.second_stream == 0 {
            // SAFETY: the result has room.
            unsafe { call!(self.api, api::STREAM_CREATE, &raw mut self.second_stream, 0_u32) }?;
        }
        let streams = [self.stream, self.second_stream];
        streams.into_iter().try_for_each(|stream| self.launch(GRAPH[0], 1, stream))?;
        for stream in streams.into_iter().cycle().take(count as usize) {
            self.launch(KERNEL, self.workgroups, stream)?;
        }
        // SAFETY: the stream exists.
        unsafe { call!(self.api, api::SYNCHRONIZE, self.second_stream) }?;
        Ok(streams.len() as u32 + count * self.workgroups)
    }

    /// Returns how many workgroups it launched, which wraps as the sums do.
    fn keep_busy(&self, duration: Duration, workgroups: u32) -> Result<u32> {
        let (start, mut launched) = (Instant::now(), 0_u32);
        while start.elapsed() < duration {
            self.launch(KERNEL, workgroups, self.stream)?;
            // SAFETY: the stream exists.
            unsafe { call!(self.api, api::SYNCHRONIZE, self.stream) }?;
            launched = launched.wrapping_add(workgroups);
        }
        Ok(launched)
    }

    /// Returns how many workgroups it launched.
    fn launch_all(&mut self, order: Order) -> Result<u32> {
        match order {
            Order::Launch(count) => {
                (0..count).try_for_each(|_| self.launch(KERNEL, self.workgroups, self.stream))?;
                Ok(count * self.workgroups)
            }
            Order::Alternate(count) => self.alternate(count),
            Order::Busy { milliseconds, scale } => {
                self.keep_busy(Duration::from_millis(milliseconds.into()), scale * self.workgroups)
            }
            Order::Graph(count) => {
                let graph = self.graph.map_or_else(|| self.capture_graph(), Ok)?;
                self.graph = Some(graph);
                for _ in 0..count {
                    // SAFETY: both exist.
                    unsafe { call!(self.api, api::GRAPH_LAUNCH, graph, self.stream) }?;
                }
                Ok(count * GRAPH.len() as u32)
            }
        }
    }

    fn carry_out(&mut self, order: Order) -> Result<()> {
        let mut sums = vec![0_u32; SUMS_WORDS];
        // SAFETY: both sides have that many bytes.
        unsafe { call!(self.api, api::COPY_TO_DEVICE, self.sums, sums.as_ptr(), 4 * SUMS_WORDS) }?;
        let workgroups = self.launch_all(order)?;
        // SAFETY: the stream exists, and both sides of the copy have that many bytes.
        unsafe {
            call!(self.api, api::SYNCHRONIZE, self.stream)?;
            call!(self.api, api::COPY_TO_HOST, sums.as_mut_ptr(), self.sums, 4 * SUMS_WORDS)?;
            // HIP 7 reports the copies only once their stream, the default one, has been waited for.
            call!(self.api, api::SYNCHRONIZE, 0 as Handle)?;
        }
        for (id, words) in (0..).zip(sums.chunks(WORDS_APART)) {
            let (found, right) = (words[0], workgroups.wrapping_mul(Reference::sum(id)));
            ensure!(found == right, "work-item {id} computed {found} instead of {right}");
            ensure!(words[1..].iter().all(|&word| word == 0), "a kernel wrote where it should not");
        }
        Ok(())
    }
}

fn reply(reply: &Reply) -> Result<()> {
    // A runtime may have left a line unfinished.
    Ok(writeln!(stdout(), "\n{REPLY_PREFIX}{}", serde_json::to_string(reply)?)?)
}

/// Loads a job's libraries in place of those that the loader would find.
fn preload(setup: &Setup) -> Result<()> {
    for (name, path) in &setup.libraries {
        // SAFETY: the job has loaded the same library, as the same user.
        let library = unsafe {
            Library::open(Some(name), RTLD_LAZY | libc::RTLD_NOLOAD)
                .or_else(|_| Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL))
        };
        std::mem::forget(library.with_context(|| format!("cannot load the job's {name}"))?);
    }
    Ok(())
}

fn serve(setup: &Setup) -> Result<()> {
    // Under Yama, only an ancestor could attach otherwise, and the recorder is a sibling.
    // SAFETY: the call takes no pointer.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY, 0, 0, 0) };
    preload(setup)?;
    let runtime = match setup.vendor {
        Vendor::Amd => amd::start(setup)?,
        Vendor::Nvidia => nvidia::start()?,
    };
    let bench = setup.model.map(|model| Bench::new(&runtime, setup.vendor, model)).transpose()?;
    let mut gpus = Vec::<Gpu>::new();
    for gpu in &runtime.gpus {
        gpus.extend(gpus.iter().all(|other| other.model != gpu.model).then(|| gpu.clone()));
    }
    reply(&Reply::Ready(Survey { runtime: runtime.versions.clone(), gpus }))?;
    // The code stays until the process ends, since the module does.
    let mut bench = std::mem::ManuallyDrop::new(bench);
    for line in stdin().lines() {
        let order = serde_json::from_str(&line?)?;
        bench.as_mut().context("no GPU was chosen")?.carry_out(order)?;
        reply(&Reply::Done)?;
    }
    Ok(())
}

fn run(argument: &str) -> Result<ExitCode> {
    // A trial reads all that the runtime says in order, and apart from what a recorder says.
    nix::unistd::dup2_stderr(stdout())?;
    // It may hang, so must not outlive the trial, and it may crash, so must leave no core behind.
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    let setup: Setup = serde_json::from_str(argument)?;
    match setup.job {
        Some(pid) => job::run_like(pid, setup),
        None => serve(&setup).map(|()| ExitCode::SUCCESS),
    }
}

/// The test program's whole life.
pub fn run_program(argument: &str) -> ExitCode {
    run(argument).unwrap_or_else(|error| {
        let _ = reply(&match error.downcast() {
            Ok(Absent(cause)) => Reply::Absent(cause),
            Err(error) => Reply::Failed(format!("{error:#}")),
        });
        ExitCode::FAILURE
    })
}
