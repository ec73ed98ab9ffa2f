//! The line that a dispatch adds to the file of counts. docs/testbed.md gives its format.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use super::descriptor::Descriptor;
use super::instruction::Space;
use super::program::Program;
use super::wave::{Lanes, lanes_of};
use crate::settings::Settings;

pub struct Counts<'a> {
    kernel: &'a Descriptor,
    file: Option<&'a Path>,
    waves: u64,
    /// JSON objects, if addresses are wanted.
    accesses: Option<Vec<String>>,
}

impl<'a> Counts<'a> {
    pub fn new(kernel: &'a Descriptor, settings: &'a Settings) -> Self {
        let accesses = settings.lists_addresses.then(Vec::new);
        Self { kernel, file: settings.counts_file.as_deref(), waves: 0, accesses }
    }

    /// Returns the number of the new wave.
    pub fn add_wave(&mut self) -> u64 {
        self.waves += 1;
        self.waves - 1
    }

    pub fn add_access(&mut self, pc: u64, wave: u64, space: Space, exec: u64, addresses: &Lanes) {
        let offset = self.offset(pc);
        let Some(accesses) = &mut self.accesses else { return };
        let space = match space {
            Space::Global => "global",
            Space::Scratch => "scratch",
            Space::Lds => "lds",
            Space::Flat => "flat",
            Space::Buffer(_) => "buffer",
        };
        let addresses: Vec<_> = lanes_of(exec).map(|lane| addresses[lane]).collect();
        accesses.push(format!(
            r#"{{"offset":{offset},"wave":{wave},"space":"{space}","exec":{exec},"addresses":{addresses:?}}}"#
        ));
    }

    pub fn write(&self, program: &Program) -> Result<(), String> {
        let Some(path) = self.file else { return Ok(()) };
        // One write, so that the lines of other queues and processes cannot come between.
        let file = File::options().append(true).create(true).open(path);
        file.and_then(|mut file| file.write_all(self.line(program).as_bytes()))
            .map_err(|error| format!("TESTBED_COUNTS={}: {error}", path.display()))
    }

    fn line(&self, program: &Program) -> String {
        let mut rows: Vec<_> = program
            .executed()
            .map(|it| [self.offset(it.address), it.waves as _, it.lanes as _])
            .collect();
        rows.sort_unstable();
        let executed: i64 = rows.iter().map(|[_, waves, _]| waves).sum();
        let accesses =
            self.accesses.as_ref().map(|all| format!(r#","accesses":[{}]"#, all.join(",")));
        let Descriptor { address, entry, lanes, .. } = self.kernel;
        format!(
            "{{\"descriptor\":{address},\"entry\":{entry},\"wave_size\":{lanes},\"waves\":{},\
             \"executed\":{executed},\"instructions\":{rows:?}{}}}\n",
            self.waves,
            accesses.unwrap_or_default()
        )
    }

    fn offset(&self, address: u64) -> i64 {
        address.wrapping_sub(self.kernel.entry) as i64
    }
}
