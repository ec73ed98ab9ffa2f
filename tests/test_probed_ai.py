"""The suite of AI kernels on each GPU that executes: against the CPU, and then under probes."""

import collections
import functools
import itertools
import unittest

from probing import STRICT, dispatches
from support import (
    LATCHPROF,
    ROOT,
    TESTBED,
    attempt,
    new_run,
    program,
    record,
    report,
    succeed,
    temporary_directory,
)

KERNELS = ROOT / "testbed/kernels"
GEMM_FLOPS = 2 * 32 * 48 * 64


@functools.cache
def suite(gfx):
    """The program, its output, and by kernel what the executor counted."""
    binary, counts = (temporary_directory() / name for name in ["suite", "counts"])
    succeed(KERNELS / "ai/build", gfx, binary)
    namer = program(str(KERNELS / "name_counts.c"), "-shared", "-fPIC")
    output = succeed(
        TESTBED,
        binary,
        TESTBED_GFX=gfx,
        TESTBED_EXECUTE="1",
        TESTBED_COUNTS=str(counts),
        TESTBED_ADDRESSES="1",
        LD_PRELOAD=str(namer),
    ).stdout
    pairs = itertools.pairwise(dispatches(counts))
    return binary, output, {name: own for own, name in pairs if isinstance(name, str)}


class Answers(unittest.TestCase):
    def test_every_kernel_is_wrong_if_it_does_not_execute(self):
        binary, _, original = suite("gfx942")
        result = attempt(TESTBED, binary, TESTBED_EXECUTE="0")
        self.assertEqual(result.stdout.count("WRONG"), len(original))


class Gfx942(unittest.TestCase):
    gfx = "gfx942"
    kernels = 11

    def probed(self, probe, *more):
        """The report of a run with the probe, which has to leave every result as it was."""
        (binary, output, original), run = suite(self.gfx), new_run()
        options = [
            "-F",
            0,
            "-o",
            run,
            *(more or ["--probe", probe]),
            "--allow-lower-occupancy",
        ]
        # The self-test has tests of its own, and would double the time of each run.
        options.append("--no-selftest")
        settings = {"TESTBED_GFX": self.gfx, "TESTBED_EXECUTE": "1", **STRICT}
        result = succeed(
            LATCHPROF, "record", *options, "--", TESTBED, binary, **settings
        )
        self.assertEqual(result.stdout, output)
        tables = report(run)
        probes = {row["kernel"]: row["probe"] for row in tables["probes"]}
        self.assertLessEqual(dict.fromkeys(original, probe).items(), probes.items())
        return tables, original

    def assert_blocks(self, probe):
        tables, original = self.probed(probe)
        for kernel, counts in original.items():
            counted = {
                at: (waves, lanes) for at, waves, lanes in counts["instructions"]
            }
            own = [row for row in tables["blocks"] if row["kernel"] == kernel]
            for row in own:
                waves, lanes = counted.get(row["offset"], (0, 0))
                expected = (waves, lanes if probe == "lanes" else None)
                self.assertEqual((row["waves"], row["lanes"]), expected, row)
            executed = sum(row["waves"] * row["instructions"] for row in own)
            self.assertEqual(executed, counts["executed"], kernel)

    def test_each_kernel_agrees_with_the_cpu(self):
        _, output, _ = suite(self.gfx)
        self.assertEqual(len(output.splitlines()), self.kernels)
        self.assertNotIn("WRONG", output)

    def test_blocks(self):
        self.assert_blocks("blocks")

    def test_lanes(self):
        self.assert_blocks("lanes")

    def test_a_gemm_has_2mnk_flops(self):
        probe = "kernel . op * : count, sum(flops) by kernel"
        tables, original = self.probed("custom", "-e", probe)
        found = {
            (row["action"], row["key"]): row["value"] for row in tables["measures"]
        }
        for kernel, counts in original.items():
            self.assertEqual(found["count", kernel], counts["executed"], kernel)
            if kernel.startswith("gemm_"):
                self.assertEqual(found["sum(flops)", kernel], GEMM_FLOPS, kernel)

    def test_memory(self):
        tables, original = self.probed("memory")
        found = {row["kernel"]: row["accesses"] for row in tables["probes"]}
        for kernel, counts in original.items():
            executions = {at: waves for at, waves, _ in counts["instructions"]}
            sites = {own["offset"] for own in counts["accesses"]}
            self.assertEqual(
                {row["offset"]: row["executions"] for row in found[kernel]},
                {at: executions[at] for at in sites},
                kernel,
            )
            # No access here crosses a sector, and the executor lists no lane outside its buffer.
            sectors = collections.Counter()
            for own in counts["accesses"]:
                sectors[own["offset"]] += len({at // 64 for at in own["addresses"]})
            for row in found[kernel]:
                if row["space"] == "memory":
                    self.assertEqual(row["transactions"], sectors[row["offset"]], row)


class Roofline(unittest.TestCase):
    def test_flops_have_their_precision(self):
        for gfx in ["gfx942", "gfx1100"]:
            options = [
                "-F",
                0,
                "--roofline",
                "--no-selftest",
                "--allow-lower-occupancy",
            ]
            run = record(*options, "--", TESTBED, suite(gfx)[0], TESTBED_GFX=gfx)
            found = {
                row["kernel"]: row["counted"] for row in report(run)["probed_work"]
            }
            precisions = {"plain": "f32", "packed": "f16", "dot": "f16"}
            precisions |= {
                f"matrix_{it}": f"matrix {it}" for it in ["f16", "bf16", "i8"]
            }
            for kind, precision in precisions.items():
                counted = found[f"gemm_{kind}"]
                self.assertEqual(counted["by_precision"], {precision: GEMM_FLOPS})
            # Each work-item loads 64 halves of each factor, and stores a float.
            self.assertEqual(found["gemm_plain"]["vector_bytes"], 32 * 48 * 260)


class Gfx908(Gfx942):
    gfx = "gfx908"


class Gfx90a(Gfx942):
    gfx = "gfx90a"


class Gfx950(Gfx942):
    gfx = "gfx950"
    kernels = 3


class Gfx1100(Gfx942):
    gfx = "gfx1100"


class Gfx1201(Gfx942):
    gfx = "gfx1201"
