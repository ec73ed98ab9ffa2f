"""The recorder and `compare` with a million names, and with thousands of brief processes."""

import json
import re
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

import duckdb
from comparing import compared, trace
from support import (
    LATCHPROF,
    Word,
    environment,
    mock_hip,
    new_run,
    parts,
    query,
    temporary_directory,
)
from test_regions import linked_to, sdk

MILLION = 1_000_000


def many_regions() -> Path:
    return linked_to(sdk(), "many_regions.c", "papi")


def measured(*arguments: Word, stdin: str = "") -> tuple[str, float]:
    """What latchprof wrote to stdout, and the most megabytes that it had, without its children's."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            [str(word) for word in [LATCHPROF, *arguments]],
            env=environment(PAPI_EVENTS="perf::TASK-CLOCK"),
            cwd=temporary_directory(),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.DEVNULL,
        )
        assert process.stdin
        with process.stdin:
            process.stdin.write(stdin.encode())
        peak_kb = 0
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak_kb = max([peak_kb, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
            time.sleep(0.02)
        assert process.returncode == 0, arguments
        output.seek(0)
        return output.read(), peak_kb / 1000


class Names(unittest.TestCase):
    def check(self, table: str, *command: Word, stdin: str = "") -> None:
        run = new_run()
        _, megabytes = measured("record", "-o", run, "--", *command, stdin=stdin)
        self.assertLess(megabytes, 256)
        [(count, names)] = query(
            run, f"select count(*), count(distinct name) from {table}"
        )
        self.assertEqual(names, count)
        # On a busy host the recorder can fall behind for a moment, and then counts what it drops.
        self.assertGreater(count, 0.9 * MILLION)
        self.assertLessEqual(MILLION - count, parts(run)[0]["lost_events"])

        output, megabytes = measured("compare", run, run, "--format", "json")
        self.assertLess(megabytes, 1000)
        self.assertEqual(json.loads(output)["schema"], 1)

    def test_of_regions(self) -> None:
        self.check("regions", many_regions(), "names", MILLION)

    def test_of_kernels(self) -> None:
        self.check("kernels", *mock_hip(), stdin=f"names {MILLION}")


class FoldedRows(unittest.TestCase):
    def test_totals_are_exact_and_no_name_is_new_or_gone(self) -> None:
        small = [(f"small_{number}", 1, 1000) for number in range(60_000)]
        old = trace(*small, ("large", 50, 10**6), ("tiny", 1, 100))
        new = trace(*small, ("large", 50, 2 * 10**6), ("tiny", 1, 100), seed=1)
        gate = "--fail-above", "5%", "--gate", "tiny|large"
        result = compared(old, new, "--top", 100_000, *gate)
        rows = {row["name"]: row for row in result["rows"]}
        self.assertLess(len(rows), 21_000)
        self.assertLessEqual({"tiny", "[all other names]"}, set(rows))
        self.assertEqual(rows["large"]["against"][0]["verdict"], "slower")
        verdicts = {row["against"][0]["verdict"] for row in rows.values()}
        self.assertFalse(verdicts & {"new", "gone"})
        self.assertEqual(sum(row["baseline"]["calls"] for row in rows.values()), 60_051)

        def kernels_ns(directory: Path, pattern: str) -> int:
            with duckdb.connect() as database:
                return database.execute(
                    f"""select sum(End_Timestamp - Start_Timestamp)
                    from '{directory}/1_kernel_trace.csv' where Kernel_Name like '{pattern}%'"""
                ).fetchall()[0][0]

        for pattern, totals in [
            ("", result["totals"]),
            ("small", compared(old, new, "-k", "^small")["totals"]),
        ]:
            [kernels] = [total for total in totals if total["kind"] == "kernel"]
            expected = [kernels_ns(side, pattern) for side in [old, new]]
            self.assertEqual(kernels["total_ns"], expected)


class Workers(unittest.TestCase):
    def test_each_is_counted_once_and_the_recorder_ends_with_the_job(self) -> None:
        run, app, began = new_run(), many_regions(), time.monotonic()
        output, _ = measured("record", "-o", run, "--", app, "workers", 2000)
        job_ended = int(output.split()[-1]) / 1e9
        # A recorder that fell behind took several times as long as the job, on any machine.
        self.assertLess(time.monotonic() - job_ended, job_ended - began)
        self.assertEqual(len(parts(run)), 2001)
        counts = query(run, "select count(*), count(distinct part) from regions")
        self.assertEqual(counts, [(2000, 2000)])
