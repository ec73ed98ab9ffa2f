"""The field trial: false alarms and planted faults, on programs that we did not write."""

from __future__ import annotations

import json
import os
import random
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import mean, median, stdev

from ...table import Row
from ...workshop import BenchError, Command, Workshop, output_of, say
from . import advice, faults, hangs, programs
from .faults import Variant
from .programs import Program

ROUNDS = 10
UNCHANGED_IN_ROUND = 2
RUNS_A_SIDE = 5
DRAWS = 100
MAX_FALSE_ALARMS = 2
MIN_FOUND = 95
FIRST_SCREEN_LINES = 24
GATE_CROSSED = 3


def record(shop: Workshop, command: Command) -> Path:
    run = shop.new_path()
    output_of([shop.latchprof, "record", "-o", run, "--", *command])
    return run


@contextmanager
def every_core_loaded() -> Iterator[None]:
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            spin = [sys.executable, "-c", "while True: pass"]
            stack.callback(stack.enter_context(subprocess.Popen(spin)).kill)
        yield


def first_screen(text: str) -> str:
    return " ".join(" ".join(text.splitlines()[:FIRST_SCREEN_LINES]).split())


def compare(
    shop: Workshop, old: Sequence[Path], new: Sequence[Path], limit_percent: int
) -> tuple[bool, str]:
    """Whether the gate failed, and the first screen."""
    command: Command = [shop.latchprof, "compare", f"--fail-above={limit_percent}%"]
    command = [*command, "--baseline", *old, "--against", *new]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode not in (0, GATE_CROSSED):
        raise BenchError(f"compare failed: {result.stderr}")
    return result.returncode == GATE_CROSSED, first_screen(result.stdout)


def report(shop: Workshop, run: Path, *options: str) -> str:
    return output_of([shop.latchprof, "report", run, *options])


def wall_times(shop: Workshop, runs: Sequence[Path]) -> list[float]:
    return [json.loads(report(shop, run, "--format=json"))["wall_ns"] for run in runs]


def false_alarms(
    shop: Workshop, program: Program, runs: Sequence[Path], where: str
) -> Iterator[Row]:
    draw, failed = random.Random(1).sample, 0
    for _ in range(DRAWS):
        drawn = draw(runs, 2 * RUNS_A_SIDE)
        failed += compare(shop, drawn[:RUNS_A_SIDE], drawn[RUNS_A_SIDE:], 5)[0]
    name, target = f"{program.name}, unchanged, {where}", f"<= {MAX_FALSE_ALARMS}"
    walls = wall_times(shop, runs)
    scatter = f"wall times scatter by {stdev(walls) / mean(walls):.0%}"
    yield Row(
        name,
        f"{failed} in {DRAWS} fail",
        scatter,
        None,
        target,
        failed <= MAX_FALSE_ALARMS,
    )
    if program.is_parallel:
        reports = (json.loads(report(shop, run, "--format=json")) for run in runs)
        blamed = sum(each["straggler"] is not None for each in reports)
        yield Row("its reports", f"{blamed} in {len(runs)} name a straggler")


def found(
    shop: Workshop,
    program: Program,
    fault: Variant,
    old: Sequence[Path],
    new: Sequence[Path],
) -> Iterator[Row]:
    draw, failed, named = random.Random(1).sample, 0, 0
    for _ in range(DRAWS):
        sides = draw(old, RUNS_A_SIDE), draw(new, RUNS_A_SIDE)
        has_failed, screen = compare(shop, *sides, fault.limit_percent)
        failed += has_failed
        named += bool(re.search(fault.pattern, screen))
    yield Row(
        f"{program.name}, {fault.name}",
        f"{failed} in {DRAWS} fail, {named} name it",
        "unchanged wall time",
        median(wall_times(shop, new)) / median(wall_times(shop, old)),
        f">= {MIN_FOUND}",
        failed >= MIN_FOUND,
    )
    if fault.report_pattern:
        screens = (first_screen(report(shop, run)) for run in new)
        named = sum(bool(re.search(fault.report_pattern, screen)) for screen in screens)
        yield Row("its reports", f"{named} in {len(new)} name it")


def trial(shop: Workshop, program: Program) -> Iterator[Row]:
    say(f"field: {program.name}")
    usual = faults.command(program)
    # The first run fills the page cache, and Python's caches of bytecode.
    output_of(usual)
    planted = list(faults.planted(shop, program))
    unchanged: list[Path] = []
    changed: dict[str, list[Path]] = {fault.name: [] for fault in planted}
    for _ in range(ROUNDS):
        unchanged += (record(shop, usual) for _ in range(UNCHANGED_IN_ROUND))
        for fault in planted:
            changed[fault.name].append(record(shop, fault.command))
    with every_core_loaded():
        loaded = [record(shop, usual) for _ in unchanged]

    yield from false_alarms(shop, program, unchanged, "quiet")
    yield from false_alarms(shop, program, loaded, "loaded")
    for fault in planted:
        yield from found(shop, program, fault, unchanged, changed[fault.name])


def measure(shop: Workshop) -> Iterator[Row]:
    for prepare in programs.ALL:
        yield from trial(shop, prepare(shop))
    yield from hangs.measure(shop)
    yield from advice.measure(shop)
