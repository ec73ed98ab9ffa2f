"""How a report splits a GPU's busy time, explains its idle time, and marks unsure figures."""

import json
import shutil
import sys
import unittest

from support import ROOT, latchprof, new_run, record, report
from timelines import ALL_REDUCE, LAUNCH_US, Timeline, opening
from traces import SHARED, needs_shared, read_csv

SPLIT = "compute_ns", "exposed_communication_ns", "exposed_copy_ns"


def split_us(timeline):
    [gpu] = report(timeline.file())["gpus"]
    assert sum(gpu[key] for key in SPLIT) == gpu["busy_ns"]
    return [gpu[key] / 1000 for key in SPLIT]


def causes_us(timeline):
    [gpu] = report(timeline.file())["gpus"]
    causes = gpu["idle_causes"]
    assert sum(cause["total_ns"] for cause in causes) == gpu["idle_ns"]
    return {(row["kind"], row["name"]): row["total_ns"] / 1000 for row in causes}


class Busy(unittest.TestCase):
    def test_compute_hides_communication_and_both_hide_copies(self):
        timeline = Timeline()
        timeline.work("gemm", 100, 400)
        timeline.work(ALL_REDUCE, 300, 500, stream=8)
        timeline.work("Memcpy DtoH", 450, 550, stream=9, category="gpu_memcpy")
        timeline.work("Memset (Device)", 1050, 50, category="gpu_memset")
        self.assertEqual(split_us(timeline), [400 + 50, 300, 200])
        self.assertIn(
            "45.0% compute, 30.0% exposed communication, 20.0% exposed copies",
            opening(timeline.file()),
        )

    def test_a_kernel_communicates_by_its_own_name_and_not_by_its_arguments(self):
        for name, right in {
            "rccl_main_kernel(ncclDevComm*, unsigned long, ncclWork*)": [0, 100, 0],
            "void vllm::cross_device_reduce_2stage<float, 8>(int)": [0, 100, 0],
            "void softmax<Allreduce<4>>(float*)": [100, 0, 0],
            "triton_poi_fused_all_reduce_3": [100, 0, 0],
        }.items():
            timeline = Timeline()
            timeline.work(name, 10, 100)
            self.assertEqual(split_us(timeline), right, name)

    @needs_shared
    def test_tracelens_splits_real_traces_alike(self):
        tables = list(SHARED.glob("traces/pytorch-*/**/expected_gpu_timeline.csv"))
        self.assertGreaterEqual(len(tables), 3)
        kinds = "computation_time", "exposed_comm_time", "exposed_memcpy_time"
        for table in tables:
            right = {
                row["type"]: 1e6 * float(row["time ms"]) for row in read_csv(table)
            }
            [gpu] = report(table.with_name("trace.json.gz"))["gpus"]
            for key, kind in zip(SPLIT, kinds):
                # TraceLens adds durations to timestamps in floating point, which loses digits.
                self.assertAlmostEqual(gpu[key], right[kind], delta=20, msg=table)


class Idle(unittest.TestCase):
    def test_a_gap_goes_to_the_innermost_region_of_the_launching_thread(self):
        timeline = Timeline()
        timeline.work("first", 10, 90)
        timeline.region("load_batch", 200, 5000)
        timeline.region("aten::stack", 1000, 1500, category="cpu_op")
        timeline.call("hipMalloc", 3000, 700)
        timeline.region("logging", 0, 7000, thread=2)
        timeline.work("second", 6100, 100)
        right = {
            ("region", "load_batch"): 5000 - 1500 - 700,
            ("region", "aten::stack"): 1500,
            ("api_call", "hipMalloc"): 700,
            ("api_call", "hipLaunchKernel"): LAUNCH_US,
            ("unknown", None): 6000 - 5000 - LAUNCH_US,
        }
        self.assertEqual(causes_us(timeline), right)
        self.assertIn("was: 46.7% 2.80 ms in load_batch", opening(timeline.file()))

    def test_numbered_steps_are_one_cause(self):
        timeline = Timeline()
        for step in range(5):
            timeline.region(f"ProfilerStep#{step}", 1000 * step, 1000)
            timeline.work("gemm", 1000 * step + 100, 300)
        idle_us = causes_us(timeline)["region", "ProfilerStep"]
        self.assertEqual(idle_us, 4 * (700 - LAUNCH_US))

    def test_the_host_answers_for_a_gap_only_until_it_has_queued_the_work(self):
        for launched, host_us in (20, 0), (30_100, 30_000):
            timeline = Timeline()
            timeline.work("first", 10, 90)
            timeline.work("second", 80_100, 100, launched=launched, stream=8)
            timeline.region("wait_for_result", launched + 10, 90_000)
            timeline.call("hipMemcpyWithStream", launched + 20, 85_000)
            late = {("unknown", None): host_us, ("api_call", "hipLaunchKernel"): 5}
            right = late if host_us else {}
            right["queued", None] = 80_000 - sum(right.values())
            self.assertEqual(causes_us(timeline), right)
            self.assertIn("already queued", opening(timeline.file()))
            self.assertNotIn("hipMemcpyWithStream", opening(timeline.file()))


class Unsure(unittest.TestCase):
    def test_a_gpu_with_lost_events_is_marked_and_kept_out_of_the_opening(self):
        run = shutil.copytree(ROOT / "tests/fixtures/format-1", new_run())
        self.assertRegex(opening(run), r"GPU 1 was busy .*%")
        self.assertIsNone(report(run)["gpus"][0]["doubt"])
        for path in run.glob("parts/*.json"):
            path.write_text(
                json.dumps(json.loads(path.read_text()) | {"lost_events": 9})
            )

        self.assertIn("of GPU 1 is unsure, because events were lost", opening(run))
        self.assertNotIn("%", opening(run))
        text = latchprof("report", run).stdout
        for title in "GPU 1 was busy", "Kernels:", "API calls:":
            self.assertRegex(text, rf"(?m)^{title}.*\(unsure: events were lost\)")
        [gpu] = report(run)["gpus"]
        self.assertEqual(
            {row["doubt"] for row in [gpu, *gpu["idle_causes"]]}, {"lost_events"}
        )
        page = latchprof("report", run, "--format", "html").stdout
        self.assertIn("is unsure, because events were lost", page)
        self.assertNotIn("was busy", page.split("</section>")[0])

    def test_functions_are_not_ranked_by_a_handful_of_samples(self):
        # A second on the CPU gives 10 samples at 10 Hz.
        burn = "import time\nwhile time.process_time() < 1: sum(range(9999))"
        run = record("-F", 10, "--", sys.executable, "-c", burn)
        self.assertRegex(
            latchprof("report", run).stdout, r"CPU functions: .* too few to rank"
        )
        page = latchprof("report", run, "--format", "html").stdout
        self.assertIn("too few to rank them", page)
