//! A job's processes and ranks.

use std::cmp::Reverse;

use latchprof_analysis::{Measure, ProcessUse, RankUse, Spread, Summary};
use serde_json::{Value, json};

use super::{doubts, stragglers};
use crate::names::{shell_word, without_middle};
use crate::table::{Row, name_room, paragraph, table};
use crate::units::{count, duration};

/// Enough for a launcher and two nodes' worth of workers.
const DEFAULT_ROWS: usize = 20;

fn time(ns: Option<u64>) -> String {
    ns.map_or("-".into(), |ns| duration(ns as f64))
}

fn number(number: Option<u32>) -> String {
    number.map_or("-".into(), |number| number.to_string())
}

/// The `top` of `rows` with the most `weight`, in their own order, and a line about the rest.
fn heaviest<T, W: Ord>(
    rows: &[T],
    top: Option<usize>,
    weight: impl Fn(&T) -> W,
) -> (Vec<&T>, String) {
    let mut places: Vec<_> = (0..rows.len()).collect();
    places.sort_by_key(|&place| Reverse(weight(&rows[place])));
    places.truncate(top.unwrap_or(DEFAULT_ROWS));
    places.sort_unstable();
    let rest = match rows.len() - places.len() {
        0 => String::new(),
        left => format!(
            "  … and {} that did less (report --top {} shows all)\n",
            count(left as u64),
            rows.len()
        ),
    };
    (places.into_iter().map(|place| &rows[place]).collect(), rest)
}

/// A line for each process, if there are several at a time.
pub fn processes_text(summary: &Summary, top: Option<usize>) -> String {
    let all = &summary.each_process;
    let is_known = |own: &ProcessUse| own.cpu_ns.is_some() || own.kernels.is_some();
    if all.len() <= summary.repeats || !all.iter().any(is_known) {
        return String::new();
    }
    let skipped = usize::from(all.iter().all(|own| own.rank.is_none()));
    let line = |own: &ProcessUse| {
        let figures = [
            number(own.rank),
            number(own.pid),
            time(own.cpu_ns),
            own.kernels.map_or("not traced".into(), |(kernels, _)| count(kernels)),
            time(own.kernels.map(|(_, ns)| ns)),
        ];
        let mut words = own.command.iter().map(String::as_str);
        let program = words.next().map(|path| path.rsplit('/').next().unwrap_or(path));
        let words: Vec<_> = program.into_iter().chain(words).map(shell_word).collect();
        let aside = (own.lost_events > 0).then(|| format!("({} lost)", count(own.lost_events)));
        Row { figures: figures[skipped..].into(), name: words.join(" "), aside }
    };
    let (shown, rest) = heaviest(all, top, |own| (own.kernels.map_or(0, |(_, ns)| ns), own.cpu_ns));
    let mut rows: Vec<_> = shown.into_iter().map(line).collect();
    let headings = &["rank", "pid", "CPU", "kernels", "GPU"][skipped..];
    // A table would shorten them as it does the names of functions.
    let room = name_room(headings, &rows);
    rows.iter_mut().for_each(|row| row.name = without_middle(&row.name, room));
    format!("Processes\n{}{rest}", table(headings, "command", &rows))
}

/// Its key in JSON, and its words.
pub fn measure_names(measure: Measure) -> (&'static str, &'static str) {
    match measure {
        Measure::Gpu => ("gpu", "in kernels"),
        Measure::Cpu => ("cpu", "of CPU work"),
        Measure::OutsideMpi => ("outside_mpi", "outside MPI"),
        Measure::OutsideCommunication => ("outside_communication", "outside collectives"),
        Measure::Phase => ("phase", "of work"),
    }
}

/// Whether the report names `rank` as late, in the whole run or in a phase.
pub fn is_straggler(summary: &Summary, rank: &RankUse) -> bool {
    summary.ranks.findings().iter().any(|delay| delay.ranks.contains(&rank.rank))
}

pub const RANK_HEADINGS: [&str; 5] = ["wall", "kernels", "collectives", "CPU work", "in MPI"];

/// The figures under [`RANK_HEADINGS`].
pub fn rank_times(rank: &RankUse) -> [Option<u64>; 5] {
    [Some(rank.wall_ns), rank.gpu_ns, rank.communication_ns, rank.cpu_ns, rank.mpi_ns]
}

/// A line for each rank, and the imbalance of each measure.
pub fn ranks_text(summary: &Summary, top: Option<usize>) -> String {
    let ranks = &summary.ranks;
    if ranks.each.is_empty() {
        return String::new();
    }
    let is_straggler = |rank: &RankUse| is_straggler(summary, rank);
    let line = |own: &RankUse| {
        let times = rank_times(own).map(time);
        Row {
            figures: [own.rank.to_string()].into_iter().chain(times).collect(),
            name: own.host.clone(),
            aside: is_straggler(own).then(|| "(straggler)".into()),
        }
    };
    let (shown, rest) =
        heaviest(&ranks.each, top, |own| (is_straggler(own), own.gpu_ns, own.cpu_ns));
    let rows: Vec<_> = shown.into_iter().map(line).collect();
    let imbalance = |spread: &Spread| {
        let what = measure_names(spread.measure).1.trim_start_matches("of ");
        format!("{what} {:.2} (rank {})", spread.max_over_mean(), spread.slowest)
    };
    let imbalances: Vec<_> = ranks.spreads.iter().map(imbalance).collect();
    let table = table(&[&["rank"], &RANK_HEADINGS[..]].concat(), "host", &rows);
    let imbalances = (!imbalances.is_empty())
        .then(|| paragraph("  Imbalance, max over mean: ", &imbalances.join(", ")));
    let unsure: String =
        stragglers::unsure(ranks).iter().map(|text| paragraph("  ", text)).collect();
    let mark = doubts::mark(ranks.doubt);
    format!("Ranks{mark}\n{table}{rest}{}{unsure}", imbalances.unwrap_or_default())
}

pub fn process_json(own: &ProcessUse) -> Value {
    json!({
        "host": own.host,
        "pid": own.pid,
        "rank": own.rank,
        "repeat": own.repeat,
        "command": own.command,
        "cpu_ns": own.cpu_ns,
        "kernels": own.kernels.map(|(kernels, _)| kernels),
        "gpu_ns": own.kernels.map(|(_, ns)| ns),
        "lost_events": own.lost_events,
    })
}

pub fn rank_json(own: &RankUse) -> Value {
    json!({
        "rank": own.rank,
        "host": own.host,
        "wall_ns": own.wall_ns,
        "gpu_ns": own.gpu_ns,
        "communication_ns": own.communication_ns,
        "cpu_ns": own.cpu_ns,
        "mpi_ns": own.mpi_ns,
    })
}

pub fn spread_json(spread: &Spread) -> Value {
    json!({
        "measure": measure_names(spread.measure).0,
        "rank": spread.slowest,
        "max_ns": spread.max_ns,
        "mean_ns": spread.mean_ns,
        "max_over_mean": spread.max_over_mean(),
    })
}
