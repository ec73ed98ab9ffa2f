"""Programs that keep a GPU's queues busy in each way that is watched, and check their own results."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ...workshop import ROOT, Workshop, output_of
from .jobs import DEPS, Job

BOTH = "7.2 6.3"
PROGRAMS = ROOT / "tests/programs"
BARE = ("--offload-device-only", "--no-gpu-bundle-output")


def gpu_jobs(shop: Workshop, rounds: int) -> Iterator[Job]:
    """Each run of a program is on one of its releases, and obeys its orders `rounds` times over."""

    def built(compiler: str | Path, source: str, *flags: str) -> str:
        binary = shop.new_path()
        output_of([compiler, PROGRAMS / source, "-pthread", *flags, "-o", binary])
        return shlex.quote(str(binary))

    hipcc, clcc, ompcc = (ROOT / "testbed" / cc for cc in ("hipcc", "clcc", "ompcc"))
    code = built(hipcc, "counting.hip", *BARE)
    raw = built("cc", "raw_queue.c", f"-isystem{DEPS}/hip-headers/include", "-ldl")
    testbed = shlex.quote(str(ROOT / "testbed/run"))

    def job(name: str, command: str, orders: list[str], releases: str = BOTH) -> Job:
        given = f"printf '%s\\n' {shlex.join(orders)}"
        script = (
            f"export TESTBED_ROCM=$(shuf -n 1 -e {releases}); echo $TESTBED_ROCM; "
            f"exec {testbed} {command} < <(for _ in $(seq {rounds}); do {given}; done)"
        )
        # Naming the samples of a GPU's runtime would take most of each attach.
        return Job(name, script, options=("-F", "0"))

    yield job("HIP", built(hipcc, "gpu.hip"), ["launch 1000", "pinned 4096"])
    sampled = job(
        "PC samples", built(hipcc, "sampled.hip", "-g"), ["launch 10", "call 4"]
    )
    yield replace(sampled, options=(*sampled.options, "--pc-samples"))
    graph = built(hipcc, "forked_graph.hip")
    yield job("graph of two streams", graph, ["replay 20", "stepwise 10"])
    yield job("OpenCL", built(clcc, "opencl_sums.c"), ["profiled 200", "plain 200"])
    orders = ["timed 10", "late 30", "batches 4", "sharing 4", "copy 4096"]
    yield job("raw queue", f"{raw} {code}", orders)
    # LLVM 19's runtime does not start on a later ROCr.
    yield job("OpenMP", built(ompcc, "offload_sums.c"), ["add 25"], "6.3")
