"""Users' probes in kernels and the roofline, against the executor's counts and LLVM's listing."""

import collections
import functools
import json
import time
import unittest

from probing import STRICT, dispatches
from rewritten import Image, compiled, first, verdicts
from support import (
    LATCHPROF,
    PROGRAMS,
    TESTBED,
    attached,
    has_agent,
    latchprof,
    new_run,
    program,
    record,
    report,
    succeed,
    target,
    temporary_directory,
    warnings,
)

WAVES, THREADS, TRIPS = 4, 256, 10
# The self-test has tests of its own, and would double the time of each run.
QUICK = ["-F", 0, "--no-selftest"]


def app():
    return program("probed.hip")


def module():
    return program("probed.hip", "--offload-device-only", "--no-gpu-bundle-output")


def line_of(word):
    lines = (PROGRAMS / "probed.hip").read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.endswith(f"// {word}"))


def options(probes):
    return [word for probe in probes for word in ("-e", probe)]


def launched(probes, *orders, binary=None, **settings):
    command = [*QUICK, *options(probes), "--", TESTBED, binary or app()]
    return record(*command, stdin="\n".join(orders), **STRICT, **settings)


def results(run):
    """By probe, action and key: the value, or a histogram's hits by each bucket's least value."""
    found = collections.defaultdict(lambda: collections.defaultdict(dict))
    for row in report(run)["measures"]:
        buckets = {own["low"]: own["hits"] for own in row["buckets"] or []}
        found[row["probe"]][row["action"]][row["key"]] = buckets or row["value"]
    return found


@functools.cache
def executed():
    """For one launch of `branchy` with no probes: each mnemonic's executions, and their lanes."""
    counts = temporary_directory() / "counts"
    succeed(TESTBED, app(), stdin="launch 1", TESTBED_COUNTS=str(counts))
    (launch,) = [own for own in dispatches(counts) if own["waves"] == WAVES]
    code = Image(module(), "gfx942").code_of("branchy")
    names = {own.address - code[0].address: own.text.split()[0] for own in code}
    waves, lanes = collections.Counter(), collections.Counter()
    for offset, own_waves, own_lanes in launch["instructions"]:
        name = names[offset].removesuffix("_e32").removesuffix("_e64")
        waves[name] += own_waves
        lanes[name] += own_lanes
    return waves, lanes


def times(factor, counter):
    return {name: factor * count for name, count in counter.items()}


BY_OP = "kernel branchy op * : count by op"
LANES_BY_OP = "kernel branchy op * : sum(lanes) by op"
STORES = "kernel branchy op global_* : count, sum(bytes), hist(lanes), max(bytes) by op"
NARROW = "kernel branchy op global_* if lanes < 16 : count by lanes, kernel"
ARGUMENTS = "kernel branchy|banked entry : count, sum(lanes), max(arg1) by arg1"
WIDE_STRIDES = "kernel branchy|banked entry if arg1 > 16 : count by kernel"
LIFE = "kernel branchy entry : count, time"


class Counts(unittest.TestCase):
    def test_by_opcode(self):
        waves, _ = executed()
        few = "kernel branchy op global_store* : count"
        self.assertEqual(
            results(launched([BY_OP], "launch 3"))[BY_OP]["count"], times(3, waves)
        )
        self.assertEqual(results(launched([few], "launch 3"))[few]["count"], {None: 12})

    def assert_lanes_and_bytes(self, found, launches):
        _, lanes = executed()
        self.assertEqual(found[LANES_BY_OP]["sum(lanes)"], times(launches, lanes))
        # A quarter of the lanes store a word, and one lane of all adds to a word.
        store, add = "global_store_dword", "global_atomic_add"
        self.assertEqual(
            found[STORES],
            {
                "count": times(launches, {store: WAVES, add: 1}),
                "sum(bytes)": times(launches, {store: THREADS, add: 4}),
                "hist(lanes)": {store: {16: launches * WAVES}, add: {1: launches}},
                "max(bytes)": {store: 64, add: 4},
            },
        )

    def test_lanes_bytes_conditions_lines_and_arguments(self):
        strided = line_of("STRIDED")
        lines = f"kernel strided line probed.hip:{strided} if bytes > 64 : sum(bytes) by line"
        all_lanes = "kernel branchy op s_cbranch_execz : hist(lanes)"
        full = "kernel strided op global_load* : hist(lanes)"
        probes = [LANES_BY_OP, STORES, NARROW, ARGUMENTS, WIDE_STRIDES]
        run = launched([*probes, lines, all_lanes, full], "launch 2", "access")
        found = results(run)
        self.assert_lanes_and_bytes(found, 2)
        self.assertEqual(found[NARROW]["count"], {"1, branchy": 2})
        self.assertEqual(found[full]["hist(lanes)"], {None: {64: WAVES}})
        # Only the first wave has thread 0, and the others come to that branch with no lane.
        self.assertEqual(found[all_lanes]["hist(lanes)"][None][0], 2 * (WAVES - 1))
        ((line, loaded),) = found[lines]["sum(bytes)"].items()
        self.assertTrue(line.endswith(f"probed.hip:{strided}"), line)
        self.assertEqual(loaded, 4 * THREADS)
        self.assertEqual(
            found[ARGUMENTS],
            {
                "count": {str(TRIPS): 2 * WAVES, "32": WAVES},
                "sum(lanes)": {str(TRIPS): 2 * THREADS, "32": THREADS},
                "max(arg1)": {str(TRIPS): TRIPS, "32": 32},
            },
        )
        self.assertEqual(found[WIDE_STRIDES]["count"], {"banked": WAVES})

    def test_by_attach(self):
        with target(TESTBED, app(), **STRICT) as process:
            process.ask("launch 1")
            with attached(process, "-F", 0, *options([LANES_BY_OP, STORES])) as run:
                process.ask("launch 3")
            process.ask("launch 1")
        self.assert_lanes_and_bytes(results(run), 3)

    def test_in_an_instrumented_program(self):
        copy = temporary_directory() / "probed"
        probes = options([LANES_BY_OP, STORES])
        succeed(LATCHPROF, "instrument", app(), *probes, "-o", copy)
        run = record("-F", 0, "--", TESTBED, copy, stdin="launch 2", **STRICT)
        self.assert_lanes_and_bytes(results(run), 2)


class Times(unittest.TestCase):
    def test_a_timer_has_the_instructions_between_its_readings(self):
        """The simulated clock gains 10 ns for each instruction, so the loop's time follows from its length."""
        loop = f"kernel branchy line probed.hip:{line_of('LOOP')} : time, min(time), max(time)"
        alone = "kernel two_sided : time"
        run = launched([loop, LIFE, alone], "launch 2", "sides")
        found, rows = results(run), report(run)["measures"]
        self.assertEqual({row["hits"] for row in rows}, {2 * WAVES, 1})
        least, most = (found[loop][f"{it}(time)"][None] for it in ("min", "max"))
        self.assertGreaterEqual(least, 10 * TRIPS * 4)
        self.assertLessEqual(2 * WAVES * least, found[loop]["time"][None])
        self.assertLessEqual(found[loop]["time"][None], 2 * WAVES * most)
        self.assertLess(found[loop]["time"][None], found[LIFE]["time"][None])
        # A wave that runs alone lives for its own instructions, and the few of the timer.
        counts = temporary_directory() / "counts"
        succeed(TESTBED, app(), stdin="sides", TESTBED_COUNTS=str(counts))
        ticks = found[alone]["time"][None] / 10
        self.assertIn(ticks - dispatches(counts)[-1]["executed"], range(6))
        text = " ".join(succeed(LATCHPROF, "report", run).stdout.split())
        self.assertIn("timing disturbs what it times", text)


class Refusals(unittest.TestCase):
    def test_what_no_kernel_can_give_is_refused_before_the_program_starts(self):
        started = temporary_directory() / "started"
        for probe, words in [
            ("kernel k op globl_load* : count", "did you mean `global_load*`"),
            ("kernel k op v_add_f32_e32 : count", "did you mean `v_add_f32`"),
            ("kernel k op v_* : time", "belongs to a whole wave"),
            ("kernel k op v_* : count by arg0", "belongs to a whole wave"),
            ("kernel k entry : sum(bytes)", "belongs to an instruction"),
            ("kernel k line a.hip:1..9 : time by line", "a probe for each range"),
        ]:
            command = ["-o", new_run(), "-e", probe, "--", "touch", started]
            result = latchprof("record", *command)
            self.assertEqual(result.returncode, 2, probe)
            self.assertIn(words, " ".join(result.stderr.split()))
        self.assertFalse(started.exists())

    def test_a_program_that_has_all_its_kernels_in_it_is_searched_first(self):
        closed = program("gpu.hip")
        with target(TESTBED, closed) as process:
            for job in ["--", closed], ["-p", process.pid]:
                for probe, words in [
                    ("kernel shapd : count", "did you mean `shaped`"),
                    ("kernel shaped : count by arg9", "it has no arg9"),
                ]:
                    run = new_run()
                    result = latchprof("record", *QUICK, "-o", run, "-e", probe, *job)
                    self.assertIn(words, " ".join(result.stderr.split()))
                    self.assertEqual((result.returncode, run.exists()), (1, False))
            self.assertFalse(has_agent(process.pid))

    def test_a_program_that_looks_functions_up_may_load_any_kernel(self):
        source = temporary_directory() / "looks_up.c"
        source.write_text('void *dlsym(); int main() { dlsym(0, "hipModuleLoad"); }')
        run = record(*QUICK, "-e", "kernel saxpy : count", "--", program(source))
        self.assertEqual(len(report(run)["processes"]), 1)

    def test_a_probe_that_matches_nothing_says_why(self):
        reasons = {
            "kernel brnchy : count": "did you mean `branchy`",
            "kernel branchy op global_store_dwordx2 : count": "mean `global_store_dword",
            "kernel branchy line probd.hip:12 : count": "did you mean `probed.hip`",
            "kernel branchy line probed.hip:1..3 : count": "The nearest is from line 1",
        }
        no_argument = "kernel branchy : count by arg2"
        run = launched([*reasons, no_argument], "launch 1")
        for words in reasons.values():
            self.assertIn(words, warnings(run))
        (sites,) = report(run)["measured"]
        refusal = {"name": "branchy", "reason": "it has no arg2"}
        self.assertEqual(sites["refused"], [refusal])
        copy = temporary_directory() / "copy"
        result = latchprof("instrument", module(), *options(reasons), "-o", copy)
        self.assertIn("did you mean `branchy`", " ".join(result.stderr.split()))
        self.assertEqual((result.returncode, copy.exists()), (1, False))


class Checker(unittest.TestCase):
    PROBES = (
        ["kernel . op global_* : count", "kernel . entry : count"],
        ["kernel . op * : hist(lanes)", "kernel . entry : hist(time) by arg0"],
        ["kernel . line rewritten.cl:14..99 : time, count"],
    )

    def rewritten(self, original, probes):
        path = temporary_directory() / "probed.co"
        command = ["instrument", original, *options(probes), "-o", path]
        printed = succeed(LATCHPROF, *command, "--format", "json").stdout
        kernels = json.loads(printed)["kernels"]
        return path, sum(own["status"] == "instrumented" for own in kernels)

    def test_it_confirms_each_kind_of_code(self):
        for gpu in ["gfx908", "gfx942", "gfx1030", "gfx1100", "gfx1201"]:
            with self.subTest(gpu):
                original = compiled(gpu, "-DSHORT", "-g")
                paths, counts = zip(
                    *(self.rewritten(original, it) for it in self.PROBES)
                )
                for verdict, count in zip(verdicts(original, *paths), counts):
                    self.assertEqual(
                        (verdict["faults"], verdict["confirmed"]), ([], count)
                    )
                    self.assertGreaterEqual(count, 3)

    def test_it_finds_a_load_from_beyond_the_arguments(self):
        original = compiled("gfx942", "-DSHORT", "-g")
        path, _ = self.rewritten(original, ["kernel looks_up : count by arg0"])
        image = Image(path, "gfx942")
        image.add(first(image.code_of("looks_up"), "s_load_dword ").address + 4, 4096)
        [verdict] = verdicts(original, image.saved())
        self.assertRegex(
            "".join(verdict["faults"]), "s_load_dword .* is not understood"
        )


class Roofline(unittest.TestCase):
    def test_times_are_of_launches_without_probes_and_the_cost_is_measured(self):
        """A simulated kernel takes 2 us, and here 100 ns more for each instruction that it executes."""
        counts = temporary_directory() / "counts"
        settings = {"TESTBED_INSTRUCTION_NS": "100", "TESTBED_COUNTS": str(counts)}
        with target(TESTBED, app(), **settings, **STRICT) as process:
            process.ask("launch 1")
            with attached(process, *QUICK, "--roofline") as run:
                process.ask("start")
                time.sleep(1.5)
                process.ask("stop")
            process.ask("launch 1")
        own = [it for it in dispatches(counts) if it["waves"] == WAVES]
        own = [it for it in own if it["descriptor"] == own[0]["descriptor"]]
        plain, probed = sorted({it["executed"] for it in own})
        self.assertEqual(own[-1]["executed"], plain)
        plain_ns, probed_ns = (2000 + 100 * it for it in (plain, probed))
        (work,) = report(run)["probed_work"]
        for side, each_ns in [("unprobed", plain_ns), ("probed", probed_ns)]:
            self.assertGreater(work[side]["launches"], 0, work)
            self.assertEqual(work[side]["total_ns"], work[side]["launches"] * each_ns)
        self.assertAlmostEqual(work["cost"], probed_ns / plain_ns)
        launches, counted = sum(it["executed"] == probed for it in own), work["counted"]
        self.assertEqual(counted["waves"], launches * WAVES)
        self.assertEqual(counted["vector_bytes"], launches * (THREADS + 4))
        each = THREADS + 4 + counted["scalar_bytes"] / launches
        self.assertAlmostEqual(work["bytes_per_second"] * plain_ns / 1e9, each)
        text = " ".join(succeed(LATCHPROF, "report", run).stdout.split())
        self.assertIn("know nothing of caches", text)

    def test_ranks_add_up_and_one_launch_gives_no_rate(self):
        run, probe = new_run(), "kernel branchy : count by rank"
        for rank in range(2):
            command = [
                "-o",
                run,
                *QUICK,
                "--roofline",
                "-e",
                probe,
                "--",
                TESTBED,
                app(),
            ]
            place = {"OMPI_COMM_WORLD_RANK": str(rank), "OMPI_COMM_WORLD_SIZE": "2"}
            succeed(LATCHPROF, "record", *command, stdin="launch 1", **place)
        self.assertEqual(results(run)[probe]["count"], {"0": WAVES, "1": WAVES})
        (work,) = report(run)["probed_work"]
        self.assertEqual(work["counted"]["vector_bytes"], 2 * (THREADS + 4))
        self.assertEqual((work["bytes_per_second"], work["cost"]), (None, None))
        self.assertIn("record for longer", work["reason"])
