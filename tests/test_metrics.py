"""Explaining kernels from their counters."""

import csv
import json
import re
import unittest

from support import LATCHPROF, latchprof, new_run, report, succeed
from traces import MARKERS, SHARED, calls_csv, needs_shared, save
from workloads import (
    FILL,
    GEMM,
    LAUNCHES,
    PASSES,
    SYSINFO,
    as_csv,
    launch,
    layouts,
    long,
    wide,
    workload,
)

DATA = SHARED / "counters"


def metric(directory, id, *options, kernel=GEMM):
    rows = report(directory, *options)["metrics"]
    return next(row for row in rows if (row["kernel"], row["id"]) == (kernel, id))


def spread(row):
    return row["min"], row["avg"], row["max"]


def compared(*arguments):
    result = succeed(LATCHPROF, "compare", *arguments, "--format", "json")
    return json.loads(result.stdout)["rows"]


class Reading(unittest.TestCase):
    def test_every_layout_gives_the_ratio_of_each_kernels_sums(self):
        for name, directory in layouts().items():
            with self.subTest(name):
                self.assertEqual(spread(metric(directory, "l2.hit_rate")), (10, 82, 90))
                self.assertEqual(
                    metric(directory, "l2.hit_rate", kernel=FILL)["avg"], 0
                )
                self.assertEqual(metric(directory, "kernel.duration")["avg"], 2000)

    def test_exports_keep_the_counters_and_the_gpu(self):
        for format in ("run", "rocpd", "rocprofv3-csv"):
            copy = new_run()
            succeed(LATCHPROF, "export", workload(), "--to", format, "-o", copy)
            self.assertEqual(spread(metric(copy, "l2.hit_rate")), (10, 82, 90), format)
            self.assertEqual(report(copy)["machine"]["cus"], 100, format)

    def test_a_dispatch_that_a_pass_lacks_is_reported(self):
        first, second = wide(LAUNCHES, PASSES[0]), wide(LAUNCHES[:2], PASSES[1])
        directory = workload(files={"pmc_perf_0.csv": first, "pmc_perf_1.csv": second})
        self.assertRegex(
            str(report(directory)["warnings"]), "1 dispatch.*dropped.*gemm"
        )
        self.assertEqual(spread(metric(directory, "l2.hit_rate")), (10, 10, 10))

    def test_each_level_has_its_own_accumulator(self):
        def counted(total):
            return [launch(GEMM, SQ_INSTS_LDS=4, SQ_INSTS_SMEM=4, **total)]

        old = {"pmc_perf.csv": wide(counted({"SQ_ACCUM_PREV_HIRES": 1}))}
        new = {}
        for unit, total in [("LDS", 400), ("SMEM", 80)]:
            level = f"SQ_INST_LEVEL_{unit}"
            old[f"{level}.csv"] = wide(counted({"SQ_ACCUM_PREV_HIRES": total}))
            text = long(counted({f"{level}_ACCUM": total}))
            new[f"results_pmc_perf_{level}_ACCUM.csv"] = text
        for files in (old, new):
            self.assertEqual(metric(workload(files=files), "lds.latency")["avg"], 100)

    def test_counters_that_take_turns_over_a_kernels_launches(self):
        launches = [launch(GEMM, TCC_HIT_sum=30), launch(GEMM, TCC_MISS_sum=10)] * 2
        directory = workload(files={"results_pmc_perf_0.csv": long(launches)})
        self.assertEqual(spread(metric(directory, "l2.hit_rate")), (None, 75, None))
        self.assertIn("Not every dispatch", str(report(directory)["warnings"]))

    def test_a_bad_count_is_named_with_its_file_and_line(self):
        text = wide(LAUNCHES).replace("810", "8x0")
        result = latchprof("report", workload(files={"pmc_perf.csv": text}))
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stderr, "pmc_perf.csv.*line 4.*TCC_HIT_sum")

    def test_a_count_whose_point_may_mark_thousands_is_refused(self):
        text = wide(LAUNCHES, delimiter=";").replace(";810;", ";4.096;")
        result = latchprof("report", workload(files={"pmc_perf.csv": text}))
        self.assertRegex(result.stderr, "line 4: TCC_HIT_sum is `4.096`.*thousands")

    def test_an_infinite_count_is_missing(self):
        text = wide(LAUNCHES).replace(",810,", ",inf,")
        hits = metric(workload(files={"pmc_perf.csv": text}), "l2.hits")
        self.assertEqual(spread(hits), (10, 10, 10))

    def test_a_row_of_units_does_not_hide_the_gpu(self):
        header, row = as_csv([SYSINFO]).splitlines()
        files = {"sysinfo.csv": f"{header}\n-,-,-,-,-,MHz,MHz,-\n{row}\n"}
        directory = workload(files=files | {"pmc_perf.csv": wide(LAUNCHES)})
        self.assertEqual(report(directory)["machine"]["cus"], 100)

    def test_a_joined_file_reads_under_another_name(self):
        text = "Kernel_Name,obj,SQ_WAVES,obj_1,Start_Timestamp,End_Timestamp\n"
        path = save({"before.csv": text + "fill,0x7f,8,0x7f,10,20\n"}) / "before.csv"
        rows = report(path)["metrics"]
        self.assertEqual([(r["name"], r["avg"]) for r in rows], [("SQ_WAVES", 8)])


class Figures(unittest.TestCase):
    def test_normalisations(self):
        right = {"kernel": 410, "wave": 0.41, "cycle": 0.205, "second": 2.05e8}
        for unit, value in right.items():
            hits = metric(workload(), "l2.hits", "-n", f"per_{unit}")
            self.assertAlmostEqual(hits["avg"] / value, 1, msg=unit)
            self.assertIn(f"per {unit}", hits["unit"])

    def test_filters_and_pooling(self):
        def rates(*options):
            rows = report(workload(), "-b", "17.1.2", *options)["metrics"]
            return {row["kernel"]: row["avg"] for row in rows}

        self.assertEqual(rates(), {GEMM: 82, FILL: 0})
        self.assertEqual(rates("-k", f"{GEMM} [clone .kd]"), {GEMM: 82})
        self.assertEqual(rates("--dispatch", "2"), {GEMM: 90})
        self.assertEqual(rates("--gpu", "3"), {FILL: 0})
        self.assertEqual(rates("--pool"), {"all kernels": 100 * 820 / 1200})

    def test_csv_keeps_its_header_when_no_kernel_matches(self):
        command = LATCHPROF, "report", workload(), "-b", "2", "--format", "csv"
        header = succeed(*command).stdout.splitlines()[0]
        result = succeed(*command, "--dispatch", "500-900")
        self.assertEqual(result.stdout.splitlines(), [header])
        self.assertIn("No kernel matches", result.stderr)

    def test_a_metric_without_its_counter_is_missing_and_says_why(self):
        row = metric(workload(), "instructions.salu")
        self.assertEqual((spread(row), row["lacks"]), ((None,) * 3, ["SQ_INSTS_SALU"]))

    def test_a_figure_above_its_peak_is_flagged(self):
        directory = workload([launch(GEMM, TCC_BUSY_sum=64_000)])
        self.assertIn("l2.utilization at 200.0%", str(report(directory)["warnings"]))

    def test_too_few_chiplets_are_corrected_unless_the_user_insists(self):
        counts = {"GRBM_GUI_ACTIVE": 8000, "SQ_CYCLES": 32_000, "TCC_BUSY_sum": 64_000}
        gpu = {"gpu_arch": "gfx942", "cu_per_gpu": 304, "se_per_gpu": 32}
        directory = workload([launch(GEMM, **counts)], **gpu, total_l2_chan=16)
        self.assertEqual(metric(directory, "l2.utilization")["avg"], 50)
        self.assertIn("1 chiplet, but its counters show 8", str(report(directory)))
        forced = report(directory, "--machine", "chiplets=1")
        self.assertEqual(forced["machine"]["chiplets"], 1)

    def test_a_users_own_metric(self):
        text = "[my.misses] Misses a wave\nvalue = l2.misses / SQ_WAVES\n"
        own = save({"my.metrics": text, "bad.metrics": text + "peak = 1 +"})
        row = metric(workload(), "my.misses", "--metrics", own / "my.metrics")
        self.assertEqual(row["avg"], 0.09)
        result = latchprof("report", workload(), "--metrics", own / "bad.metrics")
        self.assertIn("bad.metrics, line 3", result.stderr)

    def test_a_file_of_metrics_may_have_comments_and_any_line_ends(self):
        for end in ("\n", "\r\n", "\r"):
            text = f"# Mine{end}[my.a] Try #2  # the second{end}value = 3 # three{end}"
            own = save({"my.metrics": text}) / "my.metrics"
            row = metric(workload(), "my.a", "--metrics", own)
            self.assertEqual((row["name"], row["avg"]), ("Try #2", 3))

    def test_one_counter_is_chosen_by_its_name(self):
        for word in ("TCC_HIT_sum", "counter.TCC_HIT_sum", "counter.tcc_hit_sum"):
            for gpu in ("gfx90a", "gfx1201"):
                rows = report(workload(gpu_arch=gpu), "-k", "gemm", "-b", word)[
                    "metrics"
                ]
                self.assertEqual([row["avg"] for row in rows], [410], (word, gpu))

    def test_every_form_keeps_a_name_as_text_and_text_fits_the_terminal(self):
        directory = workload([launch("=a|\x1b[2J<b>" + "x" * 99, TCC_HIT_sum=1)])
        for form in ("text", "markdown"):
            command = LATCHPROF, "report", directory, "-b", "all", "--format", form
            text = succeed(*command).stdout
            self.assertNotIn("\x1b", text)
            if form == "text":
                self.assertLessEqual(max(map(len, text.splitlines())), 80)
        text = succeed(LATCHPROF, "report", directory, "-b", "2", "--format", "csv")
        self.assertTrue(text.stdout.splitlines()[1].startswith("\"'=a|"))


class Diagnosis(unittest.TestCase):
    """The GPU has 100 CUs and 1,024 GB/s, and a kernel takes 1,000 cycles."""

    def bound(self, **differences):
        listed = succeed(LATCHPROF, "list", "metrics", "--arch=gfx90a", "--format=json")
        metrics = json.loads(listed.stdout)["metrics"]
        names = {name.split("@")[0] for row in metrics for name in row["counters"]}
        counts = {name: 0 for name in names if "[" not in name}
        counts |= {"GRBM_GUI_ACTIVE": 1000, "SQ_WAVES": 10_000, "grid": 640_000}
        counts |= {"SQ_WAVE_CYCLES": 700_000, "SQ_LEVEL_WAVES_ACCUM": 2_800_000}
        directory = workload([launch(GEMM, **counts | differences)])
        return report(directory)["diagnoses"][0]["bound"]

    def test_each_limit(self):
        few = {"SQ_WAVE_CYCLES": 25_000, "SQ_LEVEL_WAVES_ACCUM": 100_000}
        for bound, differences in {
            "bandwidth": {"TCC_EA_RDREQ_sum": 14_000},
            "compute": {"SQ_ACTIVE_INST_VALU": 90_000},
            "lds_conflicts": {
                "SQ_LDS_IDX_ACTIVE": 90_000,
                "SQ_LDS_BANK_CONFLICT": 60_000,
            },
            "small_grid": {"grid": 640},
            "occupancy": {"lds": 65_536, **few},
            "latency": {"SQ_WAIT_ANY": 600_000},
            "unclear": {},
        }.items():
            self.assertEqual(self.bound(**differences), bound)

    def test_too_few_counters_give_no_verdict(self):
        diagnosis = report(workload())["diagnoses"][0]
        self.assertIsNone(diagnosis["bound"])
        self.assertIn("lacks", diagnosis["text"])
        self.assertIn("--counters", latchprof("report", workload()).stdout)


class Evidence(unittest.TestCase):
    """The GPU has 100 CUs, so 800 busy cycles in each of 1,000 ns are 80%."""

    def busy(self, ns=100_000, **differences):
        counts = {"SQ_ACTIVE_INST_VALU": 80 * ns, "grid": 640_000}
        return launch(GEMM, ns, **counts | differences)

    def test_wild_dispatches_are_left_out_and_named(self):
        launches = [self.busy() for _ in range(12)]
        launches[3] = self.busy(GRBM_GUI_ACTIVE=3_000_000)
        launches[8] = (launches[0][0], 5_000_000, launches[0][2])
        found = report(workload(launches))
        [diagnosis] = found["diagnoses"]
        self.assertEqual((diagnosis["bound"], diagnosis["dispatches"]), ("compute", 10))
        self.assertIn("80.0%", diagnosis["text"])
        self.assertRegex(
            str(found["warnings"]),
            "dispatch 3 of gemm.*30 times.*dispatch 8 .*50 times",
        )

    def test_a_negative_count_or_time_is_left_out_and_named(self):
        hits = [launch(GEMM, TCC_HIT_sum=count) for count in (10, -900, 30)]
        times = [launch(GEMM, ns, TCC_HIT_sum=20) for ns in (1000, 1000, 1000)]
        backwards = [
            times[0],
            (times[0][0], -5, times[0][2] | {"TCC_HIT_sum": 7}),
            times[2],
        ]
        for files in (
            {"pmc_perf.csv": wide(hits)},
            {"pmc_perf.csv": long(backwards)},
            {"pmc_perf_0.csv": wide(backwards), "pmc_perf_1.csv": wide(times)},
        ):
            directory = workload(files=files)
            row = metric(directory, "l2.hits")
            self.assertEqual((row["avg"], row["dispatches"]), (20, 2))
            warnings = str(report(directory)["warnings"])
            self.assertRegex(warnings, "dispatch 1 of gemm.* is negative")

    def test_unlike_dispatches_are_judged_apart(self):
        idle = launch(GEMM, 2000, grid=64, SQ_ACTIVE_INST_VALU=10)
        directory = workload([idle, self.busy(), idle])
        found = report(directory)
        self.assertEqual(
            [(d["bound"], d["dispatches"], d["mean_ns"]) for d in found["diagnoses"]],
            [("compute", 1, 100_000), ("small_grid", 2, 2000)],
        )
        self.assertEqual(len(found["roofline"]), 2)
        page = succeed(LATCHPROF, "report", directory, "--format", "html").stdout
        self.assertIn("2 dispatches of 2.00 us", page)
        rows = compared(directory, directory, "-b", "kernel.duration")
        [duration] = [row for row in rows if row["kind"] == "metric"]
        self.assertEqual(duration["baseline"]["value"], 100_000)

    def test_a_long_dispatch_that_did_more_work_is_kept(self):
        found = report(workload([self.busy()] * 9 + [self.busy(4_000_000)]))
        self.assertEqual([d["dispatches"] for d in found["diagnoses"]], [1, 9])
        self.assertNotIn("Left out", str(found["warnings"]))

    def test_a_doubtful_diagnosis_is_marked(self):
        turns = [self.busy(), launch(GEMM, 100_000, grid=640_000, TCC_HIT_sum=1)]
        brief = {"GRBM_GUI_ACTIVE": 400_000}
        for doubt, launches in {
            None: [self.busy()],
            "above_peak": [self.busy(SQ_ACTIVE_INST_VALU=30_000_000)],
            "brief": [self.busy(**brief)],
            "few_dispatches": turns,
        }.items():
            directory = workload(files={"pmc_perf.csv": long(launches)})
            [diagnosis] = report(directory)["diagnoses"]
            self.assertEqual(
                (diagnosis["bound"], diagnosis["doubt"]), ("compute", doubt)
            )
            self.assertEqual("(unsure)" in diagnosis["text"], doubt is not None)

    def test_a_ratio_is_over_the_dispatches_that_have_its_counters(self):
        launches = [launch(GEMM, 4000, TCC_REQ_sum=1000), *[launch(GEMM, 1000)] * 3]
        directory = workload(files={"pmc_perf.csv": long(launches)})
        # A request is 128 bytes.
        self.assertEqual(spread(metric(directory, "l2.bandwidth")), (32, 32, 32))

    def test_a_roofline_point_without_every_precision_is_a_lower_bound(self):
        # One count is 512 operations.
        directory = workload([launch(GEMM, SQ_INSTS_VALU_MFMA_MOPS_BF16=1000)])
        [point] = report(directory)["roofline"]
        self.assertEqual((point["gflops"], point["lower_bound"]), (512, True))
        self.assertIn("≥512", latchprof("report", directory, "-b", "4").stdout)

    def test_joining_the_passes_changes_no_time(self):
        passes = [
            long([launch(GEMM, ns)], [counter])
            for ns, counter in [
                (1000, "SQ_WAVES"),
                (2000, "SQ_WAVES"),
                (9000, "SQ_WAVES"),
            ]
        ]
        files = {f"results_pmc_perf_{n}.csv": text for n, text in enumerate(passes)}
        joined = passes[0] + "".join(text.split("\n", 1)[1] for text in passes[1:])
        for more in {}, {"pmc_perf.csv": joined}:
            [kernel] = report(workload(files=files | more))["kernels"]
            self.assertEqual(kernel["total_ns"], 4000)

    def test_operator_markers_count_once_for_all_passes(self):
        markers = calls_csv(MARKERS, "MARKER_CORE_RANGE_API")
        files = {
            f"ml_api_trace_pmc_perf_{n}_marker_api_trace.csv": markers for n in (0, 1)
        }
        found = report(workload(files=files | {"pmc_perf.csv": wide(LAUNCHES)}))
        self.assertEqual([row["calls"] for row in found["regions"]], [len(MARKERS)])


class Comparing(unittest.TestCase):
    def test_a_count_cannot_fall_by_more_than_all(self):
        old, new = (
            workload([launch(GEMM, TCC_HIT_sum=count) for count in counts])
            for counts in ([10, 900, 40, 700], [1, 2, 90, 3])
        )
        _, hits = compared(old, new, "-b", "l2.hits")
        self.assertEqual(hits["against"][0]["interval_percent"][0], -100)

    def test_metrics_pair_by_id_across_gpus_and_the_largest_move_leads(self):
        def runs(hits, ns, **gpu):
            counts = {"TCC_HIT_sum": hits, "TCC_MISS_sum": 100_000, "SQ_INSTS": 9000}
            return workload([launch(GEMM, ns + n, **counts) for n in range(9)], **gpu)

        old, new = runs(100_000, 2000), runs(900_000, 1000, gpu_arch="gfx942")
        kernel, first, *_ = compared(old, new, "-b", "17.1.2", "l2.hits", "l2.misses")
        self.assertEqual(kernel["against"][0]["verdict"], "faster")
        self.assertEqual((first["name"], first["kernel"]), ("l2.hits", GEMM))
        # On gfx942, this number is the L1 cache's bandwidth.
        _, rate = compared(old, new, "-b", "2.1.20")
        self.assertEqual((rate["name"], rate["baseline"]["value"]), ("l2.hit_rate", 50))
        change = rate["against"][0]
        self.assertEqual((change["value"], change["verdict"]), (90, "better"))


class Listing(unittest.TestCase):
    def test_an_input_file_collects_every_counter_of_the_chosen_blocks(self):
        command = LATCHPROF, "list", "metrics", "--arch", "gfx90a", "-b", "12", "17.1"
        metrics = json.loads(succeed(*command, "--format", "json").stdout)["metrics"]
        needed = {name.split("@")[0] for row in metrics for name in row["counters"]}
        file = save({}) / "counters.json"
        succeed(*command, "--rocprofv3-input", file)
        passes = [job["pmc"] for job in json.loads(file.read_text())["jobs"]]
        self.assertIn("SQ_LDS_BANK_CONFLICT", needed)
        self.assertLessEqual(needed, {name for own in passes for name in own})
        # The SQ counts eight events at once.
        in_sq = [sum(name.startswith("SQ") for name in own) for own in passes]
        self.assertLessEqual(max(in_sq), 8)
        self.assertEqual(len(passes), -(-sum(in_sq) // 8))


@needs_shared
class RealWorkloads(unittest.TestCase):
    def test_the_swizzle_changed_nothing_that_matters(self):
        sides = [DATA / f"mi325x-gemm-{name}" for name in ("noswizzle", "swizzle")]
        rows = compared(*sides)
        kernels = {r["name"]: r["against"][0] for r in rows if r["kind"] == "kernel"}
        self.assertEqual(len(kernels), 32)
        self.assertTrue(all(own["name"] == name for name, own in kernels.items()))
        gemm = "micro_tk(micro_globals)"
        self.assertEqual(kernels[gemm]["verdict"], "same")
        own = {row["name"]: row for row in rows if row.get("kernel") == gemm}
        conflicts = own["lds.conflicts_per_access"]
        self.assertEqual(conflicts["baseline"]["value"], 0)
        self.assertEqual(conflicts["against"][0]["value"], 0)
        matrix = metric(sides[1], "mfma.utilization", kernel=gemm)
        self.assertAlmostEqual(matrix["avg"], 71.4, delta=0.1)

    def test_roofline_points(self):
        checked = 0
        for table in DATA.glob("expected/*/roofline-points.tsv"):
            points = report(DATA / table.parent.name)["roofline"]
            points = {point["kernel"]: point for point in points}
            for right in csv.DictReader(table.read_text().splitlines(), delimiter="\t"):
                point = points[right.pop("kernel").removesuffix(" [clone .kd]")]
                ours = {f"ai_{at['level']}": at["intensity"] for at in point["levels"]}
                for key, value in right.items():
                    found = (ours | point)[key]
                    self.assertAlmostEqual(found, float(value), delta=found * 1e-9)
                checked += 1
        self.assertEqual(checked, 11)

    def test_mixbench_goes_from_bandwidth_to_compute(self):
        bounds = {
            int(found[1]): row["bound"]
            for row in report(DATA / "mi200-mixbench-v1")["diagnoses"]
            if (found := re.search(r"func<float, 256, 8u, (\d+)u>", row["kernel"]))
        }
        self.assertEqual((bounds[0], bounds[512]), ("bandwidth", "compute"))
