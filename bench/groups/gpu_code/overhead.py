"""How many more instructions the testbed's suite of kernels executes with a probe."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean

from ...table import Row
from ...workshop import ROOT, Workshop, output_of

KERNELS = ROOT / "testbed" / "kernels"
BY_OPCODE = "kernel . op {} : count by op"
# Each with its options for `instrument`, and the most that it may cost.
PROBES = {
    "blocks": (["--probe", "blocks"], 1.25),
    "lanes": (["--probe", "lanes"], None),
    "waves": (["--probe", "waves"], None),
    "memory": (["--probe", "memory"], None),
    "a count of every opcode": (["-e", BY_OPCODE.format("*")], 1.15),
    "a count of global_*": (["-e", BY_OPCODE.format("global_*")], 1.15),
}


def executed(shop: Workshop, suite: Path, gfx: str, namer: Path) -> dict[str, int]:
    counts = shop.new_path()
    settings = [f"TESTBED_GFX={gfx}", f"TESTBED_COUNTS={counts}", f"LD_PRELOAD={namer}"]
    output_of(["env", *settings, ROOT / "testbed" / "run", suite])
    lines = map(json.loads, counts.read_text().splitlines())
    return {
        name: own["executed"] for own, name in pairwise(lines) if isinstance(name, str)
    }


def measure(shop: Workshop) -> Iterator[Row]:
    namer = shop.new_path()
    output_of(["cc", "-shared", "-fPIC", KERNELS / "name_counts.c", "-o", namer])
    for gfx in ("gfx942", "gfx1100"):
        suite = shop.new_path()
        output_of([KERNELS / "build", gfx, suite])
        original = executed(shop, suite, gfx, namer)
        for probe, (options, most) in PROBES.items():
            copy = shop.new_path()
            output_of([shop.latchprof, "instrument", suite, *options, "-o", copy])
            probed = executed(shop, copy, gfx, namer)
            ratios = [probed[name] / count for name, count in original.items()]
            mean = geometric_mean(ratios)
            yield Row(
                f"instructions with {probe}, {gfx}",
                f"{min(ratios):.2f} to {max(ratios):.2f}x",
                "the original",
                mean,
                f"<= {most}x" if most else "",
                mean <= most if most else None,
            )
