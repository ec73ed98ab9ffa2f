"""Less usual ways of using a GPU: cooperative launches, and GPUs that a cgroup hides."""

import unittest

from probing import STRICT
from support import (
    TESTBED,
    Recorder,
    attached,
    calls,
    parts,
    program,
    query,
    record,
    report,
    target,
    temporary_directory,
    wait_until,
    warnings,
)

RELEASES = ["7.2", "6.3"]
GROUPS = 5


class Cooperative(unittest.TestCase):
    def test_each_launch_has_its_grid_and_its_time(self):
        for release in RELEASES:
            with self.subTest(release):
                command = TESTBED, program("cooperative.hip")
                settings = {
                    "TESTBED_ROCM": release,
                    "TESTBED_KERNEL_TIMES": "exchange=70",
                }
                run = record("-F", 0, "--", *command, stdin="launch 9", **settings)
                rows = query(run, "select name, grid_x, duration_ns from kernels")
                self.assertEqual(
                    [row[:2] for row in rows], [("exchange", GROUPS * 64)] * 9
                )
                for *_, duration_ns in rows:
                    self.assertAlmostEqual(duration_ns, 70_000, delta=500)
                self.assertEqual(warnings(run), "")

    def test_probes_by_attach_count_its_waves_and_leave_it_right(self):
        for release in RELEASES:
            command = TESTBED, program("cooperative.hip")
            with (
                self.subTest(release),
                target(*command, TESTBED_ROCM=release, **STRICT) as process,
            ):
                process.ask("launch 1")
                with attached(process, "-F", 0, "--probe", "lanes") as run:
                    process.ask("launch 4")
                process.ask("launch 2")
                self.assertEqual(report(run)["blocks"][0]["waves"], 4 * GROUPS)


class HiddenGpus(unittest.TestCase):
    def test_ranks_that_each_see_one_gpu_have_the_host_s_numbers(self):
        sysfs = str(temporary_directory())
        node = {"TESTBED_GPUS": "3", "TESTBED_SYSFS": sysfs, "LATCHPROF_SYSFS": sysfs}
        for release in RELEASES:
            # Node 0 is the CPU.
            for hidden, number in ("1,2", 1), ("0,1", 3):
                settings = {
                    **node,
                    "TESTBED_ROCM": release,
                    "TESTBED_HIDDEN_GPUS": hidden,
                }
                command = TESTBED, program("gpu.hip")
                with (
                    self.subTest(release=release, hidden=hidden),
                    Recorder("-F", 0, "--", *command, **settings) as job,
                ):
                    job.ask("launch 3")
                    # Only a process that lives shows which devices it has open.
                    wait_until(
                        lambda run=job.run: parts(run) and calls(run, "kernels"),
                        "a kernel has arrived",
                    )
                    job.input.close()
                    job.wait()
                    (gpu,) = report(job.run)["gpus"]
                    self.assertEqual((gpu["id"], gpu["name"]), (number, "gfx942"))
