"""A kernel trace in CSV, beside pandas."""

from __future__ import annotations

import json
from collections.abc import Iterator

from ...table import Row
from ...workshop import Command, Workshop
from . import traces
from .contest import Contest, fetched

ROUNDS_BY_MILLIONS = {1: 5, 10: 3}
PANDAS = """
import sys, pandas
rows = pandas.read_csv(sys.argv[1])
durations = (rows.End_Timestamp - rows.Start_Timestamp).groupby(rows.Kernel_Name)
print(durations.agg(
    calls="count", total_ns="sum", median_ns="median", min_ns="min", max_ns="max", stddev_ns="std"
).to_json())
"""


def measure(shop: Workshop) -> Iterator[Row]:
    python = fetched("pandas") / "bin" / "python"
    for millions, rounds in ROUNDS_BY_MILLIONS.items():
        path = shop.new_path()
        traces.kernel_csv(path, millions * 1_000_000)
        peer: Command = [python, "-c", PANDAS, path]
        contest = Contest(shop, path, peer, rounds)
        path.unlink()
        for key, figures in json.loads(contest.peer.output).items():
            contest.check("kernels", key, figures)
        yield from contest.rows(f"CSV, {millions} M rows", "pandas", speed=5, memory=4)
