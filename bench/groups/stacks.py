"""How long it takes to get the stacks of a whole job."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator

from ..debuggers import gdb_command
from ..table import Row
from ..timing import interleaved, wall_seconds
from ..workshop import BenchError, Command, Workshop, output_of

ROUNDS = 3
THREADS = 64 * 16
MAX_RATIO = 0.1


def measure(shop: Workshop) -> Iterator[Row]:
    crowd = shop.program("crowd.c")
    with subprocess.Popen(crowd, stdout=subprocess.PIPE, text=True) as job:
        try:
            assert job.stdout
            pids = job.stdout.readline().split()

            def ours() -> None:
                command: Command = [shop.latchprof, "stacks", "--format=json", *pids]
                found = json.loads(output_of(command))
                threads = sum(len(group["threads"]) for group in found["groups"])
                if threads != THREADS or "Deadlock" not in "".join(found["findings"]):
                    raise BenchError(f"{threads} threads, and {found['findings']}")

            def theirs() -> None:
                commands = (
                    gdb_command(int(pid), "thread apply all bt") for pid in pids
                )
                shown = "".join(map(output_of, commands))
                if shown.count("\nThread ") != THREADS:
                    raise BenchError("gdb did not show every thread")

            seconds, peer = interleaved(ROUNDS, *map(wall_seconds, (ours, theirs)))
        finally:
            job.kill()
    yield Row(
        "stacks, 64 processes of 16 threads",
        f"{seconds:.2f} s",
        f"{peer:.1f} s gdb on each",
        seconds / peer,
        f"<= {MAX_RATIO}x",
        seconds / peer <= MAX_RATIO,
    )
