"""A PyTorch training loop, beside the PyTorch profiler."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from .rig import Outcome, Program, Rig, started

STEPS = 50
CYCLES = 20


def profiled_kernels(path: Path) -> list[tuple[str, float]]:
    """Each kernel's name and nanoseconds, from the profiler's own file."""
    events = json.loads(path.read_text())["traceEvents"]
    return [(e["name"], e["dur"] * 1000) for e in events if e.get("cat") == "kernel"]


def profile(rig: Rig, program: Program) -> list[tuple[str, float]]:
    path = rig.new_path().with_suffix(".json")
    program.ask("profiler_start", "all")
    program.ask("steps", STEPS)
    program.ask("profiler_stop", path)
    return profiled_kernels(path)


def attach_while_running(rig: Rig, program: Program) -> list[tuple[str, float]]:
    """The kernels of whole steps, which the program has timed on the run's clock."""
    program.send("run")
    program.expect("running")
    with rig.attached(program) as path:
        attached_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        time.sleep(1.5)
    program.send("history")
    program.expect("done")
    ends = [
        end for end in json.loads(program.expect("done"))["ends"] if end > attached_ns
    ]
    rig.keep_report(path, "training.txt")
    return [
        (row["Kernel_Name"], int(row["End_Timestamp"]) - int(row["Start_Timestamp"]))
        for row in rig.kernels(path)
        if ends[0] < int(row["Start_Timestamp"]) < ends[STEPS]
    ]


def beside_profiler(rig: Rig) -> Iterator[Outcome]:
    with started(*rig.training) as (program, version):
        ours = attach_while_running(rig, program)
        theirs = profile(rig, program)
        counts = [Counter(name for name, _ in side) for side in (ours, theirs)]
        (rig.kept / "kernels.json").write_text(json.dumps(counts, indent=1))
        yield Outcome(
            f"kernel names and counts equal those of PyTorch {version}'s profiler",
            f"{len(counts[0])} names, {len(ours) / STEPS} a step; it has "
            f"{len(counts[1])} and {len(theirs) / STEPS}",
            counts[0] == counts[1] and len(ours) > 0,
        )
        ratio = sum(ns for _, ns in ours) / sum(ns for _, ns in theirs)
        yield Outcome("kernel time within 3%", f"{ratio:.4f}x", abs(ratio - 1) <= 0.03)
        yield from rivals(rig, program, len(theirs))


def rivals(rig: Rig, program: Program, kernels: int) -> Iterator[Outcome]:
    with rig.attached(program) as path:
        program.ask("steps", STEPS)
    seen = sum(rig.calls(path, "kernels").values())
    declined = "cannot say" in " ".join(rig.json("report", path)["warnings"])
    yield Outcome(
        "attach after the profiler has been used",
        "this CUPTI is too old for that" if declined else f"{seen} kernels",
        None if declined else seen == kernels,
    )

    trace = rig.new_path().with_suffix(".json")
    program.ask("profiler_start", "all")
    with rig.attached(program) as path:
        program.ask("steps", STEPS // 2)
    program.ask("steps", STEPS - STEPS // 2)
    program.ask("profiler_stop", trace)
    said = "left in place" in " ".join(rig.json("report", path)["warnings"])
    seen = len(profiled_kernels(trace))
    yield Outcome(
        "an active profiler is left alone",
        f"it saw {seen} of {kernels}; warned: {said}",
        said and seen == kernels,
    )

    with rig.attached(program) as path:
        program.ask("steps", STEPS)
        seen = len(profile(rig, program))
    said = "GPU data ends there" in " ".join(rig.json("report", path)["warnings"])
    before = sum(rig.calls(path, "kernels").values())
    yield Outcome(
        "a profiler that starts during a recording takes over",
        f"we saw {before}, then it saw {seen}; warned: {said}",
        said and before == seen == kernels,
    )


def loss(rig: Rig) -> Iterator[Outcome]:
    with started(*rig.training) as (program, _):
        program.ask("reset")
        program.send("run")
        program.expect("running")
        seen = 0
        for _ in range(CYCLES):
            with rig.attached(program) as path:
                time.sleep(0.05)
            seen += bool(rig.calls(path, "kernels"))
        program.send("history")
        program.expect("done")
        disturbed = json.loads(program.expect("done"))["losses"]
    with started(*rig.training) as (program, _):
        program.ask("reset")
        program.ask("steps", len(disturbed))
        undisturbed = json.loads(program.ask("history"))["losses"]
    same = sum(one == other for one, other in zip(disturbed, undisturbed))
    yield Outcome(
        f"the loss through {CYCLES} attaches, against a process left alone",
        f"{same} of {len(disturbed)} steps equal to the bit; {seen} attaches saw kernels",
        disturbed == undisturbed and seen == CYCLES,
    )


def comparison(rig: Rig) -> Iterator[Outcome]:
    runs = []
    with started(*rig.training) as (program, _):
        for setting in ("off", "off", "on"):
            program.ask("tf32", setting)
            program.ask("steps", STEPS)
            with rig.attached(program) as path:
                program.ask("steps", 4 * STEPS)
            runs.append(path)
    rig.keep_comparison(runs[0], runs[2], "tf32.txt")
    rig.keep_comparison(runs[0], runs[1], "unchanged.txt")
    unchanged, changed = (
        {
            (row["kind"], row["name"]): row["against"][0]
            for row in rig.json("compare", runs[0], other)["rows"]
        }
        for other in runs[1:]
    )
    step = changed.get(("region", "step"), {})
    new = [
        name
        for (kind, name), row in changed.items()
        if (kind, row["verdict"]) == ("kernel", "new")
    ]
    yield Outcome(
        "compare finds the change from fp32 to tf32",
        f"a step is {step.get('verdict')}, {step.get('change_percent') or 0:.0f}%; "
        f"{len(new)} new kernels",
        step.get("verdict") == "faster" and any("tf32" in name for name in new),
    )
    verdicts = Counter(row["verdict"] for row in unchanged.values())
    moved = [
        key for key, row in unchanged.items() if row["verdict"] in ("faster", "slower")
    ]
    yield Outcome(
        "compare finds none between unchanged recordings",
        f"{dict(verdicts)} {moved or ''}",
        not moved,
    )
