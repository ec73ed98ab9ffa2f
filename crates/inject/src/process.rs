//! Another process, as `/proc` and `process_vm_readv` show it.

use std::ffi::OsStr;
use std::io::{self, IoSlice, IoSliceMut};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fmt, fs};

use latchprof_loaded_elf::{Image, Memory, ProcessAddress};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

/// A process or one of its threads, by its id in our namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Process(pub u32);

/// One line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// Where it is.
    pub range: Range<ProcessAddress>,
    /// Whether it holds code.
    pub executable: bool,
    /// Where in the file it starts.
    pub file_offset: u64,
    /// 0 if no file backs it.
    pub inode: u64,
    /// The file as the process sees it, or a name such as `[stack]`, or nothing.
    pub path: PathBuf,
}

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = text()?.split_once('-')?;
        Some(Self {
            range: ProcessAddress(hex(start)?)..ProcessAddress(hex(end)?),
            executable: text()?.contains('x'),
            file_offset: hex(text()?)?,
            inode: text().and_then(|_device| text())?.parse().ok()?,
            path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
        })
    }

    /// Whether the file's name starts with one of `prefixes`.
    pub fn is_named(&self, prefixes: &[&str]) -> bool {
        let name = self.path.file_name().unwrap_or_default().as_bytes();
        prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
    }

    /// Whether it is part of glibc's C or thread library.
    pub fn is_libc(&self) -> bool {
        self.is_named(&[
            "libc.so.6",
            "libc-2.",
            "libpthread.so.0",
            "libpthread-2.",
            "libdl.so.2",
            "libdl-2.",
        ])
    }

    /// Whether it is part of glibc's dynamic loader.
    pub fn is_loader(&self) -> bool {
        self.is_named(&["ld-linux", "ld-2."])
    }
}

/// The text of `/proc/PID/status`.
pub struct Status(String);

impl Status {
    /// The value of the line that starts with `key` and a colon.
    pub fn field(&self, key: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
    }

    /// The numbers in that value.
    pub fn numbers(&self, key: &str) -> impl Iterator<Item = u32> {
        self.field(key).unwrap_or_default().split_whitespace().map_while(|word| word.parse().ok())
    }

    /// The letter that `ps` would show.
    pub fn state(&self) -> Option<char> {
        self.field("State")?.chars().next()
    }
}

impl fmt::Display for Process {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Process {
    /// The calling process.
    pub fn own() -> Self {
        Self(std::process::id())
    }

    /// The id as system calls take it.
    pub fn pid(self) -> Pid {
        Pid::from_raw(self.0 as i32)
    }

    /// `entry` under its directory in `/proc`.
    pub fn path(self, entry: &str) -> PathBuf {
        format!("/proc/{self}/{entry}").into()
    }

    /// Its state, owners and limits.
    pub fn status(self) -> io::Result<Status> {
        Ok(Status(String::from_utf8_lossy(&fs::read(self.path("status"))?).into_owned()))
    }

    /// Its memory map, in order of address.
    pub fn mappings(self) -> io::Result<Vec<Mapping>> {
        let text = fs::read(self.path("maps"))?;
        Ok(text.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect())
    }

    /// The programs and libraries among `mappings` whose first mapping is `wanted`.
    pub(crate) fn images(
        &self,
        mappings: &[Mapping],
        wanted: &dyn Fn(&Mapping) -> bool,
    ) -> Vec<Image<'_, Self>> {
        let starts = mappings.iter().filter(|mapping| mapping.file_offset == 0 && wanted(mapping));
        // A debugger or symboliser in the process may have mapped the file as plain data.
        let has_code = |image: &Image<Self>| {
            let code = image.segments().find(|segment| segment.is_code());
            code.is_some_and(|code| {
                mappings
                    .iter()
                    .any(|mapping| mapping.executable && mapping.range.contains(&code.range.start))
            })
        };
        starts.filter_map(|mapping| Image::at(self, mapping.range.start)).filter(has_code).collect()
    }

    /// Its threads.
    pub fn threads(self) -> io::Result<Vec<Self>> {
        let entries = fs::read_dir(self.path("task"))?.flatten();
        Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Self)).collect())
    }

    /// The processes that it has started and that have not been waited for.
    pub fn children(self) -> Vec<Self> {
        // Not every kernel is built with the lists.
        if !std::path::Path::new("/proc/thread-self/children").exists() {
            let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
            let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
            let is_child = |other: &Self| {
                other.status().is_ok_and(|status| status.numbers("PPid").next() == Some(self.0))
            };
            return all.map(Self).filter(is_child).collect();
        }
        let of_thread = |thread: Self| {
            fs::read_to_string(self.path(&format!("task/{thread}/children"))).unwrap_or_default()
        };
        let lists: String = self.threads().unwrap_or_default().into_iter().map(of_thread).collect();
        lists.split_whitespace().filter_map(|id| id.parse().ok().map(Self)).collect()
    }

    /// Whether it has called `exec` since it was forked.
    pub fn has_own_program(self) -> bool {
        const FORKED_WITHOUT_EXEC: u64 = 0x40;
        self.flags().unwrap_or(0) & FORKED_WITHOUT_EXEC == 0
    }

    /// Whether it has ended or is on its way out, which can take seconds.
    pub fn is_ending(self) -> bool {
        const EXITING: u64 = 0x4;
        let is_killed = |thread: Self| {
            let Ok(status) = thread.status() else { return true };
            let pending = |key| u64::from_str_radix(status.field(key)?, 16).ok();
            let mut signals = ["SigPnd", "ShdPnd"].into_iter().filter_map(pending);
            signals.any(|signals| signals & 1 << (libc::SIGKILL - 1) != 0)
        };
        let is_exiting = |thread: Self| thread.flags().is_none_or(|flags| flags & EXITING != 0);
        let threads = self.threads().unwrap_or_default();
        threads.into_iter().all(|thread| is_killed(thread) || is_exiting(thread))
    }

    /// The kernel's `PF_` flags.
    fn flags(self) -> Option<u64> {
        let stat = fs::read(self.path("stat")).ok()?;
        String::from_utf8_lossy(&stat).rsplit(')').next()?.split_whitespace().nth(6)?.parse().ok()
    }

    /// Whether it runs in its parent's memory, as between `vfork` and `exec`.
    pub fn is_in_vfork(self) -> bool {
        const KCMP_VM: u64 = 1;
        let parent = || self.status().ok()?.numbers("PPid").next().map(Self);
        let Some(parent) = (!self.has_own_program()).then(parent).flatten() else { return false };
        let (this, other) = (u64::from(self.0), u64::from(parent.living().0));
        // SAFETY: this kind of comparison takes no pointer.
        let order = unsafe { libc::syscall(libc::SYS_kcmp, this, other, KCMP_VM, 0_u64, 0_u64) };
        if order >= 0 {
            return order == 0;
        }
        // Containers often forbid that. The thread that started it sleeps in the call meanwhile.
        let is_waiting = |thread: Self| match fs::read_to_string(thread.path("syscall")) {
            Ok(text) => {
                let call = text.split(' ').next().and_then(|call| call.parse().ok());
                matches!(call, Some(libc::SYS_vfork | libc::SYS_clone | libc::SYS_clone3))
            }
            Err(_) => thread.status().is_ok_and(|status| status.state() == Some('D')),
        };
        parent.threads().unwrap_or_default().into_iter().any(is_waiting)
    }

    /// Its id as it knows it, in its own namespace.
    pub fn inner_id(self) -> u32 {
        self.status().ok().and_then(|status| status.numbers("NSpid").last()).unwrap_or(self.0)
    }

    /// Itself or, if its first thread has ended, another through which its memory and files show.
    pub fn living(self) -> Self {
        let lives = |thread: &Self| {
            thread.status().is_ok_and(|status| !matches!(status.state(), Some('Z' | 'X')))
        };
        if lives(&self) {
            self
        } else {
            self.threads().unwrap_or_default().into_iter().find(lives).unwrap_or(self)
        }
    }

    /// Whether it is in our namespace of this kind, such as `pid`.
    pub fn shares_namespace(self, kind: &str) -> bool {
        let namespace = |process: Self| fs::read_link(process.path("ns").join(kind)).ok();
        namespace(self).is_none_or(|theirs| Some(theirs) == namespace(Self::own()))
    }

    /// Fills as much of `buffer` as is mapped at `address`, and returns how much that was.
    pub fn read(self, address: ProcessAddress, buffer: &mut [u8]) -> nix::Result<usize> {
        let remote = RemoteIoVec { base: address.0 as usize, len: buffer.len() };
        process_vm_readv(self.pid(), &mut [IoSliceMut::new(buffer)], &[remote])
    }

    /// Writes only where the process itself could, so never into a stack's guard page.
    pub(crate) fn write(self, address: ProcessAddress, bytes: &[u8]) -> nix::Result<()> {
        let remote = RemoteIoVec { base: address.0 as usize, len: bytes.len() };
        let written = process_vm_writev(self.pid(), &[IoSlice::new(bytes)], &[remote])?;
        if written == bytes.len() { Ok(()) } else { Err(nix::Error::EFAULT) }
    }
}

impl Memory for Process {
    fn bytes<const N: usize>(&self, address: ProcessAddress) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (self.read(address, &mut bytes) == Ok(N)).then_some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_bytes() {
        let mapping =
            Mapping::parse(b"1000-3000 r-xp 0000a000 fe:00 42     /my jobs/caf\xe9 (deleted)")
                .unwrap();
        assert_eq!(mapping.range, ProcessAddress(0x1000)..ProcessAddress(0x3000));
        assert_eq!((mapping.executable, mapping.file_offset, mapping.inode), (true, 0xa000, 42));
        assert_eq!(mapping.path.as_os_str().as_bytes(), b"/my jobs/caf\xe9 (deleted)");
    }

    #[test]
    fn a_symbol_read_from_memory_is_where_the_loader_put_it() {
        let process = Process::own();
        let mappings = process.mappings().unwrap();
        let start =
            mappings.iter().find(|mapping| mapping.is_named(&["libc.so", "libc-"])).unwrap();
        let image = Image::at(&process, start.range.start).unwrap();
        assert_eq!(
            image.symbol(c"getppid"),
            Some(ProcessAddress(libc::getppid as *const () as u64))
        );
        assert_eq!(image.symbol(c"getppi"), None);
    }
}
