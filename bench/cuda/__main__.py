"""Runs the checks, and prints each row as it is found."""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from . import cost, counts, training
from .rig import PROGRAMS, Outcome, Rig, run

CHECKS: dict[str, Callable[[Rig], Iterator[Outcome]]] = {
    "selftest": counts.selftest,
    "counts": counts.exact,
    "records": counts.save_records,
    "threads": lambda rig: counts.cycles(rig, "launching"),
    "capture": lambda rig: counts.cycles(rig, "capturing"),
    "depend": lambda rig: counts.cycles(rig, "depending"),
    "profiler": training.beside_profiler,
    "loss": training.loss,
    "compare": training.comparison,
    "cost": lambda rig: cost.measure(rig, "C++", rig.workload),
    "torch-cost": lambda rig: cost.measure(rig, "PyTorch", *rig.training),
}
WORDS = {True: "pass", False: "FAIL", None: ""}


def outcomes(rig: Rig, name: str) -> Iterator[Outcome]:
    """A check that breaks does not keep the others from running."""
    began = time.monotonic()
    try:
        yield from CHECKS[name](rig)
    except Exception as error:  # noqa: BLE001
        yield Outcome(name, repr(error), False)
    print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/check-cuda", description=__doc__)
    built = PROGRAMS.parents[2] / "target/release/latchprof"
    parser.add_argument("--latchprof", type=Path, default=built)
    parser.add_argument(
        "-o", type=Path, default=Path("cuda-checks"), help="for reports and raw records"
    )
    parser.add_argument(
        "checks", nargs="*", help=f"of {', '.join(CHECKS)}; default all"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(CHECKS):
        parser.error(f"no check is called {', '.join(unknown)}")
    arguments.o.mkdir(parents=True, exist_ok=True)
    query = ("--query-gpu=name,driver_version", "--format=csv,noheader")
    print(run("nvidia-smi", *query), flush=True)
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        rig = Rig(arguments.latchprof.resolve(), Path(scratch), arguments.o.resolve())
        rig.build()
        for name in arguments.checks or CHECKS:
            for row in outcomes(rig, name):
                print(f"{WORDS[row.passed]:4}  {row.check:66}  {row.found}", flush=True)
                failed |= row.passed is False
    return int(failed)


sys.exit(main())
