"""CPU stack samples: their shares, threads and names."""

import random
import sys
import unittest
from pathlib import Path

from support import (
    PROGRAMS,
    Recorder,
    attached,
    calls,
    latchprof,
    measured,
    mock_hip,
    program,
    query,
    record,
    report,
    succeed,
    target,
    temporary_directory,
    tool,
    warnings,
)

LEAVES = "samples join stacks using (part, stack_id) join locations using (part, location_id)"


def shares_program() -> Path:
    return program("shares.c", "-fomit-frame-pointer", "-g0")


def percents(run: Path, key: str = "self_samples") -> dict[str, float]:
    [(samples,)] = query(run, "select count(*) from samples")
    return {row["name"]: 100 * row[key] / samples for row in report(run)["functions"]}


class Shares(unittest.TestCase):
    def assert_three_to_one(self, run: Path) -> None:
        own, total = percents(run), percents(run, "total_samples")
        self.assertAlmostEqual(own["heavy"], 75, delta=5)
        self.assertAlmostEqual(own["light"], 25, delta=5)
        self.assertGreater(total["both"], 95)
        self.assertGreater(total["main"], 95)

    @measured
    def test_by_attach(self) -> None:
        with target(shares_program()) as process, attached(process) as run:
            process.ask("rounds 25")
        self.assert_three_to_one(run)

    @measured
    def test_by_launch(self) -> None:
        self.assert_three_to_one(record("--", shares_program(), stdin="rounds 25"))

    @measured
    def test_threads_from_before_and_after_the_attach(self) -> None:
        with target(shares_program()) as process, attached(process) as run:
            process.ask("threads")
        rows = query(
            run,
            f"""select name, mode(function) from {LEAVES} join frames using (location_id)
            join threads using (thread) group by name having count(*) > 50""",
        )
        self.assertEqual(dict(rows), {"early": "heavy", "late": "light"})


class Names(unittest.TestCase):
    def check(self, source: str, inner: str, outer: str, *flags: str) -> None:
        built = program(source, *flags)
        run = record("--", built)
        [(location, address)] = query(
            run,
            f"select location_id, address from {LEAVES} group by all order by count(*) desc limit 1",
        )
        frames = query(
            run,
            f"select function, file, line from frames where location_id = {location} order by depth",
        )
        self.assertEqual([frames[0][0], frames[-1][0]], [inner, outer])
        places = succeed(
            tool("addr2line"), "-i", "-e", built, hex(address)
        ).stdout.splitlines()
        self.assertEqual(
            [f"{f}:{line}" for _, f, line in frames], [p.split()[0] for p in places]
        )
        self.assertEqual(frames[0][1], str(PROGRAMS / source))
        self.assertGreater(percents(run, "total_samples")[outer], 80)

    def test_c(self) -> None:
        self.check("names.c", "inner", "outer")

    def test_cpp(self) -> None:
        grid = "solver::Grid<double>"
        self.check("names.cpp", f"{grid}::inner()", f"{grid}::outer(int)")

    def test_fortran(self) -> None:
        self.check("names.f90", "solver::inner", "solver::outer")

    def test_rust(self) -> None:
        self.check("names.rs", "names::solver::inner", "names::solver::outer")


class OtherPeoplesPrograms(unittest.TestCase):
    def test_python(self) -> None:
        script = """
import ctypes, sys
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # PR_SET_PTRACER
print("ready", flush=True)
for line in sys.stdin:
    print("done", sum(i * i for i in range(3_000_000)), flush=True)
print("ok")
"""
        n = 3_000_000
        with target(sys.executable, "-c", script) as process, attached(process) as run:
            self.assertEqual(int(process.ask("sum")), (n - 1) * n * (2 * n - 1) // 6)
        self.assertEqual(warnings(run), "")
        self.assertGreater(
            percents(run, "total_samples")["_PyEval_EvalFrameDefault"], 90
        )

    def test_xz(self) -> None:
        path = temporary_directory() / "data"
        data = random.Random(1).randbytes(500_000).hex()
        path.write_text(data)
        run = record("--", tool("xz"), path)
        self.assertEqual(succeed("xz", "-dc", f"{path}.xz").stdout, data)
        [(module,)] = query(run, f"select mode(module) from {LEAVES}")
        self.assertRegex(module, "lzma|xz")
        self.assertGreater(percents(run, "total_samples")["lzma_code"], 70)


class Denied(unittest.TestCase):
    def test_without_perf_events_the_gpu_is_still_traced(self) -> None:
        wrapper = [program("deny.c"), "perf_event_open"]
        with (
            target(*mock_hip()) as process,
            attached(process, wrapper=wrapper) as by_attach,
        ):
            process.ask("work 4")
        with Recorder("--", *mock_hip(), wrapper=wrapper) as recorder:
            recorder.ask("work 4")
            recorder.input.close()
            recorder.wait()
        for run in [by_attach, recorder.run]:
            self.assertEqual(calls(run, "kernels"), {"mock": 4})
            self.assertRegex(warnings(run), "No CPU samples: .*perf_event_paranoid")

    def test_without_ptrace_the_cpu_is_still_sampled(self) -> None:
        wrapper = [program("deny.c"), "ptrace"]
        with (
            target(shares_program()) as process,
            attached(process, wrapper=wrapper) as run,
        ):
            process.ask("rounds 5")
        self.assertEqual(report(run)["functions"][0]["name"], "heavy")
        self.assertRegex(
            warnings(run), "No GPU data.*ptrace.*latchprof record -- COMMAND"
        )

    def test_without_either_both_remedies_are_given(self) -> None:
        wrapper = [program("deny.c"), "ptrace", program("deny.c"), "perf_event_open"]
        with (
            target(shares_program()) as process,
            Recorder("-p", process.pid, wrapper=wrapper) as recorder,
        ):
            self.assertRegex(recorder.wait(1), "(?s)No GPU data.*No CPU samples")
        self.assertEqual(latchprof("report", recorder.run).returncode, 1)


class Blind(unittest.TestCase):
    @measured
    def test_time_that_no_sample_caught_is_pointed_out(self) -> None:
        run = record("-F", 100, "--", program("brief.c"))
        self.assertRegex(warnings(run), r"The samples miss (9\d|100)%")
