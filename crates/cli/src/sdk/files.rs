//! What the SDK consists of.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use super::headers;

/// The library's SONAME.
pub const LIBRARY: &str = "liblatchprof.so.1";

pub const PROGRAM: &str = "libexec/latchprof";

/// Files of `crates/papi/sdk` that go into `include` as they are.
const HEADERS: &[(&str, &str)] = &[
    ("papi.h", include_str!("../../../papi/sdk/papi.h")),
    ("latchprof.h", include_str!("../../../papi/sdk/latchprof.h")),
    ("papi_constants.h", headers::CONSTANTS),
];

/// The names that a linker looks for, and those that programs linked to PAPI ask for.
const LINKS: [&str; 7] = [
    "liblatchprof.so",
    "libpapi.so",
    "libpapi.so.6.0",
    "libpapi.so.7.0",
    "libpapi.so.7.1",
    "libpapi.so.7.2",
    "libpapi.so.7.3",
];

const PACKAGES: [(&str, &str); 2] = [("PAPI", "7.2.0.0"), ("latchprof", env!("CARGO_PKG_VERSION"))];

pub enum Content {
    Text(String),
    Library,
    LinkToLibrary,
    /// The library runs this program before it counts a GPU's events.
    LinkToProgram,
}

impl Content {
    /// Fails if the path exists.
    pub fn create(&self, path: &Path) -> io::Result<()> {
        let (bytes, mode) = match self {
            Self::Text(text) => (text.as_bytes(), 0o666),
            Self::Library => (crate::REGION_LIBRARY, 0o777),
            Self::LinkToLibrary => return symlink(LIBRARY, path),
            Self::LinkToProgram => return symlink(std::env::current_exe()?, path),
        };
        File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(bytes)
    }
}

fn pkg_config_word(path: &Path) -> String {
    let escape =
        |character| " \t\\\"'#".contains(character).then_some('\\').into_iter().chain([character]);
    path.to_string_lossy().chars().flat_map(escape).collect()
}

/// Each with its path under `directory`.
pub fn all(directory: &Path) -> Vec<(String, Content)> {
    let mut files = vec![(format!("lib/{LIBRARY}"), Content::Library)];
    files.extend(LINKS.map(|name| (format!("lib/{name}"), Content::LinkToLibrary)));
    files.push((PROGRAM.into(), Content::LinkToProgram));
    let headers = HEADERS.iter().map(|&(name, text)| (name, text.into())).chain(headers::derived());
    files.extend(headers.map(|(name, text)| (format!("include/{name}"), Content::Text(text))));
    for (package, version) in PACKAGES {
        let cmake = format!("lib/cmake/{package}/{package}Config");
        let templates = [
            (
                format!("lib/pkgconfig/{}.pc", package.to_lowercase()),
                include_str!("../../../papi/sdk/package.pc"),
            ),
            (format!("{cmake}.cmake"), include_str!("../../../papi/sdk/config.cmake")),
            (format!("{cmake}Version.cmake"), include_str!("../../../papi/sdk/version.cmake")),
        ];
        files.extend(templates.map(|(name, template)| {
            let text = template.replace("@PACKAGE@", package).replace("@VERSION@", version);
            (name, Content::Text(text.replace("@PREFIX@", &pkg_config_word(directory))))
        }));
    }
    files
}
