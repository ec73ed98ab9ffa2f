"""`latchprof rocprofv3`."""

import csv
import json
import socket
import sqlite3
import unittest
from collections import Counter
from pathlib import Path
from typing import Any

from support import (
    LATCHPROF,
    TESTBED,
    Process,
    Word,
    calls,
    latchprof,
    mock_hip,
    program,
    succeed,
    target,
    temporary_directory,
)
from test_markers import MARK, marked


def rocprofv3(*words: Word, **settings: Any) -> tuple[Path, str]:
    """The directory that it ran in, and what it said."""
    place = temporary_directory()
    return place, succeed(LATCHPROF, "rocprofv3", *words, cwd=place, **settings).stderr


def files(place: Path) -> set[str]:
    return {str(path.relative_to(place)) for path in place.rglob("*") if path.is_file()}


def rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream))


def counted(path: Path, column: str) -> Counter[str]:
    return Counter(row[column] for row in rows(path))


class Attach(unittest.TestCase):
    def attach(self, process: Process, *words: Word) -> tuple[Path, str]:
        """While it launches and copies."""
        place = temporary_directory()
        with Process(LATCHPROF, "rocprofv3", "-d", place, *words) as tool:
            tool.expect("Attached")
            process.ask("launch 20")
            process.ask("copy 1000000")
            if "--attach-duration-msec" not in words:
                tool.popen.terminate()
            return place, tool.wait()

    def test_an_unprepared_program_and_again_with_other_options(self) -> None:
        with target(TESTBED, program("gpu.hip")) as process:
            process.ask("launch 1")
            place, said = self.attach(
                process,
                *("--attach", process.pid, "--attach-duration-msec", 5000),
                *("--sys-trace", "--output-format", "csv"),
            )
            prefix = f"{socket.gethostname()}/{process.pid}"
            kinds = "kernel", "hip_api", "hsa_api", "memory_copy", "memory_allocation"
            expected = {f"{prefix}_{kind}_trace.csv" for kind in kinds}
            self.assertEqual(files(place), expected | {f"{prefix}_agent_info.csv"})
            kernels = counted(place / f"{prefix}_kernel_trace.csv", "Kernel_Name")
            self.assertEqual(kernels["plain()"], 20)
            self.assertRegex(said, "cannot collect .*--scratch-memory-trace")

            flags = "--kernel-trace", "--attach-sync-output", "--attach-children=false"
            place, said = self.attach(
                process, "-p", process.pid, *flags, "-M", "on", "-oa"
            )
            self.assertEqual(files(place), {"a_results.db"})
            self.assertNotIn("cannot collect", said)
            database = sqlite3.connect(place / "a_results.db")
            count = """select (select count(*) from kernels where name = '_Z5plainv'),
                (select count(*) from regions)"""
            self.assertEqual(database.execute(count).fetchall(), [(20, 0)])
            database.close()


class Launch(unittest.TestCase):
    def test_every_format_holds_what_was_asked_for(self) -> None:
        place, said = rocprofv3(
            *("-r", "--memory-copy-trace=no", "--stats", "-S", "-u", "usec"),
            *("-f", "csv", "JSON", "pftrace", "rocpd", "-o", "out", "--", *marked()),
            stdin="steps 5",
        )
        kinds = "kernel", "hip_api", "marker_api"
        expected = {f"{kind}_{of}.csv" for kind in kinds for of in ("trace", "stats")}
        expected |= {"agent_info.csv", "domain_stats.csv"}
        expected |= {"results.db", "results.json", "results.pftrace"}
        self.assertEqual(files(place), {f"out_{name}" for name in expected})
        markers = {"step": 5, "solve": 5, MARK: 5}
        self.assertEqual(
            counted(place / "out_marker_api_trace.csv", "Function"), markers
        )
        [kernel] = rows(place / "out_kernel_stats.csv")
        self.assertEqual((kernel["Calls"], kernel["TotalDurationNs"]), ("30", "60000"))
        self.assertRegex(said, r"\| work\(\) +\| KERNEL_DISPATCH +\| +30 \| +60 \|")
        self.assertEqual(calls(place / "out_results.json", "regions"), markers)

        [tool] = json.loads((place / "out_results.json").read_text())[
            "rocprofiler-sdk-tool"
        ]
        records, kinds = tool["buffer_records"], tool["strings"]["buffer_records"]
        called = {
            own["correlation_id"]["internal"]: kinds[own["kind"]]["operations"][
                own["operation"]
            ]
            for own in records["hip_api"]
        }
        launched = Counter(
            (
                called[own["correlation_id"]["internal"]],
                tool["kernel_symbols"][own["dispatch_info"]["kernel_id"]][
                    "truncated_kernel_name"
                ],
            )
            for own in records["kernel_dispatch"]
        )
        self.assertEqual(launched, {("hipLaunchKernel", "work"): 30})
        sums = {own["domain"]: own["stats"]["sum"] for own in tool["summary"]}
        self.assertEqual(sums["KERNEL_DISPATCH"], 60000)

    def test_selected_regions_and_the_names_of_kernels(self) -> None:
        flags = "--kernel-trace", "--selected-regions", "--kernel-rename", "-T"
        orders = "steps 1\nresume\nsteps 2\npause\nsteps 4"
        place, _ = rocprofv3(*flags, "-fcsv", "-oa", "--", *marked(), stdin=orders)
        found = counted(place / "a_kernel_trace.csv", "Kernel_Name")
        self.assertEqual(found, {"step": 2, "solve": 6, "work": 4})

    def test_placeholders_describe_the_program(self) -> None:
        name = "%tag%-{rank}of%s-%j-%env{WHO}%-%q{WHO}-%arg7%_%launch_date%-%nid%"
        settings = {"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}
        place, _ = rocprofv3(
            *("--kernel-trace", "-d", "%cwd%/%h", "-o", name, "--", *mock_hip()),
            stdin="work 1",
            **settings
            | {"WHO": "../a b", "SLURM_JOB_ID": "77", "ROCPROF_DATE_FORMAT": "%C"},
        )
        expected = f"{socket.gethostname()}/loader-3of4-77-a_b-a_b-20-3_results.db"
        self.assertEqual(files(place), {expected})

    def test_only_collection_periods_are_kept(self) -> None:
        place = temporary_directory()
        loader, library = mock_hip()
        flags = "--kernel-trace", "-fjson", "-o", place / "a"
        periods = "-P", "0:10:1", "30:20:0", "--collection-period-unit", "msec"
        with Process(
            LATCHPROF, "rocprofv3", *flags, *periods, "--", loader, library
        ) as tool:
            times = [int(tool.ask("work 1"))]
            while times[-1] - times[0] < 300e6:
                times.append(int(tool.ask("work 1")))
            tool.input.close()
            tool.wait()
        [found] = json.loads((place / "a_results.json").read_text())[
            "rocprofiler-sdk-tool"
        ]
        start_ns = found["metadata"]["init_time"]
        kept = [
            own["start_timestamp"] for own in found["buffer_records"]["kernel_dispatch"]
        ]
        self.assertTrue(0 < len(kept) < len(times))
        for ms in ((ns - start_ns) / 1e6 for ns in kept):
            self.assertTrue(ms < 10 or (ms - 10) % 50 >= 30, ms)

    def test_each_job_of_an_input_file_is_a_pass(self) -> None:
        jobs = temporary_directory() / "jobs.yml"
        jobs.write_text(
            "\ufeffjobs:\r\n- {kernel_trace: yes, output_format: [csv], pmc: []}\r\n"
            "- hip_trace: true\r\n  output_format: json\r\n"
        )
        command = "sh", "-c", 'echo work 2 | "$@"; exit 5', "sh", *mock_hip()
        result = latchprof(
            "rocprofv3", "-i", jobs, "-oa", "--", *command, cwd=jobs.parent
        )
        self.assertEqual(result.returncode, 5, result.stderr)
        self.assertEqual(len(rows(jobs.parent / "pass_1/a_kernel_trace.csv")), 2)
        self.assertEqual(calls(jobs.parent / "pass_2", "api_calls"), {"hipMock": 2})
        result = latchprof("rocprofv3", "-i", jobs, "-f", "rocpd", "--", "true")
        self.assertRegex(
            result.stderr, "jobs.yml: job 1: --output-format is `csv` in the"
        )

    def test_processes_do_not_overwrite_each_other(self) -> None:
        twice = 'for n in 1 2; do echo work $n | "$@"; done'
        place, said = rocprofv3(
            "--kernel-trace", "-oa", "--", "sh", "-c", twice, "sh", *mock_hip()
        )
        self.assertEqual(
            sorted(calls(own, "kernels")["mock"] for own in place.iterdir()), [1, 2]
        )
        self.assertIn("Put %pid% in -o", said)

    def test_nothing_written_is_said_and_a_failure_keeps_the_recording(self) -> None:
        place, said = rocprofv3("--kernel-trace", "--", "true")
        self.assertEqual(files(place), set())
        self.assertIn("No files were written", said)
        result = latchprof(
            *("rocprofv3", "--kernel-trace", "-d", "/dev/null/out", "--", *mock_hip()),
            stdin="work 3",
            TMPDIR=str(place),
        )
        self.assertEqual(result.returncode, 1)
        [kept] = place.glob("*/run")
        self.assertIn(str(kept), result.stderr)
        self.assertEqual(calls(kept, "kernels"), {"mock": 3})

    def test_what_cannot_be_done_is_refused_by_name_before_the_program_runs(
        self,
    ) -> None:
        for flags, complaint in {
            "--pmc SQ_WAVES NO_SUCH_COUNTER": "NO_SUCH_COUNTER",
            "-s --att": "--att: latchprof cannot collect a thread trace",
            "-s --pc-sampling-method host_trap": "all three of --pc-sampling-method",
            "--scratch-memory-trace": "--scratch-memory-trace:",
            "-s -f otf2": "`otf2`",
            "-s -P 1:2": "DELAY:LENGTH:REPEATS",
            "-s --attach 0": "above 0",
            "--kernel-trace ./app": "Put -- before the program",
            "--kernels": "not a flag",
            "--stats": "no tracing options",
            "-i /dev/null": "has to end in",
        }.items():
            with self.subTest(flags):
                result = latchprof("rocprofv3", *flags.split(), "--", "echo", "ran")
                self.assertEqual((result.returncode, result.stdout), (2, ""))
                self.assertIn(complaint, result.stderr)
