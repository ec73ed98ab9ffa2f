"""Probes in running programs, against counts known by construction."""

import itertools
import json
import signal
import time
import unittest
import zlib
from unittest import mock

from probing import STRICT, dispatches, instrumented
from support import (
    LATCHPROF,
    PROGRAMS,
    ROOT,
    TESTBED,
    Recorder,
    attached,
    latchprof,
    measured,
    new_run,
    program,
    query,
    record,
    report,
    status_field,
    succeed,
    target,
    temporary_directory,
    wait_for_quiet_agent,
    warnings,
)

PROBES = ["none", "blocks", "lanes", "waves", "memory"]
WAVES, TRIPS = 4, 10


def app():
    return program("probed.hip")


def module():
    return program("probed.hip", "--offload-device-only", "--no-gpu-bundle-output")


def line_of(word):
    lines = (PROGRAMS / "probed.hip").read_text().splitlines()
    number = next(n for n, line in enumerate(lines, 1) if line.endswith(f"// {word}"))
    return f"probed.hip:{number}"


def launched(probe, *orders, options=(), binary=None, **settings):
    options = [*(["--probe", probe] if probe else []), *options]
    command = [TESTBED, binary or app()]
    orders = "\n".join(orders)
    return record("-F", 0, *options, "--", *command, stdin=orders, **STRICT, **settings)


def probed(run, kernel):
    return next(row for row in report(run)["probes"] if row["kernel"] == kernel)


def blocks(run, kernel="branchy"):
    return [row for row in report(run)["blocks"] if row["kernel"] == kernel]


class Counts(unittest.TestCase):
    def assert_exact(self, run, launches):
        found = blocks(run)
        self.assertEqual(found[0]["offset"], 0)
        self.assertEqual(found[0]["waves"], launches * WAVES)
        (loop,) = probed(run, "branchy")["loops"]
        self.assertEqual(loop["passes"], launches * WAVES * TRIPS)
        # A quarter of the lanes take the branch, and one of all adds to the variable.
        lanes = {row["lanes"] for row in found}
        self.assertLessEqual({256 * launches, 64 * launches, launches}, lanes)

    def test_by_launch(self):
        for rocm in ["7.2", "6.3", "6.1", "6.0"]:
            with self.subTest(rocm):
                run = launched("lanes", "launch 7", TESTBED_ROCM=rocm)
                self.assert_exact(run, 7)
                (kernel,) = [k for k in report(run)["kernels"] if k["probe"]]
                self.assertEqual((kernel["name"], kernel["calls"]), ("branchy", 7))

    def test_by_attach_and_the_original_runs_afterwards(self):
        counts = temporary_directory() / "counts"
        with target(TESTBED, app(), TESTBED_COUNTS=str(counts), **STRICT) as process:
            process.ask("launch 1")
            (original,) = [d for d in dispatches(counts) if d["waves"] == WAVES]
            for launches in [3, 5]:
                with attached(process, "-F", 0, "--probe", "lanes", "-k", "bra") as run:
                    process.ask(f"launch {launches}")
                self.assert_exact(run, launches)
                self.assertIn("ran without probes", warnings(run))
            process.ask("launch 1")
        own = [
            d for d in dispatches(counts) if d["descriptor"] == original["descriptor"]
        ]
        self.assertEqual([d == original for d in own], [True] + 8 * [False] + [True])

    def test_kernels_that_are_queued_at_the_exit(self):
        self.assert_exact(launched("lanes", "launch 1", "leave 10"), 11)

    def test_the_agent_restores_the_kernels_of_a_recorder_that_died(self):
        counts = temporary_directory() / "counts"
        with target(TESTBED, app(), TESTBED_COUNTS=str(counts), **STRICT) as process:
            process.ask("launch 1")
            with Recorder("-p", process.pid, "-F", 0, "--probe", "memory") as recorder:
                recorder.expect("Attached")
                process.ask("launch 1")
                recorder.popen.send_signal(signal.SIGKILL)
            wait_for_quiet_agent(process)
            process.ask("launch 1")
        before, during, after = [d for d in dispatches(counts) if d["waves"] == WAVES]
        self.assertGreater(during["executed"], before["executed"])
        self.assertEqual(after, before)

    def test_code_that_is_loaded_later_and_unloaded(self):
        orders = ["load", "module 2", "unload", "load", "module 1"]
        self.assert_exact(launched("lanes", *orders, MODULE=str(module())), 3)

    def test_code_whose_file_was_freed_before_the_attach(self):
        with target(TESTBED, app(), MODULE=str(module()), **STRICT) as process:
            process.ask("load")
            process.ask("module 1")
            with attached(process, "-F", 0, "--probe", "lanes") as run:
                process.ask("module 6")
        self.assert_exact(run, 6)

    def test_an_instrumented_program_is_collected(self):
        copy = instrumented(app(), "lanes")
        self.assert_exact(launched(None, "launch 2", binary=copy), 2)
        with target(TESTBED, copy, **STRICT) as process:
            process.ask("launch 9")
            with attached(process, "-F", 0) as run:
                process.ask("launch 4")
        self.assert_exact(run, 4)

    @measured
    def test_forty_cycles_leave_a_busy_program_right_and_no_larger(self):
        with target(TESTBED, app(), **STRICT) as process:
            process.ask("launch 1")
            process.ask("start")
            sizes, waves = [], 0
            for cycle in range(40):
                probe = PROBES[cycle % len(PROBES)]
                # Each probe passes its self-test in the first round, which takes most of the time.
                options = ["--no-selftest"] if cycle >= len(PROBES) else []
                options += ["-F", 0, "-d", "10ms", "--probe", probe]
                run = record("-p", process.pid, *options)
                waves += sum(row["waves"] for row in blocks(run)[:1])
                sizes.append(int(status_field(process.pid, "RssAnon")))
            self.assertGreater(int(process.ask("stop")), 100)
        self.assertGreater(waves, 0)
        # A leak grows at every cycle. The heap may also take one step, whenever it fills.
        steps = [after - before for before, after in itertools.pairwise(sizes[19:])]
        self.assertLess(sum(steps) - max(steps), 512, sizes)
        self.assertLess(max(steps), 4096, sizes)


class Harmless(unittest.TestCase):
    STEP = ("load", "module 1", "unload")

    def seconds_for_steps(self, process, count):
        began = time.monotonic()
        for order in count * self.STEP:
            process.ask(order)
        return time.monotonic() - began

    @measured
    def test_a_stopped_recorder_costs_a_fifth_of_a_second_in_all(self):
        with target(TESTBED, app(), MODULE=str(module()), **STRICT) as process:
            self.seconds_for_steps(process, 1)
            alone = self.seconds_for_steps(process, 10)
            with Recorder("-p", process.pid, "-F", 0, "--probe", "lanes") as recorder:
                recorder.expect("Attached")
                process.ask("load")
                recorder.popen.send_signal(signal.SIGSTOP)
                process.ask("unload")
                # The load of other tests makes the steps themselves vary.
                self.assertLess(self.seconds_for_steps(process, 10), 2 * alone + 0.3)
                # This copy may be where the one that the recorder knows of was.
                process.ask("load")
                recorder.popen.send_signal(signal.SIGCONT)
                time.sleep(1)
                process.ask("module 3")
                recorder.popen.terminate()
                recorder.wait()
        self.assertEqual(blocks(recorder.run)[0]["waves"], 3 * WAVES)
        self.assertIn("stopped or starved", warnings(recorder.run))

    def test_a_recorder_that_is_stopped_at_any_point_harms_no_reloaded_code(self):
        with target(TESTBED, app(), MODULE=str(module()), **STRICT) as process:
            self.seconds_for_steps(process, 1)
            with Recorder("-p", process.pid, "-F", 0, "--probe", "memory") as recorder:
                recorder.expect("Attached")
                for turn in range(40):
                    process.send("load")
                    time.sleep(turn / 2000)
                    recorder.popen.send_signal(signal.SIGSTOP)
                    process.expect("done")
                    for order in "unload", "load":
                        process.ask(order)
                    recorder.popen.send_signal(signal.SIGCONT)
                    for order in "module 5", "unload":
                        process.ask(order)
                recorder.popen.terminate()
                recorder.wait()

    def test_occupancy_is_lowered_only_if_allowed_and_never_a_cooperative_kernel_s(
        self,
    ):
        binary = program("crowded.hip")
        run = launched("memory", binary=binary)
        self.assertRegex(
            probed(run, "plain")["reason"] or "", "from 8 waves to 7.*--allow"
        )
        run = launched("memory", binary=binary, options=["--allow-lower-occupancy"])
        self.assertEqual(probed(run, "plain")["accesses"][0]["executions"], 1)
        self.assertIn("launched cooperatively", probed(run, "cooperative")["reason"])
        run = launched("blocks", binary=binary)
        self.assertEqual(blocks(run, "cooperative")[0]["waves"], 1)

    def test_a_descriptor_is_not_written_byte_by_byte(self):
        counts = temporary_directory() / "counts"
        launched(
            "blocks", "launch 1", TESTBED_COUNTS=str(counts), TESTBED_ADDRESSES="1"
        )
        every = dispatches(counts)
        entry = (
            next(
                d["descriptor"]
                for d in every
                if d["waves"] == WAVES and d["executed"] > 200
            )
            + 16
        )
        touched = {
            address - entry
            for dispatch in every
            for access in dispatch["accesses"]
            for address in access["addresses"]
        }
        self.assertEqual(touched & set(range(8)), {0, 4})


class OnRocm63(unittest.TestCase):
    """What depends on how the runtime loads and frees code, again on the older release."""

    assert_exact = Counts.assert_exact
    test_attach = Counts.test_by_attach_and_the_original_runs_afterwards
    test_exit = Counts.test_kernels_that_are_queued_at_the_exit
    test_dead_recorder = (
        Counts.test_the_agent_restores_the_kernels_of_a_recorder_that_died
    )
    test_unloading = Counts.test_code_that_is_loaded_later_and_unloaded
    test_freed_file = Counts.test_code_whose_file_was_freed_before_the_attach
    test_instrumented = Counts.test_an_instrumented_program_is_collected
    test_stopped_recorder = (
        Harmless.test_a_recorder_that_is_stopped_at_any_point_harms_no_reloaded_code
    )
    STEP, seconds_for_steps = Harmless.STEP, Harmless.seconds_for_steps

    def setUp(self):
        settings = mock.patch.dict(STRICT, TESTBED_ROCM="6.3")
        settings.start()
        self.addCleanup(settings.stop)


class Report(unittest.TestCase):
    def test_the_loop_and_the_divergent_branch_have_their_lines(self):
        run = launched("lanes", "launch 1")
        found = probed(run, "branchy")
        self.assertTrue(found["loops"][0]["source"].endswith(line_of("LOOP")))
        worst = found["branches"][0]
        self.assertTrue(worst["source"].endswith(line_of("BRANCH")), worst)
        self.assertEqual((worst["lanes_before"], worst["lanes_after"]), (64, 16))
        self.assertEqual(len(found["branches"]), 2)
        table = latchprof("report", run, "--format", "csv").stdout
        self.assertRegex(table, r'(?m)^"kernel","branchy",.*,"lanes"$')
        for form in ["text", "markdown"]:
            text = latchprof("report", run, "--format", form).stdout
            self.assertIn(line_of("BRANCH"), text)
            self.assertRegex(text, r"probed: `?branchy")

    def test_lanes_that_leave_a_loop_together_do_not_diverge(self):
        for passes in "1", "5":
            run = launched("lanes", passes, binary=program("uniform_loop.hip"))
            self.assertEqual(probed(run, "bump")["branches"], [])

    def test_two_sides_are_one_branch_and_no_loop(self):
        found = probed(launched("lanes", "sides"), "two_sided")
        lanes = [(row["lanes_before"], row["lanes_after"]) for row in found["branches"]]
        self.assertEqual(lanes[0][0], 64)
        self.assertNotIn((48, 16), lanes)
        binary = program("probed.hip", "--offload-arch=gfx1100")
        run = launched("lanes", "sides", binary=binary, TESTBED_GFX="gfx1100")
        self.assertEqual(probed(run, "two_sided")["loops"], [])

    def test_a_strided_access_and_a_bank_conflict_have_their_lines(self):
        run = launched("memory", "access")
        self.assertEqual(report(run)["probes"][0]["kernel"], "strided")
        # Each lane has a sector of its own, and eight words of each 32 lanes share a bank.
        for kernel, word, each in [
            ("strided", "STRIDED", (64, 4)),
            ("banked", "CONFLICT", (16, 2)),
        ]:
            worst = probed(run, kernel)["accesses"][0]
            self.assertTrue(worst["source"].endswith(line_of(word)), worst)
            costs = worst["transactions"], worst["least_transactions"]
            self.assertEqual(costs, (WAVES * each[0], WAVES * each[1]))

    def test_a_full_buffer_drops_and_counts(self):
        groups = 7500
        run = launched("memory", f"flood {groups}")
        kept = sum(row["executions"] for row in probed(run, "strided")["accesses"])
        self.assertEqual(kept + report(run)["lost_events"], groups * WAVES * 2)
        self.assertIn("was full", warnings(run))

    def test_counts_that_may_have_wrapped_are_left_out(self):
        run = launched("blocks", "launch 1")
        self.assertNotEqual(blocks(run), [])
        for path in run.glob("kernels/*/*.parquet"):
            rows = f"read_parquet('{path}', hive_partitioning = false)"
            longer = f"select * replace (4300000000 as duration_ns) from {rows}"
            query(
                run,
                f"copy ({longer}) to '{path}.new' (compression uncompressed, format parquet)",
            )
            path.with_name(f"{path.name}.new").rename(path)
            part_file = run / f"parts/{path.parent.name.removeprefix('part=')}.json"
            part = json.loads(part_file.read_text())
            for entry in part["files"]["kernels"]:
                if entry[0] == int(path.stem):
                    entry[1] = zlib.crc32(path.read_bytes())
            part_file.write_text(json.dumps(part))
        self.assertEqual(blocks(run), [])
        self.assertIn("can wrap at 2^32", warnings(run))

    def test_only_the_chosen_kernels_are_probed(self):
        run = launched("blocks", "launch 1", "access", options=["-k", "^str"])
        self.assertEqual([row["kernel"] for row in report(run)["probes"]], ["strided"])
        run = launched("blocks", "launch 1", options=["-k", "nothing"])
        self.assertIn("No kernel was probed", warnings(run))

    def test_times_with_probes_are_not_compared_and_their_figures_are(self):
        plain, one = launched(None, "launch 30"), launched("lanes", "launch 30")
        other = launched("lanes", "launch 30", binary=program("probed.hip", "-O1"))

        def rows(*runs):
            result = succeed(LATCHPROF, "compare", *runs, "--format", "json")
            return {row["name"]: row for row in json.loads(result.stdout)["rows"]}

        (against,) = rows(plain, one)["branchy"]["against"]
        self.assertEqual(against["verdict"], "unsure")
        self.assertIsNone(against["change_percent"])
        row = rows(one, other)["probe.instructions"]
        for run, value in [(one, row["baseline"]), (other, row["against"][0])]:
            executed = sum(own["waves"] * own["instructions"] for own in blocks(run))
            self.assertAlmostEqual(value["value"], executed / (30 * WAVES))

    def test_a_stored_run_of_the_first_format(self):
        # `launch 2` with lanes, `access` with memory, and `flood 3` with waves.
        run = ROOT / "tests/fixtures/probes-1"
        self.assertEqual(
            probed(run, "branchy")["loops"][0]["passes"], 2 * WAVES * TRIPS
        )
        self.assertEqual(
            probed(run, "banked")["accesses"][0]["transactions"], 16 * WAVES
        )
        self.assertEqual(probed(run, "strided")["wave_lives"]["waves"], 3 * WAVES)

    def test_results_survive_a_conversion(self):
        run, copy = launched("lanes", "launch 1"), new_run()
        succeed(LATCHPROF, "export", run, "--to", "run", "-o", copy)
        self.assertEqual(report(copy)["probes"], report(run)["probes"])
