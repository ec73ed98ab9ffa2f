"""`stacks` on the field trial's programs, healthy and hung, beside gdb and py-spy."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from ...debuggers import Frame, gdb_stacks, our_stacks, py_spy_stacks
from ...table import Row
from ...workshop import PROGRAMS, Command, Workshop, output_of, say
from . import programs
from .programs import Program, fetched

TRIES = 10
# Enough work to outlast the tries, and the time that a program takes to get going.
WORK = 200
STARTING_SECONDS = 3
COMPILING_SECONDS = 120
# We replace the interpreter's frames, and name libc's by their public aliases. The simulated
# GPU's are Rust's, which gdb spells in its own way.
NOT_COMPARED = r"^(lib)?python|^libc\.so|testbed"


def stacks(shop: Workshop, pid: int) -> Any:
    return json.loads(output_of([shop.latchprof, "stacks", "--format=json", str(pid)]))


def pids(found: Any) -> dict[int, int | None]:
    """The rank of each process."""
    threads = (thread for group in found["groups"] for thread in group["threads"])
    return {thread["pid"]: thread["rank"] for thread in threads}


@contextmanager
def job(shop: Workshop, command: Command, environment: dict[str, str]) -> Iterator[int]:
    """Gives its id once it is going, and ends all of its processes afterwards."""
    says_ready = any(str(word).endswith("gloo_ranks.py") for word in command)
    with subprocess.Popen(
        command,
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE if says_ready else subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            if process.stdout:
                process.stdout.readline()
            time.sleep(STARTING_SECONDS)
            yield process.pid
        finally:
            for pid in pids(stacks(shop, process.pid)):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def false_alarms(shop: Workshop, name: str, pid: int) -> Row:
    alarms = [found for _ in range(TRIES) if (found := stacks(shop, pid)["findings"])]
    for findings in alarms:
        say(" ".join(findings))
    ours = f"{len(alarms)} in {TRIES} have a finding"
    return Row(f"stacks, {name}, healthy", ours, target="0", met=not alarms)


def stem(function: str) -> str:
    """A name without what demanglers and aliases differ in."""
    bare = re.split(r"[(<\[@]", function.replace("(anonymous namespace)", ""))[0]
    # gdb reads a double underscore as Ada's dot.
    return re.split(r" |::", bare)[-1].lstrip("_P").replace("__", ".")


def shared(ours: Sequence[Frame], theirs: Sequence[Frame]) -> int:
    """How many of their frames are among ours, in the same order."""
    names, count = [stem(frame.function) for frame in ours], 0
    for frame in theirs:
        if stem(frame.function) in names:
            names = names[names.index(stem(frame.function)) + 1 :]
            count += 1
        else:
            say(f"only gdb has {frame.function}")
    return count


def agreement(found: Any, is_python: bool) -> Iterator[Row]:
    """For the threads that are asleep, since the others move between the two readings."""
    asleep = [group for group in found["groups"] if group["state"] != "running"]
    ours = our_stacks({"groups": asleep}, python=False)
    same = compared = 0
    for pid in pids(found):
        for tid, frames in gdb_stacks(pid, without=NOT_COMPARED).items():
            if tid in ours:
                same += shared(ours[tid], frames)
                compared += len(frames)
    yield Row(
        "its native frames",
        str(same),
        f"{compared} gdb",
        None,
        "all",
        0 < same == compared,
    )
    if is_python:
        [home] = fetched("py-spy")
        ours, same, compared = our_stacks(found, python=True), 0, 0
        for pid in pids(found):
            for tid, frames in py_spy_stacks(home / "bin/py-spy", pid).items():
                same += len(frames) * (ours[tid] == frames)
                compared += len(frames)
        yield Row(
            "its Python frames",
            str(same),
            f"{compared} py-spy",
            None,
            "all",
            0 < same == compared,
        )


def hung(
    shop: Workshop, name: str, pid: int, pattern: str, is_python: bool
) -> Iterator[Row]:
    results = [stacks(shop, pid) for _ in range(TRIES)]
    named = sum(bool(re.search(pattern, " ".join(it["findings"]))) for it in results)
    say(" ".join(results[-1]["findings"]))
    ours = f"{named} in {TRIES} name it"
    yield Row(f"stacks, {name}", ours, target="all", met=named == TRIES)
    yield from agreement(results[-1], is_python)


def launched(program: Program) -> Command:
    return [*program.launcher, *program.command(WORK)]


def measure(shop: Workshop) -> Iterator[Row]:
    say("hangs: LAMMPS")
    lammps = programs.lammps(shop)
    with job(shop, launched(lammps), lammps.environment) as pid:
        yield false_alarms(shop, lammps.name, pid)
        [frozen] = (pid for pid, rank in pids(stacks(shop, pid)).items() if rank == 1)
        os.kill(frozen, signal.SIGSTOP)
        pattern = "^Rank 1 is stopped.* rank 0 waits in MPI_"
        yield from hung(shop, "LAMMPS, a stopped rank", pid, pattern, is_python=False)

    say("hangs: rocRAND and CLBlast")
    rocrand = programs.rocrand(shop)
    with job(shop, launched(rocrand), rocrand.environment) as pid:
        yield false_alarms(shop, rocrand.name, pid)
    clblast = programs.clblast(shop)
    endless = clblast.environment | {"TESTBED_KERNEL_TIMES": "Xgemv=1e9"}
    with job(shop, launched(clblast), endless) as pid:
        # OpenCL compiles its kernels first.
        deadline = time.monotonic() + COMPILING_SECONDS
        while not stacks(shop, pid)["findings"] and time.monotonic() < deadline:
            time.sleep(1)
        pattern = "waits in clFinish .* for the kernel Xgemv"
        yield from hung(
            shop, "CLBlast, an endless kernel", pid, pattern, is_python=False
        )

    say("hangs: PyTorch")
    [home] = fetched("pytorch")
    torchrun: Command = [home / "bin/python", "-m", "torch.distributed.run"]
    torchrun = [
        *torchrun,
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=3",
    ]
    script, local = PROGRAMS / "gloo_ranks.py", {"GLOO_SOCKET_IFNAME": "lo"}
    with job(shop, [*torchrun, script, "-1"], local) as pid:
        yield false_alarms(shop, "PyTorch on gloo", pid)
    with job(shop, [*torchrun, script, "1"], local) as pid:
        pattern = "^Rank 1 is in read_shard.* ranks 0 and 2 wait in all_reduce"
        yield from hung(
            shop, "PyTorch on gloo, a missing rank", pid, pattern, is_python=True
        )
