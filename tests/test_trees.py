"""A launcher and its workers are recorded as one job."""

import os
import re
import signal
import sys
import unittest
from pathlib import Path

from support import (
    LATCHPROF,
    PROGRAMS,
    TESTBED,
    Process,
    Recorder,
    attached,
    calls,
    measured,
    mock_hip,
    parts,
    program,
    record,
    report,
    status_field,
    target,
    wait_until,
    wait_until_traced,
    warnings,
)
from test_hip import library
from test_regions import linked_to, sdk

LAUNCHER = [sys.executable, PROGRAMS / "launcher.py"]


def workers_after(launcher: Process, order: str) -> list[int]:
    return [int(pid) for pid in launcher.ask(order).split()]


def kernels_by_process(run: Path) -> dict[int, int]:
    processes = report(run)["processes"]
    return {own["pid"]: own["kernels"] for own in processes if own["kernels"]}


def hooked_work(process: Process, count: int) -> None:
    wait_until(lambda: process.ask("hooked") == "1", "it is hooked")
    process.ask(f"work {count}")


class Attach(unittest.TestCase):
    @measured
    def test_eight_python_workers_that_load_hip_late_and_are_terminated(self) -> None:
        with target(TESTBED, *LAUNCHER, library()) as launcher:
            launcher.ask("spawn 4")
            with Recorder("-p", launcher.pid) as recorder:
                recorder.expect("Attached")
                launcher.ask("spawn 2")
                workers = workers_after(launcher, "fork 2")
                launcher.ask("load 0")
                wait_until_traced(workers)
                for order in ["launch 10", "prepare_batch 600", "launch 10"]:
                    launcher.ask(order)
                launcher.ask("terminate 0")
                recorder.send("")
                summary = recorder.wait()
        self.assertEqual(kernels_by_process(recorder.run), dict.fromkeys(workers, 20))
        for pid in workers:
            self.assertRegex(summary, rf"(?m)^ +{pid} .* 20 .*python")
        self.assertTrue(all(part["complete"] for part in parts(recorder.run)))
        results = report(recorder.run)
        python = [row for row in results["functions"] if row["is_python"]]
        # `work` is where they load HIP and wait for it, which takes as long as it does.
        busiest = next(row for row in python if row["name"] != "work")
        self.assertEqual(busiest["name"], "prepare_batch")
        self.assertAlmostEqual(busiest["self_samples"] / (8 * 600), 1, delta=0.5)

    def test_a_worker_that_cannot_be_entered_does_not_stop_the_others(self) -> None:
        with target(*LAUNCHER, mock_hip()[1]) as launcher:
            stopped, *others = workers_after(launcher, "spawn 3")
            launcher.ask("load 0")
            os.kill(stopped, signal.SIGSTOP)
            wait_until(lambda: status_field(stopped, "State") == "T", "it has stopped")
            with Recorder("-p", launcher.pid) as recorder:
                recorder.expect("Attached")
                wait_until_traced(others)
                wait_until(
                    lambda: "kill -CONT" in warnings(recorder.run), "it is named"
                )
                os.kill(stopped, signal.SIGCONT)
                launcher.ask("work 5")
                launcher.ask("terminate 0")
                recorder.send("")
                self.assertRegex(recorder.wait(), rf"(?m)^ +{stopped} .*not traced")
        self.assertEqual(kernels_by_process(recorder.run), dict.fromkeys(others, 5))

    def test_no_children_leaves_workers_untouched(self) -> None:
        with target(*LAUNCHER, mock_hip()[1]) as launcher:
            [worker] = workers_after(launcher, "spawn 1")
            with attached(launcher, "--no-children") as run:
                launcher.ask("work 5")
            self.assertNotIn(
                "latchprof-agent", Path(f"/proc/{worker}/maps").read_text()
            )
            launcher.ask("terminate 0")
        self.assertEqual([part["pid"] for part in parts(run)], [launcher.pid])

    def test_tracing_goes_on_after_an_exec_in_the_target_or_a_grandchild(self) -> None:
        script = 'echo ready; read line; exec "$@"'
        for shells in [[], ["sh", "-c", '"$@"; true', "sh"] * 2]:
            command = [*shells, "sh", "-c", script, "sh", *mock_hip()]
            with self.subTest(shells), target(LATCHPROF, "attachable", *command) as job:
                with attached(job) as run:
                    job.send("go")
                    pid = int(job.expect("ready"))
                    hooked_work(job, 6)
                self.assertEqual(kernels_by_process(run), {pid: 6})
                self.assertEqual(len(parts(run)), 3 if shells else 1)

    def test_a_worker_s_regions_and_rank_are_found(self) -> None:
        built = linked_to(sdk(), "guards.cpp", "latchprof")
        command = ["sh", "-c", 'PMI_RANK=3 "$@"; true', "sh", built]
        with target(*command) as job, attached(job) as run:
            job.ask("7")
        self.assertEqual(calls(run, "regions"), {"solve": 1, "step": 7})
        self.assertIn(3, [part["rank"] for part in parts(run)])

    def test_work_that_came_before_its_process_was_entered_is_owned_up_to(self) -> None:
        script = 'echo ready; read go; echo work 200000 | "$@"; echo over; cat; echo ok'
        command = [LATCHPROF, "attachable", "sh", "-c", script, "sh", *mock_hip()]
        with target(*command) as job, attached(job) as run:
            job.send("go")
            job.expect("over")
        self.assertLess(calls(run, "kernels").get("mock", 0), 200_000)
        self.assertRegex(warnings(run), "GPU work (is|may be) missing")

    def test_a_script_of_brief_commands_is_unharmed(self) -> None:
        with target(program("forker.c", "-ldl")) as forker:
            run = record("-p", forker.pid, "-d", "500ms")
        self.assertNotIn("could not enter", warnings(run))


class Launch(unittest.TestCase):
    def test_forked_and_spawned_workers_have_a_line_each_up_to_a_limit(self) -> None:
        orders = "fork 20\nspawn 2\nwork 3\nterminate 0\n"
        with Recorder("--", *LAUNCHER, mock_hip()[1]) as recorder:
            recorder.send(orders.strip())
            recorder.input.close()
            summary = recorder.wait()
        self.assertEqual(list(kernels_by_process(recorder.run).values()), [3] * 22)
        self.assertEqual(len(re.findall(r"(?m)^ +\d+ .* 3 .*python", summary)), 20)
        self.assertRegex(summary, r"and \d+ that did less")
