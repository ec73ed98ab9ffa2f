"""Callers, the places where a GPU's thread waited, and uneven teams, in programs that are run."""

import sys
import unittest
from pathlib import Path
from typing import Any

from support import (
    LATCHPROF,
    PROGRAMS,
    TESTBED,
    latchprof,
    measured,
    new_run,
    parts,
    program,
    record,
    report,
    succeed,
)
from timelines import opening

MS = 1_000_000
PYTHON_CALLERS = """
import time
def fetch(running, sleeping):
    end = time.process_time() + running
    while time.process_time() < end: sum(range(9999))
    time.sleep(sleeping)
def solve(): fetch(0.6, 0)
def load(): fetch(0, 0.4)
solve(); load()
"""


def stalls(*words: str) -> tuple[Path, list[int]]:
    """A run of stalls.hip, and the numbers that it printed."""
    run, command = new_run(), [TESTBED, program("stalls.hip"), *words]
    printed = succeed(LATCHPROF, "record", "-o", run, "--", *command).stdout
    return run, [int(word) for word in printed.split()]


def waiting_in(gpu: Any, function: str) -> Any:
    causes = gpu["idle_causes"]
    return next(r for r in causes if (r["kind"], r["name"]) == ("waiting", function))


def team_run(mode: str, **settings: str) -> Path:
    return record("--", program("teams.c", "-fopenmp"), mode, **settings)


class Waits(unittest.TestCase):
    @measured
    def test_a_stall_is_placed_in_time_and_at_the_line_that_waited(self) -> None:
        run, (began_ns, stall_ns) = stalls()
        lines = (PROGRAMS / "stalls.hip").read_text().splitlines()
        line = next(at for at, text in enumerate(lines, 1) if "The stall." in text)
        [gpu] = report(run)["gpus"]
        [gap] = [gap for gap in gpu["longest_gaps"] if gap["stands_out"]]
        start_ns = min(part["start_ns"] for part in parts(run))
        self.assertAlmostEqual(gap["start_ns"], began_ns - start_ns, delta=20 * MS)
        self.assertAlmostEqual(gap["duration_ns"], stall_ns, delta=30 * MS)
        place = f"waiting in write_snapshot() at stalls.hip:{line}"
        self.assertEqual(gap["cause"], place)
        cause = waiting_in(gpu, "write_snapshot()")
        self.assertAlmostEqual(cause["total_ns"], stall_ns, delta=30 * MS)
        self.assertIn(place, opening(run))
        [step, *_] = report(run, "--step", "hipDeviceSynchronize")["steps"]["slowest"]
        self.assertEqual(step["cause"], place)

    @measured
    def test_many_brief_waits_add_up_to_the_program_s_own_timer(self) -> None:
        run, [napped_ns] = stalls("nap")
        [gpu] = report(run)["gpus"]
        cause = waiting_in(gpu, "poll_queue()")
        # The timer also counts the time from a wake-up until the thread has a core.
        core_ns = sum(row["total_ns"] for row in gpu["idle_causes"] if row["waits_for"])
        self.assertLess(cause["total_ns"], 1.1 * napped_ns)
        self.assertGreater(cause["total_ns"] + core_ns, 0.8 * napped_ns)


class Callers(unittest.TestCase):
    def assert_times(self, row: Any, running_ms: int, waiting_ms: int) -> None:
        self.assertAlmostEqual(row["cpu_ns"] / MS, running_ms, delta=60, msg=row)
        self.assertAlmostEqual(row["wait_ns"] / MS, waiting_ms, delta=60, msg=row)

    @measured
    def test_native_callers_have_their_running_and_waiting_times(self) -> None:
        run = record("--", program("callers.c"))
        rows = report(run, "--callers", "^fetch$")["callers"]
        tree = [(row["depth"], row["name"]) for row in rows]
        self.assertCountEqual(
            tree, [(0, "fetch"), (1, "solve"), (2, "main"), (1, "load"), (2, "main")]
        )
        by_name = {row["name"]: row for row in rows}
        self.assert_times(by_name["fetch"], 400, 200)
        self.assert_times(by_name["solve"], 300, 0)
        self.assert_times(by_name["load"], 100, 200)
        text = latchprof("report", run, "--callers", "^fetch$").stdout
        self.assertRegex(text, r"(?s)Callers of \^fetch\$.* load  callers\.c:20\n")
        warnings = report(run, "--callers", "absent")["warnings"]
        self.assertIn("--callers absent matches no function", " ".join(warnings))

    @measured
    def test_python_s_callers_do_too(self) -> None:
        run = record("--", sys.executable, "-c", PYTHON_CALLERS)
        rows = report(run, "--callers", "^fetch$")["callers"]
        direct = {row["name"]: row for row in rows if row["depth"] == 1}
        self.assertEqual(direct.keys(), {"solve", "load"})
        self.assert_times(direct["solve"], 600, 0)
        self.assert_times(direct["load"], 0, 400)


class Teams(unittest.TestCase):
    @measured
    def test_work_of_7_to_1_is_found_whether_the_others_spin_sleep_or_end(self) -> None:
        for mode, policy in [
            ("omp-uneven", "active"),
            ("omp-uneven", "passive"),
            ("pool-uneven", "passive"),
        ]:
            run = team_run(mode, OMP_WAIT_POLICY=policy)
            [team] = report(run)["uneven_teams"]
            self.assertEqual(
                (team["name"], team["is_openmp"]), ("relax", "omp" in mode)
            )
            for thread, right_ms in zip(
                team["threads"], [350, 250, 150, 50], strict=True
            ):
                self.assertAlmostEqual(thread["cpu_ns"] / MS, right_ms, delta=30)
            self.assertRegex(opening(run), r"4 (OpenMP )?threads have uneven work")

    @measured
    def test_even_work_other_jobs_and_uneven_cores_are_no_finding(self) -> None:
        for mode in (
            "omp-even",
            "omp-dynamic",
            "pool-queue",
            "pool-two-jobs",
            "pool-spares",
        ):
            self.assertEqual(report(team_run(mode))["uneven_teams"], [], mode)
