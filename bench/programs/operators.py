"""Times loops of PyTorch's operators. A request is how, which loop, and how many times round.

`time` answers with the nanoseconds of one time round. `names` and `shapes` do so under
torch.profiler, and `stopped` adds the time that it takes to stop. `empty` does so with a callback
that asks for inputs and has no functions. `count` gives the operators and labels of one time round.
"""

import ctypes
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

torch: Any = import_module("torch")
torch.set_num_threads(1)
SMALL = torch.ones(4, 4)
LAYER = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
OPTIMIZER = torch.optim.SGD(LAYER.parameters(), 0.001)
BATCH = torch.randn(2, 4, 16)


def tiny() -> None:
    """Operators that do next to nothing, called from Python."""
    (SMALL + SMALL).relu().t().mm(SMALL)


def train() -> None:
    """A step of a small transformer, most of whose operators are called by others."""
    LAYER(BATCH).sum().backward()
    OPTIMIZER.step()
    OPTIMIZER.zero_grad()


def nanoseconds(work: Callable[[], None], times: int) -> float:
    """This thread's time, so that a busy machine adds less to it."""
    began = time.thread_time_ns()
    for _ in range(times):
        work()
    return (time.thread_time_ns() - began) / times


class Callback(ctypes.Structure):
    """An `at::RecordFunctionCallback`."""

    _fields_ = (
        ("functions", ctypes.c_void_p * 2),
        ("sampling_prob", ctypes.c_double),
        ("scopes", ctypes.c_bool * 10),
        ("needs_inputs", ctypes.c_bool),
    )


def with_empty_callback(work: Callable[[], None], times: int) -> float:
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so"))
    add = library["_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE"]
    handle = add(Callback((None, None), 1.0, (True,) * 10, True))
    took = nanoseconds(work, times)
    library["_ZN2at14removeCallbackEm"](ctypes.c_uint64(handle))
    return took


def answer(how: str, work: Callable[[], None], times: int) -> float:
    if how == "time":
        return nanoseconds(work, times)
    if how == "empty":
        return with_empty_callback(work, times)
    with torch.profiler.profile(record_shapes=how != "names") as profiler:
        began = time.thread_time_ns()
        took = nanoseconds(work, times)
    if how == "stopped":
        return (time.thread_time_ns() - began) / times
    return len(profiler.events()) / times if how == "count" else took


print(0, flush=True)
for request in sys.stdin:
    how, name, times = request.split()
    print(answer(how, {"tiny": tiny, "train": train}[name], int(times)), flush=True)
