//! The jobs in the file that `-i` names.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::given::Given;

#[derive(Deserialize)]
struct Jobs {
    jobs: Vec<Map<String, Value>>,
}

fn words(value: &Value) -> Vec<String> {
    match value {
        Value::Array(values) => values.iter().flat_map(words).collect(),
        Value::String(text) => vec![text.clone()],
        other => vec![other.to_string()],
    }
}

fn job(settings: &Map<String, Value>) -> Result<Given> {
    let mut given = Given::default();
    for (key, value) in settings.iter().filter(|(_, value)| !value.is_null()) {
        // Examples list every key, and leave those that they do not use empty.
        let values = words(value);
        if values.iter().any(|word| !word.is_empty()) {
            given.set(&format!("--{}", key.replace('_', "-")), values)?;
        }
    }
    Ok(given)
}

/// A job for each line like `pmc: SQ_WAVES GRBM_COUNT`. As in rocprofv3, other lines are passed over.
fn jobs_of_lines(text: &str) -> Result<Vec<(Given, String)>> {
    let counters = |line: &str| {
        let (key, names) = line.split('#').next()?.split_once(':')?;
        let names = Vec::from_iter(names.split_whitespace().map(String::from));
        (key.trim().eq_ignore_ascii_case("pmc") && !names.is_empty()).then_some(names)
    };
    let job = |(names, number): (Vec<String>, u32)| {
        let mut given = Given::default();
        given.set("--pmc", names).map(|()| (given, format!("/pmc_{number}")))
    };
    let jobs: Vec<_> =
        text.split(['\n', '\r']).filter_map(counters).zip(1..).map(job).collect::<Result<_>>()?;
    ensure!(!jobs.is_empty(), "expected lines like `pmc: SQ_WAVES GRBM_COUNT`");
    Ok(jobs)
}

fn jobs(path: &Path) -> Result<Vec<(Given, String)>> {
    const EXPECTED: &str = "expected a list `jobs` of settings, like {\"kernel_trace\": true}";
    let text = latchprof_text::read_to_string(std::fs::File::open(path)?)?;
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let Jobs { jobs } = match &*extension {
        "json" => serde_json::from_str(&text).context(EXPECTED)?,
        "yaml" | "yml" => {
            // Or a file named `y` would become `true`.
            let options = serde_saphyr::options! { strict_booleans: true };
            serde_saphyr::from_str_with_options(&text, options).context(EXPECTED)?
        }
        "txt" | "text" => return jobs_of_lines(&text),
        _ => bail!("its name has to end in .json, .yaml, .yml or .txt"),
    };
    ensure!(!jobs.is_empty(), EXPECTED);
    let numbered = |(settings, number)| {
        let subdirectory = if jobs.len() > 1 { format!("/pass_{number}") } else { String::new() };
        Ok((job(settings).with_context(|| format!("job {number}"))?, subdirectory))
    };
    jobs.iter().zip(1_u32..).map(numbered).collect()
}

/// Each job, with what is added to the directory for its files.
pub fn read(path: &str) -> Result<Vec<(Given, String)>> {
    jobs(path.as_ref()).with_context(|| path.to_owned())
}
