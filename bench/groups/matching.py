"""Matching the collectives and messages of up to 1,024 ranks, by the command and under Dask."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import many_ranks
from ..processes import MB
from ..table import Row
from ..workshop import PROGRAMS, ROOT, BenchError, Command, Workshop
from .imports.contest import bring_into_cache, fetched

RANKS = 1024
STEPS = 2048
MAX_MB = 1000
# Four times the ranks and their events, with room for noise.
MAX_GROWTH = 5


def peak_mb(pid: int) -> float:
    """The highest peak of memory among a process and its descendants."""
    peak = 0.0
    with contextlib.suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text()
        found = re.search(r"^VmHWM:\s*(\d+) kB", status, re.MULTILINE)
        peak = int(found[1]) * 1024 / MB if found else 0.0
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                peak = max(peak, peak_mb(int(child)))
    return peak


def timed(command: Command) -> tuple[float, float, Any]:
    """The seconds, the megabytes of the largest process, and the report."""
    with tempfile.TemporaryFile("w+") as output:
        began, megabytes = time.perf_counter(), 0.0
        with subprocess.Popen(command, stdout=output) as process:
            while process.poll() is None:
                megabytes = max(megabytes, peak_mb(process.pid))
                time.sleep(0.02)
        seconds = time.perf_counter() - began
        if process.returncode:
            raise BenchError(f"{command[0]}: status {process.returncode}")
        output.seek(0)
        return seconds, megabytes, json.load(output)


def under_dask(shop: Workshop, run: Path) -> Command:
    """The package finds the program where pip would have put it."""
    packages = shop.new_path()
    shutil.copytree(ROOT / "python/latchprof", packages / "latchprof")
    (packages / "bin").mkdir()
    (packages / "bin/latchprof").symlink_to(shop.latchprof)
    python = fetched("dask") / "bin/python"
    return ["env", f"PYTHONPATH={packages}", python, PROGRAMS / "dask_report.py", run]


def check(report: Any, ranks: int) -> None:
    [row] = [row for row in report["collectives"] if row["name"] == "MPI_Allreduce"]
    right_ns = (ranks - 1) * STEPS * many_ranks.LATE_NS
    late = [(rank["rank"], rank["cause"]) for rank in row["late"]]
    is_right = abs((row["wait_ns"] or 0) - right_ns) < 0.1 * right_ns
    if not is_right or late != [(many_ranks.LATE_RANK, "refine")]:
        raise BenchError(f"the wait is {row['wait_ns']} of {right_ns}, for {late}")


def measure_size(shop: Workshop, ranks: int) -> dict[str, tuple[float, float]]:
    run = shop.new_path()
    many_ranks.write_mpi(run, ranks, STEPS)
    bring_into_cache(run)
    *by_command, report = timed([shop.latchprof, "report", run, "--format=json"])
    *by_dask, same_report = timed(under_dask(shop, run))
    check(report, ranks)
    if same_report != report:
        raise BenchError("Dask's report differs from the command's")
    shutil.rmtree(run)
    return {
        "by the command": (by_command[0], by_command[1]),
        "under Dask": (by_dask[0], by_dask[1]),
    }


def measure(shop: Workshop) -> Iterator[Row]:
    small, large = (measure_size(shop, ranks) for ranks in (RANKS // 4, RANKS))
    for how, (seconds, megabytes) in large.items():
        quarter = small[how][0]
        yield Row(
            f"matching {RANKS:,} ranks, {3 * RANKS * STEPS / 1e6:.0f} M calls, {how}",
            f"{seconds:.1f} s",
            f"{quarter:.1f} s for {RANKS // 4} ranks",
            seconds / quarter,
            f"<= {MAX_GROWTH}x",
            seconds <= MAX_GROWTH * quarter,
        )
        yield Row(
            "its largest process",
            f"{megabytes:.0f} MB",
            target="< 1 GB",
            met=megabytes < MAX_MB,
        )
