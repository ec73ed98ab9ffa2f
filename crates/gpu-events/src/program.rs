//! Running the latchprof program from inside a job, for the agent's file and for the self-test.
//!
//! The job may reap the child, or ignore its end. So the answer is what it prints, and not its status.

use std::ffi::{CStr, OsStr};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use latchprof_wire::RECORDER_VARIABLE;

/// What `latchprof internal admit` prints if counters may be used. Anything else is the refusal.
pub const ADMITTED: &str = "admitted";

static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// Says where the program is, for a library that `latchprof sdk` did not write.
pub fn set_program(path: PathBuf) {
    let _ = PROGRAM.set(path);
}

/// The link that `latchprof sdk` writes beside this library.
fn beside_library() -> Option<PathBuf> {
    // SAFETY: zeros are valid for the structure, and the loader fills it with a name that it keeps.
    let library = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr((&raw const PROGRAM).cast(), &raw mut found);
        CStr::from_ptr(found.dli_fname.as_ref()?)
    };
    let library = Path::new(OsStr::from_bytes(library.to_bytes())).canonicalize().ok()?;
    Some(library.parent()?.parent()?.join("libexec/latchprof")).filter(|path| path.exists())
}

/// `latchprof internal`, while it runs.
pub struct Question(Child);

impl Question {
    /// Fails with a sentence for the user.
    pub fn ask(words: &[&str]) -> Result<Self, String> {
        let program =
            PROGRAM.get_or_init(|| beside_library().unwrap_or_else(|| "latchprof".into()));
        let mut command = Command::new(program);
        command
            .arg("internal")
            .args(words)
            .env_remove(OsStr::from_bytes(RECORDER_VARIABLE.to_bytes()));
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        child.map(Self).map_err(|error| {
            format!("GPU events need the program `latchprof`, which cannot be run: {error}. Put it on PATH, or run `latchprof sdk` again")
        })
    }

    pub fn is_answered(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    /// Waits for what it prints.
    pub fn answer(mut self) -> Vec<u8> {
        let mut answer = Vec::new();
        if let Some(mut output) = self.0.stdout.take() {
            let _ = output.read_to_end(&mut answer);
        }
        let _ = self.0.wait();
        answer
    }
}
