"""The suite of kernels with each probe, against the executor's counts of the originals."""

import functools
import itertools
import unittest

from probing import STRICT, dispatches, instrumented
from support import (
    LATCHPROF,
    ROOT,
    TESTBED,
    new_run,
    program,
    report,
    succeed,
    temporary_directory,
)

KERNELS = ROOT / "testbed/kernels"


@functools.cache
def suite(gfx):
    """The program, its output, and by kernel what the executor counted."""
    binary, counts = (temporary_directory() / name for name in ["suite", "counts"])
    succeed(KERNELS / "build", gfx, binary)
    namer = program(str(KERNELS / "name_counts.c"), "-shared", "-fPIC")
    settings = {"TESTBED_COUNTS": str(counts), "TESTBED_ADDRESSES": "1"}
    output = succeed(
        TESTBED, binary, TESTBED_GFX=gfx, LD_PRELOAD=str(namer), **settings
    ).stdout
    pairs = itertools.pairwise(dispatches(counts))
    return binary, output, {name: own for own, name in pairs if isinstance(name, str)}


class Suite(unittest.TestCase):
    """Each kernel, probed as it is loaded and as part of an instrumented program."""

    def runs(self, probe):
        for gfx in ["gfx942", "gfx1100"]:
            binary, output, original = suite(gfx)
            self.assertGreaterEqual(len(original), 20)
            for options, command in [
                (["--probe", probe, "--allow-lower-occupancy"], binary),
                ([], instrumented(binary, probe)),
            ]:
                run = new_run()
                words = ["record", "-F", 0, "-o", run, *options, "--", TESTBED, command]
                result = succeed(LATCHPROF, *words, TESTBED_GFX=gfx, **STRICT)
                self.assertEqual(result.stdout, output)
                found = {row["kernel"]: row for row in report(run)["probes"]}
                skipped = original.keys() - {
                    name for name in found if found[name]["probe"]
                }
                # Only these have no register to spare.
                self.assertLessEqual(
                    skipped, {"all_vgprs"} if probe == "memory" else set()
                )
                for name in original.keys() - skipped:
                    yield run, found[name], original[name]

    def assert_blocks(self, probe):
        rows = functools.cache(lambda run: report(run)["blocks"])
        for run, found, original in self.runs(probe):
            counted = {
                at: (waves, lanes) for at, waves, lanes in original["instructions"]
            }
            own = [row for row in rows(run) if row["kernel"] == found["kernel"]]
            for row in own:
                waves, lanes = counted.get(row["offset"], (0, 0))
                expected = (waves, lanes if probe == "lanes" else None)
                self.assertEqual((row["waves"], row["lanes"]), expected, row)
            executed = sum(row["waves"] * row["instructions"] for row in own)
            if found["has_unprobed_calls"]:
                self.assertLess(executed, original["executed"])
            else:
                self.assertEqual(executed, original["executed"], found["kernel"])

    def test_none(self):
        for _, found, _ in self.runs("none"):
            self.assertEqual(found["probe"], "none")

    def test_blocks(self):
        self.assert_blocks("blocks")

    def test_lanes(self):
        self.assert_blocks("lanes")

    def test_waves(self):
        for _, found, original in self.runs("waves"):
            self.assertEqual(found["wave_lives"]["waves"], original["waves"])
            self.assertGreater(found["wave_lives"]["min_ns"], 0)

    def test_the_report_says_why_a_kernel_was_skipped(self):
        run, (binary, output, _) = new_run(), suite("gfx942")
        words = ["record", "-F", 0, "-o", run, "--probe", "memory", "-k", "all_vgprs"]
        self.assertEqual(
            succeed(LATCHPROF, *words, "--", TESTBED, binary).stdout, output
        )
        text = succeed(LATCHPROF, "report", run).stdout
        self.assertIn("all_vgprs was not probed: it has too few registers", text)
        self.assertNotIn("probed: all_vgprs", text)

    def test_memory(self):
        for _, found, original in self.runs("memory"):
            accesses = [
                own for own in original["accesses"] if own["space"] != "scratch"
            ]
            executions = {at: waves for at, waves, _ in original["instructions"]}
            sites = {row["offset"]: row["executions"] for row in found["accesses"]}
            expected = {
                at: executions[at] for at in (own["offset"] for own in accesses)
            }
            if found["has_unprobed_calls"]:
                self.assertLessEqual(sites.items(), expected.items())
            else:
                self.assertEqual(sites, expected, found["kernel"])
