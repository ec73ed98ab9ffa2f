//! What `sdk` wrote, and how to use it.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::names::shell_word;

/// For programs.
pub fn sdk_json(directory: &Path, files: &[PathBuf]) -> String {
    let files: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
    let directory = directory.to_string_lossy();
    format!(
        "{:#}\n",
        json!({ "schema": 1, "warnings": [], "directory": directory, "files": files })
    )
}

/// For people.
pub fn sdk_text(directory: &Path) -> String {
    let directory = shell_word(&directory.to_string_lossy());
    format!(
        r#"Wrote the headers and the library. With
  SDK={directory}

run a program that is already linked to PAPI 6.0 to 7.2:
  LD_PRELOAD="$SDK/lib/libpapi.so" ./app

or build one:
  cc app.c -I"$SDK/include" -L"$SDK/lib" -Wl,-rpath,"$SDK/lib" -lpapi
  PKG_CONFIG_PATH="$SDK/lib/pkgconfig" pkg-config --cflags --libs papi
  cmake -DCMAKE_PREFIX_PATH="$SDK" .    # find_package(PAPI) gives PAPI::PAPI
"#
    )
}
