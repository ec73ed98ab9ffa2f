//! `latchprof completions` and `latchprof man`.

use std::io::Write;

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::{Shell, generate};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::{Arguments, output};

fn public(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|sub| !sub.is_hide_set() && sub.get_name() != "help")
}

pub fn completions(shell: Shell) -> Result<()> {
    // The generators would offer hidden commands too.
    let all = Arguments::command();
    let mut command = Command::new("latchprof")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(public(&all).cloned());
    let mut script = Vec::new();
    generate(shell, &mut command, "latchprof", &mut script);
    output::deliver(&String::from_utf8(script)?, None)
}

fn examples(command: &Command, page: &mut Vec<u8>) -> Result<()> {
    let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let mut roff = Roff::new();
    roff.control("PP", []).control("nf", []).text([roman(text)]).control("fi", []);
    Ok(roff.to_writer(page)?)
}

/// Its synopsis, options and examples, as a section of the one page.
fn describe(command: &Command, path: &str, page: &mut Vec<u8>) -> Result<()> {
    let (man, mut options) = (Man::new(command.clone()), Vec::new());
    let about = command.get_long_about().or(command.get_about()).map(ToString::to_string);
    Roff::new()
        .control("SH", [&*path.to_uppercase()])
        .text([roman(about.unwrap_or_default())])
        .to_writer(page)?;
    examples(command, page)?;
    man.render_options_section(&mut options)?;
    for line in String::from_utf8(options)?.lines().filter(|line| *line != ".SH OPTIONS") {
        writeln!(page, "{}", line.replacen(".SH ", ".SS ", 1))?;
    }
    public(command).try_for_each(|sub| describe(sub, &format!("{path} {}", sub.get_name()), page))
}

pub fn man() -> Result<()> {
    let (mut command, mut page) = (Arguments::command(), Vec::new());
    command.build();
    let man = Man::new(command.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    examples(&command, &mut page)?;
    for sub in public(&command) {
        describe(sub, &format!("latchprof {}", sub.get_name()), &mut page)?;
    }
    let status = "0 when done, 1 on failure, 2 for wrong usage and 3 if --fail-above was crossed. \
        A launched program's status is passed on.";
    Roff::new().control("SH", ["EXIT STATUS"]).text([roman(status)]).to_writer(&mut page)?;
    output::deliver(&String::from_utf8(page)?, None)
}
