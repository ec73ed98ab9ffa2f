"""What a probe in a CPU function costs: each hit, beside uftrace's dynamic tracing, and putting it in."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..processes import Target, attached, started
from ..runs import Run
from ..table import Row
from ..timing import interleaved
from ..workshop import PROGRAMS, BenchError, Command, Workshop, output_of
from . import pause
from .library_calls import BURSTS, CALLS, FUNCTION, ROUNDS, check, under_uftrace

MAX_RATIO = 0.5
FUNCTIONS = 50_000
MAX_PLACING_MS = 100


def hits(run: Run, action: str) -> int:
    return sum(
        row["hits"] for row in run.report()["measures"] if row["action"] == action
    )


def under_latchprof(shop: Workshop, command: Command, actions: str) -> float:
    run = Run(shop.latchprof, shop.new_path())
    options: Command = ["-F", "0", "-e", f"fn {FUNCTION} : {actions}", "-o", run.path]
    ns = float(output_of([shop.latchprof, "record", *options, "--", *command]))
    check("latchprof", hits(run, actions.split()[0]))
    run.remove()
    return ns


def each_hit(shop: Workshop) -> Iterator[Row]:
    source, function, program = (
        PROGRAMS / "library_calls.c",
        shop.new_path(),
        shop.new_path(),
    )
    # Optimised, the function is too short for uftrace.
    output_of(["cc", "-O0", "-g", "-c", "-DLIBRARY", source, "-o", function])
    output_of(["cc", "-O2", source, function, "-o", program])
    command: Command = [program, str(BURSTS), str(CALLS)]
    kinds = "time", "count"
    bare, peer, *ours = interleaved(
        ROUNDS,
        lambda: float(output_of(command)),
        partial(under_uftrace, shop, command, FUNCTION, "-P", FUNCTION),
        *(partial(under_latchprof, shop, command, kind) for kind in kinds),
    )
    for kind, ns in zip(kinds, ours):
        ratio = (ns - bare) / (peer - bare)
        figures = f"{ns - bare:.1f} ns", f"{peer - bare:.1f} ns uftrace 0.13 -P"
        yield Row(
            f"added by a probe with {kind}",
            *figures,
            ratio,
            f"<= {MAX_RATIO}x",
            ratio <= MAX_RATIO,
        )


def caller_of_large_library(shop: Workshop) -> Path:
    """A program like stalls.c, which calls one of the library's functions between its looks at the clock."""
    source, library, program = shop.new_path(), shop.new_path(), shop.new_path()
    one = ".p2align 4; .globl {0}; .type {0}, @function; {0}: mov ${1}, %eax; add %edi, %eax; ret; .size {0}, . - {0}\n"
    symbols = (f"_ZN6solver10step_{number:05}Ei" for number in range(FUNCTIONS))
    source.write_text("".join(map(one.format, symbols, range(FUNCTIONS))))
    output_of(
        [
            "cc",
            "-shared",
            "-Wl,-z,noexecstack",
            "-x",
            "assembler",
            source,
            "-o",
            library,
        ]
    )
    output_of(
        [
            "cc",
            "-O2",
            "-DCALLED=_ZN6solver10step_31415Ei",
            PROGRAMS / "stalls.c",
            library,
            "-o",
            program,
        ]
    )
    return program


def place(shop: Workshop, target: Target, glob: str) -> tuple[float, float]:
    """How long the probe takes to go in, and the target's longest stall until it is out again."""
    pause.longest_stall_ms(target)
    began = time.monotonic()
    with attached(shop, target, "-F", "0", "-e", f"fn {glob} : count") as recorder:
        placing_ms = (recorder.attached_at - began) * 1e3
    stall_ms = pause.longest_stall_ms(target)
    if not hits(recorder.run, "count"):
        raise BenchError(f"fn {glob} was never hit")
    return placing_ms, stall_ms


def placing(shop: Workshop) -> Iterator[Row]:
    program = caller_of_large_library(shop)

    def afresh(glob: str, figure: int) -> float:
        with started([program]) as target:
            return place(shop, target, glob)[figure]

    def left_alone() -> float:
        with started([program]) as target:
            return pause.undisturbed(target)

    globs = "solver::step_31415", "solver::*"
    floor, one_ms, all_ms, one_stall, all_stall = interleaved(
        ROUNDS,
        left_alone,
        *(partial(afresh, glob, figure) for figure in (0, 1) for glob in globs),
    )
    name = f"placing a probe in 1 of {FUNCTIONS:,} functions"
    yield Row(
        name,
        f"{one_ms:.0f} ms",
        target=f"<= {MAX_PLACING_MS} ms",
        met=one_ms <= MAX_PLACING_MS,
    )
    yield Row("placing it in all of them", f"{all_ms:.0f} ms")
    yield pause.row("pause, with a probe in 1", one_stall, f"{floor:.2f} ms left alone")
    yield pause.row(
        "pause, with a probe in all", all_stall, f"{floor:.2f} ms left alone"
    )


def measure(shop: Workshop) -> Iterator[Row]:
    yield from each_hit(shop)
    yield from placing(shop)
