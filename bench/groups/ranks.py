"""`report` and `compare` on a job of 1,024 ranks, at 100 million events and at a tenth of that."""

from __future__ import annotations

import json
import shutil
import statistics
from collections.abc import Iterator

from .. import many_ranks
from ..runs import Run, events
from ..table import Row
from ..timing import interleaved, wall_seconds
from ..workshop import BenchError, Workshop
from .imports.contest import Contestant
from .report import recording

RANKS = 1024
STEPS = 31_510
ROUNDS = 3
MAX_MB = 1000
# Ten times the events, with room for noise.
MAX_GROWTH = 12
MAX_RATIO_FOR_EACH_EVENT = 1.5


def measure_size(
    shop: Workshop, steps: int, ranks_per_host: int
) -> dict[str, tuple[float, float]]:
    """The seconds and megabytes of each command."""
    before, after = shop.new_path(), shop.new_path()
    many_ranks.write(before, RANKS, steps, ranks_per_host)
    many_ranks.write(after, RANKS, steps, ranks_per_host, scale=1.2)
    commands = {
        "report": Contestant(
            [shop.latchprof, "report", before, "--format=json"], before
        ),
        "compare": Contestant(
            [shop.latchprof, "compare", before, after, "--format=json"], before
        ),
    }
    figures = {
        name: (statistics.median(own.run() for _ in range(ROUNDS)), max(own.peaks_mb))
        for name, own in commands.items()
    }
    counted = events(
        json.loads(commands["report"].output), "kernels", "api_calls", "regions"
    )
    rows = json.loads(commands["compare"].output)["rows"]
    verdicts = {row["against"][0]["verdict"] for row in rows if row["kind"] == "kernel"}
    if counted != round(RANKS * steps * many_ranks.EVENTS_PER_STEP) or verdicts != {
        "slower"
    }:
        raise BenchError(
            f"{counted:,} events were counted, and the kernels are {verdicts}"
        )
    shutil.rmtree(before)
    shutil.rmtree(after)
    return figures


def measure(shop: Workshop) -> Iterator[Row]:
    small, large = (
        measure_size(shop, steps, 8) for steps in (STEPS // 100 * 10, STEPS)
    )
    crowded = measure_size(shop, STEPS, RANKS)
    for name, (seconds, megabytes) in large.items():
        tenth, what = small[name][0], f"{name}, {RANKS:,} ranks, 100 M events"
        is_linear = seconds <= MAX_GROWTH * tenth
        yield Row(
            what,
            f"{seconds:.1f} s",
            f"{tenth:.1f} s for 10 M",
            seconds / tenth,
            f"<= {MAX_GROWTH}x",
            is_linear,
        )
        for where, (own_seconds, own_mb) in (
            ("on 128 hosts", (seconds, megabytes)),
            ("all on one", crowded[name]),
        ):
            figure = f"{own_mb:.0f} MB, in {own_seconds:.1f} s"
            yield Row(
                f"its memory, {where}", figure, target="< 1 GB", met=own_mb < MAX_MB
            )


def measure_each_event(shop: Workshop) -> Iterator[Row]:
    """The time for each event, beside that of a recording of one process."""
    written = Run(shop.latchprof, shop.new_path())
    many_ranks.write(written.path, RANKS, STEPS, 8)
    runs = recording(shop), written.converted(shop.new_path()), written
    counts = [events(run.report(), "kernels", "api_calls", "regions") for run in runs]
    seconds = interleaved(ROUNDS, *(wall_seconds(run.report) for run in runs))
    one, ours, foreign = (1e9 * own / count for own, count in zip(seconds, counts))
    what, peer = f"report, {RANKS:,} ranks, each event", f"{one:.0f} ns in one process"
    target = f"<= {MAX_RATIO_FOR_EACH_EVENT}x"
    is_met = ours <= MAX_RATIO_FOR_EACH_EVENT * one
    yield Row(what, f"{ours:.0f} ns", peer, ours / one, target, is_met)
    yield Row(
        "the same, as DuckDB encodes it", f"{foreign:.0f} ns", peer, foreign / one
    )
