"""Names that people wrote: Kokkos's labels and regions, and OpenMP's target regions."""

from __future__ import annotations

import collections
import csv
import functools
import unittest
from pathlib import Path

from support import (
    DEPS,
    LATCHPROF,
    ROOT,
    TESTBED,
    Process,
    Recorder,
    attached,
    calls,
    program,
    query,
    record,
    report,
    succeed,
    target,
    temporary_directory,
    wait_until,
    warnings,
)

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OMP_PROC_BIND": "false"}


def launcher() -> list[str]:
    library = program("launcher.hip", "-shared", "-fPIC")
    return [str(library), "-Wl,--allow-shlib-undefined"]


def kokkos_program(package: str, headers: str, library: str, *flags: str) -> Path:
    root = DEPS / package / "usr"
    libraries = root / "lib/x86_64-linux-gnu"
    linking = f"-L{libraries}", f"-Wl,-rpath,{libraries}", f"-l{library}"
    return program(
        "kokkos.cpp", "-O0", f"-isystem{root / headers}", *flags, *linking, *launcher()
    )


def kernels_of(steps: int) -> dict[str, int]:
    once = ["norm", "prefix", "heart::Beat", "generic()"]
    return {"axpy": 2 * steps, **dict.fromkeys(once, steps)}


def await_kernels(run: Path, count: int) -> None:
    """The runtime reports work after the program has seen it end."""
    wait_until(
        lambda: sum(calls(run, "kernels").values()) >= count, "the kernels have arrived"
    )


def rocprofv3(*arguments: str | Path, **settings: str) -> Path:
    """The directory with the CSV files of a run."""
    out = temporary_directory()
    succeed(
        LATCHPROF,
        "rocprofv3",
        "-f",
        "csv",
        "-d",
        out,
        "-o",
        "run",
        *arguments,
        **settings,
    )
    return out


def column(file: Path, heading: str) -> dict[str, int]:
    """How often each value is in a column."""
    with file.open() as rows:
        return collections.Counter(row[heading] for row in csv.DictReader(rows))


class Kokkos5(unittest.TestCase):
    """On the newest Kokkos that Debian has."""

    tool_variable = "KOKKOS_TOOLS_LIBS"

    def app(self) -> Path:
        flags = "-std=c++20", "-fopenmp"
        return kokkos_program("kokkos", "include/kokkos", "kokkoscore", *flags)

    def assert_labelled(self, run: Path, steps: int) -> None:
        self.assertEqual(calls(run, "kernels"), kernels_of(steps))
        symbols = "select distinct coalesce(symbol, name) from kernels"
        self.assertEqual(query(run, symbols), [("_Z7genericv",)])
        tree = report(run)["region_tree"]
        inner = {
            row["name"]
            for row in tree
            if row["parent"] is not None and tree[row["parent"]]["name"] == "solve"
        }
        self.assertLessEqual({"axpy", "norm", "prefix"}, inner)
        regions = dict(query(run, "select name, count(*) from regions group by all"))
        self.assertEqual(
            [regions[name] for name in ("solve", "solved", "axpy")], [1, 1, steps]
        )
        self.assertEqual(warnings(run), "")

    def assert_own_tool_gets_its_fence(self, process: Process) -> None:
        process.ask("add_tool")
        self.assertEqual(process.ask("solve 1"), "1")
        self.assertEqual(process.ask("tool_calls"), "1")

    def test_by_launch_with_no_fence(self) -> None:
        with Recorder("-F", 0, "--", TESTBED, self.app(), **ONE_THREAD) as job:
            self.assertEqual(job.ask("solve 200"), "0")
            job.input.close()
            job.wait()
        self.assert_labelled(job.run, 200)

    def test_by_attach_with_no_fence_and_kokkos_is_left_as_it_was(self) -> None:
        with target(TESTBED, self.app(), **ONE_THREAD) as process:
            process.ask("solve 3")
            for steps in 20, 30:
                with attached(process, "-F", 0) as run:
                    self.assertEqual(process.ask(f"solve {steps}"), "0")
                    await_kernels(run, 6 * steps)
                self.assert_labelled(run, steps)
            self.assertEqual(process.ask("solve 3"), "0")
            self.assertEqual(process.ask("has_tool"), "0")
            self.assert_own_tool_gets_its_fence(process)

    def test_a_tool_that_the_program_adds_during_a_recording_takes_over(self) -> None:
        with target(TESTBED, self.app(), **ONE_THREAD) as process:
            with attached(process, "-F", 0) as run:
                process.ask("add_tool")
            self.assertIn("Kokkos tool of its own", warnings(run))
            process.ask("solve 1")
            self.assertEqual(process.ask("solve 1"), "1")
            self.assertEqual(process.ask("tool_calls"), "2")

    def test_the_user_s_own_tool_stays_with_its_fences(self) -> None:
        tool = str(program("kokkos_tool.c", "-shared", "-fPIC"))
        settings = {**ONE_THREAD, self.tool_variable: tool}
        with Recorder("-F", 0, "--", TESTBED, self.app(), **settings) as job:
            self.assertEqual(job.ask("solve 2"), "1")
            job.input.close()
            self.assertIn("tool saw solve", job.wait())
        self.assertEqual(calls(job.run, "kernels"), {"generic()": 12})
        with (
            target(TESTBED, self.app(), **settings) as process,
            attached(process, "-F", 0) as run,
        ):
            self.assertEqual(process.ask("solve 2"), "1")
        self.assertIn("tool saw solve", process.output)
        self.assertIn("Kokkos tool of its own", warnings(run))


class Kokkos3(Kokkos5):
    """On the oldest that can be told not to fence."""

    tool_variable = "KOKKOS_PROFILE_LIBRARY"

    def app(self) -> Path:
        return kokkos_program("kokkos-3.4", "include/trilinos", "trilinos_kokkoscore")

    def test_rocprofv3_gives_labels_only_when_asked(self) -> None:
        command = "--kernel-trace", "--", TESTBED, self.app()
        out = rocprofv3("--kokkos-trace", *command, stdin="solve 4")
        names = column(out / "run_kernel_trace.csv", "Kernel_Name")
        # As in rocprofv3, a kernel with no label is named after the region around it.
        self.assertEqual(
            [names[name] for name in ("axpy", "norm", "heart::Beat", "solve")],
            [8, 4, 4, 4],
        )
        self.assertEqual(
            column(out / "run_marker_api_trace.csv", "Function")["axpy"], 4
        )
        out = rocprofv3(*command, stdin="solve 4")
        self.assertEqual(
            column(out / "run_kernel_trace.csv", "Kernel_Name"), {"generic()": 24}
        )

    def test_probed_kernels_keep_the_symbols_that_their_counts_have(self) -> None:
        run = record(
            "-F", 0, "--probe", "blocks", "--", TESTBED, self.app(), stdin="solve 2"
        )
        rows = [row for row in report(run)["kernels"] if row["probe"]]
        self.assertEqual(
            [(row["name"], row["calls"]) for row in rows], [("generic()", 12)]
        )


class StaticKokkos(unittest.TestCase):
    def test_it_is_found_in_the_program_s_symbol_table(self) -> None:
        app = program("static_kokkos.cpp", *launcher())
        with target(TESTBED, app) as process:
            with attached(process, "-F", 0) as run:
                self.assertEqual(process.ask("launch 5"), "0")
                await_kernels(run, 5)
            self.assertEqual(process.ask("launch 5"), "0")
        self.assertEqual(calls(run, "kernels"), {"axpy": 5})


class OpenMp(unittest.TestCase):
    SOURCE = ROOT / "testbed/tests/programs/offload.c"

    @functools.cached_property
    def command(self) -> list[str | Path]:
        app = temporary_directory() / "offload"
        succeed(ROOT / "testbed/ompcc", self.SOURCE, "-o", app)
        return ["--", "env", "TESTBED_ROCM=6.3", TESTBED, app]

    def test_a_target_region_has_its_function_and_line_in_imports_too(self) -> None:
        lines = self.SOURCE.read_text().splitlines()
        line = next(n for n, text in enumerate(lines, 1) if "omp target" in text)
        expected = {f"main [omp target, line {line}]": 3}
        self.assertEqual(calls(record("-F", 0, *self.command), "kernels"), expected)
        file = rocprofv3("--kernel-trace", *self.command) / "run_kernel_trace.csv"
        (symbol,) = column(file, "Kernel_Name")
        self.assertRegex(symbol, rf"^__omp_offloading_\w+_main_l{line}$")
        self.assertEqual(calls(file, "kernels"), expected)
