"""The speed of `latchprof compare`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..processes import launched
from ..table import Row
from ..timing import interleaved, wall_seconds
from ..workshop import Workshop, output_of
from .report import EVENTS, LAUNCHES

ROUNDS = 7
MAX_RATIO = 3


def measure(shop: Workshop) -> Iterator[Row]:
    program = shop.program("hip_load.hip")
    base, new = (launched(shop, program, f"launches {LAUNCHES}").run for _ in range(2))
    command: list[str | Path] = [shop.latchprof, "compare", base.path, new.path]
    command += ["--format", "json"]
    ours, report = interleaved(
        ROUNDS, wall_seconds(partial(output_of, command)), wall_seconds(base.report)
    )
    yield Row(
        f"compare, twice {EVENTS / 1e6:.0f} M events",
        f"{ours * 1e3:.0f} ms",
        f"{report * 1e3:.0f} ms one report",
        ours / report,
        f"<= {MAX_RATIO}x",
        ours <= MAX_RATIO * report,
    )
