"""PyTorch traces that are laid out event by event, so that what they show is known. Times are in us."""

import json
from pathlib import Path

from support import latchprof
from traces import one_file, save

ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
LAUNCH_US = 5


class Timeline:
    """One process with one GPU, whose clock reads `epoch` at time 0."""

    def __init__(self, rank: int = 0, epoch: int = 1_700_000_000_000_000) -> None:
        self.rank, self.epoch = rank, epoch
        self.events: list[dict] = []

    def _add(self, category, name, start, length, place, **args) -> None:
        pid, tid = place
        times = {"ts": self.epoch + start, "dur": length, "args": args}
        self.events.append(
            {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, **times}
        )

    def region(self, name, start, length, category="user_annotation", thread=1) -> None:
        self._add(category, name, start, length, (100 + self.rank, thread))

    def operator(
        self, name, start, length, dims=None, values=None, kind="float"
    ) -> None:
        inputs = {"Input Dims": dims, "Input type": [kind] * len(dims)} if dims else {}
        inputs |= {"Concrete Inputs": values} if values else {}
        self._add("cpu_op", name, start, length, (100 + self.rank, 1), **inputs)

    def call(self, name, start, length, **args) -> None:
        self._add("cuda_runtime", name, start, length, (100 + self.rank, 1), **args)

    def work(
        self, name, start, length, launched=None, stream=7, category="kernel"
    ) -> None:
        """Unless `launched` says when its call began, that call returns just as it starts."""
        correlation = len(self.events) + 1
        launched = start - LAUNCH_US if launched is None else launched
        self.call("hipLaunchKernel", launched, LAUNCH_US, correlation=correlation)
        ids = {"device": self.rank, "stream": stream, "correlation": correlation}
        self._add(category, name, start, length, (self.rank, stream), **ids)

    def text(self, **more) -> str:
        return json.dumps({"schemaVersion": 1, **more, "traceEvents": self.events})

    def file(self) -> Path:
        return one_file(self.text())


def job(timelines: list[Timeline]) -> Path:
    """A directory with a trace for each rank."""
    files = {}
    for timeline in timelines:
        about = {"backend": "nccl", "rank": timeline.rank, "world_size": len(timelines)}
        files[f"rank{timeline.rank}.json"] = timeline.text(distributedInfo=about)
    return save(files)


def opening(source: Path, *options: str) -> str:
    """The first paragraph of the text report, on one line."""
    return " ".join(
        latchprof("report", source, *options).stdout.split("\n\n")[0].split()
    )
