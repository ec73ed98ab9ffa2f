"""`--from`, `--to`, `--rank`, `--pid` and `--thread`, in `report`, `compare` and `export`."""

import json
import sys
import unittest
from pathlib import Path
from typing import Any

from support import (
    LATCHPROF,
    ROOT,
    Word,
    latchprof,
    new_run,
    parts,
    query,
    record,
    report,
    succeed,
)
from timelines import ALL_REDUCE, LAUNCH_US, Timeline, job, opening
from traces import SHARED, needs_shared

FIXTURE = ROOT / "tests/fixtures/format-1"


def window(from_us: float, to_us: float) -> list[str]:
    return ["--from", f"{round(1000 * from_us)}ns", "--to", f"{round(1000 * to_us)}ns"]


def totals_us(rows: list[Any]) -> dict[str, tuple[int, float]]:
    return {row["name"]: (row["calls"], row["total_ns"] / 1000) for row in rows}


def exported(source: Path, *options: Word) -> Path:
    run = new_run()
    succeed(LATCHPROF, "export", source, "--to", "run", "-o", run, *options)
    return run


def steady(kernel_us: int = 600, slow_from: int = 99, rank: int = 0) -> Timeline:
    """20 steps of 1 ms, each with a kernel that begins 100 us into it."""
    timeline = Timeline(rank)
    for step in range(20):
        timeline.region(f"ProfilerStep#{step}", 1000 * step, 1000)
        timeline.work(
            "gemm", 1000 * step + 100, 850 if step >= slow_from else kernel_us
        )
    return timeline


class Window(unittest.TestCase):
    def test_what_crosses_an_edge_counts_up_to_it(self) -> None:
        source, options = steady().file(), window(2400, 7300)
        found = report(source, *options)
        self.assertEqual(found["wall_ns"], 4_900_000)
        self.assertEqual(totals_us(found["kernels"]), {"gemm": (6, 300 + 2400 + 200)})
        [gpu] = found["gpus"]
        self.assertEqual((gpu["busy_ns"], gpu["idle_ns"]), (2_900_000, 2_000_000))
        self.assertEqual(found["selection"]["from_ns"], 2_400_000)
        self.assertIn("Selected: from 2.400 ms to 7.300 ms", opening(source, *options))
        # The two steps that are cut would otherwise count as short ones.
        self.assertEqual(
            (found["steps"]["count"], found["steps"]["median_ns"]), (4, 1e6)
        )

    def test_an_edge_in_a_gap_counts_as_idle_and_is_not_unsure(self) -> None:
        [gpu] = report(steady().file(), *window(2800, 3900))["gpus"]
        self.assertEqual(
            [gpu[key] for key in ("busy_ns", "idle_ns", "unsure_ns")],
            [600_000, 500_000, 0],
        )

    def test_work_that_was_queued_before_the_window_is_not_the_host_s_fault(
        self,
    ) -> None:
        timeline = Timeline()
        timeline.work("first", 1000, 100, launched=0)
        timeline.work("second", 5000, 100, launched=10)
        timeline.call("hipDeviceSynchronize", 20, 5100, correlation=99)
        [gpu] = report(timeline.file(), *window(2000, 5100))["gpus"]
        causes = [(row["kind"], row["total_ns"]) for row in gpu["idle_causes"]]
        self.assertEqual(causes, [("queued", 3_000_000)])

    def test_a_call_that_is_cut_keeps_only_the_nested_time_in_the_window(self) -> None:
        timeline = Timeline()
        timeline.call("outer", 0, 1000)
        timeline.call("before", 100, 100)
        timeline.call("across", 300, 200)
        timeline.call("innermost", 450, 20)
        timeline.call("inside", 600, 100)
        run = exported(timeline.file(), *window(400, 900))
        rows = query(run, "select name, duration_ns, nested_ns from api_calls")
        right = {
            ("outer", 500_000, 200_000),
            ("across", 100_000, 20_000),
            ("innermost", 20_000, None),
            ("inside", 100_000, None),
        }
        self.assertEqual(set(rows), right)

    def test_samples_of_each_repeat_are_those_that_duckdb_finds(self) -> None:
        burn = "import time\nwhile time.process_time() < 0.3: sum(range(9999))"
        run = record("--repeat", 2, "--", sys.executable, "-c", burn)
        right = 0
        for part in parts(run):
            start, where = part["start_ns"], f"part like '%-{part['pid']}'"
            between = f"time_ns >= {start + 10**8} and time_ns < {start + 25 * 10**7}"
            sql = f"select count(*) from samples where {where} and {between}"
            right += query(run, sql)[0][0]
        found = report(run, "--from", "100ms", "--to", "0.25")
        native = [row for row in found["functions"] if not row["is_python"]]
        self.assertGreater(right, 0)
        self.assertEqual(sum(row["self_samples"] for row in native), right)
        self.assertEqual(found["wall_ns"], 2 * 150_000_000)

    def test_a_sealed_run_is_cut_as_the_file_that_it_came_from(self) -> None:
        source = steady().file()
        for options in window(50, 19_950), window(50, 10_300), window(19_750, 19_900):
            direct, sealed = (report(it, *options) for it in (source, exported(source)))
            for key in "gpus", "kernels", "api_calls", "regions":
                self.assertEqual(direct[key], sealed[key])

    @needs_shared
    def test_two_windows_of_a_real_trace_add_up_to_it(self) -> None:
        traces = sorted(SHARED.glob("traces/pytorch-*/**/trace.json.gz"))
        for trace in sorted(traces, key=lambda path: path.stat().st_size)[:6]:
            run = exported(trace)
            whole = report(run)
            middle = f"{whole['wall_ns'] // 2}ns"
            halves = [report(run, option, middle) for option in ("--to", "--from")]
            for key in "kernels", "api_calls", "copies", "regions":
                times = [sum(row["total_ns"] for row in one[key]) for one in halves]
                self.assertEqual(sum(times), sum(row["total_ns"] for row in whole[key]))
            busy = [gpu["busy_ns"] for half in halves for gpu in half["gpus"]]
            self.assertEqual(sum(busy), sum(gpu["busy_ns"] for gpu in whole["gpus"]))

    def test_sums_that_have_no_time_are_left_out_and_named(self) -> None:
        run = ROOT / "tests/fixtures/probes-1"
        self.assertTrue(report(run)["blocks"])
        found = report(run, "--from", "1ms", "--pid", 2434)
        self.assertFalse(found["blocks"])
        self.assertRegex(" ".join(found["warnings"]), "cannot be narrowed.*: blocks")
        self.assertTrue(report(run, "--pid", 2434)["blocks"])


class Parts(unittest.TestCase):
    def test_ranks_share_one_start_and_are_chosen_by_number(self) -> None:
        late = Timeline(rank=1)
        late.work("gemm", 5000 + LAUNCH_US, 3000)
        source = job([steady(), late, steady(rank=2)])
        found = report(source, "--rank", 1, "--to", "6ms")
        self.assertEqual(totals_us(found["kernels"]), {"gemm": (1, 1000 - LAUNCH_US)})
        found = report(source, "--rank", "0,2")
        self.assertEqual([row["rank"] for row in found["processes"]], [0, 2])
        self.assertEqual(found["warnings"], [])

    def test_a_straggler_is_found_in_a_window_that_ends_in_a_collective(self) -> None:
        timelines = [Timeline(rank) for rank in range(4)]
        for step in range(40):
            for timeline in timelines:
                work_us = 8000 if timeline.rank == 2 else 3000
                start = 10_000 * step + LAUNCH_US
                timeline.work("gemm", start, work_us)
                timeline.work(ALL_REDUCE, start + work_us, 9000 - work_us)
        found = report(job(timelines), *window(55_000, 355_000))
        self.assertEqual(found["straggler"]["rank"], 2)
        self.assertEqual(found["straggler"]["collectives"], 30)

    def test_one_thread_s_work_does_not_pass_for_all_that_a_gpu_did(self) -> None:
        timeline = steady()
        timeline.work("other", 750, 100)
        timeline.events[-2]["tid"] = 2
        found = report(timeline.file(), "--thread", 2)
        self.assertEqual(totals_us(found["kernels"]), {"other": (1, 100)})
        self.assertEqual(found["regions"], [])
        [gpu] = report(timeline.file(), "--thread", 1)["gpus"]
        self.assertEqual((gpu["doubt"], gpu["idle_causes"]), ("other_work", []))
        [gpu] = report(timeline.file(), "--thread", 1, "--from", "1ms")["gpus"]
        self.assertIsNone(gpu["doubt"])

    def test_what_is_not_there_is_an_error_that_says_what_is(self) -> None:
        source = job([steady(), steady(rank=1)])
        for options, status, words in [
            (["--rank", 7], 1, "no rank 7; the ranks to choose from are 0, 1"),
            (["--pid", 7], 1, "the processes to choose from are 100, 101"),
            (["--thread", 7], 1, "the threads to choose from are 1"),
            (["--from", "1s"], 1, "between 0.000ns and 20.000ms"),
            (["--from", "2ms", "--to", "1ms"], 2, "--to must be later than --from"),
            (["--from", "soon"], 2, "expected a time"),
        ]:
            result = latchprof("report", source, *options)
            self.assertEqual(result.returncode, status, options)
            self.assertIn(words, result.stderr)
        self.assertIn(
            "names no ranks", latchprof("report", FIXTURE, "--rank", 0).stderr
        )


class Commands(unittest.TestCase):
    def test_compare_judges_only_the_window(self) -> None:
        runs = steady().file(), steady(slow_from=10).file()
        gate = "--fail-above", "5%", "--format", "json"
        early = latchprof("compare", *runs, *gate, "--to", "10ms")
        late = latchprof("compare", *runs, *gate, "--from", "10ms")
        self.assertEqual((early.returncode, late.returncode), (0, 3))
        self.assertEqual(json.loads(late.stdout)["selection"]["from_ns"], 10_000_000)
        text = latchprof("compare", *runs, "--from", "10ms").stdout
        self.assertIn("Selected: from 10.000 ms to the end", text)

    def test_compare_takes_a_process_of_each_input(self) -> None:
        old = job([steady(), steady(kernel_us=800, rank=1)])
        new = job([steady(rank=2), steady(kernel_us=800, rank=3)])
        for pids, status in ("100,102", 0), ("100,103", 3), ("100,101", 1):
            result = latchprof("compare", old, new, "--fail-above=5%", "--pid", pids)
            self.assertEqual(result.returncode, status, result.stdout)

    def test_an_exported_window_reports_as_the_window_does(self) -> None:
        source, options = steady().file(), window(2800, 7900)
        direct, saved = report(source, *options), report(exported(source, *options))
        for key in "wall_ns", "kernels", "api_calls":
            self.assertEqual(direct[key], saved[key])
        self.assertEqual(direct["gpus"][0]["idle_ns"], saved["gpus"][0]["idle_ns"])
        result = latchprof("export", source, "--to", "5ms", "-o", new_run())
        self.assertEqual(result.returncode, 2)
        self.assertIn("--to perfetto --to 5s", result.stderr)
