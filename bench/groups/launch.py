"""What a whole kernel launch costs its thread under a default `record`."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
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
    """For each round: a launch that is recorded, one of a program that has also waited for an event,
    one with a bare callback, and one that is not traced."""
    program = ["env", f"TESTBED_ROCM={release}", QUIET, *shop.program("hip_load.hip")]
    with ExitStack() as stack:
        targets = [stack.enter_context(started(program)) for _ in range(4)]
        recorders = [stack.enter_context(attached(shop, it)) for it in targets[:2]]
        targets[1].ask("event")
        targets[2].ask("floor")
        bursts = [partial(burst, target) for target in targets]
        figures = in_turns(WARM_UP_BURSTS + BURSTS, *bursts)
    for recorder in recorders:
        (kernel,) = recorder.run.report()["kernels"]
        recorder.run.remove()
        # Only its packet gives a kernel's registers.
        if kernel["calls"] != len(figures[0]) * LAUNCHES or not kernel["vgprs"]:
            raise BenchError(f"the recording lacks some of the timed work: {kernel}")
    return list(zip(*figures))[WARM_UP_BURSTS:]


def row(name: str, pairs: Sequence[tuple[float, float]], peer: str) -> Row:
    ours, theirs = map(median, zip(*pairs))
    # The host's own speed changes for seconds at a time, so ratios are taken within each round.
    ratio = median(ns / peer_ns for ns, peer_ns in pairs)
    if peer == "untraced":
        return Row(name, f"{ours:.0f} ns", f"{theirs:.0f} ns {peer}", ratio)
    target, is_met = f"<= {MAX_RATIO}x", ratio <= MAX_RATIO
    return Row(name, f"{ours:.0f} ns", f"{theirs:.0f} ns {peer}", ratio, target, is_met)


def measure(shop: Workshop) -> Iterator[Row]:
    for release in RELEASES:
        rounds = [each for _ in range(PROCESSES) for each in one_set(shop, release)]
        usual, with_events, bare, never = zip(*rounds)
        name = f"kernel launch, ROCm {release}"
        yield row(name, list(zip(usual, bare)), "bare callback")
        yield row(name, list(zip(usual, never)), "untraced")
        yield row(
            f"{name}, after events", list(zip(with_events, bare)), "bare callback"
        )
