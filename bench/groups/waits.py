"""What recording its waits costs a program that switches threads all the time."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median

from ..runs import Run
from ..table import Row
from ..timing import in_turns, noise
from ..workshop import BenchError, Command, Workshop, output_of

ROUNDS = 15
MOST_SLOWDOWN = 0.02


def measure(shop: Workshop) -> Iterator[Row]:
    program, rates = shop.program("switching.c"), []

    def stretch(command: Command) -> float:
        rate, windows = output_of(command).splitlines()
        rates.append(float(rate))
        return median(map(float, windows.split()))

    def recorded(hertz: int) -> float:
        run = Run(shop.latchprof, shop.new_path())
        record: Command = [shop.latchprof, "record", f"-F{hertz}", "-o", run.path]
        result = stretch([*record, "--", *program])
        if not run.report()["thread_times"]:
            raise BenchError("latchprof saw no waits")
        return result

    # At 100 Hz, waits are read as often as in any long recording, and samples cost next to nothing.
    results = in_turns(
        ROUNDS, lambda: stretch(program), lambda: recorded(100), lambda: recorded(999)
    )
    alone, waits, both = map(median, results)
    switches = f"{median(rates):,.0f} switches/s"
    yield Row(
        "recording waits, slowdown",
        f"{waits / alone - 1:.2%}",
        switches,
        target=f"<= {MOST_SLOWDOWN:.0%}, noise {noise(results[0]):.2%}",
        met=waits / alone - 1 <= MOST_SLOWDOWN,
    )
    yield Row("the same with 1 kHz sampling", f"{both / alone - 1:.2%}", switches)
