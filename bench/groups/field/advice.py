"""Advice on programs that we did not write: none for a healthy run, and a true bound for a fault."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from statistics import median
from typing import Any

from ...table import Row
from ...workshop import Command, Workshop, output_of, say
from . import faults, programs
from .programs import Program

RUNS = 5
SLOWDOWN = 0.6


def reports(shop: Workshop, command: Command) -> list[Any]:
    found = []
    for _ in range(RUNS):
        run = shop.new_path()
        output_of([shop.latchprof, "record", "-o", run, "--", *command])
        found.append(
            json.loads(output_of([shop.latchprof, "report", run, "--format=json"]))
        )
    return found


def judged(
    name: str, rule: str, words: str, faulty: list[Any], healthy: list[Any]
) -> Row:
    """Whether `rule` comes first and has these `words`, and the gain is from half of its bound to all."""
    firsts = [item for report in faulty for item in report["advice"][:1]]
    bounds = [
        it["gain_ns"] for it in firsts if it["id"] == rule and words in it["text"]
    ]
    before, after = (median(it["wall_ns"] for it in side) for side in (faulty, healthy))
    share = (before - after) / median(bounds) if bounds else None
    is_met = len(bounds) == RUNS and share is not None and 0.5 <= share <= 1
    found = f"{len(bounds)} in {RUNS} open with {rule}"
    return Row(name, found, "the gain, of its bound", share, "0.5 to 1", is_met)


def planted(shop: Workshop, program: Program, healthy: list[Any]) -> Iterator[Row]:
    delay = (
        faults.preload(shop),
        f"PLANTED_SLOWDOWN={SLOWDOWN}",
        f"PLANTED_RANK={faults.SLOW_RANK}",
    )
    late = reports(shop, faults.command(program, 2, *delay))
    yield judged(
        f"{program.name}, one slow rank", "late_rank", "planted_delay", late, healthy
    )
    on_one_core = replace(program, launcher=[*program.launcher, "taskset", "-c", "0"])
    crowded = reports(shop, faults.command(on_one_core, 0.2))
    spread = reports(shop, faults.command(program, 0.2))
    yield judged(
        f"{program.name}, on one core", "shared_cores", "core 0", crowded, spread
    )


def measure(shop: Workshop) -> Iterator[Row]:
    for prepare in programs.ALL:
        program = prepare(shop)
        say(f"advice: {program.name}")
        healthy = reports(shop, faults.command(program, 2))
        given = [item["id"] for report in healthy for item in report["advice"]]
        advised = sum(bool(report["advice"]) for report in healthy)
        yield Row(
            f"{program.name}, unchanged",
            f"{advised} in {RUNS} get advice",
            ", ".join(sorted(set(given))),
        )
        if prepare is programs.lammps:
            yield from planted(shop, program, healthy)
