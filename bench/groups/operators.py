"""What recording adds to one of PyTorch's operators, beside torch.profiler in the same process."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

from ..processes import Target, attached, started
from ..table import Row
from ..timing import interleaved
from ..workshop import PROGRAMS, BenchError, Workshop
from .imports.contest import fetched

ROUNDS = 9
BURSTS = 11
# How many times round each loop goes in a burst, and what its row calls it.
LOOPS = {"tiny": (500, "tiny operators"), "train": (5, "a small transformer")}
# The program's word for each, what its row calls it, and whether the target is set against it.
PEERS = {
    "stopped": ("torch.profiler with shapes, until it has stopped", True),
    "shapes": ("torch.profiler with shapes, while it runs", True),
    "names": ("torch.profiler with names only, while it runs", False),
    "empty": ("an empty callback that asks for inputs", False),
}
MAX_RATIO = 1 / 3
SUSTAINED_ROUNDS = 1_000_000


def costs(shop: Workshop, target: Target, loop: str) -> Iterator[Row]:
    times, title = LOOPS[loop]

    def bursts(how: str) -> float:
        """The best of them, since a busy machine only adds."""
        return min(target.ask(how, loop, times) for _ in range(BURSTS))

    def recorded() -> float:
        with attached(shop, target, "-F", "0") as recorder:
            ns = bursts("time")
        if not any(recorder.run.path.glob("regions/*/*.parquet")):
            raise BenchError("latchprof recorded no operators")
        recorder.run.remove()
        # The agent takes its callback out just after the recorder has gone.
        time.sleep(0.05)
        return ns

    bursts("time")
    operators = target.ask("count", loop, 10)
    peers = [partial(bursts, how) for how in PEERS]
    bare, *others = interleaved(ROUNDS, partial(bursts, "time"), recorded, *peers)
    ours, *added = ((ns - bare) / operators for ns in others)
    for (peer, has_target), theirs in zip(PEERS.values(), added):
        yield Row(
            f"added to an operator of {bare / operators:.0f} ns: {title}",
            f"{ours:.0f} ns",
            f"{theirs:.0f} ns {peer}",
            ours / theirs if theirs > 0 else None,
            f"<= {MAX_RATIO:.2f}x" if has_target else "",
            ours <= MAX_RATIO * theirs if has_target else None,
        )


def sustained(shop: Workshop, target: Target) -> Iterator[Row]:
    """Whether the recorder keeps up with a loop that does nothing else, and what that takes."""
    operators = target.ask("count", "tiny", 10) * SUSTAINED_ROUNDS
    with attached(shop, target) as recorder:
        target.ask("time", "tiny", SUSTAINED_ROUNDS)
    lost = recorder.run.report()["lost_events"]
    yield Row(
        f"lost of {operators:,.0f} operators", f"{lost:,}", target="0", met=lost == 0
    )
    yield Row("disk for an operator", f"{recorder.run.bytes() / operators:.1f} bytes")
    yield Row("the recorder's memory meanwhile", f"{recorder.peak_mb:.0f} MB")
    recorder.run.remove()


def measure(shop: Workshop) -> Iterator[Row]:
    python = fetched("pytorch") / "bin/python"
    # The profiler's library would announce each start and stop.
    with started(
        ["env", "KINETO_LOG_LEVEL=6", python, PROGRAMS / "operators.py"]
    ) as target:
        for loop in LOOPS:
            yield from costs(shop, target, loop)
        yield from sustained(shop, target)
