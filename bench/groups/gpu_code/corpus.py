"""The whole corpus: the decoder beside LLVM, the kernels that take probes, and the checker."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from ...table import Row
from ...workshop import ROOT, BenchError, Command, Workshop, output_of, say
from .packages import (
    FILES,
    HAND_WRITTEN,
    OBJDUMP,
    SUPPORTED,
    code_objects,
    disassembly,
    files_of,
)

OTHER_PROBES = ("none", "lanes", "waves", "memory")
# They go into one in so many of each package's code objects.
OTHER_PROBES_STRIDE = 50
LEAST_SHARES = {"compiler-made": 0.99, "hand-written": 0.90}
# So many code objects are in memory at a time.
BATCH = 32
# These parts of a reason differ from kernel to kernel.
PLACE = re.compile(r" at 0x[0-9a-f]+")


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    # By probe, and then by the reason for leaving a kernel alone, or "" if it was rewritten.
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, other: Tally) -> None:
        self.counts.update(other.counts)
        self.outcomes.update(other.outcomes)

    def kernels(self, probe: str) -> int:
        return sum(n for (own, _), n in self.outcomes.items() if own == probe)

    def share(self, probe: str) -> str:
        taken, total = self.outcomes[probe, ""], self.kernels(probe)
        return f"{taken:,} of {total:,} ({taken / total:.2%})"

    def reasons(self, probe: str) -> str:
        return "; ".join(
            f"{count:,}: {reason}"
            for (own, reason), count in self.outcomes.most_common()
            if own == probe and reason
        )


def summed(tallies: Iterator[Tally]) -> Tally:
    total = Tally()
    for tally in tallies:
        total.add(tally)
    return total


class Examiner:
    def __init__(self, shop: Workshop) -> None:
        self.shop = shop
        example = ["-p", "latchprof-amdgpu", "--example", "beside_llvm"]
        output_of(["cargo", "build", "--release", *example])
        target = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
        self.beside_llvm = self.copy(target / "release/examples/beside_llvm")
        self.checker = self.copy(
            Path(output_of([ROOT / "testbed/check", "--path"]).strip())
        )

    def copy(self, program: Path) -> Path:
        return Path(shutil.copy(program, self.shop.new_path()))

    def rewrite(self, original: Path, probe: str, tally: Tally) -> Path | None:
        path = original.with_name(probe)
        options: Command = ["--probe", probe, "-o", path, "--format", "json"]
        command: Command = [self.shop.latchprof, "instrument", original, *options]
        printed = output_of(command, harmless_error="no kernel could be probed")
        reasons = [own["reason"] or "" for own in json.loads(printed)["kernels"]]
        tally.outcomes.update((probe, PLACE.sub("", reason)) for reason in reasons)
        return path if "" in reasons else None

    def check(
        self,
        name: str,
        original: Path,
        listing: Path,
        rewritten: list[Path],
        tally: Tally,
    ) -> None:
        command: Command = [
            self.checker,
            "--listing",
            listing,
            OBJDUMP,
            original,
            *rewritten,
        ]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode not in (0, 1):
            raise BenchError(f"the checker failed on {name}: {result.stderr}")
        for path, line in zip(rewritten, result.stdout.splitlines()):
            verdict = json.loads(line)
            tally.counts[f"confirmed {path.name}"] += verdict["confirmed"]
            tally.counts[f"matched {path.name}"] += verdict["instructions"]
            tally.counts[f"faults {path.name}"] += len(verdict["faults"])
            for fault in verdict["faults"][:3]:
                say(f"{name}, {path.name}: {fault}")

    def examine(
        self, package: str, job: tuple[int, tuple[str, bytes]]
    ) -> tuple[str, Tally]:
        number, (target, data) = job
        name, tally = f"{package}'s object {number} for {target}", Tally()
        folder = self.shop.new_path()
        folder.mkdir()
        original, listing = folder / "original", folder / "listing"
        original.write_bytes(data)
        with listing.open("w") as output:
            subprocess.run(disassembly(target, original), stdout=output, check=True)
        compared = json.loads(output_of([self.beside_llvm, listing, original]))
        for example in compared.pop("examples")[:3]:
            say(f"{name}: {example}")
        tally.counts.update(compared)
        probes = ("blocks", *OTHER_PROBES * (number % OTHER_PROBES_STRIDE == 0))
        paths = [self.rewrite(original, probe, tally) for probe in probes]
        if rewritten := [path for path in paths if path]:
            self.check(name, original, listing, rewritten, tally)
        shutil.rmtree(folder)
        return target, tally

    def by_target(self, package: str) -> dict[str, Tally]:
        objects = (own for path in files_of(package) for own in code_objects(path))
        jobs = enumerate(
            own for own in objects if SUPPORTED.match(own[0]) and b".kd\0" in own[1]
        )
        tallies: dict[str, Tally] = defaultdict(Tally)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            while batch := list(islice(jobs, BATCH)):
                for target, tally in pool.map(partial(self.examine, package), batch):
                    tallies[target].add(tally)
        if not tallies:
            raise BenchError(f"{package} has no code objects")
        return tallies


def checker_row(probe: str, total: Tally) -> Row:
    confirmed, rewritten = total.counts[f"confirmed {probe}"], total.outcomes[probe, ""]
    return Row(
        f"checker, {probe}",
        f"{confirmed:,} of {rewritten:,} kernels",
        f"{total.counts[f'matched {probe}']:,} instructions",
        target="all",
        met=confirmed == rewritten and not total.counts[f"faults {probe}"],
    )


def measure(shop: Workshop) -> Iterator[Row]:
    examiner, kinds = Examiner(shop), {kind: Tally() for kind in LEAST_SHARES}
    for package in FILES:
        tallies = examiner.by_target(package)
        for target, tally in sorted(tallies.items()):
            yield Row(
                f"blocks, {package}, {target}",
                tally.share("blocks"),
                tally.reasons("blocks"),
            )
        whole = summed(iter(tallies.values()))
        say(f"{package}: {whole.share('blocks')} take blocks")
        kinds["hand-written" if package == HAND_WRITTEN else "compiler-made"].add(whole)
    for kind, tally in kinds.items():
        least = LEAST_SHARES[kind]
        is_met = tally.outcomes["blocks", ""] >= least * tally.kernels("blocks")
        yield Row(
            f"blocks, {kind}",
            tally.share("blocks"),
            target=f">= {least:.0%}",
            met=is_met,
        )
    total = summed(iter(kinds.values()))
    for probe in OTHER_PROBES:
        yield Row(
            f"{probe}, 1 object in {OTHER_PROBES_STRIDE}",
            total.share(probe),
            total.reasons(probe),
        )
    counts = total.counts
    yield Row(
        "decoder beside LLVM",
        f"{counts['differences']:,} differences",
        f"{counts['instructions']:,} instructions, {counts['branches']:,} branches",
        target="0",
        met=not counts["differences"],
    )
    for probe in ("blocks", *OTHER_PROBES):
        yield checker_row(probe, total)
