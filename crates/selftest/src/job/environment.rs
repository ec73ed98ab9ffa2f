//! A job's environment as it is now.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::{env, fs};

use anyhow::{Context, Result};
use latchprof_inject::{Mapping, Process};
use latchprof_loaded_elf::{Image, Memory, ProcessAddress};
use latchprof_record::AGENT_NAME;

const MOST_VARIABLES: u64 = 1 << 16;
/// Linux passes no longer entry to a program.
const MOST_ENTRY_BYTES: usize = 128 << 10;
const PAGE: u64 = 4096;

type Environment = BTreeMap<OsString, OsString>;

fn text_at(process: Process, address: u64) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    while text.len() < MOST_ENTRY_BYTES {
        let next = address.checked_add(text.len() as u64)?;
        let mut rest_of_page = vec![0; (PAGE - next % PAGE) as usize];
        process.read(ProcessAddress(next), &mut rest_of_page).ok()?;
        let end = rest_of_page.iter().position(|&byte| byte == 0);
        text.extend(&rest_of_page[..end.unwrap_or(rest_of_page.len())]);
        if end.is_some() {
            return Some(text);
        }
    }
    // It could not be passed on, so it is left out.
    Some(Vec::new())
}

/// The C library's own list. `/proc/PID/environ` lacks what a script has set since it started, such
/// as its GPUs, and a process that has changed its title has overwritten it.
fn entries_in_memory(process: Process) -> Option<Vec<Vec<u8>>> {
    let (program, mappings) = (fs::read_link(process.path("exe")).ok()?, process.mappings().ok()?);
    let list_in = |mapping: &Mapping| {
        let image = Image::at(&process, mapping.range.start)?;
        let variable = image.symbol(c"__environ").or_else(|| image.symbol(c"environ"))?;
        process.u64(variable).filter(|&list| list != 0)
    };
    // A program that names the variable has its own copy, which the C library then uses too.
    let starts = || mappings.iter().filter(|mapping| mapping.file_offset == 0);
    let owners = starts().filter(|mapping| mapping.path == program);
    let list = owners.chain(starts().filter(|mapping| mapping.is_libc())).find_map(list_in)?;
    let mut entries = Vec::new();
    for place in 0..MOST_VARIABLES {
        match process.u64(ProcessAddress(list) + 8 * place)? {
            0 => return Some(entries),
            entry => entries.push(text_at(process, entry)?),
        }
    }
    None
}

/// The variables of a process. They are read from its memory if that is allowed.
pub fn environment_of(process: Process) -> Result<Environment> {
    let entries = match entries_in_memory(process) {
        Some(entries) => entries,
        None => {
            let all = fs::read(process.path("environ"));
            let all = all.context("cannot read the job's environment")?;
            all.split(|&byte| byte == 0).map(Vec::from).collect()
        }
    };
    let variable = |entry: &Vec<u8>| {
        let equals = entry.iter().position(|&byte| byte == b'=').filter(|&equals| equals > 0)?;
        let [name, value] = [&entry[..equals], &entry[equals + 1..]].map(OsStr::from_bytes);
        Some((name.into(), value.into()))
    };
    // `getenv` finds the first of a name.
    Ok(entries.iter().rev().filter_map(variable).collect())
}

fn is_agent(path: &[u8]) -> bool {
    let file = path.rsplit(|&byte| byte == b'/').next();
    file.is_some_and(|file| file.starts_with(AGENT_NAME.as_bytes()))
}

/// A job's environment, for its test program. The recorder reads it, since under Yama only a
/// launched job's ancestor may, and sends it where other users cannot see it.
pub fn environment_line(job: Process) -> Result<String> {
    Ok(serde_json::to_string(&Vec::from_iter(environment_of(job.living())?))?)
}

/// The environment in `line`, but with what our own recorder has set in place of what the job's has.
pub fn for_test_program(line: &str) -> Result<Environment> {
    let is_recorder_s = |name: &OsString, value: &OsString| {
        name.as_bytes().starts_with(b"LATCHPROF_")
            || name != "LD_PRELOAD" && is_agent(value.as_bytes())
    };
    let mut all = Environment::from_iter(serde_json::from_str::<Vec<_>>(line)?);
    all.retain(|name, value| !is_recorder_s(name, value));
    all.extend(env::vars_os().filter(|(name, value)| is_recorder_s(name, value)));
    let of_job = all.remove(OsStr::new("LD_PRELOAD")).unwrap_or_default().into_vec();
    let ours = env::var_os("LD_PRELOAD").unwrap_or_default().into_vec();
    let is_separator = |byte: &u8| b": ".contains(byte);
    let kept = of_job.split(is_separator).filter(|path| !path.is_empty() && !is_agent(path));
    let preloaded: Vec<_> =
        kept.chain(ours.split(is_separator).filter(|path| is_agent(path))).collect();
    if !preloaded.is_empty() {
        all.insert("LD_PRELOAD".into(), OsString::from_vec(preloaded.join(&b':')));
    }
    Ok(all)
}
