"""`latchprof compare`, on traces whose true changes are known."""

import csv
import io
import unittest

from comparing import changes, compared, trace, verdicts
from support import ROOT, latchprof, measured, new_run, program, record

TRACES = ROOT.parent / "shared/data/traces"


class Pairing(unittest.TestCase):
    def test_rows_pair_by_name_and_not_by_rank(self):
        base = trace(("a", 50, 9000), ("b", 50, 5000), ("c", 50, 2000), ("old", 7, 10))
        new = trace(("a", 50, 3000), ("b", 50, 5000), ("c", 50, 4000), ("fresh", 9, 20))
        expected = {
            "a": "faster",
            "c": "slower",
            "b": "same",
            "old": "gone",
            "fresh": "new",
        }
        self.assertEqual(verdicts(base, new), expected)
        self.assertEqual(list(changes(base, new))[:2], ["a", "c"])
        self.assertAlmostEqual(changes(base, new)["c"]["change_percent"], 100, delta=1)
        self.assertIsNone(changes(base, new)["fresh"]["change_percent"])

    def test_each_tool_s_spelling_is_one_kernel(self):
        base = trace(("void tile<4ul>(float const*)", 20, 1000))
        for name in [
            "_Z4tileILm4EEvPKf.kd",
            "tile<4>(const float *) [clone .kd]",
            "tile",
        ]:
            self.assertEqual(
                list(verdicts(base, trace((name, 20, 1000))).values()), ["same"], name
            )
        other = verdicts(base, trace(("void tile<8ul>(float const*)", 20, 1000)))
        self.assertCountEqual(other.values(), ["gone", "new"])

    def test_a_rename_is_suggested_and_can_be_paired(self):
        base, new = (
            trace(("stencil_v1(int)", 20, 1000)),
            trace(("stencil_v2(int)", 20, 500)),
        )
        self.assertIn(
            "--pair 'stencil_v1=stencil_v2'", "".join(compared(base, new)["warnings"])
        )
        paired = verdicts(base, new, "--pair", "stencil_v1=stencil_v2")
        self.assertEqual(paired, {"stencil_v1(int)": "faster"})

    def test_two_kernels_of_one_run(self):
        run = trace(("naive(int)", 20, 1000), ("tiled(int)", 20, 250), ("tiled2", 9, 9))
        change = changes(run, "--pair", "naive=tiled")["naive(int)"]
        self.assertAlmostEqual(change["change_percent"], -75, delta=1)
        self.assertEqual(
            verdicts(run, run, "--pair", "naive=tiled")["tiled(int)"], "same"
        )
        for pair, words in [
            ("naive=til", "2 names match"),
            ("nope=tiled", "nothing called nope"),
        ]:
            result = latchprof("compare", run, "--pair", pair)
            self.assertEqual(result.returncode, 1)
            self.assertIn(words, result.stderr)

    def test_a_changed_mix_of_sizes_is_a_change_though_each_size_is_the_same(self):
        base = trace(("k", 90, 1000, 64), ("k", 10, 50_000, 4096))
        new = trace(("k", 10, 1000, 64), ("k", 90, 50_000, 4096))
        change = changes(base, new)["k"]
        self.assertEqual(change["verdict"], "slower")
        self.assertAlmostEqual(
            change["change_percent"], 100 * (4510 / 590 - 1), delta=5
        )
        self.assertRegex(
            " ".join(change["notes"]), "mix of sizes changed.*typical call"
        )

    def test_a_changed_size_alone_is_noted_and_paired(self):
        change = changes(trace(("k", 20, 1000, 64)), trace(("k", 20, 700, 128)))["k"]
        self.assertEqual(change["verdict"], "faster")
        self.assertIn("size changed", change["notes"][0])

    def test_calls_that_moved_to_another_size_are_followed(self):
        base = trace(("k", 100, 1000))
        for kept, size in [(1, (1024, 256)), (30, (1024, 256)), (1, (1152, 192))]:
            new = trace(("k", kept, 1000), ("k", 100 - kept, 3000, *size))
            change = changes(base, new)["k"]
            self.assertEqual(change["verdict"], "slower", (kept, size))
            self.assertRegex(change["notes"][0], "sizes? changed")
            self.assertEqual(verdicts(new, base), {"k": "faster"}, (kept, size))

    def test_launches_added_at_other_sizes_leave_the_typical_call_the_same(self):
        base = trace(("k", 100, 1000))
        for size in [(1024, 256), (4096, 64)]:
            new = trace(("k", 100, 1000), ("k", 900, 3000, *size))
            for sides, verdict in [((base, new), "slower"), ((new, base), "faster")]:
                change = changes(*sides)["k"]
                self.assertEqual(change["verdict"], verdict, size)
                self.assertRegex(
                    change["notes"][-1], r"typical call changed by .0\.\d%"
                )

    def test_sizes_that_each_come_once_are_compared_one_by_one(self):
        base = trace(*(("k", 1, 100 * size, size) for size in range(1, 60)))
        new = trace(*(("k", 1, 120 * size, size) for size in range(1, 60)), seed=1)
        change = changes(base, new)["k"]
        self.assertEqual(change["verdict"], "slower")
        self.assertAlmostEqual(change["change_percent"], 20, delta=1)

    def test_what_was_not_recorded_is_not_gone(self):
        result = compared(
            ROOT / "tests/fixtures/format-1", trace(("reduce(float*)", 10, 2000))
        )
        self.assertEqual({row["kind"] for row in result["rows"]}, {"kernel"})
        self.assertIn("no record of API calls", "".join(result["warnings"]))


class Verdicts(unittest.TestCase):
    def test_warm_up_and_outliers_do_not_decide(self):
        new = trace(("k", 1, 90_000), ("k", 99, 1000))
        self.assertEqual(verdicts(trace(("k", 100, 1000)), new), {"k": "same"})

    def test_a_slow_tail_is_a_change(self):
        new = trace(*[("k", 1, 20_000), ("k", 9, 1000)] * 50)
        change = changes(trace(("k", 500, 1000)), new)["k"]
        self.assertEqual(change["verdict"], "slower")
        self.assertAlmostEqual(change["change_percent"], 190, delta=2)

    def test_slow_calls_that_are_the_work_itself_do_decide(self):
        base, new = (trace(("k", 85, 100), ("k", 15, ns)) for ns in (10_000, 20_000))
        self.assertGreater(changes(base, new)["k"]["change_percent"], 80)

    def test_one_disturbed_repeat_hides_nothing(self):
        base = [trace(("k", 20, 1000), seed=seed) for seed in range(5)]
        new = [trace(("k", 20, ns)) for ns in (1300, 1310, 1290, 1300, 9000)]
        change = changes("--baseline", *base, "--against", *new)["k"]
        self.assertEqual(change["verdict"], "slower")
        self.assertAlmostEqual(change["change_percent"], 30, delta=1)

    def test_a_rare_heavy_size_is_judged_with_the_rest(self):
        base, new = (
            trace(("k", 100, 1000 * n, 1), ("k", 4, 10**6 * n, 9)) for n in (1, 2)
        )
        self.assertEqual(verdicts(base, new), {"k": "slower"})

    def test_a_minor_size_does_not_speak_for_one_that_changed(self):
        base, new = (
            trace(("k", 99, 200, 1), ("k", 99, 1000 * n, 8 * n)) for n in (1, 3)
        )
        self.assertGreater(changes(base, new)["k"]["change_percent"], 100)

    def test_a_failed_program_is_pointed_out(self):
        failed = new_run()
        latchprof("record", "-o", failed, "--", "false")
        self.assertIn(
            "failed with status 1",
            "".join(compared(record("true"), failed)["warnings"]),
        )

    def test_too_few_calls_are_unsure(self):
        self.assertEqual(
            verdicts(trace(("k", 3, 1000)), trace(("k", 3, 9000))), {"k": "unsure"}
        )

    def test_repeats_show_what_the_noise_floor_hides(self):
        base = [trace(("k", 50, 10_000), seed=seed) for seed in range(4)]
        new = [trace(("k", 50, 10_300), seed=seed) for seed in range(4, 8)]
        self.assertIn("noise floor of 5%", compared(base[0], new[0])["warnings"][0])
        self.assertEqual(verdicts(base[0], new[0]), {"k": "same"})
        self.assertEqual(
            verdicts("--baseline", *base, "--against", *new), {"k": "slower"}
        )

    def test_runs_that_disagree_are_unsure_however_steady_their_calls(self):
        base, new = (
            [trace(("k", 500, ns)) for ns in side]
            for side in [(80, 99, 130), (95, 150)]
        )
        self.assertEqual(
            verdicts("--baseline", *base, "--against", *new), {"k": "unsure"}
        )

    def test_different_gpus_and_clocks_are_pointed_out(self):
        base, new = (
            trace(("k", 9, 9), gpu=gpu) for gpu in ["gfx90a,1700", "gfx942,2100"]
        )
        warnings = "".join(compared(base, new)["warnings"])
        self.assertRegex(
            warnings, "GPUs differ: gfx90a.*gfx942.*clocks differ: 1700 MHz.*2100"
        )

    @measured
    def test_a_recorded_function_that_does_twice_the_work(self):
        script = 'echo burn "$1" | "$0"'
        command = [
            "--repeat",
            5,
            "--no-gpu",
            "--",
            "sh",
            "-c",
            script,
            program("leaderless.c"),
        ]
        change = changes(record(*command, 100), record(*command, 200))["left_behind"]
        self.assertEqual(change["verdict"], "slower")
        self.assertAlmostEqual(change["change_percent"], 100, delta=35)


class Forms(unittest.TestCase):
    NAME = '=k|<img src=x>`\x1b[2J, "' + "long" * 50

    def output(self, command, form):
        inputs = [trace((self.NAME, 20, ns, ns)) for ns in (1000, 2000)]
        arguments = inputs if command == "compare" else inputs[:1]
        return latchprof(command, *arguments, "--format", form).stdout

    def test_text_fits_and_stays_text(self):
        text = self.output("compare", "text")
        self.assertIn("slower", text)
        self.assertNotIn("\x1b", text)
        self.assertLessEqual(max(map(len, text.splitlines())), 80)

    def test_csv_stays_text(self):
        for command in ["compare", "report"]:
            (row,) = csv.DictReader(io.StringIO(self.output(command, "csv")))
            self.assertEqual((row["name"], row["calls"]), ("'" + self.NAME, "20"))

    def test_a_name_stays_in_its_markdown_cell(self):
        for command in ["compare", "report"]:
            *_, heading, _, row = (
                line
                for line in self.output(command, "markdown").splitlines()
                if line.startswith("|")
            )
            self.assertEqual(row.replace("\\|", "").count("|"), heading.count("|"))
            self.assertIn("`` =k\\|<", row)

    def test_the_same_inputs_give_the_same_output(self):
        base, new = (
            trace(*((f"k{n}", 9, 100) for n in range(40)), seed=seed) for seed in (1, 2)
        )
        self.assertEqual(compared(base, new), compared(base, new))


@unittest.skipUnless(TRACES.is_dir(), "needs the shared traces")
class RealTraces(unittest.TestCase):
    def test_the_third_laplacian_is_27_percent_faster(self):
        steps = sorted((TRACES / "v1-laplacian-series").glob("laplacian*"))
        row = compared(*steps)["rows"][0]
        self.assertEqual(
            (row["name"], row["against"][1]["verdict"]), ("laplacian_kernel", "faster")
        )
        self.assertAlmostEqual(row["against"][1]["change_percent"], -27, delta=0.5)

    def test_real_repeats_pass_in_both_orders(self):
        for pair in ["v3-rocpd-repeat", "v3-csv-flashattn-pair"]:
            runs = sorted((TRACES / pair).glob("run*"))
            for order in [runs, runs[::-1]]:
                self.assertEqual(compared(*order, "--fail-above=5%")["gate"], "passed")

    def test_a_gemm_that_did_not_change(self):
        runs = sorted((TRACES / "v3-rocpd-repeat").glob("*.db"))
        found = verdicts(*runs, "--fail-above", "2%")
        (gemm,) = (
            verdict for name, verdict in found.items() if "batched_matrix" in name
        )
        self.assertIn(gemm, ["same", "unsure"])
