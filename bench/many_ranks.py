"""Writing the run of a large job, by docs/run-format.md, with durations known by construction."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb

KERNEL_NAMES = 20
STEP_NS = 100_000
GPUS_PER_HOST = 8

# Each step has a launch, its kernel and another call, and every tenth a region around the launch.
TABLES = {
    "kernels": """select 'kernel' || i % {names} as name, i * {step} + 9000 as start_ns,
        ((20000 + 1000 * (i % {names}) + (hash(i, {rank}) % 997)::bigint) * {scale})::bigint as duration_ns,
        {gpu}::bigint as gpu, {pid}::bigint as thread, 2 * i + 1 as correlation_id
        from range({steps}) steps(i)""",
    "api_calls": """select if(i % 2 = 0, 'hipLaunchKernel', 'hipGetDevice') as name,
        i * {step} // 2 + 100 as start_ns, (4000 + hash(i, {rank}) % 499)::bigint as duration_ns,
        {pid}::bigint as thread, i + 1 as correlation_id from range(2 * {steps}) calls(i)""",
    "regions": """select 'phase' || i % 3 as name, 10 * i * {step} as start_ns,
        (30000 + {rank})::bigint as duration_ns, {pid}::bigint as thread
        from range({steps} // 10) passes(i)""",
}
EVENTS_PER_STEP = 3.1

# Each step of the MPI job has a message around a ring, and a reduction to which one rank is late.
MPI_STEP_NS = 1_000_000
LATE_RANK, LATE_NS = 5, 300_000
MPI_CALLS = """select ['MPI_Send', 'MPI_Recv', 'MPI_Allreduce'][i % 3 + 1] as name,
    i // 3 * {step} + [0, 2000, 500000 + {late} + (hash(i) % 9973)::bigint][i % 3 + 1] as start_ns,
    [1000, 3000, {wait} + 20000][i % 3 + 1]::bigint as duration_ns,
    {pid}::bigint as thread, i + 1 as correlation_id {more} from range(3 * {steps}) calls(i)"""
MPI_ARGUMENTS = """, ['send', 'receive', 'all'][i % 3 + 1] as pattern, '0-{last}' as communicator,
    {ranks}::bigint as group_size, {rank}::bigint as group_rank, 8::bigint as bytes,
    [{next}, {previous}, null][i % 3 + 1]::bigint as peer, [0, 0, null][i % 3 + 1]::bigint as tag"""
MPI_REGIONS = """select 'refine' as name, i * {step} + 100000 as start_ns,
    (100000 + {late})::bigint as duration_ns, {pid}::bigint as thread from range({steps}) steps(i)"""


def write_parts(
    run: Path, parts: Iterable[tuple[dict[str, Any], dict[str, str]]]
) -> None:
    """Each part is its description, and the query for each of its tables."""
    (run / "parts").mkdir(parents=True)
    (run / "manifest.json").write_text('{"format": "latchprof-run", "version": 1}')
    with duckdb.connect() as database:
        for info, tables in parts:
            part, files = f"{info['host']}-{info['pid']}", {}
            for table, rows in tables.items():
                path = run / table / f"part={part}" / "000001.parquet"
                path.parent.mkdir(parents=True)
                database.sql(rows).write_parquet(str(path), compression="zstd")
                files[table] = [[1, zlib.crc32(path.read_bytes())]]
            (run / f"parts/{part}.json").write_text(json.dumps(info | {"files": files}))


def described(
    rank: int, ranks: int, ranks_per_host: int, end_ns: int
) -> dict[str, Any]:
    return {
        "host": f"node{rank // ranks_per_host:04}",
        "pid": 10_000 + rank,
        "rank": rank,
        "ranks": ranks,
        "command": ["solver"],
        "start_ns": 0,
        "end_ns": end_ns,
        "complete": True,
    }


def write(
    run: Path, ranks: int, steps: int, ranks_per_host: int, scale: float = 1
) -> None:
    """A job on GPUs. `scale` makes the kernels slower."""

    def part(rank: int) -> tuple[dict[str, Any], dict[str, str]]:
        info, gpu = (
            described(rank, ranks, ranks_per_host, steps * STEP_NS),
            rank % GPUS_PER_HOST,
        )
        values = {
            "names": KERNEL_NAMES,
            "step": STEP_NS,
            "steps": steps,
            "scale": scale,
        }
        tables = {
            table: query.format(**values, rank=rank, gpu=gpu, pid=info["pid"])
            for table, query in TABLES.items()
        }
        return info | {"gpu_traced": True, "gpus": [{"id": gpu}]}, tables

    write_parts(run, map(part, range(ranks)))


def write_mpi(run: Path, ranks: int, steps: int) -> None:
    """A job that was attached to, so that its ranks' calls have to be aligned."""

    def part(rank: int) -> tuple[dict[str, Any], dict[str, str]]:
        info = described(rank, ranks, GPUS_PER_HOST, steps * MPI_STEP_NS)
        late = LATE_NS * (rank == LATE_RANK)
        values = {"step": MPI_STEP_NS, "steps": steps, "pid": info["pid"], "late": late}
        neighbours = {"next": (rank + 1) % ranks, "previous": (rank - 1) % ranks}
        arguments = MPI_ARGUMENTS.format(
            last=ranks - 1, ranks=ranks, rank=rank, **neighbours
        )
        tables = {
            "api_calls": MPI_CALLS.format(**values, wait=LATE_NS - late, more=""),
            "messages": MPI_CALLS.format(**values, wait=LATE_NS - late, more=arguments),
            "regions": MPI_REGIONS.format(**values),
        }
        return info | {"origin": "attach"}, tables

    write_parts(run, map(part, range(ranks)))
