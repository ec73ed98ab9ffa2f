"""OpenCL and OpenMP offload on the simulated GPU."""

from __future__ import annotations

import unittest

from support import PROGRAMS, RUN, TESTBED, output, scratch_directory

# Both programs add each index below 256 three times.
SUM = 3 * sum(range(256))


class OtherRuntimes(unittest.TestCase):
    def test_opencl(self) -> None:
        program = scratch_directory() / "opencl"
        output(TESTBED / "clcc", "-Wall", PROGRAMS / "opencl.c", "-o", program)
        for rocm in ("7.2", "6.3"):
            with self.subTest(rocm):
                printed = output(RUN, program, TESTBED_ROCM=rocm)
                self.assertEqual(printed, f"{SUM} on gfx942:sramecc+:xnack-\n")

    def test_openmp(self) -> None:
        program = scratch_directory() / "offload"
        output(TESTBED / "ompcc", "-Wall", PROGRAMS / "offload.c", "-o", program)
        self.assertEqual(
            output(RUN, program, TESTBED_ROCM="6.3"), f"{SUM} on the GPU\n"
        )
