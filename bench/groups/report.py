"""`latchprof report` on a large recording, beside DuckDB on the same files."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import duckdb

from ..processes import launched
from ..runs import EVENT_TABLES, Run, events
from ..table import Row
from ..timing import interleaved, wall_seconds
from ..workshop import BenchError, Workshop
from .imports import traces

EVENTS = 10_000_000
# The program makes four calls for each kernel.
LAUNCHES = EVENTS // 5
ROUNDS = 9
MAX_RATIO = 0.8
KERNELS_ALONE = 4_000_000

# The report's key, DuckDB's expression, and how far they may differ.
FIGURES = (
    ("calls", "count(*)", 0.0),
    ("total_ns", "sum(duration_ns)", 0.0),
    ("mean_ns", "avg(duration_ns)", 1e-9),
    ("median_ns", "median(duration_ns)", 1e-3),
    ("min_ns", "min(duration_ns)", 0.0),
    ("max_ns", "max(duration_ns)", 0.0),
    ("stddev_ns", "coalesce(stddev_samp(duration_ns), 0)", 1e-6),
)

# By table and name.
Summary = dict[tuple[str, str], list[float]]


def duckdb_summary(run: Run) -> Summary:
    expressions = ", ".join(expression for _, expression, _ in FIGURES)
    query = f"SELECT name, {expressions} FROM read_parquet(?) GROUP BY name"
    summary: Summary = {}
    with duckdb.connect() as connection:
        for table in (it for it in EVENT_TABLES if (run.path / it).exists()):
            files = str(run.path / table / "*" / "*.parquet")
            for name, *figures in connection.execute(query, [files]).fetchall():
                summary[table, name] = figures
    return summary


def check_agreement(report: dict[str, Any], theirs: Summary) -> None:
    ours = {
        (table, row["name"]): row for table in EVENT_TABLES for row in report[table]
    }
    if ours.keys() != theirs.keys():
        raise BenchError(f"only one of the two has {ours.keys() ^ theirs.keys()}")
    for name, row in ours.items():
        for (key, _, tolerance), figure in zip(FIGURES, theirs[name]):
            if not math.isclose(row[key], figure, rel_tol=tolerance):
                raise BenchError(f"{key} of {name} is {row[key]}; DuckDB has {figure}")


def recording(shop: Workshop) -> Run:
    return launched(shop, shop.program("hip_load.hip"), f"launches {LAUNCHES}").run


def kernels_alone(shop: Workshop) -> Run:
    trace = shop.new_path()
    traces.kernel_csv(trace, KERNELS_ALONE)
    run = Run(shop.latchprof, trace).converted(shop.new_path())
    trace.unlink()
    return run


def measure(shop: Workshop) -> Iterator[Row]:
    yield beside_duckdb(recording(shop), EVENTS)
    yield beside_duckdb(kernels_alone(shop), KERNELS_ALONE)


def beside_duckdb(run: Run, least_events: int) -> Row:
    report = run.report()
    count = events(report)
    if count < least_events:
        raise BenchError(f"the run has only {count:,} events")
    check_agreement(report, duckdb_summary(run))
    ours, theirs = interleaved(
        ROUNDS, wall_seconds(run.report), wall_seconds(partial(duckdb_summary, run))
    )
    kernels = events(report, "kernels") / count
    return Row(
        f"report, {count / 1e6:.0f} M events, {kernels:.0%} kernels",
        f"{ours * 1e3:.0f} ms",
        f"{theirs * 1e3:.0f} ms DuckDB",
        ours / theirs,
        f"<= {MAX_RATIO}x",
        ours <= MAX_RATIO * theirs,
    )
