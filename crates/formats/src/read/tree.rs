//! Sorting the files of a directory into recordings, by the way that rocprof and PAPI name them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use latchprof_run::{EventKind, Table};
use regex::Regex;
use walkdir::{DirEntry, WalkDir};

use super::error::{Problem, ReadError};
use super::events::{find_kind, in_rocprof};
use super::layout::Rows;
use super::omissions::{Omissions, Reason};
use super::sink::Subject;
use super::source::{Format, Source};
use super::{foreign, workload};

const MAX_DEPTH: usize = 16;
const MAX_FILES: usize = 1_000_000;
const DATA_EXTENSIONS: [&str; 10] =
    ["csv", "tsv", "json", "db", "sqlite", "rpd", "pb", "proto", "att", "nsys-rep"];
/// The extensions of traces that are made for timeline viewers.
const VIEWERS: [&str; 2] = ["pftrace", "otf2"];
/// The words for markers in files' names.
const MARKER_WORDS: [&str; 2] = ["marker", "roctx"];

static FILE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let events = EventKind::ALL.iter().flat_map(|&kind| in_rocprof(kind).file_words);
    let words: Vec<_> =
        events.chain(&MARKER_WORDS).chain(&["domain", "regions?"]).copied().collect();
    let kinds = words.join("|");
    let ending = format!(
        "(?:(?<kind>{kinds})(?:_api)?_(?:trace|stats)|stats|agent_info|counter_collection|pc_sampling_(?:host_trap|stochastic))"
    );
    let pattern = format!(
        r"(?is)^(?<prefix>.*?)(?:(?:^|[._])results)?(?:(?:^|[._]){ending})?(?:\.(?:csv|tsv|txt|json|db|journal))?(?:\.gz)?$"
    );
    Regex::new(&pattern).expect("it is valid")
});
static PASS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(?:pass|pmc)_(\d{1,9})$").expect("it is valid"));

/// The files that one process, or one merged set of them, left.
#[derive(Default)]
pub struct Recording {
    /// The directory that it is in, for files that do not name their host.
    pub place: String,
    /// The numbers of the pass directories that it is in, outermost first.
    pub pass: Option<Vec<u32>>,
    pub sources: Vec<Source>,
}

fn prefix(file_name: &str) -> &str {
    FILE_NAME
        .captures(file_name)
        .and_then(|parts| parts.name("prefix"))
        .map_or(file_name, |prefix| prefix.as_str())
}

/// What a file's name says that its statistics are about.
pub fn subject(file_name: &str) -> Option<Subject> {
    let word = FILE_NAME.captures(file_name)?.name("kind")?.as_str().to_ascii_lowercase();
    if MARKER_WORDS.contains(&&*word) {
        return Some(Subject::Table(Table::Regions));
    }
    let kind = find_kind(|kind| kind.file_words.contains(&&*word));
    Some(kind.unwrap_or(EventKind::ApiCall).into())
}

impl Recording {
    /// One file, with the description of the GPUs that lies beside it, and for PC samples the kernels.
    pub fn of_file(source: Source) -> Self {
        if source.rows.is_none_or(|rows| rows == Rows::Agents) {
            return Self { sources: vec![source], ..Default::default() };
        }
        let name = source.file_name();
        let prefix = prefix(&name);
        let beside = |ending: &str, rows: Rows| {
            let separator = if prefix.is_empty() { "" } else { "_" };
            let path = source.path.with_file_name(format!("{prefix}{separator}{ending}"));
            let found = path.is_file().then(|| Source::identify(&path).ok()?);
            found.flatten().filter(|found| found.rows == Some(rows))
        };
        let mut sources = Vec::from_iter(beside("agent_info.csv", Rows::Agents));
        if source.rows == Some(Rows::PcSamples) {
            sources.extend(beside("kernel_trace.csv", Rows::KERNELS));
        }
        sources.push(source);
        Self { sources, ..Default::default() }
    }

    /// The recordings that files of one directory are.
    pub fn by_prefix(sources: Vec<Source>) -> impl Iterator<Item = Self> {
        let mut groups = BTreeMap::<String, Self>::new();
        for source in sources {
            groups.entry(prefix(&source.file_name()).into()).or_default().sources.push(source);
        }
        groups.values_mut().for_each(Self::arrange);
        groups.into_values()
    }

    /// Puts the files in the order to read them, and drops those that can add nothing.
    fn arrange(&mut self) {
        let turn =
            |source: &Source| Rows::in_reading_order().position(|rows| source.rows == Some(rows));
        self.sources.sort_by_key(|source| (source.format, turn(source), source.file_name()));
        self.sources.dedup_by(|packed, plain| {
            packed.file_name().strip_suffix(".gz") == Some(&plain.file_name())
        });
        let (richest, mut places) = (self.sources[0].format, 0..);
        if richest <= Format::Rocprofv3Json || richest == Format::RegionJournal {
            // A database has all but the PC samples.
            let adds = |it: &Source| richest == Format::Rocpd && it.rows == Some(Rows::PcSamples);
            self.sources.retain(|source| places.next() == Some(0) || adds(source));
        }
    }
}

/// PAPI renames the last run's output when the next begins.
fn is_earlier_papi_run(entry: &DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b"papi_hl_output-")
        && entry.path().with_file_name("papi_hl_output").is_dir()
}

/// Whether a profiler or its converter wrote the file from another beside it, which we read.
fn repeats_its_neighbour(path: &Path) -> bool {
    const CONVERSIONS: [(&str, &str); 3] =
        [(".trace.json.gz", ".xplane.pb"), (".json", ".rpd"), (".nsys-rep", ".sqlite")];
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if name == "perfetto_trace.json.gz" {
        let neighbours = path.parent().and_then(|directory| directory.read_dir().ok());
        return neighbours.into_iter().flatten().flatten().any(|entry| {
            let name = entry.file_name();
            [".xplane.pb", ".trace.json.gz"].iter().any(|end| name.to_string_lossy().ends_with(end))
        });
    }
    CONVERSIONS.iter().any(|(ending, preferred)| {
        let stem = name.strip_suffix(ending);
        stem.is_some_and(|stem| path.with_file_name(format!("{stem}{preferred}")).is_file())
    })
}

/// Whether a file that we cannot read may hold measurements, to judge by its name.
fn may_hold_measurements(file_name: &str) -> bool {
    let name = file_name.to_ascii_lowercase();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    let Some((stem, extension)) = name.rsplit_once('.') else { return false };
    // rocprofv3 writes its settings beside its results, and the same events again for viewers.
    if stem.ends_with("config") || stem.ends_with("results") && VIEWERS.contains(&extension) {
        return false;
    }
    // XProf keeps what it has derived beside a profile.
    if stem.ends_with(".hlo_proto") || stem.ends_with(".op_stats") {
        return false;
    }
    DATA_EXTENSIONS.contains(&extension) || VIEWERS.contains(&extension)
}

pub fn recordings(
    root: &Path,
    warnings: &mut Vec<String>,
    omissions: &mut Omissions,
) -> Result<Vec<Recording>, ReadError> {
    let mut groups = BTreeMap::<_, Recording>::new();
    let (mut left_out, mut unread) = (Vec::new(), Vec::new());
    let is_wanted = |entry: &DirEntry| {
        let is_another_run = entry.depth() > 0
            && (is_earlier_papi_run(entry)
                || entry.file_type().is_dir() && latchprof_run::Run::is_at(entry.path()));
        left_out.extend(is_another_run.then(|| {
            format!(
                "{} is a run of its own, and was left out. Name it to see it.",
                entry.path().display()
            )
        }));
        entry.depth() == 0
            || !is_another_run && !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let walk = WalkDir::new(root).follow_links(true).max_depth(MAX_DEPTH).sort_by_file_name();
    let (mut walk, mut workloads) = (walk.into_iter().filter_entry(is_wanted), Vec::new());
    for count in 0.. {
        let Some(entry) = walk.next() else { break };
        if count == MAX_FILES {
            return Err(Problem::new(
                "it holds more than the limit of a million files; name a directory within it",
            )
            .in_file(root));
        }
        let entry = match entry {
            Ok(entry) if entry.file_type().is_file() && !repeats_its_neighbour(entry.path()) => {
                entry
            }
            Ok(entry) if entry.file_type().is_dir() && workload::is_at(entry.path()) => {
                let place =
                    entry.path().strip_prefix(root).unwrap_or(root).to_string_lossy().into();
                workloads.push(Recording {
                    place,
                    ..Recording::of_file(workload::source(entry.path()))
                });
                walk.skip_current_dir();
                continue;
            }
            Ok(_) => continue,
            Err(error) => {
                warnings.push(format!("Something was left out: {error}."));
                continue;
            }
        };
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy());
        let Some(source) = Source::identify(path).map_err(|problem| problem.in_file(path))? else {
            if subject(&name).is_some()
                || name.starts_with("rank_")
                || name.contains("_results.") && !VIEWERS.iter().any(|end| name.ends_with(end))
            {
                warnings.push(format!(
                    "{} is empty or not in a format that latchprof reads, and was left out.",
                    path.display()
                ));
            } else if may_hold_measurements(&name) {
                let within = path.strip_prefix(root).unwrap_or(path);
                omissions.add(Reason::UnreadFile, &within.to_string_lossy(), 1);
            }
            unread.push(path.to_owned());
            continue;
        };
        let directory = path
            .parent()
            .and_then(|parent| parent.strip_prefix(root).ok())
            .unwrap_or(Path::new(""));
        let steps = directory.iter().map(|step| step.to_string_lossy());
        let (passes, place): (Vec<_>, Vec<_>) = steps.partition(|step| PASS.is_match(step));
        let pass = passes.iter().map(|step| PASS.captures(step)?[1].parse().ok());
        let pass = pass.collect::<Option<Vec<_>>>().filter(|numbers| !numbers.is_empty());
        let new = || Recording { place: place.join("/"), pass, sources: Vec::new() };
        groups
            .entry((directory.to_owned(), prefix(&name).to_owned()))
            .or_insert_with(new)
            .sources
            .push(source);
    }
    warnings.extend(left_out);
    let mut recordings: Vec<_> = groups.into_values().collect();
    // A domain's row sums up all its calls or kernels, so it must not stand among them.
    let is_detail = |source: &Source| source.format != Format::CsvDomainStatistics;
    let sources = recordings.iter().flat_map(|recording| &recording.sources);
    if sources.filter(|source| source.rows != Some(Rows::Agents)).any(is_detail) {
        recordings.iter_mut().for_each(|recording| recording.sources.retain(is_detail));
    }
    recordings.retain(|recording| {
        recording.sources.iter().any(|source| source.rows != Some(Rows::Agents))
    });
    recordings.iter_mut().for_each(Recording::arrange);
    recordings.sort_by_key(|recording| recording.sources[0].format);
    recordings.extend(workloads);
    if recordings.is_empty() {
        for path in unread {
            if let Some(refusal) = foreign::refusal(&path) {
                return Err(Problem::Foreign(refusal).in_file(&path));
            }
        }
    }
    Ok(recordings)
}

#[cfg(test)]
mod tests {
    use super::prefix;

    #[test]
    fn the_files_of_one_recording_share_a_prefix() {
        for name in [
            "my_run_kernel_trace.csv",
            "my_run_results.json.gz",
            "my_run_hip_api_stats.csv",
            "my_run.copy_stats.csv",
            "my_run.db",
        ] {
            assert_eq!(prefix(name), "my_run");
        }
        assert_eq!(
            ["results.csv", "results.stats.csv", "results.hip_stats.csv", "agent_info.csv"]
                .map(prefix),
            [""; 4]
        );
    }
}
