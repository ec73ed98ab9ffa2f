"""Programs that run for about two seconds, and whose output shows whether they were harmed."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...workshop import PROGRAMS, ROOT, Workshop, output_of

DEPS = Path(os.environ.get("LATCHPROF_DEPS") or ROOT / ".deps")
CHECKING = PROGRAMS / "checking"
# Reads its input slowly, so that the writer is blocked with part of its data sent.
SLOW_COUNT = "(sleep 1; dd bs=4k status=none | wc -c)"


@dataclass(frozen=True)
class Job:
    name: str
    # For bash. It ends by becoming the program, which is the process that is attached to.
    script: str
    # What the last line of its output begins with.
    right: str = "ok"
    has_ranks: bool = False
    # More options for `record`.
    options: tuple[str, ...] = ()
    # How long each attach lasts.
    attach_ms: int = 5


def built(shop: Workshop, source: Path, *flags: str) -> str:
    binary = shop.new_path()
    compiler = ROOT / "testbed/hipcc" if source.suffix == ".hip" else "cc"
    output_of(
        [compiler, "-O2", "-pthread", "-D_GNU_SOURCE", source, "-o", binary, *flags]
    )
    return shlex.quote(str(binary))


def without_fetching(shop: Workshop) -> Iterator[Job]:
    """Those that need only a C compiler, Python and coreutils."""
    tests, python = ROOT / "tests/programs", shlex.quote(sys.executable)
    hammer = built(shop, tests / "hammer.c", "-frounding-math", "-lm")
    yield Job("registers and heaps", f"exec {hammer} < <(sleep 2)")
    yield Job("signals", f"exec {hammer} signals < <(sleep 2)")
    yield Job(
        "fork and dlopen",
        f"exec {built(shop, tests / 'forker.c', '-ldl')} < <(sleep 2)",
    )
    blocked = built(shop, tests / "blocked_calls.c", "-lutil")
    for call in [
        "write",
        "writev",
        "sendmsg",
        "sendfile",
        "recv",
        "recvmmsg",
        "getrandom",
        "semop",
        "epoll_pwait",
    ]:
        orders = f"for _ in 1 2 3 4; do echo {call}; sleep .2; echo; sleep .2; done"
        yield Job(call, f"exec {blocked} < <({orders})")
    unbuffered = f"exec {python} -u -c 'print(\"x\" * 30_000_000)' > >({SLOW_COUNT})"
    yield Job("Python, unbuffered", unbuffered, "30000001")
    for name, file in [("asyncio", "event_loop.py"), ("multiprocessing", "workers.py")]:
        yield Job(
            f"Python, {name}", f"exec {python} {shlex.quote(str(CHECKING / file))}"
        )
    draw = "exec dd if=/dev/urandom bs=64M count=8 status=none > >(wc -c)"
    yield Job("dd", draw, str(8 << 26))
    yield Job(
        "sort", "exec sort -nr < <(seq 3000000) > >(tail -n 2 | paste -s)", "2\t1"
    )
    count = "n=0; for i in {1..600}; do n=$((n + $(echo $i))); done; echo $n"
    yield Job("bash", count, "180300")


def all_jobs(shop: Workshop) -> Iterator[Job]:
    yield from without_fetching(shop)
    output_of([ROOT / "scripts/fetch", "java", "node", "libmpi"])
    quoted = {
        name: shlex.quote(str(DEPS / name)) for name in ("java", "node", "libmpi")
    }
    checking = shlex.quote(str(CHECKING))
    yield Job("Java", f"exec {quoted['java']}/bin/java {checking}/Garbage.java")
    yield Job("Node", f"exec {quoted['node']}/bin/node {checking}/streams.js")
    mpi = DEPS / "libmpi"
    flags = f"-I{mpi}/include", f"-L{mpi}/lib", f"-Wl,-rpath,{mpi}/lib", "-lmpi"
    options = "--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,sm -n 2"
    reductions = built(shop, CHECKING / "reductions.c", *flags)
    yield Job(
        "MPI",
        f"exec {quoted['libmpi']}/bin/mpirun {options} {reductions}",
        has_ranks=True,
    )
    testbed = shlex.quote(str(ROOT / "testbed/run"))
    yield Job("HIP", f"exec {testbed} {built(shop, CHECKING / 'increments.hip')}")
