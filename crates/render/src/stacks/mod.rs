//! Where a job is now: findings, then its GPU queues, its threads in groups, and those that idle.

mod findings;
mod json;
mod words;

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use latchprof_analysis::stacks::{Group, Stacks, ThreadId, is_nameless, is_system};
use latchprof_run::snapshot::{Frame, Position, Queue, State};
use latchprof_symbols::WaitReason;
use latchprof_text::file_name;

pub use self::json::stacks_json;
use self::words::{capitalised, counted, joined};
use crate::document::{Block, Cell, Document, Layout, Panel, Row, Section, Table};
use crate::units::{count, duration};

const THREADS: [&str; 2] = ["thread", "threads"];
/// What a brief document shows of each.
const FINDINGS: usize = 8;
const QUEUES: usize = 16;
const GROUPS: usize = 16;
const FRAMES: usize = 32;
const IDLE_ROWS: usize = 10;
const KERNELS_BEHIND: usize = 4;

/// The document for `stacks`, whose looks took `span`. With `shows_all`, nothing is left out.
pub fn stacks(stacks: &Stacks, span: Duration, shows_all: bool) -> Document<'static> {
    let view = View { stacks, shows_all };
    // A job of nothing but launchers and libraries has no other threads to drown.
    let shows_idle = shows_all || stacks.groups.iter().all(|group| group.is_idle);
    let (idle, shown): (Vec<_>, Vec<_>) =
        stacks.groups.iter().partition(|group| group.is_idle && !shows_idle);
    let sections = [view.opening(span), view.queues(), view.groups(&shown), view.idle(&idle)];
    Document::new("stacks".into(), None, sections)
}

struct View<'a> {
    stacks: &'a Stacks,
    shows_all: bool,
}

impl View<'_> {
    /// The first of `all`, and a line about the rest.
    fn first<'a, T>(&self, all: &'a [T], most: usize, what: &str) -> (&'a [T], Option<String>) {
        match all.split_at_checked(most) {
            Some((first, rest @ [_, ..])) if !self.shows_all => {
                let more = count(rest.len() as u64);
                (first, Some(format!("… and {more} more {what} (--all shows them)")))
            }
            _ => (all, None),
        }
    }

    fn opening(&self, span: Duration) -> Section<'static> {
        let sentences = findings::sentences(self.stacks);
        let (shown, left_out) = self.first(&sentences, FINDINGS, "findings");
        let mut blocks = Vec::from_iter(shown.iter().cloned().map(Block::Finding));
        blocks.extend(left_out.map(Block::Note));
        let threads = self.stacks.groups.iter().map(|group| group.threads.len()).sum();
        let processes = counted(self.stacks.processes, words::PROCESSES);
        let job = format!("{} in {processes}", counted(threads, THREADS));
        blocks.push(if sentences.is_empty() {
            Block::Paragraph(format!(
                "{job}. None was found to stay waiting for a lock, a rank or a GPU."
            ))
        } else {
            let span = duration(span.as_nanos() as f64);
            Block::Note(format!("That held at every look for {span}, among {job}."))
        });
        blocks.extend(self.stacks.warnings.iter().cloned().map(Block::Warning));
        Section::new("Findings", blocks)
    }

    fn queues(&self) -> Section<'static> {
        let all = &self.stacks.queues;
        let busy = all.partition_point(|(_, queue)| queue.position != Position::Empty);
        let (shown, left_out) = self.first(&all[..busy], QUEUES, "queues");
        let mut lines = Vec::from_iter(shown.iter().map(|(owner, it)| self.queue(owner, it)));
        lines.extend(left_out);
        let empty = all.len() - busy;
        lines.extend((empty > 0).then(|| counted(empty, ["queue is empty.", "queues are empty."])));
        Section::new("Queues", [Block::List(lines)]).titled("GPU queues")
    }

    fn queue(&self, owner: &ThreadId, queue: &Queue) -> String {
        let mut line = format!("Queue {}", queue.id);
        if self.stacks.processes > 1 {
            line += &format!(" of {}", words::processes(slice::from_ref(owner)));
        }
        line.extend(queue.gpu.map(|gpu| format!(" on GPU {gpu}")));
        line += &format!(" is {}.", findings::stay(&queue.position));
        if queue.waiting > 0 {
            let run = |same: &[String]| match same.len() {
                1 => words::function(&same[0]),
                times => format!("{} ({times} times)", words::function(&same[0])),
            };
            let runs = Vec::from_iter(queue.kernels_behind.chunk_by(String::eq).map(run));
            let (named, _) = self.first(&runs, KERNELS_BEHIND, "");
            let packets = counted(queue.waiting as usize, ["packet is", "packets are"]);
            line += &match named {
                [] => format!(" {packets} behind it."),
                _ => format!(" {packets} behind it, first {}.", joined(named.to_vec())),
            };
        }
        line
    }

    fn groups(&self, groups: &[&Group]) -> Section<'static> {
        let (shown, left_out) = self.first(groups, GROUPS, "stacks");
        let panels = shown.iter().map(|group| Block::Panel(self.panel(group)));
        Section::new("Threads", panels.chain(left_out.map(Block::Note))).titled("Threads")
    }

    fn panel(&self, group: &Group) -> Panel<'static> {
        let mut about = Vec::new();
        if let Some(name) = shared_name(group) {
            about.push(name.into());
        }
        about.push(match (&group.state, group.reason) {
            (State::Running, _) => "running".into(),
            (State::Stopped { .. }, _) => "stopped".into(),
            (State::Uninterruptible { .. }, _) => "uninterruptible".into(),
            (State::Sleeping, Some(WaitReason::Sleep)) => "sleeping".into(),
            (State::Sleeping, Some(reason)) => format!("waiting for {}", reason.awaited()),
            (State::Sleeping, None) => "waiting".into(),
        });
        let frames = if self.shows_all { &group.frames } else { telling(&group.frames) };
        let is_one_row = |one: &Arc<Frame>, next: &Arc<Frame>| {
            let are_nameless = is_nameless(one) && is_nameless(next) && one.module == next.module;
            one == next || are_nameless && !self.shows_all
        };
        let mut rows = Vec::from_iter(frames.chunk_by(is_one_row).map(frame_row));
        if rows.len() > FRAMES + 1 && !self.shows_all {
            let middle = FRAMES / 2..rows.len() - FRAMES / 2;
            let gap = format!("… {} more frames (--all shows them)", count(middle.len() as u64));
            rows.splice(middle, [Row::about(gap, [])]);
        }
        if rows.is_empty() || group.is_cut {
            let what = if rows.is_empty() { "frames" } else { "callers" };
            rows.push(Row::about(format!("(its {what} are not known)"), []));
        }
        Panel {
            name: capitalised(&words::threads(&group.threads, self.stacks.processes == 1)),
            about: Some(about.join(", ")),
            gist: Some(words::place(&group.place)),
            blocks: vec![Block::Table(
                Table::new("frame", &[], rows).with_layout(Layout::Unheaded),
            )],
        }
    }

    fn idle(&self, groups: &[&Group]) -> Section<'static> {
        let row = |group: &&Group| {
            let name = group.place.frame.as_ref().map_or("", |frame| &frame.function);
            Row::named(name, [Cell::Count(group.threads.len() as u64)])
                .with_aside(shared_name(group).map(|name| format!("({name})")))
        };
        let (shown, left_out) = self.first(groups, IDLE_ROWS, "stacks");
        let table = Table::new("in", &["threads"], shown.iter().map(row));
        let title = "Idle in launchers and libraries (--all shows their stacks)";
        Section::new("Idle", [Block::Table(Table { left_out, ..table })]).titled(title)
    }
}

fn shared_name(group: &Group) -> Option<&str> {
    let name = &group.threads.first()?.name;
    group.threads.iter().all(|thread| thread.name == *name).then_some(name)
}

/// `frames` without what the standard library does inside the call to it, and before the thread starts.
fn telling(frames: &[Arc<Frame>]) -> &[Arc<Frame>] {
    let is_other = |frame: &Arc<Frame>| !is_system(frame);
    match frames.iter().position(is_other).zip(frames.iter().rposition(is_other)) {
        Some((first, last)) => &frames[first.saturating_sub(1)..=last],
        None => frames,
    }
}

/// One frame, the equal frames of a recursion, or some nameless frames of one library.
fn frame_row(same: &[Arc<Frame>]) -> Row {
    let frame = &same[0];
    let module = frame.module.as_deref().map(file_name);
    if same.iter().any(|other| other != frame) {
        let module = module.unwrap_or_default();
        return Row::about(format!("… {} nameless frames in {module}", same.len()), []);
    }
    let module = module.filter(|name| !name.is_empty() && !frame.function.starts_with(name));
    let aside = words::source(frame).or(module.map(|name| format!("({name})")));
    let prefix = (same.len() > 1).then(|| format!("{} ×", count(same.len() as u64)));
    Row { prefix, ..Row::named(&frame.function, []).with_aside(aside) }
}
