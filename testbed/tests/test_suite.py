"""The suite of kernels, each of which checks itself against the CPU."""

from __future__ import annotations

import functools
import json
import unittest
from pathlib import Path

from support import HIPCC, PROGRAMS, RUN, TESTBED, attempt, output, scratch_directory


@functools.cache
def suite(target: str) -> Path:
    program = scratch_directory() / "suite"
    output(TESTBED / "kernels/build", target, program)
    return program


class Gfx942(unittest.TestCase):
    target = "gfx942"

    def run_suite(self, *kernels: str, **settings: str) -> list[str]:
        program = suite(self.target)
        return output(
            RUN, program, *kernels, TESTBED_GFX=self.target, **settings
        ).splitlines()

    def test_every_kernel_is_right_and_gives_the_same_bits_on_every_runtime(
        self,
    ) -> None:
        lines = self.run_suite()
        self.assertGreaterEqual(len(lines), 20)
        for rocm in ("6.0", "6.1", "6.3", "7.2"):
            with self.subTest(rocm):
                self.assertEqual(
                    self.run_suite(TESTBED_ROCM=rocm, TESTBED_PRIVATE_VRAM="1"), lines
                )

    def test_every_kernel_is_wrong_if_it_does_not_execute(self) -> None:
        result = attempt(
            RUN, suite(self.target), TESTBED_GFX=self.target, TESTBED_EXECUTE="0"
        )
        verdicts = {line.split()[-1] for line in result.stdout.splitlines()}
        self.assertEqual((result.returncode, verdicts), (1, {"WRONG"}))

    def test_arithmetic_on_awkward_operands_has_the_cpus_bits(self) -> None:
        program = scratch_directory() / "arithmetic"
        flags = ("-Wall", "-ffp-contract=off", f"--offload-arch={self.target}")
        output(HIPCC, *flags, PROGRAMS / "arithmetic.hip", "-o", program)
        self.assertEqual(output(RUN, program, TESTBED_GFX=self.target), "")

    def test_one_dispatch_comes_between_the_hooks(self) -> None:
        directory = scratch_directory()
        hooks, counts = directory / "hooks.so", directory / "counts"
        output("cc", "-shared", "-fPIC", PROGRAMS / "hooks.c", "-o", hooks)
        kernels = ("far_jumps", "collatz", "preloaded_gemv", "loop_to_entry")
        self.run_suite(*kernels, LD_PRELOAD=str(hooks), TESTBED_COUNTS=str(counts))
        lines = [json.loads(line) for line in counts.read_text().splitlines()]
        first_executed = {}
        for kernel in kernels:
            at = lines.index({"before": kernel})
            self.assertEqual(lines[at + 2], {"after": kernel})
            offset, waves, _ = lines[at + 1]["instructions"][0]
            first_executed[kernel] = (offset, waves // lines[at + 1]["waves"])
        start = 256 if self.target == "gfx942" else 0
        self.assertEqual(first_executed["preloaded_gemv"], (start, 1))
        self.assertEqual(first_executed["loop_to_entry"], (0, 100))


class Gfx1100(Gfx942):
    target = "gfx1100"
