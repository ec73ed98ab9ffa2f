"""Python's shares do not depend on idle threads, or on the load of the host."""

import os
import re
import sys
import sysconfig
import unittest
from contextlib import ExitStack
from pathlib import Path

from support import (
    LATCHPROF,
    PROGRAMS,
    Process,
    latchprof,
    measured,
    missing,
    new_run,
    program,
    query,
    record,
    report,
    succeed,
    warnings,
)
from test_python import PYTHONS, python_functions


def recorded(
    python: str, function: str, seconds: float, idle_threads: int, depth: int = 0
) -> tuple[Path, float]:
    """The run, and the share of `function` that the program measured itself."""
    run = new_run()
    command = [python, PROGRAMS / "python_shares.py", function, str(seconds)]
    result = succeed(
        LATCHPROF, "record", "-o", run, "--", *command, idle_threads, depth
    )
    return run, float(result.stdout)


def share(run: Path, function: str) -> float:
    functions = python_functions(run)
    own, other = (
        functions.get(name, {}).get("self_samples", 0) for name in [function, "compute"]
    )
    return own / (own + other)


class IdleThreads(unittest.TestCase):
    @measured
    def test_threads_that_end_before_they_are_read_are_owned_up_to(self):
        script = (
            "import threading, time\n"
            "def burn(seconds):\n"
            "    end = time.thread_time() + seconds\n"
            "    while time.thread_time() < end: sum(range(999))\n"
            "burn(0.3)\n"
            "for _ in range(200):\n"
            "    thread = threading.Thread(target=burn, args=[0.004])\n"
            "    thread.start(), thread.join()\n"
        )
        functions = report(record("--", sys.executable, "-c", script))["functions"]
        python = sum(row["self_samples"] for row in functions if row["is_python"])
        native = sum(row["self_samples"] for row in functions if not row["is_python"])
        self.assertGreater(python, 0.8 * native)

    @measured
    def test_they_take_no_readings_from_a_running_one(self) -> None:
        running = "select count(*) from python_samples where is_running = 1"
        for python in PYTHONS:
            with self.subTest(python):
                alone, _ = recorded(python, "compute_less", 1.5, 0)
                crowded, truth = recorded(python, "compute_less", 1.5, 500)
                [(few,)], [(many,)] = query(alone, running), query(crowded, running)
                self.assertGreater(many, 0.6 * few)
                self.assertAlmostEqual(
                    share(crowded, "compute_less"), truth, delta=0.08
                )
                waiting = """select count(distinct thread) from python_samples
                    join stacks using (stack_id) join frames using (location_id)
                    where function like '%wait' and is_running = 0"""
                self.assertGreaterEqual(query(crowded, waiting)[0][0], 500)


class LoadedHost(unittest.TestCase):
    @measured
    def test_a_thread_that_waits_for_a_processor_is_not_counted_there(self) -> None:
        with ExitStack() as cleanup:
            for _ in range(2 * len(os.sched_getaffinity(0))):
                cleanup.enter_context(Process("sh", "-c", "while :; do :; done"))
            for function in ["give_way", "nap"]:
                with self.subTest(function):
                    run, truth = recorded(PYTHONS[0], function, 1.5, 0)
                    self.assertAlmostEqual(share(run, function), truth, delta=0.05)


class DeepStack(unittest.TestCase):
    @measured
    def test_a_share_from_few_readings_is_a_range(self) -> None:
        run, truth = recorded(PYTHONS[0], "compute_less", 3, 0, depth=400)
        text = latchprof("report", run).stdout
        self.assertNotRegex(text, r"\.\d% .*% +compute\b")
        low, high = map(int, re.search(r"(\d+)-(\d+)% .*% +compute\b", text).groups())
        self.assertGreater(high - low, 10)
        # One 95% interval in 20 misses, but hardly ever by its own width.
        self.assertAlmostEqual(
            100 * (1 - truth), (low + high) / 2, delta=1.5 * (high - low)
        )
        self.assertEqual(python_functions(run)["compute"]["doubt"], "few_samples")

    @measured
    def test_shallow_code_does_not_get_the_time_of_deep_code(self) -> None:
        script = (
            "import time\n"
            "def burn(seconds):\n"
            "    end = time.thread_time() + seconds\n"
            "    while time.thread_time() < end: sum(range(999))\n"
            "def deep(depth): deep(depth - 1) if depth else burn(0.2)\n"
            "def shallow(): burn(0.2)\n"
            "for _ in range(12): deep(150), shallow()\n"
        )
        functions = python_functions(record("--", PYTHONS[0], "-c", script))
        deep, shallow = (
            functions[name]["total_samples"] for name in ("deep", "shallow")
        )
        self.assertAlmostEqual(shallow / (deep + shallow), 0.5, delta=0.15)


class NoInterpreter(unittest.TestCase):
    def test_a_program_that_only_loads_libpython_gets_no_warning(self) -> None:
        library = Path(*sysconfig.get_config_vars("LIBDIR", "INSTSONAME"))
        if ".so" not in library.name or not library.exists():
            missing("a shared libpython")
        run = record("--", program("links_python.c"), library)
        self.assertNotIn("Python", warnings(run))
