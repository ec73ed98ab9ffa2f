"""Traces whose true changes are known, and what `latchprof compare` makes of them."""

import csv
import json
import random

from support import latchprof, temporary_directory

COLUMNS = (
    "Kernel_Name,Agent_Id,Start_Timestamp,End_Timestamp,Grid_Size_X,Workgroup_Size_X"
)


def trace(*launches, seed=0, gpu=None):
    """A rocprofv3 directory. Each launch is a name, a count, a time and perhaps sizes.

    A name can end in `@` and a GPU's number. With the name None, the GPU is idle.
    """
    directory, noise, now = temporary_directory(), random.Random(seed), 10**12
    with open(directory / "1_kernel_trace.csv", "w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(COLUMNS.split(","))
        for name, count, ns, *size in launches:
            for _ in range(count):
                start, now = now, now + round(ns * noise.gauss(1, 0.005))
                if name:
                    kernel, _, agent = name.partition("@")
                    sizes = *size, *(1024, 64)[len(size) :]
                    rows.writerow([kernel, agent or 1, start, now, *sizes])
    if gpu:
        agents = "Logical_Node_Id,Agent_Type,Name,Max_Engine_Clk_Fcompute\n"
        (directory / "1_agent_info.csv").write_text(f"{agents}1,GPU,{gpu}\n")
    return directory


def compared(*arguments):
    result = latchprof("compare", *arguments, "--format", "json")
    assert result.returncode in (0, 3), result.stderr
    return json.loads(result.stdout)


def changes(*arguments):
    return {row["name"]: row["against"][0] for row in compared(*arguments)["rows"]}


def verdicts(*arguments):
    return {name: change["verdict"] for name, change in changes(*arguments).items()}


def status(*arguments):
    return latchprof("compare", *arguments).returncode


def totals(*arguments):
    return {row["kind"]: row["against"][0] for row in compared(*arguments)["totals"]}


def repeats(old, new, runs=5):
    """The arguments that compare several traces of each list of launches."""
    base = [trace(*old, seed=seed) for seed in range(runs)]
    against = [trace(*new, seed=runs + seed) for seed in range(runs)]
    return "--baseline", *base, "--against", *against


def training(
    steps=30, gemm_us=800, pause_us=0, exposed=False, name="ProfilerStep#{}", first=0
):
    """A PyTorch trace. Each step has a GEMM, a 600 us all-reduce, and 50 us of host time."""
    events, now = [], 5_000_000

    def add(category, title, start, length, **more):
        place = (0, more["stream"]) if category == "kernel" else (11, 11)
        event = {"ph": "X", "cat": category, "name": title, "ts": start, "dur": length}
        events.append(event | {"pid": place[0], "tid": place[1], "args": more})

    for step in range(first, first + steps):
        began, gemm = now, gemm_us + step % 3
        add("cpu_op", "aten::matmul", now + 2, 12)
        add("cuda_runtime", "hipLaunchKernel", now + 4, 6, correlation=2 * step + 1)
        add("cuda_runtime", "hipLaunchKernel", now + 16, 6, correlation=2 * step + 2)
        add(
            "kernel",
            "gemm",
            now + 25,
            gemm,
            correlation=2 * step + 1,
            device=0,
            stream=1,
        )
        start = now + 25 + (gemm if exposed else 0)
        add(
            "kernel",
            "ncclDevKernel_AllReduce",
            start,
            600,
            correlation=2 * step + 2,
            device=0,
            stream=2,
        )
        now = max(start + 600, now + 25 + gemm) + 25 + pause_us
        add("user_annotation", name.format(step), began, now - began)
    path = temporary_directory() / "trace.json"
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
    return path
