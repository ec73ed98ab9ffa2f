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

fn jobs(path: &Path) -> Result<Vec<Given>> {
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
        "txt" | "text" => bail!("it is for --pmc, and latchprof cannot collect hardware counters"),
        _ => bail!("its name has to end in .json, .yaml or .yml"),
    };
    ensure!(!jobs.is_empty(), EXPECTED);
    let numbered = jobs.iter().zip(1..);
    numbered
        .map(|(settings, number)| job(settings).with_context(|| format!("job {number}")))
        .collect()
}

pub fn read(path: &str) -> Result<Vec<Given>> {
    jobs(path.as_ref()).with_context(|| path.to_owned())
}
