"""What tracing adds to a call into a library, beside uftrace, which also rebinds imports."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator

from ..runs import Run, events
from ..table import Row
from ..timing import interleaved
from ..workshop import PROGRAMS, BenchError, Command, Workshop, output_of
from .imports.contest import fetched

ROUNDS = 7
BURSTS = 21
CALLS = 50_000
MAX_RATIO = 0.6
FUNCTION = "next_number"
MPI_FUNCTION = "MPI_Allreduce"


def built(shop: Workshop) -> Command:
    library, program = shop.new_path(), shop.new_path()
    compile_it: Command = ["cc", "-O2", PROGRAMS / "library_calls.c"]
    output_of([*compile_it, "-DLIBRARY", "-shared", "-fPIC", "-o", library])
    output_of([*compile_it, library, "-o", program])
    return [program, str(BURSTS), str(CALLS)]


def check(tool: str, recorded: int) -> None:
    if recorded != BURSTS * CALLS:
        raise BenchError(f"{tool} recorded {recorded:,} of {BURSTS * CALLS:,} calls")


def under_latchprof(shop: Workshop, command: Command) -> float:
    run = Run(shop.latchprof, shop.new_path())
    options: Command = ["-F", "0", "--calls", FUNCTION, "-o", run.path]
    ns = float(output_of([shop.latchprof, "record", *options, "--", *command]))
    check("latchprof", events(run.report()))
    run.remove()
    return ns


def under_uftrace(shop: Workshop, command: Command, function: str, *more: str) -> float:
    home, libraries, data = (
        fetched("uftrace"),
        "usr/lib/x86_64-linux-gnu",
        shop.new_path(),
    )
    search = f"LD_LIBRARY_PATH={fetched('capstone') / libraries}"
    uftrace: Command = [
        "timeout",
        "--signal=KILL",
        "60",
        "env",
        search,
        home / "usr/bin/uftrace",
    ]
    # With no filter or events, it takes its fastest library.
    options: Command = [
        "--force",
        "--no-event",
        f"--libmcount-path={home / libraries}/uftrace",
    ]
    ns = float(output_of([*uftrace, "record", "-d", data, *options, *more, *command]))
    report = output_of([*uftrace, "report", "-d", data])
    found = re.search(rf"(\d+) +{function}$", report, re.MULTILINE)
    check("uftrace", int(found[1]) if found else 0)
    shutil.rmtree(data)
    return ns


def mpi_under_latchprof(shop: Workshop, command: Command) -> float:
    run = Run(shop.latchprof, shop.new_path())
    ns = float(
        output_of([shop.latchprof, "record", "-F", "0", "-o", run.path, "--", *command])
    )
    # Only a call whose arguments were recorded has a size.
    check("latchprof", sum(row["bytes"] for row in run.report()["collectives"]) // 8)
    run.remove()
    return ns


def compared(what: str, ours_ns: float, peer: str, peer_ns: float) -> Row:
    ratio = ours_ns / peer_ns
    figures = f"{ours_ns:.1f} ns", f"{peer_ns:.1f} ns {peer}"
    return Row(what, *figures, ratio, f"<= {MAX_RATIO}x", ratio <= MAX_RATIO)


def measure(shop: Workshop) -> Iterator[Row]:
    command = built(shop)
    bare, ours, peer = interleaved(
        ROUNDS,
        lambda: float(output_of(command)),
        lambda: under_latchprof(shop, command),
        lambda: under_uftrace(shop, command, FUNCTION),
    )
    yield compared(
        "added to a traced library call", ours - bare, "uftrace 0.13", peer - bare
    )


def measure_mpi(shop: Workshop) -> Iterator[Row]:
    home, program = fetched("mpich"), shop.new_path()
    linking: Command = [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-lmpi"]
    output_of(
        [
            "cc",
            "-O2",
            f"-I{home}/include",
            PROGRAMS / "mpi_calls.c",
            *linking,
            "-o",
            program,
        ]
    )
    command: Command = [program, str(BURSTS), str(CALLS)]
    # The count, the datatype and the communicator.
    arguments = "-A", f"{MPI_FUNCTION}@arg3,arg4,arg6"
    bare, ours, with_arguments, without = interleaved(
        ROUNDS,
        lambda: float(output_of(command)),
        lambda: mpi_under_latchprof(shop, command),
        lambda: under_uftrace(shop, command, MPI_FUNCTION, *arguments),
        lambda: under_uftrace(shop, command, MPI_FUNCTION),
    )
    what = "added to an MPI call with its arguments"
    yield compared(
        what, ours - bare, "uftrace 0.13 with arguments", with_arguments - bare
    )
    plain_ns = without - bare
    peer = f"{plain_ns:.1f} ns uftrace 0.13 without"
    yield Row("the same", f"{ours - bare:.1f} ns", peer, (ours - bare) / plain_ns)
