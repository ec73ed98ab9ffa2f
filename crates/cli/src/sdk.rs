//! `latchprof sdk`.

mod files;
mod headers;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use latchprof_render::{sdk_json, sdk_text};

use self::files::{Content, LIBRARY, PROGRAM};
use crate::list::Format;
use crate::output;

/// In the first lines of each text file, by which a later run knows its own.
const SIGNATURE: &str = "`latchprof sdk`";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  latchprof sdk ~/latchprof
  LD_PRELOAD=~/latchprof/lib/libpapi.so ./app")]
pub struct Arguments {
    /// Where to write include/, lib/ and libexec/
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// How to write the results
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
}

fn is_foreign(path: &Path) -> bool {
    let Ok(metadata) = path.symlink_metadata() else { return false };
    if metadata.is_symlink() {
        let leads_to_library = fs::read_link(path).is_ok_and(|target| target == Path::new(LIBRARY));
        return !leads_to_library && !path.ends_with(PROGRAM);
    }
    let has_our_name =
        path.file_name().is_some_and(|name| name.to_string_lossy().contains("latchprof"));
    let is_signed = || fs::read_to_string(path).is_ok_and(|text| text.contains(SIGNATURE));
    !(metadata.is_file() && (has_our_name || is_signed()))
}

/// By renaming, since writing to a library in place would crash the jobs that have it loaded.
fn replace(path: &Path, content: &Content) -> std::io::Result<()> {
    let directory = path.parent().ok_or(ErrorKind::InvalidInput)?;
    fs::create_dir_all(directory)?;
    let fresh = tempfile::Builder::new()
        .prefix(".latchprof")
        .make_in(directory, |fresh| content.create(fresh))?;
    fresh.persist(path).map_err(|failure| failure.error)
}

pub fn run(Arguments { directory, format }: Arguments) -> Result<()> {
    let directory = std::path::absolute(directory)?.components().collect::<PathBuf>();
    let files = files::all(&directory);
    let paths: Vec<_> = files.iter().map(|(name, _)| directory.join(name)).collect();
    if let Some(foreign) = paths.iter().find(|path| is_foreign(path)) {
        bail!(
            "{} is not latchprof's, so nothing was written; choose another directory",
            foreign.display()
        );
    }
    for (path, (_, content)) in paths.iter().zip(&files) {
        replace(path, content).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let results = match format {
        Format::Text => sdk_text(&directory),
        Format::Json => sdk_json(&directory, &paths),
    };
    output::deliver(&results, None)
}
