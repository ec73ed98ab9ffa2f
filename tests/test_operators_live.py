"""Recording PyTorch's operators. The right answers are torch.profiler's and Python's own.

LATCHPROF_PYTORCH names another Python with PyTorch, which then stands in for the newer release.
"""

from __future__ import annotations

import collections
import json
import os
import shutil
import sys
import time
import unittest
from pathlib import Path
from typing import Any
from unittest import mock

from support import (
    DEPS,
    PROGRAMS,
    TESTBED,
    Process,
    Recorder,
    attached,
    missing,
    program,
    query,
    record,
    report,
    target,
    temporary_directory,
    wait_for_quiet_agent,
    wait_until_traced,
    warnings,
)

JOB = PROGRAMS / "pytorch/job.py"
ARGUMENTS = ("Input Dims", "Input type", "Concrete Inputs")


def setUpModule() -> None:
    """Compiling PyTorch's modules is most of a job's time, so the jobs share their bytecode."""
    cache = str(temporary_directory())
    settings = mock.patch.dict(
        os.environ, PYTHONPYCACHEPREFIX=cache, PYTHONDONTWRITEBYTECODE=""
    )
    settings.start()
    unittest.addModuleCleanup(settings.stop)


def python_of(package: str) -> Path:
    python = DEPS / package / "bin/python"
    return python if python.exists() else missing(f"scripts/fetch {package}")


def profiled(trace: Path, label: str) -> list[tuple[Any, ...]]:
    """What torch.profiler saw inside `label`, in order: name, kind, and an operator's inputs."""
    events = json.loads(trace.read_text())["traceEvents"]
    events = [it for it in events if it.get("cat") in ("cpu_op", "user_annotation")]
    events.sort(key=lambda event: event["args"]["Ev Idx"])
    [outer] = [event for event in events if event["name"] == label]
    rows = []
    for event in events[events.index(outer) + 1 :]:
        is_operator = event["cat"] == "cpu_op"
        inputs = [event["args"].get(key) if is_operator else None for key in ARGUMENTS]
        texts = [json.dumps(it) if it else None for it in inputs]
        rows.append((event["name"], 1 if is_operator else None, *texts))
    return rows


def recorded(run: Path, label: str) -> list[tuple[Any, ...]]:
    """The same from a run."""
    return query(
        run,
        f"""select r.name, r.is_operator, r.input_dims, r.input_types, r.input_values
        from regions r join regions around on around.name = '{label}' and r.thread = around.thread
        and r.start_ns > around.start_ns
        and r.start_ns + r.duration_ns <= around.start_ns + around.duration_ns
        order by r.start_ns""",
    )


def threads_of(run: Path, name: str) -> list[int]:
    sql = f"select distinct thread from regions where name = '{name}'"
    return [thread for (thread,) in query(run, sql)]


class Release(unittest.TestCase):
    """One launched job, which has been given each kind of order."""

    run_: Path
    trace: Path
    answers: dict[str, str]

    @classmethod
    def python(cls) -> Path:
        return Path(os.environ.get("LATCHPROF_PYTORCH") or python_of("pytorch"))

    @classmethod
    def setUpClass(cls) -> None:
        cls.trace = temporary_directory() / "trace.json"
        orders = [
            "step first",
            "step alone",
            "step_in_thread threaded",
            "deep_backward",
            "lines",
            "in_child",
            "start_profiler",
            "step beside",
            f"stop_profiler {cls.trace}",
            "step after",
        ]
        with Recorder("--", cls.python(), JOB) as job:
            job.expect("ready")
            cls.answers = {order.split()[0]: job.ask(order) for order in orders}
            job.input.close()
            job.wait()
        cls.run_ = job.run

    def assert_as_profiled(self, run: Path, label: str, trace: Path) -> None:
        ours, theirs = recorded(run, label), profiled(trace, "beside")
        self.assertGreater(len(theirs), 1000)
        for our, their in zip(ours, theirs):
            self.assertEqual(our, their)
        self.assertEqual(len(ours), len(theirs))

    def test_operators_and_their_inputs_are_those_of_torch_profiler(self) -> None:
        for label in ("alone", "beside", "after"):
            with self.subTest(label):
                self.assert_as_profiled(self.run_, label, self.trace)
        self.assertNotIn("PyTorch", warnings(self.run_))

    def test_the_report_counts_every_call_of_an_operator(self) -> None:
        sql = "select name, count(*) from regions where is_operator = 1 group by name"
        found = {row["name"]: row["calls"] for row in report(self.run_)["operators"]}
        self.assertEqual(found, dict(query(self.run_, sql)))

    def test_another_thread_has_the_same_operators(self) -> None:
        self.assert_as_profiled(self.run_, "threaded", self.trace)
        thread = int(self.answers["step_in_thread"])
        self.assertEqual(threads_of(self.run_, "threaded"), [thread])

    def test_autograd_s_own_thread_is_recorded(self) -> None:
        thread = int(self.answers["deep_backward"])
        self.assertNotIn(thread, threads_of(self.run_, "alone"))
        self.assertEqual(threads_of(self.run_, "aten::sinh"), [thread])

    def test_a_forked_child_has_its_own_operators(self) -> None:
        child = int(self.answers["in_child"])
        self.assertEqual(threads_of(self.run_, "aten::cosh"), [child])
        self.assertNotIn(child, threads_of(self.run_, "across the fork"))

    def test_lines_are_those_that_python_gives(self) -> None:
        lines = query(
            self.run_,
            """select function || '@' || file || ':' || line
            from regions join callers using (part, caller_id)
            where name in ('aten::softplus', 'aten::acos', 'aten::asin', 'aten::softshrink')
            order by start_ns""",
        )
        self.assertEqual([line for (line,) in lines], self.answers["lines"].split())

    def test_an_inner_operator_has_the_line_of_the_outer(self) -> None:
        sql = """select name, list(distinct caller_id order by caller_id) from regions
            where name in ('aten::conv2d', 'aten::_convolution') group by name"""
        (_, outer), (_, inner) = query(self.run_, sql)
        self.assertEqual(inner, outer)
        self.assertNotIn(None, outer)

    def test_an_attach_comes_and_goes_while_torch_profiler_runs(self) -> None:
        trace = temporary_directory() / "trace.json"
        with target(self.python(), JOB) as job:
            job.ask("step first")
            job.ask("start_profiler")
            with attached(job) as run:
                wait_until_traced([job.pid])
                job.ask("step attached")
            wait_for_quiet_agent(job)
            job.ask("step beside")
            job.ask(f"stop_profiler {trace}")
            self.assertEqual(job.ask("has_callbacks"), "False")
        self.assert_as_profiled(run, "attached", trace)
        self.assertEqual(threads_of(run, "beside"), [])


class OldestRelease(Release):
    @classmethod
    def python(cls) -> Path:
        return python_of("pytorch-2.4")


class Harm(unittest.TestCase):
    def attach_briefly(self, job: Process, number: int) -> Path:
        """Every fourth recorder is killed, at one moment or another."""
        with Recorder("-p", job.pid, "-F", "0") as recorder:
            recorder.expect("Attached")
            if number % 8 != 3:
                wait_until_traced([job.pid])
                time.sleep(0.03)
            if number % 4 != 3:
                recorder.popen.terminate()
                recorder.wait()
        wait_for_quiet_agent(job)
        return recorder.run

    def test_the_loss_is_the_same_to_the_bit_through_40_attaches(self) -> None:
        with target(Release.python(), JOB) as job:
            job.ask("start_training")
            runs = [self.attach_briefly(job, number) for number in range(40)]
            different, histories = map(int, job.ask("stop_training").split())
            self.assertEqual(job.ask("has_callbacks"), "False")
        self.assertEqual(different, 1)
        self.assertGreater(histories, 4)
        self.assertEqual(job.output.count("\n"), 5, job.output)
        with_operators = [run for run in runs if any(run.glob("regions/*/*.parquet"))]
        self.assertGreater(len(with_operators), 20)

    def test_an_unknown_release_is_left_alone(self) -> None:
        for version in ("2.3.1", "2.99.0", "3.4.0"):
            flags = "-shared", "-fPIC", f'-DVERSION="{version}"'
            built = program("pytorch/unknown.cpp", *flags)
            library = shutil.copy(built, built.parent / "libtorch_cpu.so")
            load = f"import ctypes; ctypes.CDLL('{library}')"
            run = record("--", sys.executable, "-c", load)
            self.assertIn(f"stayed out of {version}", warnings(run))
            run = record("--no-operators", "--", sys.executable, "-c", load)
            self.assertNotIn("PyTorch", warnings(run))


class Flight(unittest.TestCase):
    def test_the_latest_operators_keep_their_inputs_and_lines(self) -> None:
        with target(Release.python(), JOB) as job:
            job.ask("start_training")
            began_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
            run = record("-p", job.pid, "-F", 0, "--last", "1s", "-d", "5s")
            job.ask("stop_training")
        sql = """select min(start_ns), list(distinct function), count(*) - count(input_dims)
            from regions left join callers using (part, caller_id) where name = 'aten::conv2d'"""
        [(first_ns, functions, shapeless)] = query(run, sql)
        self.assertGreater(first_ns, began_ns + 10**9)
        self.assertEqual((functions, shapeless), (["step"], 0))


class OnGpu(unittest.TestCase):
    def test_a_launch_lies_inside_its_operator_or_label(self) -> None:
        launcher = program("launcher.hip", "-shared", "-fPIC")
        with Recorder("--", Release.python(), JOB, wrapper=[TESTBED]) as job:
            job.expect("ready")
            job.ask(f"launch {launcher}")
            job.input.close()
            job.wait()
        around = query(
            job.run,
            """select r.name, r.input_dims from kernels k join api_calls c using (correlation_id)
            left join regions r on r.thread = c.thread and r.start_ns < c.start_ns
            and c.start_ns + c.duration_ns < r.start_ns + r.duration_ns""",
        )
        expected = [("label", None), ("test::on_gpu", "[[5]]"), (None, None)]
        self.assertEqual(collections.Counter(around), dict.fromkeys(expected, 200))
