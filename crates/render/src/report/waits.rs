//! Where threads waited, and how their wall time divides.

use latchprof_analysis::{CodePlace, Doing, Role, Summary, ThreadTime, TimeSpent, WaitPlace};
use latchprof_run::Origin;
use latchprof_symbols::WaitReason;
use latchprof_text::file_name;

use crate::document::{Block, Cell, Layout, Length, Row, Section, Table};
use crate::names::{shorten, without_middle};
use crate::phrases::ranks;
use crate::units::{count, duration, percent};

/// The opening names waits that take this part of the main threads' time together, and each of
/// them that takes this part of its own threads'.
const NOTABLE_SHARE: u64 = 5;
const LISTED_SHARE: u64 = 25;
const LISTED_ROWS: usize = 3;
/// A briefer recording has too few readings for shares.
const SHORTEST_NS: u64 = 100_000_000;

/// Like `solve at heat.c:12`.
pub fn code(place: &CodePlace, width: usize) -> String {
    let source = place.source.as_ref().filter(|_| place.is_own);
    let source =
        source.map(|(file, line)| format!(" at {}:{line}", without_middle(file_name(file), 18)));
    shorten(&place.function, width) + &source.unwrap_or_default()
}

/// Like `for a lock`.
pub fn awaited(reason: WaitReason) -> String {
    match reason {
        WaitReason::Sleep => "asleep".into(),
        WaitReason::SystemCall => "in a system call".into(),
        _ => format!("for {}", reason.awaited()),
    }
}

/// For the report's opening: what the main threads waited for, and what those were doing.
pub fn findings(summary: &Summary) -> Vec<Block<'_>> {
    let wall = &summary.wall_time;
    let Some(main) = wall.times.get(&Role::Main).filter(|it| it.total_ns >= SHORTEST_NS) else {
        return Vec::new();
    };
    let is_listed = |row: &&TimeSpent| row.total_ns >= row.threads_ns / LISTED_SHARE;
    let of_role = |role| wall.spent.iter().filter(move |row| row.role == role).filter(is_listed);
    let waits = Vec::from_iter(of_role(Role::Main).filter(|row| row.doing.reason().is_some()));
    let mut blocks = Vec::new();
    if main.waiting_ns >= main.total_ns / NOTABLE_SHARE && !waits.is_empty() {
        // A GPU's idle time is explained already, and a thread that waits for it is no fault.
        if summary.gpus.is_empty() || waits[0].doing.reason() != Some(WaitReason::Gpu) {
            blocks.extend([Block::Finding(headline(main)), listed(waits.iter().copied())]);
        }
        let (reason, is_long) = (waits[0].doing.reason(), main.waiting_ns >= main.total_ns / 2);
        let is_for_threads = matches!(reason, Some(WaitReason::Lock | WaitReason::Thread));
        let is_for_workers =
            is_for_threads || matches!(reason, Some(WaitReason::Input | WaitReason::Child));
        let has_source = |row: &&TimeSpent| place_of(row).is_own && place_of(row).source.is_some();
        let mut others = Vec::from_iter(of_role(Role::Thread).filter(|_| is_for_threads));
        if others.is_empty() && is_for_threads && is_long {
            others.extend(of_role(Role::Idle).filter(has_source));
        }
        let is_lasting =
            |row: &&TimeSpent| is_for_workers && row.total_ns >= main.waiting_ns / LISTED_SHARE;
        let mut workers = Vec::from_iter(of_role(Role::Worker).filter(is_lasting));
        // A pool's spare workers wait in its library.
        workers.sort_by_key(|row| !place_of(row).is_own);
        for (whose, rows) in
            [("The processes that it started", workers), ("Its other threads", others)]
        {
            if !rows.is_empty() {
                blocks
                    .extend([Block::Paragraph(format!("{whose} were:")), listed(rows.into_iter())]);
            }
        }
    }
    let is_locked_out = |row: &&TimeSpent| {
        row.doing.reason() == Some(WaitReason::Lock) && row.total_ns >= row.threads_ns / 20 * 19
    };
    if summary.origin == Origin::Attach && waits.iter().any(is_locked_out) {
        blocks.push(Block::Note("`latchprof stacks PID` says who holds a lock".into()));
    }
    blocks.extend(held_back(summary).into_iter().map(Block::Finding));
    blocks
}

fn headline(main: &ThreadTime) -> String {
    let share = percent(main.waiting_ns, main.total_ns);
    match main.threads {
        1 => format!("The main thread waited for {share} of {}:", duration(main.total_ns as f64)),
        many => format!("The {} main threads waited for {share} of their time:", count(many)),
    }
}

fn place_of(row: &TimeSpent) -> &CodePlace {
    let (Doing::Running(code) | Doing::Waiting(WaitPlace { code, .. })) = &row.doing;
    code
}

fn listed<'a>(rows: impl Iterator<Item = &'a TimeSpent>) -> Block<'a> {
    let row = |row: &TimeSpent| {
        let what = match &row.doing {
            Doing::Running(place) => format!("running {}", code(place, 40)),
            Doing::Waiting(WaitPlace {
                code: place,
                call: Some(call),
                reason: WaitReason::Mpi | WaitReason::Gpu,
            }) => {
                format!("{}, in {}", code(place, 20), shorten(call, 24))
            }
            Doing::Waiting(place) => {
                format!("in {}, {}", code(&place.code, 24), awaited(place.reason))
            }
        };
        let who = match row.threads {
            many if row.role == Role::Main && (1..many).contains(&(row.ranks.len() as u64)) => {
                Some(format!("(mostly {})", ranks(&row.ranks)))
            }
            _ if !row.ranks.is_empty() => Some(format!("({})", ranks(&row.ranks))),
            1 => None,
            many => Some(format!("({} threads)", count(many))),
        };
        let cells = [Cell::Share(row.total_ns, row.threads_ns), Cell::nanoseconds(row.total_ns)];
        Row::about(what, cells).with_aside(who)
    };
    let table = Table::new("doing", &["share", "time"], rows.take(LISTED_ROWS).map(row));
    Block::Table(table.with_layout(Layout::Unheaded))
}

/// Sentences on threads that could have run, but for a core or the GIL.
fn held_back(summary: &Summary) -> Vec<String> {
    let mut busy = ThreadTime::default();
    let times = summary.wall_time.times.iter().filter(|&(&role, _)| role != Role::Idle);
    times.for_each(|(_, &time)| busy.add(time));
    let wall_ns = summary.wall_ns.unwrap_or(u64::MAX);
    let sentence = |(ns, what): (u64, &str)| {
        let is_notable =
            ns >= summary.sampled_ns / 2 && ns >= SHORTEST_NS.max(wall_ns / NOTABLE_SHARE);
        let (time, cpu) = (duration(ns as f64), duration(summary.sampled_ns as f64));
        is_notable.then(|| format!("Threads that ran for {cpu} waited {time} for {what}"))
    };
    [(busy.core_ns, "a core"), (busy.gil_ns, "Python's GIL")]
        .into_iter()
        .filter_map(sentence)
        .collect()
}

pub fn role_name(role: Role) -> &'static str {
    match role {
        Role::Main => "main threads",
        Role::Worker => "worker processes",
        Role::Thread => "other threads",
        Role::Idle => "idle threads",
    }
}

/// The table of waits. Idle threads come last, and only where they wait at a line of the program.
pub fn section(summary: &Summary, length: Length) -> Section<'_> {
    const ROWS_FOR_EACH_LATER_ROLE: usize = 2;
    const LEAST_SHARE: u64 = 200;
    let wall = &summary.wall_time;
    let is_brief = matches!(length, Length::Brief);
    let is_telling = |(row, place): &(&TimeSpent, &WaitPlace)| {
        let has_source = place.code.is_own && place.code.source.is_some();
        !is_brief
            || row.total_ns >= row.threads_ns / LEAST_SHARE
                && (row.role != Role::Idle || has_source)
    };
    let telling = Vec::from_iter(wall.waits().filter(is_telling));
    let roles = Vec::from_iter(telling.chunk_by(|a, b| a.0.role == b.0.role));
    let mut rows = Vec::new();
    for (place, of_role) in roles.iter().enumerate() {
        let kept = ROWS_FOR_EACH_LATER_ROLE * (roles.len() - place - 1);
        let room =
            (length.rows() - rows.len()).saturating_sub(kept).max(usize::from(rows.is_empty()));
        let group =
            Some((place, role_name(of_role[0].0.role).into())).filter(|_| wall.times.len() > 1);
        let shown = of_role.iter().take(room.min(length.rows()));
        rows.extend(
            shown.map(|&(row, place)| Row { group: group.clone(), ..wait_row(row, place) }),
        );
    }
    if rows.is_empty() {
        return Section::empty();
    }
    let table = Table::new("function and line", &["share", "time", "threads", "for"], rows);
    Section::new("Waits", [Block::Table(table.out_of(wall.waits().count()))])
        .titled("Waits, as shares of the time of the threads that waited there")
}

fn wait_row(row: &TimeSpent, place: &WaitPlace) -> Row {
    let cells = [
        Cell::Share(row.total_ns, row.threads_ns),
        Cell::nanoseconds(row.total_ns),
        Cell::Count(row.threads),
        Cell::words(place.reason.key()),
    ];
    let source = place.code.source.as_ref();
    let source =
        source.map(|(file, line)| format!("{}:{line}", without_middle(file_name(file), 18)));
    let taken = place.code.function.chars().count().min(20)
        + source.as_ref().map_or(0, |it| it.chars().count());
    // A Python method's class takes more room than it is worth.
    let call = place.call.as_ref().map(|call| match call.rsplit_once('.') {
        Some((class, method)) if !class.contains(['+', ':', '(']) && !class.contains(".so") => {
            method
        }
        _ => call,
    });
    let call =
        call.map(|call| format!("in {}", shorten(call, 38_usize.saturating_sub(taken).max(10))));
    let aside = Vec::from_iter(source.into_iter().chain(call)).join(" ");
    Row::named(&place.code.function, cells).with_aside(Some(aside).filter(|it| !it.is_empty()))
}

/// How the threads of each role divided their time.
pub fn thread_times(summary: &Summary) -> Section<'_> {
    let times = &summary.wall_time.times;
    let has_gil = times.values().any(|time| time.gil_ns > 0);
    let row = |(&role, time): (&Role, &ThreadTime)| {
        let parts = [time.running_ns, time.waiting_ns, time.core_ns].into_iter();
        let parts =
            parts.chain(has_gil.then_some(time.gil_ns)).map(|ns| Cell::Share(ns, time.total_ns));
        let cells = [Cell::Count(time.threads), Cell::nanoseconds(time.total_ns)].into_iter();
        Row::about(role_name(role), cells.chain(parts))
    };
    let mut headings = vec!["threads", "time", "running", "waiting", "no core"];
    headings.extend(has_gil.then_some("GIL"));
    let table = Table::new("", &headings, times.iter().map(row));
    let bars = (!times.is_empty()).then(|| super::bars::of_waits(summary));
    Section::new("Waits", bars.into_iter().chain([Block::Table(table)]))
        .titled("Threads' wall time")
}
