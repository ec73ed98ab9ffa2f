"""What a kernel launch costs its thread under `record --counters`, beside a default `record`."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from statistics import median

from ..processes import Target, attached, started
from ..table import Row
from ..timing import in_turns
from ..workshop import BenchError, Workshop
from .launch import BURSTS, LAUNCHES, PROCESSES, QUIET, RELEASES, burst, row

COUNTERS = ("--counters", "--no-selftest")
# After these, under one launch in a hundred is counted.
WARM_UP_BURSTS = 40
# Each of a kernel's first launches is counted, and there are more groups than this.
FIRST_LAUNCHES = 8
FRESH_ATTACHES = 3


def program(shop: Workshop, release: str) -> list[str]:
    return [
        "env",
        f"TESTBED_ROCM={release}",
        QUIET,
        *map(str, shop.program("hip_load.hip")),
    ]


def later_launches(shop: Workshop, release: str) -> list[tuple[float, float]]:
    """For each round, a launch with counters and one without, once few are counted."""
    with ExitStack() as stack:
        targets = [
            stack.enter_context(started(program(shop, release))) for _ in range(2)
        ]
        counting = stack.enter_context(attached(shop, targets[0], *COUNTERS))
        usual = stack.enter_context(attached(shop, targets[1]))
        bursts = [partial(burst, target) for target in targets]
        with_counters, without = in_turns(WARM_UP_BURSTS + BURSTS, *bursts)
    (diagnosis,) = counting.run.report()["diagnoses"]
    launches = diagnosis["dispatches"] + diagnosis["uncounted_launches"]
    if launches != len(without) * LAUNCHES or diagnosis["dispatches"] < FIRST_LAUNCHES:
        raise BenchError(f"the recording lacks some of the timed work: {diagnosis}")
    counting.run.remove()
    usual.run.remove()
    return list(zip(with_counters, without))[WARM_UP_BURSTS:]


def first_launches(shop: Workshop, target: Target, *options: str) -> list[float]:
    """Single launches just after an attach, but for the one that sets counting up."""
    with attached(shop, target, *options) as recorder:
        figures = []
        for _ in range(FIRST_LAUNCHES + 1):
            figures.append(target.ask("burst", 1))
            time.sleep(0.02)
    counted = [row["dispatches"] for row in recorder.run.report()["diagnoses"]]
    if options and counted != [len(figures)]:
        raise BenchError(f"{counted} of {len(figures)} launches were counted")
    recorder.run.remove()
    return figures[1:]


def measure(shop: Workshop) -> Iterator[Row]:
    for release in RELEASES:
        rounds = [it for _ in range(PROCESSES) for it in later_launches(shop, release)]
        yield row(
            f"launch that is not counted, ROCm {release}", rounds, "default record"
        )
        with started(program(shop, release)) as target:
            burst(target)
            ours, usual = (
                median(
                    ns
                    for _ in range(FRESH_ATTACHES)
                    for ns in first_launches(shop, target, *options)
                )
                for options in (COUNTERS, ())
            )
        name = f"counted launch, ROCm {release}"
        yield Row(
            name, f"{ours:.0f} ns", f"{usual:.0f} ns default record", ours / usual
        )
