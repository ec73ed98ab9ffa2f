//! `latchprof instrument`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use latchprof_amdgpu::manifest::Probe;
use latchprof_amdgpu::{CodeObject, container, instrument};
use latchprof_record::Search;
use latchprof_render::Outcomes;
use latchprof_symbols::demangle;

use crate::kernel_choice::KernelChoice;
use crate::list::Format;
use crate::output::{self, wrong_usage};
use crate::user_probes::{UserProbeOptions, for_kernels};

/// Only so many kernels are named that could not take a probe of the user's.
const MOST_REFUSALS: usize = 10;
const ABOUT_PROBES: [&str; 5] = [
    "Only move the kernels",
    "Count the waves through each block",
    "Count active lanes too, which shows divergence",
    "Record each wave's start, end and place",
    "Record the addresses of each access to memory and LDS",
];

pub fn probe_parser() -> impl TypedValueParser<Value = Probe> {
    let values = Probe::ALL
        .into_iter()
        .zip(ABOUT_PROBES)
        .map(|(probe, about)| PossibleValue::new(probe.name()).help(about));
    PossibleValuesParser::new(values).map(|name| {
        Probe::ALL.into_iter().find(|probe| probe.name() == name).unwrap_or(Probe::None)
    })
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: KernelChoice,
    /// What to measure. Probes have run on a simulated GPU only
    #[arg(long, value_name = "KIND", value_parser = probe_parser(), required_unless_present = "probes", conflicts_with = "probes")]
    probe: Option<Probe>,
    /// Put in a probe of your own, like 'kernel gemm op global_load* : sum(bytes) by line'. Repeatable
    #[arg(short = 'e', long = "expression", value_name = "PROBE")]
    probes: Vec<String>,
    /// The file to write, which can stand in for FILE
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// How to write the results
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
}

pub fn run(Arguments { choice, probe, probes, output: path, format }: Arguments) -> Result<()> {
    let (in_functions, in_kernels) = UserProbeOptions { probes }.read();
    if !in_functions.is_empty() {
        wrong_usage("a file takes probes in kernels only. For one in a function, use `record -e`");
    }
    let custom = for_kernels(in_kernels, false).unwrap_or_default();
    let (search, mut refusals) = (Search::new(custom.clone()), BTreeSet::new());
    let (file, cannot_write) = (choice.open()?, || format!("cannot write {}", path.display()));
    output::check_destination(&path, &choice.file)?;
    ensure!(
        path.metadata()
            .map_or(!path.as_os_str().as_encoded_bytes().ends_with(b"/"), |found| found.is_file()),
        "{} is not a plain file; choose another with -o",
        path.display()
    );
    // It appears whole or not at all, and a program that has the old one loaded keeps that.
    let whole = std::path::absolute(&path)?;
    let mut draft =
        tempfile::NamedTempFile::with_prefix_in(".latchprof-", whole.parent().unwrap_or(&whole))
            // Its own error would name the draft.
            .map_err(|error| io::Error::from(error.kind()))
            .with_context(cannot_write)?;
    let (mut outcomes, mut targets) = (Outcomes::default(), BTreeSet::new());
    let mut rows =
        (format == Format::Json).then(tempfile::tempfile).transpose()?.map(BufWriter::new);
    let mut rewrite =
        |object: &CodeObject| {
            let is_chosen = choice.test(object);
            let done = match probe {
                Some(probe) => instrument(object, probe, is_chosen)?,
                None => search.with_insertion(object, |insertion| {
                    instrument(object, insertion, |it| is_chosen(it) && custom.chooses(&it.symbol))
                })?,
            };
            // The outcomes give the reasons of the kernels that could take no probe at all.
            let skipped = done.outcomes.iter().filter(|outcome| outcome.result.is_err());
            let skipped = BTreeSet::from_iter(skipped.map(|outcome| &outcome.symbol));
            for (text, symbol, why) in search.sites(&done.outcomes) {
                let why = why.filter(|_| !skipped.contains(&symbol));
                refusals.extend(why.map(|why| {
                    format!("The probe `{text}` is not in {}: {why}.", demangle(&symbol))
                }));
            }
            targets.insert(object.target_name.clone());
            done.outcomes.iter().try_for_each(|outcome| {
                outcomes.add(&object.target_name, outcome, rows.as_mut())
            })?;
            Ok(done.bytes)
        };
    let name = choice.file.display();
    container::visit(&file, &choice.file, &mut rewrite, Some(draft.as_file_mut()))
        .with_context(|| name.to_string())?;
    let complaints = search.complaints();
    ensure!(complaints.is_empty(), "{name}: nothing was written. {}", complaints.join(" "));
    if let Some(first) = refusals.first().filter(|_| outcomes.totals() == [0, 0]) {
        bail!("{name}: nothing was written. {first}");
    }
    refusals.iter().take(MOST_REFUSALS).for_each(|refusal| output::warning(refusal));
    ensure!(outcomes.totals() != [0, 0], "{name}: {}", choice.why_none(&targets));
    if let Some(first) = outcomes.first_refusal().filter(|_| outcomes.totals()[0] == 0) {
        deliver(&outcomes, rows)?;
        bail!("{name}: no kernel could be probed, so nothing was written. The first is {first}");
    }
    let mode = file.metadata()?.permissions().mode() & 0o777 | 0o200;
    draft.as_file().set_permissions(PermissionsExt::from_mode(mode)).with_context(cannot_write)?;
    draft.persist(&path).with_context(cannot_write)?;
    deliver(&outcomes, rows)
}

/// Prints JSON if there are `rows` of it, and otherwise text.
fn deliver(outcomes: &Outcomes, rows: Option<BufWriter<File>>) -> Result<()> {
    let Some(rows) = rows else {
        return output::deliver(&outcomes.text(), None);
    };
    let (mut rows, [start, end]) = (rows.into_inner()?, outcomes.json_frame());
    rows.rewind()?;
    match io::copy(&mut start.as_bytes().chain(rows).chain(end.as_bytes()), &mut io::stdout()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the results")
        }
        _ => Ok(()),
    }
}
