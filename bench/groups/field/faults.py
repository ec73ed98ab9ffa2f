"""The faults that are planted in a program from outside, and how each must be named."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ...timing import interleaved, wall_seconds
from ...workshop import PROGRAMS, Command, Workshop, output_of
from .programs import KERNEL_US, Program

SLOWDOWN = 0.15
KERNEL_SLOWDOWN = 0.07
SLOW_RANK = 1


@dataclass(frozen=True)
class Variant:
    name: str
    command: Command
    # What the first screen of a comparison with the unchanged program must say.
    pattern: str = ""
    # What the first screen of its own report must say, if that can see the fault.
    report_pattern: str = ""
    limit_percent: int = 5


def command(program: Program, work: float = 1, *planted: str) -> Command:
    """`planted` are settings for the program alone, and not for its launcher."""
    settings = [f"{name}={value}" for name, value in program.environment.items()]
    inner = ["sh", "-c", f'{" ".join(planted)} exec "$@"', "sh"]
    return [
        "env",
        "--unset=PYTHONDONTWRITEBYTECODE",
        *settings,
        *program.launcher,
        *inner,
        *program.command(work),
    ]


def work_for_slowdown(program: Program) -> float:
    """A program's start does not grow with its work, so the work must grow by more."""
    runs = (partial(output_of, command(program, work)) for work in (1, 1.5))
    usual, longer = interleaved(5, *map(wall_seconds, runs))
    return 1 + 0.5 * SLOWDOWN * usual / (longer - usual)


def preload(shop: Workshop) -> str:
    """The setting that loads the planted delay into a program."""
    library = shop.new_path()
    source = PROGRAMS / "planted_delay.c"
    output_of(["cc", "-O2", "-g", "-shared", "-fPIC", source, "-o", library])
    # The recorder and the testbed have libraries of their own to preload.
    return f'LD_PRELOAD="$LD_PRELOAD {library}"'


def planted(shop: Workshop, program: Program) -> Iterator[Variant]:
    delay = preload(shop)
    slowdown = f"PLANTED_SLOWDOWN={SLOWDOWN}"

    more = command(program, work_for_slowdown(program))
    pattern = (
        "GPU time: .*number of calls" if program.uses_gpu else "CPU time: .*rows add up"
    )
    yield Variant("more work", more, pattern)
    if program.uses_gpu:
        # A delay on the host would be hidden behind the kernels.
        for share, limit in ((SLOWDOWN, 5), (KERNEL_SLOWDOWN, 2)):
            slower = command(program, 1, f"TESTBED_KERNEL_US={KERNEL_US * (1 + share)}")
            name, pattern = f"kernels {share:.0%} slower", "GPU time: .*time per call"
            yield Variant(name, slower, pattern, limit_percent=limit)
        return
    in_python = f'PYTHONPATH="{PROGRAMS}/planted_python"'
    busy = command(program, 1, slowdown, in_python if program.is_python else delay)
    yield Variant("a busy delay", busy, "planted_delay")
    if program.is_parallel:
        one = command(program, 1, slowdown, delay, f"PLANTED_RANK={SLOW_RANK}")
        rank = f"[Rr]ank {SLOW_RANK}"
        yield Variant("one slow rank", one, rank, rank)
    else:
        asleep = command(program, 1, slowdown, delay, "PLANTED_SLEEP=1")
        yield Variant("a sleep", asleep, "waited longer")
