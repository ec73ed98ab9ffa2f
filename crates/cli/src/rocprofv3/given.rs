//! The flags of one job, from the command line as Python's argparse reads it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::flags::{Flag, Support, Takes};

/// It stands between the counters of one `--pmc` and those of the next.
const NEXT_PASS: &str = "--pmc";

/// By each flag's first spelling. A truth is `true` or `false`.
#[derive(Clone, Default)]
pub struct Given(pub BTreeMap<&'static str, Vec<String>>);

fn truth(word: &str) -> Option<bool> {
    match &*word.to_lowercase() {
        "y" | "yes" | "t" | "true" | "on" | "1" => Some(true),
        "n" | "no" | "f" | "false" | "off" | "0" => Some(false),
        _ => None,
    }
}

impl Given {
    pub fn from_words(words: &[String]) -> Result<Self> {
        let (mut given, mut words) = (Self::default(), words.iter().peekable());
        while let Some(word) = words.next() {
            ensure!(word.starts_with('-'), "unexpected `{word}`. Put -- before the program");
            let (spelling, joined) = match word.split_once('=') {
                Some((spelling, value)) if Flag::spelled(spelling).is_some() => {
                    (spelling, Some(value))
                }
                _ if word.starts_with("--") => (&**word, None),
                _ => word.split_at_checked(2).map_or((&**word, None), |(short, rest)| {
                    (short, Some(rest).filter(|rest| !rest.is_empty()))
                }),
            };
            let is_list = Flag::spelled(spelling).is_some_and(|flag| flag.takes == Takes::Many);
            let following = std::iter::from_fn(|| words.next_if(|word| !word.starts_with('-')));
            let values = match joined {
                Some(value) => vec![value.into()],
                None => following.take(if is_list { usize::MAX } else { 1 }).cloned().collect(),
            };
            given.set(spelling, values)?;
        }
        Ok(given)
    }

    pub fn set(&mut self, spelling: &str, mut values: Vec<String>) -> Result<()> {
        let flag = Flag::spelled(spelling).with_context(|| {
            format!("{spelling} is not a flag of rocprofv3. See: latchprof rocprofv3 --help")
        })?;
        let is_off = matches!(&values[..], [word] if truth(word) == Some(false));
        match (flag.support, flag.takes, &values[..]) {
            (Support::Refused(_), ..) if is_off => values = vec!["false".into()],
            (Support::Refused(what), ..) => bail!("{spelling}: latchprof cannot collect {what}"),
            (_, Takes::Truth, []) => values.push("true".into()),
            (_, Takes::Truth, [word]) => {
                let truth = truth(word).with_context(|| {
                    format!(
                        "{spelling} takes true or false, not `{word}`. Put -- before the program"
                    )
                })?;
                values = vec![truth.to_string()];
            }
            (_, Takes::One, [_]) | (_, Takes::Many, [_, ..]) => {}
            (.., []) => bail!("{spelling} needs a value"),
            _ => bail!("{spelling} takes one value"),
        }
        match self.0.get_mut(flag.name()) {
            Some(earlier) if flag.name() == NEXT_PASS => {
                earlier.extend([NEXT_PASS.into()].into_iter().chain(values))
            }
            _ => _ = self.0.insert(flag.name(), values),
        }
        Ok(())
    }

    /// The same flags for each `--pmc`, with only that one's counters.
    pub fn passes(&self) -> Vec<Self> {
        let with = |counters: &[String]| {
            let mut pass = self.clone();
            pass.0.insert(NEXT_PASS, counters.into());
            pass
        };
        self.list(NEXT_PASS).split(|word| word == NEXT_PASS).map(with).collect()
    }

    /// With what an input file says of the job.
    pub fn joined(&self, mut job: Self) -> Result<Self> {
        for (&name, values) in &self.0 {
            if let Some(other) = job.0.insert(name, values.clone()).filter(|other| other != values)
            {
                let (other, values) = (other.join(" "), values.join(" "));
                bail!(
                    "{name} is `{other}` in the input file and `{values}` on the command line. Leave one out"
                );
            }
        }
        Ok(job)
    }

    pub fn list(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.list(name).first().map(String::as_str)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.text(name) == Some("true")
    }
}
