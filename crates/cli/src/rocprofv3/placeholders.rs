//! The keys in the values of `-o` and `-d`, such as `%pid%`. They describe the program, not us.

use std::collections::HashMap;
use std::fs;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use latchprof_run::PartInfo;
use regex::{Captures, Regex};

static KEY: LazyLock<Regex> = LazyLock::new(|| {
    let variable = r"%(?:env|ENV)\{(\w+)\}%|(?:\$env|\$ENV|%q)\{(\w+)\}";
    let keys = "hostname|pid|ppid|pgid|psid|psize|job|rank|size|nid|cwd|launch_date|launch_time|arg[vts]|tag";
    let argument = r"[%{]arg(\d+)[%}]([-/_]*)";
    Regex::new(&format!(r"{variable}|{argument}|%({keys})%|\{{({keys})\}}|%([hpjrs])"))
        .expect("it is valid")
});

/// The most particular first.
const RANKS: [&str; 7] = [
    "SLURM_PROCID",
    "OMPI_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_RANK",
    "PMI_RANK",
    "MPI_RANKID",
    "MPI_LOCALRANKID",
    "MPI_RANK",
];
const SIZES: [&str; 7] = [
    "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MPI_NRANKS",
    "MPI_LOCALNRANKS",
    "MPI_SIZE",
    "SLURM_NTASKS",
];

/// What is known of the job before it is recorded, since its processes may end.
pub struct Placeholders {
    variables: HashMap<String, String>,
    /// From its state on, so next its parent, group and session.
    stat: Vec<String>,
    siblings: usize,
    launched_s: u64,
}

impl Placeholders {
    /// A launched program would have had rocprofv3's place and environment, which are ours.
    pub fn of(attached: Option<u32>) -> Self {
        let read = |path: String| {
            String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
        };
        let process = attached.map_or("self".into(), |pid| pid.to_string());
        let environment =
            read("/proc/self/environ".into()) + &read(format!("/proc/{process}/environ"));
        let pairs = environment.split('\0').filter_map(|pair| pair.split_once('='));
        let stat = read(format!("/proc/{process}/stat"));
        let stat: Vec<_> =
            stat.rsplit(')').next().unwrap_or("").split_whitespace().map(String::from).collect();
        let parent = stat.get(1).map_or("", String::as_str);
        Self {
            variables: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
            siblings: read(format!("/proc/{parent}/task/{parent}/children"))
                .split_whitespace()
                .count(),
            stat,
            launched_s: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        }
    }

    fn number(&self, names: &[&str]) -> Option<u32> {
        names.iter().find_map(|&name| self.variables.get(name)?.parse().ok())
    }

    pub fn rank(&self, info: &PartInfo) -> Option<u32> {
        info.rank.or(self.number(&RANKS))
    }

    /// `date` knows the time zone and the user's format. A target's variables never reach it.
    fn launch(&self, variable: &str, default: &str) -> String {
        let format = std::env::var(variable).unwrap_or(default.into());
        let output = Command::new("date")
            .arg(format!("-d@{}", self.launched_s))
            .arg(format!("+{format}"))
            .output();
        let output = output.ok().filter(|output| output.status.success());
        output.map_or(self.launched_s.to_string(), |done| {
            String::from_utf8_lossy(&done.stdout).trim().into()
        })
    }

    fn value(&self, key: &str, info: &PartInfo, words: &[String]) -> String {
        let tag = plain(info.command.first().map_or("", |path| latchprof_text::file_name(path)));
        let pid = info.pid.unwrap_or(0);
        let stat = |place: usize| self.stat.get(place).cloned().unwrap_or("0".into());
        let arguments = words.get(1..).unwrap_or_default().join("_");
        match key {
            "hostname" | "h" => plain(&info.host),
            "pid" | "p" => pid.to_string(),
            "ppid" => stat(1),
            "pgid" => stat(2),
            "psid" => stat(3),
            "psize" => self.siblings.to_string(),
            "job" | "j" => self.number(&["SLURM_JOB_ID"]).unwrap_or(0).to_string(),
            "rank" | "r" => self.rank(info).unwrap_or(0).to_string(),
            "size" | "s" => self.number(&SIZES).unwrap_or(1).to_string(),
            "nid" => self.rank(info).unwrap_or(pid).to_string(),
            "cwd" => std::env::current_dir().unwrap_or(".".into()).to_string_lossy().into(),
            "launch_date" => self.launch("ROCPROF_DATE_FORMAT", "%F"),
            "launch_time" => self.launch("ROCPROF_TIME_FORMAT", "%F_%H.%M"),
            "argv" => words.join("_"),
            "argt" => tag + &arguments,
            "args" => arguments,
            _ => tag,
        }
    }

    pub fn fill(&self, text: &str, info: &PartInfo) -> String {
        let words: Vec<_> = info.command.iter().map(|word| plain(word)).collect();
        let value = |found: &Captures| {
            let group = |places: &[usize]| {
                places.iter().find_map(|&place| Some(found.get(place)?.as_str()))
            };
            if let Some(name) = group(&[1, 2]) {
                plain(
                    &self
                        .variables
                        .get(name)
                        .map_or(String::new(), |setting| setting.replace([' ', '\t'], "_")),
                )
            } else if let Some(place) = group(&[3]) {
                let word = place.parse().ok().and_then(|place: usize| words.get(place));
                word.map_or(String::new(), |word| word.clone() + &found[4])
            } else {
                self.value(group(&[5, 6, 7]).unwrap_or_default(), info, &words)
            }
        };
        KEY.replace_all(text, value).into()
    }
}

/// The target chooses these words, so none may lead to another directory.
fn plain(word: &str) -> String {
    word.replace('/', "_").trim_start_matches(['.', '_']).into()
}
