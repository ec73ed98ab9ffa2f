"""Collectives and messages: their sizes and peers, and who is blamed for each wait."""

import contextlib
import sys
import unittest
from collections import Counter
from pathlib import Path

from support import (
    DEPS,
    LATCHPROF,
    PROGRAMS,
    TESTBED,
    Process,
    Recorder,
    latchprof,
    measured,
    new_run,
    program,
    query,
    record,
    report,
    succeed,
    temporary_directory,
    tool,
    wait_until_traced,
)
from test_ranks import mpirun, srun
from timelines import ALL_REDUCE, Timeline, job
from traces import SHARED, needs_shared

ALL_ROWS = "--top", "1000"
# A call that ends its function would otherwise seem to be made by that function's caller.
NO_TAIL_CALLS = ("-fno-optimize-sibling-calls",)


def line_of(source, text):
    """The `file:line` of the one line of a test program that has `text`."""
    lines = (PROGRAMS / source).read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if text in line]
    return f"{PROGRAMS / source}:{number}"


def traffic(found):
    return {(row["from"], row["to"]): row["bytes"] for row in found["traffic"]}


class RealMpi:
    """The tests that run under each MPI, which a subclass names."""

    home: Path
    fortran_libraries: tuple[str, ...]

    def built(self, source, *flags):
        tool(self.home / "bin/mpiexec")
        paths = f"-I{self.home}/include", f"-L{self.home}/lib"
        return program(source, *flags, *paths, f"-Wl,-rpath,{self.home}/lib", "-lmpi")

    def launched(self, *command, ranks=4):
        run = new_run()
        recording = LATCHPROF, "record", "-o", run, "--", *command
        succeed(*self.start(*recording, ranks=ranks))
        return run

    def check_rotation(self, run, directory):
        """Compares each step with the times at which the ranks say that they entered its call."""
        entered = [
            [int(word) for word in (directory / str(rank)).read_text().split()]
            for rank in range(4)
        ]
        rows = {row["function"]: row for row in report(run, *ALL_ROWS)["collectives"]}
        right, close, true_total_ns, total_ns = 0, 0, 0, 0
        for step, times in enumerate(zip(*entered)):
            needed = [
                lambda _: range(4),
                lambda rank: [rank ^ 2],
                lambda rank: [(rank - 1) % 4],
            ][step // 12 % 3]
            true_ns = sum(
                max(0, *(times[other] - times[rank] for other in needed(rank)))
                for rank in range(4)
            )
            row = rows[f"step_{step:02}"]
            planted = step % 4, ["refine", "repartition", "read_input"][step % 3]
            right += [(it["rank"], it["cause"]) for it in row["late"][:1]] == [planted]
            close += abs((row["wait_ns"] or 0) - true_ns) <= 0.1 * true_ns
            true_total_ns += true_ns
            total_ns += row["wait_ns"] or 0
        ratio = total_ns / true_total_ns
        print(f"{right} right, {close} close, {ratio:.4f}x in all", file=sys.stderr)
        self.assertGreaterEqual(right, 95)
        self.assertGreaterEqual(close, 95)
        self.assertAlmostEqual(ratio, 1, delta=0.1)

    @measured
    def test_a_rotating_delay_by_launch(self):
        directory = temporary_directory()
        (directory / "go").touch()
        run = self.launched(self.built("rotating_delay.c", *NO_TAIL_CALLS), directory)
        self.check_rotation(run, directory)

    @measured
    def test_a_rotating_delay_by_attach(self):
        directory = temporary_directory()
        app = self.built("rotating_delay.c", *NO_TAIL_CALLS)
        with contextlib.ExitStack() as stack:
            ranks = stack.enter_context(Process(*self.start(app, directory)))
            stack.callback((directory / "go").touch)
            pids = [int(ranks.expect("ready")) for _ in range(4)]
            recorder = stack.enter_context(Recorder("-p", ranks.pid))
            recorder.expect("Attached")
            wait_until_traced(pids)
            (directory / "go").touch()
            ranks.wait()
            recorder.wait()
        self.check_rotation(recorder.run, directory)

    def test_sizes_peers_and_lines_are_those_of_the_program(self):
        run = self.launched(self.built("exchanges.c", *NO_TAIL_CALLS))
        found = report(run, *ALL_ROWS)
        sent = Counter({(rank, (rank + 1) % 4): 8 * (100 + rank) for rank in range(4)})
        sent += Counter({(rank, 0): 4 * rank for rank in (1, 2, 3)})
        sent += Counter({(rank, (rank - 1) % 4): 3 * 20 for rank in range(4)})
        sent += Counter({(2, 0): 1000, (3, 1): 1000, (1, 0): 2000, (3, 2): 2000})
        self.assertEqual(traffic(found), sent)

        rows = {(row["function"], row["name"]): row for row in found["collectives"]}
        right = {
            ("ring", "MPI_Irecv"): (4, 3248),
            ("ring", "MPI_Isend"): (4, 3248),
            ("ring", "MPI_Waitall"): (4, 2 * 3248),
            ("wildcards", "MPI_Send"): (3, 24),
            ("persistent", "MPI_Startall"): (12, 480),
            ("persistent", "MPI_Waitany"): (24, 480),
            ("reused_handles", "MPI_Ssend"): (4, 6000),
            ("reused_handles", "MPI_Recv"): (4, 6000),
            ("collectives", "MPI_Bcast"): (4, 4 * 56),
            ("collectives", "MPI_Reduce"): (4, 4 * 24),
            ("collectives", "MPI_Gather"): (4, 4 * 24),
            ("collectives", "MPI_Scatterv"): (4, 40),
            ("collectives", "MPI_Allgatherv"): (4, 20),
            ("collectives", "MPI_Alltoall"): (4, 4 * 32),
            ("collectives", "MPI_Alltoallv"): (4, 4 * 40),
            ("collectives", "MPI_Iallreduce"): (4, 4 * 88),
            ("collectives", "MPI_Wait"): (4, 4 * 88),
            ("main", "MPI_Barrier"): (28, 0),
        }
        figures = {key: (row["calls"], row["bytes"]) for key, row in rows.items()}
        self.assertEqual({key: figures.get(key) for key in right}, right)
        others = {function for function, _ in figures.keys() - right.keys()}
        self.assertEqual(others, {"wildcards"})
        self.assertEqual({row["unmatched_ns"] for row in rows.values()}, {0})
        self.assertEqual(
            rows["reused_handles", "MPI_Ssend"]["source"],
            line_of("exchanges.c", "MPI_Ssend"),
        )
        halves = "select distinct communicator from messages where group_size = 2"
        self.assertCountEqual(
            query(run, halves), [("2,0",), ("3,1",), ("1,0",), ("3,2",)]
        )
        wild = "select peer, tag from messages where pattern = 'receive' and tag > 10"
        self.assertCountEqual(query(run, wild), [(1, 11), (2, 12), (3, 13)])

    def test_threads_that_free_handles_live_through_attaches(self):
        stop, app = temporary_directory() / "stop", self.built("threaded_exchanges.c")
        sends = """select distinct peer, tag, bytes from messages
            where pattern = 'send' and bytes is not null"""
        seen = set()
        with contextlib.ExitStack() as stack:
            ranks = stack.enter_context(Process(*self.start(app, stop, ranks=2)))
            stack.callback(stop.touch)
            pid = ranks.expect("ready")
            for _ in range(5):
                run = record("-F", 0, "-d", "400ms", "-p", pid)
                seen.update(query(run, sends) if (run / "messages").exists() else [])
            stop.touch()
            ranks.wait()
        self.assertEqual(seen, {(1, 0, 8), (1, 1, 16)})

    def test_each_binding_of_fortran(self):
        source = "exchanges.F90"
        for binding in "-DHEADER", "-DMODULE", "-DF08":
            with self.subTest(binding):
                flags = binding, "-w", f"-I{self.home}/lib", "-ffree-line-length-none"
                run = self.launched(
                    self.built(source, *flags, *self.fortran_libraries), ranks=2
                )
                found = report(run)
                self.assertEqual(traffic(found), {(0, 1): 80 + 8, (1, 0): 88})
                rows = found["collectives"]
                self.assertEqual([row["unmatched_ns"] for row in rows], [0] * 7)
                self.assertRegex(rows[0]["name"], "^mpi_allreduce_")
                self.assertEqual(
                    (rows[0]["source"], rows[0]["calls"], rows[0]["bytes"]),
                    (line_of(source, "MPI_Allreduce"), 2, 800),
                )
                self.assertEqual(rows[0]["late"][0]["rank"], 1)
                # An ignored status is a variable of the library's, which must not be read as one.
                tags = "select tag from messages where name like 'mpi_recv%'"
                self.assertEqual(query(run, tags), [(None,)])


class OpenMpi(RealMpi, unittest.TestCase):
    home = DEPS / "libmpi"
    fortran_libraries = "-lmpi_usempif08", "-lmpi_usempi_ignore_tkr", "-lmpi_mpifh"
    start = staticmethod(mpirun)


class Mpich(RealMpi, unittest.TestCase):
    home = DEPS / "mpich"
    fortran_libraries = ("-lmpifort",)

    def start(self, *command, ranks=4):
        return [tool(self.home / "bin/mpiexec"), "-n", ranks, *command]


class MockNccl(unittest.TestCase):
    def setUp(self):
        self.library = str(program("mock_nccl.c", "-DLIBRARY", "-shared", "-fPIC"))
        self.counts = temporary_directory() / "counts"
        self.counts.write_bytes(bytes(4096))

    def test_a_call_has_the_time_of_the_kernel_that_it_launched(self):
        source = "queued_collectives.hip"
        app = program(source, f"-Wl,{self.library}")
        found = report(record("-F", 0, "--", TESTBED, app, self.counts))
        [row], [kernel] = found["collectives"], found["kernels"]
        self.assertEqual(
            [row[key] for key in ("name", "source", "calls", "bytes", "total_ns")],
            [
                "ncclAllReduce",
                line_of(source, "comm, launch"),
                3,
                2400,
                kernel["total_ns"],
            ],
        )

    @measured
    def test_halves_of_a_split_are_told_apart(self):
        source, run = "mock_nccl.c", new_run()
        app = program(source, self.library)
        rank = "sh", "-c", 'exec "$0" "$SLURM_PROCID" "$1"', app, self.counts
        self.assertEqual(
            srun(range(4), 4, 0, LATCHPROF, "record", "-o", run, "--", *rank), [0] * 4
        )
        found = report(run)
        self.assertEqual(
            traffic(found), {(rank, rank ^ 2): 4 * (10 + rank) for rank in range(4)}
        )
        rows = {row["source"]: row for row in found["collectives"]}
        half = rows[line_of(source, "1000, ncclBfloat16")]
        self.assertEqual(
            (half["name"], half["calls"], half["bytes"]), ("ncclAllReduce", 20, 40_000)
        )
        self.assertEqual(
            (half["late"][0]["rank"], half["late"][0]["cause"]), (3, "main")
        )
        # Only rank 1 is in its half.
        self.assertAlmostEqual(half["late"][0]["caused_wait_ns"], 5e8, delta=1e8)


def reduce_in(timelines, members, arrivals, described=True):
    """A collective of 4 MB that ends 500 us after the last of `members` has come."""
    end = max(arrivals[rank] for rank in members) + 500
    for rank in members:
        timelines[rank].work(ALL_REDUCE, arrivals[rank], end - arrivals[rank])
        if described:
            timelines[rank].events[-1]["args"] |= {
                "Collective name": "allreduce",
                "In msg nelems": 2_000_000,
                "Out msg nelems": 2_000_000,
                "dtype": "BFloat16",
                "Group size": len(members),
                "Process Group Name": str(members[0] + 1),
                "Process Group Ranks": str(members),
            }


def two_groups(described):
    """Ten steps, in which rank 3 loads for 4 ms longer than rank 2, the other of its group."""
    timelines = [Timeline(rank) for rank in range(4)]
    for start in range(0, 100_000, 10_000):
        arrivals = [start + 1000 + 4000 * (rank == 3) for rank in range(4)]
        for timeline, arrival in zip(timelines, arrivals):
            timeline.region("load_batch", start, arrival - start - 10)
        for members in [0, 1], [2, 3]:
            reduce_in(timelines, members, arrivals, described)
    return timelines


class Imported(unittest.TestCase):
    def test_process_groups_are_matched_apart(self):
        source = job(two_groups(described=True))
        [row] = report(source)["collectives"]
        keys = "name", "calls", "bytes", "wait_ns", "transfer_ns", "gain_ns", "doubt"
        self.assertEqual(
            [row[key] for key in keys],
            ["allreduce", 40, 160_000_000, 40_000_000, 20_000_000, 40_000_000, None],
        )
        self.assertAlmostEqual(row["bytes_per_second"], 8e9)
        late = [(it["rank"], it["caused_wait_ns"], it["cause"]) for it in row["late"]]
        self.assertEqual(late, [(3, 40_000_000, "load_batch")])
        text = " ".join(latchprof("report", source).stdout.split())
        self.assertIn("allreduce waits for rank 3 (100.0%, in load_batch)", text)

    def assert_blames_nobody(self, source):
        rows = report(source)["collectives"]
        self.assertTrue(rows)
        for row in rows:
            self.assertEqual(
                (row["late"], row["wait_ns"], row["doubt"]),
                ([], None, "unmatched_waits"),
            )
        self.assertIn(
            "nobody is blamed", " ".join(latchprof("report", source).stdout.split())
        )

    def test_groups_that_the_trace_does_not_name_blame_nobody(self):
        self.assert_blames_nobody(job(two_groups(described=False)))

    def test_a_group_with_a_rank_that_was_not_traced_blames_nobody(self):
        timelines = [Timeline(rank) for rank in range(3)]
        for start in range(0, 100_000, 10_000):
            reduce_in(timelines, [0, 1, 2], [start + 10, start + 1000, start + 4000])
        self.assert_blames_nobody(job(timelines[:2]))

    @needs_shared
    def test_two_real_traces_of_a_job_of_128_blame_nobody(self):
        self.assert_blames_nobody(SHARED / "traces/pytorch-two-ranks")

    def test_ranges_of_gloo(self):
        timelines = [Timeline(rank) for rank in range(2)]
        for start in range(0, 100_000, 10_000):
            for timeline, work in zip(timelines, [1000, 3000]):
                timeline.region("forward", start, work)
                timeline.region("gloo:all_reduce", start + work, 3200 - work, thread=2)
        [row] = report(job(timelines))["collectives"]
        self.assertEqual((row["wait_ns"], row["transfer_ns"]), (20_000_000, 4_000_000))
        self.assertEqual(
            [(it["rank"], it["cause"]) for it in row["late"]], [(1, "forward")]
        )
