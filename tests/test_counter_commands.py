"""The counters of `latchprof rocprofv3` and `latchprof rocprof-compute profile`, on the testbed."""

import csv
import re
import unittest
from collections import Counter

from support import (
    LATCHPROF,
    Process,
    report,
    succeed,
    target,
    temporary_directory,
)
from test_counters import (
    app,
    repeatable,
)


class TheirCommands(unittest.TestCase):
    def rows(self, path):
        with path.open() as file:
            return list(csv.DictReader(file))

    def rocprofv3(self, *flags, **settings):
        directory = temporary_directory()
        words = [*flags, "-f", "csv", "-d", directory, "-o", "out"]
        succeed(
            LATCHPROF, "rocprofv3", *words, "--", *repeatable("streams 70"), **settings
        )
        return {
            str(path.parent.relative_to(directory)): Counter(
                (row["Kernel_Name"], row["Counter_Name"], float(row["Counter_Value"]))
                for row in self.rows(path)
            )
            for path in directory.rglob("out_counter_collection.csv")
        }

    def test_pmc_counts_every_dispatch(self):
        served = temporary_directory() / "values"
        # Of 100 reads, 20 have 32 bytes, 10 have 128, and the rest 64.
        served.write_text("TCC 38 100\nTCC 39 20\nTCC 56 10")
        found = self.rocprofv3(
            "--pmc", "SQ_WAVES,FETCH_SIZE", TESTBED_COUNTER_VALUES=str(served)
        )
        kib = (20 * 32 + 10 * 128 + 70 * 64) / 1024
        right = [("add", "SQ_WAVES", 3), ("add_once", "SQ_WAVES", 5)]
        right += [(name, "FETCH_SIZE", kib) for name in ("add", "add_once")]
        self.assertEqual(found, {".": dict.fromkeys(right, 70)})

    def test_passes_and_filters(self):
        path = temporary_directory() / "input.txt"
        path.write_text(
            "# counters\r\npmc: SQ_WAVES\r\n\r\nPMC :\tSQ_INSTS_VMEM # reads\r\n"
        )
        filters = [
            "--kernel-exclude-regex",
            "once",
            "--kernel-iteration-range",
            "[1,[5-6]]",
        ]
        right = [{("add", "SQ_WAVES", 3): 3}, {("add", "SQ_INSTS_VMEM", 21): 3}]
        self.assertEqual(
            self.rocprofv3("-i", path, *filters), dict(zip(["pmc_1", "pmc_2"], right))
        )
        found = self.rocprofv3("--pmc", "SQ_WAVES", "--pmc", "SQ_INSTS_VMEM", *filters)
        self.assertEqual(found, dict(zip(["pass_1", "pass_2"], right)))

    def test_the_list_of_counters(self):
        sysfs = temporary_directory()
        succeed(*app(), TESTBED_SYSFS=str(sysfs))
        text = succeed(LATCHPROF, "rocprofv3", "-L", LATCHPROF_SYSFS=str(sysfs)).stdout
        listed = set(re.findall(r"Counter_Name\s*:\t(\w+)", text))
        self.assertLessEqual({"SQ_WAVES", "TCC_EA0_RDREQ", "VALUBusy"}, listed)

    def test_profile_runs_the_program_for_each_group(self):
        directory, command = temporary_directory(), repeatable("sizes 2")
        words = [
            "profile",
            "-n",
            "app",
            "-b",
            "10.1",
            "2.1.23",
            "-d",
            "1:2",
            "--",
            *command,
        ]
        succeed(LATCHPROF, "rocprof-compute", *words, cwd=directory)
        rows = self.rows(directory / "workloads/app/MI300X/pmc_perf.csv")
        found = [
            (row["Grid_Size"], row["SQ_WAVES"], row["SQ_INSTS_VMEM"]) for row in rows
        ]
        self.assertEqual(found, [("256", "4", "36"), ("192", "3", "21")])

    def test_passes_are_paired_in_the_order_of_launch(self):
        directory = temporary_directory()
        words = [
            "profile",
            "-n",
            "app",
            "-p",
            directory,
            "-b",
            "10",
            "--",
            *repeatable("period 16"),
        ]
        succeed(LATCHPROF, "rocprof-compute", *words)
        rows = self.rows(directory / "pmc_perf.csv")
        self.assertEqual(
            [row["SQ_INSTS_VMEM"] for row in rows], ["21", "21", "21", "600"] * 4
        )
        columns = [name for name in rows[0] if name.startswith("SQ_INSTS")]
        counts = [[row[name] for name in columns] for row in rows]
        self.assertEqual(counts, counts[:4] * 4)

    def test_profile_by_attach(self):
        directory = temporary_directory()
        with target(*app()) as process:
            process.ask("streams 1")
            words = [
                "profile",
                "-n",
                "job",
                "-p",
                directory,
                "--attach-pid",
                process.pid,
            ]
            with Process(LATCHPROF, "rocprof-compute", *words) as profile:
                profile.expect("Attached")
                process.ask("alone 20")
                process.ask("small_vcopy 2")
                profile.popen.terminate()
                self.assertIn("left out: vcopy", profile.wait())
        summary = report(directory, "-b", "all")
        self.assertEqual(
            [row["lacks"] for row in summary["metrics"] if row["lacks"]], []
        )
        self.assertEqual(summary["machine"]["memory_gbps"], 5324.8)
        [row] = [row for row in summary["metrics"] if row["compute_id"] == "10.1.1"]
        self.assertEqual((row["kernel"], row["avg"]), ("add", 21))


if __name__ == "__main__":
    unittest.main()
