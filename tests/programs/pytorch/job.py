"""A PyTorch job that takes orders: a function of this file on each line, and its arguments."""

import ctypes
import os
import sys
import threading
import warnings

warnings.simplefilter("ignore")

import torch
from torch import nn
from torch.profiler import profile, record_function

torch.set_num_threads(1)
# `at::hasGlobalCallbacks`
HAS_CALLBACKS = "_ZN2at18hasGlobalCallbacksEv"


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 16)
        layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.recurrent = nn.LSTM(16, 16, batch_first=True)
        self.head = nn.Linear(16, 10)

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        hidden = self.encoder(self.embedding(tokens), mask=mask, is_causal=True)
        return self.head(self.recurrent(hidden)[0][:, -1])


class Training:
    """A convolutional network and a transformer, which learn noise."""

    def __init__(self):
        torch.manual_seed(0)
        self.vision = nn.Sequential(
            nn.Conv2d(3, 8, 3, stride=2, padding=1),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.Conv2d(8, 8, 3, padding=1, groups=4),
            nn.MaxPool2d(2),
            nn.Dropout(0.1),
            nn.Flatten(),
            nn.Linear(8 * 4 * 4, 10),
        )
        self.language = Language()
        self.optimizers = [
            torch.optim.SGD(self.vision.parameters(), 0.01, 0.9, foreach=True),
            torch.optim.Adam(self.language.parameters(), foreach=True),
        ]

    def step(self):
        images, tokens = torch.randn(4, 3, 16, 16), torch.randint(50, (4, 6))
        with record_function("forward"):
            scores = self.vision(images) + self.language(tokens)
            loss = nn.functional.cross_entropy(scores, torch.randint(10, (4,)))
        loss.backward()
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss.item().hex()


def unusual_inputs():
    for dtype in sorted(
        {it for it in vars(torch).values() if isinstance(it, torch.dtype)}, key=str
    ):
        torch.empty(2, dtype=dtype, device="cpu").detach()
    seven = torch.ones(1, 2, 1, 2, 1, 2, 3)
    torch.cat([seven] * 30), torch.cat([seven] * 31)
    for scalar in (2.0, -1e-7, 1e300, float("inf"), True, -3):
        torch.full((), scalar, dtype=torch.double)
    seven.to_sparse().coalesce()
    seven[torch.tensor([0]), :, torch.tensor([0])]
    torch.nn.functional.gelu(seven, approximate="tanh")


def step(label):
    """The same work each time, under `label`. The profiler does not see the other thread's."""
    with record_function("set-up"):
        training = Training()
        training.step()
    with record_function(label):
        training.step()
        unusual_inputs()


def step_in_thread(label):
    thread = threading.Thread(target=step, args=[label])
    thread.start()
    thread.join()
    return thread.native_id


def start_profiler():
    global profiler
    profiler = profile(record_shapes=True)
    profiler.start()


def stop_profiler(path):
    profiler.stop()
    profiler.export_chrome_trace(path)


class Reentrant(torch.autograd.Function):
    """Past a depth of 60, autograd goes on in a thread of its own, as it does for every GPU."""

    threads = ()

    @staticmethod
    def forward(context, x, depth):
        context.depth = depth
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        if context.depth:
            with torch.enable_grad():
                x = torch.ones((), requires_grad=True)
                Reentrant.apply(x, context.depth - 1).backward()
        else:
            Reentrant.threads = (threading.get_native_id(), gradient.sinh())
        return gradient, None


def deep_backward():
    Reentrant.apply(torch.ones((), requires_grad=True), 62).backward()
    return Reentrant.threads[0]


def lines():
    """Operators that nothing else calls, and where Python itself says that each is called."""
    x, said = torch.ones(2), []

    def here():
        frame = sys._getframe(1)
        code = frame.f_code
        said.append(f"{code.co_name}@{code.co_filename}:{frame.f_lineno}")
        return x

    def generator():
        yield torch.acos(here())

    class Constructed:
        def __init__(self):
            torch.asin(here())

    nn.Softplus()(here())
    next(generator())
    for _ in range(50):
        Constructed()
    # Each of these is freed before the next is made, which then takes its place in memory.
    for number, name in enumerate(["plain", "café", "模型", "🙂", "plain"]):
        source = "\n" * number + "torch.nn.Softshrink()(here())"
        variables = {"torch": torch, "here": here}
        exec(compile(source, f"/made/{name}.py", "exec"), variables)  # noqa: S102
    return " ".join(said)


def in_child():
    """As a worker of a `DataLoader` is."""
    with record_function("across the fork"):
        child = os.fork()
    if child == 0:
        torch.ones(3).cosh()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    return child


def has_callbacks():
    library = ctypes.CDLL(os.path.dirname(torch.__file__) + "/lib/libtorch_cpu.so")
    library[HAS_CALLBACKS].restype = ctypes.c_bool
    return bool(library[HAS_CALLBACKS]() & 1)


def start_training():
    """Trains until told to stop, beginning afresh every few steps, so that the losses repeat."""
    global trainer, must_stop, histories

    def history():
        training = Training()
        return tuple(training.step() for _ in range(3))

    def train():
        while not must_stop.is_set():
            histories.append(history())

    must_stop, histories = threading.Event(), [history()]
    trainer = threading.Thread(target=train)
    trainer.start()


def stop_training():
    """How many different histories of the loss there were, and how many in all."""
    must_stop.set()
    trainer.join()
    return f"{len(set(histories))} {len(histories)}"


def launch(path):
    """Launches a GPU kernel inside a label, one inside an operator, and one outside both."""
    global library
    launcher = ctypes.CDLL(path)
    launcher.launch.restype = None
    library = torch.library.Library("test", "DEF")
    library.define("on_gpu(Tensor x) -> ()")
    library.impl("on_gpu", lambda _: launcher.launch(), "CPU")
    x = torch.ones(5)
    for _ in range(200):
        with record_function("label"):
            launcher.launch()
        torch.ops.test.on_gpu(x)
        launcher.launch()
    launcher.synchronise()


print("ready", flush=True)
for order in sys.stdin:
    function, *arguments = order.split()
    print("done", globals()[function](*arguments), flush=True)
print("ok", flush=True)
