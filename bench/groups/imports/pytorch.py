"""A report with PyTorch's operators, beside HolisticTraceAnalysis."""

from __future__ import annotations

import json
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...table import Row
from ...workshop import Command, Workshop
from .contest import Contest, fetched

STEPS, LAYERS = 100, 400
# The operators of one layer, from the outside in. The last of each launches a kernel.
LAYER = (
    ("aten::linear", "aten::addmm"),
    ("aten::layer_norm", "aten::native_layer_norm"),
    ("aten::gelu",),
)
# Its summaries of kernels and of the GPU's time, and the call graph that ties kernels to operators.
PEER = """
import logging, sys
from hta.common.trace_call_graph import CallGraph
from hta.trace_analysis import TraceAnalysis
logging.disable(logging.CRITICAL)
analysis = TraceAnalysis(trace_dir=sys.argv[1])
analysis.get_temporal_breakdown(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
CallGraph(analysis.t)
"""


def event(
    category: str, name: str, start: int, length: int, **args: Any
) -> dict[str, Any]:
    place = {"pid": 0, "tid": 7} if category == "kernel" else {"pid": 11, "tid": 11}
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "ts": start,
        "dur": length,
        "args": args,
    } | place


def write_trace(path: Path) -> Counter[str]:
    """Writes a trace of one rank, and returns the GPU time that each operator launched."""
    events, launched = [], Counter[str]()
    now, launches, draw = 10**9, 0, random.Random(1).randrange
    for step in range(STEPS):
        began = now
        for layer in range(LAYERS):
            width = 256 * (1 + layer % 8)
            inputs = {
                "Input Dims": [[width], [512, width], [width, width], [], []],
                "Input type": [*["c10::BFloat16"] * 3, "Scalar", "Scalar"],
            }
            for names in LAYER:
                for depth, name in enumerate(names, 1):
                    events.append(
                        event("cpu_op", name, now + depth, 30 - 2 * depth, **inputs)
                    )
                launches, kernel_us = launches + 1, draw(5, 30)
                ids = {"correlation": launches, "External id": launches}
                events.append(
                    event("cuda_runtime", "cudaLaunchKernel", now + 10, 5, **ids)
                )
                kernel = f"{names[-1][6:]}_kernel_{width}"
                events.append(
                    event(
                        "kernel", kernel, now + 20, kernel_us, device=0, stream=7, **ids
                    )
                )
                launched[names[-1]] += 1000 * kernel_us
                launched[names[0]] += 0
                now += 32
        now += 50
        events.append(
            event("user_annotation", f"ProfilerStep#{step}", began, now - began)
        )
    trace = {"schemaVersion": 1, "distributedInfo": {"rank": 0}, "traceEvents": events}
    path.write_text(json.dumps(trace))
    return launched


def measure(shop: Workshop) -> Iterator[Row]:
    directory = shop.new_path()
    directory.mkdir()
    launched = write_trace(directory / "rank0.json")
    peer: Command = [fetched("hta") / "bin/python", "-Wignore", "-c", PEER, directory]
    contest = Contest(shop, directory, peer, 3)
    contest.check("operators", "gpu_ns", launched)
    events = STEPS * LAYERS * sum(len(names) + 2 for names in LAYER)
    yield from contest.rows(
        f"PyTorch trace, {events:,} events", "HTA", speed=50, memory=None
    )
