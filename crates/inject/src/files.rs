//! Opening what a target names. It can put anything behind a path or a descriptor at any moment,
//! and we may be root, so a file is looked at through a handle that opens nothing, and then opened
//! through that same handle.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::Error;

fn handle(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH).open(path)
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Opens `path` for reading unless it is a device, a pipe or the like.
pub fn open_regular(path: &Path) -> Option<File> {
    let handle =
        handle(path).ok().filter(|file| file.metadata().is_ok_and(|file| file.is_file()))?;
    // Somebody's lease on it would make this wait.
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path_of(&handle)).ok()
}

/// Whether `file` came from `memfd_create` with this `name`.
pub fn is_memfd(file: &File, name: &CStr) -> bool {
    // SAFETY: the name is a C string, and the descriptor is new, so nothing else owns it.
    let ours = unsafe {
        let descriptor = libc::memfd_create(c"".as_ptr(), libc::MFD_CLOEXEC);
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor))
    };
    // A file on disk can be given any name, but not their device.
    let device = |file: &File| file.metadata().ok().map(|file| file.dev());
    let expected = format!("/memfd:{} (deleted)", name.to_string_lossy());
    ours.is_some_and(|ours| device(&ours) == device(file))
        && fs::read_link(path_of(file)).is_ok_and(|link| link.as_os_str() == &*expected)
}

/// Opens for writing the empty memfd that a target says it has made.
pub(crate) fn open_new_memfd(path: &Path, name: &CStr) -> Result<File, Error> {
    let handle = handle(path)?;
    if !is_memfd(&handle, name) || handle.metadata()?.len() != 0 {
        return Err(Error::Swapped);
    }
    Ok(File::options().read(true).write(true).open(path_of(&handle))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_empty_memfd_of_the_right_name_is_opened_for_writing() {
        // SAFETY: the name is a C string, and nothing else owns the new descriptor.
        let memory = unsafe { File::from_raw_fd(libc::memfd_create(c"ours".as_ptr(), 0)) };
        let is_refused =
            |path: &Path, name| matches!(open_new_memfd(path, name), Err(Error::Swapped));
        assert!(open_new_memfd(&path_of(&memory), c"ours").is_ok());
        assert!(is_refused(&path_of(&memory), c"another"));
        assert!(is_refused("/dev/null".as_ref(), c"ours"));
        assert!(is_refused(&std::env::current_exe().unwrap(), c"ours"));
        memory.set_len(1).unwrap();
        assert!(is_refused(&path_of(&memory), c"ours"));
        assert!(open_regular("/dev/null".as_ref()).is_none());
    }
}
