"""Steps, and comparing like with like: windows, launched GPU time and Python."""

import sys
import unittest

from comparing import changes, compared, totals, trace, training
from support import Process, latchprof, record, report, temporary_directory

GATE = "--fail-above=5%"
# The mean of the GEMM, and the host's time.
STEP_NS = 851_000


class Finding(unittest.TestCase):
    def test_numbered_steps_are_one_region(self):
        for name, stem in [
            ("ProfilerStep#{}", "ProfilerStep"),
            ("iteration {}", "iteration"),
            ("train_step", "train_step"),
        ]:
            result = report(training(steps=30, name=name))
            steps = result["steps"]
            self.assertEqual(
                (steps["name"], steps["count"], steps["max_ns"]), (stem, 30, 852_000)
            )
            self.assertAlmostEqual(steps["median_ns"], STEP_NS, delta=1000)
            self.assertAlmostEqual(steps["p99_ns"], 852_000, delta=1000)
            regions = {row["name"]: row["calls"] for row in result["regions"]}
            self.assertEqual(regions, {stem: 30, "aten::matmul": 30})

    def test_a_kernel_can_be_named_as_the_step(self):
        run = trace(*[("begin", 1, 1000), ("work", 3, 3000)] * 21)
        self.assertIsNone(report(run)["steps"])
        steps = report(run, "--step", "^begin$")["steps"]
        self.assertEqual(steps["count"], 20)
        self.assertAlmostEqual(steps["median_ns"], 10_000, delta=100)
        self.assertIn("matches no", "".join(report(run, "--step=typo")["warnings"]))

    def test_the_report_opens_with_them(self):
        opening = latchprof("report", training()).stdout.split("\n\n")[0]
        self.assertIn("30 steps of ProfilerStep: median 851 us", opening)


class Comparing(unittest.TestCase):
    def test_longer_steps_fail_though_no_kernel_changed(self):
        step = totals(training(), training(pause_us=425), GATE)["step"]
        self.assertEqual((step["verdict"], step["fails_gate"]), ("slower", True))
        self.assertAlmostEqual(step["change_percent"], 50, delta=0.5)

    def test_other_steps_of_one_job_are_the_same(self):
        for later in [training(first=300), training(first=300, steps=75)]:
            result = compared(training(), later, GATE)
            found = [row["against"][0] for row in result["totals"] + result["rows"]]
            self.assertEqual({change["verdict"] for change in found}, {"same"})

    def test_an_operator_is_judged_by_the_gpu_time_that_it_launched(self):
        change = changes(training(), training(gemm_us=1601))["aten::matmul"]
        self.assertEqual(
            (change["verdict"], change["judged_by"]), ("slower", "launched_gpu_time")
        )
        self.assertAlmostEqual(change["change_percent"], 100, delta=0.5)

    def test_communication_that_is_no_longer_hidden_is_named(self):
        inputs = training(), training(exposed=True)
        found = totals(*inputs)
        self.assertEqual(
            found["exposed_communication"]["compared_ns"], [0, 30 * 600_000]
        )
        self.assertEqual(found["kernel"]["verdict"], "same")
        self.assertAlmostEqual(
            found["step"]["change_percent"], 100 * 600 / 851, delta=0.5
        )
        self.assertIn("exposed communication", found["wall"]["notes"][0])

    def test_attaches_of_unequal_length_show_no_change(self):
        script = "print('ready', flush=True)\nwhile True: sum(range(999))"
        runs = []
        with Process(sys.executable, "-c", script) as process:
            process.expect("ready")
            for seconds in ("2s", "1s"):
                runs.append(record("-p", process.pid, "-d", seconds))
        result = compared(*runs)
        self.assertEqual(result["basis"], "second")
        found = {
            row["against"][0]["verdict"] for row in result["totals"] + result["rows"]
        }
        self.assertLessEqual(found, {"same", "unsure"})

    def test_python_is_compared_by_its_own_functions(self):
        script = temporary_directory() / "job.py"
        script.write_text(
            "import sys, time\n"
            "def tokenize(seconds):\n"
            "    end = time.thread_time() + seconds\n"
            "    while time.thread_time() < end:\n"
            "        sum(range(9999))\n"
            "tokenize(float(sys.argv[1]))\n"
        )
        old, new = (f"{sys.executable} {script} {seconds}" for seconds in (0.4, 1.2))
        first = compared("--commands", old, new, "--repeat=4")["rows"][0]
        self.assertEqual(
            (first["name"], first["against"][0]["verdict"]), ("tokenize", "slower")
        )
