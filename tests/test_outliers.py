"""The longest GPU gaps and the slowest steps, in timelines that are laid out event by event."""

import unittest

from support import latchprof, report
from timelines import ALL_REDUCE, LAUNCH_US, Timeline, job, opening

STEP_US = 10_000


def training(
    stalls: dict[int, int], slow_kernels: dict[int, int] | None = None
) -> Timeline:
    """100 steps of 10 ms. Some are longer by a `save_checkpoint`, or by a slower `gemm`."""
    timeline, start = Timeline(), 0
    for step in range(100):
        stall_us, more_us = stalls.get(step, 0), (slow_kernels or {}).get(step, 0)
        length = STEP_US + stall_us + more_us + step % 7
        timeline.region(f"ProfilerStep#{step}", start, length)
        timeline.region("load", start, 1000)
        if stall_us:
            timeline.region("save_checkpoint", start + 1000, stall_us)
        timeline.work("gemm", start + 1100 + stall_us, 8000 + more_us)
        start += length
    return timeline


def start_us(step: int) -> int:
    """When a step of `training` begins, if none before it is slow."""
    return sum(STEP_US + earlier % 7 for earlier in range(step))


class Gaps(unittest.TestCase):
    def test_a_stall_has_its_time_and_cause_in_every_format(self) -> None:
        source = training({60: 300_000}).file()
        first, second, *_ = report(source)["gpus"][0]["longest_gaps"]
        began_us = start_us(59) + 9100
        self.assertEqual(first["start_ns"], 1000 * began_us)
        self.assertEqual(
            first["duration_ns"], 1000 * (start_us(60) + 301_100 - began_us)
        )
        self.assertEqual(first["cause"], "in save_checkpoint")
        self.assertEqual(
            sum(cause["total_ns"] for cause in first["causes"]), first["duration_ns"]
        )
        self.assertEqual((first["stands_out"], second["stands_out"]), (True, False))
        self.assertIn("One gap of GPU 0 stands out: 302 ms at 599.", opening(source))
        for form in "text", "markdown", "html":
            text = latchprof("report", source, "--format", form).stdout
            self.assertRegex(text, r"(?s)Longest GPU gaps.*302 ms.*save\\?_checkpoint")

    def test_a_window_keeps_the_run_s_times_and_says_that_a_gap_is_cut(self) -> None:
        source = training({60: 300_000}).file()
        gap = report(source, "--from", "700ms")["gpus"][0]["longest_gaps"][0]
        self.assertEqual((gap["start_ns"], gap["is_cut"]), (700_000_000, True))
        self.assertIn(
            "at least 201 ms at 700.000 ms", opening(source, "--from", "700ms")
        )

    def test_a_steady_job_gets_no_findings_and_no_tables(self) -> None:
        source = training({}).file()
        self.assertNotRegex(
            latchprof("report", source).stdout, "stands? out|Longest|Slowest"
        )
        self.assertEqual(len(report(source)["gpus"][0]["longest_gaps"]), 10)
        self.assertIn(
            "Longest GPU gaps", latchprof("report", source, "--top", 5).stdout
        )

    def test_a_stall_that_comes_all_the_time_is_listed_and_does_not_stand_out(
        self,
    ) -> None:
        source = training(dict.fromkeys(range(0, 100, 3), 300_000)).file()
        self.assertNotRegex(opening(source), "stands? out")
        text = latchprof("report", source).stdout
        self.assertEqual(
            text.split("Longest GPU gaps")[1].split("\n\n")[0].count("save_"), 3
        )


class Steps(unittest.TestCase):
    def test_a_slow_step_is_set_beside_the_usual_ones(self) -> None:
        source = training({20: 100_000}, {70: 200_000}).file()
        kernel, stall, usual, *_ = report(source)["steps"]["slowest"]
        self.assertEqual(stall["start_ns"], 1000 * start_us(20))
        self.assertEqual(
            [step["cause"] for step in (kernel, stall, usual)],
            ["in the kernel gemm", "in save_checkpoint", None],
        )
        [difference] = kernel["differences"]
        self.assertEqual((difference["excess_ns"], difference["usual_ns"]), (2e8, 8e6))
        self.assertRegex(
            opening(source),
            r"2 steps stand out\. The slowest took 210 ms at 800\.\d+ ms, where the usual "
            r"takes 10\.0 ms .* 208 ms 8\.00 ms in the kernel gemm",
        )

    def test_a_step_of_twice_the_time_stands_out_alone(self) -> None:
        self.assertIn(
            "One step stands out: 21.0 ms", opening(training({49: 11_000}).file())
        )

    def test_a_step_that_holds_up_all_ranks_is_listed_once_with_its_own_rank(
        self,
    ) -> None:
        timelines = [Timeline(rank) for rank in range(3)]
        start = 0
        for step in range(30):
            late_us = 200_000 if step == 12 else 0
            for timeline in timelines:
                own_us = late_us if timeline.rank == 1 else 0
                timeline.region(f"ProfilerStep#{step}", start, STEP_US + late_us)
                timeline.region("read_shard", start, 1000 + own_us)
                arrival = start + 1000 + own_us + LAUNCH_US
                timeline.work(ALL_REDUCE, arrival, 8000 + late_us - own_us)
            start += STEP_US + late_us
        slow = [
            row
            for row in report(job(timelines))["steps"]["slowest"]
            if row["stands_out"]
        ]
        self.assertEqual(
            [(row["rank"], row["cause"]) for row in slow], [(1, "in read_shard")]
        )
