"""A Python program's time is told in its own functions and lines."""

import os
import sys
import unittest
from collections import Counter
from pathlib import Path

from support import (
    LATCHPROF,
    PROGRAMS,
    TESTBED,
    attached,
    in_namespaces,
    measured,
    new_run,
    query,
    record,
    report,
    succeed,
    target,
)
from test_hip import library

# More interpreters can be tried by naming them here, with colons between.
PYTHONS = os.environ.get("LATCHPROF_PYTHONS", sys.executable).split(":")
LAUNCHER = PROGRAMS / "launcher.py"
PHASES = PROGRAMS / "phases.py"


def line_of(text: str) -> str:
    lines = LAUNCHER.read_text().splitlines()
    return f"{LAUNCHER}:{1 + [line.strip() for line in lines].index(text)}"


def python_functions(run: Path) -> dict[str, dict[str, int]]:
    return {row["name"]: row for row in report(run)["functions"] if row["is_python"]}


def ending(stacks: Counter[str], *ends: str) -> int:
    return sum(count for stack, count in stacks.items() if stack.endswith(ends))


class Functions(unittest.TestCase):
    @measured
    def test_brief_calls_get_their_shares_and_only_their_own_callers(self) -> None:
        for python in PYTHONS:
            with self.subTest(python):
                # On any machine, one of these loops is about as quick as a reading.
                runs = [self.phases(python, size) for size in [2, 5, 12]]
                stacks = sum(runs, Counter())
                samples = stacks.total()
                self.assertGreater(ending(stacks, ";count", ";compress"), 0.6 * samples)
                self.assertLess(ending(stacks, ";alternate"), 0.15 * samples)
                # The first few readings come before a call has been seen to recur.
                torn = ending(stacks, "heavy;compress", "light;count")
                self.assertLess(torn, 0.025 * samples)

    @measured
    def test_longer_calls_keep_their_callers(self) -> None:
        stacks = self.phases(sys.executable, 1000)
        kept = ending(stacks, ";alternate;heavy;count", ";alternate;light;compress")
        self.assertGreater(kept, 0.8 * ending(stacks, ";count", ";compress"))

    def phases(self, python: str, size: int) -> Counter[str]:
        """Checks the shares, and gives the samples by stack."""
        with target(python, PHASES, size) as job, attached(job) as run:
            share = float(job.ask("2500"))
        functions = python_functions(run)
        count, compress = (functions[n]["self_samples"] for n in ["count", "compress"])
        [(readings,)] = query(run, "select count(distinct time_ns) from python_samples")
        five_errors = 5 * 0.5 / readings**0.5
        self.assertAlmostEqual(count / (count + compress), share, delta=five_errors)
        [(samples,)] = query(run, "select count(*) from samples")
        native = [row for row in report(run)["functions"] if not row["is_python"]]
        self.assertEqual(sum(row["self_samples"] for row in native), samples)

        folded = new_run()
        succeed(LATCHPROF, "export", run, "--to", "folded", "-o", folded)
        lines = [line.rsplit(" ", 1) for line in folded.read_text().splitlines()]
        stacks = Counter({stack: int(count) for stack, count in lines})
        self.assertEqual(stacks.total(), samples)
        return stacks

    def test_in_a_container(self) -> None:
        wrapper = in_namespaces("--pid", "--fork", "--kill-child", "--mount-proc")
        command = [*wrapper, sys.executable, PHASES, 5]
        run = record("--", *command, stdin="1000")
        self.assertLessEqual({"count", "compress"}, set(python_functions(run)))

    def test_they_can_be_left_out(self) -> None:
        command = [sys.executable, PHASES, 5]
        run = record("--no-python", "--", *command, stdin="300")
        self.assertEqual(python_functions(run), {})
        self.assertTrue(report(run)["functions"])


class IdleGpu(unittest.TestCase):
    @measured
    def test_it_is_explained_by_a_line_that_runs_or_waits(self) -> None:
        running = ["for number in range(400_000):", "total += number * number"]
        cases = [
            ("prepare_batch", "function", "running", running),
            (
                "await_batch",
                "waiting",
                "waiting in",
                ["time.sleep(milliseconds / 1000)"],
            ),
        ]
        for function, kind, words, lines in cases:
            orders = f"prepare_batch 100\nlaunch 1\n{function} 2000\nlaunch 1"
            worker = [TESTBED, sys.executable, LAUNCHER, library(), "worker"]
            run = record("--", *worker, stdin=orders)
            # On a busy host, waiting for a core may take longer, and that has no name.
            causes = report(run)["gpus"][0]["idle_causes"]
            cause = next(cause for cause in causes if cause["name"])
            self.assertEqual((cause["kind"], cause["name"]), (kind, function))
            self.assertIn(cause["source"], map(line_of, lines))
            text = succeed(LATCHPROF, "report", run).stdout
            self.assertIn(f"{words} {function} at {Path(cause['source']).name}", text)
