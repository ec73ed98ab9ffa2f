"""Attaching to programs that check their own results, and killing or stopping the recorder."""

from __future__ import annotations

import os
import random
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from ...table import Row
from ...workshop import Command, Workshop, say
from .gpu_jobs import counted_jobs, gpu_jobs
from .jobs import Job, all_jobs

ATTACHES = 10_000
MISHAPS = 1_000
# For each GPU program. Half of the mishaps are kills.
ATTACHES_EACH = 1_000
MISHAPS_EACH = 240
GPU_ROUNDS = 300
# Every program imports the first, which forces the agent in. The others give it hooks to run.
CALLS = ("__libc_start_main", "read", "write")
# A recorder meets its mishap within this time, which covers an attach and a detach.
MISHAP_SECONDS = 0.08
PATIENCE_SECONDS = 120
# On a busy machine, a program can end before one attach is through.
MAX_BARREN_RUNS = 8


@dataclass
class Tally:
    attaches: int = 0
    mishaps: int = 0
    runs: int = 0
    harm: list[str] = field(default_factory=list)


def attach(shop: Workshop, job: Job, pid: int, mishap_after: float | None) -> bool:
    """Whether the agent went in and did its work. With a mishap, the recorder is killed or stopped meanwhile."""
    run, quiet = shop.new_path(), subprocess.DEVNULL
    command: Command = [
        shop.latchprof,
        "record",
        "-p",
        str(pid),
        "-d",
        f"{job.attach_ms}ms",
        "-o",
        run,
    ]
    options = [f"--calls={name}" for name in CALLS] + ["--no-python"]
    options += [] if job.has_ranks else ["--no-children"]
    with subprocess.Popen(
        [*command, *options, *job.options],
        stdin=quiet,
        stderr=subprocess.PIPE,
        text=True,
    ) as recorder:
        if mishap_after is not None:
            time.sleep(mishap_after)
            if int(mishap_after * 1e6) % 2:
                recorder.send_signal(signal.SIGSTOP)
                time.sleep(MISHAP_SECONDS)
                recorder.send_signal(signal.SIGCONT)
            else:
                recorder.kill()
        said = recorder.communicate()[1]
    shutil.rmtree(run, ignore_errors=True)
    is_barren = "No launch was counted" in said or "gave no PC samples" in said
    return "pausing one thread" in said and not is_barren


def torment(shop: Workshop, attaches: int, mishaps: int, job: Job) -> Tally:
    """Runs `job` again and again, until it has had this many of each."""
    tally, chance = Tally(), random.Random(job.name)
    while (tally.attaches < attaches or tally.mishaps < mishaps) and not tally.harm:
        command: Command = [shop.latchprof, "attachable", "bash", "-c", job.script]
        deadline = time.monotonic() + PATIENCE_SECONDS
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as target:
            while target.poll() is None and time.monotonic() < deadline:
                if tally.mishaps * attaches < tally.attaches * mishaps:
                    latest = MISHAP_SECONDS + job.attach_ms / 1000
                    attach(shop, job, target.pid, chance.uniform(0, latest))
                    tally.mishaps += 1
                else:
                    tally.attaches += attach(shop, job, target.pid, None)
            target.kill()
            said = target.communicate()[0].strip()
        tally.runs += 1
        if target.returncode or not said.rpartition("\n")[2].startswith(job.right):
            tally.harm.append(
                f"{job.name}: status {target.returncode}, after {said[-300:]!r}"
            )
        elif tally.runs - tally.attaches > MAX_BARREN_RUNS:
            tally.harm.append(f"{job.name}: the agent never went in")
    say(f"harm: {job.name}: {tally.attaches} attaches in {tally.runs} runs")
    return tally


def series(
    shop: Workshop, jobs: Sequence[Job], attaches: int, mishaps: int
) -> list[Tally]:
    """Shares out at least these numbers. Jobs run side by side, since most wait much of the time."""
    each = partial(torment, shop, -(-attaches // len(jobs)), -(-mishaps // len(jobs)))
    with ThreadPoolExecutor(2 * len(os.sched_getaffinity(0))) as threads:
        return list(threads.map(each, jobs))


def measure(shop: Workshop) -> Iterator[Row]:
    jobs = list(all_jobs(shop))
    yield row_of(jobs, series(shop, jobs, ATTACHES, MISHAPS))


def measure_gpu(shop: Workshop) -> Iterator[Row]:
    jobs = list(gpu_jobs(shop, GPU_ROUNDS))
    attaches, mishaps = ATTACHES_EACH * len(jobs), MISHAPS_EACH * len(jobs)
    yield row_of(jobs, series(shop, jobs, attaches, mishaps))


def measure_counters(shop: Workshop) -> Iterator[Row]:
    jobs = list(counted_jobs(shop, GPU_ROUNDS))
    yield row_of(jobs, series(shop, jobs, ATTACHES_EACH, MISHAPS_EACH))


def row_of(jobs: Sequence[Job], tallies: Sequence[Tally]) -> Row:
    harm = [text for tally in tallies for text in tally.harm]
    for text in harm:
        say(text)
    attaches = sum(tally.attaches for tally in tallies)
    mishaps = sum(tally.mishaps for tally in tallies)
    runs = sum(tally.runs for tally in tallies)
    name = (
        f"harmed by {attaches:,} attaches and {mishaps:,} recorders killed or stopped"
    )
    return Row(
        name,
        f"{len(harm)} of {runs:,} runs of {len(jobs)} programs",
        target="0",
        met=not harm,
    )
