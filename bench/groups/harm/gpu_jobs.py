"""Programs that keep a GPU's queues busy in each way that is watched, and check their own results."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path

from ...workshop import ROOT, Workshop, output_of
from .jobs import DEPS, Job

RELEASES = ("7.2", "6.3")
PROGRAMS = ROOT / "tests/programs"
BARE = ("--offload-device-only", "--no-gpu-bundle-output")


def gpu_jobs(shop: Workshop, rounds: int) -> Iterator[Job]:
    """Each program obeys its orders this many times over."""

    def built(compiler: str | Path, source: str, *flags: str) -> str:
        binary = shop.new_path()
        output_of([compiler, PROGRAMS / source, "-pthread", *flags, "-o", binary])
        return shlex.quote(str(binary))

    hipcc, clcc, ompcc = (ROOT / "testbed" / cc for cc in ("hipcc", "clcc", "ompcc"))
    code = built(hipcc, "counting.hip", *BARE)
    raw = built("cc", "raw_queue.c", f"-isystem{DEPS}/hip-headers/include", "-ldl")
    programs = [
        ("HIP", built(hipcc, "gpu.hip"), ["launch 300", "pinned 4096"], RELEASES),
        (
            "graph of two streams",
            built(hipcc, "forked_graph.hip"),
            ["replay 20", "stepwise 10"],
            RELEASES,
        ),
        ("OpenCL", built(clcc, "opencl_sums.c"), ["profiled 90", "plain 90"], RELEASES),
        (
            "raw queue",
            f"{raw} {code}",
            ["timed 30", "late 60", "batches 9", "sharing 9", "copy 4096"],
            RELEASES,
        ),
        # LLVM 19's runtime does not start on a later ROCr.
        ("OpenMP", built(ompcc, "offload_sums.c"), ["add 10"], ("6.3",)),
    ]
    testbed = shlex.quote(str(ROOT / "testbed/run"))
    for name, command, orders, releases in programs:
        given = (
            f"for _ in $(seq {rounds}); do printf '%s\\n' {shlex.join(orders)}; done"
        )
        for release in releases:
            script = f"TESTBED_ROCM={release} exec {testbed} {command} < <({given})"
            yield Job(f"{name}, ROCm {release}", script)
