"""No sample is given to the wrong code, whatever the mappings, the frames and the node's limits."""

import os
import shutil
import signal
import time
import unittest
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from support import (
    LATCHPROF,
    Process,
    Recorder,
    as_nobody,
    attached,
    measured,
    new_run,
    parts,
    program,
    public_copy,
    record,
    report,
    succeed,
    target,
    temporary_directory,
    warnings,
)

CUT = "[callers cut off]"


def stacks(run: Path) -> Counter[str]:
    folded = new_run()
    succeed(LATCHPROF, "export", run, "--to", "folded", "-o", folded)
    lines = [line.rsplit(" ", 1) for line in folded.read_text().splitlines()]
    return Counter({f";{stack};": int(count) for stack, count in lines})


def having(samples: Counter[str], *functions: str) -> int:
    """How many samples have all these functions on their stack."""
    return sum(
        count
        for stack, count in samples.items()
        if all(f";{function};" in stack for function in functions)
    )


class Mappings(unittest.TestCase):
    def setUp(self) -> None:
        names = ["does_the_work", "never_called"]
        self.plugins = [
            program("plugin.c", "-shared", "-fPIC", f"-DNAME={name}") for name in names
        ]

    def test_a_plugin_at_the_address_of_another(self) -> None:
        samples = stacks(record("--", program("swapper.c"), *self.plugins))
        self.assertEqual(having(samples, "never_called"), 0)
        self.assertGreater(having(samples, "does_the_work"), 0.6 * samples.total())

    def test_a_plugin_at_the_path_of_another(self) -> None:
        alias = temporary_directory() / "plugin.so"
        samples = stacks(record("--", program("swapper.c"), *self.plugins, alias))
        self.assertEqual(having(samples, "never_called"), 0)
        self.assertGreater(samples.total(), 30)

    def test_a_program_at_the_address_of_the_one_before(self) -> None:
        worker, sleeper = (
            program("plugin.c", "-no-pie", f"-DNAME={name}", f"-DTURNS={turns}")
            for name, turns in [("does_the_work", 10**7), ("never_called", 0)]
        )
        samples = stacks(record("--no-gpu", "--", worker, "z", sleeper, worker))
        self.assertEqual(having(samples, "never_called"), 0)
        self.assertGreater(having(samples, "does_the_work"), 20)


class LargeFrames(unittest.TestCase):
    def sampled(self, frame_bytes: int, microseconds: int) -> tuple[Counter[str], str]:
        built = program("big_frames.c", f"-DFRAME={frame_bytes}")
        run = record("--", built, microseconds, 300_000 // microseconds)
        samples = stacks(run)
        mixed_up = having(samples, "first", "second_leaf")
        mixed_up += having(samples, "second", "first_leaf")
        self.assertLess(mixed_up, 0.02 * samples.total())
        return samples, warnings(run)

    @measured
    def test_callers_that_last_are_found(self) -> None:
        for frame_bytes in [64 << 10, 4 << 20]:
            with self.subTest(frame_bytes):
                samples, _ = self.sampled(frame_bytes, 50_000)
                self.assertGreater(having(samples, "main"), 0.9 * samples.total())
                for function in ["first", "second"]:
                    whole = having(samples, "main", function, "big", f"{function}_leaf")
                    self.assertGreater(whole, 0.8 * having(samples, f"{function}_leaf"))

    @measured
    def test_callers_that_change_quickly_are_shown_as_cut(self) -> None:
        samples, text = self.sampled(64 << 10, 70)
        self.assertGreater(having(samples, "main", CUT, "big"), 0.8 * samples.total())
        self.assertIn(CUT, text)


class ScarceResources(unittest.TestCase):
    @measured
    def test_every_rank_of_a_node_gets_whole_stacks(self) -> None:
        """Without a limit of their own, a user's processes share 516 KB for each processor."""
        recorder, built = public_copy(
            LATCHPROF, program("big_frames.c", "-DFRAME=24000")
        )
        shared = recorder.parent / "shared"
        shared.mkdir()
        shutil.chown(shared, 65534)
        wrapper = ["prlimit", "--memlock=0", *as_nobody()]
        command = [recorder, "record", "--no-gpu", "-F", 200, "-o", shared / "job.run"]
        with ExitStack() as cleanup:
            ranks = [
                cleanup.enter_context(
                    Process(
                        *[*wrapper, *command, "--", built, 150_000, 1],
                        OMPI_COMM_WORLD_RANK=str(rank),
                        OMPI_COMM_WORLD_SIZE="4",
                        OMPI_COMM_WORLD_LOCAL_SIZE="4",
                    )
                )
                for rank in range(4)
            ]
            for rank in ranks:
                self.assertNotIn("No CPU samples", rank.wait())
        processes = report(shared / "job.run")["processes"]
        self.assertEqual([process["rank"] for process in processes], [0, 1, 2, 3])
        self.assertGreater(min(process["cpu_ns"] for process in processes), 400e6)
        samples = stacks(shared / "job.run")
        self.assertGreater(having(samples, "main"), 0.8 * samples.total())

    @measured
    def test_idle_threads_take_no_descriptors(self) -> None:
        with (
            target(program("thread_pool.c"), 600) as process,
            attached(process, "--no-gpu", wrapper=["prlimit", "--nofile=200"]) as run,
        ):
            process.ask("work")
        self.assertNotIn("not sampled", warnings(run))
        samples = stacks(run)
        # Each works for 200 ms.
        for caller, function in [
            ("worker", "in_old_thread"),
            ("newcomer", "in_new_thread"),
            ("worker", "in_new_process"),
        ]:
            self.assertAlmostEqual(having(samples, caller, function), 200, delta=40)


class Losses(unittest.TestCase):
    def test_lost_samples_are_not_called_events(self) -> None:
        with (
            target(program("shares.c")) as process,
            Recorder("-p", process.pid, "--no-gpu") as recorder,
        ):
            recorder.expect("Attached")
            first, *_, last = sorted(os.sched_getaffinity(0)) * 2
            os.sched_setaffinity(process.pid, {first})
            recorder.popen.send_signal(signal.SIGSTOP)
            process.ask("rounds 10")
            # The kernel would report the loss with the next sample on that processor.
            os.sched_setaffinity(process.pid, {last})
            recorder.popen.send_signal(signal.SIGCONT)
            time.sleep(0.1)
            process.ask("rounds 5")
            recorder.popen.terminate()
            recorder.wait()
        self.assertRegex(warnings(recorder.run), r"\d+ CPU samples were lost")
        self.assertNotIn("faster disk", warnings(recorder.run))

    def test_a_limit_of_the_agent_is_named(self) -> None:
        for order, made, words in [
            ("threads", 1500, "More than 1024 threads"),
            ("places", 10_000, "more places than the agent has room for"),
        ]:
            with self.subTest(order):
                built = program("over_limits.c")
                run = record("-F", 0, "--calls", "getppid", "--", built, order)
                self.assertIn(words, warnings(run))
                self.assertNotIn("could not keep up", warnings(run))
                [calls] = report(run)["api_calls"]
                self.assertEqual(calls["calls"] + parts(run)[0]["lost_events"], made)
