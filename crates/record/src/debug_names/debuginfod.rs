//! Debug files from the servers in `DEBUGINFOD_URLS`, through elfutils' own client library.
//!
//! libdebuginfod keeps the cache which gdb and perf share, and obeys the user's time-outs, proxies
//! and certificates. It is loaded only if the variable is set.

use std::env;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use libloading::Library;

use super::{Notice, Notify, open};
use crate::code::Binary;

const LIBRARY: &str = "libdebuginfod.so.1";

type Begin = unsafe extern "C" fn() -> *mut c_void;
type FindDebuginfo = unsafe extern "C" fn(*mut c_void, *const u8, c_int, *mut *mut c_char) -> c_int;
type End = unsafe extern "C" fn(*mut c_void);

pub struct Client {
    begin: Begin,
    find_debuginfo: FindDebuginfo,
    end: End,
}

impl Client {
    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: the library's initialisers only set up libcurl, and the types are those of
        // debuginfod.h. The library is never unloaded, so its functions stay valid.
        unsafe {
            let library = std::mem::ManuallyDrop::new(Library::new(LIBRARY)?);
            Ok(Self {
                begin: *library.get(c"debuginfod_begin")?,
                find_debuginfo: *library.get(c"debuginfod_find_debuginfo")?,
                end: *library.get(c"debuginfod_end")?,
            })
        }
    }

    /// The path in the cache of the debug file with this `build_id`.
    fn fetch(&self, build_id: &str) -> io::Result<PathBuf> {
        let (build_id, mut path) = (CString::new(build_id)?, std::ptr::null_mut());
        // SAFETY: the handle is used between its beginning and its end. With a length of 0, the
        // build id is a C string of hexadecimal digits.
        let result = unsafe {
            let handle = (self.begin)();
            if handle.is_null() {
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            let result = (self.find_debuginfo)(handle, build_id.as_ptr().cast(), 0, &raw mut path);
            (self.end)(handle);
            result
        };
        if result < 0 {
            return Err(io::Error::from_raw_os_error(-result));
        }
        // SAFETY: success gives a descriptor, and a C string from `malloc`, both of which are ours.
        unsafe {
            drop(OwnedFd::from_raw_fd(result));
            let found = OsStr::from_bytes(CStr::from_ptr(path).to_bytes()).into();
            libc::free(path.cast());
            Ok(found)
        }
    }
}

#[derive(Default)]
pub enum Debuginfod {
    #[default]
    Unused,
    Working(Client),
    /// The library is absent, or the servers failed, which would cost a time-out for every file.
    CacheOnly,
}

/// Where the library keeps the debug file with this `build_id`.
fn cached(build_id: &str) -> Option<PathBuf> {
    let path_in = |variable| env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from);
    let in_home = |directory| Some(path_in("HOME")?.join(directory));
    let cache = path_in("DEBUGINFOD_CACHE_PATH")
        .or_else(|| in_home(".debuginfod_client_cache").filter(|old| old.is_dir()))
        .or_else(|| {
            Some(path_in("XDG_CACHE_HOME").or(in_home(".cache"))?.join("debuginfod_client"))
        });
    Some(cache?.join(build_id).join("debuginfo"))
}

impl Debuginfod {
    /// The debug file of the file called `name` that has this `build_id`, if the user has servers.
    pub fn find(&mut self, name: &str, build_id: &str, notify: Notify) -> Option<Binary> {
        if env::var_os("DEBUGINFOD_URLS")?.as_bytes().trim_ascii().is_empty() {
            return None;
        }
        if matches!(self, Self::Unused) {
            *self = Client::load().map_or(Self::CacheOnly, Self::Working);
            if matches!(self, Self::CacheOnly) {
                notify(Notice::Warning(&format!(
                    "DEBUGINFOD_URLS is set, but {LIBRARY} cannot be loaded, so no server is asked \
                    for the names in stripped files. Install elfutils' debuginfod client."
                )));
            }
        }
        let Self::Working(client) = self else { return open(&cached(build_id)?, build_id) };
        notify(Notice::Asking(name));
        let fetched = client.fetch(build_id);
        notify(Notice::Answered);
        let warning = match fetched {
            Ok(path) => match open(&path, build_id) {
                Some(binary) => return Some(binary),
                None => {
                    // Left in the cache, it would hide the right file from every later request.
                    let _ = std::fs::remove_file(path);
                    format!(
                        "debuginfod's answer for {name} is not a debug file with build id \
                        {build_id}, and was discarded. Check the servers in DEBUGINFOD_URLS."
                    )
                }
            },
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                format!("The debug file of {name} is larger than DEBUGINFOD_MAXSIZE allows.")
            }
            Err(error) => {
                *self = Self::CacheOnly;
                format!(
                    "debuginfod failed for {name}: {error}. No more files are asked for, so some \
                    functions may stay unnamed. Check DEBUGINFOD_URLS and DEBUGINFOD_TIMEOUT, or \
                    unset the first to use no server."
                )
            }
        };
        notify(Notice::Warning(&warning));
        None
    }
}
