//! Jobs whose waits are known by construction.

use latchprof_run::tables::{ApiCall, Kernel, Message, Pattern, Region};
use latchprof_run::{Origin, PartInfo, PartWriter, Run};

use super::sampling::scramble;
use super::*;
use crate::{Filter, Summary, summarize};

const MS: i64 = 1_000_000;
const TRANSFER_NS: i64 = 20_000;

/// One rank's recording, which has only what is within `watched`. Times given to it are true ones.
struct Rank {
    writer: PartWriter,
    watched: std::ops::Range<i64>,
    /// How far its clock is ahead.
    skew_ns: i64,
}

/// Ranks on hosts of their own, if `skew_ns` is not 0. Each is recorded `delay_ns` after the one before.
fn job(ranks: u32, end_ns: i64, delay_ns: i64, skew_ns: i64) -> Vec<Rank> {
    let rank = |rank: u32| {
        let (start_ns, skew_ns) = (delay_ns * i64::from(rank), skew_ns * i64::from(rank));
        let writer = PartWriter::new(PartInfo {
            host: format!("node{skew_ns}"),
            rank: Some(rank),
            origin: if delay_ns == 0 { Origin::Launch } else { Origin::Attach },
            start_ns: start_ns + skew_ns,
            end_ns: end_ns + skew_ns,
            complete: true,
            ..PartInfo::default()
        });
        Rank { writer, watched: start_ns..end_ns, skew_ns }
    };
    (0..ranks).map(rank).collect()
}

impl Rank {
    fn call(&mut self, name: &str, pattern: Pattern, (from_ns, to_ns): (i64, i64), more: Message) {
        if self.watched.contains(&from_ns) && self.watched.contains(&to_ns) {
            let (name, pattern) = (self.writer.name(name), self.writer.name(pattern.name()));
            let (start_ns, duration_ns, thread) =
                (from_ns + self.skew_ns, to_ns - from_ns, Some(1));
            let communicator = Some(self.writer.name("0-3"));
            self.writer.push(ApiCall { name, start_ns, duration_ns, thread, ..ApiCall::default() });
            self.writer.push(Message {
                name,
                start_ns,
                duration_ns,
                thread,
                pattern,
                communicator,
                group_size: Some(4),
                bytes: more.bytes.or(Some(8)),
                ..more
            });
        }
    }

    fn work(&mut self, name: &str, from_ns: i64, to_ns: i64) {
        let (name, start_ns) = (self.writer.name(name), Some(from_ns + self.skew_ns));
        let duration_ns = to_ns - from_ns;
        self.writer.push(Region {
            name,
            start_ns,
            duration_ns,
            thread: Some(1),
            ..Region::default()
        });
    }
}

fn summary(job: Vec<Rank>) -> Summary {
    summarize(&Run::in_memory(job.into_iter().map(|rank| rank.writer)), &Filter::default()).unwrap()
}

fn blamed(row: &CollectiveUse) -> Vec<(u32, Option<&str>)> {
    row.late
        .iter()
        .map(|late| (late.rank, late.cause().and_then(|it| it.name.as_deref())))
        .collect()
}

/// Steps of uneven length that end in an all-reduce, for which rank 2 is `late_ns` late.
fn reduce(job: &mut [Rank], steps: u64, late_ns: i64) {
    let mut now_ns = 0;
    for step in 0..steps {
        let ready_ns = now_ns + late_ns + (scramble(step) % late_ns as u64) as i64;
        let end_ns = ready_ns + late_ns + TRANSFER_NS;
        job[2].work("refine", ready_ns, ready_ns + late_ns);
        for (number, rank) in job.iter_mut().enumerate() {
            let start_ns = if number == 2 { ready_ns + late_ns } else { ready_ns };
            rank.call("MPI_Allreduce", Pattern::All, (start_ns, end_ns), Message::default());
        }
        now_ns = end_ns;
    }
}

#[test]
fn attaches_at_different_moments_are_aligned_whatever_the_hosts_clocks() {
    // The last skew is longer than a step, so the clocks alone would pair the wrong collectives.
    for skew_ns in [0, 300_000, 3 * MS] {
        let mut ranks = job(4, 1000 * MS, 17 * MS, skew_ns);
        reduce(&mut ranks, 300, MS);
        let last_calls = steps_seen_by_last(17 * MS);
        let found = summary(ranks);
        let row = &found.collectives[0];
        assert_eq!(blamed(row), [(2, Some("refine"))], "{skew_ns}");
        assert_eq!(row.wait_ns, Some(3 * last_calls * MS as u64));
        assert_eq!(row.transfer_ns, Some(4 * last_calls * TRANSFER_NS as u64));
        assert_eq!(row.gain_ns, Some(last_calls * MS as u64));
        assert_eq!(found.ranks.findings()[0].ranks, [2]);
    }
}

/// How many of 300 steps the rank sees that is attached to last.
fn steps_seen_by_last(delay_ns: i64) -> u64 {
    let mut ranks = job(4, 1000 * MS, delay_ns, 0);
    reduce(&mut ranks, 300, MS);
    summary(ranks.split_off(3)).collectives[0].calls
}

#[test]
fn a_long_run_is_sampled_and_scaled_up() {
    // With so many processes, each may keep about 2,000 operations.
    let mut ranks = job(4, 20_000 * MS, 17 * MS, 0);
    reduce(&mut ranks, 40_000, 100_000);
    let idle = (0..1000).map(|_| PartWriter::new(PartInfo::default()));
    let run = Run::in_memory(ranks.into_iter().map(|rank| rank.writer).chain(idle));
    let row = &summarize(&run, &Filter::default()).unwrap().collectives[0];
    assert!(row.is_sampled && row.doubt.is_none());
    assert_eq!(blamed(row), [(2, Some("refine"))]);
    assert!((row.wait_ns.unwrap() as f64 / (3.0 * 40_000.0 * 100_000.0) - 1.0).abs() < 0.02);
}

#[test]
fn collectives_that_never_overlap_blame_nobody() {
    let mut ranks = job(4, 100 * MS, 0, 0);
    for step in 0..10 {
        for (rank, place) in ranks.iter_mut().zip(0..) {
            let start_ns = (8 * step + 2 * place) * MS;
            rank.call("MPI_Barrier", Pattern::All, (start_ns, start_ns + MS), Message::default());
        }
    }
    let row = &summary(ranks).collectives[0];
    assert_eq!((row.wait_ns, row.late.len(), row.doubt), (None, 0, Some(Doubt::UnmatchedWaits)));
}

/// Rank 0 works for 5 ms, and a message then passes along the others, who do nothing else.
fn chain(job: &mut [Rank], knows_sources: bool) {
    for start_ns in (0..20).map(|step| step * 6 * MS) {
        job[0].work("read_input", start_ns, start_ns + 5 * MS);
        for sender in 0..3 {
            let sent_ns = start_ns + 5 * MS + sender * TRANSFER_NS;
            let with = |peer| Message { peer, tag: Some(0), ..Message::default() };
            let times = (sent_ns, sent_ns + 1000);
            job[sender as usize].call("MPI_Send", Pattern::Send, times, with(Some(sender + 1)));
            let (times, from) =
                ((start_ns, sent_ns + TRANSFER_NS), knows_sources.then_some(sender));
            job[sender as usize + 1].call("MPI_Recv", Pattern::Receive, times, with(from));
        }
    }
}

#[test]
fn a_delay_that_travels_along_a_chain_is_blamed_on_its_origin() {
    let mut ranks = job(4, 200 * MS, 0, 0);
    chain(&mut ranks, true);
    let row = &summary(ranks).collectives[0];
    assert_eq!(blamed(row), [(0, Some("read_input"))]);
    assert_eq!(row.wait_ns, Some(20 * (15 * MS + 3 * TRANSFER_NS) as u64));
    assert_eq!(row.gain_ns, Some(20 * (5 * MS + 2 * TRANSFER_NS) as u64));
}

#[test]
fn messages_are_aligned_after_an_attach() {
    let mut ranks = job(4, 200 * MS, 6 * MS, 0);
    chain(&mut ranks, true);
    let row = &summary(ranks).collectives[0];
    assert_eq!(blamed(row), [(0, Some("read_input"))]);
    assert_eq!(row.transfer_ns, Some((19 + 18 + 17) * TRANSFER_NS as u64));
}

/// Rank 0 starts a send, works for 20 ms and then waits for it. Rank 1 receives until `end_ns`.
fn overlapped_receive(bytes: i64, end_ns: i64) -> CollectiveUse {
    let mut ranks = job(2, 200 * MS, 0, 0);
    let with =
        |peer| Message { peer: Some(peer), tag: Some(0), bytes: Some(bytes), ..Message::default() };
    let started = Message { request_id: Some(1), ..with(1) };
    let ended = Message { posted_ns: Some(0), ..started };
    ranks[0].call("MPI_Isend", Pattern::Send, (0, TRANSFER_NS), started);
    ranks[0].work("interior", TRANSFER_NS, 20 * MS);
    ranks[0].call("MPI_Wait", Pattern::Send, (20 * MS, end_ns.max(20 * MS + 1)), ended);
    ranks[1].call("MPI_Recv", Pattern::Receive, (MS, end_ns), with(0));
    summary(ranks).collectives.into_iter().find(|row| row.name == "MPI_Recv").unwrap()
}

#[test]
fn a_message_that_moves_only_in_the_sender_s_wait_is_waited_for() {
    let stalled = overlapped_receive(1 << 20, 21 * MS);
    assert_eq!((stalled.wait_ns, stalled.transfer_ns), (Some(19 * MS as u64), Some(MS as u64)));
    assert_eq!(blamed(&stalled), [(0, Some("interior"))]);
    // These are done before the wait, large enough to take that long, and sent at once.
    for (bytes, end_ns) in [(1 << 20, 2 * MS), (1 << 27, 21 * MS), (8, 21 * MS)] {
        assert_eq!(overlapped_receive(bytes, end_ns).wait_ns, Some(0), "{bytes}");
    }
}

#[test]
fn messages_from_unknown_senders_or_between_unset_clocks_blame_nobody() {
    for (knows_sources, skew_ns) in [(false, 0), (true, MS)] {
        let mut ranks = job(4, 200 * MS, 0, skew_ns);
        chain(&mut ranks, knows_sources);
        let found = summary(ranks);
        assert!(found.collectives.iter().all(|row| row.wait_ns.is_none() && row.late.is_empty()));
        assert_eq!(found.traffic[0], Traffic { from: 0, to: 1, messages: 20, bytes: 160 });
    }
}

#[test]
fn a_kernel_takes_the_arguments_of_the_call_that_launched_it() {
    let mut ranks = job(4, 200 * MS, 0, 0);
    for (rank, number) in ranks.iter_mut().zip(0..) {
        for step in 0..10 {
            let queued = Message { is_queued: Some(1), ..Message::default() };
            rank.call("ncclAllReduce", Pattern::All, (100 * step, 100 * step + 90), queued);
            let (writer, correlation_id) = (&mut rank.writer, Some(step));
            let [launch, gemm, name] =
                ["hipLaunchKernel", "gemm", "rcclGenericKernel"].map(|name| writer.name(name));
            let (start_ns, thread) = (100 * step + 10, Some(1));
            writer.push(ApiCall {
                name: launch,
                start_ns,
                thread,
                correlation_id,
                ..ApiCall::default()
            });
            let (start_ns, work_ns) =
                ((1 + 10 * step) * MS, if number == 1 { 9 * MS } else { 5 * MS });
            writer.push(Kernel { name: gemm, start_ns, duration_ns: work_ns, ..Kernel::default() });
            let (start_ns, duration_ns) = (start_ns + work_ns, 10 * MS - work_ns);
            writer.push(Kernel {
                name,
                start_ns,
                duration_ns,
                correlation_id,
                ..Kernel::default()
            });
        }
    }
    let [row] = &summary(ranks).collectives[..] else { panic!("there is one place") };
    assert_eq!((&*row.name, row.is_on_gpu, row.bytes), ("ncclAllReduce", true, Some(320)));
    assert_eq!((row.wait_ns, blamed(row)), (Some(120 * MS as u64), vec![(1, Some("gemm"))]));
}
