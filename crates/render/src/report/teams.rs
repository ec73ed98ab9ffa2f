//! Teams of threads whose work is uneven.

use latchprof_analysis::{Summary, UnevenTeam};
use latchprof_text::file_name;
use serde_json::{Value, json};

use super::doubts;
use crate::document::{Block, Cell, Length, Row, Section, Table};
use crate::names::shorten;
use crate::units::duration;

const NAME_WIDTH: usize = 40;

fn line(team: &UnevenTeam) -> Option<String> {
    team.source.as_ref().map(|(file, line)| format!("{}:{line}", file_name(file)))
}

/// For the report's opening: the team whose busiest thread costs most.
pub fn finding(summary: &Summary) -> Option<String> {
    let team = summary.uneven_teams.first().filter(|_| !summary.has_losses)?;
    let whose = match (team.rank, team.pid) {
        _ if summary.each_process.len() <= summary.repeats => String::new(),
        (Some(rank), _) => format!(" of rank {rank}"),
        (None, pid) => pid.map(|pid| format!(" of process {pid}")).unwrap_or_default(),
    };
    // The least busy thread has few samples where the ratio is large.
    let ratio = team.max_ns() as f64 / team.min_ns() as f64;
    let decimals = usize::from(ratio < 3.0);
    Some(format!(
        "{} {}threads{whose} have uneven work, about {ratio:.decimals$} to 1, in {}{}: the busiest ran for {}, and the \
        least busy for {}. Even shares would take {}",
        team.threads.len(),
        if team.is_openmp { "OpenMP " } else { "" },
        shorten(&team.function, NAME_WIDTH),
        line(team).map(|line| format!(" at {line}")).unwrap_or_default(),
        duration(team.max_ns() as f64),
        duration(team.min_ns() as f64),
        duration(team.mean_ns()),
    ))
}

/// A table, unless the opening has said it all.
pub fn section(summary: &Summary, length: Length) -> Section<'_> {
    let teams = &summary.uneven_teams;
    if teams.len() == 1 && !summary.has_losses {
        return Section::empty();
    }
    let row = |team: &UnevenTeam| {
        let cells = [
            Cell::known(team.pid, |pid| Cell::Id(pid.into())),
            Cell::Count(team.threads.len() as u64),
            Cell::nanoseconds(team.max_ns()),
            Cell::Duration(team.mean_ns()),
            Cell::nanoseconds(team.min_ns()),
        ];
        Row::named(&team.function, cells).with_aside(line(team))
    };
    let headings = ["pid", "threads", "most", "mean", "least"];
    let table = Table::new("function", &headings, teams.iter().take(length.rows()).map(row));
    let section = Section::new("Threads", [Block::Table(table.out_of(teams.len()))]);
    doubts::marked_for_losses(summary, section.titled("Teams of threads with uneven work"))
}

pub fn json(team: &UnevenTeam) -> Value {
    let thread = |&(thread, cpu_ns): &(i64, u64)| json!({ "thread": thread, "cpu_ns": cpu_ns });
    json!({
        "name": team.function,
        "source": team.source.as_ref().map(|(file, line)| format!("{file}:{line}")),
        "is_openmp": team.is_openmp,
        "pid": team.pid,
        "rank": team.rank,
        "max_over_mean": team.max_ns() as f64 / team.mean_ns(),
        "threads": team.threads.iter().map(thread).collect::<Value>(),
    })
}
