"""What a region costs, beside real PAPI under the same program."""

from __future__ import annotations

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean, median

from ..processes import Child
from ..table import Row
from ..timing import Measure, in_turns, interleaved, noise
from ..workshop import PROGRAMS, BenchError, Workshop, output_of
from .imports.contest import fetched

ROUNDS = 15
OUR_PAIRS, PAPI_PAIRS = 1_000_000, 50_000
ONE_EVENT = "perf::PAGE-FAULTS"
TWO_EVENTS = f"perf::TASK-CLOCK,{ONE_EVENT}"
THREADS = 8
MAX_MB = 32


class Pairs:
    def __init__(self, shop: Workshop) -> None:
        self.shop, self.binary = shop, shop.new_path()
        self.sdk, papi = shop.new_path(), fetched("papi") / "lib"
        output_of([shop.latchprof, "sdk", self.sdk])
        link = [f"-L{papi}", f"-Wl,-rpath,{papi}", "-lpapi", "-pthread"]
        output_of(["cc", "-O2", PROGRAMS / "pairs.c", *link, "-o", self.binary])

    def run(
        self, preload: Path | str, events: str, *words: object
    ) -> tuple[float, float]:
        """The nanoseconds of a pair, and the peak memory."""
        directory, peak_mb = self.shop.new_path(), 0.0
        directory.mkdir()
        with subprocess.Popen(
            [str(self.binary), *map(str, words)],
            cwd=directory,
            env={**os.environ, "LD_PRELOAD": str(preload), "PAPI_EVENTS": events},
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            while "exit" in words and process.poll() is None:
                peak_mb = max(peak_mb, Child(process).memory_mb("VmHWM"))
                time.sleep(0.001)
            output = process.communicate()[0]
        shutil.rmtree(directory)
        if process.returncode:
            raise BenchError(f"pairs.c: status {process.returncode} with {events}")
        return float(output), peak_mb

    def on_ours(self, events: str, *words: object) -> tuple[float, float]:
        return self.run(self.sdk / "lib/libpapi.so", events, *words)

    def ours(self, events: str, threads: int = 1) -> Measure:
        return lambda: self.on_ours(events, OUR_PAIRS * threads, threads)[0]

    def ours_in_processes(self, events: str) -> Measure:
        """As many processes as there would be threads, which load the cores alike and share nothing."""

        def measure() -> float:
            with ThreadPoolExecutor(THREADS) as pool:
                each = pool.map(
                    lambda _: self.on_ours(events, OUR_PAIRS, 1), range(THREADS)
                )
                return mean(ns for ns, _ in each)

        return measure

    def papi(self, events: str) -> Measure:
        return lambda: self.run("", events, PAPI_PAIRS, 1)[0]


def measure(shop: Workshop) -> Iterator[Row]:
    pairs = Pairs(shop)
    for what, ours, papi, factor in (
        ("time only", "none", ONE_EVENT, 60),
        ("two events", TWO_EVENTS, TWO_EVENTS, 1.7),
    ):
        own, peer = interleaved(ROUNDS, pairs.ours(ours), pairs.papi(papi))
        yield Row(
            f"region, {what}",
            f"{own:.1f} ns",
            f"{peer:,.0f} ns PAPI",
            own / peer,
            f"<= {1 / factor:.3g}x",
            own * factor <= peer,
        )
        many, *peers = in_turns(
            ROUNDS,
            pairs.ours(ours, THREADS),
            pairs.ours(ours),
            pairs.ours_in_processes(ours),
        )
        for name, times in zip(("one thread", f"{THREADS} processes"), peers):
            allowance = max(noise(many), noise(times))
            yield Row(
                f"region, {what}, {THREADS} threads",
                f"{median(many):.1f} ns",
                f"{median(times):.1f} ns {name}",
                median(many) / median(times),
                f"<= peer, noise {allowance:.1f} ns",
                median(many) <= median(times) + allowance,
            )
    to_the_end = partial(pairs.on_ours, TWO_EVENTS)
    few, most = (to_the_end(count, 1, "exit")[1] for count in (10**5, 10**7))
    yield Row(
        "regions' memory, 10 M instances",
        f"{most:.1f} MB",
        f"{few:.1f} MB at 100,000",
        most / few,
        f"flat, < {MAX_MB} MB",
        most < min(MAX_MB, few + 4),
    )
