//! The libraries that this process has loaded.

use core::ffi::{CStr, c_int, c_void};
use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_loaded_elf::{Image, Import, Memory, ProcessAddress, Segment};

use crate::lock::AGENT_LOCK;
use crate::text::Text;

/// This process's memory, read only through the tables of images that the loader has accepted.
pub struct OwnMemory(());

impl Memory for OwnMemory {
    fn bytes<const N: usize>(&self, address: ProcessAddress) -> Option<[u8; N]> {
        // SAFETY: the loader has followed the same tables, and `visit` keeps the image mapped.
        Some(unsafe { ptr::with_exposed_provenance::<[u8; N]>(address.0 as usize).read() })
    }
}

/// Shows `each` every loaded object, until it returns something. None is unloaded meanwhile.
fn visit<T>(mut each: impl FnMut(&libc::dl_phdr_info) -> Option<T>) -> Option<T> {
    type Step<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> bool;
    unsafe extern "C" fn call(info: *mut libc::dl_phdr_info, _: usize, step: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the closure that `visit` gave it.
        unsafe { (*step.cast::<Step>())(&*info).into() }
    }
    let mut found = None;
    let mut step: Step = &mut |info| {
        found = each(info);
        found.is_some()
    };
    // SAFETY: `step` outlives the call, and `call` casts it back to its own type.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut step).cast()) };
    found
}

/// How many loads there had been when all that was loaded had last been relocated.
static RELOCATED: AtomicU64 = AtomicU64::new(0);

/// How many libraries have been loaded so far.
pub fn loads() -> u64 {
    visit(|info| Some(info.dlpi_adds)).unwrap_or(0)
}

/// How many times a library has been unloaded.
pub fn unloads() -> u64 {
    visit(|info| Some(info.dlpi_subs)).unwrap_or(0)
}

/// Whether anything was loaded since this was last asked.
pub fn changed() -> bool {
    static SEEN: AtomicU64 = AtomicU64::new(0);
    let loads = loads();
    SEEN.swap(loads, Relaxed) != loads
}

/// Notes that all is relocated, as it is whenever the loader runs a library's initialiser.
pub fn note_relocated() {
    RELOCATED.fetch_max(loads(), Relaxed);
}

/// Lets a `dlopen` in progress finish. Not under the agent's lock, which its initialisers take.
pub fn wait_for_loader() {
    let locked = AGENT_LOCK.lock();
    let loads = loads();
    drop(locked);
    if loads != RELOCATED.load(Relaxed) {
        // SAFETY: it only fills in the description. What we want is that it takes the loader's lock.
        unsafe { libc::dladdr(ptr::null(), MaybeUninit::uninit().as_mut_ptr()) };
        RELOCATED.fetch_max(loads, Relaxed);
    }
}

fn path(info: &libc::dl_phdr_info) -> &[u8] {
    // SAFETY: the loader gives every object a name, if only an empty one.
    unsafe { CStr::from_ptr(info.dlpi_name) }.to_bytes()
}

/// Whether `path` is that of an agent, such as a launch puts in the environment.
pub fn is_agent(path: &[u8]) -> bool {
    last_component(path).starts_with(b"latchprof-agent")
}

fn last_component(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

fn file_name(info: &libc::dl_phdr_info) -> &[u8] {
    last_component(path(info))
}

/// Whether a library is loaded whose file name starts with `prefix`.
pub fn has(prefix: &[u8]) -> bool {
    find_in(prefix, |_| Some(())).is_some()
}

/// The first thing that `find` makes of a library whose file name starts with `prefix`.
pub fn find_in<T>(
    prefix: &[u8],
    mut find: impl FnMut(&Image<OwnMemory>) -> Option<T>,
) -> Option<T> {
    visit(|info| if file_name(info).starts_with(prefix) { find(&image(info)) } else { None })
}

/// The path of the library that has code at `address`, which is empty for the program, and its bias.
///
/// # Safety
/// That library stays loaded for `'a`.
pub unsafe fn around<'a>(address: u64) -> Option<(&'a [u8], u64)> {
    visit(|info| {
        // SAFETY: the loader keeps a name for as long as its library.
        let path = || unsafe { CStr::from_ptr(info.dlpi_name) }.to_bytes();
        image(info).has_code_at(ProcessAddress(address)).then(|| (path(), info.dlpi_addr))
    })
}

/// The first thing that `find` makes of a library's path. Not under the agent's lock, which it takes.
pub fn find_path<T>(mut find: impl FnMut(&[u8]) -> Option<T>) -> Option<T> {
    let _locked = AGENT_LOCK.lock();
    visit(|info| find(path(info)))
}

/// The path of the first library whose file name starts with `prefix`. Not under the agent's lock.
pub fn path_of(prefix: &[u8]) -> Option<Text> {
    find_path(|path| last_component(path).starts_with(prefix).then(|| Text::new(path)))
}

fn image(info: &libc::dl_phdr_info) -> Image<'static, OwnMemory> {
    let headers = ProcessAddress(info.dlpi_phdr.expose_provenance() as u64);
    Image::new(&OwnMemory(()), info.dlpi_addr, headers, info.dlpi_phnum)
}

/// The image whose ELF header is at `address`.
///
/// # Safety
/// The loader has put one there, and never unloads it.
pub unsafe fn image_at(address: u64) -> Option<Image<'static, OwnMemory>> {
    Image::at(&OwnMemory(()), ProcessAddress(address))
}

/// What `ask` says of the program itself, which the loader lists first.
fn ask_of_program(ask: impl Fn(&Image<OwnMemory>) -> bool) -> bool {
    let Some(_locked) = AGENT_LOCK.lock_unless_held_here() else { return false };
    visit(|info| Some(ask(&image(info)))) == Some(true)
}

/// Whether `image` is the program itself, and not a library.
pub fn is_program(image: &Image<OwnMemory>) -> bool {
    // SAFETY: it only reads what the kernel gave the process.
    image.has_code_at(ProcessAddress(unsafe { libc::getauxval(libc::AT_ENTRY) }))
}

/// Whether `address` is in the code of the program itself, and not of a library.
pub fn is_in_program(address: u64) -> bool {
    ask_of_program(|program| program.has_code_at(ProcessAddress(address)))
}

/// Whether the program itself imports the symbol `name`.
pub fn program_imports(name: &CStr) -> bool {
    ask_of_program(|program| program.imports().any(|import| name_of(&import) == name))
}

/// Where the agent's own code begins and ends.
static OWN_CODE: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// Takes note of where the `agent` is. It calls no import, since those may not be bound yet.
pub fn note_agent(agent: &Image<OwnMemory>) {
    if let Some(code) = agent.segments().find(Segment::is_code) {
        let [start, end] = &OWN_CODE;
        start.store(code.range.start.0, Relaxed);
        end.store(code.range.end.0, Relaxed);
    }
}

/// Whether `address` is in the agent's own code.
#[inline]
pub fn is_in_agent(address: u64) -> bool {
    let [start, end] = &OWN_CODE;
    (start.load(Relaxed)..end.load(Relaxed)).contains(&address)
}

/// The bytes of `image`'s code in `range`, as far as the segment that it begins in goes.
pub fn code_in<'a>(image: &'a Image<OwnMemory>, range: Range<ProcessAddress>) -> &'a [u8] {
    let is_it = |segment: &Segment| segment.is_code() && segment.range.contains(&range.start);
    let Some(segment) = image.segments().find(is_it) else { return &[] };
    let length = range.end.min(segment.range.end).0.saturating_sub(range.start.0);
    let start = ptr::with_exposed_provenance(range.start.0 as usize);
    // SAFETY: the bytes lie inside the mapped code of a library that is held.
    unsafe { core::slice::from_raw_parts(start, length as usize) }
}

/// Calls `each` with every library whose file name starts with `prefix`, private ones included.
pub fn named(prefix: &[u8], mut each: impl FnMut(&Image<OwnMemory>)) {
    find_in(prefix, |image| {
        each(image);
        None::<()>
    });
}

/// A library that the agent has opened, and never closes.
pub struct Library(NonNull<c_void>);

impl Library {
    /// Loads a library, or waits for a thread that is initialising it. Not under the agent's lock,
    /// which a library's initialisers take.
    pub fn open(path: &Text, flags: c_int) -> Option<Self> {
        // SAFETY: the path ends in a zero.
        NonNull::new(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | flags) }).map(Self)
    }

    /// The address of `name`, if the library has it.
    pub fn symbol(&self, name: &CStr) -> Option<u64> {
        // SAFETY: the handle is open.
        let address = NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })?;
        Some(address.expose_provenance().get() as u64)
    }
}

/// The name of an import of an image that is being visited.
pub fn name_of(import: &Import) -> &CStr {
    // SAFETY: it is in the image's table of strings, which the loader has read too.
    unsafe { CStr::from_ptr(ptr::with_exposed_provenance(import.name.0 as usize)) }
}

/// A place in the loader's list, which grows at its end. It is used with the agent's lock held.
pub struct Cursor {
    seen: AtomicU64,
    unloads: AtomicU64,
}

impl Cursor {
    pub const fn new() -> Self {
        Self { seen: AtomicU64::new(0), unloads: AtomicU64::new(0) }
    }

    /// Makes every library new again.
    pub fn rewind(&self) {
        self.seen.store(0, Relaxed);
    }

    /// Calls `each` with the file name and image of what is new, or of all after an unload. While
    /// the loader may be writing to any of them, it waits for another time.
    pub fn advance(&self, mut each: impl FnMut(&[u8], &Image<OwnMemory>)) {
        let mut place = 0;
        visit(|info| {
            if info.dlpi_adds != RELOCATED.load(Relaxed) {
                return Some(());
            }
            if self.unloads.swap(info.dlpi_subs, Relaxed) != info.dlpi_subs {
                self.rewind();
            }
            place += 1;
            if self.seen.fetch_max(place, Relaxed) < place {
                each(file_name(info), &image(info));
            }
            None
        });
    }
}
