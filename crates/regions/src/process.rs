//! What all threads share: the events, the journals, and the end of the program.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use latchprof_host_counters::Event;
use latchprof_region_journal::{Clock, Description, JournalWriter, MEMORY_NAME, Reader};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::messages::{inform, to_stderr, to_stdout};
use crate::names::Watch;
use crate::thread::Keep;
use crate::{directory, json, machine, recorder, settings};

const OUTPUT_VARIABLE: &str = "PAPI_OUTPUT_DIRECTORY";
/// What a journal in memory may hold before a recorder has come, and while one is on its way.
const ROOM_UNRECORDED: u64 = 4 << 20;
const ROOM_RECORDED: u64 = 64 << 20;
const MOST_WARNINGS: usize = 20;

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(std::ptr::null_mut());

pub struct Setup {
    pub events: Vec<Event>,
    pub description: Description,
}

#[derive(Default)]
pub struct Process {
    /// How many forks there were since the program began.
    pub generation: u64,
    /// Where the process that this one was forked from keeps its output.
    family_parent: Option<PathBuf>,
    setup: OnceLock<Setup>,
    on_disk: OnceLock<Option<(PathBuf, JournalWriter)>>,
    in_memory: OnceLock<Option<JournalWriter>>,
    warnings: Mutex<Vec<String>>,
    watches: Mutex<Vec<Weak<Watch>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn existing() -> Option<&'static Process> {
    // SAFETY: only leaked boxes are stored.
    unsafe { CURRENT.load(Acquire).as_ref() }
}

pub fn current() -> &'static Process {
    existing().unwrap_or_else(|| {
        let new = Box::into_raw(Box::<Process>::default());
        let stored = CURRENT.compare_exchange(std::ptr::null_mut(), new, AcqRel, Acquire);
        // SAFETY: either is a leaked box.
        unsafe { &*stored.map_or_else(|other| other, |_| new) }
    })
}

/// Starts afresh. The parent's state is left as it is, since another thread may have held its locks.
pub fn in_forked_child() {
    let Some(parent) = existing() else { return };
    for file in parent.journals().filter_map(|journal| journal.file().ok()) {
        // SAFETY: the descriptor is the journal's, which this process never uses or drops again.
        unsafe { libc::close(file.as_raw_fd()) };
    }
    let claimed =
        parent.on_disk.get().into_iter().flatten().find_map(|(path, _)| path.ancestors().nth(2));
    let family_parent = claimed.map(PathBuf::from).or(parent.family_parent.clone());
    let child = Process { generation: parent.generation + 1, family_parent, ..Process::default() };
    CURRENT.store(Box::into_raw(child.into()), Release);
}

fn on_failure(error: &io::Error) {
    current().warn(&format!("Regions cannot be written, so some are lost, and counted: {error}."));
}

impl Process {
    pub fn setup(&self, keep: Keep) -> &Setup {
        self.setup.get_or_init(|| {
            let mut warnings = Vec::new();
            let found = settings::events(keep == Keep::Always, &mut warnings);
            let (events, described): (Vec<_>, Vec<_>) = found.into_iter().unzip();
            warnings.iter().filter(|_| self.generation == 0).for_each(|warning| to_stderr(warning));
            described.iter().for_each(|event| inform(&format!("Counting {}", event.name)));
            if !events.is_empty() {
                machine::touch_own_code();
            }
            let (clock, identity) = (Clock::of_this_machine(), machine::identity());
            let description = Description {
                pid: std::process::id(),
                identity,
                rank: settings::rank(),
                cpu: machine::cpu(),
                events: described,
                warnings,
                clock,
                start: clock.anchor(),
            };
            Setup { events, description }
        })
    }

    fn create_in(
        &self,
        parent: &Path,
        description: &Description,
    ) -> io::Result<(PathBuf, JournalWriter)> {
        let (path, file) = directory::claim(parent, description, self.family_parent.is_some())?;
        let journal = JournalWriter::create(file, description.clone(), u64::MAX, on_failure);
        Ok((path.clone(), journal.inspect_err(|_| _ = fs::remove_file(path))?))
    }

    fn create_on_disk(&self, description: &Description) -> Option<(PathBuf, JournalWriter)> {
        let wanted = std::env::var_os(OUTPUT_VARIABLE).filter(|path| !path.is_empty());
        let parent = self.family_parent.clone().or(wanted.map(PathBuf::from)).unwrap_or(".".into());
        let created = self.create_in(&parent, description).or_else(|error| {
            let other = std::env::temp_dir().join(format!("latchprof-{}", description.identity));
            let created = fs::create_dir(&other).and_then(|()| self.create_in(&other, description));
            let instead = match created {
                Ok(_) => format!("They go to {} instead", other.join(directory::NAME).display()),
                Err(_) => "They are not kept".into(),
            };
            to_stderr(&format!(
                "Regions cannot be kept in {}: {error}. {instead}; set {OUTPUT_VARIABLE}.",
                parent.join(directory::NAME).display()
            ));
            created
        });
        let (path, journal) = created.ok()?;
        inform(&format!("Writing {}", path.with_extension("json").display()));
        recorder::offer(journal.file().ok()?);
        Some((path, journal))
    }

    fn create_in_memory(description: &Description) -> Option<JournalWriter> {
        let file = File::from(memfd_create(MEMORY_NAME, MFdFlags::MFD_CLOEXEC).ok()?);
        let is_awaited = settings::is_on(latchprof_region_journal::RECORDER_VARIABLE);
        let room = if is_awaited { ROOM_RECORDED } else { ROOM_UNRECORDED };
        let journal = JournalWriter::create(file, description.clone(), room, on_failure).ok()?;
        recorder::offer(journal.file().ok()?);
        Some(journal)
    }

    /// The one on disk if that is wanted and possible, and else the one in memory.
    pub fn journal(&self, keep: Keep) -> Option<&JournalWriter> {
        let description = &self.setup(keep).description;
        let is_wanted = keep == Keep::Always || settings::is_on(OUTPUT_VARIABLE);
        let on_disk = if is_wanted {
            Some(self.on_disk.get_or_init(|| self.create_on_disk(description)))
        } else {
            self.on_disk.get()
        };
        match on_disk {
            Some(Some((_, journal))) => Some(journal),
            _ => self.in_memory.get_or_init(|| Self::create_in_memory(description)).as_ref(),
        }
    }

    fn journals(&self) -> impl Iterator<Item = &JournalWriter> {
        let on_disk = self.on_disk.get().into_iter().flatten().map(|(_, journal)| journal);
        on_disk.chain(self.in_memory.get().into_iter().flatten())
    }

    pub fn watch(&self, watch: &Arc<Watch>) {
        let mut watches = lock(&self.watches);
        if watches.len() == watches.capacity() {
            watches.retain(|other| other.strong_count() > 0);
        }
        watches.push(Arc::downgrade(watch));
    }

    pub fn warn(&self, text: &str) {
        let mut said = lock(&self.warnings);
        let text = match said.len() {
            _ if said.iter().any(|earlier| earlier == text) => return,
            ..MOST_WARNINGS => text,
            MOST_WARNINGS => "There were more warnings than these.",
            _ => return,
        };
        said.push(text.into());
        drop(said);
        to_stderr(text);
        self.journals().take(1).for_each(|journal| journal.note(text));
    }

    /// The JSON appears whole or not at all, and until then the journal stands for it.
    fn convert(path: &Path, journal: &JournalWriter) -> io::Result<()> {
        let file = journal.file().and_then(File::try_clone).or_else(|_| File::open(path))?;
        let (json, name) = (path.with_extension("json"), path.file_name().unwrap_or_default());
        let draft = path.with_file_name(format!(".{}.draft", name.display()));
        let written = File::create(&draft).and_then(|out| {
            json::write(
                Reader::open(file)?,
                &mut BufWriter::with_capacity(1 << 18, WithinLimit::of(out)),
            )
        });
        written
            .and_then(|()| fs::rename(&draft, &json))
            .inspect_err(|_| _ = fs::remove_file(&draft))?;
        let _ = fs::remove_file(path);
        if settings::is_on("PAPI_REPORT") {
            to_stdout(b"\n\nPAPI-HL Output:\n");
            for line in BufReader::new(File::open(json)?).split(b'\n') {
                to_stdout(&[&line?[..], b"\n"].concat());
            }
        }
        Ok(())
    }

    pub fn at_exit(&self) {
        // A child that `vfork` or `clone` made shares this state, and has no part in it.
        if self.setup.get().is_none_or(|setup| setup.description.pid != std::process::id()) {
            return;
        }
        let watches: Vec<_> = lock(&self.watches).iter().filter_map(Weak::upgrade).collect();
        watches.iter().filter_map(|watch| watch.warning()).for_each(|warning| self.warn(&warning));
        if let Some(Some((path, journal))) = self.on_disk.get()
            && let Err(error) = Self::convert(path, journal)
        {
            to_stderr(&format!(
                "Cannot write {}: {error}. `latchprof report` still reads the regions there.",
                path.with_extension("json").display()
            ));
        }
    }
}

/// A file, and how much more it may take.
struct WithinLimit(File, u64);

impl WithinLimit {
    fn of(file: File) -> Self {
        Self(file, latchprof_region_journal::file_size_limit())
    }
}

impl Write for WithinLimit {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1 = self.1.checked_sub(bytes.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        self.0.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
