"""A CUDA program whose work is known, and what attaching does to it."""

from __future__ import annotations

import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from .rig import Outcome, Rig, run, started

LAUNCHES = 100_000
CYCLES = 20
COUNTED, NODE = "counted(unsigned long long*)", "node(unsigned long long*)"


def judge(rig: Rig, path: Path, how: str, registers: str) -> Iterator[Outcome]:
    report = rig.json("report", path)
    kernels, copies, ranges = (
        {row["name"]: row["calls"] for row in report[key]}
        for key in ("kernels", "copies", "regions")
    )
    yield Outcome(
        f"{LAUNCHES:,} kernels and 6 in graphs, {how}",
        f"{kernels.get(COUNTED)} and {kernels.get(NODE)}, {report['lost_events']} lost",
        kernels == {COUNTED: LAUNCHES, NODE: 6} and report["lost_events"] == 0,
    )
    once_each = {"Fill": 1, "HostToDevice": 1, "DeviceToHost": 1}
    yield Outcome(
        f"a fill and a copy each way, {how}", str(copies), copies == once_each
    )
    yield Outcome(f"an NVTX range, {how}", str(ranges), ranges.get("counting") == 1)
    rows = rig.kernels(path)
    columns = ("Grid_Size_X", "Grid_Size_Y", "Workgroup_Size_X", "LDS_Block_Size")
    shapes = {
        tuple(row[column] for column in (*columns, "VGPR_Count"))
        for row in rows
        if row["Kernel_Name"] == COUNTED
    }
    threads = {row["Thread_Id"] for row in rows}
    yield Outcome(
        f"sizes, registers and one launching thread, {how}",
        f"{shapes}, threads {threads}",
        shapes == {("64", "3", "32", "320", registers)}
        and len(threads) == 1
        and not threads & {"", "0"},
    )


def exact(rig: Rig) -> Iterator[Outcome]:
    path = rig.new_path()
    record = (rig.latchprof, "record", "-o", path, "--", rig.workload)
    registers = run(*record, stdin=f"work {LAUNCHES}\n").split()[1]
    rig.keep_report(path, "launch.txt")
    yield from judge(rig, path, "by launch", registers)
    with started(rig.workload) as (program, _):
        for how in ("by attach", "by a second attach"):
            program.ask("work", 10)
            with rig.attached(program) as path:
                program.ask("work", LAUNCHES)
            yield from judge(rig, path, how, registers)


def selftest(rig: Rig) -> Iterator[Outcome]:
    # Its status is 1 if a check fails, which that check's row then says.
    command: list[str | Path] = [rig.latchprof, "selftest", "--format", "json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    (rig.kept / "selftest.json").write_text(result.stdout)
    for check in json.loads(result.stdout)["checks"]:
        yield Outcome(f"selftest: {check['name']}", check["detail"], check["works"])


def save_records(rig: Rig) -> Iterator[Outcome]:
    path = rig.kept / "records.bin"
    with started(rig.workload) as (program, _):
        program.ask("load", rig.bare)
        program.ask("bare_start", path)
        program.ask("work", 5)
        program.ask("bare_stop")
    yield Outcome("raw records saved", f"{path.stat().st_size} bytes", None)


def cycles(rig: Rig, activity: str) -> Iterator[Outcome]:
    with started(rig.workload) as (program, _):
        program.ask("begin", activity)
        seen = 0
        for _ in range(CYCLES):
            with rig.attached(program) as path:
                time.sleep(0.05)
            if not rig.calls(path, "kernels"):
                break
            seen += 1
        launched, done = program.ask("end", patience_s=10).split()
    yield Outcome(
        f"{CYCLES} attaches to threads that are {activity}",
        f"{seen} saw kernels; {done} of {launched} ran",
        seen == CYCLES and launched == done,
    )
