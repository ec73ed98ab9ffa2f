"""A report names the ranks for which the others wait, and no others."""

import json
import random
import unittest

from support import LATCHPROF, latchprof, new_run, program, report, succeed, tool
from test_ranks import MPI, WITH_MPI, mpirun
from timelines import ALL_REDUCE, Timeline, job, opening
from traces import SHARED, needs_shared

RANKS, STEPS, WORK_US, TRANSFER_US = 4, 24, 10_000, 500


def training(phases, clocks_apart_us=0, collective=ALL_REDUCE):
    """Steps in which each of `phases` ends in a collective that no rank leaves before the last came.

    A phase gives, from a rank and a step, the host's time in `load_batch` and the time of `gemm`.
    """
    epoch = Timeline().epoch
    timelines = [
        Timeline(rank, epoch + rank * clocks_apart_us) for rank in range(RANKS)
    ]
    now = 0
    for step in range(STEPS):
        for phase in phases:
            arrivals = []
            for timeline in timelines:
                host_us, kernel_us = phase(timeline.rank, step)
                timeline.region("load_batch", now, host_us)
                timeline.work("gemm", now + host_us + 10, kernel_us)
                arrivals.append(now + host_us + 20 + kernel_us)
            now = max(arrivals) + TRANSFER_US
            for timeline, arrival in zip(timelines, arrivals):
                timeline.work(collective, arrival, now - arrival)
    return timelines


def slow_kernel(ranks, extra_us):
    return lambda rank, _: (100, WORK_US + extra_us * (rank in ranks))


def causes(delay):
    return [(cause["kind"], cause["name"]) for cause in delay["causes"]]


class Named(unittest.TestCase):
    def test_a_rank_with_a_slow_kernel(self):
        for collective in ALL_REDUCE, "void aiter::cross_device_reduce_1stage<half>()":
            source = job(training([slow_kernel([3], 6000)], collective=collective))
            found = report(source)
            straggler = found["straggler"]
            self.assertEqual(found["delays"], [straggler])
            self.assertEqual((straggler["ranks"], straggler["measure"]), ([3], "gpu"))
            self.assertAlmostEqual(straggler["max_over_mean"], 16 / 11.5)
            self.assertEqual(straggler["late_ns"], STEPS * 6_000_000)
            self.assertEqual(straggler["collectives"], STEPS)
            self.assertEqual(causes(straggler), [("kernel", "gemm")])
            self.assertIn("Rank 3 is the straggler: 384 ms in kernels", opening(source))

    def test_a_rank_that_is_late_on_the_host_whatever_its_clock(self):
        def phase(rank, _):
            return 100 + 7000 * (rank == 1), WORK_US

        for clocks_apart_us in 0, 3_000_000:
            source = job(training([phase], clocks_apart_us))
            found = report(source)
            self.assertEqual(len({rank["gpu_ns"] for rank in found["ranks"]}), 1)
            straggler = found["straggler"]
            self.assertEqual(straggler["ranks"], [1])
            self.assertEqual(straggler["late_ns"], STEPS * 7_000_000)
            self.assertEqual(causes(straggler), [("region", "load_batch")])
            self.assertRegex(opening(source), "7.00 ms late on average.* in load_batch")

    def test_ranks_with_equal_totals_that_are_late_in_different_phases(self):
        source = job(training([slow_kernel([0, 1], 9000), slow_kernel([2, 3], 9000)]))
        found = report(source)
        self.assertEqual(len({rank["gpu_ns"] for rank in found["ranks"]}), 1)
        delays = found["delays"]
        self.assertCountEqual([sorted(d["ranks"]) for d in delays], [[0, 1], [2, 3]])
        for delay in delays:
            self.assertEqual((delay["measure"], delay["collectives"]), ("phase", STEPS))
            self.assertEqual(delay["late_ns"], STEPS * 9_000_000)
        self.assertIn("stragglers in 2 phases", opening(source))

    def test_a_rank_that_is_late_for_one_stretch_of_the_run(self):
        def phase(rank, step):
            return 100, WORK_US * (3 if rank == 2 and step >= 18 else 1)

        straggler = report(job(training([phase])))["straggler"]
        self.assertEqual((straggler["ranks"], straggler["measure"]), ([2], "phase"))
        self.assertEqual(straggler["late_ns"], 6 * 2 * WORK_US * 1000)

    def test_traces_that_begin_and_end_at_different_steps(self):
        timelines = training([slow_kernel([3], 6000)])
        per_step = len(timelines[0].events) // STEPS
        del timelines[0].events[: 2 * per_step], timelines[1].events[-3 * per_step :]
        straggler = report(job(timelines))["straggler"]
        self.assertEqual(
            (straggler["ranks"], straggler["collectives"]), ([3], STEPS - 5)
        )
        self.assertEqual(straggler["late_ns"], (STEPS - 5) * 6_000_000)

    def test_collectives_with_no_work_before_them_make_no_phase_of_the_rest(self):
        def slow_host(rank, _):
            return 100 + 7000 * (rank == 1), WORK_US

        source = job(training([slow_host, lambda *_: (1, 10), lambda *_: (1, 10)]))
        self.assertEqual(
            report(source)["straggler"]["measure"], "outside_communication"
        )
        self.assertIn("Rank 1 is the straggler:", opening(source))


class NotNamed(unittest.TestCase):
    def test_jitter_makes_no_straggler(self):
        for seed in range(20):
            noise = random.Random(seed)

            def phase(*_, noise=noise):
                return noise.randrange(2000), round(
                    WORK_US * noise.lognormvariate(0, 0.2)
                )

            self.assertEqual(report(job(training([phase])))["delays"], [], seed)

    def test_ranks_in_step_are_said_to_wait_little(self):
        source = job(training([slow_kernel([], 0)]))
        self.assertEqual(report(source)["waiting_share"], 0)
        self.assertIn("wait for each other for only 0.0%", opening(source))

    def test_ranks_that_are_late_at_random_are_not_called_even(self):
        for seed in range(20):
            late = random.Random(seed).sample([*range(RANKS)] * (STEPS // RANKS), STEPS)

            def phase(rank, step, late=late):
                return 100, WORK_US * (1 + (rank == late[step]))

            source = job(training([phase]))
            found = report(source)
            self.assertEqual(found["delays"], [], seed)
            # Three ranks of four wait for 10 ms in each step of 20.62 ms.
            right = 0.75 * 10 / 20.62
            self.assertAlmostEqual(found["waiting_share"], right, delta=0.005)
        self.assertIn("no rank stands out as the cause", opening(source))

    def test_equal_totals_alone_prove_nothing(self):
        timelines = [Timeline(rank) for rank in range(RANKS)]
        for timeline in timelines:
            timeline.work("gemm", 10, WORK_US)
        source = job(timelines)
        self.assertIsNone(report(source)["waiting_share"])
        self.assertIn("cannot tell who waited for whom", opening(source))

    def test_a_little_more_work_for_which_nobody_waits(self):
        def phase(rank, _):
            return (100, WORK_US + 2500) if rank == 0 else (2600, WORK_US)

        found = report(job(training([phase])))
        self.assertAlmostEqual(found["imbalance"][0]["max_over_mean"], 12.5 / 10.625)
        self.assertEqual(found["delays"], [])


class Unsure(unittest.TestCase):
    def test_collectives_that_do_not_pair_up(self):
        timelines = training([slow_kernel([], 0)])
        for event in timelines[0].events:
            event["ts"] += 3000 * (event["name"] == ALL_REDUCE)
        source = job(timelines)
        self.assertIsNone(report(source)["straggler"])
        self.assertIn(
            "unsure, because their collectives do not pair up", opening(source)
        )

    def test_lost_events_keep_a_straggler_out_of_the_opening(self):
        run = new_run()
        source = job(training([slow_kernel([3], 6000)]))
        succeed(LATCHPROF, "export", source, "--to", "run", "-o", run)
        self.assertEqual(report(run)["straggler"]["rank"], 3)
        path = next(run.glob("parts/*.json"))
        path.write_text(json.dumps(json.loads(path.read_text()) | {"lost_events": 50}))

        found = report(run)
        self.assertIsNone(found["straggler"])
        self.assertEqual(
            [(d["rank"], d["doubt"]) for d in found["delays"]], [(3, "lost_events")]
        )
        self.assertNotIn("straggler", opening(run))
        self.assertIn(
            "Unsure, because events were lost: rank 3", latchprof("report", run).stdout
        )

    @needs_shared
    def test_real_traces_that_keep_different_collectives_of_each_rank(self):
        # Rank 1 has 62 ms more of kernels there, but rank 0 waited only 17 ms longer.
        found = report(SHARED / "traces/pytorch-two-ranks")
        self.assertIsNone(found["straggler"])
        self.assertEqual([d["doubt"] for d in found["delays"]], ["unmatched_waits"])


class OpenMpi(unittest.TestCase):
    def record(self, pattern):
        tool(MPI / "bin/mpirun")
        app, run = program("late_ranks.c", *WITH_MPI), new_run()
        succeed(*mpirun(LATCHPROF, "record", "-o", run, "--", app, pattern, ranks=2))
        return run

    def test_each_phase_has_its_rank_and_its_function(self):
        delays = {d["collective"]: d for d in report(self.record("phases"))["delays"]}
        right = {"MPI_Barrier": (0, "fluid"), "MPI_Allreduce": (1, "chemistry")}
        self.assertEqual(delays.keys(), right.keys())
        for call, (rank, function) in right.items():
            self.assertEqual(delays[call]["ranks"], [rank])
            self.assertIn(("function", function), causes(delays[call]))

    def test_a_rank_that_sleeps_has_the_line_at_which_it_does(self):
        self.assertRegex(
            opening(self.record("sleeps")),
            r"Rank 1 is the straggler.* more waiting in await_input at late_ranks\.c:39",
        )

    def test_ranks_that_take_turns_to_wait_for_messages_are_not_called_even(self):
        run = self.record("turns")
        found = report(run)
        self.assertEqual((found["straggler"], found["waiting_share"]), (None, None))
        self.assertRegex(opening(run), r"spend [4-7]\d\.\d% of the time in MPI")
