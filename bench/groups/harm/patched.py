"""Patching every function of CPython and of LAMMPS again and again, while their threads run."""

from __future__ import annotations

import hashlib
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from ...processes import Target, attached
from ...table import Row
from ...workshop import PROGRAMS, Workshop, output_of
from ..field.programs import fetched
from . import row_of, series
from .jobs import CHECKING, Job

TIMES_EACH = 100
MISHAPS_EACH = 20
ATTACH_MS = 100
LEAST_BYTES = 16
LEAST_SHARE = 0.95


def probe(file: str) -> tuple[str, ...]:
    return "-F", "0", "-e", f"fn * in {file} : count, time"


def jobs() -> Iterator[tuple[Job, str]]:
    """Each with the pattern for the file that has its code."""
    python = shlex.join([sys.executable, str(CHECKING / "threads.py")])
    yield (
        Job(
            "CPython", f"exec {python}", options=probe("*python3*"), attach_ms=ATTACH_MS
        ),
        "*python3*",
    )
    [home] = fetched("lammps")
    words = [
        home / "bin/lmp",
        "-log",
        "none",
        "-sf",
        "omp",
        "-in",
        PROGRAMS / "melt.lammps",
        "-var",
        "steps",
        "3000",
    ]
    lammps = "env OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive " + shlex.join(
        map(str, words)
    )
    energies = "grep -E '^ +[0-9]+ +[-0-9.]+ '"
    right = hashlib.md5(
        output_of(["bash", "-c", f"{lammps} | {energies}"]).encode()
    ).hexdigest()
    yield (
        Job(
            "LAMMPS",
            f"exec {lammps} > >({energies} | md5sum)",
            right,
            options=probe("liblammps*"),
            attach_ms=ATTACH_MS,
        ),
        "liblammps*",
    )


def starts(pid: int, glob: str) -> list[bytes]:
    """The first bytes of each function, in the largest of the process's files that match."""
    lines = [
        line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()
    ]
    first = (it for it in lines if int(it[2], 16) == 0 and Path(it[-1]).match(glob))
    addresses, *_, file = max(first, key=lambda it: Path(it[-1]).stat().st_size)
    symbols = (
        line.split()
        for line in output_of(["nm", "-S", "--defined-only", file]).splitlines()
    )
    functions = (
        it
        for it in symbols
        if len(it) == 4
        and it[2] in "tTW"
        and ".cold" not in it[3]
        and ".part" not in it[3]
    )
    sizes = {int(it[0], 16): int(it[1], 16) for it in functions}
    is_movable = "DYN" in output_of(["readelf", "-h", file])
    bias = int(addresses.split("-")[0], 16) if is_movable else 0
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return [
            os.pread(memory.fileno(), min(size, 256), bias + at)
            for at, size in sizes.items()
            if size >= LEAST_BYTES
        ]


def share_patched(shop: Workshop, job: Job, glob: str) -> Row:
    """The functions are nm's, and one is patched if its bytes have changed."""
    with subprocess.Popen(
        [shop.latchprof, "attachable", "bash", "-c", job.script],
        stdout=subprocess.DEVNULL,
        text=True,
    ) as process:
        time.sleep(1)
        before = starts(process.pid, glob)
        with attached(shop, Target(process), *job.options):
            changed = sum(
                old != new for old, new in zip(before, starts(process.pid, glob))
            )
        process.kill()
    share, name = (
        changed / len(before),
        f"{job.name}'s functions of {LEAST_BYTES} bytes or more that are patched",
    )
    return Row(
        name,
        f"{changed:,}",
        f"{len(before):,}",
        share,
        f">= {LEAST_SHARE}x",
        share >= LEAST_SHARE,
    )


def measure(shop: Workshop) -> Iterator[Row]:
    all_jobs = dict(jobs())
    for job, glob in all_jobs.items():
        yield share_patched(shop, job, glob)
    count = len(all_jobs)
    yield row_of(
        list(all_jobs),
        series(shop, list(all_jobs), TIMES_EACH * count, MISHAPS_EACH * count),
    )
