"""Whether the flight recorder's memory and disk stay flat, and whether it catches stalls."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress

from ..processes import Recorder, Target, attached, started
from ..runs import Run
from ..table import Row
from ..workshop import ROOT, Command, Workshop, output_of

STALLS = 20
TRIGGERS = "gap>200ms", "step>10x"
MINUTES = 1, 10
# Segments come and go, so each figure is the highest over this time.
WATCHED_SECONDS = 15
FLAT = 1.1


def steady(shop: Workshop) -> Command:
    sources, directory = ROOT / "tests/programs", shop.new_path()
    directory.mkdir()
    roctx, binary = directory / "libroctx64.so", directory / "steady"
    output_of(["cc", "-shared", "-fPIC", sources / "mock_roctx.c", "-o", roctx])
    output_of(
        [ROOT / "testbed/hipcc", "-g", sources / "steady.hip", roctx, "-o", binary]
    )
    return [ROOT / "testbed/run", binary]


def ready(command: Command) -> AbstractContextManager[Target]:
    """The tests' programs say `ready` before their number, which a `Target` does not expect."""
    return started(
        ["bash", "-c", 'exec "$@" > >(sed -u "s/^ready //")', "bash", *command]
    )


def is_caught(shop: Workshop, program: Command, trigger: str, seconds: float) -> bool:
    """Whether the recording stops by itself, and its longest gap has the planted cause."""
    run = Run(shop.latchprof, shop.new_path())
    with ready([*program, str(seconds), "stall"]) as target:
        options = [
            "--last=2s",
            f"--until={trigger}",
            "-d20s",
            f"-p{target.process.pid}",
        ]
        output_of([shop.latchprof, "record", *options, "-o", run.path])
    gaps = run.report()["gpus"][0]["longest_gaps"]
    return bool(gaps) and "save_state" in str(gaps[0]["cause"])


def peaks(recorder: Recorder, until: float) -> tuple[float, float]:
    """Its memory in MB and its run's size in kB."""
    time.sleep(max(0, until - WATCHED_SECONDS - time.monotonic()))
    memory = disk = 0.0
    while time.monotonic() < until:
        memory = max(memory, recorder.memory_mb("VmRSS"))
        with suppress(FileNotFoundError):
            disk = max(disk, recorder.run.bytes() / 1e3)
        time.sleep(0.1)
    return memory, disk


def measure(shop: Workshop) -> Iterator[Row]:
    program, chance = steady(shop), random.Random(0)
    caught = sum(
        is_caught(shop, program, TRIGGERS[trial % 2], chance.uniform(1.5, 5))
        for trial in range(STALLS)
    )
    name = "planted stalls caught and explained"
    yield Row(name, f"{caught} of {STALLS}", target="all", met=caught == STALLS)

    with (
        ready([*program, "3600"]) as target,
        attached(shop, target, "--last=30s") as recorder,
    ):
        began = time.monotonic()
        early, late = (peaks(recorder, began + 60 * minutes) for minutes in MINUTES)
    for what, unit, first, last in zip(("memory", "disk"), ("MB", "kB"), early, late):
        yield Row(
            f"--last 30s, {what} after {MINUTES[1]} minutes",
            f"{last:,.0f} {unit}",
            f"{first:,.0f} {unit} after {MINUTES[0]}",
            last / first,
            f"<= {FLAT}x",
            last <= FLAT * first,
        )
