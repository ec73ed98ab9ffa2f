"""What recording its waits costs a program that switches threads all the time."""

from __future__ import annotations

import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from ..processes import Target, started
from ..runs import Run
from ..table import Row
from ..timing import noise
from ..workshop import BenchError, Command, Workshop

PAIRS = 300
ATTACHES = 60
# Waits are read more often than this at first.
EARLY_SECONDS = 2
MOST_SLOWDOWN = 0.02


def switch_ns(target: Target) -> float:
    return float(target.ask("window"))


@contextmanager
def recording(shop: Workshop, target: Target) -> Iterator[subprocess.Popen[str]]:
    run = Run(shop.latchprof, shop.new_path())
    attach: Command = [shop.latchprof, "record", f"-p{target.process.pid}"]
    with subprocess.Popen(
        [*attach, "-o", run.path],
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as recorder:
        assert recorder.stderr
        recorder.stderr.readline()
        try:
            yield recorder
        finally:
            recorder.send_signal(signal.SIGCONT)
            recorder.terminate()
            recorder.communicate()
    if not run.report()["waits"]:
        raise BenchError("latchprof saw no waits")


def row(name: str, pairs: list[tuple[float, float]], has_target: bool) -> Row:
    """Neighbouring windows are paired, since the host's speed changes for seconds at a time."""
    ratios = [recorded / alone for alone, recorded in pairs]
    slowdown, alone_ns = median(ratios) - 1, median(alone for alone, _ in pairs)
    return Row(
        name,
        f"{slowdown:.2%}, noise {noise(ratios):.2%}",
        f"{1e9 / alone_ns:,.0f} switches/s",
        target=f"<= {MOST_SLOWDOWN:.0%}" * has_target,
        met=slowdown <= MOST_SLOWDOWN if has_target else None,
    )


def measure(shop: Workshop) -> Iterator[Row]:
    with started(shop.program("switching.c")) as target:
        # Waits cost a program nothing while their recorder is stopped. The kernel's samples go on.
        pairs = []
        with recording(shop, target) as recorder:
            time.sleep(EARLY_SECONDS)
            for _ in range(PAIRS):
                recorder.send_signal(signal.SIGSTOP)
                alone_ns = switch_ns(target)
                recorder.send_signal(signal.SIGCONT)
                switch_ns(target)
                pairs.append((alone_ns, switch_ns(target)))
        yield row("recording waits, slowdown", pairs, True)

        pairs = []
        for _ in range(ATTACHES):
            alone_ns = switch_ns(target)
            with recording(shop, target):
                switch_ns(target)
                pairs.append((alone_ns, switch_ns(target)))
        yield row("the same for a whole attach, with sampling", pairs, False)
