"""`record --last` keeps only the latest stretch, and `--until` stops it at a stall."""

import sys
import time
import unittest

from support import (
    TESTBED,
    Process,
    Recorder,
    latchprof,
    measured,
    parts,
    program,
    query,
    record,
    report,
)
from test_markers import roctx
from test_waits import SECOND, text

# It runs in another function, and starts a brief process, in each second of its life.
CHAPTERS = """
import subprocess, sys, time
for second in range(6):
    subprocess.run(["sleep", "0.2"])
    exec(f"def chapter_{second}():\\n  for _ in range(40): sum(range(200000)); time.sleep(0.015)")
    eval(f"chapter_{second}()")
"""


def steady(*arguments):
    return TESTBED, program("steady.hip", roctx()), *arguments


def until(trigger, *arguments):
    """The run that `trigger` ends, by attach."""
    with Process(*steady(*arguments)) as job:
        job.expect("ready")
        return record("-p", job.pid, "--last", "2s", "--until", trigger, "-d", "20s")


class Flight(unittest.TestCase):
    def test_it_can_be_reported_on_while_its_files_come_and_go(self):
        with Process(*steady(60)) as job:
            job.expect("ready")
            with Recorder("-p", job.pid, "--last", "1s", "-d", "6s") as recorder:
                recorder.expect("Attached")
                results = []
                while recorder.popen.poll() is None:
                    results.append(latchprof("report", recorder.run))
        self.assertGreater(len(results), 5)
        self.assertEqual([it.stderr for it in results if it.returncode], [])

    @measured
    def test_only_the_last_stretch_is_kept_and_its_stacks_have_names(self):
        run = record("--last", "1s", "--", sys.executable, "-c", CHAPTERS)
        found = report(run)
        self.assertAlmostEqual(found["wall_ns"] / SECOND, 1, delta=0.1)
        names = {row["name"] for row in found["waits"] + found["functions"]}
        self.assertIn("chapter_5", names)
        self.assertFalse({"chapter_0", "chapter_3", "[unknown]"} & names)
        self.assertLessEqual(len(parts(run)), 3)
        [(stored_ns,)] = query(run, "select max(time_ns) - min(time_ns) from samples")
        self.assertLess(stored_ns, 4.3 * SECOND)
        dangling = """select count(*) from waits w where start_ns > (select max(start_ns) - 1e9 from waits)
            and python_stack_id is not null
            and python_stack_id not in (select stack_id from stacks s where s.part = w.part)"""
        self.assertEqual(query(run, dangling), [(0,)])

    @measured
    def test_each_trigger_stops_at_the_stall_and_the_report_explains_it(self):
        for trigger in "gap>200ms", "step>10x", "step>200ms":
            run = until(trigger, 2.5, "stall")
            found = report(run)
            self.assertLess(found["wall_ns"], 2.1 * SECOND)
            gap = found["gpus"][0]["longest_gaps"][0]
            self.assertAlmostEqual(gap["duration_ns"] / SECOND, 0.31, delta=0.06)
            self.assertIn("save_state", str(gap["cause"]))
            self.assertIn("--until stopped it at", text(run))

    @measured
    def test_a_stall_that_never_ends_fires_while_the_usual_steps_are_still_there(self):
        for trigger in "gap>200ms", "step>10x":
            run = until(trigger, 1.5, "hang")
            found = report(run)
            self.assertRegex(text(run), "stopped it at a (gap|step that had not ended)")
            self.assertGreater(found["steps"]["count"], 20)
            self.assertEqual(found["waits"][0]["name"], "save_state(int)")

    def test_the_run_of_a_killed_recorder_opens_with_its_last_stretch(self):
        with Process(*steady(60)) as job:
            job.expect("ready")
            with Recorder("-p", job.pid, "--last", "1s") as recorder:
                recorder.expect("Attached")
                time.sleep(2)
        self.assertAlmostEqual(report(recorder.run)["wall_ns"] / SECOND, 1, delta=0.05)

    def test_a_trigger_that_cannot_fire_says_so(self):
        run = record("--last", "1s", "--until", "step>2x", "--", "sleep", "0.1")
        self.assertIn("--until saw no steps", text(run))
        for options, said in [
            (["--until", "gap>1s"], "--last"),
            (["--last", "1s", "--until", "gap"], "in quotes"),
            (["--last", "1s", "--until", "gap>2s"], "longer than the stall"),
        ]:
            result = latchprof("record", *options, "--", "true")
            self.assertEqual(result.returncode, 2)
            self.assertIn(said, result.stderr)
