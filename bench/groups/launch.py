"""What a whole kernel launch costs its thread under a default `record`."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial
from statistics import median

from ..processes import Target, attached, started
from ..table import Row
from ..timing import in_turns
from ..workshop import BenchError, Workshop

RELEASES = ("7.2", "6.3")
# A process's address layout shifts its timings, so each figure comes from several.
PROCESSES = 7
BURSTS = 60
# HIP's pools of signals and commands grow during the first bursts.
WARM_UP_BURSTS = 10
LAUNCHES = 500
# The simulated queue sleeps through a burst, so that its polling takes nothing from the launches.
QUIET = "TESTBED_QUIET_US=1000"
MAX_RATIO = 1.1


def burst(target: Target) -> float:
    ns = target.ask("burst", LAUNCHES)
    # HIP 7 goes on reporting after the wait, which would slow the next burst.
    time.sleep(0.01)
    return ns


def one_set(shop: Workshop, release: str) -> list[tuple[float, ...]]:
    """For each round, a launch that is recorded, one with a bare callback, and one not traced."""
    program = ["env", f"TESTBED_ROCM={release}", QUIET, *shop.program("hip_load.hip")]
    with started(program) as ours, started(program) as bare, started(program) as never:
        bare.ask("floor")
        bursts = [partial(burst, target) for target in (ours, bare, never)]
        with attached(shop, ours) as recorder:
            figures = in_turns(WARM_UP_BURSTS + BURSTS, *bursts)
        (kernel,) = recorder.run.report()["kernels"]
        recorder.run.remove()
        # Only its packet gives a kernel's registers.
        if kernel["calls"] != len(figures[0]) * LAUNCHES or not kernel["vgprs"]:
            raise BenchError(f"the recording lacks some of the timed work: {kernel}")
        return list(zip(*figures))[WARM_UP_BURSTS:]


def measure(shop: Workshop) -> Iterator[Row]:
    for release in RELEASES:
        rounds = [each for _ in range(PROCESSES) for each in one_set(shop, release)]
        ours, bare, never = map(median, zip(*rounds))
        # The host's own speed changes for seconds at a time, so ratios are taken within each round.
        to_bare, to_never = (
            median(ns[0] / ns[peer] for ns in rounds) for peer in (1, 2)
        )
        name = f"kernel launch, ROCm {release}"
        yield Row(
            name,
            f"{ours:.0f} ns",
            f"{bare:.0f} ns bare callback",
            to_bare,
            f"<= {MAX_RATIO}x",
            to_bare <= MAX_RATIO,
        )
        yield Row(name, f"{ours:.0f} ns", f"{never:.0f} ns untraced", to_never)
