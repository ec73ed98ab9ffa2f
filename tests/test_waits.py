"""A recording accounts for wall time: waits, and calls and kernels that cross its edges."""

import os
import signal
import sys
import time
import unittest

from support import (
    LATCHPROF,
    PROGRAMS,
    TESTBED,
    Process,
    as_nobody,
    latchprof,
    measured,
    new_run,
    parts,
    program,
    public_copy,
    record,
    report,
    succeed,
    temporary_directory,
)
from test_markers import roctx
from test_ranks import WITH_MPI, mpirun
from test_stacks import at

SECOND = 10**9


def text(run):
    """The report, with no line breaks."""
    return " ".join(succeed(LATCHPROF, "report", run).stdout.split())


def timed(*command):
    """The run of a program that prints a function and its nanoseconds on each line, and those."""
    run = new_run()
    lines = succeed(LATCHPROF, "record", "-o", run, "--", *command).stdout.splitlines()
    return run, {name: int(ns) for name, ns in map(str.split, lines)}


def waited_ns(found, name):
    return sum(row["total_ns"] for row in found["waits"] if row["name"] == name)


class Waits(unittest.TestCase):
    @measured
    def test_shares_are_within_5_points_of_the_program_s_timers(self):
        for level in "-O0", "-O2":
            run, truth = timed(program("timed_waits.c", level), 2)
            found = report(run)
            for name, ns in truth.items():
                error = (waited_ns(found, name) - ns) / found["wall_ns"]
                self.assertLess(abs(error), 0.05, (level, name))
            first = found["waits"][0]
            self.assertEqual((first["name"], first["reason"]), ("fetch", "input"))
            self.assertTrue(first["source"].endswith(at("timed_waits.c", "fetch")))
            roles = {row["name"]: row["role"] for row in found["waits"]}
            self.assertEqual(
                (roles["read_tape"], roles["stand_by"]), ("worker", "idle")
            )
            opening = text(run).partition("Threads' wall time")[0]
            self.assertRegex(opening, "in fetch at .* started were: .* in read_tape at")
            self.assertNotIn("stand_by", opening)

            folded = temporary_directory() / "folded"
            succeed(LATCHPROF, "export", run, "--to", "folded-wall", "-o", folded)
            stacks = [line.rpartition(" ") for line in folded.read_text().splitlines()]
            napped_us = sum(
                int(us)
                for stack, _, us in stacks
                if ";main;nap;" in stack and stack.endswith("[waiting: a sleep]")
            )
            self.assertLess(
                abs(napped_us * 1000 - truth["nap"]), 0.05 * found["wall_ns"]
            )

    @measured
    def test_python_s_lines_its_workers_and_its_gil(self):
        run, truth = timed(sys.executable, PROGRAMS / "timed_waits.py")
        found = report(run)
        first = found["waits"][0]
        self.assertEqual(first["name"], "next_batch")
        self.assertTrue(first["source"].endswith(at("timed_waits.py", "batch")))
        [main] = [row for row in found["thread_times"] if row["role"] == "main"]
        low, high = first["total_ns"], first["total_ns"] + main["core_ns"]
        slack = 0.05 * found["wall_ns"]
        self.assertTrue(low - slack < truth["next_batch"] < high + slack, (low, truth))
        self.assertGreater(waited_ns(found, "load_shard"), 0.85 * 40 * 0.04 * SECOND)
        # Two threads want the GIL for 0.6 s, and that is not a wait at a line.
        gil_ns = sum(row["gil_ns"] for row in found["thread_times"])
        self.assertTrue(0.25 * SECOND < gil_ns < 0.8 * SECOND, gil_ns)
        self.assertEqual(waited_ns(found, "crunch"), 0)

    @measured
    def test_time_with_no_core_is_apart_from_waits(self):
        core = min(os.sched_getaffinity(0))
        spin = "timeout 0.8 sh -c 'while :; do :; done'"
        found = report(
            record("--", "taskset", "-c", core, "sh", "-c", f"{spin} & {spin} & wait")
        )
        [main] = [row for row in found["thread_times"] if row["role"] == "main"]
        self.assertEqual((main["threads"], main["waiting_ns"]), (2, 0))
        self.assertGreater(main["core_ns"], 0.7 * SECOND)

    def test_commands_that_only_pass_data_on_are_not_the_job(self):
        busy = "timeout 0.6 sh -c 'while :; do :; done'"
        run = record("--", "sh", "-c", f"{busy} | cat | cat")
        self.assertEqual({row["role"] for row in report(run)["waits"]}, {"idle"})

    def test_a_user_who_is_not_root_gets_them_by_attach(self):
        recorder, waiter = public_copy(LATCHPROF, program("timed_waits.c", "-O2"))
        recorder.parent.chmod(0o777)
        run, cache = recorder.parent / "run", str(recorder.parent)
        started = recorder, "attachable", "sh", "-c", f"echo ready; exec {waiter} 30"
        with Process(*as_nobody(), *started, XDG_CACHE_HOME=cache) as process:
            process.expect("ready")
            succeed(
                *as_nobody(), recorder, "record", "-p", process.pid, "-d1s", "-o", run
            )
        self.assertEqual(report(run)["waits"][0]["name"], "fetch")


class Unfinished(unittest.TestCase):
    def test_a_rank_that_never_comes_is_named_by_attach_and_by_launch(self):
        stuck = program("stuck_ranks.c", *WITH_MPI)
        with Process(*mpirun(stuck, 2)) as job:
            job.expect("ready")
            time.sleep(0.3)
            by_attach, one_by_one = record("-p", job.pid, "-d1s"), temporary_directory()
            for part in parts(by_attach):
                if part["rank"] is not None:
                    own = one_by_one / str(part["rank"])
                    succeed(LATCHPROF, "record", "-p", part["pid"], "-d.5s", "-o", own)
        by_launch = new_run()
        began = time.monotonic()
        with Process(
            *mpirun(LATCHPROF, "record", "-o", by_launch, "--", stuck, 2)
        ) as job:
            job.expect("ready")
            # The hang has to outlast the start.
            time.sleep(time.monotonic() - began + 0.5)
            for part in parts(by_launch):
                os.kill(part["pid"], signal.SIGKILL)
            job.popen.wait()
        for run in by_attach, one_by_one, by_launch:
            found = report(run)
            unfinished = {(row["name"], row["rank"]) for row in found["unfinished"]}
            self.assertEqual(
                unfinished, {("MPI_Allreduce", rank) for rank in (0, 1, 3)}
            )
            self.assertRegex(
                text(run),
                "MPI_Allreduce never returned: ranks 0, 1 and 3 were in it, from main at "
                f"{at('stuck_ranks.c', 'reduce')}, .* Rank 2 was in await_input",
            )
        found = report(by_attach)
        for rank in found["ranks"]:
            share = (rank["mpi_ns"] or 0) / rank["wall_ns"]
            self.assertAlmostEqual(share, rank["rank"] != 2, delta=0.1)

    def test_a_call_that_its_caller_jumped_to_is_named_too(self):
        with Process(
            *mpirun(program("stuck_ranks.c", *WITH_MPI), 0, "jump", ranks=2)
        ) as job:
            job.expect("ready")
            time.sleep(0.2)
            [row] = report(record("-p", job.pid, "-d.5s"))["unfinished"]
        self.assertEqual((row["name"], row["rank"]), ("MPI_Allreduce", 1))

    def test_a_kernel_that_never_ends_and_the_call_that_waits_for_it(self):
        command = TESTBED, program("stuck.hip"), "stuck"
        for release in "7.2", "6.3":
            settings = {"TESTBED_ROCM": release, "TESTBED_KERNEL_TIMES": "endless=1e8"}
            by_launch = new_run()
            launch = LATCHPROF, "record", "-o", by_launch, "--", *command
            with Process(*launch, **settings) as job:
                pid = int(job.expect("ready"))
                time.sleep(1.5)
                os.kill(pid, signal.SIGKILL)
                job.wait(128 + signal.SIGKILL)
            with Process(*command, **settings) as job:
                job.expect("ready")
                time.sleep(0.1)
                by_attach = record("-p", job.pid, "-d0.7s")
            for run in by_launch, by_attach:
                rows = report(run)["unfinished"]
                seen = {row["name"]: row for row in rows if row["was_seen_open"]}
                self.assertEqual(
                    set(seen), {"endless(int)", "hipStreamSynchronize"}, release
                )
                self.assertGreater(
                    min(row["duration_ns"] for row in seen.values()), 0.6 * SECOND
                )
                source = seen["hipStreamSynchronize"]["source"]
                self.assertTrue(source.endswith(at("stuck.hip", "synchronize")))
            self.assertIn("The kernel endless(int) never ended", text(by_attach))
            self.assertNotIn("Record for longer", text(by_attach))

    def test_a_gpu_fault_names_the_kernel_in_flight(self):
        run = new_run()
        command = TESTBED, program("steady.hip", roctx()), 0.1, "fault"
        self.assertNotEqual(
            latchprof("record", "-o", run, "--", *command).returncode, 0
        )
        kernels = [
            row["name"] for row in report(run)["unfinished"] if row["kind"] == "kernel"
        ]
        self.assertEqual(kernels, ["stray(int*)"])
        self.assertIn("stray(int*)", text(run).partition("GPU 2")[0])

    def test_a_job_that_ends_well_leaves_nothing_unfinished(self):
        run = record("--", TESTBED, program("steady.hip", roctx()), 0.3)
        self.assertEqual(report(run)["unfinished"], [])
        # Its last kernel is in the queue at the last reading of that.
        command = TESTBED, program("stuck.hip"), "stuck"
        run = record("--", *command, TESTBED_KERNEL_TIMES="endless=6e5")
        self.assertEqual(report(run)["unfinished"], [])
