"""What fails `compare --fail-above`, and what does not."""

import csv
import io
import unittest

from comparing import changes, compared, repeats, status, totals, trace, verdicts
from support import latchprof, measured, new_run, program, record, temporary_directory

GATE = "--fail-above=5%"
USUAL = [("gemm", 200, 100_000), ("copy", 200, 20_000)]


class Limit(unittest.TestCase):
    def test_it_fails_only_above_its_limit(self):
        base, new = trace(("k", 50, 1000)), trace(("k", 50, 1200))
        self.assertEqual(status(base, new, "--fail-above", "5%"), 3)
        self.assertEqual(status(base, base, new, "--fail-above", "5%", "--top", 1), 3)
        self.assertEqual(status(base, new, "--fail-above", "25%"), 0)
        self.assertEqual(status(new, base, "--fail-above", "5%"), 0)
        self.assertEqual(status(base, new), 0)

    def test_a_row_too_small_to_matter_passes(self):
        base, new = (trace(("big", 50, 10**6), ("tiny", 50, ns)) for ns in (100, 300))
        self.assertEqual(verdicts(base, new, "--fail-above", "5%")["tiny"], "slower")
        self.assertEqual(status(base, new, "--fail-above", "5%", "-k", "tiny"), 3)

    def test_many_small_rows_matter_together(self):
        base, new = (
            trace(*((f"k{n}", 9, ns) for n in range(150))) for ns in (1000, 2000)
        )
        self.assertEqual(status(base, new, "--fail-above", "5%"), 3)

    def test_a_kernel_with_too_few_calls_fails_through_the_total(self):
        base, new = (trace(("big", 4, ns), ("small", 50, 100)) for ns in (10**5, 10**6))
        self.assertEqual(changes(base, new)["big"]["verdict"], "unsure")
        self.assertTrue(totals(base, new, GATE)["kernel"]["fails_gate"])

    def test_nothing_paired_is_a_failure(self):
        base = trace(("a", 9, 9))
        self.assertEqual(status(base, trace(("b", 9, 9)), "--fail-above", "5%"), 1)
        self.assertEqual(status(base, base, "--fail-above", "5%", "-k", "typo"), 1)

    def test_wrong_usage(self):
        run = trace(("a", 9, 9))
        self.assertEqual(status(run), 2)
        self.assertEqual(status(run, run, "--fail-above", "lots"), 2)
        self.assertEqual(status("--baseline", run, run, "--against", run), 2)


class Totals(unittest.TestCase):
    def test_a_slower_job_fails_however_it_came_about(self):
        gemm, copy = USUAL
        cases = {
            "new": ([*USUAL, ("transpose", 100, 240_000)], {"new": 24e6}),
            "renamed": ([("gemm2", 200, 220_000), copy], {"new": 44e6, "gone": -20e6}),
            "more calls": ([("gemm", 440, 100_000), copy], {"calls": 24e6}),
            "tail": (
                [("gemm", 180, 100_000), ("gemm", 20, 1_300_000), copy],
                {"per_call": 24e6},
            ),
            "idle": ([gemm, *[(None, 1, 120_000), ("copy", 1, 20_000)] * 200], {}),
        }
        for name, (new, parts) in cases.items():
            for runs in (1, 5):
                with self.subTest(name, runs=runs):
                    found = totals(*repeats(USUAL, new, runs), GATE)
                    self.assertTrue(found["wall"]["fails_gate"])
                    self.assertAlmostEqual(
                        found["wall"]["change_percent"], 100, delta=2
                    )
                    self.assertEqual(found["kernel"]["fails_gate"], bool(parts))
                    for part, ns in found["kernel"]["split_ns"].items():
                        self.assertAlmostEqual(ns, parts.get(part, 0), delta=2e5)

    def test_rows_add_up_to_their_total(self):
        new = [("gemm", 150, 170_000), ("fresh", 30, 9000)]
        result = compared(*repeats(USUAL, new))
        (total,) = (row for row in result["totals"] if row["kind"] == "kernel")
        parts = [row["against"][0]["split_ns"].values() for row in result["rows"]]
        before, after = total["total_ns"]
        self.assertAlmostEqual(sum(map(sum, parts)), after - before, delta=2)
        self.assertAlmostEqual(after - before, 25.77e6 - 24e6, delta=3e4)

    def test_the_slowest_gpu_counts_and_is_named(self):
        old, new = (
            [(f"gemm@{gpu}", 50, slow if gpu == 6 else 1000) for gpu in range(1, 9)]
            for slow in (1000, 1300)
        )
        gpu = totals(*repeats(old, new), GATE)["kernel"]
        self.assertEqual((gpu["fails_gate"], gpu["slowest"]["gpu"]), (True, 6))
        self.assertAlmostEqual(gpu["change_percent"], 30, delta=1)

    def test_one_slow_compilation_is_start_up(self):
        old, new = ([USUAL[0], (None, 1, ns), USUAL[1]] for ns in (10**8, 6 * 10**8))
        self.assertEqual(status(*repeats(old, new, 1), GATE), 0)
        self.assertEqual(status(*repeats(old, new, 5), GATE), 3)

    def test_every_form_agrees_with_the_status(self):
        inputs = *repeats(USUAL, [*USUAL, ("extra", 99, 99_000)]), GATE
        for form, words in [
            ("text", "gate FAILED"),
            ("markdown", "gate FAILED"),
            ("html", "gate FAILED"),
            ("json", '"gate": "failed"'),
        ]:
            result = latchprof("compare", *inputs, "--format", form)
            self.assertEqual(result.returncode, 3)
            self.assertIn(words, result.stdout)
        lines = csv.DictReader(
            io.StringIO(latchprof("compare", *inputs, "--format=csv").stdout)
        )
        failing = {line["name"] for line in lines if line["fails_gate"] == "1"}
        self.assertEqual(failing, {"wall", "kernel"})


class Rows(unittest.TestCase):
    def test_time_that_moved_passes_unless_the_row_is_named(self):
        inputs = *repeats(USUAL, [("gemm", 200, 60_000), ("copy", 200, 30_000)]), GATE
        self.assertEqual(changes(*inputs)["copy"]["verdict"], "slower")
        self.assertEqual(status(*inputs), 0)
        self.assertEqual(status(*inputs, "--gate", "^co"), 3)

    def test_longer_calls_that_are_fewer_pass(self):
        inputs = repeats([("gemm", 400, 1000)], [("gemm", 200, 1500)])
        self.assertEqual(status(*inputs, GATE), 0)

    def test_a_kernel_fails_though_the_totals_are_within_the_limit(self):
        inputs = *repeats(USUAL, [USUAL[0], ("copy", 200, 23_000)]), GATE
        self.assertFalse(any(total["fails_gate"] for total in totals(*inputs).values()))
        self.assertEqual(status(*inputs), 3)
        for narrowed in ["gpu", "wall", "gemm"]:
            self.assertEqual(status(*inputs, "--gate", narrowed), 0)

    def test_a_gate_on_something_that_is_not_there_cannot_pass(self):
        for subject in ["step", "cpu", "typo"]:
            result = latchprof(
                "compare", *repeats(USUAL, USUAL), GATE, "--gate", subject
            )
            self.assertEqual(result.returncode, 1)
            self.assertIn(f"--gate {subject} names nothing", result.stderr)


class Commands(unittest.TestCase):
    """The program's arguments are its milliseconds in three functions, and then asleep."""

    def result(self, new, *options):
        app = program("three_functions.c")
        return compared(
            "--commands", f"{app} 60 180 0 0", f"{app} {new}", GATE, *options
        )

    def total(self, result, kind):
        (total,) = (row for row in result["totals"] if row["kind"] == kind)
        return total["against"][0]

    @measured
    def test_a_new_function_fails_through_the_cpu_time(self):
        cpu = self.total(self.result("60 180 240 0"), "function")
        self.assertTrue(cpu["fails_gate"])
        self.assertAlmostEqual(cpu["split_ns"]["new"], 240e6, delta=40e6)

    @measured
    def test_a_sleep_fails_through_the_wall_time(self):
        result = self.result("60 180 0 1500", "--repeat=4")
        self.assertTrue(self.total(result, "wall")["fails_gate"])
        self.assertFalse(self.total(result, "function")["fails_gate"])

    @measured
    def test_a_function_only_explains_unless_it_is_named(self):
        self.assertEqual(self.result("100 20 0 0")["gate"], "passed")
        self.assertEqual(self.result("100 20 0 0", "--gate=parse")["gate"], "failed")

    def test_they_take_turns_and_keep_their_output_off_stdout(self):
        log = temporary_directory() / "log"
        old, new = (f"echo {word} | tee -a {log}" for word in ("old", "new"))
        self.assertEqual(
            compared("--commands", old, new, "--repeat=3")["runs"], ["old", "new"]
        )
        self.assertEqual(log.read_text().split(), ["old", "new"] * 3)

    def test_a_command_that_fails_is_not_compared(self):
        result = latchprof("compare", "--commands", "true", "exit 7", GATE)
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("the new command ended with status 7", result.stderr)

    def test_a_recording_of_a_program_that_failed_cannot_pass(self):
        failed = new_run()
        latchprof("record", "-o", failed, "--", "false")
        self.assertEqual(status(record("true"), failed, GATE), 1)
