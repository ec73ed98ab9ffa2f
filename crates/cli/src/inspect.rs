//! `latchprof inspect`.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use latchprof_amdgpu::{CodeObject, Survey, container};
use latchprof_render::{inspect_json, inspect_text};

use crate::kernel_choice::KernelChoice;
use crate::list::Format;
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: KernelChoice,
    /// How to write the results
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
}

pub fn run(Arguments { choice, format }: Arguments) -> Result<()> {
    let (mut kernels, mut targets, mut unknown) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    let mut survey = |object: &CodeObject| {
        let (is_chosen, before) = (choice.test(object), kernels.len());
        kernels.extend(
            object
                .kernels
                .iter()
                .filter(|kernel| is_chosen(kernel))
                .map(|kernel| Survey::of(object, kernel)),
        );
        targets.insert(object.target_name.clone());
        unknown.extend(
            (object.target.is_none() && kernels.len() > before).then(|| object.target_name.clone()),
        );
        Ok(None)
    };
    container::visit(&choice.open()?, &choice.file, &mut survey, None)
        .with_context(|| choice.file.display().to_string())?;
    let mut warnings = Vec::from_iter(
        kernels
            .is_empty()
            .then(|| format!("There is nothing to show: {}.", choice.why_none(&targets))),
    );
    if !unknown.is_empty() {
        let names = Vec::from_iter(unknown).join(", ");
        warnings.push(format!("Instructions and occupancy are not known for these GPUs: {names}."));
    }
    let results = match format {
        Format::Json => inspect_json(&kernels, &warnings),
        Format::Text => {
            warnings.iter().for_each(|warning| output::warning(warning));
            inspect_text(&kernels)
        }
    };
    output::deliver(&results, None)
}
